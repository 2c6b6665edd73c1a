//! A `mongodump` folder or archive as an endpoint.

mod archive;
mod catalog;
mod files;
mod folder;
mod table;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::endpoint::{Disclosure, Endpoint};
use crate::model::Code;

fn disclosure(has_oplog: bool) -> Disclosure {
    let note =
        has_oplog.then(|| Code::NotCompared.says("the dump has an oplog, which was not replayed"));
    Disclosure { remarks: note.into_iter().collect(), ..Disclosure::default() }
}

pub fn open(path: &Path) -> Result<Box<dyn Endpoint>> {
    let open = || -> Result<Box<dyn Endpoint>> {
        let kind = fs::metadata(path)?.file_type();
        if kind.is_dir() {
            return Ok(Box::new(folder::Folder::open(path)?));
        }
        if !kind.is_file() {
            bail!("a dump is read more than once, so it must be a folder or a file");
        }
        Ok(Box::new(archive::Archive::open(path)?))
    };
    open().with_context(|| path.display().to_string())
}
