//! Tells whether a dump's files have changed.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::endpoint::Version;

/// Stands for how documents are read from a dump. State folders hold versions, so raising it makes
/// a resumed run compare again what an earlier release read in another way.
const READING: u32 = 2;

/// A file's identity, which changes when it is written to or replaced.
pub fn identity(file: &Path) -> Result<String> {
    let file = fs::metadata(file).with_context(|| file.display().to_string())?;
    Ok(format!("{} {} {}.{}", file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

/// The version of a collection that is read from the files with these identities.
pub fn of(identities: impl IntoIterator<Item = String>) -> Version {
    Version::exact(format!("{READING}: {}", Vec::from_iter(identities).join(", ")))
}
