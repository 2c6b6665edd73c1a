use std::fs;
use std::io::Write;

use bson::doc;
use bsonhash::{Options, hash};
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::{command, run};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Documents of 14 bytes each.
fn numbered(count: i32) -> Vec<u8> {
    (0..count).flat_map(|id| doc! {"_id": id}.to_vec().unwrap()).collect()
}

fn digest(document: &[u8]) -> String {
    format!("{:x}", hash(document, Options::default()).unwrap())
}

fn first_column(text: &str) -> Vec<&str> {
    text.lines().map(|line| line.split(' ').next().unwrap()).collect()
}

#[test]
fn every_option_gives_the_published_vectors() {
    let vectors: Vec<serde_json::Value> =
        serde_json::from_str(include_str!("../../../../docs/vectors.json")).unwrap();
    let input: Vec<_> =
        vectors.iter().flat_map(|it| hex::decode(it["bson"].as_str().unwrap()).unwrap()).collect();
    for algorithm in ["fnv1a_64", "xxh3_64", "sha256"] {
        for order in ["exact", "ignore"] {
            let column = format!("{algorithm} {order}");
            let expected: Vec<_> =
                vectors.iter().map(|it| it[&column]["digest"].as_str().unwrap()).collect();
            let sum = run(&["sum", "--algorithm", algorithm, "--field-order", order], &input);
            assert_eq!((sum.status, first_column(&sum.stdout)), (0, expected));
        }
    }
}

#[test]
fn lines_keep_the_order_of_a_long_input_however_it_is_compressed() {
    let plain = numbered(100_000);
    let line = |(id, bytes)| format!("{}  {{\"$numberInt\":\"{id}\"}}\n", digest(bytes));
    let expected: String = plain.chunks(14).enumerate().map(line).collect();
    let in_two_members = [gzip(&plain[..1001]), gzip(&plain[1001..])].concat();
    for input in [gzip(&plain), in_two_members, plain] {
        let sum = run(&["sum", "-"], &input);
        assert!(sum.status == 0 && sum.stdout == expected, "{}", sum.stderr);
    }
}

#[test]
fn a_document_whose_length_looks_like_gzip_is_still_a_document() {
    let document = doc! {"text": "x".repeat(0x0008_8b1f - 16)}.to_vec().unwrap();
    assert_eq!(document[..4], gzip(b"")[..4]);
    for input in [gzip(&document), document.clone()] {
        assert_eq!(run(&["sum"], &input).stdout, format!("{}  -\n", digest(&document)));
    }
}

#[test]
fn an_empty_collection_has_no_lines() {
    for input in [Vec::new(), gzip(b"")] {
        let sum = run(&["sum"], &input);
        assert_eq!((sum.status, &*sum.stdout, &*sum.stderr), (0, "", ""));
    }
}

#[test]
fn damage_is_reported_with_its_document_and_offset_after_the_good_lines() {
    let whole = numbered(50_000);
    let with = |offset: usize, byte| {
        let mut bytes = whole.clone();
        bytes[offset] = byte;
        bytes
    };
    let place = "document 40001 (from offset 560000)";
    for (input, message) in [
        (
            whole[..560_009].to_vec(),
            format!("truncated: the data ends at offset 560009, inside {place}"),
        ),
        (
            gzip(&whole[..560_002]),
            format!("truncated: the data ends at offset 560002, inside {place}"),
        ),
        (
            with(560_004, 0x42),
            format!("a type byte is not one of BSON's, at offset 560004 in {place}"),
        ),
        (
            with(560_000, 1),
            format!("a length is impossible for its value, at offset 560000 in {place}"),
        ),
        (with(560_003, 0x7f), format!("the limit of 128 MiB, at offset 560000 in {place}")),
    ] {
        let sum = run(&["sum"], &input);
        sum.assert_fails_saying(&message);
        assert_eq!(sum.stdout.lines().count(), 40_000);
    }
}

#[test]
fn a_damaged_gzip_stream_is_never_a_success() {
    let mut gzipped = gzip(&numbered(1000));
    for cut in [5, gzipped.len() / 2, gzipped.len() - 1] {
        run(&["sum"], &gzipped[..cut]).assert_fails_saying("truncated");
    }
    let checksum = gzipped.len() - 8;
    gzipped[checksum] ^= 1;
    run(&["sum"], &gzipped).assert_fails_saying("checksum");
}

#[test]
fn other_formats_are_named() {
    let json = b"{\"_id\": 1}\n".to_vec();
    let archive = [&b"\x6d\xe2\x99\x81"[..], &numbered(1)].concat();
    for (input, name) in [
        (gzip(&json), "text, such as JSON"),
        ([b"\xef\xbb\xbf", &json[..]].concat(), "text"),
        ([0xff, 0xfe].into_iter().chain(json.iter().flat_map(|&byte| [byte, 0])).collect(), "text"),
        (b"[]".to_vec(), "text"),
        (json, "text"),
        (gzip(&archive), "a mongodump archive"),
        (archive, "a mongodump archive"),
        (b"PK\x03\x04\x14\0\0\0".to_vec(), "a .zip file"),
        (b"\x28\xb5\x2f\xfd\x04\0\0\0".to_vec(), "a .zst file"),
    ] {
        run(&["sum"], &input).assert_fails_saying(&format!("not a BSON file: this is {name}"));
    }
}

#[test]
fn a_bad_file_does_not_stop_the_others() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name).display().to_string();
    fs::write(path("good.bson"), numbered(1)).unwrap();
    fs::write(path("failed.bson.gz"), "").unwrap();
    run(&["sum", &path("failed.bson.gz")], b"").assert_fails_saying("truncated");
    let sum = run(&["sum", &path("absent.bson"), &path(""), &path("good.bson")], b"");
    sum.assert_fails_saying("absent.bson: No such file");
    sum.assert_fails_saying("this is a folder");
    let id = r#"{"$numberInt":"0"}"#;
    assert_eq!(sum.stdout, format!("{}  {id}  {}\n", digest(&numbered(1)), path("good.bson")));

    let full = fs::File::create("/dev/full").unwrap();
    let unwritten = command().args(["sum", &path("good.bson")]).stdout(full).output().unwrap();
    assert_eq!(unwritten.status.code(), Some(2));
}

/// The reference implementation takes XXH3 from the C library, and SHA-256 from Python's own.
#[test]
fn real_documents_get_the_digests_of_the_independent_implementation() {
    let check = "the comparison with docs/reference.py";
    let Some(data) = bsonhash_testdata::folder(check) else { return };
    if !bsonhash_testbed::tools::can_install(check) {
        return;
    }
    let python = bsonhash_testbed::tools::install("python-xxhash", "3").unwrap().join("bin/python");
    let samples = bsonhash_testdata::samples(&data).into_iter();
    let input = samples
        .flat_map(|sample| sample.documents.into_iter().take(500))
        .flatten()
        .collect::<Vec<_>>();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, &input).unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference.py");
    let reference = |arguments: &[&std::path::Path]| {
        let output =
            std::process::Command::new(&python).arg(script).args(arguments).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    assert_eq!(reference(&[]), include_str!("../../../../docs/vectors.json"));

    let table = reference(&[file.path()]);
    let options =
        ["exact", "ignore"].map(|order| ["fnv1a_64", "xxh3_64", "sha256"].map(|it| (it, order)));
    for (column, (algorithm, order)) in options.as_flattened().iter().enumerate() {
        let expected: Vec<_> =
            table.lines().map(|line| line.split(' ').nth(column).unwrap()).collect();
        let sum = run(&["sum", "-a", algorithm, "--field-order", order], &input);
        assert!(
            expected.len() > 2000 && first_column(&sum.stdout) == expected,
            "{algorithm} {order}"
        );
    }
}
