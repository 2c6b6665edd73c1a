//! Conditional writes to a MongoDB deployment.
//!
//! A query cannot say "exactly these bytes": `$eq` takes `1` for `1.0`, and obeys a collation. Where
//! there are transactions, `transaction` compares the bytes in the client, and the server sees to it
//! that nothing is written in between. A standalone has none, so `standalone` sends a `condition`
//! that also checks types.

mod condition;
mod failure;
mod standalone;
mod statements;
mod traits;
mod transaction;

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bson::doc;
use bson::spec::ElementType;
use bsonhash::elements;
use bsonhash_verify::endpoint::Transient;
use bsonhash_verify::endpoints::Primary;
use bsonhash_verify::model::{Aspect, Namespace, raw};
use bsonhash_verify::suspects::Lookup;
use mongodb::{Client, Database};

use self::failure::Denied;
use self::traits::Traits;
use crate::change::{Change, Fate};
use crate::refusals::option;
use crate::report::Reason;
use crate::rounds::{Method, Writer};
use crate::undo::{Place, Target};

/// What servers call the client that writes. It tells our transactions from everyone else's.
const APPLICATION: &str = "bsonhash repair";
/// The pause after a failure that may pass, such as an election.
const PAUSE: Duration = Duration::from_millis(500);

/// The target.
pub struct Deployment<'a> {
    primary: &'a Primary,
    client: Client,
}

/// A collection of the target, to write to.
pub struct Collection<'a> {
    pub place: Place,
    primary: &'a Primary,
    database: Database,
    /// The paths of its shard key, if it is sharded.
    shard_key: Vec<String>,
    has_collation: bool,
    is_clustered: bool,
    has_transactions: bool,
}

/// Whether the collection's validator is asked about what is written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Validation {
    Applied,
    Bypassed,
}

impl<'a> Deployment<'a> {
    pub fn new(primary: &'a Primary) -> Result<Self> {
        ensure!(
            !primary.is_part_of_cluster(),
            "the target is a shard or a config server of a sharded cluster, where a document could \
             land on the wrong shard; give the address of the cluster's mongos"
        );
        Ok(Self { primary, client: primary.client(APPLICATION)? })
    }

    pub fn identity(&self) -> Target {
        Target { description: self.primary.endpoint().describe(), names: self.primary.names() }
    }

    /// Aborts the transactions that killed repairs have left open. They hold up every other write to
    /// their documents, until the server ends them after a minute or so. That is also what happens if
    /// this fails. A live repair whose transaction is aborted makes it again.
    pub fn abort_abandoned_transactions(&self) {
        let admin = self.client.database("admin");
        let ours =
            doc! { "appName": APPLICATION, "transaction": { "$exists": true }, "active": false };
        let pipeline = [
            doc! { "$currentOp": { "idleSessions": true, "localOps": true } },
            doc! { "$match": ours },
            doc! { "$project": { "_id": 0, "id": "$lsid.id" } },
        ];
        let abort = async {
            let find = doc! { "aggregate": 1, "pipeline": &pipeline[..], "cursor": {} };
            let reply = admin.run_command(find).await?;
            let sessions = reply.get_document("cursor")?.get_array("firstBatch")?;
            // An empty list would stand for all of the user's sessions.
            if !sessions.is_empty() {
                admin.run_command(doc! { "killSessions": sessions }).await?;
            }
            anyhow::Ok(())
        };
        if !self.primary.is_standalone() {
            _ = self.primary.wait("killSessions", &Namespace::new("admin", "$cmd"), abort);
        }
    }

    pub fn collection(&self, lookup: &Lookup) -> Result<Collection<'a>> {
        let (listing, table) = lookup.listing().zip(lookup.table()).context("it does not exist")?;
        let (name, facts) = (&listing.namespace, table.facts());
        let mut shard_key = Vec::new();
        if let Some(aspect) = facts.metadata.aspects.get(&Aspect::ShardKey) {
            for definition in aspect.as_ref().map_err(|why| anyhow!("target: {why}"))?.values() {
                let key = raw::field(&definition.bytes, "key")?.context("it has no shard key")?;
                for field in elements(key.bytes)? {
                    shard_key.push(String::from_utf8(field?.name.into())?);
                }
            }
        }
        let is_system = name.database == "admin" || name.collection.starts_with("system.");
        Ok(Collection {
            place: Place { name: name.clone(), uuid: facts.uuid.clone() },
            primary: self.primary,
            database: self.client.database(&name.database),
            shard_key,
            has_collation: option(&facts.metadata, "collation").is_some(),
            is_clustered: option(&facts.metadata, "clusteredIndex").is_some(),
            has_transactions: !self.primary.is_standalone() && !is_system,
        })
    }
}

impl Collection<'_> {
    fn write_with(
        &self,
        changes: &[&Change],
        validation: Validation,
        fates: &mut [Fate],
    ) -> Result<()> {
        let written = match self.has_transactions {
            true => transaction::write(self, changes, validation, fates),
            false => standalone::write(self, changes, validation, fates),
        };
        if written.as_ref().is_err_and(|error| error.is::<Transient>()) {
            thread::sleep(PAUSE);
        }
        written
    }

    /// Whether a document can be sent as a replacement. Any can be inserted, but a server refuses to
    /// replace with some names that start with `$`, and an empty name aborts an 8.0 mongos.
    fn can_replace_with(&self, traits: &Traits) -> bool {
        let is_unfit = traits.has_dollar_name_at_top
            || (traits.has_dollar_name && self.primary.is_before_5_0())
            || (traits.has_odd_name && self.primary.is_router());
        !is_unfit
    }
}

impl Writer for Collection<'_> {
    fn method(&self, change: &Change) -> Result<Method, Reason> {
        for document in change.before.iter().chain(&change.after) {
            // A document's length and its first field's type come before that field's name.
            if !document.get(5..).is_some_and(|rest| rest.starts_with(b"_id\0")) {
                return Err(Reason::Inexact(
                    "a side's document does not start with _id, and no server stores it like that",
                ));
            }
            let shard_key = self.shard_key_of(document);
            let mut addressed_by = shard_key.iter().map(|(_, value)| value).chain([&change.key]);
            if addressed_by
                .any(|it| Primary::is_unsafe_in_query(it) || it.is(ElementType::Undefined))
            {
                return Err(Reason::Inexact("no query can safely name its _id or its shard key"));
            }
        }
        if self.has_transactions { Ok(Method::AtOnce) } else { standalone::method(self, change) }
    }

    fn write(&self, changes: &[Change], fates: &mut [Fate]) -> Result<()> {
        self.write_with(&Vec::from_iter(changes), Validation::Applied, fates)?;
        // An old document can be one that the validator would not let in today.
        let is_kept_out = |(change, fate): &(&Change, &mut Fate)| {
            change.is_restoring && **fate == Fate::Refused(Reason::Validator)
        };
        let (kept_out, their_fates): (Vec<_>, Vec<_>) =
            changes.iter().zip(fates).filter(is_kept_out).unzip();
        if kept_out.is_empty() {
            return Ok(());
        }
        let mut again = vec![Fate::NotMade; kept_out.len()];
        let written = self.write_with(&kept_out, Validation::Bypassed, &mut again);
        for (fate, new) in their_fates.into_iter().zip(again) {
            if written.is_ok() || new.may_be_made() {
                *fate = new;
            }
        }
        written.or_else(|error| if error.is::<Denied>() { Ok(()) } else { Err(error) })
    }
}
