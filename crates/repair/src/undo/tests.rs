use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use bson::rawdoc;
use bsonhash_verify::model::Value;
use tempfile::TempDir;

use super::*;
use crate::change::Documents;

fn target(name: &str) -> Target {
    Target { description: name.into(), names: vec![name.into()] }
}

fn place() -> Place {
    Place { name: Namespace::new("a", "b"), uuid: "1".into() }
}

fn version(n: i32) -> Documents {
    vec![rawdoc! { "_id": 1, "n": n }.into_bytes()]
}

/// A file of changes from one version of a document to another, each with its fate if that is known.
fn written(changes: &[(i32, i32, Option<Fate>)]) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("undo");
    for (from, to, fate) in changes {
        let file = UndoFile::open(&path, Access::Create, &target("new")).unwrap();
        let (before, after) = (version(*from), version(*to));
        let change = Change { key: Value::of(1), before, after, is_restoring: false };
        let batch = file.save(&place(), &[&change]).unwrap();
        if fate.is_some() {
            file.conclude(batch, fate.iter()).unwrap();
        }
    }
    (folder, path)
}

fn size_with_one_change() -> usize {
    let (_folder, path) = written(&[(1, 2, None)]);
    fs::read(path).unwrap().len()
}

fn original(path: &Path, held: i32) -> Option<Documents> {
    let file = UndoFile::open(path, Access::Read, &target("new")).unwrap();
    file.past(&place())?.original(&Value::of(1), &version(held)).unwrap()
}

fn refusal(path: &Path, name: &str) -> String {
    let before = fs::read(path).unwrap();
    let error = UndoFile::open(path, Access::Create, &target(name)).err().unwrap();
    assert_eq!(fs::read(path).unwrap(), before);
    format!("{error:#}")
}

#[test]
fn an_undo_goes_back_to_the_last_write_of_somebody_else() {
    let made = || Some(Fate::Made);
    let (_folder, path) = written(&[(1, 2, made()), (3, 4, made()), (4, 5, made()), (5, 6, None)]);
    for held in [6, 5, 3] {
        assert_eq!(original(&path, held), Some(version(3)), "{held}");
    }
    for held in [2, 4, 7] {
        assert_eq!(original(&path, held), None, "{held}");
    }
}

#[test]
fn a_write_that_a_copier_made_first_is_not_undone() {
    let (_folder, path) = written(&[(1, 2, Some(Fate::NotMade))]);
    assert_eq!(original(&path, 2), None);
}

#[test]
fn an_undo_stops_at_what_an_earlier_one_put_back() {
    let (_folder, path) = written(&[(1, 2, Some(Fate::Made))]);
    let open = || UndoFile::open(&path, Access::Append, &target("new")).unwrap();
    open().mark_undone(&place(), &[Value::of(1)]).unwrap();
    assert_eq!(original(&path, 2), None);
    let (before, after) = (version(2), version(3));
    let change = Change { key: Value::of(1), before, after, is_restoring: false };
    open().save(&place(), &[&change]).unwrap();
    assert_eq!(original(&path, 3), Some(version(2)));
}

#[test]
fn a_file_reads_up_to_any_torn_end() {
    let (_folder, path) = written(&[(1, 2, None), (2, 3, None)]);
    let whole = fs::read(&path).unwrap();
    let first = size_with_one_change();
    for size in 0..whole.len() {
        fs::write(&path, &whole[..size]).unwrap();
        assert_eq!(original(&path, 2), (size >= first).then(|| version(1)), "{size}");
    }
}

#[test]
fn damage_is_not_taken_for_a_torn_end() {
    let first = size_with_one_change();
    let (_folder, path) = written(&[(1, 2, None), (2, 3, None)]);
    let whole = fs::read(&path).unwrap();
    for position in "bsonhash undo 1\n".len()..first {
        let mut damaged = whole.clone();
        damaged[position] ^= 0x40;
        fs::write(&path, damaged).unwrap();
        assert!(refusal(&path, "new").contains("damaged at byte"), "{position}");
    }
}

#[test]
fn only_its_owner_s_undo_file_for_the_same_target_is_added_to() {
    let (_folder, path) = written(&[(1, 2, None)]);
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(refusal(&path, "other").contains("another target, new"));
    let open = UndoFile::open(&path, Access::Append, &target("new")).unwrap();
    assert!(refusal(&path, "new").contains("another repair is using it"));
    drop(open);
    for (contents, expected) in [("notes", "not an undo file"), ("bsonhash undo 2\n", "its format")]
    {
        fs::write(&path, contents).unwrap();
        assert!(refusal(&path, "new").contains(expected));
    }
    fs::write(&path, "").unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
    assert!(refusal(&path, "new").contains("others can read it"));
}
