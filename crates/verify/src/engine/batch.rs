//! Groups small collections into batches, and asks a store about a batch.
//!
//! A batch is only a shortcut. Whatever it leaves unanswered is asked again by itself, so a batch's
//! error is never reported, and a collection's error has that collection's name.

use anyhow::{Result, ensure};

use super::pair::Pair;
use super::reader::Reader;
use super::{Context, plan};
use crate::endpoint::Digest;
use crate::endpoint::batch::{Answers, Batches, Member};
use crate::model::{Side, Sides};

/// The most collections in a batch. Larger batches save MongoDB nothing more, and lose more when
/// they fail.
pub const MOST_COLLECTIONS: usize = 32;
/// Batches are made smaller so that each worker has one, but no smaller than this.
const FEWEST_COLLECTIONS: usize = 8;

impl<'a> Context<'a> {
    /// Asks a side about one batch. Gives an answer, or none, for each item.
    fn ask_batch<I, T>(
        &self,
        side: Side,
        items: &[I],
        ask: impl Fn(&'a dyn Batches, &[I]) -> Answers<T>,
    ) -> Vec<Option<T>> {
        let store = self.endpoints[side].batches().filter(|_| items.len() > 1);
        let answers = store.and_then(|store| self.request(side, || ask(store, items)).ok());
        let answers = answers.filter(|answers| answers.len() == items.len());
        answers.unwrap_or_else(|| items.iter().map(|_| None).collect())
    }

    /// Cuts items into batches within their databases, and shares those among the workers. Gives an
    /// answer, or none, for each item.
    pub(super) fn ask_in_batches<I: Sync, T: Send>(
        &self,
        side: Side,
        items: &[I],
        database: impl Fn(&I) -> &str,
        ask: impl Fn(&'a dyn Batches, &[I]) -> Answers<T> + Sync,
    ) -> Vec<Option<T>> {
        let share = items.len().div_ceil(self.settings.workers.get());
        let size = share.clamp(FEWEST_COLLECTIONS, MOST_COLLECTIONS);
        let of_databases = items.chunk_by(|one, next| database(one) == database(next));
        let batches = Vec::from_iter(of_databases.flat_map(|all| all.chunks(size)));
        let answers = self.each(&batches, |batch| self.ask_batch(side, batch, &ask));
        answers.into_iter().flatten().collect()
    }

    /// Asks a side about some of its open tables, in batches where it can, and otherwise through
    /// `alone`. `judge` turns a pair's answer into what is kept of it.
    pub(super) fn ask_each<T, R: Send>(
        &self,
        side: Side,
        pairs: &[&Pair<'a>],
        together: impl Fn(&dyn Batches, &[Member]) -> Answers<T> + Sync,
        alone: impl Fn(&Reader) -> Result<T> + Sync,
        judge: impl Fn(&Pair, Result<T>) -> R + Sync,
    ) -> Vec<R> {
        let members =
            Vec::from_iter(pairs.iter().enumerate().filter_map(|(index, pair)| {
                Some((index, pair.readers[side].table.batch_member()?))
            }));
        let judged = self.ask_in_batches(
            side,
            &members,
            |(_, member)| &member.listing.namespace.database,
            |store, batch| {
                let answers = together(store, &Vec::from_iter(batch.iter().map(|it| it.1)))?;
                ensure!(answers.len() == batch.len(), "a batch has the wrong number of answers");
                let answers = batch.iter().zip(answers);
                Ok(answers.map(|((index, _), it)| Some(judge(pairs[*index], Ok(it?)))).collect())
            },
        );
        let mut results = Vec::from_iter(pairs.iter().map(|_| None));
        members.iter().zip(judged).for_each(|((index, _), result)| results[*index] = result);
        let left = Vec::from_iter((0..pairs.len()).filter(|index| results[*index].is_none()));
        let ask = |index: &usize| judge(pairs[*index], alone(&pairs[*index].readers[side]));
        let judged = self.each(&left, ask);
        left.iter().zip(judged).for_each(|(index, result)| results[*index] = Some(result));
        results.into_iter().map(|result| result.expect("every table was asked")).collect()
    }

    /// Digests one side of some whole collections in one request, and pays the rate limit for them.
    pub(super) fn digest_batch(&self, side: Side, pairs: &[&Pair]) -> Vec<Option<Digest>> {
        let members = pairs.iter().map(|pair| pair.readers[side].table.batch_member());
        let Some(members) = members.collect::<Option<Vec<_>>>() else {
            return vec![None; pairs.len()];
        };
        let digests = self.ask_batch(side, &members, |store, members| store.digests(members));
        self.pay(side, digests.iter().flatten().map(|digest| digest.count).sum());
        digests
    }
}

impl Reader<'_> {
    /// Its table as a member of a batch, if that table's whole digest can be part of one.
    fn to_digest_in_batch(&self) -> Option<Member<'_>> {
        self.table.batch_member().filter(|_| self.table.can_digest_in_batch())
    }
}

/// What a batch of digests holds so far.
pub struct Load<'s> {
    /// The sides that it reads.
    sides: &'s [Side],
    databases: Sides<Option<String>>,
    collections: usize,
    documents: u64,
    bytes: u64,
}

impl<'s> Load<'s> {
    pub fn new(sides: &'s [Side]) -> Self {
        Self { sides, databases: Sides::default(), collections: 0, documents: 0, bytes: 0 }
    }

    /// Adds a collection if it is small, is in the batch's databases, and still fits.
    pub fn admit(&mut self, pair: &Pair) -> bool {
        let documents = self.documents.saturating_add(pair.documents());
        let bytes = self.bytes.saturating_add(pair.bytes());
        if self.collections == MOST_COLLECTIONS || !plan::fits_batch(pair, documents, bytes) {
            return false;
        }
        let database =
            |side| Some(&pair.readers[side].to_digest_in_batch()?.listing.namespace.database);
        let suits = |side: &Side| {
            database(*side).is_some_and(|name| self.databases[*side].iter().all(|it| it == name))
        };
        if !self.sides.iter().all(suits) {
            return false;
        }
        self.databases = Sides::new(|side| database(side).cloned());
        (self.collections, self.documents, self.bytes) = (self.collections + 1, documents, bytes);
        true
    }
}
