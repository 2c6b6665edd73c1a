//! Works out what a folder holds: a whole dump, one database of a dump, or an archive.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use walkdir::WalkDir;

use super::files::{Files, by_collection, name_of};
use crate::model::Namespace;

/// What `mongodump --archive=FOLDER` calls its file.
const ARCHIVE_NAMES: [&str; 2] = ["archive", "archive.gz"];
/// `mongodump --oplog` writes `oplog.bson` beside the databases, with no metadata.
const OPLOG: &str = "oplog";

pub enum Layout {
    Archive(PathBuf),
    Files(Found),
}

/// The files of what `mongodump --out` wrote.
#[derive(PartialEq, Eq)]
pub struct Found {
    /// Set if the folder is one database's, and not a whole dump.
    pub database: Option<String>,
    pub collections: Vec<(Namespace, Files)>,
    /// For one database's folder, it is in the folder above.
    pub oplog: Option<PathBuf>,
}

impl Layout {
    pub fn read(path: &Path) -> Result<Self> {
        // It has a `storage.bson`, and would pass for one database's folder.
        ensure!(
            !path.join("WiredTiger.turtle").exists(),
            "this is a server's own data folder; start a server on it, and give that server's URI"
        );
        let (mut loose, mut databases) = (by_collection(path)?, databases_in(path)?);
        let is_whole = !databases.is_empty() || loose.len() == 1;
        let has_oplog = is_whole && loose.get(OPLOG).is_some_and(|it| !it.has_metadata());
        let oplog = has_oplog.then(|| loose.remove(OPLOG)).flatten();
        let mut oplog = oplog.map(|it| it.data().map(PathBuf::from)).transpose()?;

        let is_empty = loose.is_empty() && databases.is_empty() && oplog.is_none();
        let archives = ARCHIVE_NAMES.map(|name| path.join(name));
        match (&Vec::from_iter(archives.into_iter().filter(|it| it.is_file()))[..], is_empty) {
            ([], true) => bail!(what_else_is_in(path)),
            ([], false) => {}
            ([archive], true) => return Ok(Self::Archive(archive.clone())),
            ([archive, ..], _) => bail!(
                "it holds {} beside another dump; name the archive itself, or move it away",
                name_of(archive)
            ),
        }
        let database = match (loose.keys().next(), databases.keys().next()) {
            (None, _) => None,
            (Some(_), None) => {
                let path = path.canonicalize()?;
                oplog = path.parent().map(oplog_in).transpose()?.flatten();
                Some(name_of(&path))
            }
            // Taken for either, it would have files that were never compared.
            (Some(collection), Some(database)) => bail!(
                "it has a collection's files ({collection}) beside a database's folder \
                 ({database}); move away whichever is not part of the dump"
            ),
        };
        databases.extend(database.clone().map(|name| (name, loose)));
        let collections = databases.into_iter().flat_map(|(database, collections)| {
            collections.into_iter().map(move |(name, it)| (Namespace::new(&database, &name), it))
        });
        Ok(Self::Files(Found { database, collections: collections.collect(), oplog }))
    }
}

/// The folders in `path` that hold collections.
fn databases_in(path: &Path) -> Result<BTreeMap<String, BTreeMap<String, Files>>> {
    let mut databases = BTreeMap::new();
    for entry in fs::read_dir(path)? {
        let path = entry?.path();
        if path.is_dir() {
            databases.insert(name_of(&path), by_collection(&path).with_context(|| name_of(&path))?);
        }
    }
    databases.retain(|_, collections| !collections.is_empty());
    Ok(databases)
}

/// The oplog of the dump that a database's folder is part of. The rest of `dump` is not read, since
/// it can be any folder at all.
fn oplog_in(dump: &Path) -> Result<Option<PathBuf>> {
    let find = |extension: &str| {
        let paths = ["", ".gz"].map(|packing| dump.join(format!("{OPLOG}{extension}{packing}")));
        Vec::from_iter(paths.into_iter().filter(|it| it.is_file()))
    };
    let mut found = if find(".metadata.json").is_empty() { find(".bson") } else { Vec::new() };
    ensure!(found.len() < 2, "{} has both oplog.bson and oplog.bson.gz", dump.display());
    Ok(found.pop())
}

/// Says what is wrong with a folder that holds no dump.
fn what_else_is_in(path: &Path) -> String {
    let is_export = |name: &String| {
        let name = name.strip_suffix(".gz").unwrap_or(name);
        [".json", ".jsonl", ".ndjson", ".csv"].iter().any(|it| name.ends_with(it))
            && !name.ends_with(".metadata.json")
            && name != "prelude.json"
    };
    let files = WalkDir::new(path).max_depth(2).sort_by_file_name().into_iter().flatten();
    let advice = match files.map(|it| name_of(it.path())).find(is_export) {
        Some(name) => format!(
            "{name} looks like mongoexport's output, which does not keep every type or any index; \
             take a dump with mongodump, or import the files and give that server's URI"
        ),
        None => "give the folder that `mongodump --out` wrote".into(),
    };
    format!("there are no .bson files in this folder or one level below; {advice}")
}
