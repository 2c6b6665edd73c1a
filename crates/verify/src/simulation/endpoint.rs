//! A simulated store as an endpoint. Every request takes time, can fail, and lets the world move.

use std::num::NonZeroU32;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use anyhow::{Context, Result, bail, ensure};
use bson::{DateTime, rawdoc};
use parking_lot::Mutex;

use super::store::{
    CAPPED, Collection, Document, EXPIRING, KEYS, Kind, NAMES, Name, SERIES, Store, Traits,
    namespace,
};
use super::time::Clock;
use super::world::{Flaw, World};
use crate::endpoint::batch::{Batches, Member};
use crate::endpoint::feed::{Feed, Time};
use crate::endpoint::stored_order::{BatchSink, CannotResume, Placement, StoredOrder};
use crate::endpoint::{
    Account, Content, Digest, DocumentSink, Endpoint, Entry, EntrySink, Facts, Health, KeyOrder,
    Listing, Metadata, Part, Reading, ScanSink, Served, Table, Version,
};
use crate::model::{Aspect, Side, Value, raw};
use crate::runtime::Runtime;

/// It changes only together with the property that stands for all indexes.
pub const TTL_INDEX: &str = "index ttl";

/// One process's connection to one side.
pub struct Connection<'a> {
    pub world: &'a Mutex<World>,
    pub clock: &'a Clock,
    pub side: Side,
    pub traits: Traits,
    /// The size that each collection claims to have, which steers the planner.
    pub claimed_bytes: u64,
    /// Whether it is an export that is followed, whose listing changes with every commit.
    pub is_export: bool,
    /// The time that reads must see, or zero.
    pub floor: AtomicU64,
    /// The store's time when a collection was last opened, which a batch's reads must see.
    pub opened_at: AtomicU64,
    /// Whether reads see all that the primary has, whatever the floor.
    pub reads_primary: AtomicBool,
}

impl Connection<'_> {
    /// Waits for a message to travel, and lets the world move on meanwhile.
    fn travel(&self) {
        let latency = self.world.lock().latency();
        self.clock.wait_until(self.clock.now() + latency);
        self.world.lock().advance(self.clock.now());
    }

    /// One round trip, in the middle of which the store gives `answer`.
    pub fn ask<T>(&self, what: &str, answer: impl FnOnce(&mut World) -> Result<T>) -> Result<T> {
        self.travel();
        let mut world = self.world.lock();
        let fault = world.fault(self.side);
        let failure = fault.as_ref().map(|(_, error)| error);
        world.trace(format_args!(
            "{} is asked for {what}; failure: {:?}",
            self.side,
            failure.map(ToString::to_string)
        ));
        if let Some((delay, error)) = fault {
            drop(world);
            self.clock.wait_until(self.clock.now() + delay);
            return Err(error);
        }
        let answer = answer(&mut world);
        drop(world);
        self.travel();
        answer
    }

    fn collection(&self, store: &Store, name: Name) -> Result<Arc<Collection>> {
        store.data().get(name).cloned().context("it does not exist")
    }

    fn version_of(&self, store: &Store, name: Name) -> Version {
        if self.traits.kind == Kind::Dump {
            let is_as_now =
                |data: &&super::store::Data| match (data.get(name), store.data().get(name)) {
                    (Some(then), Some(now)) => Arc::ptr_eq(then, now),
                    (then, now) => then.is_none() && now.is_none(),
                };
            let written_at =
                store.history.len() - store.history.iter().rev().take_while(is_as_now).count();
            return Version::exact(written_at.to_string());
        }
        let writes = store.write_counts.get(name).unwrap_or(&0);
        Version { contents: None, writes: Some(format!("{} {writes}", store.process)) }
    }
}

fn name_of(listing: &Listing) -> Result<Name> {
    let name = NAMES.into_iter().find(|name| *name == listing.namespace.collection);
    name.context("it was never listed")
}

fn metadata(name: Name, collection: &Collection) -> Metadata {
    let property = |name: &str, value: u32| (name.to_owned(), Value::of(i64::from(value)));
    let ttl = rawdoc! { "key": { "date": 1 }, "expireAfterSeconds": collection.ttl_seconds() };
    let ttl = (name == EXPIRING).then(|| (TTL_INDEX.to_owned(), Value::of(ttl)));
    let indexes = [property("indexes", collection.indexes)].into_iter().chain(ttl);
    let aspects = [
        (Aspect::Options, Ok([property("options", collection.options)].into())),
        (Aspect::Indexes, Ok(indexes.collect())),
    ];
    Metadata { aspects: aspects.into(), ..Metadata::default() }
}

impl Endpoint for Connection<'_> {
    fn describe(&self) -> String {
        self.side.to_string()
    }

    fn database(&self) -> Option<&str> {
        None
    }

    fn databases(&self) -> Result<Vec<String>> {
        self.ask("its databases", |_| Ok(vec![namespace("").database]))
    }

    fn list(&self, _database: &str) -> Result<Vec<Listing>> {
        self.ask("its collections", |world| {
            let store = &world.stores[self.side];
            let commits = if self.is_export { store.now().0 } else { 0 };
            let listings = store.data().iter().map(|(name, collection)| Listing {
                namespace: namespace(name),
                content: Content::Documents,
                record: format!("{} {} {commits}", collection.uuid, collection.options).into(),
            });
            Ok(listings.collect())
        })
    }

    fn open(&self, listing: &Listing, reading: &Reading) -> Result<Box<dyn Table + '_>> {
        let name = name_of(listing)?;
        let record = String::from_utf8(listing.record.clone())?;
        let [uuid, options, commits] = *Vec::from_iter(record.split(' ')) else {
            bail!("a bad record")
        };
        self.ask("facts", |world| {
            let store = &world.stores[self.side];
            // As on a real server, the UUID and the options are those of the listing.
            let collection = Collection {
                options: options.parse()?,
                ..(*self.collection(store, name)?).clone()
            };
            let facts = Facts {
                documents: collection.documents.len() as u64,
                counted: self.traits.kind != Kind::Cluster,
                bytes: self.claimed_bytes,
                key_order: (self.traits.kind != Kind::Dump).then_some(KeyOrder { collation: None }),
                keeps_order: name == CAPPED,
                metadata: metadata(name, &collection).into(),
                uuid: format!("{uuid}.{commits}"),
                version: self.version_of(store, name),
                ..Facts::default()
            };
            self.opened_at.fetch_max(store.now().0, Relaxed);
            let member = Member { listing, reading, facts: &facts };
            Ok(Box::new(Opened::new(self, member, store.now())?) as _)
        })
    }

    fn batches(&self) -> Option<&dyn Batches> {
        (self.traits.kind != Kind::Dump).then_some(self)
    }

    fn feed(&self) -> Option<&dyn Feed> {
        self.traits.has_oplog().then_some(self)
    }

    fn version(&self) -> Result<Option<String>> {
        if self.traits.kind != Kind::Standalone || !self.traits.counts_commits {
            return Ok(None);
        }
        self.ask("its commits", |world| {
            let store = &world.stores[self.side];
            Ok(Some(format!("{} {}", store.process, store.now().0)))
        })
    }

    fn health(&self) -> Result<Health> {
        let started = self.clock.now();
        self.ask("its health", |_| Ok(()))?;
        Ok(Health { response: self.clock.now() - started, ..Health::default() })
    }
}

pub struct Opened<'a> {
    connection: &'a Connection<'a>,
    name: Name,
    listing: Listing,
    reading: Reading,
    facts: Facts,
    /// As on a real server, reads see at least what there was when it was opened.
    opened_at: Time,
}

fn number(value: &Value) -> u8 {
    value.number().unwrap_or(f64::MAX) as u8
}

fn bytes(key: u8, document: Document, is_retyped: bool) -> Vec<u8> {
    let value = match is_retyped {
        true => Value::of(f64::from(document.value)),
        false => Value::of(i64::from(document.value)),
    };
    let fields = [("_id", document.id(key)), ("value", value)];
    let date = document.date.map(|date| ("date", Value::of(DateTime::from_millis(date))));
    raw::object(fields.into_iter().chain(date)).bytes
}

impl<'a> Opened<'a> {
    pub fn new(connection: &'a Connection<'a>, member: Member, opened_at: Time) -> Result<Self> {
        let (listing, reading) = (member.listing.clone(), member.reading.clone());
        let (name, facts) = (name_of(&listing)?, member.facts.clone());
        Ok(Self { connection, name, listing, reading, facts, opened_at })
    }

    /// The documents in a part, and at the keys that a server holds equal to its points.
    ///
    /// They come in batches, each from a later moment, so they are no snapshot.
    fn read(&self, what: &str, part: &Part) -> Result<Vec<(u8, Document)>> {
        let mut keys = Vec::from_iter(match part {
            Part::Range(from, to) => {
                from.as_ref().map_or(0, number)..to.as_ref().map_or(KEYS, number)
            }
            Part::Points(_) => 0..KEYS,
        });
        if let Part::Points(points) = part {
            keys.retain(|key| points.iter().any(|point| number(point) == *key));
        }
        self.read_keys(what, &keys, matches!(part, Part::Range(..)) && *part != Part::WHOLE)
    }

    /// `is_bounded` says whether the keys are those of a range with a bound.
    fn read_keys(&self, what: &str, keys: &[u8], is_bounded: bool) -> Result<Vec<(u8, Document)>> {
        let Connection { side, traits, floor, reads_primary, .. } = self.connection;
        let (mut documents, mut unread, floor) = (Vec::new(), keys, floor.load(Relaxed) as usize);
        loop {
            self.connection.ask(what, |world| {
                let size = if world.random.u8(..3) == 0 {
                    world.random.usize(..=unread.len())
                } else {
                    unread.len()
                };
                let batch = unread.split_off(..size).unwrap_or_default();
                let store = &world.stores[*side];
                // A side with streams needs `read_after`, or it may show old or doomed data.
                let is_replicated = traits.has_oplog() && !reads_primary.load(Relaxed);
                let latest = store.now().0 as usize;
                let earliest = if is_replicated && traits.reads_lag {
                    floor.max(self.opened_at.0 as usize)
                } else {
                    latest
                };
                let data = store.history[world.random.usize(earliest..=latest)].get(self.name);
                let doomed =
                    store.doomed.filter(|it| is_replicated && floor == 0 && it.0 == self.name);
                for &key in batch {
                    let stored =
                        data.and_then(|collection| collection.documents.get(&key).copied());
                    let document = doomed.filter(|it| it.1 == key).map_or(stored, |it| it.2);
                    let is_lost = key == 0
                        && match world.flaw {
                            Some(Flaw::InRanges) => is_bounded,
                            Some(Flaw::InEntries) => {
                                what == "entries" && ![CAPPED, EXPIRING].contains(&self.name)
                            }
                            None => false,
                        };
                    documents.extend(document.filter(|_| !is_lost).map(|document| (key, document)));
                    world.checker.note_read(*side, self.name, key);
                }
                Ok(())
            })?;
            if unread.is_empty() {
                return Ok(documents);
            }
        }
    }

    fn each(&self, what: &str, part: &Part, sink: &mut ScanSink) -> Result<()> {
        for ((key, document), position) in self.read(what, part)?.into_iter().zip(1..) {
            if self.visit(key, document, position, sink)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn visit(
        &self,
        key: u8,
        document: Document,
        locator: u64,
        sink: &mut ScanSink,
    ) -> Result<ControlFlow<()>> {
        let Connection { side, world, .. } = self.connection;
        let is_retyped =
            *side == Side::Target && world.lock().checker.config.is_retyped(self.name, document);
        let (id, bytes) = (document.id(key), bytes(key, document, is_retyped));
        let (hash, expires) =
            (self.reading.rules.hash(&bytes)?, self.reading.rules.expiry.of(&bytes)?);
        sink(Entry { key: id.borrowed(), hash, locator, expires }, &bytes)
    }
}

impl Table for Opened<'_> {
    fn facts(&self) -> &Facts {
        &self.facts
    }

    fn count(&self) -> Result<u64> {
        self.connection.ask("a count", |world| {
            let collection = world.stores[self.connection.side].data().get(self.name);
            Ok(collection.map_or(0, |it| it.documents.len() as u64))
        })
    }

    fn digest(&self, part: &Part, read: &dyn Fn(u64)) -> Result<Digest> {
        Digest::of(read, |add| {
            self.each("a digest", part, &mut |_, document| {
                self.reading.rules.term(document).map(&mut *add).map(ControlFlow::Continue)
            })
        })
    }

    fn entries(&self, part: &Part, sink: &mut EntrySink) -> Result<()> {
        self.each("entries", part, &mut |entry, _| sink(entry).map(ControlFlow::Continue))
    }

    fn documents(&self, wanted: &[Entry<&[u8]>], sink: &mut DocumentSink) -> Result<()> {
        let points = Part::points(wanted.iter().map(|entry| entry.key.owned()));
        self.each("documents", &points, &mut |entry, document| sink(entry.key, document))
    }

    fn version(&self) -> Result<Version> {
        let connection = self.connection;
        connection.ask("a version", |world| {
            Ok(connection.version_of(&world.stores[connection.side], self.name))
        })
    }

    fn account(&self) -> Account {
        Account::default()
    }

    fn served(&self) -> Option<&dyn Served> {
        (self.connection.traits.kind != Kind::Dump).then_some(self)
    }

    fn batch_member(&self) -> Option<Member<'_>> {
        let member = Member { listing: &self.listing, reading: &self.reading, facts: &self.facts };
        self.connection.batches().map(|_| member)
    }

    fn can_digest_in_batch(&self) -> bool {
        self.name != SERIES
    }

    fn stored_order(&self) -> Option<&dyn StoredOrder> {
        (self.connection.traits.kind != Kind::Dump && self.name != SERIES).then_some(self)
    }
}

impl StoredOrder for Opened<'_> {
    fn placement(&self) -> Result<Placement> {
        self.connection.ask("its placement", |world| {
            // No disk has room for such keys.
            let key_bytes = if world.random.u8(..8) == 0 { 1 << 60 } else { 4 };
            Ok(Placement { is_scattered: self.connection.traits.is_scattered, key_bytes })
        })
    }

    /// Each process has a stored order of its own, as each member of a set does. A token is that
    /// process and a place in its order. A cluster gives none.
    fn scan(
        &self,
        after: Option<&str>,
        batch_size: NonZeroU32,
        sink: &dyn BatchSink,
    ) -> Result<()> {
        let connection = self.connection;
        let key_at = |process: u32, place: u8| match self.name {
            CAPPED => place,
            _ => (place * 5 + process as u8 % KEYS + connection.side as u8) % KEYS,
        };
        let (process, mut next) = connection.ask("a scan", |world| {
            let store = &world.stores[connection.side];
            let Some((process, next)) = after.and_then(|token| token.split_once(' ')) else {
                return Ok((store.process, 0));
            };
            let next: u8 = next.parse()?;
            ensure!(process == store.process.to_string(), CannotResume::ServerGone);
            let is_there = store.document(self.name, key_at(store.process, next - 1)).is_some();
            ensure!(is_there, CannotResume::DocumentGone);
            world.resumed_passes += 1;
            Ok((world.stores[connection.side].process, next))
        })?;
        while next < KEYS {
            let end = KEYS.min(next + batch_size.get().min(4) as u8);
            let keys = Vec::from_iter((next..end).map(|place| key_at(process, place)));
            let mut last_place = None;
            for (key, document) in self.read_keys("a batch", &keys, false)? {
                _ = self.visit(key, document, 0, &mut |entry, _| {
                    sink.push(entry).map(ControlFlow::Continue)
                })?;
                last_place = (next..end).find(|place| key_at(process, *place) == key);
            }
            if let Some(place) = last_place {
                let has_tokens = connection.traits.kind != Kind::Cluster;
                sink.end_batch(has_tokens.then(|| format!("{process} {}", place + 1)))?;
            }
            next = end;
        }
        Ok(())
    }
}

impl Served for Opened<'_> {
    fn definition(&self) -> Result<Metadata> {
        let connection = self.connection;
        let now = connection.ask("a definition", |world| {
            connection.collection(&world.stores[connection.side], self.name)
        })?;
        let mut later = metadata(self.name, &now);
        later
            .aspects
            .insert(Aspect::Options, self.facts.metadata.aspects[&Aspect::Options].clone());
        Ok(later)
    }

    fn date(&self) -> Result<i64> {
        self.connection.ask("its date", |world| Ok(world.date()))
    }

    fn count_without_index(&self) -> Result<u64> {
        self.count()
    }

    fn fits_ranges(&self) -> Result<bool> {
        Ok(true)
    }

    fn split(&self, range: &Part, ranges: u64) -> Result<Vec<Value>> {
        let Part::Range(from, to) = range else { bail!("points cannot be split") };
        let inner = from.as_ref().map_or(0, number) + 1..to.as_ref().map_or(KEYS, number);
        self.connection.ask("bounds", |world| {
            let mut bounds = world.random.choose_multiple(inner, (ranges as usize - 1).min(4));
            bounds.sort_unstable();
            Ok(bounds.into_iter().map(|bound| Value::of(i32::from(bound))).collect())
        })
    }

    fn sample(&self, size: u64) -> Result<Vec<Value>> {
        let all = self.read("a sample", &Part::WHOLE)?.into_iter();
        Ok(all.take(size as usize).map(|(key, document)| document.id(key)).collect())
    }

    fn entries_near(&self, points: &Part, sink: &mut EntrySink) -> Result<()> {
        self.entries(points, sink)
    }

    fn each_document(&self, part: &Part, sink: &mut ScanSink) -> Result<()> {
        self.each("documents", part, sink)
    }
}
