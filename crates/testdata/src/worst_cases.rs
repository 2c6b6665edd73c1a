//! Documents built to be slow to hash with `fieldOrder: "ignore"`, the same on every run.

use fastrand::Rng;

const OBJECT: u8 = 0x03;
const ARRAY: u8 = 0x04;
const NULL: u8 = 0x0a;
const REGEX: u8 = 0x0b;
const SCOPE: u8 = 0x0f;

/// The elements of one document.
type Fields = Vec<Vec<u8>>;

/// Each shape's name, and a document of at most `size` bytes that is filled with that shape.
/// `size` must be at least 64 KiB.
pub fn documents(size: usize) -> impl Iterator<Item = (&'static str, Vec<u8>)> {
    type Shape = fn(&mut Rng, usize) -> Fields;
    let shapes: [(&str, Shape); 23] = [
        ("256 empty names", |_, _| nulls(256, |_| vec![])),
        ("257 empty names", |_, _| nulls(257, |_| vec![])),
        ("one very wide object", |_, size| nulls(size / 2 - 8, |_| vec![])),
        ("one name 256 times", |_, _| nulls(256, |_| vec![b'a'])),
        ("128 names twice each", |rng, _| pairs(rng)),
        ("255 names, then a repeat", |_, _| late_repeat()),
        ("random names of up to 1 byte", |rng, _| random_names(rng, 1, 64)),
        ("random names of up to 3 bytes", |rng, _| random_names(rng, 3, 6)),
        ("random names of up to 8 bytes", |rng, _| random_names(rng, 8, 2)),
        ("names that are prefixes of each other", |_, _| nulls(256, |n| vec![b'a'; n % 255])),
        ("long names with a shared prefix", |_, size| {
            // Elements a power of two apart compete for the same lines of the CPU's cache.
            let prefix = vec![b'a'; size / 256 - 3];
            nulls(255, |n| [&prefix[..], &short_name(n / 2)].concat())
        }),
        ("two very long names", |_, size| nulls(2, |_| vec![b'a'; size / 2 - 16])),
        ("tiny objects", |_, _| vec![nested(OBJECT, &nulls(2, |_| vec![])); 256]),
        ("arrays", |_, _| vec![nested(ARRAY, &nulls(256, |_| vec![])); 2]),
        ("scopes", |rng, _| vec![nested(SCOPE, &pairs(rng)); 2]),
        ("deep, empty names", |_, size| chain(size, || nulls(255, |_| vec![]))),
        ("deep, random names of up to 1 byte", |rng, size| {
            chain(size, || random_names(rng, 1, 64))
        }),
        ("deep, 128 names twice each", |rng, size| chain(size, || pairs(rng).split_off(1))),
        ("deep, random names of up to 3 bytes", |rng, size| {
            chain(size, || random_names(rng, 3, 6))
        }),
        ("deep, long names", |_, size| chain(size, || nulls(2, |_| vec![b'a'; 1000]))),
        ("deep, long regular expressions", |_, size| {
            chain(size, || vec![element(REGEX, b"", &[&[b'a'; 1000][..], &[0, 0]].concat()); 8])
        }),
        ("wide objects below wide objects", |_, size| below_wide_objects(size, &late_repeat())),
        ("tiny objects below wide objects", |_, size| {
            below_wide_objects(size, &nulls(1, |_| vec![]))
        }),
    ];
    shapes.into_iter().map(move |(name, shape)| {
        let mut rng = Rng::with_seed(1);
        let (mut objects, mut used) = (Vec::new(), 5);
        loop {
            let object = nested(OBJECT, &shape(&mut rng, size));
            used += object.len();
            if used > size {
                assert!(!objects.is_empty(), "{name} does not fit in {size} bytes");
                return (name, document(&objects));
            }
            objects.push(object);
        }
    })
}

fn element(kind: u8, name: &[u8], value: &[u8]) -> Vec<u8> {
    [&[kind], name, &[0], value].concat()
}

fn with_length(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 4).to_le_bytes(), body].concat()
}

fn document(fields: &[Vec<u8>]) -> Vec<u8> {
    with_length(&[fields.concat(), vec![0]].concat())
}

/// An element with an empty name that holds `fields`.
fn nested(kind: u8, fields: &[Vec<u8>]) -> Vec<u8> {
    const EMPTY_CODE: &[u8] = b"\x01\0\0\0\0";
    match kind {
        SCOPE => element(kind, b"", &with_length(&[EMPTY_CODE, &document(fields)].concat())),
        _ => element(kind, b"", &document(fields)),
    }
}

fn nulls(count: usize, mut name: impl FnMut(usize) -> Vec<u8>) -> Fields {
    (0..count).map(|index| element(NULL, &name(index), &[])).collect()
}

/// One of the 255 names of one byte.
fn short_name(index: usize) -> Vec<u8> {
    vec![(index % 255) as u8 + 1]
}

fn pairs(rng: &mut Rng) -> Fields {
    let mut fields = nulls(256, |index| short_name(index / 2));
    rng.shuffle(&mut fields);
    fields
}

fn late_repeat() -> Fields {
    nulls(256, short_name)
}

/// 255 names that defeat the CPU's branch prediction.
fn random_names(rng: &mut Rng, longest: usize, letters: u8) -> Fields {
    nulls(255, |_| (0..rng.usize(..=longest)).map(|_| rng.u8(1..=letters)).collect())
}

/// Objects nested up to 1,000 deep, each with the next in the middle of its fields.
fn chain(size: usize, mut level: impl FnMut() -> Fields) -> Fields {
    let depth = (size / 2 / document(&level()).len()).min(1000);
    (0..depth).fold(Vec::new(), |inner, _| {
        let mut fields = level();
        fields.insert(fields.len() / 2, nested(OBJECT, &inner));
        fields
    })
}

/// Copies of an object, after so many different names in the objects around them that the hash
/// cannot remember any more.
fn below_wide_objects(size: usize, object: &[Vec<u8>]) -> Fields {
    let object = nested(OBJECT, object);
    let copies = vec![object.clone(); (size - 8000) / object.len()];
    (0..8).fold(copies, |inner, _| [nulls(255, short_name), vec![nested(OBJECT, &inner)]].concat())
}
