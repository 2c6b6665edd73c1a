//! Recognises a source tree: its series and its build system.

use std::fmt::{self, Display, Formatter};
use std::fs;
use std::path::{Path, PathBuf};

use yaml_rust2::YamlLoader;

use crate::{Error, bazel};

/// A MongoDB source tree that the patch fits.
#[derive(Clone, Debug)]
pub struct Tree {
    root: PathBuf,
    series: Series,
    build_system: BuildSystem,
}

impl Tree {
    /// Looks at the tree whose top folder is `root`, and changes nothing.
    pub fn recognise(root: &Path) -> Result<Self, Error> {
        const LANDMARK: &str = "src/mongo/db/pipeline/expression.h";
        fs::metadata(root).map_err(Error::io("open", root))?;
        if !root.join(LANDMARK).is_file() {
            return Err(Error::NotATree { root: root.to_owned(), missing: LANDMARK });
        }
        let series = Series::of(root)?;
        if !Series::KNOWN.contains(&series) {
            return Err(Error::UnknownSeries(series));
        }
        // Trees from the years of the changeover have both. What counts is which one links mongod.
        let build_system = if bazel::builds_mongod(root)? {
            BuildSystem::Bazel
        } else if root.join("SConstruct").is_file() {
            BuildSystem::SCons
        } else {
            return Err(Error::UnknownBuildSystem(root.to_owned()));
        };
        Ok(Self { root: root.to_owned(), series, build_system })
    }

    /// The tree's top folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The series that the tree builds.
    pub fn series(&self) -> Series {
        self.series
    }

    /// What links the tree's mongod.
    pub fn build_system(&self) -> BuildSystem {
        self.build_system
    }
}

/// What links a tree's mongod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuildSystem {
    /// Up to the early releases of 8.0.
    SCons,
    /// From the later releases of 8.0.
    Bazel,
}

impl Display for BuildSystem {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SCons => "SCons",
            Self::Bazel => "Bazel",
        })
    }
}

/// A release series, such as 8.0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Series(u8, u8);

impl Series {
    const KNOWN: [Self; 12] = [
        Self(4, 2),
        Self(4, 4),
        Self(5, 0),
        Self(6, 0),
        Self(7, 0),
        Self(7, 1),
        Self(7, 2),
        Self(7, 3),
        Self(8, 0),
        Self(8, 1),
        Self(8, 2),
        Self(8, 3),
    ];

    pub(crate) fn known() -> String {
        Self::KNOWN.map(|series| series.to_string()).join(", ")
    }

    /// The form that the C++ source compares: 402 for 4.2.
    pub(crate) fn number(self) -> u32 {
        u32::from(self.0) * 100 + u32::from(self.1)
    }

    /// A tree's series is the newest feature compatibility version that it knows. Tags and
    /// `version.json` would not do: exports and forks lack them, or put their own numbers there.
    fn of(root: &Path) -> Result<Self, Error> {
        let releases = root.join("src/mongo/util/version/releases.yml");
        let (path, newest): (_, fn(&str) -> Option<Self>) = if releases.exists() {
            (releases, Self::newest_in_release_list)
        } else {
            (root.join("src/mongo/db/server_options.h"), Self::newest_in_enum)
        };
        let bytes = fs::read(&path).map_err(Error::io("read", &path))?;
        let text = String::from_utf8_lossy(&bytes);
        newest(text.trim_start_matches('\u{feff}')).ok_or(Error::NoSeries(path))
    }

    fn newest_in_release_list(yaml: &str) -> Option<Self> {
        const ONLY_FOR_TESTS: Series = Series(100, 0);
        let documents = YamlLoader::load_from_str(yaml).ok()?;
        let versions = documents.first()?["featureCompatibilityVersions"].as_vec()?;
        let all = versions.iter().map(|version| {
            let (major, minor) = version.as_str()?.split_once('.')?;
            Some(Self(major.parse().ok()?, minor.parse().ok()?))
        });
        // An entry that we cannot read might be the newest.
        let all: Vec<_> = all.collect::<Option<_>>()?;
        all.into_iter().filter(|&series| series != ONLY_FOR_TESTS).max()
    }

    /// Up to 5.0 the versions are enumerators that end in two digits.
    fn newest_in_enum(header: &str) -> Option<Self> {
        let words = header.split(|c: char| !c.is_ascii_alphanumeric());
        let all = words.filter_map(|word| {
            let digits = word.strip_prefix("kFullyUpgradedTo").or(word.strip_prefix("kVersion"))?;
            let number: u8 = digits.parse().ok()?;
            Some(Self(number / 10, number % 10))
        });
        all.max()
    }
}

impl Display for Series {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}
