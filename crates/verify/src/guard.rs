//! The engine's defences against a wrong verdict or a hang, by name.
//!
//! Every guard is always on, except in the simulation's tests. Those take out one at a time, to
//! show that the simulation notices when it is missing.

macro_rules! guards {
    ($($(#[$comment:meta])* $name:ident,)*) => {
        /// One defence.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Guard { $($(#[$comment])* $name,)* }

        #[cfg(test)]
        impl Guard {
            pub const ALL: &[Self] = &[$(Self::$name,)*];
        }
    };
}

guards! {
    /// Reads see everything from before the streams' start, and nothing that can be rolled back.
    ReadAfterStart,
    /// Reads see every change that a stream has shown.
    ReadAfterChanges,
    /// A key that a stream names is queued for a recheck.
    QueueChangedKeys,
    /// A key in a chunk that moved is queued for a recheck.
    QueueMovedKeys,
    /// A chunk that moved, and whose keys are not known, has its collection scanned again.
    RescanMoved,
    /// A recheck also covers the keys that a server holds equal to the ones that it asks for.
    RecheckEqualKeys,
    /// A key stays in the queue if its recheck fails.
    KeepFailedKeys,
    /// A recheck from before a scan started again is thrown away.
    VoidOldRechecks,
    /// What an interrupted attempt at a unit found is thrown away.
    VoidOldAttempts,
    /// A collection that was dropped or renamed is scanned again.
    RescanReplaced,
    /// A collection with a new UUID is scanned again.
    RescanNewUuid,
    /// A collection whose own filter or rules have changed is scanned again.
    RescanNewRules,
    /// A collection that a run leaves out is forgotten before any stream moves on.
    ForgetLeftOut,
    /// Everything is scanned again when a stream has lost its history.
    RescanAfterLostHistory,
    /// A changed collection whose keys cannot be rechecked is scanned again.
    RescanChanged,
    /// A cutover scans again what the streams do not cover.
    RescanUncovered,
    /// The streams are read up to the stop time before the last comparisons.
    CatchUpBeforeFinishing,
    /// The streams are read past the end of the last comparison.
    CatchUpAfterFinishing,
    /// A change after the stop time rules out "same".
    LateWrites,
    /// The keys of a chunk that moved just before the end are still rechecked.
    RecheckLateMoves,
    /// A stream with a gap proves nothing.
    StreamGaps,
    /// A stream that misses some kind of write proves nothing.
    IncompleteStreams,
    /// A stream proves nothing about a moved chunk whose keys were not rechecked.
    MovedChunks,
    /// An idle oplog proves nothing about what was scanned before it was watched.
    IdleOnlyIfFresh,
    /// A count of writes that has moved rules out "same".
    WriteCounts,
    /// A second reading must give the first one's digests.
    SecondReading,
    /// Digests that differed while the documents did not rule out "same".
    UnsteadyDigests,
    /// The list of collections is read again at the end.
    CatalogAgain,
    /// Indexes and shard keys are read again at the end.
    DefinitionsAgain,
    /// The ranges' counts must add up to the collection's.
    RangesAddUp,
    /// Keys that were deleted just before the end, perhaps by expiry, are still rechecked.
    RecheckLateDeletes,
    /// A stream proves nothing about deleted documents whose keys were not rechecked.
    UncheckedDeletes,
    /// What was taken for expired, or not, is judged again under the TTL rules at the end.
    JudgeExpiryAgain,
    /// A run does not end before the documents that a second reading excused have expired.
    AwaitExpiry,
    /// A pass that goes back to a mark drops the entries that it had read since.
    RewindLog,
    /// A batch finishes only the units for which both sides gave the same digest.
    BatchDigestsAgree,
    /// A request that keeps stalling is given up on.
    GiveUpOnStalls,
    /// A stream that has stopped moving is given up on.
    GiveUpOnStreams,
}

#[cfg(test)]
thread_local! {
    /// The guard that is taken out for the simulation on this thread.
    pub static TAKEN_OUT: std::cell::Cell<Option<Guard>> = const { std::cell::Cell::new(None) };
}

impl Guard {
    #[cfg(not(test))]
    pub const fn is_on(self) -> bool {
        true
    }

    #[cfg(test)]
    pub fn is_on(self) -> bool {
        TAKEN_OUT.get() != Some(self)
    }
}
