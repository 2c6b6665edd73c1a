//! Writes the module where a server can load it and no other user can replace it.

use std::fs::{self, DirBuilder, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::MODULE;

/// Why the module cannot be written to a folder.
#[derive(Debug, thiserror::Error)]
#[error("cannot keep the module in {}: {cause}", .folder.display())]
pub struct InstallError {
    folder: PathBuf,
    cause: io::Error,
}

/// Installs the module in the user's cache folder, or failing that in a folder of theirs under the
/// temporary one, since service accounts often have no home. Returns its path.
pub fn install() -> Result<PathBuf, InstallError> {
    let in_cache = dirs::cache_dir().and_then(|cache| install_in(&cache.join("bsonhash")).ok());
    in_cache
        .map_or_else(|| install_in(&std::env::temp_dir().join(format!("bsonhash-{}", user()))), Ok)
}

/// Installs the module in `folder`, under a name made from its content, and returns its path.
///
/// A running server may have the file mapped, so it is only ever put in place by a rename.
pub fn install_in(folder: &Path) -> Result<PathBuf, InstallError> {
    write_module(folder).map_err(|cause| InstallError { folder: folder.to_owned(), cause })
}

fn write_module(folder: &Path) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    let folder = folder.canonicalize()?;
    if folder.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte)) {
        return Err(io::Error::other("LD_PRELOAD cannot hold a path with a space, ':' or '$'"));
    }
    for ancestor in folder.ancestors() {
        const STICKY: u32 = 0o1000;
        let metadata = fs::metadata(ancestor)?;
        // In a sticky folder such as /tmp, others can add entries but not replace ours.
        let shields_entries = ancestor != folder && metadata.mode() & STICKY != 0;
        if !is_ours(&metadata) || (others_can_write(&metadata) && !shields_entries) {
            let ancestor = ancestor.display();
            return Err(io::Error::other(format!("other users can change {ancestor}")));
        }
    }

    let path = folder.join(format!("bsonhash-{:016x}.so", bsonhash::fnv1a_64(MODULE)));
    let is_safe = |file: Metadata| file.is_file() && is_ours(&file) && !others_can_write(&file);
    if !(fs::symlink_metadata(&path).is_ok_and(is_safe) && fs::read(&path)? == MODULE) {
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(MODULE)?;
        file.as_file().set_permissions(Permissions::from_mode(0o555))?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
    }
    Ok(path)
}

fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}

fn is_ours(metadata: &Metadata) -> bool {
    [0, user()].contains(&metadata.uid())
}

fn others_can_write(metadata: &Metadata) -> bool {
    metadata.mode() & 0o022 != 0
}
