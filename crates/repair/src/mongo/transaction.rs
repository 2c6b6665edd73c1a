//! Makes changes in a transaction: it reads their documents again, and writes those that still have
//! the expected bytes. The server aborts it if anything else writes one of them in between.
//!
//! One refusal or conflict aborts all of a transaction. Its changes are then tried in halves, until
//! the document that is in the way stands alone.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bson::{RawDocumentBuf, rawdoc};
use bsonhash::elements;
use bsonhash_verify::model::{Value, raw};
use futures_util::TryStreamExt;
use mongodb::ClientSession;
use mongodb::options::{ReadConcern, WriteConcern};

use super::failure::{self, Failure, UNREADABLE};
use super::statements::{Statement, Verb, document, equal_to, runs};
use super::traits::Traits;
use super::{Collection, Validation};
use crate::change::{Change, Fate};
use crate::report::Reason;

/// The most queries in a transaction, so that it is short on a slow link too.
const MOST_QUERIES: usize = 32;
/// How long one document can stay in conflict. By default a server ends another client's open
/// transaction within 90 seconds.
const LONGEST_CONFLICT: Duration = Duration::from_secs(100);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub fn write(
    collection: &Collection,
    changes: &[&Change],
    validation: Validation,
    fates: &mut [Fate],
) -> Result<()> {
    let in_halves = |fates: &mut [Fate]| {
        let half = changes.len() / 2;
        write(collection, &changes[..half], validation, &mut fates[..half])?;
        write(collection, &changes[half..], validation, &mut fates[half..])
    };
    let keys = Vec::from_iter(changes.iter().map(|change| change.key.clone()));
    let queries = collection.primary.queries_for(&keys, collection.is_clustered);
    if queries.len() > MOST_QUERIES {
        return in_halves(fates);
    }
    let (started, mut pause) = (Instant::now(), FIRST_PAUSE);
    let name = &collection.place.name;
    loop {
        let transaction = Transaction { collection, changes, queries: &queries, validation };
        let run = Box::pin(transaction.run(fates));
        let reason = match collection.primary.wait("a transaction", name, run)? {
            Ok(()) => return Ok(()),
            Err(Failure::Error(error) | Failure::Barred(error)) => return Err(error),
            Err(_) if changes.len() > 1 => return in_halves(fates),
            Err(Failure::Refused(reason)) => reason,
            Err(Failure::Unreadable) => UNREADABLE,
            Err(Failure::Conflict) if started.elapsed() > LONGEST_CONFLICT => {
                bail!("another operation has held one of its documents for {LONGEST_CONFLICT:?}")
            }
            Err(Failure::Conflict) => {
                if pause < LONGEST_PAUSE && pause * 2 >= LONGEST_PAUSE {
                    tracing::warn!("target: waiting for another transaction on {name} to end");
                }
                thread::sleep(pause);
                pause = LONGEST_PAUSE.min(pause * 2);
                continue;
            }
        };
        fates.fill(Fate::Refused(reason));
        return Ok(());
    }
}

struct Transaction<'a> {
    collection: &'a Collection<'a>,
    changes: &'a [&'a Change],
    /// These find the documents under the changes' keys.
    queries: &'a [Value],
    validation: Validation,
}

impl Transaction<'_> {
    /// The fates are true at every point, since a stall can end this at any of them.
    async fn run(self, fates: &mut [Fate]) -> Result<(), Failure> {
        let mut session = self.collection.database.client().start_session().await?;
        let start = session.start_transaction().read_concern(ReadConcern::local());
        start.write_concern(WriteConcern::majority()).await?;
        let holds = self.read_and_write(&mut session).await;
        if holds.is_err() {
            // The server has usually aborted it already.
            _ = session.abort_transaction().await;
        }
        let holds = holds?;
        let mut mark_written = |fate: Fate| {
            let written = fates.iter_mut().zip(&holds).filter(|(_, holds)| **holds);
            written.for_each(|(it, _)| *it = fate.clone());
        };
        mark_written(Fate::Unknown);
        match session.commit_transaction().await.map_err(Failure::from) {
            Ok(()) => mark_written(Fate::Made),
            Err(Failure::Unreadable) => {}
            // The driver sends a commit twice, so the first may have got through.
            Err(failure @ (Failure::Error(_) | Failure::Barred(_))) => return Err(failure),
            Err(failure) => {
                mark_written(Fate::NotMade);
                return Err(failure);
            }
        }
        Ok(())
    }

    /// Writes the changes whose conditions hold, and says which those are.
    async fn read_and_write(&self, session: &mut ClientSession) -> Result<Vec<bool>, Failure> {
        let holds = self.conditions(session).await?;
        let mut statements = Vec::new();
        for (change, _) in self.changes.iter().zip(&holds).filter(|(_, holds)| **holds) {
            self.add_statements(change, &mut statements);
        }
        statements.sort_by_key(|statement| (statement.verb, statement.keeps_empty_timestamps));
        for run in runs(&statements) {
            let command = self.collection.command(&statements[run.clone()], self.validation)?;
            let reply =
                self.collection.database.run_raw_command(command).session(&mut *session).await?;
            if let Some((_, failure)) = Failure::in_reply(&reply)?.into_iter().next() {
                return Err(failure);
            }
            if failure::affected(&reply) != Some(run.len()) {
                let why = "a query for its _id and its shard key does not find it";
                return Err(Failure::Refused(Reason::Inexact(why)));
            }
        }
        Ok(holds)
    }

    /// Whether the transaction sees exactly each change's old documents.
    async fn conditions(&self, session: &mut ClientSession) -> Result<Vec<bool>, Failure> {
        let mut unseen: Unseen = (self.changes.iter())
            .map(|change| (change.key.clone(), Some(Vec::from_iter(&change.before))))
            .collect();
        for query in self.queries {
            let find = raw::object([
                ("find", Value::of(&*self.collection.place.name.collection)),
                ("filter", query.clone()),
                ("batchSize", Value::of(i32::MAX)),
            ]);
            let find = RawDocumentBuf::from_bytes(find.bytes).map_err(anyhow::Error::from)?;
            let find = self.collection.database.run_raw_cursor_command(find);
            let mut cursor = find.session(&mut *session).batch().await?;
            let mut batches = cursor.stream(session);
            while let Some(batch) = batches.try_next().await? {
                Self::tick_off(batch.doc_slices()?.as_bytes(), &mut unseen)?;
            }
        }
        let is_all_seen =
            |change: &&Change| unseen[&change.key].as_ref().is_some_and(Vec::is_empty);
        Ok(self.changes.iter().map(is_all_seen).collect())
    }

    fn tick_off(batch: &[u8], unseen: &mut Unseen) -> Result<()> {
        for found in elements(batch)? {
            let found = found?.value;
            // A query for `1` also finds `1.0`, which is another key.
            let Some(expected) = unseen.get_mut(&raw::id(found)?.owned()) else { continue };
            let position = expected.iter().flatten().position(|document| *document == found);
            match expected.as_mut().zip(position) {
                Some((documents, position)) => _ = documents.swap_remove(position),
                None => *expected = None,
            }
        }
        Ok(())
    }

    /// A document that stays on its shard is replaced. Any other change is made of deletes and
    /// inserts, which nobody can see apart.
    fn add_statements(&self, change: &Change, statements: &mut Vec<Statement>) {
        let collection = self.collection;
        let removed = Vec::from_iter(change.before.iter().filter(|it| !change.after.contains(it)));
        let added = Vec::from_iter(change.after.iter().filter(|it| !change.before.contains(it)));
        let traits = Traits::of(added.iter().copied());
        let statement = |verb, body| Statement {
            verb,
            keeps_empty_timestamps: traits.has_empty_timestamp && verb != Verb::Delete,
            body,
        };
        if let ([old], [new]) = (&removed[..], &added[..])
            && collection.can_replace_with(&traits)
            && collection.shard_key_of(old) == collection.shard_key_of(new)
        {
            let body = self.addressed(&change.key, old, ("u", document(new)));
            return statements.push(statement(Verb::Update, body));
        }
        for old in removed {
            let body = self.addressed(&change.key, old, ("limit", Value::of(1).borrowed()));
            statements.push(statement(Verb::Delete, body));
        }
        statements.extend(added.iter().map(|new| statement(Verb::Insert, document(new).owned())));
    }

    /// A statement for one stored document. `_id` is only unique within a shard, so its query has the
    /// shard key too. A mongos can only route by that under the simple collation.
    fn addressed(&self, key: &Value, stored: &[u8], argument: (&str, Value<&[u8]>)) -> Value {
        let fields = [("_id", key.clone())].into_iter().chain(self.collection.shard_key_of(stored));
        let mut query = raw::object(fields.map(|(path, value)| (path, equal_to(value))));
        if key.is_nested() {
            // The shortcut that 8.3 takes for a query on `_id` alone fails on a DBRef.
            query = raw::object([("$and", raw::array([query]))]);
        }
        let needs_simple = self.collection.has_collation && !self.collection.shard_key.is_empty();
        let simple = needs_simple.then(|| Value::of(rawdoc! { "locale": "simple" }));
        let collation = simple.iter().map(|simple| ("collation", simple.borrowed()));
        raw::object([("q", query.borrowed()), argument].into_iter().chain(collation))
    }
}

/// By key, the old documents that have yet to be seen, or `None` once another document has been.
type Unseen<'a> = HashMap<Value, Option<Vec<&'a Vec<u8>>>>;
