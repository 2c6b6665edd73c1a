//! Asks every server of a deployment a question whose answer the client knows.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use bson::{Binary, Bson, Decimal128, Document, doc};
use bsonhash::{Algorithm, FieldOrder, Options};
use futures_util::TryStreamExt;
use futures_util::future::join_all;
use mongodb::Client;
use mongodb::error::Error;
use mongodb::options::{ClientOptions, ReadPreference};
use tokio::time::timeout;

use super::connection::{RUNTIME, plain};
use super::failure::{self, Class};
use super::operator::known_document;
use super::request::Request;
use super::topology::{self, documents};
use super::uri;
use crate::endpoint::Stalled;

/// One server's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkup {
    /// Its shard, its replica set, `mongos` or `standalone`.
    pub group: String,
    /// Its host and port.
    pub address: String,
    /// How it answered.
    pub health: Health,
}

/// How a server answered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    /// As the client does, with every option.
    Correct,
    /// It holds no data, so it needs no operator.
    Arbiter,
    /// It does not know the operator.
    Absent,
    /// It has an operator that gives other answers.
    Wrong,
    /// It could not be asked, for this reason.
    Unasked(String),
}

/// A checkup of each member, each shard's members and each `mongos` in the URI. It only reads.
pub fn examine(uri: &str, stall_timeout: Duration) -> Result<Vec<Checkup>> {
    RUNTIME.block_on(async {
        let options = uri::parse(uri).await?.options;
        let client = Client::with_options(options.clone()).map_err(plain)?;
        let doctor = Doctor { options, client, stall_timeout, question: Question::new()? };
        let hello = doctor.run(&doctor.client, doc! { "isMaster": 1 }).await.map_err(plain)?;
        let seeds: Vec<_> = doctor.options.hosts.iter().map(ToString::to_string).collect();
        Ok(match hello.get_str("setName") {
            Ok(name) => doctor.set(name, &doctor.client, seeds).await,
            Err(_) if topology::is_router(&hello) => {
                [doctor.each("mongos", seeds).await, doctor.shards().await].concat()
            }
            Err(_) => doctor.each("standalone", seeds).await,
        })
    })
}

struct Doctor {
    options: ClientOptions,
    client: Client,
    stall_timeout: Duration,
    question: Question,
}

impl Doctor {
    fn direct(&self, address: &str) -> Result<Client, Error> {
        Client::with_options(uri::for_one_server(&self.options, address.parse()?))
    }

    /// Every question has a quick answer, so a fixed timeout will do.
    async fn answer<T>(
        &self,
        name: &str,
        operation: impl IntoFuture<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let stalled = |_| Error::custom(Stalled::after(name, self.stall_timeout));
        timeout(self.stall_timeout, operation).await.map_err(stalled)?
    }

    /// Runs an admin command on any member, so that a set without a primary can be examined too.
    async fn run(&self, client: &Client, command: Document) -> Result<Document, Error> {
        let anywhere = ReadPreference::PrimaryPreferred { options: None };
        let (admin, name) = (client.database("admin"), Request::short("admin", &command).command);
        self.answer(&name, admin.run_command(command).selection_criteria(anywhere.into())).await
    }

    async fn each(&self, group: &str, addresses: Vec<String>) -> Vec<Checkup> {
        let checkup = async |address: String| {
            let health = self.ask(&address).await.unwrap_or_else(|error| health_of(&error));
            Checkup { group: group.into(), address, health }
        };
        join_all(addresses.into_iter().map(checkup)).await
    }

    async fn ask(&self, address: &str) -> Result<Health, Error> {
        let client = self.direct(address)?;
        self.run(&client, doc! { "ping": 1 }).await?;
        self.answer("aggregate", self.put_question(&client)).await
    }

    async fn put_question(&self, client: &Client) -> Result<Health, Error> {
        // Every mongod has this collection, and only a real scan can meet the slot-based engine.
        let log = client.database("local").collection::<Document>("startup_log");
        let rows = if let Ok(Some(_)) = log.find_one(doc! {}).await {
            log.aggregate(self.question.stages(Bson::Null)).await?
        } else {
            // This is a mongos, or the user has no right to the log.
            let own_operation = doc! { "$currentOp": { "localOps": true } };
            let pipeline = [own_operation].into_iter().chain(self.question.stages(Bson::Null));
            client.database("admin").aggregate(pipeline).await?
        };
        let rows: Vec<_> = rows.try_collect().await?;
        Ok(rows.first().map_or(Health::Wrong, |row| self.question.judge(row)))
    }

    /// Only a set's configuration names its hidden members.
    async fn set(&self, group: &str, member: &Client, mut addresses: Vec<String>) -> Vec<Checkup> {
        let checkup = |address, health| Checkup { group: group.into(), address, health };
        let mut others = Vec::new();
        match self.run(member, doc! { "replSetGetConfig": 1 }).await {
            Ok(reply) => {
                let members = reply.get_document("config").into_iter();
                addresses.clear();
                for member in members.flat_map(|config| documents(config, "members")) {
                    let address = member.get_str("host").unwrap_or_default().to_owned();
                    match member.get_bool("arbiterOnly") {
                        Ok(true) => others.push(checkup(address, Health::Arbiter)),
                        _ => addresses.push(address),
                    }
                }
            }
            Err(error) => {
                let hello = self.run(member, doc! { "isMaster": 1 }).await.unwrap_or_default();
                let listed = topology::visible_members(&hello);
                addresses = if listed.is_empty() { addresses } else { listed };
                others.push(checkup("any hidden members".into(), health_of(&error)));
            }
        }
        [self.each(group, addresses).await, others].concat()
    }

    async fn shards(&self) -> Vec<Checkup> {
        let reply = match self.run(&self.client, doc! { "listShards": 1 }).await {
            Ok(reply) => reply,
            Err(error) => {
                let (group, address) = ("shards".into(), "all".into());
                return vec![Checkup { group, address, health: health_of(&error) }];
            }
        };
        join_all(documents(&reply, "shards").map(|shard| self.shard(shard))).await.concat()
    }

    async fn shard(&self, shard: &Document) -> Vec<Checkup> {
        let name = shard.get_str("_id").unwrap_or_default();
        let addresses = topology::shard_members(shard);
        for address in &addresses {
            let Ok(member) = self.direct(address) else { continue };
            if self.run(&member, doc! { "ping": 1 }).await.is_ok() {
                return self.set(name, &member, addresses).await;
            }
        }
        self.through_router(name, addresses.len()).await
    }

    /// For a shard that does not know the cluster's users, or that only routers can reach. A router
    /// picks among secondaries at random, so it takes several tries to meet them all.
    async fn through_router(&self, shard: &str, members: usize) -> Vec<Checkup> {
        const TRIES_PER_MEMBER: usize = 20;
        let secondary = ReadPreference::SecondaryPreferred { options: None };
        let preferences = [ReadPreference::Primary, secondary].into_iter().cycle();
        let mut met = BTreeMap::new();
        let mut obstacle = "mongos brought no answer from them".to_owned();
        for preference in preferences.take(TRIES_PER_MEMBER * members) {
            let pipeline =
                [doc! { "$currentOp": {} }, doc! { "$match": { "shard": { "$eq": shard } } }];
            let pipeline = pipeline.into_iter().chain(self.question.stages("$host".into()));
            let admin = self.client.database("admin");
            let rows = admin.aggregate(pipeline).selection_criteria(preference.into());
            let rows = async { rows.await?.try_collect::<Vec<_>>().await };
            match self.answer("aggregate", rows).await {
                Ok(rows) => met.extend(rows.iter().map(|row| {
                    (row.get_str("_id").unwrap_or_default().to_owned(), self.question.judge(row))
                })),
                Err(error) if health_of(&error) == Health::Absent => {
                    obstacle = "mongos, or a member of some shard, lacks the operator".into();
                }
                Err(error) => {
                    obstacle = failure::describe(&error);
                    break;
                }
            }
            if met.len() >= members {
                break;
            }
        }
        if met.len() < members {
            let why = format!("no direct connection works with this URI, and {obstacle}");
            met.insert(
                format!("{} of {members} members", members - met.len()),
                Health::Unasked(why),
            );
        }
        met.into_iter()
            .map(|(address, health)| Checkup { group: shard.into(), address, health })
            .collect()
    }
}

fn health_of(error: &Error) -> Health {
    match failure::classify(error) {
        Class::Refused(code) if failure::is_unknown_operator(code) => Health::Absent,
        _ => Health::Unasked(failure::describe(error)),
    }
}

/// Both operators with every option, on one document.
struct Question {
    sample: Document,
    calls: Vec<Document>,
    answer: Vec<Bson>,
}

impl Question {
    fn new() -> Result<Self> {
        let sample = known_document();
        let (mut calls, mut answer) = (Vec::new(), Vec::new());
        for algorithm in Algorithm::ALL {
            for field_order in FieldOrder::ALL {
                let arguments = doc! {
                    "input": "$sample",
                    "algorithm": algorithm.name().to_str()?,
                    "fieldOrder": field_order.name().to_str()?,
                };
                calls.extend([
                    doc! { "$bsonHash": &arguments },
                    doc! { "$bsonHashTerm": arguments },
                ]);
                let digest = bsonhash::hash(sample.as_bytes(), Options { algorithm, field_order })?;
                let term: Decimal128 = digest.term().to_string().parse().context("a term")?;
                let hash = Binary { subtype: 0.into(), bytes: digest.as_bytes().into() };
                answer.extend([Bson::from(hash), term.into()]);
            }
        }
        Ok(Self { sample: Document::try_from(sample)?, calls, answer })
    }

    /// An optimiser can mistake the operator for another in `$expr`, in `$project` or in `$group`,
    /// and be right elsewhere. A mistake in `$expr` leaves no row.
    fn stages(&self, key: Bson) -> [Document; 4] {
        // It seems to depend on its input, so that a router's optimiser cannot answer for a shard.
        let sample = doc! { "$ifNull": ["$absent", { "$literal": &self.sample }] };
        let checked = doc! { "$cond": [{ "$eq": ["$projected", &self.calls] }, &self.calls, null] };
        [
            doc! { "$addFields": { "sample": sample } },
            doc! { "$match": { "$expr": { "$eq": [&self.calls[0], &self.answer[0]] } } },
            doc! { "$project": { "host": 1, "sample": 1, "projected": &self.calls } },
            doc! { "$group": { "_id": key, "answer": { "$first": checked } } },
        ]
    }

    fn judge(&self, row: &Document) -> Health {
        match row.get_array("answer") {
            Ok(answer) if *answer == self.answer => Health::Correct,
            _ => Health::Wrong,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_part_makes_a_wrong_answer() {
        let question = Question::new().unwrap();
        assert_eq!(question.judge(&doc! { "answer": &question.answer }), Health::Correct);
        for index in 0..question.answer.len() {
            let mut answer = question.answer.clone();
            answer[index] = answer[(index + 2) % answer.len()].clone();
            assert_eq!(question.judge(&doc! { "answer": answer }), Health::Wrong);
        }
    }
}
