//! Changes to files, made all or not at all.
//!
//! Every new file, and a copy of every old one, is first written beside its place. What remains
//! to do, or to take back, is renaming, which a full disk does not stop.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::Error;

/// What was done to one file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// What was done.
    pub action: Action,
    /// The file, from the top of the tree.
    pub path: PathBuf,
}

/// What can be done to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Action {
    Added,
    Changed,
    Removed,
}

/// A plain file's bytes, or `None` if there is nothing at `path`.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        // Renaming over a link would replace the link, and undo could not bring it back.
        Ok(metadata) if !metadata.is_file() => Err(Error::NotAFile(path.to_owned())),
        _ => fs::read(path).map(Some).map_err(Error::io("read", path)),
    }
}

pub struct Plan<'a> {
    root: &'a Path,
    edits: Vec<Edit>,
}

/// `None` stands for no file.
struct Edit {
    path: PathBuf,
    old: Option<Vec<u8>>,
    new: Option<Vec<u8>>,
}

impl<'a> Plan<'a> {
    pub fn new(root: &'a Path) -> Self {
        Self { root, edits: Vec::new() }
    }

    pub fn root(&self) -> &'a Path {
        self.root
    }

    pub fn is_empty(&self) -> bool {
        self.edits.is_empty()
    }

    /// Plans for `path` to hold `new`, or to be gone. A file that is already so is not touched,
    /// and so not rebuilt.
    pub fn set(&mut self, path: PathBuf, new: Option<Vec<u8>>) -> Result<(), Error> {
        let old = read(&self.root.join(&path))?;
        if old != new {
            self.edits.push(Edit { path, old, new });
        }
        Ok(())
    }

    pub fn apply(self) -> Result<Vec<Change>, Error> {
        let mut created_folders = Vec::new();
        let staged = self.edits.iter().map(|edit| edit.stage(self.root, &mut created_folders));
        if let Err(error) = staged.collect::<Result<_, _>>().and_then(commit) {
            for folder in created_folders.iter().rev() {
                // It is empty, unless the error already says that something was left behind.
                let _ = fs::remove_dir(folder);
            }
            return Err(error);
        }
        Ok(self.edits.into_iter().map(Edit::into_change).collect())
    }
}

impl Edit {
    fn stage(&self, root: &Path, created_folders: &mut Vec<PathBuf>) -> Result<Staged, Error> {
        let target = root.join(&self.path);
        let folder = target.parent().expect("the path is inside the tree");
        let missing: Vec<_> = folder.ancestors().take_while(|above| !above.exists()).collect();
        for folder in missing.into_iter().rev() {
            fs::create_dir(folder).map_err(Error::io("create", folder))?;
            created_folders.push(folder.to_owned());
        }
        let write = |bytes: &Option<Vec<u8>>| {
            let written = bytes.as_ref().map(|bytes| write_beside(&target, folder, bytes));
            written.transpose().map_err(Error::io("write", &target))
        };
        Ok(Staged { old: write(&self.old)?, new: write(&self.new)?, target })
    }

    fn into_change(self) -> Change {
        let action = match (self.old, self.new) {
            (None, _) => Action::Added,
            (_, None) => Action::Removed,
            _ => Action::Changed,
        };
        Change { action, path: self.path }
    }
}

/// A temporary file with the permissions and owner that `target` has, or that a new file gets.
fn write_beside(target: &Path, folder: &Path, bytes: &[u8]) -> io::Result<TempPath> {
    let mut file = tempfile::Builder::new()
        .prefix(".bsonhash-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)?;
    file.write_all(bytes)?;
    if let Ok(metadata) = fs::metadata(target) {
        // Only root may give a file away. For others, owning what they edit is usual.
        let _ = fchown(&file, Some(metadata.uid()), Some(metadata.gid()));
        file.as_file().set_permissions(metadata.permissions())?;
    }
    Ok(file.into_temp_path())
}

/// Dropping this deletes the temporary files that were not used.
struct Staged {
    target: PathBuf,
    old: Option<TempPath>,
    new: Option<TempPath>,
}

fn commit(staged: Vec<Staged>) -> Result<(), Error> {
    let mut done = Vec::new();
    for Staged { target, old, new } in staged {
        if let Err(first) = put(new, &target) {
            let taken_back =
                done.into_iter().rev().map(|(old, target): (_, PathBuf)| put(old, &target));
            // Carry on past a failure, to restore all that can be.
            return Err(match taken_back.fold(Ok(()), Result::and) {
                Ok(()) => first,
                Err(second) => Error::NotRestored { first: first.into(), second: second.into() },
            });
        }
        done.push((old, target));
    }
    Ok(())
}

fn put(file: Option<TempPath>, target: &Path) -> Result<(), Error> {
    match file {
        Some(file) => file.persist(target).map_err(|e| e.error).map_err(Error::io("write", target)),
        None => fs::remove_file(target).map_err(Error::io("remove", target)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plans an edit of each kind and then one at `last`, and applies them after `spoil`.
    fn assert_all_is_taken_back(last: &str, spoil: impl Fn(&Path) -> io::Result<()>) {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path();
        fs::write(root.join("changed"), "before").unwrap();
        fs::write(root.join("removed"), "here").unwrap();
        fs::set_permissions(root.join("removed"), Permissions::from_mode(0o751)).unwrap();

        let mut plan = Plan::new(root);
        plan.set("changed".into(), Some(b"after".into())).unwrap();
        plan.set("removed".into(), None).unwrap();
        plan.set("new/folder/added".into(), Some(b"new".into())).unwrap();
        plan.set(last.into(), Some(b"never".into())).unwrap();
        spoil(&root.join("obstacle")).unwrap();

        let error = plan.apply().unwrap_err();
        assert!(matches!(&error, Error::Io { path, .. } if path.ends_with(last)), "{error}");
        let mut names: Vec<_> =
            fs::read_dir(root).unwrap().map(|entry| entry.unwrap().file_name()).collect();
        names.sort();
        assert_eq!(names, ["changed", "obstacle", "removed"]);
        assert_eq!(fs::read(root.join("changed")).unwrap(), b"before");
        assert_eq!(fs::read(root.join("removed")).unwrap(), b"here");
        assert_eq!(fs::metadata(root.join("removed")).unwrap().mode() & 0o777, 0o751);
    }

    #[test]
    fn a_failure_while_writing_leaves_nothing_behind() {
        assert_all_is_taken_back("obstacle/file", |path| fs::write(path, "not a folder"));
    }

    #[test]
    fn a_failure_while_renaming_takes_back_what_was_done() {
        assert_all_is_taken_back("obstacle", |path| fs::create_dir(path));
    }
}
