//! Replaces a diff file that `--keys-from` and `--diff-file` both name, without losing a line that
//! the run has not settled.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bsonhash_verify::model::report::Report;
use bsonhash_verify::model::{Code, Level};
use bsonhash_verify::suspects::each_line;
use tempfile::NamedTempFile;

/// A new diff file, which takes the old one's name only after a verdict.
pub struct Replacement {
    old: PathBuf,
    new: NamedTempFile,
}

impl Replacement {
    /// Gives one if both paths lead to one file.
    pub fn if_needed(read: &Path, written: &Path) -> Result<Option<Self>> {
        if !(read.is_file() && written.is_file() && same_file::is_same_file(read, written)?) {
            return Ok(None);
        }
        let old = written.canonicalize()?;
        let create = || {
            let new = NamedTempFile::with_prefix_in(".bsonhash", old.with_file_name(""))?;
            new.as_file().set_permissions(fs::metadata(&old)?.permissions()).map(|()| new)
        };
        let new = create().with_context(|| format!("cannot write beside {}", old.display()))?;
        Ok(Some(Self { old, new }))
    }

    /// Where the run writes its differences.
    pub fn path(&self) -> &Path {
        self.new.path()
    }

    /// Adds the old lines of every collection that the run left out or could not check, and
    /// replaces the old file.
    pub fn finish(self, report: &Report) -> Result<()> {
        let is_settled = |code: Code| {
            code.level() != Level::Problem
                && !matches!(code, Code::AmbiguousKeys | Code::FilteredOut)
        };
        let settled = (report.collections.iter())
            .filter(|collection| collection.remarks.iter().all(|remark| is_settled(remark.code)));
        let settled = BTreeSet::from_iter(
            settled
                .map(|it| (&it.namespace, it.target_namespace.as_ref().unwrap_or(&it.namespace))),
        );
        let (old, new) = (&self.old, self.new);
        let replace = || {
            let mut writer = BufWriter::new(File::options().append(true).open(new.path())?);
            each_line(File::open(old)?, |line| {
                let is_kept = !settled.contains(&(&line.names.source, &line.names.target));
                Ok(if is_kept { writeln!(writer, "{line}") } else { Ok(()) }?)
            })?;
            writer.into_inner()?.sync_all()?;
            anyhow::Ok(new.persist(old).map(drop)?)
        };
        replace().with_context(|| format!("cannot replace the diff file {}", old.display()))
    }
}
