//! Batches in a simulated store. As on a real server, their collections are read one after another,
//! a batch can fail as a whole, and it can leave out any collection.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, bail};

use super::endpoint::{Connection, Opened};
use crate::endpoint::batch::{Answers, Batches, Member};
use crate::endpoint::feed::Time;
use crate::endpoint::{Digest, Endpoint, Listing, Metadata, Part, Reading, Served, Table, Version};

/// One in this many batches fails, and one in this many collections is left out.
const ODDS: u8 = 8;

impl Connection<'_> {
    fn answer_each<I, T>(
        &self,
        mark: &'static str,
        items: &[I],
        answer: impl Fn(&I) -> Result<T>,
    ) -> Answers<T> {
        let is_unlucky = || self.world.lock().random.u8(..ODDS) == 0;
        let answers = items.iter().map(|item| (!is_unlucky()).then(|| answer(item)).transpose());
        let answers = answers.collect::<Answers<T>>()?;
        // The checker is not told of this failure, so the run must make up for it.
        if is_unlucky() {
            self.world.lock().batch_marks.insert("a batch failed");
            bail!("the batch was refused");
        }
        self.world.lock().batch_marks.insert(mark);
        Ok(answers)
    }

    fn table(&self, member: &Member) -> Result<Opened<'_>> {
        Opened::new(self, *member, Time(self.opened_at.load(Relaxed)))
    }
}

impl Batches for Connection<'_> {
    fn open_each(&self, wanted: &[(&Listing, &Reading)]) -> Answers<Box<dyn Table + '_>> {
        self.answer_each("a batch opened", wanted, |(listing, reading)| self.open(listing, reading))
    }

    fn digests(&self, members: &[Member]) -> Answers<Digest> {
        let digest = |member: &Member| self.table(member)?.digest(&Part::WHOLE, &|_| ());
        self.answer_each("a batch of digests", members, digest)
    }

    fn versions(&self, members: &[Member]) -> Answers<Version> {
        self.answer_each("a batch of versions", members, |it| self.table(it)?.version())
    }

    fn definitions(&self, members: &[Member]) -> Answers<Metadata> {
        self.answer_each("a batch of definitions", members, |it| self.table(it)?.definition())
    }
}
