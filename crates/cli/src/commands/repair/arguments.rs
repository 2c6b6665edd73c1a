//! The command line of `bsonhash repair`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use bsonhash_verify::model::LeftOut;
use clap::builder::{RangedU64ValueParser, TypedValueParser};

use crate::input;

/// Make the target's listed documents equal to the source's, or undo that
///
/// Reads both sides again under each key of a diff file, and writes to the target only if its
/// document is still as it was read. The source is never written to. Without --apply, nothing is.
/// For indexes, options and whole collections it prints the commands, and runs none.
///
/// Exit status: 0 nothing that is listed still differs; 1 something does, as after a dry run with
/// work to do; 2 an error.
#[derive(clap::Args)]
#[command(
    override_usage = "\
bsonhash repair [OPTIONS] <SOURCE> <TARGET> --keys-from <DIFF> [--apply --undo-file <FILE>]
       bsonhash repair [OPTIONS] <TARGET> --undo <FILE> [--apply]",
    after_long_help = "\
Examples:
  bsonhash repair mongodb://old.example mongodb://new.example --keys-from diff.jsonl
  bsonhash repair mongodb://old.example mongodb://new.example --keys-from diff.jsonl \\
      --apply --undo-file repair.undo --delete-extra
  bsonhash repair mongodb://new.example --undo repair.undo --apply"
)]
pub struct Repair {
    /// The source, a URI or a mongodump folder or archive; then the target, a URI. With --undo, only
    /// the target
    ///
    /// To keep a password out of the process list, leave that side out and put it in BSONHASH_SOURCE
    /// or BSONHASH_TARGET.
    #[arg(value_name = "SOURCE TARGET")]
    pub(super) endpoints: Vec<String>,

    /// The diff file that `bsonhash verify` wrote
    #[arg(long, value_name = "DIFF", value_parser = input::path(), required_unless_present = "undo")]
    pub(super) keys_from: Option<PathBuf>,

    /// Write to the target, instead of only saying what would be written
    #[arg(long)]
    pub(super) apply: bool,

    /// Save the target's old documents in this file; an undo file of the same target is added to
    #[arg(long, value_name = "FILE", value_parser = input::path())]
    pub(super) undo_file: Option<PathBuf>,

    /// Delete the listed documents that only the target has
    #[arg(long)]
    pub(super) delete_extra: bool,

    /// Put back the documents in this undo file, except those that have changed since
    #[arg(long, value_name = "FILE", value_parser = input::path())]
    #[arg(conflicts_with_all = ["keys_from", "undo_file", "delete_extra", "ignore_field", "filter"])]
    pub(super) undo: Option<PathBuf>,

    /// For a diff file of 0.1.1, which does not record it: as given to verify
    #[arg(long, value_name = "PATH")]
    ignore_field: Vec<String>,

    /// The same
    #[arg(long, value_name = "QUERY")]
    filter: Option<String>,

    /// How many batches of keys to work on at once
    #[arg(long, value_name = "N", default_value = "4")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=64).try_map(NonZeroUsize::try_from))]
    pub(super) workers: NonZeroUsize,

    /// Abandon a request that shows no sign of life for this long, and try it up to twice more
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = input::seconds())]
    pub(super) stall_timeout: Duration,
}

impl Repair {
    /// What the user says that the comparison left out, beyond what its diff file records.
    pub(super) fn left_out(&self) -> LeftOut {
        LeftOut { ignores_fields: !self.ignore_field.is_empty(), has_filter: self.filter.is_some() }
    }
}
