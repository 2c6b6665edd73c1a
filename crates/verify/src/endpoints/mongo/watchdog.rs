//! Tells a request that has stalled from a scan that is merely long.
//!
//! A digest can take many minutes without sending a byte, so a fixed timeout will not do. While a
//! request waits, the watchdog asks `$currentOp` about it on other connections. A scan yields its
//! locks many times a second, so a rising `numYields` is a sign of life. Users need no privilege to
//! see or kill their own operations, except on the shards behind a mongos.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bson::{Bson, Document, doc};
use futures_util::StreamExt;
use futures_util::future::{Either, join, join_all, select};
use futures_util::stream::FuturesUnordered;
use mongodb::Client;
use mongodb::ServerType;
use mongodb::error::Error;
use mongodb::event::EventHandler;
use mongodb::event::sdam::SdamEvent;
use mongodb::options::{ClientOptions, ReadPreference, ServerAddress};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::failure::{self, Class};
use super::request::{Reply, Request};
use super::{topology, uri};
use crate::endpoint::Stalled;

/// How many times a server is asked about a request within one stall timeout.
const CHECKS_PER_TIMEOUT: u32 = 6;
/// How many stall timeouts a request can take if its servers answer but cannot show its progress.
const UNSEEN_TIMEOUTS: u32 = 120;
/// How long an attempt to kill an abandoned request can delay the retry.
const KILL_TIMEOUT: Duration = Duration::from_secs(2);

/// Watches the requests to one deployment.
pub struct Watchdog {
    stall_timeout: Duration,
    options: ClientOptions,
    /// What the log calls the deployment.
    hosts: String,
    /// The members that documents are read from.
    preference: ReadPreference,
    /// Every server that a request can go to. The driver does not say which one it chose.
    servers: Arc<Mutex<HashMap<ServerAddress, Server>>>,
}

struct Server {
    is_router: bool,
    /// Made when it is first needed. It has its own pool, so a check never waits for a scan.
    client: Option<Client>,
}

/// What a server shows of a request.
enum Sighting {
    /// The operations that work on it, each with its `opid` and `numYields`.
    Operations(Vec<Document>),
    /// The servers that it needs are answering, but they do not show their work to this user.
    Hidden,
}

impl Watchdog {
    /// Makes a watchdog for the clients that are made from these options afterwards.
    pub fn install(
        options: &mut ClientOptions,
        preference: ReadPreference,
        stall_timeout: Duration,
    ) -> Self {
        let mut own_options = options.clone();
        (own_options.min_pool_size, own_options.max_pool_size) = (None, None);
        // What cuts one connection off may cut off the idle ones too, so a retry takes none of those.
        options.max_idle_time.get_or_insert(stall_timeout);
        let watchdog = Self {
            stall_timeout,
            hosts: uri::hosts(options),
            options: own_options,
            preference,
            servers: Arc::default(),
        };
        let servers = watchdog.servers.clone();
        options.sdam_event_handler = Some(EventHandler::callback(move |event| match event {
            SdamEvent::ServerDescriptionChanged(change) => {
                let kind = change.new_description.server_type();
                if !matches!(kind, ServerType::Unknown | ServerType::RsArbiter) {
                    let is_router = matches!(kind, ServerType::Mongos | ServerType::LoadBalancer);
                    let server = Server { is_router, client: None };
                    servers.lock().entry(change.address.clone()).or_insert(server);
                }
            }
            SdamEvent::ServerClosed(closed) => drop(servers.lock().remove(&closed.address)),
            _ => {}
        }));
        watchdog
    }

    /// Sends a request under the deadline, and logs it.
    pub async fn send<T: Reply>(
        &self,
        request: &Request,
        operation: impl Future<Output = Result<T, Error>>,
    ) -> Result<Result<T, Error>, Stalled> {
        let started = Instant::now().into_std();
        let outcome = self.guard(request, operation).await;
        request.log(&self.hosts, started, outcome.as_ref().ok());
        outcome
    }

    /// Waits for a request for as long as it shows signs of life. A quick one costs nothing more.
    async fn guard<T>(
        &self,
        request: &Request,
        operation: impl Future<Output = T>,
    ) -> Result<T, Stalled> {
        let stalled = match select(pin!(operation), Box::pin(self.until_stalled(request))).await {
            Either::Left((outcome, _)) => return Ok(outcome),
            Either::Right((stalled, _)) => stalled,
        };
        if let Some(comment) = &request.comment {
            let clients = self.clients();
            let routers = clients.iter().filter(|(_, is_router)| *is_router);
            let on_routers =
                routers.map(|(it, _)| self.kill(it, doc! { "localOps": true }, comment));
            // On 4.2 a mongos does not pass that on, so the shards' operations are killed too, if
            // the user may.
            let on_members = clients.iter().map(|(it, _)| self.kill(it, doc! {}, comment));
            let kills = join(join_all(on_routers), join_all(on_members));
            let _ = timeout(KILL_TIMEOUT.min(self.stall_timeout), Box::pin(kills)).await;
        }
        Err(stalled)
    }

    async fn until_stalled(&self, request: &Request) -> Stalled {
        let mut progressed_at = Instant::now();
        let mut last_seen = Vec::new();
        let mut deadline = progressed_at + self.stall_timeout;
        loop {
            let check = async {
                sleep(self.stall_timeout / CHECKS_PER_TIMEOUT).await;
                Box::pin(self.look_for(request)).await
            };
            match timeout_at(deadline, check).await {
                Ok(Some(Sighting::Operations(seen))) if seen != last_seen => {
                    (last_seen, progressed_at) = (seen, Instant::now());
                }
                Ok(Some(Sighting::Hidden)) => {}
                Ok(_) => continue,
                Err(_) => return Stalled::after(request, self.stall_timeout),
            }
            let longest = self.stall_timeout * UNSEEN_TIMEOUTS;
            if progressed_at.elapsed() >= longest {
                let advice =
                    "its progress cannot be seen, so if it needs longer, raise --stall-timeout";
                return Stalled(format!("{} ({advice})", Stalled::after(request, longest)));
            }
            deadline = Instant::now() + self.stall_timeout;
        }
    }

    /// Asks every server at once, and waits for no other once one has the request.
    async fn look_for(&self, request: &Request) -> Option<Sighting> {
        let comment = request.comment.as_deref()?;
        let ask = async |(client, is_router): (Client, bool)| match is_router {
            true => self.ask_router(&client, request, comment).await,
            false => self.operations(&client, doc! {}, comment).await.ok().flatten(),
        };
        let mut answers = FuturesUnordered::from_iter(self.clients().into_iter().map(ask));
        while let Some(answer) = answers.next().await {
            if answer.is_some() {
                return answer;
            }
        }
        None
    }

    /// A mongos only waits for its shards, so its own operation says nothing of their progress.
    async fn ask_router(
        &self,
        router: &Client,
        request: &Request,
        comment: &str,
    ) -> Option<Sighting> {
        // A load balancer can send this check to another mongos than the request.
        if self.options.load_balanced != Some(true) {
            self.operations(router, doc! { "localOps": true }, comment).await.ok()??;
        }
        let preference =
            if request.on_primary { ReadPreference::Primary } else { self.preference.clone() };
        let shards_answer = async {
            let (database, command) = match &request.collection {
                // This goes to the shards that hold the collection, and reads nothing there.
                Some(name) => {
                    let pipeline = [doc! { "$collStats": {} }, doc! { "$count": "shards" }];
                    let command =
                        doc! { "aggregate": name, "pipeline": &pipeline[..], "cursor": {} };
                    (request.database.as_str(), command)
                }
                None => (
                    "admin",
                    doc! { "listDatabases": 1, "nameOnly": true, "authorizedDatabases": true },
                ),
            };
            let reply = self.run(router, database, command, preference.clone());
            reply.await.map_or_else(|error| is_refusal(&error), |_| true)
        };
        // With the inprog privilege the shards' operations can be seen. That asks one member of each
        // shard, which is sure to be the right one only if it is the primary.
        if preference == ReadPreference::Primary {
            let check = timeout(self.stall_timeout / 3, self.operations(router, doc! {}, comment));
            match check.await {
                Ok(Ok(Some(Sighting::Hidden)) | Err(_)) | Err(_) => {}
                Ok(Ok(seen)) => return seen,
            }
        }
        shards_answer.await.then_some(Sighting::Hidden)
    }

    /// A client for each server, and whether that is a mongos.
    fn clients(&self) -> Vec<(Client, bool)> {
        let mut servers = self.servers.lock();
        let clients = servers.iter_mut().filter_map(|(address, server)| {
            if server.client.is_none() {
                let options = uri::for_one_server(&self.options, address.clone());
                server.client = Client::with_options(options).ok();
            }
            Some((server.client.clone()?, server.is_router))
        });
        clients.collect()
    }

    /// What a server shows of the request with that comment, or nothing if it is not running it.
    async fn operations(
        &self,
        server: &Client,
        scope: Document,
        comment: &str,
    ) -> Result<Option<Sighting>, Error> {
        // The check looks for itself too. A service that does not show it would not show the request.
        let own_comment = format!("{comment}-check");
        let filter = doc! { "$or": [
            { "command.comment": { "$in": [comment, &own_comment] } },
            { "cursor.originatingCommand.comment": comment },
        ] };
        let fields = doc! { "opid": 1, "numYields": 1, "command.comment": 1 };
        let command = doc! {
            "aggregate": 1,
            "pipeline": [{ "$currentOp": scope }, { "$match": filter }, { "$project": fields }],
            "cursor": { "batchSize": i32::MAX },
            "comment": &own_comment,
        };
        let reply = match self.run(server, "admin", command, ReadPreference::Primary).await {
            Err(error) if is_refusal(&error) => return Ok(Some(Sighting::Hidden)),
            reply => reply?,
        };
        let cursor = reply.get_document("cursor").into_iter();
        let rows = cursor.flat_map(|it| topology::documents(it, "firstBatch")).cloned();
        let (checks, mut found): (Vec<_>, Vec<_>) = rows.partition(|row| {
            row.get_document("command")
                .and_then(|it| it.get_str("comment"))
                .is_ok_and(|it| it == own_comment)
        });
        // Shards answer in any order.
        found.sort_by_key(|row| row.get("opid").map(Bson::to_string));
        Ok(match (found.is_empty(), checks.is_empty()) {
            (false, _) => Some(Sighting::Operations(found)),
            (true, true) => Some(Sighting::Hidden),
            (true, false) => None,
        })
    }

    /// Kills a request, so that retries do not pile scans up.
    ///
    /// The ids are looked up afresh, since a server that has restarted gives old ids to other work.
    async fn kill(&self, server: &Client, scope: Document, comment: &str) {
        if let Ok(Some(Sighting::Operations(found))) = self.operations(server, scope, comment).await
        {
            for id in found.iter().filter_map(|operation| operation.get("opid")) {
                let _ = self
                    .run(server, "admin", doc! { "killOp": 1, "op": id }, ReadPreference::Primary)
                    .await;
            }
        }
    }

    /// Runs and logs one of the watchdog's own commands. Its caller bounds the wait.
    async fn run(
        &self,
        server: &Client,
        database: &str,
        command: Document,
        preference: ReadPreference,
    ) -> Result<Document, Error> {
        let (request, started) = (Request::short(database, &command), Instant::now().into_std());
        let database = server.database(database);
        let reply = database.run_command(command).selection_criteria(preference.into()).await;
        request.log(&self.hosts, started, Some(&reply));
        reply
    }
}

fn is_refusal(error: &Error) -> bool {
    matches!(failure::classify(error), Class::Refused(_))
}
