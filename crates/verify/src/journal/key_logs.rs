//! The entries that scans in stored order have read so far: a log for each side of a unit.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use super::Id;
use crate::model::Side;
use crate::sort::log::Log;
use crate::sort::spool::SpoolFolder;

/// A log's file in a state folder is called this, then its unit's number, a dot and its side.
const PREFIX: &str = "keys.";

type SharedLog = Arc<Mutex<Log>>;

/// Jobs use these beside the journal's transactions. What the journal says of a log has a checksum,
/// so the two need not be in step.
#[derive(Default)]
pub struct KeyLogs {
    pub folder: SpoolFolder,
    open: Mutex<BTreeMap<(Id, Side), SharedLog>>,
}

/// The unit whose log a file of this name is, if it is one.
pub fn unit_of(name: &str) -> Option<Id> {
    let (unit, side) = name.strip_prefix(PREFIX)?.split_once('.')?;
    unit.parse().ok().filter(|_| Side::BOTH.iter().any(|it| it.to_string() == side))
}

impl KeyLogs {
    pub fn new(folder: SpoolFolder) -> Self {
        Self { folder, open: Mutex::default() }
    }

    /// A log as it was left, or a new one.
    pub fn get(&self, unit: Id, side: Side) -> Result<SharedLog> {
        let mut open = self.open.lock();
        if let Some(log) = open.get(&(unit, side)) {
            return Ok(log.clone());
        }
        let log = match self.folder.chosen() {
            Some(path) => Log::kept(&self.folder, &path.join(format!("{PREFIX}{unit}.{side}")))?,
            None => Log::new(&self.folder),
        };
        Ok(open.entry((unit, side)).or_insert(Arc::new(log.into())).clone())
    }

    /// Deletes the logs of all other units.
    pub fn retain(&self, units: &BTreeSet<Id>) -> Result<()> {
        self.open.lock().retain(|(unit, _), _| units.contains(unit));
        for file in self.folder.chosen().map(fs::read_dir).transpose()?.into_iter().flatten() {
            let file = file?;
            if file.file_name().to_str().and_then(unit_of).is_some_and(|it| !units.contains(&it)) {
                fs::remove_file(file.path())?;
            }
        }
        Ok(())
    }
}
