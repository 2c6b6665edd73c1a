//! `fieldOrder: "ignore"`: folds a document into 128 bits that do not depend on field order.
//!
//! Each element gets an XXH3-128 hash that covers its type, name and value, and a document's fold
//! is the sum of its elements' hashes. An element that holds a document hashes that document's fold
//! with its own name, which ties every value to its parent. Where order must still count, an
//! element's hash is first multiplied by a weight drawn from its rank: its index in an array, or
//! the number of earlier fields of the same name in an object. docs/hash.md is the definition.
//!
//! The time is linear in the size of the document. Short hashes of names (tags) show that most
//! objects repeat no name. Any other object is ranked as a whole, at most twice.

use arrayvec::ArrayVec;
use xxhash_rust::xxh3::xxh3_128;

use crate::digest::mix;
use crate::element::{Fields, Span, kind, outermost, slice};
use crate::ranks::{MAX_RANKED_FIELDS, Ranker};
use crate::walk::{Visitor, walk};
use crate::{Error, MAX_SIZE};

/// The most ranks that can be saved at once. An object keeps its ranks only while the walk is in a
/// child of at most half its size, and a size can be halved only so many times.
const MAX_SAVED_RANKS: usize = MAX_SIZE.ilog2() as usize * MAX_RANKED_FIELDS;

/// Its stack frame is large. Inlined, it would be added to that of the hash kernel, which its caller
/// runs afterwards.
#[inline(never)]
pub(crate) fn fold(document: &[u8]) -> Result<u128, Error> {
    let level = Level::new(outermost(document)?, false, 0);
    let (name_tags, saved_ranks) = (&mut ArrayVec::new(), &mut ArrayVec::new());
    let mut folder = Folder { document, level, name_tags, saved_ranks, ranker: &mut None };
    walk(document, &mut folder)?;
    Ok(folder.level.sum)
}

struct Folder<'a> {
    document: &'a [u8],
    /// The innermost open document.
    level: Level,
    /// A short hash of each name seen in the open objects, to rule out repeats cheaply.
    name_tags: &'a mut ArrayVec<u32, { 4 * MAX_RANKED_FIELDS }>,
    /// The ranks of the fields still to come in the open objects, with the next field's on top.
    saved_ranks: &'a mut ArrayVec<u8, MAX_SAVED_RANKS>,
    /// Made on first use, since most documents never need it.
    ranker: &'a mut Option<Ranker>,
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
    ranking: Ranking,
}

/// Where the rank of a document's next field comes from.
#[derive(Clone, Copy)]
enum Ranking {
    /// An array: the rank is the position.
    ByPosition,
    /// An object with no repeated name so far: the rank is 0 if the name's tag is new.
    ByTags,
    /// The top `remaining` entries of `saved_ranks` are this object's.
    Saved { remaining: u8 },
    /// The saved ranks were dropped to make room, and must be computed again.
    Dropped,
    /// An object too wide to rank: every rank is 0.
    TooWide,
}

impl Level {
    fn new(fields: Fields, is_array: bool, first_tag: usize) -> Self {
        let (first_field, end) = (fields.next as u32, fields.end as u32);
        let ranking = if is_array { Ranking::ByPosition } else { Ranking::ByTags };
        Self { sum: 0, first_field, end, fields_seen: 0, first_tag: first_tag as u16, ranking }
    }

    fn size(&self) -> u32 {
        self.end - self.first_field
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
        // Deep nesting leaves no room for every open object's ranks. Only one child can be over
        // half of its parent, so dropping them here costs each object at most one more ranking.
        if let Ranking::Saved { remaining } = self.level.ranking
            && inner.size() > self.level.size() / 2
        {
            self.saved_ranks.truncate(self.saved_ranks.len().saturating_sub(remaining.into()));
            self.level.ranking = Ranking::Dropped;
        }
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
        let ranking = self.level.ranking;
        match ranking {
            Ranking::ByPosition => index,
            Ranking::ByTags if index >= MAX_RANKED_FIELDS as u32 => 0,
            Ranking::ByTags if !self.may_repeat(element.name(self.document)) => 0,
            Ranking::ByTags | Ranking::Dropped => self.rank_object(index),
            Ranking::Saved { remaining } => {
                self.level.ranking = Ranking::Saved { remaining: remaining.saturating_sub(1) };
                self.saved_ranks.pop().unwrap_or_default().into()
            }
            Ranking::TooWide => 0,
        }
    }

    /// Notes `name`, and says whether the open object may have had it before.
    #[inline(always)]
    fn may_repeat(&mut self, name: &[u8]) -> bool {
        let tag = xxhash_rust::xxh3::xxh3_64(name) as u32;
        let siblings = self.name_tags.get(self.level.first_tag.into()..).unwrap_or_default();
        siblings.contains(&tag) | self.name_tags.try_push(tag).is_err()
    }

    /// Ranks the open object. Returns the rank of field number `index`, and saves the later ones.
    #[cold]
    #[inline(never)]
    fn rank_object(&mut self, index: u32) -> u32 {
        let Level { first_field, end, .. } = self.level;
        let fields = Fields { next: first_field as usize, end: end as usize };
        let ranks = self.ranker.get_or_insert_with(Ranker::new).rank(self.document, fields);
        let Some([rank, later @ ..]) = ranks.and_then(|ranks| ranks.get(index as usize..)) else {
            self.level.ranking = Ranking::TooWide;
            return 0;
        };
        for &rank in later.iter().rev() {
            // `MAX_SAVED_RANKS` leaves room for them all.
            let _ = self.saved_ranks.try_push(rank);
        }
        self.level.ranking = Ranking::Saved { remaining: later.len() as u8 };
        (*rank).into()
    }
}
