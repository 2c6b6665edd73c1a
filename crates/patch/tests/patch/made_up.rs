use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bsonhash_patch::{Change, Error, MODULE_FOLDER, Tree};
use tempfile::TempDir;

pub const RELEASES: &str = "src/mongo/util/version/releases.yml";
pub const MONGOD_BUILD: &str = "src/mongo/db/BUILD.bazel";
pub const MONGOS_BUILD: &str = "src/mongo/s/BUILD.bazel";
pub const LABEL: &str = "\"//src/mongo/db/modules/bsonhash:expression_bson_hash\"";

pub const MONGOD_RULES: &str = r#"
program(name = "mongod", deps = [":mongod_initializers"])

library(
    name = "mongod_initializers",
    deps = [
        # Apples first.
        ":apples",
    ],
)
"#;
pub const MONGOS_RULES: &str = r#"library(deps = PEARS, name = "mongos_initializers")"#;

pub struct MadeUp(TempDir);

/// Every path with its mode and, for a file, its bytes.
pub type Snapshot = BTreeMap<PathBuf, (u32, Option<Vec<u8>>)>;

impl MadeUp {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn without_build_system(series: &str) -> Self {
        let tree = Self::empty();
        tree.write("src/mongo/db/pipeline/expression.h", "");
        let list = format!("['4.0', '{series}', '100.0']");
        tree.write(RELEASES, format!("featureCompatibilityVersions: {list}\nlater: ['99.0']\n"));
        tree
    }

    pub fn scons(series: &str) -> Self {
        let tree = Self::without_build_system(series);
        tree.write("SConstruct", "");
        tree
    }

    pub fn bazel(series: &str) -> Self {
        let tree = Self::without_build_system(series);
        tree.write(MONGOD_BUILD, MONGOD_RULES);
        tree.write(MONGOS_BUILD, MONGOS_RULES);
        tree
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root().join(path)
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), contents).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub fn remove(&self, path: &str) {
        fs::remove_file(self.path(path)).unwrap();
    }

    pub fn install(&self) -> Result<Vec<Change>, Error> {
        bsonhash_patch::install(&Tree::recognise(self.root())?)
    }

    pub fn undo(&self) -> Result<Vec<Change>, Error> {
        bsonhash_patch::undo(self.root())
    }

    /// Checks that `operation` fails, says `reason`, and changes nothing.
    #[track_caller]
    pub fn assert_refuses(&self, operation: fn(&Self) -> Result<Vec<Change>, Error>, reason: &str) {
        let before = self.snapshot();
        let error = operation(self).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
        self.assert_is(&before);
    }

    #[track_caller]
    pub fn assert_is(&self, expected: &Snapshot) {
        let found = self.snapshot();
        let paths = found.keys().chain(expected.keys());
        let differing: Vec<_> =
            paths.filter(|&path| found.get(path) != expected.get(path)).collect();
        assert!(differing.is_empty(), "{differing:?}");
    }

    pub fn snapshot(&self) -> Snapshot {
        snapshot(self.root())
    }
}

pub fn snapshot(root: &Path) -> Snapshot {
    let mut snapshot = Snapshot::new();
    let mut pending = vec![root.to_owned()];
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            let (path, metadata) = (entry.path(), entry.metadata().unwrap());
            let name = path.strip_prefix(root).unwrap().to_owned();
            snapshot.insert(name, (metadata.permissions().mode(), fs::read(&path).ok()));
            pending.extend(metadata.is_dir().then_some(path));
        }
    }
    snapshot
}

/// The path of a file in our folder.
pub fn ours(name: &str) -> String {
    format!("{MODULE_FOLDER}/{name}")
}
