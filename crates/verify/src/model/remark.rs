//! What qualifies a verdict: problems, caveats and notes, each with a stable code.

use std::collections::BTreeSet;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

/// The kind of a remark. Its name in the JSON report never changes, while the text may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    /// A store could not be read.
    ReadFailed,
    /// A pattern, a filter or an interval selected nothing.
    NothingSelected,
    /// Both addresses lead to one collection.
    SameCollection,
    /// The scan did not cover the collection.
    Unfinished,
    /// A side's count of documents does not agree with what was read.
    CountMismatch,
    /// It could not be found out whether a side was written to.
    Unproved,
    /// Some of a dump's oplog could not be applied exactly.
    NotReplayed,

    /// A side was written to during the run.
    Written,
    /// A collection was created, dropped or altered during the run.
    Redefined,
    /// Only a sample of the documents was compared.
    Sampled,
    /// The documents were only counted.
    CountedOnly,
    /// Only what a diff file lists was compared.
    ListedOnly,
    /// Only the documents that changed in some interval were compared.
    ChangesOnly,
    /// The target is an export that trails its source.
    Trailing,
    /// An export has rows that may belong to several documents.
    AmbiguousKeys,

    /// The sides have no name in common.
    NothingShared,
    /// Something that only one side can have was left out.
    NotCompared,
    /// A time series was compared by other rules than the run's.
    TimeSeries,
    /// A count of documents is from before the latest changes.
    EarlierCount,
    /// A change stream lost its history, and the scan started again.
    HistoryLost,
    /// A side's change streams could not prove it still, so it was read twice.
    ReadTwice,
    /// A replica set elected another primary.
    PrimaryChanged,
    /// The times up to which a cutover's verdict holds.
    CutoverTimes,
    /// Failures of an export were repaired by later rows.
    Repaired,
    /// A dump stands for its files with its oplog applied.
    Replayed,
    /// A server or a copier is known to add or rewrite this part of a definition.
    Rewritten,
    /// An export holds only the start of some documents.
    CutShort,
    /// A database or a collection may be a tool's own.
    ToolData,
    /// The filter selected no document of one collection.
    FilteredOut,
    /// The servers' clocks disagree on which documents have expired.
    ClockSkew,
    /// Documents that can expire were deleted after writes were meant to have stopped.
    LateDeletes,
    /// A difference that the user accepts was found, and does not count.
    Accepted,
    /// None of the differences that an acceptance names was found.
    UnusedAcceptance,
}

/// What a remark does to a verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// Something could not be checked.
    Problem,
    /// Finding no difference proves less than "same".
    Caveat,
    /// It is worth knowing, and leaves the verdict as it is.
    Note,
}

impl Code {
    /// What a remark of this kind does to a verdict.
    pub fn level(self) -> Level {
        use Code::*;
        match self {
            ReadFailed | NothingSelected | SameCollection | Unfinished | CountMismatch
            | Unproved | NotReplayed => Level::Problem,
            Written | Redefined | Sampled | CountedOnly | ListedOnly | ChangesOnly | Trailing
            | AmbiguousKeys => Level::Caveat,
            NothingShared | NotCompared | TimeSeries | EarlierCount | HistoryLost | ReadTwice
            | PrimaryChanged | CutoverTimes | Repaired | Replayed | Rewritten | CutShort
            | ToolData | FilteredOut | ClockSkew | LateDeletes | Accepted | UnusedAcceptance => {
                Level::Note
            }
        }
    }

    /// Whether a run's remark of this kind is about how all documents were compared.
    pub(crate) fn weakens_every_collection(self) -> bool {
        matches!(
            self,
            Self::Sampled
                | Self::CountedOnly
                | Self::ListedOnly
                | Self::ChangesOnly
                | Self::Trailing
        )
    }

    /// A remark of this kind.
    pub fn says(self, text: impl Into<String>) -> Remark {
        Remark { text: text.into(), code: self }
    }
}

/// One thing that qualifies a verdict.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Remark {
    /// The remark, for people.
    pub text: String,
    /// Its kind, for programs.
    pub code: Code,
}

/// The remarks on a collection or on a whole run. They serialise as a list of texts for each
/// level, and a list of their codes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Remarks(BTreeSet<Remark>);

impl Remarks {
    /// Adds a remark, unless it is there already.
    pub fn add(&mut self, code: Code, text: impl Into<String>) {
        self.0.insert(code.says(text));
    }

    /// Adds an error as a problem.
    pub(crate) fn add_failure(&mut self, error: &anyhow::Error) {
        self.add(Code::ReadFailed, format!("{error:#}"));
    }

    /// Every remark, in the order of their texts.
    pub fn iter(&self) -> impl Iterator<Item = &Remark> {
        self.0.iter()
    }

    /// The texts of the remarks of one level.
    pub fn texts(&self, level: Level) -> impl Iterator<Item = &str> {
        self.iter().filter(move |it| it.code.level() == level).map(|it| it.text.as_str())
    }

    /// The text of the first problem, if there is one.
    pub fn problem(&self) -> Option<&str> {
        self.texts(Level::Problem).next()
    }
}

impl Extend<Remark> for Remarks {
    fn extend<I: IntoIterator<Item = Remark>>(&mut self, remarks: I) {
        self.0.extend(remarks);
    }
}

impl Serialize for Remarks {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        let lists =
            [("problems", Level::Problem), ("caveats", Level::Caveat), ("notes", Level::Note)];
        for (name, level) in lists {
            map.serialize_entry(name, &BTreeSet::from_iter(self.texts(level)))?;
        }
        map.serialize_entry("codes", &BTreeSet::from_iter(self.iter().map(|it| it.code)))?;
        map.end()
    }
}
