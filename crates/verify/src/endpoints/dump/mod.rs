//! A `mongodump` folder or archive as an endpoint. It stands for what `mongorestore` makes of it.

mod archive;
mod catalog;
mod collections;
mod files;
mod folder;
mod layout;
mod metadata;
mod oplog;
mod table;
mod version;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};

use self::archive::Archive;
use self::folder::Folder;
use self::layout::Layout;
use crate::endpoint::{Disclosure, Endpoint};
use crate::model::Code;

/// `oplog` says where the dump's oplog is, if it has one.
fn disclosure(oplog: Option<&Path>) -> Disclosure {
    let note = oplog.map(|path| {
        Code::Replayed.says(format!(
            "the dump has an oplog, in {}, which was applied as mongorestore --oplogReplay does",
            path.display()
        ))
    });
    Disclosure { remarks: note.into_iter().collect(), ..Disclosure::default() }
}

pub fn open(path: &Path) -> Result<Box<dyn Endpoint>> {
    let open = || -> Result<Box<dyn Endpoint>> {
        let kind = fs::metadata(path)?.file_type();
        if kind.is_file() {
            return Ok(Box::new(Archive::open(path)?));
        }
        if !kind.is_dir() {
            bail!("a dump is read more than once, so it must be a folder or a file");
        }
        Ok(match Layout::read(path)? {
            Layout::Archive(file) => {
                Box::new(Archive::open(&file).with_context(|| files::name_of(&file))?)
            }
            Layout::Files(found) => Box::new(Folder::new(path, found)),
        })
    };
    open().with_context(|| path.display().to_string())
}
