//! One write to the target, and what became of it.

use bsonhash_verify::model::Value;
use sha2::{Digest as _, Sha256};

use crate::report::{Action, Reason};

/// The documents under one key, sorted. There are several if the key is on several shards.
pub type Documents = Vec<Vec<u8>>;

/// Recognises some documents without holding their values.
pub type Digest = [u8; 32];

/// The SHA-256 of sorted documents, one after another.
pub fn digest(documents: &[Vec<u8>]) -> Digest {
    documents.iter().fold(Sha256::new(), Sha256::chain_update).finalize().into()
}

/// Makes the target hold `after` under a key, on condition that it holds exactly `before`.
#[derive(Clone, Debug)]
pub struct Change {
    pub key: Value,
    pub before: Documents,
    pub after: Documents,
    /// Whether `after` is what the target once held, so that its validator must not keep that out.
    pub is_restoring: bool,
}

impl Change {
    pub fn action(&self) -> Action {
        match self.after.len().cmp(&self.before.len()) {
            std::cmp::Ordering::Greater => Action::Insert,
            std::cmp::Ordering::Equal => Action::Replace,
            std::cmp::Ordering::Less => Action::Delete,
        }
    }
}

/// What became of a change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    Made,
    /// The target no longer held what had been read, or an error kept the write from it.
    NotMade,
    Refused(Reason),
    /// It may have been made: the reply was lost, or did not say.
    Unknown,
}

impl Fate {
    pub fn may_be_made(&self) -> bool {
        matches!(self, Self::Made | Self::Unknown)
    }
}
