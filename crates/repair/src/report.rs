//! What a run tells its caller. It has keys, names and definitions, and no other value of a document.

use std::fmt;

use anyhow::Result;
use bsonhash_verify::model::{Namespace, Sides, Value};

/// What is done to the target under one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// It gets a document that it lacks.
    Insert,
    /// Its document gets other bytes.
    Replace,
    /// It loses a document, or a second copy of one.
    Delete,
}

/// How a key ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The target needed no write.
    Unneeded,
    /// This was done and checked, or in a dry run would be.
    Done(Action),
    /// The target is still not as it should be.
    Left(Reason),
}

/// Why a key was left.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    /// It takes a delete, and that was not allowed.
    NeedsDelete,
    /// Only the target has it, and the diff file does not list it as extra.
    NotListedAsExtra,
    /// The documents differ in a field that the diff file does not list.
    Unlisted,
    /// Something else has written the document since the repair did.
    ChangedSince,
    /// Every try found that a side had changed again.
    KeepsChanging,
    /// A unique index refuses it. This has the index's key, if the server named that.
    Duplicate(Option<String>),
    /// The collection's validator refuses it.
    Validator,
    /// The server refuses it with this error code. Its message could quote values.
    Server(i32),
    /// It cannot be read or written exactly, for this reason.
    Inexact(&'static str),
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NeedsDelete => f.write_str("it is extra, and deleting takes --delete-extra"),
            Self::NotListedAsExtra => f.write_str(
                "the source lacks it, but the diff file does not list it as extra; check the order \
                 of the addresses, and verify again",
            ),
            Self::Unlisted => f.write_str(
                "it differs in a field that the diff file does not list, so it has changed since or \
                 verify had --ignore-field or --filter; verify again without those",
            ),
            Self::ChangedSince => f.write_str("it has changed since the repair"),
            Self::KeepsChanging => f.write_str("it changed again after every try"),
            Self::Duplicate(Some(key)) => write!(f, "the unique index on {key} refuses it"),
            Self::Duplicate(None) => f.write_str("a unique index refuses it"),
            Self::Validator => f.write_str("the collection's validator refuses it"),
            Self::Server(code) => write!(f, "the server refuses it with error {code}"),
            Self::Inexact(why) => f.write_str(why),
        }
    }
}

/// How many keys ended in each way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// With [`Action::Insert`].
    pub inserted: u64,
    /// With [`Action::Replace`].
    pub replaced: u64,
    /// With [`Action::Delete`].
    pub deleted: u64,
    /// With [`Outcome::Unneeded`].
    pub unneeded: u64,
    /// With [`Outcome::Left`], or in a collection that was refused.
    pub left: u64,
}

impl Tally {
    pub(crate) fn add(&mut self, outcome: &Outcome) {
        *match outcome {
            Outcome::Done(Action::Insert) => &mut self.inserted,
            Outcome::Done(Action::Replace) => &mut self.replaced,
            Outcome::Done(Action::Delete) => &mut self.deleted,
            Outcome::Unneeded => &mut self.unneeded,
            Outcome::Left(_) => &mut self.left,
        } += 1;
    }

    /// How many keys took a write, or in a dry run would.
    pub fn written(&self) -> u64 {
        self.inserted + self.replaced + self.deleted
    }
}

/// How a collection ended.
#[derive(Clone, Debug, Default)]
pub struct CollectionReport {
    /// Its name on each side.
    pub names: Sides<Namespace>,
    /// Its keys.
    pub tally: Tally,
    /// Why none of its documents was written, if it was refused as a whole.
    pub refusal: Option<&'static str>,
    /// What still differs apart from the listed documents.
    pub definitions: Vec<Definition>,
}

/// A difference that is for the user to put right.
#[derive(Clone, Debug)]
pub struct Definition {
    /// What differs, as a clause.
    pub what: String,
    /// The mongosh commands to run on the target at this point. They can be for earlier differences
    /// of the collection too.
    pub commands: Vec<String>,
}

/// Hears of each key as it ends, from several threads. An error stops the run.
pub trait Observer: Sync {
    /// Takes the collection's name on the target.
    fn ended(&self, collection: &Namespace, key: &Value, outcome: &Outcome) -> Result<()>;
}
