//! The files that we install, embedded so that they outlive the checkout.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use include_dir::{Dir, DirEntry, include_dir};

use crate::{BuildSystem, Tree};

/// Contents by their path in the module's folder.
pub type Files = BTreeMap<PathBuf, Vec<u8>>;

static JSTESTS: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../jstests");

macro_rules! source {
    ($name:literal) => {
        ($name, include_bytes!(concat!("../../../mongo-patch/source/", $name)).as_slice())
    };
}

pub fn files(tree: &Tree) -> Files {
    let series = tree.series();
    let series_header = format!(
        "// Written by `bsonhash patch` for MongoDB {series}. Run it again if the series changes.\n\
         #pragma once\n\n\
         #define BSONHASH_SERVER_SERIES {}\n",
        series.number()
    );
    let mut files = vec![
        source!("expression_bson_hash.cpp"),
        ("server_series.h", series_header.as_bytes()),
        ("bsonhash.h", bsonhash_module::HEADER.as_bytes()),
        ("libbsonhash.a", bsonhash_module::STATIC_LIBRARY),
    ];
    match tree.build_system() {
        BuildSystem::SCons => files.extend([source!("build.py"), source!("SConscript")]),
        BuildSystem::Bazel => files.push(source!("BUILD.bazel")),
    }
    let mut files = files.into_iter().map(|(name, bytes)| (name.into(), bytes.to_vec())).collect();
    add_jstests(&mut files, &JSTESTS);
    files
}

fn add_jstests(files: &mut Files, folder: &Dir) {
    for entry in folder.entries() {
        match entry {
            DirEntry::Dir(inner) => add_jstests(files, inner),
            DirEntry::File(file) => {
                files.insert(Path::new("jstests").join(file.path()), file.contents().to_vec());
            }
        }
    }
}
