//! Turns a collection's dumped documents into those that a restore ends with.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, bail};

use super::super::table::{Visit, with_id_first};
use super::capped::{Capped, Limits};
use super::key;
use super::store::Store;
use super::write::{Operation, State};
use crate::model::{Value, raw};

/// How many of its unknown keys the report names for a collection.
const KEYS_NAMED: u64 = 10;
/// How much of such a key it shows.
const KEY_CHARACTERS: usize = 200;

/// The oplog's writes to one collection.
#[derive(Clone)]
pub struct Writes {
    store: Arc<Store>,
    collection: usize,
    count: u64,
    /// Set if the collection is capped.
    limits: Option<Limits>,
    /// Whether a replay has reached its end, and so has found every unknown key.
    is_replayed: Arc<AtomicBool>,
}

impl Writes {
    pub(super) fn new(
        store: &Arc<Store>,
        collection: usize,
        count: u64,
        limits: Option<Limits>,
    ) -> Self {
        Self { store: store.clone(), collection, count, limits, is_replayed: Arc::default() }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn is_replayed(&self) -> bool {
        self.is_replayed.load(Relaxed)
    }

    /// Whether the replays so far could apply every write to this key.
    pub fn knows(&self, id: Value<&[u8]>) -> Result<bool> {
        let query = "SELECT 1 FROM unknown WHERE collection = ? AND key = ?";
        Ok(self.store.first(query, (self.collection, key::canonical(id)?), |_| Ok(()))?.is_none())
    }

    /// A sentence that names the unknown keys, if the replays so far have found any.
    pub fn unknown_keys(&self) -> Result<Option<String>> {
        let query = "SELECT (SELECT count(*) FROM unknown WHERE collection = ?1), \
            group_concat(description, '; ') FROM \
            (SELECT description FROM unknown WHERE collection = ?1 ORDER BY key LIMIT ?2)";
        let found = self.store.first(query, (self.collection, KEYS_NAMED), |row| row.try_into())?;
        let Some((count, Some(named))): Option<(u64, Option<String>)> = found else {
            return Ok(None);
        };
        let more = if count > KEYS_NAMED { "; and others" } else { "" };
        Ok(Some(format!(
            "the oplog cannot be applied exactly to {count} of its documents: {named}{more}"
        )))
    }

    /// Fails for a capped collection with an unknown document, whose size decides which others stay.
    pub fn check_usable(&self) -> Result<()> {
        match self.limits.map(|_| self.unknown_keys()).transpose()?.flatten() {
            Some(why) => bail!("it is capped, and {why}"),
            None => Ok(()),
        }
    }

    /// The document that stands for a state. An unknown one is recorded, and is just its `_id`, so
    /// that it is still counted.
    fn document(&self, key: &[u8], state: State) -> Result<Option<Vec<u8>>> {
        let (id, why) = match state {
            State::Absent => return Ok(None),
            State::Known(document) => return Ok(Some(document)),
            State::Unknown(id, why) => (id, why),
        };
        let description = format!("{:.KEY_CHARACTERS$} ({why})", id.to_string());
        let row = (self.collection, key, description);
        self.store.run("INSERT OR IGNORE INTO unknown VALUES (?, ?, ?)", row)?;
        Ok(Some(raw::object([("_id", id)]).bytes))
    }
}

/// One pass over a collection. It takes the dumped documents in order, and gives the restored ones.
pub struct Replay<'a> {
    method: Method<'a>,
    /// How many documents it has given.
    position: u64,
}

enum Method<'a> {
    /// The oplog does not write to the collection.
    Unwritten,
    /// Each key's writes are applied to its document as that passes.
    ByKey(&'a Writes, Seen),
    /// All the documents are stored, and then all the writes are applied.
    InOrder(&'a Writes, Capped<'a>),
}

impl<'a> Replay<'a> {
    pub fn new(writes: Option<&'a Writes>) -> Self {
        let method = writes.map_or(Method::Unwritten, |writes| match writes.limits {
            Some(limits) => Method::InOrder(writes, Capped::new(&writes.store, limits)),
            None => Method::ByKey(writes, Seen::default()),
        });
        Self { method, position: 0 }
    }

    /// Takes the next dumped document. Of two under a key that has writes, the first counts: the dump
    /// read it both before it was deleted and after it was inserted again.
    pub fn push(&mut self, document: &[u8], visit: &mut Visit) -> Result<ControlFlow<()>> {
        let mut document = with_id_first(document)?;
        match &mut self.method {
            Method::Unwritten => {}
            Method::ByKey(writes, seen) => {
                let key = key::canonical(raw::id(&document)?)?;
                if let Some(first) = writes.store.first_write(writes.collection, &key)? {
                    if !seen.insert(first) {
                        return Ok(ControlFlow::Continue(()));
                    }
                    let dumped = State::Known(document.into_owned());
                    let state = writes.store.apply_all(writes.collection, &key, dumped)?;
                    let Some(restored) = writes.document(&key, state)? else {
                        return Ok(ControlFlow::Continue(()));
                    };
                    document = restored.into();
                }
            }
            Method::InOrder(_, capped) => {
                let key = key::canonical(raw::id(&document)?)?;
                if capped.get(&key)?.is_none() {
                    capped.push(&key, &document)?;
                }
                return Ok(ControlFlow::Continue(()));
            }
        }
        self.position += 1;
        visit(self.position, &document)
    }

    /// Gives the documents that are left, after the last dumped one.
    pub fn finish(self, visit: &mut Visit) -> Result<()> {
        let Self { method, mut position } = self;
        let mut give = |document: &[u8]| {
            position += 1;
            visit(position, document)
        };
        match method {
            Method::Unwritten => Ok(()),
            Method::ByKey(writes, seen) => give_unseen(writes, seen, &mut give),
            Method::InOrder(writes, mut capped) => {
                apply_in_order(writes, &mut capped)?;
                capped.each(give)
            }
        }
    }
}

/// Gives the documents that only the oplog has.
fn give_unseen(
    writes: &Writes,
    mut seen: Seen,
    give: &mut dyn FnMut(&[u8]) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let (Writes { store, collection, .. }, mut last) = (writes, Vec::new());
    while let Some((key, first)) = store.key_after(*collection, &last)? {
        if seen.insert(first) {
            let state = store.apply_all(*collection, &key, State::Absent)?;
            if let Some(document) = writes.document(&key, state)?
                && give(&document)?.is_break()
            {
                return Ok(());
            }
        }
        last = key;
    }
    writes.is_replayed.store(true, Relaxed);
    Ok(())
}

/// Before 5.0, a server makes room for an insert before it finds that it has the document already,
/// and so a restore can lose older ones. An oplog that deletes from the collection is from a later
/// server, and only a later one can replay it.
fn apply_in_order(writes: &Writes, capped: &mut Capped) -> Result<()> {
    let (mut has_deletes, mut repeated) = (false, None);
    for number in 0..writes.count {
        let (key, operation) = writes.store.peek(writes.collection, number)?;
        has_deletes |= operation == Operation::Delete;
        let before = capped.get(&key)?;
        let size = before.as_ref().map(Vec::len);
        let before = before.map_or(State::Absent, State::Known);
        let after = writes.store.apply_one(writes.collection, number, before)?;
        match (size, writes.document(&key, after)?) {
            (None, None) => {}
            (None, Some(document)) => capped.push(&key, &document)?,
            (Some(size), Some(document)) => {
                if operation == Operation::Insert && !capped.has_room_for(document.len()) {
                    repeated = Some((key.clone(), raw::id(&document)?.owned()));
                }
                capped.replace(&key, size, &document)?;
            }
            (Some(size), None) => capped.remove(&key, size)?,
        }
    }
    if let Some((key, id)) = repeated.filter(|_| !has_deletes) {
        let why = "servers before 5.0 drop older documents when it is inserted again";
        writes.document(&key, State::Unknown(id, why.into()))?;
    }
    writes.is_replayed.store(true, Relaxed);
    Ok(())
}

/// The keys that a replay has met, each as one bit at the number of its first write.
#[derive(Default)]
struct Seen(Vec<u8>);

impl Seen {
    /// Returns whether the key is new.
    fn insert(&mut self, first_write: u64) -> bool {
        let (byte, bit) = ((first_write / 8) as usize, 1 << (first_write % 8));
        self.0.resize(self.0.len().max(byte + 1), 0);
        let is_new = self.0[byte] & bit == 0;
        self.0[byte] |= bit;
        is_new
    }
}
