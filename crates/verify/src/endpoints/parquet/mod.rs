//! Parquet files, laid out as AWS DMS exports them, as the target of a MongoDB deployment.

mod bucket;
pub(crate) mod column;
mod file;
pub(crate) mod flat;
mod folders;
mod history;
pub(crate) mod json;
mod key;
pub(crate) mod layout;
mod schema;
mod table;
pub(crate) mod truncated;
mod wanted;
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use self::bucket::Bucket;
use self::file::File;
use self::folders::Folders;
use self::table::Files;
use super::aws::deadline::Deadline;
use super::aws::gather::Readers;
use super::{Endpoints, MongoSettings, ParquetSettings, aws};
use crate::endpoint::{Content, Disclosure, Endpoint, Listing, Reading, Table};
use crate::model::namespace::Scope;
use crate::model::{Code, Namespace, Settings, Side, Sides, Value};

/// The memory that all readers of files share.
const ROOM_MEGABYTES: u32 = 128;

const NEVER_COMPARED: &str = "views, indexes, collection options, the types of numbers, and \
    whatever else of a value the files cannot carry";

/// Connects to a MongoDB deployment, and to its export at `s3://BUCKET/PREFIX` or in a folder.
pub fn connect(
    addresses: &Sides<String>,
    mongo: &MongoSettings,
    parquet: &ParquetSettings,
    settings: &Settings,
) -> Result<Endpoints> {
    let source = super::connect(&addresses.source, mongo).context(Side::Source)?;
    let databases = Sides { source: source.database(), target: None };
    let deadline = Deadline::new(Side::Target, mongo.stall_timeout, parquet.is_followed);
    let export = Export {
        scope: Scope::new(&settings.comparison.selection, databases)?,
        source: source.clone(),
        bucket: Arc::new(Bucket::open(&addresses.target, deadline).context(Side::Target)?),
        settings: parquet.clone(),
        readers: Readers::new(settings.workers.get()),
        room: Semaphore::new(ROOM_MEGABYTES as usize),
        folders: Mutex::default(),
        seen: Mutex::default(),
    };
    Ok(Sides { source, target: Arc::new(export) })
}

struct Export {
    source: Arc<dyn Endpoint>,
    scope: Scope,
    bucket: Arc<Bucket>,
    settings: ParquetSettings,
    readers: Readers,
    /// The megabytes that the readers can still take, so that fewer of them read wide files.
    room: Semaphore,
    /// The latest listing.
    folders: Mutex<Folders>,
    seen: Mutex<Seen>,
}

/// What reading the export has shown, for the report.
#[derive(Default)]
struct Seen {
    /// Whether any collection has a change in the interval, or could not be searched for one.
    may_have_changes: bool,
    /// Whether files arrived for a collection that the first listing did not have.
    has_new_folder: bool,
    /// For each collection, the first key whose rows may be of several documents.
    twins: BTreeMap<Namespace, Value>,
    /// The collections in which some document's latest row was cut short.
    truncated: BTreeSet<Namespace>,
    /// DMS's control tables, which were passed over.
    control_tables: BTreeSet<Namespace>,
}

impl Export {
    fn room_for(&self, file: &File) -> Result<SemaphorePermit<'_>> {
        Ok(aws::wait(self.room.acquire_many(file.megabytes.min(ROOM_MEGABYTES)))?)
    }

    /// The interval in words, if only the changes in one are compared.
    fn interval(&self) -> Option<String> {
        let bounds = [("from", self.settings.since), ("before", self.settings.until)];
        let words = bounds.into_iter().filter_map(|(word, time)| {
            let time = time?;
            Some(format!("{word} {}", time.try_to_rfc3339_string().unwrap_or(time.to_string())))
        });
        words.reduce(|from, before| format!("{from} {before}"))
    }
}

impl Endpoint for Export {
    fn describe(&self) -> String {
        self.bucket.name_of(&self.bucket.root)
    }

    fn database(&self) -> Option<&str> {
        None
    }

    fn refresh(&self) -> Result<()> {
        let (now, control_tables) = folders::list(&self.bucket, &*self.source, &self.scope)?;
        self.seen.lock().control_tables = control_tables;
        let mut before = self.folders.lock();
        let mut new =
            now.iter().filter(|(name, _)| !before.is_empty() && !before.contains_key(name));
        self.seen.lock().has_new_folder |= new.any(|(name, folder)| {
            !folder.objects.is_empty() && self.scope.source_name(Side::Target, name).is_some()
        });
        *before = now;
        Ok(())
    }

    fn databases(&self) -> Result<Vec<String>> {
        let names = BTreeSet::from_iter(self.folders.lock().keys().map(|it| it.database.clone()));
        Ok(names.into_iter().collect())
    }

    /// While an export is followed, a collection's record has its objects, so that the engine opens
    /// it again when files arrive.
    fn list(&self, database: &str) -> Result<Vec<Listing>> {
        let folders = self.folders.lock();
        let listings =
            folders.iter().filter(|(name, _)| name.database == database).map(|(name, folder)| {
                let record =
                    if self.settings.is_followed { folder.identities() } else { Vec::new() };
                Listing { namespace: name.clone(), content: folder.content, record }
            });
        Ok(listings.collect())
    }

    fn open(&self, listing: &Listing, reading: &Reading) -> Result<Box<dyn Table + '_>> {
        let folder = self.folders.lock().get(&listing.namespace).cloned();
        let files =
            Files::open(self, &listing.namespace, folder.context("it has no folder")?, reading);
        self.seen.lock().may_have_changes |= files.as_ref().map_or(true, Files::has_wanted_changes);
        Ok(Box::new(files?))
    }

    fn take_unanswered(&self) -> bool {
        self.bucket.take_unanswered()
    }

    fn disclosure(&self) -> Disclosure {
        let (folders, seen, interval) = (self.folders.lock(), self.seen.lock(), self.interval());
        let views = folders.iter().filter(|(_, folder)| folder.content == Content::Nothing);
        let view =
            |(name, _)| Code::NotCompared.says(format!("{name} is a view, which no export holds"));
        let mut remarks = Vec::from_iter(views.map(view));
        let tables = Vec::from_iter(seen.control_tables.iter().map(Namespace::to_string));
        if !tables.is_empty() {
            let text = format!("DMS's control tables were passed over: {}", tables.join(", "));
            remarks.push(Code::ToolData.says(text));
        }
        let is_once = !self.settings.is_followed;
        if interval.is_some() {
            remarks.push(
                Code::ChangesOnly.says("only documents with an exported change were compared"),
            );
        }
        if interval.is_some() && is_once && !seen.may_have_changes {
            let text = format!("{} has no change in that interval", self.describe());
            remarks.push(Code::NothingSelected.says(text));
        }
        if seen.has_new_folder && is_once {
            remarks.push(
                Code::Written.says("target: another collection's files arrived during the run"),
            );
        }
        if !seen.twins.is_empty() {
            remarks.push(Code::AmbiguousKeys.says("some _ids may be the same as text"));
        }
        let scope = interval.map(|interval| format!("documents with a change {interval}"));
        Disclosure { remarks, scope, never_compared: Some(NEVER_COMPARED) }
    }
}
