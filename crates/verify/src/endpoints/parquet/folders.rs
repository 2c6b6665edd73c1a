//! Finds an export's objects, and sorts them into a folder for each collection.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use bsonhash::fnv1a_64;
use object_store::ObjectMeta;
use object_store::path::Path;

use super::bucket::Bucket;
use super::layout::{self, Place};
use crate::endpoint::{Content, Endpoint, Transient};
use crate::endpoints::stores::{CSV_IS_NOT_READ, is_dms_csv};
use crate::model::namespace::Scope;
use crate::model::{Namespace, Side};

const EXPECTED: &str = "DMS writes DATABASE/COLLECTION/LOAD00000001.parquet, and change files like \
    20260131-235959999.parquet beside those or in date folders";

/// A collection's objects at one time.
#[derive(Clone)]
pub struct Folder {
    path: Path,
    pub objects: Vec<ObjectMeta>,
    /// What the source's collection holds, of which the files say nothing.
    pub content: Content,
}

pub type Folders = BTreeMap<Namespace, Folder>;

/// Eight bytes that change when an object is replaced.
pub fn identity(object: &ObjectMeta) -> [u8; 8] {
    let ObjectMeta { location, last_modified, size, e_tag, .. } = object;
    fnv1a_64(format!("{location} {last_modified} {size} {e_tag:?}").as_bytes()).to_le_bytes()
}

impl Folder {
    /// The [`identity`] of each of its objects.
    pub fn identities(&self) -> Vec<u8> {
        self.objects.iter().flat_map(identity).collect()
    }

    /// A text that changes when any object is added, replaced or removed.
    pub fn version(&self) -> String {
        format!("{} {:x}", self.objects.len(), fnv1a_64(&self.identities()))
    }

    /// The same folder as it is now.
    pub fn list_again(&self, bucket: &Bucket) -> Result<Self> {
        let mut objects = bucket.list(&self.path)?;
        objects.retain(|object| !layout::is_clutter(object));
        Ok(Self { path: self.path.clone(), objects, content: self.content })
    }

    /// Each object, with its place in the order that files apply in.
    pub fn files(&self, bucket: &Bucket) -> Result<Vec<(Place, &ObjectMeta)>> {
        let mut files = Vec::new();
        for object in &self.objects {
            match Place::of(within(&self.path, object)) {
                Some(place) => files.push((place, object)),
                None => unknown_layout(bucket, object)?,
            }
        }
        Ok(files)
    }
}

/// The export's folders, and the names of DMS's control tables, which are not among them.
///
/// DMS makes no folder for an empty collection or a view, so each of the source's collections has
/// one here, if only an empty one.
pub fn list(
    bucket: &Bucket,
    source: &dyn Endpoint,
    scope: &Scope,
) -> Result<(Folders, BTreeSet<Namespace>)> {
    let expected = source_collections(source, scope)?;
    let (mut folders, mut control_tables) = find_objects(bucket, scope, &expected)?;
    for (name, content) in expected {
        let folder = folder(&mut folders, bucket, name)?;
        if content != Content::Nothing || folder.objects.is_empty() {
            folder.content = content;
        }
    }
    control_tables.retain(|name| scope.target_name(Side::Target, name).is_some());
    Ok((folders, control_tables))
}

/// What each of the source's selected collections holds, by its name in the export.
fn source_collections(
    source: &dyn Endpoint,
    scope: &Scope,
) -> Result<BTreeMap<Namespace, Content>> {
    let mut collections = BTreeMap::new();
    for database in scope.databases(Side::Source, || source.databases())? {
        let listings = match source.list(&database) {
            Err(error) if error.is::<Transient>() => return Err(error.context(Side::Source)),
            // The engine lists the source too, and reports a database that cannot be listed.
            listings => listings.unwrap_or_default(),
        };
        collections.extend(listings.into_iter().filter_map(|listing| {
            Some((scope.target_name(Side::Source, &listing.namespace)?, listing.content))
        }));
    }
    Ok(collections)
}

/// Sorts the objects into folders, and names the control tables. A name that the source has too is
/// never taken for one of DMS's own.
fn find_objects(
    bucket: &Bucket,
    scope: &Scope,
    expected: &BTreeMap<Namespace, Content>,
) -> Result<(Folders, BTreeSet<Namespace>)> {
    let unknown = |object: &ObjectMeta| unknown_layout(bucket, object);
    let mut is_named = true;
    let databases = scope.databases(Side::Target, || {
        is_named = false;
        let (folders, objects) = bucket.top()?;
        objects.iter().filter(|it| !layout::is_clutter(it)).try_for_each(unknown)?;
        let names = folders.iter().filter_map(Path::filename);
        let is_database = |name: &&str| {
            !layout::is_control_folder(name) || expected.keys().any(|it| it.database == *name)
        };
        Ok(names.filter(is_database).map(String::from).collect())
    })?;
    let (mut folders, mut searched) = (Folders::new(), BTreeSet::new());
    let mut control_tables = BTreeSet::new();
    for database in &databases {
        let path = bucket.folder(&[database])?;
        for object in bucket.list(&path)?.into_iter().filter(|it| !layout::is_clutter(it)) {
            match within(&path, &object).split_once('/') {
                Some((name, _)) => {
                    let name = Namespace::new(database, name);
                    if layout::is_control_table(&name.collection) && !expected.contains_key(&name) {
                        control_tables.insert(name);
                    } else {
                        folder(&mut folders, bucket, name)?.objects.push(object);
                    }
                }
                None => unknown(&object)?,
            }
        }
        searched.insert(bucket.name_of(if is_named { &path } else { &bucket.root }));
    }
    let searched = searched.into_iter().reduce(|a, b| format!("{a} or {b}"));
    let searched = searched.unwrap_or_else(|| bucket.name_of(&bucket.root));
    ensure!(!folders.is_empty(), "there are no files in {searched}; {EXPECTED}");
    Ok((folders, control_tables))
}

fn folder<'f>(
    folders: &'f mut Folders,
    bucket: &Bucket,
    name: Namespace,
) -> Result<&'f mut Folder> {
    let path = bucket.folder(&[&name.database, &name.collection])?;
    Ok(folders.entry(name).or_insert(Folder {
        path,
        objects: Vec::new(),
        content: Content::Documents,
    }))
}

/// An object's path from a folder that it is in.
fn within<'a>(folder: &Path, object: &'a ObjectMeta) -> &'a str {
    object.location.as_ref()[folder.as_ref().len()..].trim_start_matches('/')
}

fn unknown_layout(bucket: &Bucket, object: &ObjectMeta) -> Result<()> {
    let name = bucket.name_of(&object.location);
    ensure!(!object.location.filename().is_some_and(is_dms_csv), "{name}: {CSV_IS_NOT_READ}");
    bail!("{name}: unknown layout; {EXPECTED}")
}
