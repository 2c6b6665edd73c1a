//! Parquet files, laid out as AWS DMS writes them, as the target of a MongoDB deployment.

mod bucket;
pub(crate) mod column;
mod file;
pub(crate) mod flat;
mod follow;
mod history;
pub(crate) mod json;
mod key;
pub(crate) mod layout;
mod ledger;
mod schema;
mod table;
mod window;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail, ensure};
use object_store::ObjectMeta;
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use self::bucket::Bucket;
use self::file::File;
use self::layout::Place;
use self::table::Files;
use super::shared::aws;
use super::shared::deadline::Deadline;
use super::shared::gather::Readers;
use super::{Connected, ExportSettings};
use crate::compare::{Observer, Settings, retry};
use crate::endpoints::MongoSettings;
use crate::model::endpoint::{Content, Endpoint, Listing, Reading, Table};
use crate::model::form::Form;
use crate::model::namespace::Scope;
use crate::model::report::{Report, Verdict};
use crate::model::{Namespace, Side, Sides, Value};

/// How long after a file is named a change in it can have been committed.
const LONGEST_BATCH_MILLISECONDS: i64 = 24 * 3600 * 1000;

const ROOM_MEGABYTES: u32 = 128;

const NEW_FOLDER: &str = "target: another collection's files arrived during the run";

const TWINS: &str = "some _ids may be the same as text";
const EXPECTED: &str = "DMS writes DATABASE/COLLECTION/LOAD00000001.parquet, and change files like \
    20260131-235959999.parquet beside those or in date folders";

/// For a MongoDB deployment, and its export at `s3://BUCKET/PREFIX` or in a folder.
pub fn connect<'a>(
    addresses: &Sides<String>,
    mongo: &MongoSettings,
    export: &ExportSettings,
    settings: &'a Settings,
) -> Result<Connected<'a>> {
    let source = crate::endpoints::connect(&addresses.source, mongo).context(Side::Source)?;
    let deadline = Deadline::new(Side::Target, mongo.stall_timeout, export.following.is_some());
    let bucket = Arc::new(Bucket::open(&addresses.target, deadline).context(Side::Target)?);
    let export = Export::list(&*source, bucket, export, settings)?;
    Ok(Box::new(move |observer| match export.settings.following.clone() {
        Some(following) => follow::follow(&*source, export, &following, settings, observer),
        None => export.verify(&*source, settings, observer),
    }))
}

/// The objects that an export had at one time.
struct Export {
    bucket: Arc<Bucket>,
    folders: BTreeMap<Namespace, Folder>,
    settings: ExportSettings,
    /// If only the changes in some files are compared, those files.
    news: Option<HashSet<Path>>,
    readers: Readers,
    /// The megabytes that the readers can still take, so that fewer of them read wide files.
    room: Semaphore,
    /// The forms of the collections that were opened.
    forms: Mutex<Vec<(Namespace, Arc<dyn Form>)>>,
}

/// A collection's objects.
struct Folder {
    path: Path,
    objects: Vec<ObjectMeta>,
    /// What the source's collection holds, of which the files say nothing.
    content: Content,
    /// The first key that was found to have rows of what may be several documents.
    twins: OnceLock<Value>,
}

fn scope(source: &dyn Endpoint, settings: &Settings) -> Result<Scope> {
    Scope::new(&settings.selection, Sides { source: source.database(), target: None })
}

impl Export {
    fn list(
        source: &dyn Endpoint,
        bucket: Arc<Bucket>,
        export: &ExportSettings,
        settings: &Settings,
    ) -> Result<Self> {
        let scope = scope(source, settings)?;
        let mut export = Self {
            bucket,
            folders: BTreeMap::new(),
            settings: export.clone(),
            news: None,
            readers: Readers::new(settings.workers.get()),
            room: Semaphore::new(ROOM_MEGABYTES as usize),
            forms: Mutex::default(),
        };
        export.find_objects(&scope).context(Side::Target)?;
        // DMS makes no folder for an empty collection or a view.
        let databases =
            scope.databases(Side::Source, || source.databases()).context(Side::Source)?;
        // The comparison lists each again, and reports one that cannot be listed.
        for listing in databases.iter().flat_map(|it| retry(|| source.list(it))).flatten() {
            if scope.source_name(Side::Source, &listing.namespace).is_some() {
                let folder = export.folder(scope.renamed(&listing.namespace))?;
                if listing.content != Content::Nothing || folder.objects.is_empty() {
                    folder.content = listing.content;
                }
            }
        }
        Ok(export)
    }

    fn find_objects(&mut self, scope: &Scope) -> Result<()> {
        let bucket = self.bucket.clone();
        let unknown = |object: &ObjectMeta| unknown_layout(&bucket, object);
        let mut is_named = true;
        let databases = scope.databases(Side::Target, || {
            is_named = false;
            let (folders, objects) = bucket.top()?;
            objects.iter().filter(|it| !layout::is_clutter(it)).try_for_each(unknown)?;
            let names = folders.iter().filter_map(Path::filename);
            Ok(names.filter(|it| !layout::is_control_folder(it)).map(String::from).collect())
        })?;
        let mut searched = BTreeSet::new();
        for database in &databases {
            let path = bucket.folder(&[database])?;
            for object in bucket.list(&path)?.into_iter().filter(|it| !layout::is_clutter(it)) {
                match within(&path, &object).split_once('/') {
                    Some((name, _)) => {
                        self.folder(Namespace::new(database, name))?.objects.push(object)
                    }
                    None => unknown(&object)?,
                }
            }
            searched.insert(bucket.name_of(if is_named { &path } else { &bucket.root }));
        }
        let searched = searched.into_iter().reduce(|a, b| format!("{a} or {b}"));
        let searched = searched.unwrap_or_else(|| self.describe());
        ensure!(!self.folders.is_empty(), "there are no files in {searched}; {EXPECTED}");
        Ok(())
    }

    fn folder(&mut self, name: Namespace) -> Result<&mut Folder> {
        let path = self.bucket.folder(&[&name.database, &name.collection])?;
        let empty = Folder {
            path,
            objects: Vec::new(),
            content: Content::Documents,
            twins: OnceLock::new(),
        };
        Ok(self.folders.entry(name).or_insert(empty))
    }

    /// A whole run, of one comparison.
    fn verify(
        &self,
        source: &dyn Endpoint,
        settings: &Settings,
        observer: &dyn Observer,
    ) -> Result<Report> {
        let mut report = self.compare(source, settings, observer)?;
        if !self.is_whole() && !self.compared_a_change() && report.verdict == Verdict::Partial {
            let nothing = format!("{} has no change in that interval", self.describe());
            report.remarks.problems.insert(nothing);
            report.verdict = Verdict::Unchecked;
        }
        if report.verdict == Verdict::Same {
            match self.has_new_folder(source, settings) {
                Ok(false) => {}
                Ok(true) => drop(report.remarks.caveats.insert(NEW_FOLDER.into())),
                Err(error) => drop(report.remarks.problems.insert(format!("{error:#}"))),
            }
            report.verdict = report.remarks.best_verdict();
        }
        Ok(report)
    }

    fn compare(
        &self,
        source: &dyn Endpoint,
        settings: &Settings,
        observer: &dyn Observer,
    ) -> Result<Report> {
        let mut report =
            crate::compare::verify(Sides { source, target: self }, settings, observer)?;
        report.never_compared = "views, indexes, collection options, the types of numbers, and \
            whatever else of a value the files cannot carry";
        self.doubt_twins(&mut report);
        if !self.is_whole() {
            let bounds = [("from", self.settings.since), ("before", self.settings.until)];
            report.scope += "; documents with a change";
            for (word, time) in bounds.into_iter().filter_map(|(word, time)| Some((word, time?))) {
                report.scope += &format!(" {word} {}", time.try_to_rfc3339_string()?);
            }
            report
                .remarks
                .caveats
                .insert("only documents with an exported change were compared".into());
            let states = report.collections.iter_mut().map(|it| &mut it.state);
            states.chain([&mut report.verdict]).for_each(|it| *it = Verdict::Partial.max(*it));
        }
        Ok(report)
    }

    fn doubt_twins(&self, report: &mut Report) {
        for collection in &mut report.collections {
            let name = collection.target_namespace.as_ref().unwrap_or(&collection.namespace);
            let Some(key) = self.folders.get(name).and_then(|it| it.twins.get()) else { continue };
            collection.remarks.caveats.insert(format!(
                "target: the rows of {key} may be of several documents whose _ids are the same as \
                 text, which can hide a lost deletion"
            ));
            collection.state = collection.state.max(Verdict::Partial);
            report.remarks.caveats.insert(TWINS.into());
            report.verdict = report.verdict.max(Verdict::Partial);
        }
    }

    /// Whether every document is compared, and not only those that some changes touch.
    fn is_whole(&self) -> bool {
        self.news.is_none() && self.settings.since.is_none() && self.settings.until.is_none()
    }

    /// Whether a row is one of the changes to compare.
    fn selects(&self, file: &File, committed: Option<i64>) -> bool {
        let ExportSettings { since, until, .. } = &self.settings;
        if let Some(news) = &self.news {
            return news.contains(&file.object.location);
        }
        committed.or(file.place.time()).is_some_and(|time| {
            since.is_none_or(|it| it.timestamp_millis() <= time)
                && until.is_none_or(|it| time < it.timestamp_millis())
        })
    }

    /// If only some changes are compared, their files and the later ones that may override them.
    fn files_to_read<'f>(&self, folder: &'f Folder) -> Result<Vec<(Place, &'f ObjectMeta)>> {
        let mut files = Vec::new();
        for object in &folder.objects {
            match Place::of(within(&folder.path, object)) {
                Some(place) => files.push((place, object)),
                None => unknown_layout(&self.bucket, object)?,
            }
        }
        let earliest = match (&self.news, self.settings.since) {
            _ if self.is_whole() => return Ok(files),
            (Some(news), _) => {
                let news = files.iter().filter(|(_, object)| news.contains(&object.location));
                news.filter_map(|(place, _)| place.time()).min().unwrap_or(i64::MAX)
            }
            (None, Some(since)) if self.settings.commit_time_column.is_some() => {
                since.timestamp_millis().saturating_sub(LONGEST_BATCH_MILLISECONDS)
            }
            (None, since) => since.map_or(i64::MIN, |it| it.timestamp_millis()),
        };
        files.retain(|(place, _)| place.time().is_some_and(|time| time >= earliest));
        Ok(files)
    }

    fn room_for(&self, file: &File) -> Result<SemaphorePermit<'_>> {
        Ok(aws::wait(self.room.acquire_many(file.megabytes.min(ROOM_MEGABYTES)))?)
    }

    fn has_changed(&self, folder: &Folder) -> Result<bool> {
        let now = self.bucket.list(&folder.path)?;
        Ok(!now.iter().filter(|it| !layout::is_clutter(it)).eq(&folder.objects))
    }

    fn has_new_folder(&self, source: &dyn Endpoint, settings: &Settings) -> Result<bool> {
        let scope = scope(source, settings)?;
        let now = Self::list(source, self.bucket.clone(), &self.settings, settings)?;
        let mut new = now.folders.keys().filter(|it| !self.folders.contains_key(it));
        Ok(new.any(|it| {
            !now.folders[it].objects.is_empty() && scope.source_name(Side::Target, it).is_some()
        }))
    }

    fn compared_a_change(&self) -> bool {
        let forms = self.forms.lock();
        forms.iter().any(|(_, form)| form.only().is_some_and(|mut it| it.next().is_some()))
    }
}

/// An object's path from a folder that it is in.
fn within<'a>(folder: &Path, object: &'a ObjectMeta) -> &'a str {
    object.location.as_ref()[folder.as_ref().len()..].trim_start_matches('/')
}

fn unknown_layout(bucket: &Bucket, object: &ObjectMeta) -> Result<()> {
    bail!("{}: unknown layout; {EXPECTED}", bucket.name_of(&object.location))
}

impl Endpoint for Export {
    fn describe(&self) -> String {
        self.bucket.name_of(&self.bucket.root)
    }

    fn database(&self) -> Option<&str> {
        None
    }

    fn databases(&self) -> Result<Vec<String>> {
        let names = BTreeSet::from_iter(self.folders.keys().map(|it| it.database.clone()));
        Ok(names.into_iter().collect())
    }

    fn list(&self, database: &str) -> Result<Vec<Listing>> {
        let folders = self.folders.iter().filter(|(name, _)| name.database == database);
        let listing = |(name, folder): (&Namespace, &Folder)| Listing {
            namespace: name.clone(),
            content: folder.content,
            record: Vec::new(),
        };
        Ok(folders.map(listing).collect())
    }

    fn open(&self, listing: &Listing, reading: &Reading) -> Result<Box<dyn Table + '_>> {
        let files = Files::open(self, &self.folders[&listing.namespace], reading)?;
        self.forms.lock().extend(files.form().map(|form| (listing.namespace.clone(), form)));
        Ok(Box::new(files))
    }

    fn notes(&self) -> Vec<String> {
        let views = self.folders.iter().filter(|(_, folder)| folder.content == Content::Nothing);
        views.map(|(name, _)| format!("{name} is a view, which no export holds")).collect()
    }
}
