//! The record of an install, which tells our files from the user's.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::changes::read;
use crate::payload::Files;
use crate::{Error, MODULE_FOLDER};

#[derive(Default, Deserialize, Serialize)]
pub struct Manifest {
    /// The release of bsonhash that wrote this, for people to read.
    version: String,
    /// SHA-256 by path in the module's folder.
    files: BTreeMap<PathBuf, String>,
    /// Paths from the top of the tree.
    created_folders: BTreeSet<PathBuf>,
}

impl Manifest {
    /// Where it is, from the top of the tree.
    pub fn path() -> PathBuf {
        Path::new(MODULE_FOLDER).join("installed.json")
    }

    pub fn read(root: &Path) -> Result<Option<Self>, Error> {
        let path = root.join(Self::path());
        let Some(bytes) = read(&path)? else { return Ok(None) };
        let damaged = |cause| Error::BadManifest { path: path.clone(), cause };
        let manifest: Self =
            serde_json::from_slice(&bytes).map_err(|error| damaged(error.to_string()))?;
        // We delete what it names.
        let leaves = |path: &&Path| !path.components().all(|c| matches!(c, Component::Normal(_)));
        if let Some(stray) = manifest.names().chain(manifest.created_folders()).find(leaves) {
            return Err(damaged(format!("it names {}", stray.display())));
        }
        Ok(Some(manifest))
    }

    /// The manifest that will be true once `files` have replaced this one's.
    pub fn succeeded_by(mut self, root: &Path, files: &Files) -> Self {
        for name in files.keys() {
            let path = Path::new(MODULE_FOLDER).join(name);
            let missing = path.ancestors().skip(1).filter(|folder| !root.join(folder).exists());
            self.created_folders.extend(missing.map(Path::to_owned));
        }
        Self {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            files: files.iter().map(|(name, bytes)| (name.clone(), checksum(bytes))).collect(),
            created_folders: self.created_folders,
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &Path> {
        self.files.keys().map(PathBuf::as_path)
    }

    pub fn created_folders(&self) -> impl Iterator<Item = &Path> {
        self.created_folders.iter().map(PathBuf::as_path)
    }

    /// Whether we installed exactly these bytes under this name.
    pub fn vouches_for(&self, name: &Path, bytes: &[u8]) -> bool {
        self.files.get(name) == Some(&checksum(bytes))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let json = serde_json::to_string_pretty(self).expect("our paths are UTF-8");
        (json + "\n").into_bytes()
    }
}

fn checksum(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
