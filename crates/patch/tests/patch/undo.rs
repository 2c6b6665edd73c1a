use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::made_up::{LABEL, MONGOD_BUILD, MONGOD_RULES, MONGOS_BUILD, MadeUp, RELEASES, ours};

#[track_caller]
fn assert_restored_after(tree: &MadeUp, meanwhile: impl Fn()) {
    let before = tree.snapshot();
    tree.install().unwrap();
    meanwhile();
    assert_ne!(tree.undo().unwrap(), []);
    tree.assert_is(&before);
    assert_eq!(tree.undo().unwrap(), []);
}

#[test]
fn a_tree_is_restored_even_after_a_second_install_and_a_build() {
    for (tree, by_product) in [
        (MadeUp::scons("8.0"), "__pycache__/build.cpython-310.pyc"),
        (MadeUp::bazel("8.3"), ".auto_header/BUILD.bazel"),
    ] {
        assert_restored_after(&tree, || {
            tree.write(&ours(by_product), "generated");
            tree.install().unwrap();
        });
    }
}

#[test]
fn line_ends_odd_bytes_and_permissions_survive() {
    let tree = MadeUp::bazel("8.3");
    tree.write(MONGOD_BUILD, [MONGOD_RULES.replace('\n', "\r\n").as_bytes(), b"# \xe9"].concat());
    fs::set_permissions(tree.path(MONGOD_BUILD), Permissions::from_mode(0o440)).unwrap();
    assert_restored_after(&tree, || ());
}

#[test]
fn an_empty_modules_folder_that_was_there_stays() {
    let tree = MadeUp::scons("8.0");
    fs::create_dir(tree.path("src/mongo/db/modules")).unwrap();
    assert_restored_after(&tree, || ());
}

#[test]
fn a_formatter_or_a_lost_file_does_not_get_in_the_way() {
    let tree = MadeUp::bazel("8.3");
    assert_restored_after(&tree, || {
        let formatted = tree.read(MONGOD_BUILD).replace(LABEL, &format!("\n    {LABEL},\n"));
        tree.write(MONGOD_BUILD, formatted);
        tree.remove(&ours("libbsonhash.a"));
    });
}

#[test]
fn the_users_later_work_stays() {
    let work = |tree: &MadeUp| {
        for path in [&ours("notes.txt"), &ours("jstests/mine.js"), &ours("__pycache__/mine.pyc")] {
            tree.write(path, "mine");
        }
        tree.write("src/mongo/db/modules/mine/build.py", "mine");
        tree.write(MONGOD_BUILD, tree.read(MONGOD_BUILD).replace("apples", "plums"));
        tree.write(RELEASES, tree.read(RELEASES).replace("8.3", "9.0"));
    };
    let (tree, never_patched) = (MadeUp::bazel("8.3"), MadeUp::bazel("8.3"));
    tree.install().unwrap();
    work(&tree);
    work(&never_patched);
    tree.undo().unwrap();
    tree.assert_is(&never_patched.snapshot());
}

#[test]
fn an_edit_to_our_file_stops_both_directions() {
    let tree = MadeUp::bazel("8.3");
    tree.install().unwrap();
    tree.write(&ours("expression_bson_hash.cpp"), "improved");
    for operation in [MadeUp::undo, MadeUp::install] {
        tree.assert_refuses(operation, "expression_bson_hash.cpp was edited");
    }
}

#[test]
fn a_dependency_that_was_moved_is_not_left_dangling() {
    let tree = MadeUp::bazel("8.3");
    tree.install().unwrap();
    tree.write(
        MONGOS_BUILD,
        format!("library(name = 'mongos_initializers', deps = ['a', {LABEL}])"),
    );
    assert_eq!(tree.install().unwrap(), []);
    tree.assert_refuses(MadeUp::undo, "take it out by hand");
}

#[test]
fn a_damaged_manifest_deletes_nothing() {
    let tree = MadeUp::scons("8.0");
    tree.install().unwrap();
    let manifest = tree.read(&ours("installed.json"));
    for damaged in [&manifest[..20], &manifest.replace("\"build.py\"", "\"../../server.py\"")] {
        tree.write(&ours("installed.json"), damaged);
        tree.assert_refuses(MadeUp::undo, "move its folder away");
    }
}
