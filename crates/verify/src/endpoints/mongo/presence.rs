//! Tells an empty result from an absent collection.
//!
//! A server answers a query on a collection that does not exist with no documents, and no error. If
//! a collection is renamed away for a moment, all that it holds would then seem to be missing.

use anyhow::{Error, Result, ensure};
use bson::rawdoc;

use super::connection::Query;
use super::table::Collection;
use crate::endpoint::{Transient, Vanished};

impl Collection<'_> {
    /// Makes a query that returns its number of results. If that is none, this checks that the
    /// collection is there, and makes the query again in case it has only just come back.
    pub fn unless_absent(&self, mut query: impl FnMut() -> Result<u64>) -> Result<u64> {
        match query()? {
            0 => self.check_presence().and_then(|()| query()),
            results => Ok(results),
        }
    }

    fn check_presence(&self) -> Result<()> {
        let name = self.listing.namespace.collection.as_str();
        let command =
            rawdoc! { "listCollections": 1, "filter": { "name": name }, "nameOnly": true };
        let query = Query::on_primary(&self.namespace.database, command);
        let (listed, time) = self.deployment.connection.collect(query)?;
        let absent = || Error::new(Vanished).context(Transient("the collection is gone".into()));
        ensure!(!listed.is_empty(), absent());
        // A secondary or a majority may still be at a time when the collection was away.
        self.deployment.read_no_earlier_than(time);
        Ok(())
    }
}
