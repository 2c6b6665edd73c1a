//! The external sort that every stream of entries goes through.
//!
//! It is written here because it is most of the client's work on a collection that differs, and
//! sorting on a fixed-width prefix, with no allocation for each entry, is what keeps that small.

pub(crate) mod log;
pub(crate) mod spool;

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io::Cursor;
use std::ops::Range;

use anyhow::Result;
use bson::spec::ElementType;

use self::spool::{EntryReader, Spool, SpoolFolder};
use crate::endpoint::Entry;
use crate::model::Value;

/// Bytes of entries that are sorted in memory.
const RUN_SIZE: usize = 1 << 20;
/// Runs that are merged at once.
const FAN_IN: usize = 64;

/// The order of entries: by key, then by hash. Only equal bytes make equal keys.
pub fn order(a: Entry<&[u8]>, b: Entry<&[u8]>) -> Ordering {
    let by_key = if a.key == b.key { Ordering::Equal } else { rank(a.key).cmp(&rank(b.key)) };
    by_key.then(a.hash.cmp(&b.hash))
}

fn rank(key: Value<&[u8]>) -> (u128, Value<&[u8]>) {
    (prefix(key), key)
}

/// Settles most comparisons, and puts the usual kinds of key in the order that people expect.
fn prefix(key: Value<&[u8]>) -> u128 {
    let mut prefix = [0; 16];
    prefix[0] = key.kind;
    let start = if key.is(ElementType::String) || key.is_nested() { 4 } else { 0 };
    let bytes = key.bytes.get(start..).unwrap_or_default();
    let head = &mut prefix[1..=bytes.len().min(15)];
    head.copy_from_slice(&bytes[..head.len()]);
    if key.is(ElementType::Int32) || key.is(ElementType::Int64) || key.is(ElementType::DateTime) {
        head.reverse();
        prefix[1] ^= 0x80;
    }
    u128::from_be_bytes(prefix)
}

/// Takes entries in any order, in flat memory.
#[derive(Default)]
pub struct Sorter {
    encoded: Vec<u8>,
    /// Each entry's prefix and its place in `encoded`.
    index: Vec<(u128, usize)>,
    folder: SpoolFolder,
    spool: Option<Spool>,
    runs: Vec<Range<u64>>,
}

impl Sorter {
    pub fn new_in(folder: &SpoolFolder) -> Self {
        Self { folder: folder.clone(), ..Self::default() }
    }

    pub fn push(&mut self, entry: Entry<&[u8]>) -> Result<()> {
        if self.encoded.len() >= RUN_SIZE {
            self.spill()?;
        }
        self.index.push((prefix(entry.key), self.encoded.len()));
        spool::encode(entry, &mut self.encoded);
        Ok(())
    }

    fn take_run(&mut self) -> Vec<u8> {
        let entry = |at: usize| spool::decode(&self.encoded[at..]);
        self.index
            .sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| order(entry(a.1), entry(b.1))));
        let mut run = Vec::with_capacity(self.encoded.len());
        self.index.drain(..).for_each(|(_, at)| spool::encode(entry(at), &mut run));
        self.encoded.clear();
        run
    }

    fn spill(&mut self) -> Result<()> {
        let run = self.take_run();
        let spool = match &mut self.spool {
            Some(spool) => spool,
            none => none.insert(Spool::new_in(&self.folder)?),
        };
        self.runs.push(spool.append(&run)?);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Sorted> {
        let last = EntryReader::new(Cursor::new(self.take_run()));
        let Self { spool: Some(mut spool), mut runs, folder, .. } = self else {
            return Sorted::merge([last]);
        };
        while runs.len() > FAN_IN {
            let mut next = Spool::new_in(&folder)?;
            let groups = runs.chunks(FAN_IN).map(|group| {
                Sorted::merge(group.iter().map(|run| spool.read(run.clone())))?.write(&mut next)
            });
            runs = groups.collect::<Result<_>>()?;
            spool = next;
        }
        Sorted::merge(runs.into_iter().map(|run| spool.read(run)).chain([last]))
    }
}

/// Gives entries back in [`order`].
pub struct Sorted {
    heads: BinaryHeap<Head>,
}

impl Sorted {
    fn merge(runs: impl IntoIterator<Item = EntryReader>) -> Result<Self> {
        let mut heads = BinaryHeap::new();
        for run in runs {
            let mut head = Head { prefix: 0, run: Box::new(run) };
            if head.advance()? {
                heads.push(head);
            }
        }
        Ok(Self { heads })
    }

    pub fn peek(&self) -> Option<Entry<&[u8]>> {
        self.heads.peek().map(|head| head.run.entry.borrowed())
    }

    pub fn advance(&mut self) -> Result<()> {
        if let Some(mut head) = self.heads.peek_mut()
            && !head.advance()?
        {
            PeekMut::pop(head);
        }
        Ok(())
    }

    /// Appends what is left as one run.
    fn write(mut self, spool: &mut Spool) -> Result<Range<u64>> {
        spool.write(|push| {
            while let Some(entry) = self.peek() {
                push(entry)?;
                self.advance()?;
            }
            Ok(())
        })
    }
}

/// A run at its next entry. The least entry makes the greatest head, for `BinaryHeap`.
struct Head {
    prefix: u128,
    run: Box<EntryReader>,
}

impl Head {
    fn advance(&mut self) -> Result<bool> {
        let more = self.run.advance()?;
        self.prefix = prefix(self.run.entry.key.borrowed());
        Ok(more)
    }
}

impl Ord for Head {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_entry = || order(other.run.entry.borrowed(), self.run.entry.borrowed());
        other.prefix.cmp(&self.prefix).then_with(by_entry)
    }
}

impl PartialOrd for Head {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Head {}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sorts a shuffle of `0..count`, with each number's key made by `key`.
    fn check(count: u64, key: impl Fn(u64) -> Value) {
        let entry = |number: u64| Entry {
            expires: number.is_multiple_of(3).then_some(-(number as i64)),
            ..Entry::new(key(number), number, !number)
        };
        let mut sorter = Sorter::default();
        for number in (0..count).map(|index| index * 7919 % count) {
            sorter.push(entry(number).borrowed()).unwrap();
        }
        let mut sorted = sorter.finish().unwrap();
        for number in 0..count {
            let expected = entry(number);
            assert_eq!(sorted.peek(), Some(expected.borrowed()));
            sorted.advance().unwrap();
        }
        assert_eq!(sorted.peek(), None);
    }

    #[test]
    fn sorts_in_memory_by_key_then_hash() {
        check(0, |_| unreachable!());
        check(1000, |number| Value::of(number as i32 / 3 - 100));
    }

    #[test]
    fn merges_runs_from_disk() {
        check(100_000, |number| Value::of(number as i64));
    }

    #[test]
    fn merges_more_runs_than_fit_at_once() {
        let padding = "x".repeat(RUN_SIZE / 10);
        check(FAN_IN as u64 * 12, |number| Value::of(format!("{padding}{number:05}")));
    }
}
