//! A MongoDB deployment as an endpoint.

mod batch;
mod catalog;
mod commands;
mod commits;
mod connection;
mod count;
pub mod doctor;
mod failure;
mod feed;
mod health;
mod indexes;
pub mod members;
mod metadata;
mod open;
mod operator;
mod placement;
mod presence;
pub mod primary;
mod ranges;
mod request;
mod sampling;
mod shards;
mod size;
mod stored_order;
mod table;
mod topology;
pub(crate) mod uri;
mod watchdog;
mod writes;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use bson::{RawDocumentBuf, Timestamp, doc, rawdoc};
use parking_lot::Mutex;

use self::connection::{Connection, Query, text};
use self::failure::advise_if_denied;
use self::operator::Operator;
use self::table::Method;
use crate::endpoint::batch::Batches;
use crate::endpoint::feed::Feed;
use crate::endpoint::{Content, Disclosure, Endpoint, Health, Listing, Reading, Table};
use crate::endpoints::definition::{self, BUCKETS_PREFIX, is_user_collection, is_user_database};
use crate::model::{Code, Namespace, Value, raw};

/// How to read MongoDB deployments.
#[derive(Clone, Debug)]
pub struct MongoSettings {
    /// The members to read documents from, instead of those that the URI asks for.
    pub read_from: Option<ReadFrom>,
    /// How many workers will read at once.
    pub workers: NonZeroUsize,
    /// Hash in the client even where a server could.
    pub client_hashing: bool,
    /// Let a 4.2 server hash, although it cannot show that an array has odd keys.
    pub accept_renumbered_arrays: bool,
    /// How long a request can show no sign of life. It holds for the other side's store too.
    pub stall_timeout: Duration,
}

/// A read preference's mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadFrom {
    /// The primary.
    Primary,
    /// The primary, or else a secondary.
    PrimaryPreferred,
    /// A secondary.
    Secondary,
    /// A secondary, or else the primary.
    SecondaryPreferred,
    /// The member that answers soonest.
    Nearest,
}

const WIRE_VERSION_4_4: i32 = 9;
const WIRE_VERSION_5_0: i32 = 13;
const WIRE_VERSION_6_0: i32 = 17;
const WIRE_VERSION_7_0: i32 = 21;
const WIRE_VERSION_8_0: i32 = 25;
const WIRE_VERSION_8_3: i32 = 28;

/// Gives `None` for a request that the server refused, when there is a way to do without it.
/// Any refusal will do, since hosted services have their own codes for a missing privilege.
fn unless_refused<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.is::<failure::Refused>() => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub struct Deployment {
    connection: Connection,
    /// The newest protocol that the primary or mongos speaks, which tells its series.
    wire_version: i32,
    /// The process of the primary or mongos that greeted us, from 4.4.
    process: Option<Arc<str>>,
    /// The method that a collection was last opened with. Nearly all collections share one.
    last_method: Mutex<Option<Arc<Method>>>,
    /// Why no collection is hashed in the server.
    hashed_here: OnceLock<String>,
    /// Every sharded collection's key, once it has been read.
    shard_keys: Mutex<Option<BTreeMap<String, Value>>>,
    /// Whether some sharded collection's options, or its indexes, were seen on one shard only.
    has_unseen_options: AtomicBool,
    has_unseen_indexes: AtomicBool,
    /// The time that reads of documents must see, once changes are followed. Zero until then.
    floor: AtomicU64,
    /// The primaries' latest time when they were asked about a collection. A secondary, or a read of
    /// what a majority has, must reach it to answer.
    not_before: Mutex<Option<Timestamp>>,
    members: health::Members,
    streams: feed::Shared,
}

impl Deployment {
    pub fn connect(uri: &str, settings: &MongoSettings) -> Result<Self> {
        Self::over(Connection::open(uri, settings)?, settings)
    }

    fn over(connection: Connection, settings: &MongoSettings) -> Result<Self> {
        let hashed_here = OnceLock::new();
        let wire_version = connection.hello.get_i32("maxWireVersion")?;
        let is_4_2 = wire_version < WIRE_VERSION_4_4;
        if settings.client_hashing {
            hashed_here.get_or_init(|| "that was asked for".into());
        } else if is_4_2 && !settings.accept_renumbered_arrays {
            hashed_here.get_or_init(|| {
                "MongoDB 4.2 renumbers array keys before an operator sees them".into()
            });
        }
        Ok(Self {
            process: topology::process(&connection.hello).map(Into::into),
            last_method: Mutex::default(),
            connection,
            wire_version,
            hashed_here,
            shard_keys: Mutex::new(None),
            has_unseen_options: AtomicBool::new(false),
            has_unseen_indexes: AtomicBool::new(false),
            floor: AtomicU64::new(0),
            not_before: Mutex::new(None),
            members: health::Members::default(),
            streams: feed::Shared::default(),
        })
    }

    fn method_for(&self, reading: &Reading) -> Arc<Method> {
        let mut last = self.last_method.lock();
        last.take_if(|method| method.reading != *reading);
        let new = || Method { reading: reading.clone(), operator: Operator::new(&reading.rules) };
        last.get_or_insert_with(|| new().into()).clone()
    }

    /// Routers are upgraded after their shards, and primaries after their secondaries, so the
    /// server that greeted us is the oldest.
    fn is_older_than(&self, wire_version: i32) -> bool {
        self.wire_version < wire_version
    }

    /// Makes later reads see what the primaries had at a time, even on a member that lags.
    fn read_no_earlier_than(&self, time: Option<Timestamp>) {
        let mut not_before = self.not_before.lock();
        *not_before = time.max(*not_before);
    }

    /// A phrase for the verdict's scope, if the server or the role kept some shard's definitions
    /// from being compared. It covers the collections that have been opened so far.
    fn unseen_on_shards(&self) -> Option<String> {
        let what = match self.has_unseen_indexes.load(Relaxed) {
            true => "indexes and options",
            false => self.has_unseen_options.load(Relaxed).then_some("options")?,
        };
        Some(format!("{what} as one shard has them"))
    }

    /// A collection's shard key and whether it is unique, if it was sharded when it was listed.
    fn shard_key(&self, namespace: &Namespace) -> Result<Option<Value>> {
        let mut shard_keys = self.shard_keys.lock();
        let shard_keys = match &mut *shard_keys {
            Some(read) => read,
            unread => unread.insert(self.read_shard_keys(rawdoc! {})?),
        };
        Ok(sharded_names(namespace).iter().find_map(|name| shard_keys.get(name)).cloned())
    }

    /// The same as [`Self::shard_key`], as it is now.
    fn read_shard_key(&self, namespace: &Namespace) -> Result<Option<Value>> {
        let [own, buckets] = sharded_names(namespace);
        let keys = self.read_shard_keys(rawdoc! { "_id": { "$in": [own, buckets] } })?;
        Ok(keys.into_values().next())
    }

    fn read_shard_keys(&self, filter: RawDocumentBuf) -> Result<BTreeMap<String, Value>> {
        let is_sharded = rawdoc! { "dropped": { "$ne": true }, "unsplittable": { "$ne": true } };
        let command = rawdoc! {
            "find": "collections",
            "filter": { "$and": [is_sharded, filter] },
            "projection": { "key": 1, "unique": 1 },
        };
        let (entries, _) = self
            .connection
            .collect(Query::on_primary("config", command))
            .map_err(|error| advise_if_denied(error, "grant the read role on the config database"))
            .context("cannot read the shard keys")?;
        let keys = entries.iter().map(|entry| {
            let mut fields = definition::normalize(entry)?;
            let name =
                fields.remove("_id").and_then(|it| it.text()).context("an entry has no name")?;
            Ok((name, raw::object(fields)))
        });
        keys.collect()
    }
}

/// The names that a collection can be sharded under. A time series goes by its buckets'.
fn sharded_names(namespace: &Namespace) -> [String; 2] {
    let buckets = format!("{}.{BUCKETS_PREFIX}{}", namespace.database, namespace.collection);
    [namespace.to_string(), buckets]
}

impl Endpoint for Deployment {
    /// SRV records come in any order and change with the cluster, and `--state` is bound to this.
    fn describe(&self) -> String {
        let address = self.connection.srv_name.as_ref().unwrap_or(&self.connection.hosts);
        match self.connection.hello.get_str("setName") {
            Ok(name) => format!("{address} (replica set {name})"),
            Err(_) if self.connection.is_router() => format!("{address} (sharded cluster)"),
            Err(_) => format!("{address} (standalone)"),
        }
    }

    fn database(&self) -> Option<&str> {
        self.connection.database.as_deref().filter(|name| *name != "admin")
    }

    fn refresh(&self) -> Result<()> {
        *self.shard_keys.lock() = None;
        Ok(())
    }

    fn databases(&self) -> Result<Vec<String>> {
        // By default a server leaves out, in silence, the databases that the user cannot read.
        let command = doc! { "listDatabases": 1, "nameOnly": true, "authorizedDatabases": false };
        let advice = "without --include, that takes a user with the readAnyDatabase role";
        let reply = self.connection.admin_command(command);
        let reply = reply.map_err(|error| advise_if_denied(error, advice));
        let reply = reply.context("cannot list every database")?;
        let entries = reply.get_array("databases")?.iter();
        let names = entries.map(|it| {
            Ok(it.as_document().context("a reply is malformed")?.get_str("name")?.to_owned())
        });
        let mut names = names.collect::<Result<Vec<_>>>()?;
        names.retain(|name| is_user_database(name));
        Ok(names)
    }

    fn list(&self, database: &str) -> Result<Vec<Listing>> {
        let (entries, _) = self
            .connection
            .collect(Query::on_primary(database, rawdoc! { "listCollections": 1 }))?;
        let mut by_name = BTreeMap::new();
        for entry in &entries {
            by_name.insert(text(entry, "name")?.context("a collection has no name")?, entry);
        }
        let listing = |(name, entry): (&String, &&Vec<u8>)| {
            let content = match text(entry, "type")?.as_deref() {
                Some("view") => Content::Nothing,
                Some("timeseries") => Content::Measurements,
                _ => Content::Documents,
            };
            // A time series is a view of its buckets, and they have the UUID.
            let stored = by_name.get(&format!("{BUCKETS_PREFIX}{name}")).unwrap_or(entry);
            let info = raw::field(stored, "info")?;
            let uuid = info.map(|info| raw::field(info.bytes, "uuid")).transpose()?.flatten();
            let fields = [("options", raw::field(entry, "options")?), ("uuid", uuid)];
            let record =
                raw::object(fields.into_iter().filter_map(|(name, value)| Some((name, value?))));
            Ok(Listing { namespace: Namespace::new(database, name), content, record: record.bytes })
        };
        by_name.iter().filter(|(name, _)| is_user_collection(name)).map(listing).collect()
    }

    fn open(&self, listing: &Listing, reading: &Reading) -> Result<Box<dyn Table + '_>> {
        Ok(Box::new(open::open(self, listing, reading)?))
    }

    /// `$unionWith` exists from 4.4.
    fn batches(&self) -> Option<&dyn Batches> {
        (!self.is_older_than(WIRE_VERSION_4_4)).then_some(self)
    }

    fn feed(&self) -> Option<&dyn Feed> {
        let has_oplog =
            self.connection.is_router() || self.connection.hello.contains_key("setName");
        has_oplog.then_some(self)
    }

    fn version(&self) -> Result<Option<String>> {
        self.commit_count()
    }

    fn health(&self) -> Result<Health> {
        self.read_health()
    }

    fn take_unanswered(&self) -> bool {
        self.connection.take_unanswered()
    }

    fn disclosure(&self) -> Disclosure {
        let election = self
            .primary_changed()
            .then(|| Code::PrimaryChanged.says("its primary changed during the run"));
        Disclosure {
            remarks: Vec::from_iter(election),
            scope: self.unseen_on_shards(),
            never_compared: None,
        }
    }
}
