//! A connection to a deployment, on which only reads are run.

use std::ops::ControlFlow;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow};
use bson::raw::cstr;
use bson::{Document, RawDocumentBuf, Timestamp, doc};
use bsonhash::elements;
use futures_util::TryStreamExt;
use mongodb::Client;
use mongodb::options::{ClientOptions, ReadPreference, SelectionCriteria, ServerAddress, Tls};
use mongodb::raw_batch_cursor::{RawBatch, RawBatchCursor};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

use super::failure::{self, Class, Refused};
use super::request::{Reply, Request};
use super::watchdog::Watchdog;
use super::{MongoSettings, ReadFrom, topology, uri};
use crate::endpoint::{Stalled, Transient};
use crate::model::raw;

/// Workers poll their own queries. This thread only watches sockets and servers.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a thread starts")
});

/// How long a deployment can be without a member to read from, before the run gives up on it.
pub const LONGEST_OUTAGE: Duration = Duration::from_secs(20);

pub struct Connection {
    pub(super) primary: Client,
    /// Reaches the members that documents are read from.
    pub(super) reader: Client,
    pub(super) preference: ReadPreference,
    /// Whether documents can come from a member other than a primary.
    pub reads_secondaries: bool,
    /// Whether it stays with one member of a set, even once that is no longer the primary.
    pub(super) is_pinned: bool,
    /// The hosts that the URI names, or that its SRV records do.
    pub hosts: String,
    /// The name in a `mongodb+srv` URI.
    pub srv_name: Option<String>,
    /// The database that the URI names.
    pub database: Option<String>,
    /// The primary's or router's description of itself.
    pub hello: Document,
    /// How connections are secured.
    pub tls: Option<Tls>,
    /// The URI's settings, for reaching a cluster's shards.
    pub(super) options: ClientOptions,
    /// Bounds the batches of whole documents in memory, since each can reach 16 MB.
    large_batches: Semaphore,
    watchdog: Watchdog,
    pub(super) unavailable_since: Mutex<Option<Instant>>,
    pub(super) gave_up: Mutex<Option<String>>,
    /// Whether a request has stalled, or failed because the deployment was away for too long.
    has_unanswered: AtomicBool,
    refuses_read_once: AtomicBool,
}

/// Where a direct connection to a secondary sends the requests that are meant for a primary.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Secondary {
    AskItsPrimary,
    AskItAlone,
}

/// A command that returns a cursor.
pub struct Query<'a> {
    pub database: &'a str,
    pub command: RawDocumentBuf,
    /// Whether it goes to the primary, whatever the read preference.
    pub on_primary: bool,
    /// The one member of a replica set that it goes to, whatever the read preference.
    pub member: Option<ServerAddress>,
    /// Documents in each batch after the first.
    pub batch_size: u32,
    /// Whether it returns users' documents whole.
    pub is_large: bool,
    /// Whether it is a `find` of a range or a whole collection.
    pub is_bulk: bool,
}

impl<'a> Query<'a> {
    pub fn on_primary(database: &'a str, command: RawDocumentBuf) -> Self {
        Self {
            database,
            command,
            on_primary: true,
            member: None,
            batch_size: 20_000,
            is_large: false,
            is_bulk: false,
        }
    }
}

impl Connection {
    /// Connects and authenticates, so that a wrong address or password is known at once.
    pub fn open(uri: &str, settings: &MongoSettings) -> Result<Self> {
        let uri::Parsed { options, srv_name } = RUNTIME.block_on(uri::parse(uri))?;
        let open = || Self::open_once(options.clone(), settings, Secondary::AskItsPrimary);
        Ok(Self { srv_name, ..Stalled::retry(None, open)? })
    }

    /// The same for a direct connection on which every request goes to that one server, even if it
    /// is a secondary.
    pub fn to_one_server(mut options: ClientOptions, settings: &MongoSettings) -> Result<Self> {
        options.selection_criteria = None;
        let settings = MongoSettings { read_from: None, ..settings.clone() };
        Stalled::retry(None, || Self::open_once(options.clone(), &settings, Secondary::AskItAlone))
    }

    fn open_once(
        mut options: ClientOptions,
        settings: &MongoSettings,
        secondary: Secondary,
    ) -> Result<Self> {
        RUNTIME.block_on(async {
            let preference = preference(&options, settings.read_from);
            let hosts = uri::hosts(&options);
            // Workers and streams bound the connections, and a stream must never wait for one.
            options.max_pool_size.get_or_insert(i32::MAX as u32);
            let watchdog =
                Watchdog::install(&mut options, preference.clone(), settings.stall_timeout);
            let (reader, mut hello) = greet(&options, &watchdog).await?;
            let mut primary = reader.clone();
            let is_secondary = secondary == Secondary::AskItsPrimary
                && hello.get_bool("secondary").unwrap_or(false);
            if is_secondary {
                let why =
                    "this member is a secondary, and only its primary can say how far it lags";
                options.hosts = vec![
                    hello
                        .get_str("primary")
                        .ok()
                        .context("its set has no primary")
                        .context(why)?
                        .parse()?,
                ];
                (primary, hello) = greet(&options, &watchdog).await.context(why)?;
            } else if preference != ReadPreference::Primary {
                let admin = reader.database("admin");
                let command = doc! { "ping": 1 };
                let request = Request::short("admin", &command);
                let ping = admin.run_command(command).selection_criteria(preference.clone().into());
                let reply = watchdog.send(&request, ping.into_future()).await;
                let reply = reply.with_context(|| hosts.clone())?;
                reply.map_err(|error| match failure::classify(&error) {
                    Class::Unavailable => {
                        plain(error).context("no member suits the read preference")
                    }
                    _ => plain(error),
                })?;
            }
            Ok(Self {
                primary,
                reader,
                reads_secondaries: is_secondary || preference != ReadPreference::Primary,
                is_pinned: options.direct_connection == Some(true) && hello.contains_key("setName"),
                options: options.clone(),
                preference,
                hosts,
                srv_name: None,
                database: options.default_database,
                hello,
                tls: options.tls,
                large_batches: Semaphore::new(settings.workers.get().div_ceil(2).max(2)),
                watchdog,
                unavailable_since: Mutex::new(None),
                gave_up: Mutex::new(None),
                has_unanswered: AtomicBool::new(false),
                refuses_read_once: AtomicBool::new(false),
            })
        })
    }

    /// Whether a request has had no answer since the last call. Requests are then sent again.
    pub fn take_unanswered(&self) -> bool {
        self.end_outage();
        self.has_unanswered.swap(false, Relaxed)
    }

    pub fn is_router(&self) -> bool {
        topology::is_router(&self.hello)
    }

    /// Whether what is asked of the primary now goes to a member that has stepped down.
    pub fn is_deposed(&self) -> Result<bool> {
        Ok(self.is_pinned && !self.admin_command(doc! { "isMaster": 1 })?.get_bool("ismaster")?)
    }

    /// Runs a command on the primary's `admin` database.
    pub fn admin_command(&self, command: Document) -> Result<Document> {
        let admin = self.primary.database("admin");
        let request = Request::short("admin", &command);
        RUNTIME.block_on(self.watched(&request, admin.run_command(command).into_future()))
    }

    /// Has a member that documents are read from describe itself.
    pub fn greet_reader(&self) -> Result<Document> {
        let (request, hello) = self.hello_to(self.preference.clone().into());
        RUNTIME.block_on(self.watched(&request, hello))
    }

    /// Has one member describe itself. Its absence is no outage.
    pub fn greet_member(&self, member: &ServerAddress) -> Result<Document> {
        let (request, hello) = self.hello_to(only(member.clone()));
        RUNTIME.block_on(self.within_deadline(&request, hello))?.map_err(classified)
    }

    fn hello_to(
        &self,
        servers: SelectionCriteria,
    ) -> (Request, impl Future<Output = mongodb::error::Result<Document>>) {
        let (admin, command) = (self.reader.database("admin"), doc! { "isMaster": 1 });
        let request = Request::short("admin", &command);
        (request, async move { admin.run_command(command).selection_criteria(servers).await })
    }

    /// Runs a command on the primary, and takes its outcome for neither an outage nor the end of one.
    pub fn probe(&self, database: &str, command: Document) -> Result<Document> {
        let request = Request::short(database, &command);
        let database = self.primary.database(database);
        let reply = self.within_deadline(&request, database.run_command(command).into_future());
        RUNTIME.block_on(reply)?.map_err(classified)
    }

    /// Visits each result as it is stored, and gives the time of the data that was read.
    pub fn query(
        &self,
        query: Query,
        visit: impl FnMut(&[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<Option<Timestamp>> {
        self.query_in_batches(query, visit, |_| Ok(()))
    }

    /// The same as [`Self::query`], and gives `end_batch` each batch's resume token, if it has one.
    pub fn query_in_batches(
        &self,
        mut query: Query,
        mut visit: impl FnMut(&[u8]) -> Result<ControlFlow<()>>,
        mut end_batch: impl FnMut(Option<Vec<u8>>) -> Result<()>,
    ) -> Result<Option<Timestamp>> {
        let (client, preference) = match query.on_primary {
            true => (&self.primary, ReadPreference::Primary),
            false => (&self.reader, self.preference.clone()),
        };
        let on_primary = preference == ReadPreference::Primary;
        let request = Request::tag(query.database, &mut query.command, on_primary);
        let get_more = request.get_more();
        let room = || async {
            if query.is_large { self.large_batches.acquire().await.ok() } else { None }
        };
        RUNTIME.block_on(async {
            let database = client.database(query.database);
            let servers = query.member.clone().map_or(preference.into(), only);
            let open = |command| {
                let command = database.run_raw_cursor_command(command);
                let command =
                    command.selection_criteria(servers.clone()).batch_size(query.batch_size);
                self.watched(&request, first_batch(command.batch()))
            };
            let mut permit = room().await;
            let (mut cursor, mut next) = self.sparing_the_cache(&query, open).await?;
            let mut time = None;
            while let Some(batch) = next {
                let reply = batch.as_raw_document();
                time = time.or_else(|| reply.get_timestamp("operationTime").ok());
                for result in elements(batch.doc_slices().map_err(plain)?.as_bytes())? {
                    if visit(result?.value)?.is_break() {
                        return Ok(time);
                    }
                }
                let token = reply.get_document("cursor")?.get_document("postBatchResumeToken");
                let token = token.ok().map(|token| token.as_bytes().to_vec());
                drop((batch, permit));
                end_batch(token)?;
                permit = room().await;
                next = self.watched(&get_more, cursor.try_next()).await?;
            }
            Ok(time)
        })
    }

    /// Opens a query, with `readOnce` if it is a bulk read and the server takes that option. The pages
    /// that it brings into the cache are then the first to leave it, before the application's own.
    async fn sparing_the_cache<T, F: Future<Output = Result<T>>>(
        &self,
        query: &Query<'_>,
        open: impl Fn(RawDocumentBuf) -> F,
    ) -> Result<T> {
        let asks = query.is_bulk && !self.refuses_read_once.load(Relaxed);
        if asks {
            let mut command = query.command.clone();
            command.append(cstr!("readOnce"), true);
            match open(command).await {
                Err(error) if error.is::<Refused>() => {}
                opened => return opened,
            }
        }
        let opened = open(query.command.clone()).await?;
        self.refuses_read_once.fetch_or(asks, Relaxed);
        Ok(opened)
    }

    /// The results of a query that has few, and the time of the data that was read.
    pub fn collect(&self, query: Query) -> Result<(Vec<Vec<u8>>, Option<Timestamp>)> {
        let mut results = Vec::new();
        let time = self.query(query, |result| {
            results.push(result.to_vec());
            Ok(ControlFlow::Continue(()))
        })?;
        Ok((results, time))
    }

    /// Waits for any of the driver's operations for as long as it shows signs of life, and gives its
    /// outcome as it is. The outer error is [`Stalled`], after which a cursor must be dropped.
    /// The request is logged.
    pub async fn within_deadline<T: Reply>(
        &self,
        request: &Request,
        operation: impl Future<Output = mongodb::error::Result<T>>,
    ) -> Result<mongodb::error::Result<T>> {
        self.watchdog.send(request, operation).await.map_err(|stalled| {
            self.has_unanswered.store(true, Relaxed);
            stalled.into_transient()
        })
    }

    /// Marks an operation's failure as worth another try or not. Once the deployment has been away
    /// for too long, every operation fails at once, or each collection would wait for it in turn.
    async fn watched<T: Reply>(
        &self,
        request: &Request,
        operation: impl Future<Output = mongodb::error::Result<T>>,
    ) -> Result<T> {
        if let Some(why) = &*self.gave_up.lock() {
            return Err(anyhow!("{why}"));
        }
        let started = Instant::now();
        let outcome = self.within_deadline(request, operation).await?;
        let mut unavailable_since = self.unavailable_since.lock();
        let error = match outcome {
            Ok(value) => {
                *unavailable_since = None;
                return Ok(value);
            }
            Err(error) => error,
        };
        let message = failure::describe(&error);
        Err(match failure::classify(&error) {
            Class::Unavailable
                if unavailable_since.get_or_insert(started).elapsed() >= LONGEST_OUTAGE
                    || started.elapsed() >= LONGEST_OUTAGE =>
            {
                self.has_unanswered.store(true, Relaxed);
                let seconds = LONGEST_OUTAGE.as_secs();
                let why =
                    || format!("no member was reachable and up to date for {seconds} s: {message}");
                anyhow!("{}", self.gave_up.lock().get_or_insert_with(why))
            }
            _ => classified(error),
        })
    }
}

fn only(member: ServerAddress) -> SelectionCriteria {
    SelectionCriteria::Predicate(Arc::new(move |server| *server.address() == member))
}

/// A number in a reply, which servers send as an int, a long or a double.
pub fn number(reply: &[u8], name: &str) -> Result<Option<u64>> {
    Ok(raw::field(reply, name)?.and_then(|it| it.number()).map(|it| it as u64))
}

/// A string in a reply.
pub fn text(reply: &[u8], name: &str) -> Result<Option<String>> {
    Ok(raw::field(reply, name)?.and_then(|it| it.text()))
}

pub fn classified(error: mongodb::error::Error) -> Error {
    let message = failure::describe(&error);
    match failure::classify(&error) {
        Class::Unavailable | Class::Passing => Transient(message).into(),
        Class::Refused(code) => Refused { code, message }.into(),
        Class::Lasting => anyhow!(message),
    }
}

pub fn plain(error: mongodb::error::Error) -> Error {
    anyhow!(failure::describe(&error))
}

/// Opens a cursor, and takes the batch that came with the reply.
pub async fn first_batch(
    opening: impl Future<Output = mongodb::error::Result<RawBatchCursor>>,
) -> mongodb::error::Result<(RawBatchCursor, Option<RawBatch>)> {
    let mut cursor = opening.await?;
    let batch = cursor.try_next().await?;
    Ok((cursor, batch))
}

async fn greet(options: &ClientOptions, watchdog: &Watchdog) -> Result<(Client, Document)> {
    let client = Client::with_options(options.clone()).map_err(plain)?;
    let (admin, command) = (client.database("admin"), doc! { "isMaster": 1 });
    let request = Request::short("admin", &command);
    let hello = watchdog.send(&request, admin.run_command(command).into_future()).await;
    let hello = hello.with_context(|| uri::hosts(options))?.map_err(plain)?;
    Ok((client, hello))
}

/// The chosen mode, with the URI's tags and staleness limit.
fn preference(options: &ClientOptions, chosen: Option<ReadFrom>) -> ReadPreference {
    let in_uri = match &options.selection_criteria {
        Some(SelectionCriteria::ReadPreference(preference)) => preference.clone(),
        _ => ReadPreference::Primary,
    };
    let options = match &in_uri {
        ReadPreference::PrimaryPreferred { options }
        | ReadPreference::Secondary { options }
        | ReadPreference::SecondaryPreferred { options }
        | ReadPreference::Nearest { options } => options.clone(),
        _ => None,
    };
    match chosen {
        None => in_uri,
        Some(ReadFrom::Primary) => ReadPreference::Primary,
        Some(ReadFrom::PrimaryPreferred) => ReadPreference::PrimaryPreferred { options },
        Some(ReadFrom::Secondary) => ReadPreference::Secondary { options },
        Some(ReadFrom::SecondaryPreferred) => ReadPreference::SecondaryPreferred { options },
        Some(ReadFrom::Nearest) => ReadPreference::Nearest { options },
    }
}
