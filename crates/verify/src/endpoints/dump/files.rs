//! Which files of a database's folder belong to which collection.
//!
//! A file's stem is its collection's name, escaped as in a URL's query. One that would be too long
//! is cut short, and ends with `$` and a hash of the name. Older tools escape a name as in a URL's
//! path, where `+` is itself, and the oldest do not escape it.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bson::RawDocumentBuf;
use bsonhash_dump::decompressed;
use percent_encoding::percent_decode_str;
use sha1::{Digest, Sha1};

use super::metadata;
use crate::endpoints::definition::BUCKETS_PREFIX;

const DATA: &str = ".bson";
/// `mongorestore` takes this too.
const OLD_DATA: &str = ".bin";
const METADATA: &str = ".metadata.json";
/// Only one `.gz` can be read. A file with others is still its collection's, so that it fails to be
/// read and is not passed over.
const PACKINGS: [&str; 4] = [".gz", ".zst", ".xz", ".bz2"];

/// One collection's files. More than one of a kind means that a dump was written over another.
#[derive(Default, PartialEq, Eq)]
pub struct Files {
    data: Vec<PathBuf>,
    metadata: Vec<PathBuf>,
}

impl Files {
    pub fn data(&self) -> Result<&Path> {
        only(&self.data, DATA)
    }

    pub fn metadata(&self) -> Result<&Path> {
        only(&self.metadata, METADATA)
    }

    pub fn has_metadata(&self) -> bool {
        !self.metadata.is_empty()
    }

    pub fn read_metadata(&self) -> Result<RawDocumentBuf> {
        /// Far more than a collection's options and 64 indexes can take.
        const MOST_BYTES: u64 = 64 << 20;
        let path = self.metadata()?;
        let read = || {
            let mut json = Vec::new();
            decompressed(File::open(path)?)?.take(MOST_BYTES).read_to_end(&mut json)?;
            metadata::parse(&json)
        };
        read().with_context(|| path.display().to_string())
    }

    /// The name that these files' stem stands for.
    fn unescaped(&self, stem: &str) -> String {
        if !stem.contains(['%', '+']) {
            return stem.into();
        }
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (from_query, from_path) = (decoded(&stem.replace('+', " ")), decoded(stem));
        // Tools that escape as in a query also record the name.
        let is_old = |it: &RawDocumentBuf| {
            it.get_array("indexes").is_ok() && it.get_str("collectionName").is_err()
        };
        let Some(old) = self.read_metadata().ok().filter(is_old) else { return from_query };
        // Up to 4.2, an index records its collection's full name.
        let index = old.get_array("indexes").and_then(|it| it.get_document(0));
        let recorded = index.and_then(|it| it.get_str("ns")).ok().and_then(|it| it.split_once('.'));
        let is_unescaped = match recorded {
            Some((_, name)) => name == stem,
            None => !stem.bytes().all(|byte| byte.is_ascii_graphic()),
        };
        if is_unescaped { stem.into() } else { from_path }
    }

    fn recorded_name(&self) -> Option<String> {
        Some(self.read_metadata().ok()?.get_str("collectionName").ok()?.into())
    }
}

pub fn by_collection(folder: &Path) -> Result<BTreeMap<String, Files>> {
    let stems = by_stem(folder)?;
    // Buckets have a longer stem than their time series, so they can be cut short when it is not.
    let mut by_hash = HashMap::new();
    for (stem, files) in &stems {
        let name = if stem.contains('$') { files.recorded_name() } else { Some(stem.clone()) };
        for (name, prefix) in name.iter().flat_map(|it| [(it, ""), (it, BUCKETS_PREFIX)]) {
            let hash = Sha1::new().chain_update(prefix).chain_update(name).finalize();
            by_hash.insert(BASE64_URL_SAFE_NO_PAD.encode(hash), name.clone());
        }
    }
    let mut collections = BTreeMap::<_, Files>::new();
    for (stem, files) in stems {
        let name = match stem.rsplit_once('$').and_then(|(_, hash)| by_hash.get(hash)) {
            Some(whole) => whole,
            None => stem.strip_prefix(BUCKETS_PREFIX).unwrap_or(&stem),
        };
        let collection = collections.entry(name.to_owned()).or_default();
        collection.data.extend(files.data);
        if !stem.starts_with(BUCKETS_PREFIX) {
            collection.metadata.extend(files.metadata);
        }
    }
    Ok(collections)
}

pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The stems are unescaped.
fn by_stem(folder: &Path) -> Result<Vec<(String, Files)>> {
    let mut stems = BTreeMap::<_, Files>::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let mut name = &*name_of(&path);
        while let Some(unpacked) = PACKINGS.iter().find_map(|it| name.strip_suffix(it)) {
            name = unpacked;
        }
        // No collection's name starts with a dot, but macOS adds such files to what it copies.
        if name.starts_with('.') || path.is_dir() {
            continue;
        } else if let Some(stem) = name.strip_suffix(DATA).or(name.strip_suffix(OLD_DATA)) {
            stems.entry(stem.to_owned()).or_default().data.push(path);
        } else if let Some(stem) = name.strip_suffix(METADATA) {
            stems.entry(stem.to_owned()).or_default().metadata.push(path);
        }
    }
    Ok(stems.into_iter().map(|(stem, files)| (files.unescaped(&stem), files)).collect())
}

fn only<'a>(paths: &'a [PathBuf], extension: &str) -> Result<&'a Path> {
    match paths {
        [] => bail!("the dump has no {extension} file for it"),
        [path] => Ok(path),
        [one, other, ..] => bail!("the dump has both {} and {}", one.display(), other.display()),
    }
}
