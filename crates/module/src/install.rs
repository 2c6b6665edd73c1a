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

/// The user's own folder for the module, if they have a home.
pub fn cache_folder() -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("bsonhash"))
}

/// Installs the module for use at once, and returns its path.
///
/// Service accounts often have no home, so this may use the temporary folder. Never keep such a
/// path: once that folder is cleared, any user can put a file there.
pub fn install() -> Result<PathBuf, InstallError> {
    let temporary = || install_in(&std::env::temp_dir().join(format!("bsonhash-{}", user())));
    cache_folder().and_then(|folder| install_in(&folder).ok()).map_or_else(temporary, Ok)
}

/// Installs the module in `folder`, under a name made from its content, and returns its path.
///
/// A running server may have the file mapped, so it is only ever put in place by a rename.
pub fn install_in(folder: &Path) -> Result<PathBuf, InstallError> {
    write_module(folder).map_err(|cause| InstallError { folder: folder.to_owned(), cause })
}

fn write_module(folder: &Path) -> io::Result<PathBuf> {
    create_folders(&std::path::absolute(folder)?)?;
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

/// Whatever the umask, a server that runs as another user must be able to reach the module.
fn create_folders(folder: &Path) -> io::Result<()> {
    let missing: Vec<_> = folder.ancestors().take_while(|it| !it.exists()).collect();
    for folder in missing.into_iter().rev() {
        match DirBuilder::new().mode(0o700).create(folder) {
            Ok(()) => fs::set_permissions(folder, Permissions::from_mode(0o755))?,
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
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
