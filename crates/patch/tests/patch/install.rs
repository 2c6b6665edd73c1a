use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::process::Command;

use bsonhash_patch::{Action, MODULE_FOLDER};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::made_up::{
    LABEL, MONGOD_BUILD, MONGOD_RULES, MONGOS_BUILD, MONGOS_RULES, MadeUp, RELEASES, ours, snapshot,
};

#[test]
fn a_scons_tree_only_gains_our_folder() {
    let tree = MadeUp::scons("7.0");
    let before = tree.snapshot();
    for change in tree.install().unwrap() {
        assert!(change.action == Action::Added && change.path.starts_with(MODULE_FOLDER));
    }
    let mut after = tree.snapshot();
    after.retain(|path, _| !path.starts_with("src/mongo/db/modules"));
    assert!(after == before);

    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let assert_copied = |name: &str, original: &Path| {
        assert_eq!(tree.read(&ours(name)), fs::read_to_string(original).unwrap(), "{name}");
    };
    for name in ["expression_bson_hash.cpp", "SConscript", "build.py"] {
        assert_copied(name, &repository.join("mongo-patch/source").join(name));
    }
    assert_copied("bsonhash.h", &repository.join("include/bsonhash.h"));
    let contents =
        |folder: &Path| snapshot(folder).into_iter().map(|(path, (_, data))| (path, data));
    assert!(contents(&tree.path(&ours("jstests"))).eq(contents(&repository.join("jstests"))));
    assert!(tree.read(&ours("server_series.h")).contains("#define BSONHASH_SERVER_SERIES 700\n"));
    assert!(!tree.path(&ours("BUILD.bazel")).exists());
}

/// Rust's own archives define `sqrt`, `floor` and more, which the linker would give to the server.
#[test]
fn the_archive_replaces_nothing_in_the_server() {
    let tree = MadeUp::scons("8.0");
    tree.install().unwrap();
    let mut nm = Command::new("nm");
    nm.args(["--print-armap", "--extern-only"]).arg(tree.path(&ours("libbsonhash.a")));
    let listing = String::from_utf8(nm.output().unwrap().stdout).unwrap();
    let index: Vec<_> =
        listing.lines().filter_map(|line| Some(line.split_once(" in ")?.0)).collect();
    assert!(index.contains(&"bsonhash_operator_evaluate"), "{listing}");
    assert!(index.iter().all(|symbol| symbol.starts_with("bsonhash_")), "{index:?}");
}

#[test]
fn a_bazel_tree_links_us_into_both_servers() {
    let tree = MadeUp::bazel("8.3");
    tree.install().unwrap();
    let mongod = MONGOD_RULES.replace("deps = [\n", &format!("deps = [{LABEL}] + [\n"));
    assert_eq!(tree.read(MONGOD_BUILD), mongod);
    let mongos = MONGOS_RULES.replace("PEARS", &format!("[{LABEL}] + PEARS"));
    assert_eq!(tree.read(MONGOS_BUILD), mongos);
    assert!(tree.read(&ours("BUILD.bazel")).contains("name = \"expression_bson_hash\""));
    assert!(tree.read(&ours("server_series.h")).contains("#define BSONHASH_SERVER_SERIES 803\n"));
    assert!(!tree.path(&ours("build.py")).exists());
}

#[test]
fn a_second_run_touches_nothing() {
    for tree in [MadeUp::scons("6.0"), MadeUp::bazel("8.3")] {
        tree.install().unwrap();
        let inode = || fs::metadata(tree.path(&ours("libbsonhash.a"))).unwrap().ino();
        let (once, first_inode) = (tree.snapshot(), inode());
        assert_eq!(tree.install().unwrap(), []);
        tree.assert_is(&once);
        assert_eq!(inode(), first_inode);
    }
}

#[test]
fn an_earlier_release_is_upgraded() {
    let tree = MadeUp::scons("8.0");
    tree.install().unwrap();
    let fresh = tree.snapshot();

    let mut manifest: Value = serde_json::from_str(&tree.read(&ours("installed.json"))).unwrap();
    for name in ["expression_bson_hash.cpp", "jstests/since_dropped.js"] {
        tree.write(&ours(name), "earlier");
        manifest["files"][name] = hex::encode(Sha256::digest("earlier")).into();
    }
    tree.remove(&ours("build.py"));
    manifest["files"].as_object_mut().unwrap().remove("build.py");
    tree.write(&ours("installed.json"), manifest.to_string());

    tree.install().unwrap();
    tree.assert_is(&fresh);
}

#[test]
fn it_follows_a_checkout_to_another_series_and_build_system() {
    let (tree, direct) = (MadeUp::scons("7.0"), MadeUp::bazel("8.3"));
    tree.install().unwrap();
    tree.remove("SConstruct");
    for path in [RELEASES, MONGOD_BUILD, MONGOS_BUILD] {
        tree.write(path, direct.read(path));
    }
    tree.install().unwrap();
    direct.install().unwrap();
    tree.assert_is(&direct.snapshot());
}

#[test]
fn an_install_that_was_killed_before_its_manifest_is_completed() {
    let tree = MadeUp::bazel("8.3");
    tree.install().unwrap();
    tree.remove(&ours("installed.json"));
    tree.write(MONGOS_BUILD, MONGOS_RULES);
    tree.assert_refuses(MadeUp::undo, "it is missing");

    tree.install().unwrap();
    for path in [MONGOD_BUILD, MONGOS_BUILD] {
        assert_eq!(tree.read(path).matches(LABEL).count(), 1);
    }
}

#[test]
fn a_missing_place_for_mongos_stops_everything() {
    let tree = MadeUp::bazel("8.3");
    tree.write(MONGOS_BUILD, "library(name = 'mongos_initializers')");
    tree.assert_refuses(MadeUp::install, "no single rule named mongos_initializers");
    tree.remove(MONGOS_BUILD);
    tree.assert_refuses(MadeUp::install, "no single rule named mongos_initializers");
}

#[test]
fn a_users_file_or_link_is_never_overwritten() {
    let tree = MadeUp::scons("8.0");
    tree.write(&ours("SConscript"), "mine");
    tree.assert_refuses(MadeUp::install, "SConscript was edited, or is not from bsonhash");
    tree.remove(&ours("SConscript"));
    symlink("nowhere", tree.path(&ours("SConscript"))).unwrap();
    tree.assert_refuses(MadeUp::install, "SConscript is a link");
}
