//! Digests a batch of whole collections, in the server or in the client.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::{Context, Result};
use bson::raw::cstr;
use bson::{Document, doc};

use super::super::commands::Piece;
use super::super::connection::Query;
use super::super::operator::Operator;
use super::super::table::Collection;
use super::{Batch, labelled, place_of, proof_stages, union};
use crate::endpoint::batch::{Answers, Member};
use crate::endpoint::{Digest, Facts, Stalled};
use crate::model::{Aspect, raw};

/// A server stops a batch after working on it for this many milliseconds. The collections' sizes are
/// only estimates, and their documents can be far larger than those say.
const MOST_MILLIS: i64 = 5000;
/// For the same reason, the client stops once it has been sent this many bytes of documents.
const MOST_BYTES: usize = 128 << 20;
/// The field in which a result has a whole document.
const DOCUMENT: &str = "d";

impl Collection<'_> {
    /// A filter needs each collection's own collation, which a union does not give it. A sharded
    /// collection's documents would leave their shards before they were hashed.
    pub fn can_digest_in_union(&self) -> bool {
        let shard_key = self.facts.metadata.aspects.get(&Aspect::ShardKey);
        self.method.reading.filter.is_none()
            && shard_key.is_none_or(|key| key.as_ref().is_ok_and(BTreeMap::is_empty))
    }
}

/// The number of documents at which a collection has outgrown its facts, and is read no further.
fn limit(facts: &Facts) -> u64 {
    facts.documents + facts.documents / 8 + 16
}

pub fn read(batch: Batch, members: &[Member]) -> Answers<Digest> {
    let mut answers = batch.unanswered();
    let Some(first) = batch.first() else { return Ok(answers) };
    let read = match first.usable_operator() {
        Some(operator) => in_server(&batch, members, operator),
        None => in_client(&batch, members),
    };
    let digests = match read {
        Ok(Some(digests)) => digests,
        Err(error) if error.is::<Stalled>() => return Err(error),
        // Another try would run out of time too, and a collection deals with a failed operator.
        Ok(None) | Err(_) => return Ok(answers),
    };
    for &(place, _) in &batch.collections {
        let facts = members[place].facts;
        answers[place] = match digests.get(&place) {
            Some(digest) => (digest.count < limit(facts)).then_some(*digest),
            // An absent collection gives no result either, so this must be what was expected.
            None => (facts.documents == 0).then(Digest::default),
        };
    }
    Ok(answers)
}

/// The digest at each place that has documents, unless the reading was cut short.
type Digests = Result<Option<BTreeMap<usize, Digest>>>;

fn in_server(batch: &Batch, members: &[Member], operator: &Operator) -> Digests {
    // Behind a mongos each branch can run on another shard. Elsewhere one member runs them all.
    let is_router = batch.deployment.connection.is_router();
    let proof = operator.proof_stage()?;
    let stages = |place: usize| {
        let totals = operator.digest_stages(place as i32);
        totals.chain(is_router.then(|| proof.clone())).collect()
    };
    let tail = if is_router { Vec::new() } else { proof_stages(operator)? };
    let query = query(batch, members, stages, tail)?;
    let (results, _) = batch.deployment.connection.collect(query)?;
    let digest = |result: &Vec<u8>| Ok((place_of(result)?, operator.read_digest(result)?));
    results.iter().map(digest).collect::<Result<_>>().map(Some)
}

fn in_client(batch: &Batch, members: &[Member]) -> Digests {
    let query =
        query(batch, members, |place| vec![labelled(place, DOCUMENT, "$$ROOT")], Vec::new())?;
    let (mut digests, mut bytes) = (BTreeMap::<_, Digest>::new(), 0);
    batch.deployment.connection.query(Query { is_large: true, ..query }, |result| {
        let place = place_of(result)?;
        let member = members.get(place).context("a result has a wrong label")?;
        let document = raw::field(result, DOCUMENT)?.context("a result has no document")?;
        digests.entry(place).or_default().add(member.reading.rules.term(document.bytes)?);
        bytes += result.len();
        Ok(if bytes > MOST_BYTES { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    Ok((bytes <= MOST_BYTES).then_some(digests))
}

/// A query that puts each collection's documents, up to its [`limit`], through its stages.
fn query<'c>(
    batch: &'c Batch,
    members: &[Member],
    stages: impl Fn(usize) -> Vec<Document>,
    tail: Vec<Document>,
) -> Result<Query<'c>> {
    let branches = batch.collections.iter().map(|(place, collection)| {
        let limit = doc! { "$limit": limit(members[*place].facts) as i64 };
        (collection, [limit].into_iter().chain(stages(*place)).collect())
    });
    let mut query = union(branches, tail, Some(&Piece::WHOLE), false)?;
    query.command.append(cstr!("maxTimeMS"), MOST_MILLIS);
    Ok(query)
}
