//! Walks two sorted streams of entries, and finds what each has that the other lacks.

use std::cmp::Ordering;

use anyhow::Result;

use crate::endpoint::Entry;
use crate::model::{Side, Sides, Value};
use crate::sort::{self, Sorted, Sorter};

/// The most copies of one key that wait for the other side to have an unmatched copy too.
const MOST_WAITING: usize = 1000;

/// A way in which two streams of entries differ.
pub enum Mismatch {
    /// Only this side has the entry.
    Only(Side, Entry),
    /// Both sides have the key, with different hashes.
    Changed(Sides<Entry>),
    /// The position, on each side, of the first document that is found out of order. Positions
    /// count from 1 in natural order, and these two always differ.
    Order(Sides<Value>),
}

type MismatchSink<'a> = dyn FnMut(Mismatch) -> Result<()> + 'a;

/// Gives each mismatch to `sink`. With a sorter for `positions`, the order of the locators counts too.
pub fn merge(
    mut streams: Sides<Sorted>,
    mut positions: Option<Sorter>,
    sink: &mut MismatchSink,
) -> Result<()> {
    let mut unmatched = Unmatched { side: Side::Source, waiting: Vec::new() };
    loop {
        let (side, entry) = match (streams.source.peek(), streams.target.peek()) {
            (None, None) => break,
            (Some(source), None) => (Side::Source, source),
            (None, Some(target)) => (Side::Target, target),
            (Some(source), Some(target)) => match sort::order(source, target) {
                Ordering::Less => (Side::Source, source),
                Ordering::Greater => (Side::Target, target),
                Ordering::Equal => {
                    if let Some(positions) = &mut positions {
                        positions.push(position(source, target).borrowed())?;
                    }
                    streams.source.advance()?;
                    streams.target.advance()?;
                    continue;
                }
            },
        };
        unmatched.add(side, entry.owned(), &mut |mismatch| {
            if let (Mismatch::Changed(both), Some(positions)) = (&mismatch, &mut positions) {
                positions
                    .push(position(both.source.borrowed(), both.target.borrowed()).borrowed())?;
            }
            sink(mismatch)
        })?;
        streams[side].advance()?;
    }
    unmatched.flush(sink)?;
    positions.map_or(Ok(()), |positions| compare_order(positions.finish()?, sink))
}

/// An entry that sorts by a document's position on the source, and carries that on the target.
fn position(source: Entry<&[u8]>, target: Entry<&[u8]>) -> Entry {
    Entry::new(Value::NULL.owned(), source.locator, target.locator)
}

/// Checks that the documents that both sides have come in the same order.
fn compare_order(mut positions: Sorted, sink: &mut MismatchSink) -> Result<()> {
    let mut previous: Option<Sides<u64>> = None;
    while let Some(Entry { hash: source, locator: target, .. }) = positions.peek() {
        let current = Sides { source, target };
        if let Some(previous) = previous.filter(|previous| target < previous.target) {
            // These two are swapped. One of them can be in its own place, and would show nothing.
            let moved = if source == target { previous } else { current };
            return sink(Mismatch::Order(moved.map(|_, position| Value::of(position as i64))));
        }
        previous = Some(current);
        positions.advance()?;
    }
    Ok(())
}

/// Entries whose hash the other side does not have under their key.
///
/// A key maps to a multiset of hashes. Two unmatched entries under one key, one from each side, are
/// a changed document, and any left over are missing or extra.
struct Unmatched {
    /// The side whose entries are waiting. They all have the same key.
    side: Side,
    waiting: Vec<Entry>,
}

impl Unmatched {
    fn add(&mut self, side: Side, entry: Entry, sink: &mut MismatchSink) -> Result<()> {
        let is_another_key = self.waiting.first().is_some_and(|first| first.key != entry.key);
        if is_another_key || self.waiting.len() > MOST_WAITING {
            self.flush(sink)?;
        }
        match self.waiting.pop_if(|_| self.side != side) {
            Some(source) if side == Side::Target => {
                sink(Mismatch::Changed(Sides { source, target: entry }))
            }
            Some(target) => sink(Mismatch::Changed(Sides { source: entry, target })),
            None => {
                self.side = side;
                self.waiting.push(entry);
                Ok(())
            }
        }
    }

    fn flush(&mut self, sink: &mut MismatchSink) -> Result<()> {
        self.waiting.drain(..).try_for_each(|entry| sink(Mismatch::Only(self.side, entry)))
    }
}
