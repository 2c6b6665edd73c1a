//! Why a tree was left as it was.

use std::io;
use std::path::{Path, PathBuf};

use crate::Series;

/// Why a tree cannot be patched or restored. Only [`Error::NotRestored`] leaves it changed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's text says what it means")]
pub enum Error {
    #[error("{} is not the top of a MongoDB source tree: it has no {missing}", root.display())]
    NotATree { root: PathBuf, missing: &'static str },

    #[error("cannot tell the MongoDB series from {}", .0.display())]
    NoSeries(PathBuf),

    #[error("this tree is MongoDB {0}, and the patch is for {known}", known = Series::known())]
    UnknownSeries(Series),

    #[error(
        "cannot tell how {} is built: it has no SConstruct, and no Bazel rule for mongod",
        .0.display()
    )]
    UnknownBuildSystem(PathBuf),

    #[error("{} has no single rule named {rule} with `deps`, to link the operator in", file.display())]
    NoRule { file: PathBuf, rule: &'static str },

    #[error("the dependency on {label} in {} was moved; take it out by hand and run this again", file.display())]
    DependencyMoved { file: PathBuf, label: &'static str },

    #[error(
        "{} was edited, or is not from bsonhash; move it away and run this again",
        .0.display()
    )]
    NotOurs(PathBuf),

    #[error("{} is a link, a folder or a device, where a plain file belongs", .0.display())]
    NotAFile(PathBuf),

    #[error("cannot use {}: {cause}; move its folder away and run this again", path.display())]
    BadManifest { path: PathBuf, cause: String },

    #[error("cannot {verb} {}: {cause}", path.display())]
    Io { verb: &'static str, path: PathBuf, cause: io::Error },

    #[error("{first}; and then, while putting the tree back, {second}")]
    NotRestored { first: Box<Error>, second: Box<Error> },
}

impl Error {
    pub(crate) fn io(verb: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { verb, path: path.to_owned(), cause }
    }
}
