//! `fieldOrder: "ignore"`: folds a document into 128 bits that do not depend on field order.
//!
//! Each element gets an XXH3-128 hash that covers its type, name and value, and a document's fold
//! is the sum of its elements' hashes. An element that holds a document hashes that document's fold
//! with its own name, which ties every value to its parent. Where order must still count, an
//! element's hash is first multiplied by a weight drawn from its rank: its index in an array, or
//! the number of earlier fields of the same name in an object. docs/hash.md is the definition.

use arrayvec::ArrayVec;
use xxhash_rust::xxh3::xxh3_128;

use crate::Error;
use crate::digest::mix;
use crate::element::{Fields, Span, kind, outermost, slice};
use crate::walk::{Visitor, walk};

/// Fields that share a name keep their order in objects up to this wide. Finding repeats among any
/// number of names would take either memory or more than linear time.
const MAX_RANKED_FIELDS: u32 = 256;

pub(crate) fn fold(document: &[u8]) -> Result<u128, Error> {
    let level = Level::new(outermost(document)?, false, 0);
    let mut folder = Folder { document, level, name_tags: ArrayVec::new() };
    walk(document, &mut folder)?;
    Ok(folder.level.sum)
}

struct Folder<'a> {
    document: &'a [u8],
    /// The innermost open document.
    level: Level,
    /// A short hash of each name seen in the open objects, to rule out repeats cheaply.
    name_tags: ArrayVec<u32, { 4 * MAX_RANKED_FIELDS as usize }>,
}

// Packed, because the walk reserves stack for `MAX_DEPTH` of these.
#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
struct Level {
    sum: u128,
    first_field: u32,
    end: u32,
    fields_seen: u32,
    first_tag: u16,
    is_array: bool,
}

impl Level {
    fn new(fields: Fields, is_array: bool, first_tag: usize) -> Self {
        let (first_field, end) = (fields.next as u32, fields.end as u32);
        Self { sum: 0, first_field, end, fields_seen: 0, first_tag: first_tag as u16, is_array }
    }

    #[inline(always)]
    fn add(&mut self, element_hash: u128, rank: u32) {
        let weight = if rank == 0 { 1 } else { mix(rank.into()) | 1 };
        self.sum = self.sum.wrapping_add(element_hash.wrapping_mul(weight.into()));
    }
}

/// An element whose nested document is being folded.
struct Parent {
    level: Level,
    start: u32,
    rank: u32,
}

impl Visitor for Folder<'_> {
    type Suspended = Parent;

    #[inline(always)]
    fn leaf(&mut self, element: Span) {
        let rank = self.rank(element);
        self.level.add(xxh3_128(slice(self.document, element.start, element.end)), rank);
    }

    #[inline(always)]
    fn enter(&mut self, element: Span, nested: Fields) -> Parent {
        let rank = self.rank(element);
        let inner = Level::new(nested, element.kind == kind::ARRAY, self.name_tags.len());
        let level = core::mem::replace(&mut self.level, inner);
        Parent { level, start: element.start as u32, rank }
    }

    #[inline(always)]
    fn leave(&mut self, parent: Parent) {
        let inner = core::mem::replace(&mut self.level, parent.level);
        self.name_tags.truncate(inner.first_tag.into());
        let head = slice(self.document, parent.start as usize, inner.first_field as usize);
        let pair = [xxh3_128(head).to_le_bytes(), inner.sum.to_le_bytes()];
        self.level.add(xxh3_128(pair.as_flattened()), parent.rank);
    }
}

impl Folder<'_> {
    #[inline(always)]
    fn rank(&mut self, element: Span) -> u32 {
        let index = self.level.fields_seen;
        self.level.fields_seen += 1;
        if self.level.is_array {
            index
        } else if index < MAX_RANKED_FIELDS && self.may_repeat(element.name(self.document)) {
            self.count_namesakes(element.start, element.name(self.document))
        } else {
            0
        }
    }

    /// Notes `name`, and says whether the open object may have had it before.
    #[inline(always)]
    fn may_repeat(&mut self, name: &[u8]) -> bool {
        let tag = xxhash_rust::xxh3::xxh3_64(name) as u32;
        let siblings = self.name_tags.get(self.level.first_tag.into()..).unwrap_or_default();
        siblings.contains(&tag) | self.name_tags.try_push(tag).is_err()
    }

    /// How many fields before `offset` are called `name`, or 0 in an object too wide to rank.
    #[cold]
    fn count_namesakes(&self, offset: usize, name: &[u8]) -> u32 {
        let Level { first_field, end, .. } = self.level;
        let mut siblings = Fields { next: first_field as usize, end: end as usize };
        let mut namesakes = 0;
        for _ in 0..=MAX_RANKED_FIELDS {
            // The walk will report a malformed sibling when it gets there.
            let Ok(Some(sibling)) = siblings.read(self.document) else {
                return namesakes;
            };
            namesakes += u32::from(sibling.start < offset && sibling.name(self.document) == name);
        }
        0
    }
}
