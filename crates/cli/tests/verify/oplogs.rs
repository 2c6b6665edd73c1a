//! Dumps that were taken with `--oplog`.
