//! What the engine asks of a store: a few required methods, and capabilities that a store has or
//! lacks. `endpoints/` has the stores.

pub mod batch;
pub mod feed;
pub mod form;
pub(crate) mod normalized;
pub mod stored_order;
mod table;

use std::fmt::Display;
use std::time::Duration;

use anyhow::Result;
use bson::RawDocumentBuf;

use self::batch::Batches;
use self::feed::Feed;
pub use self::table::*;
use crate::model::{Namespace, Remark, Rules, Side};

/// A store of collections: one side of a comparison. It is only ever read.
///
/// Any method can fail with [`Transient`], and is then called again.
pub trait Endpoint: Send + Sync {
    /// What reports call it. It never holds credentials.
    fn describe(&self) -> String;

    /// The one database that its address limits the run to.
    fn database(&self) -> Option<&str>;

    /// Drops whatever it has cached of its catalog. It is called before each reading of that.
    fn refresh(&self) -> Result<()> {
        Ok(())
    }

    /// Every database that can hold users' data. It fails if some might be hidden.
    fn databases(&self) -> Result<Vec<String>>;

    /// The users' collections in a database, which need not exist.
    fn list(&self, database: &str) -> Result<Vec<Listing>>;

    /// Prepares to read a collection that [`Self::list`] gave.
    fn open(&self, listing: &Listing, reading: &Reading) -> Result<Box<dyn Table + '_>>;

    /// How it answers for many collections in one request, if it can.
    fn batches(&self) -> Option<&dyn Batches> {
        None
    }

    /// Its change streams, if it has any.
    fn feed(&self) -> Option<&dyn Feed> {
        None
    }

    /// A text that is equal at two moments only if nothing at all in the store changed between
    /// them, if the store has one.
    fn version(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// How it is coping with its load just now.
    fn health(&self) -> Result<Health> {
        Ok(Health::default())
    }

    /// Returns whether a request has had no answer since the last call, and forgets that. A store
    /// that was given up for an outage is then asked again.
    fn take_unanswered(&self) -> bool {
        false
    }

    /// What the report must say about this side, once it has been read.
    fn disclosure(&self) -> Disclosure {
        Disclosure::default()
    }
}

/// What a report must say about one side.
#[derive(Clone, Debug, Default)]
pub struct Disclosure {
    /// Remarks on the whole run.
    pub remarks: Vec<Remark>,
    /// A phrase for the verdict's scope, if the store narrows or changes what is compared.
    pub scope: Option<String>,
    /// What no run with this store looks at, if that is not what holds for MongoDB.
    pub never_compared: Option<&'static str>,
}

/// How a store is coping with its load.
#[derive(Clone, Copy, Debug, Default)]
pub struct Health {
    /// How long it took to answer a small request.
    pub response: Duration,
    /// How far its furthest replica is behind.
    pub replication_lag: Duration,
}

/// A collection in a store's catalog.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    /// Its name.
    pub namespace: Namespace,
    /// What it holds.
    pub content: Content,
    /// The store's own record of it, which changes if it is altered or replaced.
    pub record: Vec<u8>,
}

/// What a collection holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// Documents, kept byte for byte.
    Documents,
    /// Documents whose field order the store does not keep.
    Measurements,
    /// Measurements that can only be read in the bundles that they were stored in.
    Buckets,
    /// Nothing of its own, like a view.
    Nothing,
}

impl Content {
    /// What MongoDB calls such a collection.
    pub fn name(self) -> &'static str {
        match self {
            Self::Documents => "collection",
            Self::Measurements | Self::Buckets => "timeseries",
            Self::Nothing => "view",
        }
    }
}

/// How both sides read a collection.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    /// What makes two documents the same.
    pub rules: Rules,
    /// A MongoDB query that selects the documents to compare.
    pub filter: Option<RawDocumentBuf>,
    /// Read measurements as buckets, because one side has nothing else.
    pub buckets: bool,
    /// The target's [`Listing::record`] when it was last compared. A store that only grows may then
    /// offer just the documents that have changed since, through [`form::Form::only`].
    pub compared_before: Option<Vec<u8>>,
}

/// A failure that trying again may cure.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Transient(pub String);

impl Transient {
    /// How many times a request is sent again.
    pub(crate) const MOST_RETRIES: u32 = 8;

    /// The pause after that many retries. It doubles, so that the retries outlast an election.
    pub(crate) fn pause(retries: u32) -> Duration {
        Duration::from_millis(50 << retries)
    }

    /// Makes an attempt again while it fails in this way, and warns of each retry. This is for
    /// requests outside a run, which has its own clock and observer.
    pub fn retry<T>(side: Side, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        for retries in 0..Self::MOST_RETRIES {
            match Stalled::retry(Some(side), &mut attempt) {
                Err(error) if error.is::<Self>() && !error.is::<Stalled>() => {
                    tracing::warn!("{side}: {error:#}; trying again");
                    std::thread::sleep(Self::pause(retries));
                }
                outcome => return outcome,
            }
        }
        attempt()
    }
}

/// A request was abandoned, because it showed no sign of life for the stall timeout.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Stalled(pub String);

impl Stalled {
    /// How many times in all a request that stalls is sent.
    pub const TRIES: u32 = 3;

    /// For a request, such as "aggregate on shop.orders", that was silent for that long.
    pub fn after(request: impl Display, silence: Duration) -> Self {
        Self(format!("no answer to {request} for {} s", silence.as_secs()))
    }

    /// Makes an attempt up to [`Self::TRIES`] times while it stalls, and warns of each retry. The
    /// warning names the side, if one is given.
    pub fn retry<T>(side: Option<Side>, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        for _ in 1..Self::TRIES {
            match attempt() {
                Err(error) if error.is::<Self>() => {
                    let side = side.map(|side| format!("{side}: ")).unwrap_or_default();
                    tracing::warn!("{side}{error:#}; trying again");
                }
                outcome => return outcome,
            }
        }
        attempt()
    }

    /// An error that is both this and [`Transient`], so that nothing takes it for a refusal.
    pub fn into_transient(self) -> anyhow::Error {
        anyhow::Error::new(self).context(Transient("stalled".into()))
    }
}
