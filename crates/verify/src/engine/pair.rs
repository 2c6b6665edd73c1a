//! A collection that is open on both sides.

use std::sync::Arc;

use anyhow::Result;

use super::Context;
use super::expiry::ServerClocks;
use super::reader::Reader;
use crate::diff::ttl;
use crate::endpoint::form::Form;
use crate::endpoint::{Content, Entry, Facts, Listing, Reading, Table, normalized};
use crate::model::expiry::Expiry;
use crate::model::report::Key;
use crate::model::{Criteria, Level, Rules, Side, Sides, Value};
use crate::suspects::Listed;

/// The sides of a collection that are open.
pub type Tables<'a> = Sides<Option<Box<dyn Table + 'a>>>;

pub struct Pair<'a> {
    pub context: &'a Context<'a>,
    pub readers: Sides<Reader<'a>>,
    pub reading: Reading,
    /// What the diff file that the run is limited to has for it.
    pub listed: Option<&'a Listed>,
    /// The servers' clocks when it was opened, if its documents can expire.
    pub opened_at: Option<ServerClocks>,
    /// Whether the user lets its digests differ: numbers are compared by value, or some documents'
    /// differences are accepted.
    pub is_lenient: bool,
}

impl<'a> Pair<'a> {
    /// How both sides of a collection are read, apart from its TTL rules. See
    /// [`Reading::compared_before`] for the last argument.
    pub fn reading(
        context: &Context,
        listings: Sides<&Listing>,
        compared_before: Option<Vec<u8>>,
    ) -> Reading {
        let Criteria { filter, mut rules } =
            context.settings.comparison.criteria_for(&listings.source.namespace);
        let either = |content| Side::BOTH.into_iter().any(|side| listings[side].content == content);
        let buckets = either(Content::Buckets);
        if buckets {
            rules = Rules::default();
        } else if either(Content::Measurements) {
            rules.ignore_field_order();
        }
        Reading { rules, filter, buckets, compared_before }
    }

    /// Opens both sides under the same rules. `opened` has those that a batch has opened already.
    pub fn open(
        context: &'a Context<'a>,
        listings: Sides<&Listing>,
        reading: Reading,
        opened: Tables<'a>,
    ) -> Result<Self> {
        let mut pair = Self::open_with(context, listings, reading, opened)?;
        // Which TTL rules the sides share shows only once both are open.
        loop {
            let expiry = pair.shared_expiry();
            if expiry == pair.reading.rules.expiry {
                break;
            }
            pair.reading.rules.expiry = expiry;
            pair = Self::open_with(context, listings, pair.reading, Tables::default())?;
        }
        pair.opened_at = pair.can_expire().then(|| ServerClocks::read(&pair)).transpose()?;
        Ok(pair)
    }

    fn open_with(
        context: &'a Context<'a>,
        listings: Sides<&Listing>,
        reading: Reading,
        opened: Tables<'a>,
    ) -> Result<Self> {
        let open =
            |side| context.request(side, || context.endpoints[side].open(listings[side], &reading));
        let tables = match opened {
            Sides { source: None, target: None } => context.runtime.both(open),
            opened => opened.map(|side, table| table.map_or_else(|| open(side), Ok)),
        };
        let tables = normalized::apply(tables.transpose()?, &reading.rules);
        let readers = tables.map(|side, table| Reader::new(context, side, table));
        let listed = (context.suspects)
            .and_then(|suspects| suspects.of(&listings.map(|_, it| it.namespace.clone())));
        let mut acceptances =
            context.settings.comparison.acceptances_for(&listings.source.namespace);
        let is_lenient = reading.rules.compares_numbers_by_value()
            || acceptances.any(|(_, acceptance)| acceptance.subject.keys().is_some());
        Ok(Self { context, readers, reading, listed, opened_at: None, is_lenient })
    }

    /// Nothing expires between two dumps, since neither has a clock.
    fn shared_expiry(&self) -> Expiry {
        if Side::BOTH.into_iter().all(|side| self.readers[side].table.served().is_none()) {
            return Expiry::default();
        }
        ttl::shared(self.facts(), self.reading.buckets)
    }

    /// Whether both sides have a TTL rule in common.
    pub fn can_expire(&self) -> bool {
        !self.reading.rules.expiry.is_empty()
    }

    pub fn facts(&self) -> Sides<&Facts> {
        Sides::new(|side| self.readers[side].facts())
    }

    /// About how many documents the larger side has.
    pub fn documents(&self) -> u64 {
        self.facts().source.documents.max(self.facts().target.documents)
    }

    /// About how many bytes the larger side has.
    pub fn bytes(&self) -> u64 {
        self.facts().source.bytes.max(self.facts().target.bytes)
    }

    /// The form that both sides' documents are put in, if one store cannot hold BSON.
    pub fn form(&self) -> Option<Arc<dyn Form>> {
        self.readers.source.table.converted().map(|converted| converted.form())
    }

    /// Whether both sides can tell what they hold under a key.
    pub fn knows(&self, key: Value<&[u8]>) -> bool {
        Side::BOTH.into_iter().all(|side| self.readers[side].table.knows(key))
    }

    /// Whether its digests can differ only if it has a difference. Expired documents, and those that
    /// a side does not know, are in digests too.
    pub fn is_exact(&self) -> bool {
        let mut remarks =
            Side::BOTH.into_iter().flat_map(|side| self.readers[side].table.account().remarks);
        !self.can_expire()
            && !self.is_lenient
            && remarks.all(|remark| remark.code.level() != Level::Problem)
    }

    /// Reads both sides at the same time. An error names its side.
    pub fn both<T: Send>(&self, read: impl Fn(&Reader) -> Result<T> + Sync) -> Result<Sides<T>> {
        self.context.runtime.both(|side| read(&self.readers[side])).transpose()
    }

    /// What reports call a document: the source's own key for it, whatever form it was matched in.
    pub fn key(&self, side: Side, entry: Entry) -> Result<Key> {
        match self.readers.source.table.converted().filter(|_| side == Side::Source) {
            Some(converted) => converted.stored_key(entry).map(Key),
            None => Ok(Key(entry.key)),
        }
    }
}
