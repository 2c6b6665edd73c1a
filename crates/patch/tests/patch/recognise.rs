use bsonhash_patch::{BuildSystem, Tree};

use crate::made_up::{MONGOD_BUILD, MadeUp, RELEASES};

fn with_enum(enumerators: &str) -> MadeUp {
    let tree = MadeUp::scons("0.0");
    tree.remove(RELEASES);
    tree.write("src/mongo/db/server_options.h", format!("enum Fruit {{ {enumerators} }};"));
    tree
}

fn recognise(tree: &MadeUp) -> (String, BuildSystem) {
    let tree = Tree::recognise(tree.root()).unwrap();
    (tree.series().to_string(), tree.build_system())
}

#[test]
fn old_series_come_from_the_newest_enumerator() {
    for (enumerators, series) in [
        ("kFullyUpgradedTo42, kUpgradingTo44, kVersionless", "4.2"),
        ("kFullyUpgradedTo44=1,kFullyUpgradedTo42", "4.4"),
        ("kVersion47, kVersion50, kVersion49", "5.0"),
    ] {
        assert_eq!(recognise(&with_enum(enumerators)), (series.into(), BuildSystem::SCons));
    }
}

#[test]
fn newer_series_come_from_the_release_list() {
    for series in ["6.0", "7.0", "7.1", "8.0"] {
        assert_eq!(recognise(&MadeUp::scons(series)), (series.into(), BuildSystem::SCons));
    }
    let tree = MadeUp::bazel("0.0");
    tree.write(RELEASES, "\u{feff}featureCompatibilityVersions:\r\n  - \"8.3\" # not 9.0\r\n");
    assert_eq!(recognise(&tree), ("8.3".into(), BuildSystem::Bazel));
}

#[test]
fn a_tree_with_both_build_systems_belongs_to_the_one_that_links_mongod() {
    let tree = MadeUp::bazel("8.0");
    tree.write("SConstruct", "");
    assert_eq!(recognise(&tree).1, BuildSystem::Bazel);
    tree.write(MONGOD_BUILD, "library(name = 'mongod_initializers')  # name = 'mongod'");
    assert_eq!(recognise(&tree).1, BuildSystem::SCons);
}

#[test]
fn other_series_are_refused() {
    with_enum("kFullyUpgradedTo40").assert_refuses(MadeUp::install, "is MongoDB 4.0");
    for series in ["5.3", "8.4", "9.0", "10.0"] {
        MadeUp::bazel(series).assert_refuses(MadeUp::install, &format!("is MongoDB {series},"));
    }
}

#[test]
fn a_tree_that_does_not_say_its_series_is_refused() {
    with_enum("kApple").assert_refuses(MadeUp::install, "cannot tell the MongoDB series");
    for list in ["", "{[", "featureCompatibilityVersions: ['8.0', 'next']"] {
        let tree = MadeUp::scons("8.0");
        tree.write(RELEASES, list);
        tree.assert_refuses(MadeUp::install, "cannot tell the MongoDB series");
    }
}

#[test]
fn other_folders_are_refused() {
    MadeUp::without_build_system("8.0").assert_refuses(MadeUp::install, "cannot tell how");
    let other_project = MadeUp::empty();
    other_project.write("SConstruct", "");
    for operation in [MadeUp::install, MadeUp::undo] {
        other_project.assert_refuses(operation, "not the top of a MongoDB source tree");
    }
}
