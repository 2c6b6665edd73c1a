//! Scans a collection in stored order, with resume tokens where a server gives them.
//!
//! A server's token is a record id, which means something on one member only, and only until that
//! member is synced again. So a scan stays with its member, also once that has stepped down, and its
//! tokens name the member and its process. A mongos gives no tokens.

use std::cell::Cell;
use std::num::NonZeroU32;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use anyhow::{Context, Result, bail};
use bson::raw::cstr;
use bson::{Document, RawDocumentBuf};
use mongodb::options::ServerAddress;
use serde::{Deserialize, Serialize};

use super::commands::Piece;
use super::connection::Query;
use super::failure::{self, Refused};
use super::operator::Operator;
use super::table::Collection;
use super::{WIRE_VERSION_4_4, topology};
use crate::endpoint::feed::Time;
use crate::endpoint::stored_order::{BatchSink, CannotResume, Placement, StoredOrder};
use crate::model::raw;

/// The error for a token whose record has been deleted.
const KEY_NOT_FOUND: i32 = 211;
/// How often a scan's member is looked for before the scan starts again on another. Each try lasts
/// as long as the URI's `serverSelectionTimeoutMS`.
const TRIES_TO_REACH: u32 = 4;
/// A member that is this many seconds behind what reads must see is no longer read from.
const MOST_LAG_SECONDS: u64 = 60;

/// The member that a scan reads from.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Member {
    /// Its name in its replica set, unless the URI leads to it alone.
    address: Option<String>,
    process: String,
}

/// State folders hold this as JSON.
#[derive(Serialize, Deserialize)]
struct Token {
    #[serde(flatten)]
    member: Member,
    /// The server's own token, in hexadecimal.
    after: String,
}

impl StoredOrder for Collection<'_> {
    fn placement(&self) -> Result<Placement> {
        self.measure_placement()
    }

    fn scan(
        &self,
        after: Option<&str>,
        batch_size: NonZeroU32,
        sink: &dyn BatchSink,
    ) -> Result<()> {
        let token: Option<Token> = after.map(serde_json::from_str).transpose()?;
        let after = token
            .as_ref()
            .map(|it| anyhow::Ok(RawDocumentBuf::from_bytes(hex::decode(&it.after)?)?));
        let after = after.transpose()?;
        self.hashing_entries(|operator| {
            let member = match (&token, &after) {
                _ if !self.can_resume(operator) => None,
                (Some(token), Some(after)) => Some(self.member_for(&token.member, after)?),
                _ => self.member(&self.deployment.connection.greet_reader()?),
            };
            let scan =
                Scan { collection: self, operator, batch_size, sink, has_begun: false.into() };
            if let Some(member) = member {
                let Err(error) = scan.resumable(&member, after.as_ref()) else { return Ok(()) };
                match error.downcast_ref::<Refused>().filter(|_| !scan.has_begun.get()) {
                    Some(refused) if refused.code == KEY_NOT_FOUND => {
                        bail!(CannotResume::DocumentGone)
                    }
                    Some(it) if !it.is_about_access() && !failure::is_unknown_operator(it.code) => {
                    }
                    _ => return Err(error),
                }
                self.refuses_tokens.store(after.is_none(), Relaxed);
            }
            if after.is_some() {
                bail!(CannotResume::ServerGone);
            }
            scan.unresumable()
        })
    }
}

impl Collection<'_> {
    /// Only `find` gives tokens on every series, or spares the cache. It has no stage that could strip
    /// fields, and takes expressions from 4.4.
    fn can_find(&self, operator: Option<&Operator>) -> bool {
        let takes_expressions = !self.deployment.is_older_than(WIRE_VERSION_4_4);
        operator.is_none_or(|operator| takes_expressions && operator.strip().is_none())
    }

    fn can_resume(&self, operator: Option<&Operator>) -> bool {
        self.can_find(operator)
            && !self.deployment.connection.is_router()
            && !self.deployment.is_older_than(WIRE_VERSION_4_4)
            && !self.refuses_tokens.load(Relaxed)
    }

    fn member(&self, hello: &Document) -> Option<Member> {
        let process = topology::process(hello)?;
        let address = hello.get_str("me").ok().filter(|_| !self.deployment.connection.is_pinned);
        Some(Member { address: address.map(Into::into), process })
    }

    /// The member as it is now, if it can go on from a token that it gave.
    fn member_for(&self, earlier: &Member, token: &RawDocumentBuf) -> Result<Member> {
        let connection = &self.deployment.connection;
        let hello = match &earlier.address {
            None => connection.greet_reader()?,
            Some(address) => {
                let address = address.parse()?;
                let hello =
                    (0..TRIES_TO_REACH).find_map(|_| connection.greet_member(&address).ok());
                // If no other member answers either, that is an outage, and the scan can wait.
                hello.map_or_else(|| connection.greet_reader(), Ok)?
            }
        };
        let floor = Time(self.deployment.floor.load(SeqCst));
        let applied = hello.get_document("lastWrite").and_then(|it| it.get_document("opTime"));
        let applied = applied.and_then(|time| time.get_timestamp("ts")).map_or(floor, Time::from);
        // From 8.0 a token says when its member was last synced, and the server checks that itself.
        let outlives_process = raw::field(token.as_bytes(), "$initialSyncId")?.is_some();
        let can_go_on = |now: &Member| {
            now.address == earlier.address
                && (now.process == earlier.process || outlives_process)
                && floor.seconds_since(applied) <= MOST_LAG_SECONDS
        };
        self.member(&hello).filter(can_go_on).context(CannotResume::ServerGone)
    }
}

/// One attempt at a scan.
struct Scan<'s> {
    collection: &'s Collection<'s>,
    operator: Option<&'s Operator>,
    batch_size: NonZeroU32,
    sink: &'s dyn BatchSink,
    /// Whether the server has answered with a batch.
    has_begun: Cell<bool>,
}

impl Scan<'_> {
    fn resumable(&self, member: &Member, after: Option<&RawDocumentBuf>) -> Result<()> {
        let address: Option<ServerAddress> =
            member.address.as_deref().map(str::parse).transpose()?;
        self.run(Some(member), || {
            let piece = Piece { is_in_stored_order: true, ..Piece::WHOLE };
            let mut query =
                self.collection.find_at_most(&piece, self.batch_size.get(), self.operator)?;
            query.command.append(cstr!("$_requestResumeToken"), true);
            if let Some(after) = after {
                query.command.append(cstr!("$_resumeAfter"), after);
            }
            Ok(Query { member: address.clone(), ..query })
        })
    }

    fn unresumable(&self) -> Result<()> {
        let (collection, batch_size) = (self.collection, self.batch_size.get());
        let query = || match self.operator {
            Some(operator) if !collection.can_find(self.operator) => {
                Ok(Query { batch_size, ..collection.hashes(&Piece::WHOLE, operator)? })
            }
            operator => collection.find_at_most(&Piece::WHOLE, batch_size, operator),
        };
        self.run(None, query)
    }

    fn run<'q>(
        &self,
        member: Option<&Member>,
        query: impl Fn() -> Result<Query<'q>>,
    ) -> Result<()> {
        let collection = self.collection;
        let count_results = || {
            let mut results = 0;
            let visit = |result: &[u8]| {
                self.has_begun.set(true);
                results += 1;
                self.sink.push(collection.hashed_entry(
                    result,
                    self.operator,
                    raw::id(result)?,
                    0,
                )?)?;
                Ok(ControlFlow::Continue(()))
            };
            collection.deployment.connection.query_in_batches(query()?, visit, |after| {
                // A batch that is the first, and is empty, may be that of an absent collection.
                if !self.has_begun.get() {
                    return Ok(());
                }
                let token = member.cloned().zip(after).map(|(member, after)| {
                    serde_json::to_string(&Token { member, after: hex::encode(after) })
                });
                self.sink.end_batch(token.transpose()?)
            })?;
            Ok(results)
        };
        let may_be_empty = collection.facts.documents == 0;
        if may_be_empty { count_results() } else { collection.unless_absent(count_results) }
            .map(drop)
    }
}
