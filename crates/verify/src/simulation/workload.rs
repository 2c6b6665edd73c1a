//! What happens to the data: an application's writes, a copier that lags and errs, transactions,
//! DDL, chunks that move, and the faults of a whole server.

use std::sync::Arc;
use std::time::Duration;

use super::checker::Slot;
use super::store::{CAPPED, Collection, Document, EXPIRING, KEYS, Kind, Logged, NAMES, Name};
use super::world::World;
use crate::endpoint::feed::Time;
use crate::model::{Side, Sides};

/// Something that can happen. Each scenario allows only some of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// The application writes a document to the source.
    Write,
    /// It turns an `_id` of 1 into 1.0, or back.
    Retype,
    /// It changes options or indexes.
    Redefine,
    /// It creates, drops or replaces a collection.
    Recreate,
    /// It opens a transaction on the source, or commits the one that is open.
    Transact,
    /// A document on either side is written, and nothing copies that.
    Corrupt,
    /// The same, by a command that the server does not count, and on some servers does not show.
    CorruptUnseen,
    /// A document is written and then written back.
    Flicker,
    /// A collection is renamed away, written to, and renamed back.
    RenameAndBack,
    /// Someone makes the target's copy of a collection right.
    Repair,
    /// A chunk moves onto an old orphan.
    RevealOrphan,
    /// A document that can expire is deleted from one side, whether or not it has expired.
    DeleteEarly,
    /// A chunk moves. This and the actions below leave the data as it is.
    MoveChunk,
    /// Something is written outside the scope.
    WriteElsewhere,
    /// The primary takes a write that makes its side look right, and that will be rolled back.
    WriteAndLose,
    Restart,
    LoseHistory,
}

impl Action {
    pub const ON_DATA: [Self; 11] = {
        use Action::*;
        [
            Write,
            Retype,
            Redefine,
            Recreate,
            Transact,
            Corrupt,
            CorruptUnseen,
            Flicker,
            RenameAndBack,
            Repair,
            RevealOrphan,
        ]
    };
    pub const ON_SERVERS: [Self; 5] = [
        Self::MoveChunk,
        Self::WriteElsewhere,
        Self::WriteAndLose,
        Self::Restart,
        Self::LoseHistory,
    ];
}

/// A change that can be made on either side.
#[derive(Clone, Debug)]
pub enum Edit {
    Put(Name, u8, Option<Document>),
    Define { name: Name, options: u32, indexes: u32 },
    Replace(Name, Option<Arc<Collection>>),
}

/// What a server makes of a write.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Notice {
    CountedAndLogged,
    Logged,
    None,
}

impl World {
    pub fn act(&mut self, action: Action) {
        let side = if self.random.bool() { Side::Source } else { Side::Target };
        let (name, key) =
            (self.names[self.random.usize(..self.names.len())], self.random.u8(..self.hot_keys));
        self.trace(format_args!("{action:?} {side} {name} {key}"));
        let written = self.new_document(name, key);
        let kind = self.stores[side].traits.kind;
        match action {
            Action::Write => self.write_and_copy(vec![Edit::Put(name, key, written)]),
            Action::Retype => {
                let before = self.stores.source.document(name, key);
                let retyped = before.map(|it| self.document(!it.has_double_id));
                self.write_and_copy(vec![Edit::Put(name, key, retyped)]);
            }
            Action::Redefine => {
                let Some(before) = self.stores.source.data().get(name).cloned() else { return };
                let (options, indexes) = match self.random.bool() {
                    true => (self.fresh(), before.indexes),
                    false => (before.options, self.fresh()),
                };
                self.write_and_copy(vec![Edit::Define { name, options, indexes }]);
            }
            Action::Recreate => {
                let name = NAMES[self.random.usize(..NAMES.len())];
                let collection = (self.random.u8(..4) > 0).then(|| self.new_collection());
                self.write_and_copy(vec![Edit::Replace(name, collection)]);
            }
            Action::Transact => self.transact(name, key),
            Action::Corrupt => {
                self.commit(side, &[Edit::Put(name, key, written)], Notice::CountedAndLogged)
            }
            Action::CorruptUnseen => {
                let notice = if self.stores[side].traits.has_silent_writes {
                    Notice::None
                } else {
                    Notice::Logged
                };
                self.commit(side, &[Edit::Put(name, key, written)], notice);
            }
            Action::Flicker => {
                let back = Edit::Put(name, key, self.stores[side].document(name, key));
                self.commit(side, &[Edit::Put(name, key, written)], Notice::CountedAndLogged);
                self.schedule(side, vec![back]);
            }
            Action::RenameAndBack => {
                self.commit(side, &[Edit::Put(name, key, written)], Notice::None);
                self.stores[side].log(name, Logged::Replaced);
                self.checker.note_write();
                // No stream shows a time series, but its buckets get a new UUID.
                let uuid = self.fresh();
                self.stores[side]
                    .edit(name)
                    .into_iter()
                    .filter(|_| name == super::store::SERIES)
                    .for_each(|it| it.uuid = uuid);
            }
            Action::Repair => self.repair(name),
            Action::RevealOrphan
                if kind == Kind::Cluster
                    && self.stores[side].document(name, key).is_none()
                    && name != CAPPED =>
            {
                self.commit(side, &[Edit::Put(name, key, written)], Notice::None);
                self.log_move(side, name, key);
            }
            Action::DeleteEarly => {
                self.commit(side, &[Edit::Put(EXPIRING, key, None)], Notice::CountedAndLogged)
            }
            Action::MoveChunk if kind == Kind::Cluster => {
                self.stores[side].tick();
                self.log_move(side, name, key);
            }
            Action::WriteElsewhere if kind != Kind::Dump => self.stores[side].tick(),
            Action::WriteAndLose => {
                self.stores[side].doomed =
                    Some((name, key, self.stores[side.other()].document(name, key)));
            }
            Action::Restart if kind != Kind::Dump => {
                self.stores[side].restart();
                self.checker.note_upset();
            }
            Action::LoseHistory => {
                self.stores[side].tick();
                self.stores[side].oldest = Time(self.stores[side].now().0);
                self.checker.note_lost_history();
            }
            _ => {}
        }
    }

    /// A number that nothing has had before.
    fn fresh(&mut self) -> u32 {
        self.last_value += 1;
        self.last_value
    }

    /// A new value for a document, or sometimes its deletion.
    fn new_document(&mut self, name: Name, key: u8) -> Option<Document> {
        let has_double_id =
            self.stores.source.document(name, key).is_some_and(|it| it.has_double_id);
        (self.random.u8(..4) > 0).then(|| self.document(has_double_id))
    }

    /// A document that nothing has had before. It may have expired, or do so during a run.
    fn document(&mut self, has_double_id: bool) -> Document {
        let has_date = self.has_dates && self.random.u8(..4) > 0;
        let date = has_date.then(|| self.date() + self.random.i64(-2000..4000));
        Document { has_double_id, value: self.fresh(), date }
    }

    /// One side's TTL monitor deletes some of what has expired. The copier may repeat that.
    pub fn expire(&mut self) {
        let side = if self.random.bool() { Side::Source } else { Side::Target };
        let Some(collection) = self.stores[side].data().get(EXPIRING).cloned() else { return };
        for key in 0..KEYS {
            let edit = Edit::Put(EXPIRING, key, None);
            if collection.expiry(key).is_some_and(|expiry| expiry <= self.date())
                && self.stores[side].traits.kind != Kind::Dump
                && (!self.is_vouched_for || self.is_only_expiry(side, &edit))
                && self.random.bool()
            {
                self.commit(side, std::slice::from_ref(&edit), Notice::Logged);
                let has_copier =
                    side == Side::Source && self.stores.target.traits.kind != Kind::Dump;
                if has_copier && !self.is_vouched_for && self.random.bool() {
                    self.schedule(Side::Target, vec![edit]);
                }
            }
        }
    }

    /// Whether an edit at most deletes a document that has expired under both sides' rule, and that
    /// the other side has no other version of.
    fn is_only_expiry(&self, side: Side, edit: &Edit) -> bool {
        let Edit::Put(EXPIRING, key, None) = *edit else { return false };
        let [own, other] = [side, side.other()].map(|side| self.stores[side].data().get(EXPIRING));
        let (Some(own), Some(other)) = (own, other) else { return false };
        let (document, copy) = (own.documents.get(&key), other.documents.get(&key));
        let has_expired = own.expiry(key).is_some_and(|expiry| expiry <= self.date());
        own.ttl_seconds() == other.ttl_seconds()
            && (document.is_none() || has_expired && (copy.is_none() || copy == document))
    }

    pub fn new_collection(&mut self) -> Arc<Collection> {
        let (mut collection, fullness) = (Collection::default(), self.random.u8(..=4));
        for key in 0..KEYS {
            if self.random.u8(..4) < fullness {
                collection.documents.insert(key, self.document(false));
            }
        }
        Arc::new(collection)
    }

    /// Changes the source, and hands the change to the copier, which may drop it or get it wrong.
    fn write_and_copy(&mut self, edits: Vec<Edit>) {
        self.commit(Side::Source, &edits, Notice::CountedAndLogged);
        self.copy(edits);
    }

    fn copy(&mut self, mut edits: Vec<Edit>) {
        if self.random.u8(..100) < self.copier_error_percent {
            let wrong = self.fresh();
            match &mut edits[0] {
                Edit::Put(_, _, Some(document)) if self.random.bool() => document.value = wrong,
                _ => return,
            }
        }
        self.schedule(Side::Target, edits);
    }

    /// Has some edits made after the copier's lag, in the order in which they were scheduled.
    fn schedule(&mut self, side: Side, edits: Vec<Edit>) {
        let lag = Duration::from_millis(self.random.u64(..=self.copier_lag_millis));
        self.pending.push_back((self.now + lag, side, edits));
    }

    /// Makes the scheduled edits that are due by a time.
    pub fn apply_pending(&mut self, until: Duration) {
        while let Some((_, side, edits)) = self.pending.pop_front_if(|(due, ..)| *due <= until) {
            self.commit(side, &edits, Notice::CountedAndLogged);
        }
    }

    /// A server counts a transaction's writes as they are made, and logs them when it commits.
    fn transact(&mut self, name: Name, key: u8) {
        if let Some(edits) = self.transaction.take() {
            self.commit(Side::Source, &edits, Notice::Logged);
            self.copy(edits);
        } else if self.stores.source.traits.has_oplog() {
            let keys = [key, (key + 1) % KEYS, (key + 7) % KEYS];
            self.transaction =
                Some(keys.map(|key| Edit::Put(name, key, self.new_document(name, key))).into());
            self.stores.source.count_write(name);
            self.checker.note_upset();
        }
    }

    /// Writes a document to the target that the source does not have.
    pub fn corrupt_copy(&mut self, name: Name) {
        let edit = Edit::Put(name, KEYS - 1, Some(self.document(false)));
        self.commit(Side::Target, &[edit], Notice::CountedAndLogged);
    }

    pub fn repair(&mut self, name: Name) {
        let (source, target) =
            (self.stores.source.data().get(name), self.stores.target.data().get(name));
        let mut edits = Vec::new();
        match (source, target) {
            (Some(source), Some(target)) => {
                let Collection { options, indexes, .. } = **source;
                if (options, indexes) != (target.options, target.indexes) {
                    edits.push(Edit::Define { name, options, indexes });
                }
                let wrong =
                    (0..KEYS).filter(|key| source.documents.get(key) != target.documents.get(key));
                edits.extend(
                    wrong.map(|key| Edit::Put(name, key, source.documents.get(&key).copied())),
                );
            }
            (None, None) => {}
            _ => edits.push(Edit::Replace(name, source.cloned())),
        }
        edits.chunks(1).for_each(|edit| self.commit(Side::Target, edit, Notice::CountedAndLogged));
    }

    /// Logs a move of the chunk around a key. Sometimes its keys cannot be found.
    fn log_move(&mut self, side: Side, name: Name, key: u8) {
        let (store, has_keys) = (&mut self.stores[side], self.random.u8(..4) > 0);
        for key in key.saturating_sub(1)..=key + 1 {
            if let Some(document) = store.document(name, key) {
                store.log(name, Logged::Moved(has_keys.then(|| document.id(key))));
            }
        }
        self.checker.note_move();
    }

    /// Makes some edits at one time.
    fn commit(&mut self, side: Side, edits: &[Edit], notice: Notice) {
        self.trace(format_args!("commit on the {side}: {edits:?}"));
        // A dump never changes by itself, and the user's word leaves only counts to tell of writes.
        let always_counts = self.stores[side].traits.kind == Kind::Dump
            || (self.is_vouched_for && notice == Notice::CountedAndLogged);
        if always_counts || !edits.iter().all(|edit| self.is_only_expiry(side, edit)) {
            self.checker.note_write();
        }
        self.stores[side].tick();
        for edit in edits {
            match *edit {
                Edit::Put(name, key, document) => self.put(side, name, key, document, notice),
                Edit::Define { name, options, indexes } => {
                    let Some(collection) = self.stores[side].edit(name) else { continue };
                    let before = [collection.options, collection.indexes];
                    (collection.options, collection.indexes) = (options, indexes);
                    self.checker.note_change(side, name, Slot::Options, [before[0], options], true);
                    self.checker.note_change(side, name, Slot::Indexes, [before[1], indexes], true);
                    self.stores[side].log(name, Logged::Redefined);
                }
                Edit::Replace(name, ref collection) => {
                    let (uuid, store) = (self.fresh(), &mut self.stores[side]);
                    let existed = store.data_mut().remove(name).is_some();
                    let created = collection
                        .as_ref()
                        .map(|it| Arc::new(Collection { uuid, ..(**it).clone() }));
                    store.data_mut().extend(created.map(|created| (name, created)));
                    store.log(name, Logged::Replaced);
                    let exists = [existed, collection.is_some()].map(u32::from);
                    self.checker.note_change(side, name, Slot::Existence, exists, true);
                }
            }
        }
        let data = Sides::new(|side| self.stores[side].data());
        self.checker.note_commit(data, self.now);
    }

    fn put(&mut self, side: Side, name: Name, key: u8, document: Option<Document>, notice: Notice) {
        let store = &mut self.stores[side];
        let Some(Collection { documents, .. }) = store.edit(name) else { return };
        let before = match document {
            Some(document) => documents.insert(key, document),
            None => documents.remove(&key),
        };
        let is_full =
            name == CAPPED && before.is_none() && document.is_some() && documents.len() > 6;
        let dropped = documents
            .keys()
            .copied()
            .find(|other| *other != key)
            .filter(|_| is_full && notice != Notice::None);
        let dropped = dropped.map(|key| (key, documents.remove(&key), None));
        if notice == Notice::CountedAndLogged {
            store.count_write(name);
        }
        // An event has only one `_id`, even if the write turned 1 into 1.0.
        if let (Some(named), true) = (before.or(document), notice != Notice::None) {
            let logged = if document.is_some() { Logged::Document } else { Logged::Deleted };
            store.log(name, logged(named.id(key)));
        }
        for (key, before, after) in dropped.into_iter().chain([(key, before, document)]) {
            let values = [before, after].map(|it| it.map_or(0, |it| it.value));
            // Where documents expire, the engine cannot go by counts of writes.
            let is_uncounted = notice != Notice::CountedAndLogged || name == EXPIRING;
            self.checker.note_change(side, name, Slot::Document(key), values, is_uncounted);
        }
    }
}
