//! Puts a table's documents in the [`Form`] that the other side offers.

use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;

use super::form::Form;
use super::{
    Account, Converted, Digest, DocumentSink, Entry, EntrySink, Facts, Part, ScanSink, Served,
    Table, Version,
};
use crate::model::{Rules, Side, Sides, Value};
use crate::sort::spool::Spool;

/// Keys that are looked up together, when only some are compared.
const KEYS_AT_ONCE: usize = 50_000;

/// Documents as their store has them, under its own keys. The methods are those of [`Table`] and
/// [`Served`].
pub(crate) trait Stored: Send + Sync {
    fn count(&self) -> Result<u64>;
    fn sample(&self, size: u64) -> Result<Vec<Value>>;
    fn each_document(&self, part: &Part, sink: &mut ScanSink) -> Result<()>;
    fn documents(&self, wanted: &[Entry<&[u8]>], sink: &mut DocumentSink) -> Result<()>;
    fn version(&self) -> Result<Version>;
}

fn served(table: &dyn Table) -> Result<&dyn Served> {
    table.served().context("it cannot be compared with that kind of store")
}

impl Stored for Box<dyn Table + '_> {
    fn count(&self) -> Result<u64> {
        (**self).count()
    }

    fn sample(&self, size: u64) -> Result<Vec<Value>> {
        served(&**self)?.sample(size)
    }

    fn each_document(&self, part: &Part, sink: &mut ScanSink) -> Result<()> {
        served(&**self)?.each_document(part, sink)
    }

    fn documents(&self, wanted: &[Entry<&[u8]>], sink: &mut DocumentSink) -> Result<()> {
        (**self).documents(wanted, sink)
    }

    fn version(&self) -> Result<Version> {
        (**self).version()
    }
}

/// If one table offers a form, puts the other in it.
pub(crate) fn apply<'a>(
    tables: Sides<Box<dyn Table + 'a>>,
    rules: &Rules,
) -> Sides<Box<dyn Table + 'a>> {
    let normalized = |table: Box<dyn Table + 'a>, side, form| -> Box<dyn Table + 'a> {
        let Facts { documents, bytes, looked_up_by, uuid, version, .. } = table.facts().clone();
        let facts = Facts { documents, bytes, uuid, version, ..Facts::default() };
        let needs_locators = looked_up_by.is_some();
        Box::new(Normalized { needs_locators, ..Normalized::new(table, side, form, rules, facts) })
    };
    let forms = Sides::new(|side| tables[side].converted().map(Converted::form));
    tables.map(|side, table| match (&forms[side], &forms[side.other()]) {
        (None, Some(form)) => normalized(table, side, form.clone()),
        _ => table,
    })
}

/// A table whose keys and hashes are those of its documents in a form.
pub(crate) struct Normalized<S> {
    stored: S,
    side: Side,
    form: Arc<dyn Form>,
    rules: Rules,
    facts: Facts,
    /// Whether the store needs more than a document's key to find it again.
    needs_locators: bool,
    /// The stored keys that differ from the form's. A locator is one past a place in here, or 0.
    stored_keys: Mutex<Option<Spool>>,
}

impl<S: Stored> Normalized<S> {
    pub fn new(stored: S, side: Side, form: Arc<dyn Form>, rules: &Rules, facts: Facts) -> Self {
        let (rules, stored_keys) = (rules.clone(), Mutex::default());
        Self { stored, side, form, rules, facts, needs_locators: false, stored_keys }
    }

    /// Visits each document's stored entry, its key in the form, and its bytes in the form.
    fn scan(
        &self,
        part: &Part,
        visit: &mut impl FnMut(Entry<&[u8]>, Value, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut shaped = Vec::new();
        let mut read = |keys: Option<&[Value]>| {
            let stored_keys = |key| self.form.stored_keys(self.side, key);
            let stored: Option<Vec<_>> = keys.and_then(|it| it.iter().map(stored_keys).collect());
            let part = stored.map_or(Part::WHOLE, |it| Part::points(it.into_iter().flatten()));
            self.stored.each_document(&part, &mut |stored, document| {
                shaped.clear();
                let key = self.form.shape(self.side, document, &mut shaped)?;
                if keys.is_none_or(|keys| key.is_among(keys)) {
                    visit(stored, key, &shaped)?;
                }
                Ok(ControlFlow::Continue(()))
            })
        };
        match (part, self.form.only()) {
            (Part::Range(None, None), None) => read(None),
            (Part::Range(None, None), Some(mut only)) => loop {
                let mut keys = only.by_ref().take(KEYS_AT_ONCE).collect::<Result<Vec<_>>>()?;
                if keys.is_empty() {
                    return Ok(());
                }
                keys.sort_unstable();
                read(Some(&keys))?;
            },
            (Part::Points(keys), None) => read(Some(keys)),
            _ => bail!("a table that is converted cannot be read in such parts"),
        }
    }

    fn stored_entry(&self, entry: Entry<&[u8]>) -> Result<Entry> {
        let Some(place) = entry.locator.checked_sub(1) else { return Ok(entry.owned()) };
        let spool = self.stored_keys.lock();
        let spool = spool.as_ref().context("no key was kept")?;
        let mut reader = spool.read(place..spool.length());
        ensure!(reader.advance()?, "a key was not kept");
        Ok(reader.entry)
    }
}

impl<S: Stored> Table for Normalized<S> {
    fn facts(&self) -> &Facts {
        &self.facts
    }

    fn count(&self) -> Result<u64> {
        self.stored.count()
    }

    fn digest(&self, part: &Part, read: &dyn Fn(u64)) -> Result<Digest> {
        Digest::of(read, |add| {
            self.scan(part, &mut |_, _, shaped| self.rules.term(shaped).map(&mut *add))
        })
    }

    fn entries(&self, part: &Part, sink: &mut EntrySink) -> Result<()> {
        let mut spool = self.stored_keys.lock();
        let written = spool.insert(Spool::new()?).write(|keep| {
            self.scan(part, &mut |stored, key, shaped| {
                let is_kept = self.needs_locators || stored.key != key.borrowed();
                let locator = if is_kept { keep(stored)? + 1 } else { 0 };
                sink(Entry::new(key.borrowed(), self.rules.hash(shaped)?, locator))
            })
        });
        written.map(drop)
    }

    fn documents(&self, wanted: &[Entry<&[u8]>], sink: &mut DocumentSink) -> Result<()> {
        let stored = wanted.iter().map(|it| self.stored_entry(*it)).collect::<Result<Vec<_>>>()?;
        let stored: Vec<_> = stored.iter().map(Entry::borrowed).collect();
        self.stored.documents(&stored, &mut |_, document| {
            sink(self.form.shape(self.side, document, &mut Vec::new())?.borrowed(), document)
        })
    }

    fn version(&self) -> Result<Version> {
        self.stored.version()
    }

    fn account(&self) -> Account {
        Account::hashed_here("the two stores hold values in different ways")
    }

    fn converted(&self) -> Option<&dyn Converted> {
        Some(self)
    }
}

impl<S: Stored> Converted for Normalized<S> {
    fn form(&self) -> Arc<dyn Form> {
        self.form.clone()
    }

    fn stored_key(&self, entry: Entry) -> Result<Value> {
        Ok(self.stored_entry(entry.borrowed())?.key)
    }

    fn sample(&self, size: u64) -> Result<Option<Vec<Value>>> {
        let (points, mut keys) = (Part::points(self.stored.sample(size)?), Vec::new());
        self.stored.each_document(&points, &mut |_, document| {
            keys.push(self.form.shape(self.side, document, &mut Vec::new())?);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(Some(keys))
    }
}
