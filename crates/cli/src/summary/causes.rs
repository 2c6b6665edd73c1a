//! Counts differences by cause, in bounded memory.
//!
//! Where field names are data, every document can have causes of its own. So whenever the table is
//! full, its rarer half is forgotten. A cause that enters after that may have been met before, and
//! its count is only a lower bound.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use bsonhash_verify::model::Namespace;

/// The most causes that a table holds.
const CAPACITY: usize = 2048;

/// A difference as a report shows it. Its texts are cut, so it is small whatever its key is.
pub struct Example {
    /// Its place among all the differences, in the order that they came.
    pub number: u64,
    pub age_seconds: u64,
    pub namespace: Namespace,
    /// Its document's key, if it is of a document.
    pub key: Option<String>,
    pub line: String,
    /// How many differences the line stands for: one, or each collection of an absent database.
    pub differences: u64,
}

pub struct Cause {
    pub count: u64,
    pub is_exact: bool,
    /// Its oldest difference, or the first of those.
    pub example: Arc<Example>,
    /// The number of the last difference that was counted.
    last: u64,
    /// A bit for each collection that has it.
    collections: Vec<u64>,
}

impl Cause {
    pub fn collections(&self) -> u64 {
        self.collections.iter().map(|word| u64::from(word.count_ones())).sum()
    }

    /// Sorts the commonest first.
    fn rank(&self) -> (Reverse<u64>, u64) {
        (Reverse(self.count), self.example.number)
    }
}

/// Where and when a difference was met.
#[derive(Clone, Copy)]
pub struct Sighting {
    pub number: u64,
    /// A small number that stands for its collection.
    pub collection: usize,
    pub age_seconds: u64,
}

/// Causes by their wording.
#[derive(Default)]
pub struct Causes {
    table: HashMap<String, Cause>,
    pub has_forgotten: bool,
}

impl Causes {
    /// Counts a difference under a cause, once however often it has that cause. Returns how many
    /// earlier differences had it.
    pub fn count(
        &mut self,
        wording: String,
        sighting: Sighting,
        example: impl Fn() -> Arc<Example>,
    ) -> u64 {
        if self.table.len() == CAPACITY {
            self.forget_rarer_half();
        }
        let cause = self.table.entry(wording).or_insert_with(|| Cause {
            count: 0,
            is_exact: !self.has_forgotten,
            example: example(),
            last: sighting.number,
            collections: Vec::new(),
        });
        if cause.count == 0 || cause.last != sighting.number {
            (cause.count, cause.last) = (cause.count + 1, sighting.number);
        }
        if sighting.age_seconds > cause.example.age_seconds {
            cause.example = example();
        }
        let (word, bit) = (sighting.collection / 64, sighting.collection % 64);
        cause.collections.resize(cause.collections.len().max(word + 1), 0);
        cause.collections[word] |= 1 << bit;
        cause.count - 1
    }

    fn forget_rarer_half(&mut self) {
        let mut ranks = Vec::from_iter(self.table.values().map(Cause::rank));
        let (_, median, _) = ranks.select_nth_unstable(CAPACITY / 2);
        self.table.retain(|_, cause| cause.rank() < *median);
        self.has_forgotten = true;
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// Empties the table, and returns its commonest causes in order.
    pub fn take_commonest(&mut self, most: usize) -> Vec<(String, Cause)> {
        let mut causes = Vec::from_iter(self.table.drain());
        causes.sort_by(|a, b| (a.1.rank(), &a.0).cmp(&(b.1.rank(), &b.0)));
        causes.truncate(most);
        causes
    }
}
