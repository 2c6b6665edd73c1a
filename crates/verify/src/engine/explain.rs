//! Fetches changed documents, a bounded batch at a time, to name the fields that differ.

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::{Context, Error, Result};

use super::pair::Pair;
use super::reader::Progress;
use super::unit::KindSink;
use crate::diff::fields;
use crate::endpoint::Entry;
use crate::endpoint::form::Form;
use crate::model::report::{Change, FieldChange, Kind};
use crate::model::{Side, Sides, Value, raw};

const BATCH_DOCUMENTS: usize = 1000;
/// A batch aims at half of this, and stops fetching once it holds as much.
const BATCH_BYTES: usize = 4 << 20;

/// The two entries of a changed document.
type Changed = Sides<Entry>;

pub struct Explainer<'p, 'a> {
    pair: &'p Pair<'a>,
    form: Option<Arc<dyn Form>>,
    batch: Vec<Changed>,
    batch_bytes: usize,
    /// Cleared when a side stops giving documents. Keys are then reported without fields.
    is_fetching: bool,
    /// Why documents could not be fetched.
    failure: Option<Error>,
}

impl<'p, 'a> Explainer<'p, 'a> {
    pub fn new(pair: &'p Pair<'a>) -> Self {
        let form = pair.form();
        Self { pair, form, batch: Vec::new(), batch_bytes: 0, is_fetching: true, failure: None }
    }

    pub fn add(&mut self, changed: Changed, found: &mut KindSink) -> Result<()> {
        let document_size = self.pair.facts().source.document_size() as usize;
        self.batch_bytes += document_size.max(changed.source.key.bytes.len());
        self.batch.push(changed);
        let is_full = self.batch.len() >= BATCH_DOCUMENTS || self.batch_bytes >= BATCH_BYTES / 2;
        if is_full { self.flush(found) } else { Ok(()) }
    }

    /// Reports what is left, and then fails if any batch could not be fetched.
    pub fn finish(mut self, found: &mut KindSink) -> Result<()> {
        self.flush(found)?;
        self.failure.map_or(Ok(()), Err)
    }

    /// Reports every document of the batch, whether or not it can be fetched.
    fn flush(&mut self, found: &mut KindSink) -> Result<()> {
        let pair = self.pair;
        let mut report = |changed: Changed, fields| {
            found(Kind::Changed { key: pair.key(Side::Source, changed.source)?, fields })
        };
        let mut batch = mem::take(&mut self.batch);
        self.batch_bytes = 0;
        let size = batch.len();
        while self.is_fetching && !batch.is_empty() {
            let fetched = self.fetch(&batch).map_err(|error| self.failure = Some(error));
            let mut explained = fetched.unwrap_or_default();
            if explained.is_empty() {
                // What is left of a batch may only have been deleted since it was hashed.
                self.is_fetching = batch.len() < size && self.failure.is_none();
                break;
            }
            for (index, changed) in mem::take(&mut batch).into_iter().enumerate() {
                match explained.remove(&index) {
                    Some(fields) if fields.is_empty() && self.may_be_equal() => {}
                    Some(fields) => report(changed, fields)?,
                    None => batch.push(changed),
                }
            }
        }
        batch.into_iter().try_for_each(|changed| report(changed, Vec::new()))
    }

    fn hash(&self, side: Side, document: &[u8]) -> Result<u64> {
        let rules = &self.pair.reading.rules;
        let Some(form) = &self.form else { return rules.hash(document) };
        let mut shaped = Vec::new();
        form.shape(side, document, &mut shaped)?;
        rules.hash(&shaped)
    }

    fn changes(&self, documents: Sides<&[u8]>) -> Result<Vec<FieldChange>> {
        let Some(form) = &self.form else { return self.changed_fields(documents) };
        if form.is_cut_short(documents.target)? {
            let types = Sides::new(|_| bsonhash::type_name(raw::OBJECT));
            return Ok(vec![FieldChange { path: String::new(), change: Change::CutShort, types }]);
        }
        let shaped = form.reconcile(documents)?;
        let mut changes = self.changed_fields(Sides::new(|side| &shaped[side][..]))?;
        // In a form a number's value chooses between these, so neither is the store's type.
        changes.iter_mut().for_each(|change| change.forget_types(&["long", "double"]));
        Ok(changes)
    }

    fn changed_fields(&self, documents: Sides<&[u8]>) -> Result<Vec<FieldChange>> {
        let rules = &self.pair.reading.rules;
        let normal = Sides::new(|side| rules.normalize_numbers(documents[side])).transpose()?;
        let mut changes = fields::changes(Sides::new(|side| &normal[side][..]), rules)?;
        if rules.compares_numbers_by_value() {
            let numbers = ["int", "long", "double", "decimal"];
            changes.iter_mut().for_each(|change| change.forget_types(&numbers));
        }
        Ok(changes)
    }

    /// Whether two documents with different hashes can still be the same. A server leaves in the
    /// second of two ignored fields that share a name, and a form can reconcile two documents.
    fn may_be_equal(&self) -> bool {
        !self.pair.reading.rules.ignored_fields().is_empty() || self.form.is_some()
    }

    /// The differing fields of as many of the batch as fit in memory, by their index in it.
    fn fetch(&self, batch: &[Changed]) -> Result<HashMap<usize, Vec<FieldChange>>> {
        let held = self.ask(Side::Source, || {
            let (mut held, mut held_bytes) = (BTreeMap::new(), 0);
            self.each_document(Side::Source, batch, 0..batch.len(), |index, document| {
                held_bytes += document.len();
                held.insert(index, document.to_vec());
                Ok(held_bytes < BATCH_BYTES)
            })?;
            Ok(held)
        })?;
        self.ask(Side::Target, || {
            let mut explained = HashMap::new();
            self.each_document(Side::Target, batch, held.keys().copied(), |index, target| {
                let documents = Sides { source: &held[&index][..], target };
                explained.insert(index, self.changes(documents)?);
                Ok(true)
            })?;
            Ok(explained)
        })
    }

    fn ask<T>(&self, side: Side, request: impl FnMut() -> Result<T>) -> Result<T> {
        self.pair.context.request(side, request).context(side)
    }

    /// Visits one side's document for each of those indexes, while `visit` returns true.
    fn each_document(
        &self,
        side: Side,
        batch: &[Changed],
        indexes: impl Iterator<Item = usize>,
        mut visit: impl FnMut(usize, &[u8]) -> Result<bool>,
    ) -> Result<()> {
        let mut by_key = HashMap::<Value, Vec<usize>>::new();
        let mut wanted = Vec::new();
        for index in indexes {
            by_key.entry(batch[index][side].key.clone()).or_default().push(index);
            wanted.push(batch[index][side].borrowed());
        }
        if wanted.is_empty() {
            return Ok(());
        }
        let reader = &self.pair.readers[side];
        reader.pay(wanted.len() as u64, Progress::Uncounted);
        let rules = &self.pair.reading.rules;
        reader.table.documents(&wanted, &mut |key, document| {
            let Some(indexes) = by_key.get_mut(&key.owned()) else {
                return Ok(ControlFlow::Continue(()));
            };
            // Of several documents under one key, only the hash tells which is meant.
            let hash = self.hash(side, document)?;
            let meant = |index: &usize| {
                batch[*index][side].hash == hash || fields::repeats_ignored_name(document, rules)
            };
            let more = match indexes.iter().position(meant) {
                Some(position) => visit(indexes.swap_remove(position), document)?,
                None => true,
            };
            Ok(if more { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })
    }
}
