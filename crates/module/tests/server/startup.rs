//! The module loads where it can vouch for the build, and otherwise lets the server start.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use bson::doc;
use bsonhash_module::{MODULE, Preload, Verdict, install};
use bsonhash_testbed::{Build, Deployment, STANDARD_VERSION, Setup, scratch_folder};

fn verdict(program: &Path) -> Verdict {
    let (module, program) = (&install().unwrap(), program.as_os_str());
    Preload { module, program, allowed_series: None }.check().unwrap()
}

fn has_operator(server: &Deployment) -> bool {
    let collection = server.client().unwrap().database("test").collection("any");
    collection.insert_one(doc! {}).run().unwrap();
    let hash = doc! {"$bsonHash": {"input": "$$ROOT", "algorithm": "fnv1a_64"}};
    collection.aggregate([doc! {"$project": {"hash": hash}}]).run().is_ok()
}

fn lines_from_module(server: &Deployment) -> Vec<String> {
    let log = server.nodes[0].log();
    log.lines().filter(|line| line.starts_with("bsonhash:")).map(str::to_owned).collect()
}

fn assert_starts_without_operator(build: &Build, reason: &str) {
    let server = Setup::new(build).with_operator().standalone().unwrap();
    assert!(!has_operator(&server));
    let Verdict::NotLoaded(said) = verdict(&build.mongod()) else { panic!("it would load") };
    assert!(said.contains(reason), "{said}");
    assert_eq!(lines_from_module(&server), [format!("bsonhash: not loaded: {said}")]);
}

/// The shape of the server's classes changes within a series too.
#[test]
fn older_patch_releases_get_the_operator() {
    for version in ["4.2.6", "5.0.0", "6.0.0", "6.0.12"] {
        let Some(build) = Build::version_for_test(version) else { return };
        assert!(matches!(verdict(&build.mongos()), Verdict::Ready(_)), "{version}");
        assert!(
            has_operator(&Setup::new(&build).with_operator().standalone().unwrap()),
            "{version}"
        );
    }
}

#[test]
fn an_untested_series_gets_the_operator_only_if_it_is_named() {
    let Some(build) = Build::version_for_test("5.3.2") else { return };
    assert_starts_without_operator(&build, "set BSONHASH_ALLOW_SERIES=5.3");
    for (allowed, is_loaded) in [("5.2", false), ("5.3", true)] {
        let setup = Setup::new(&build).with_operator().env("BSONHASH_ALLOW_SERIES", allowed);
        assert_eq!(has_operator(&setup.standalone().unwrap()), is_loaded);
    }
}

/// A copy of a real server with `change` made to its bytes, as a new package might differ.
fn with_altered_server(change: impl FnOnce(&mut [u8]), check: impl FnOnce(&Build)) {
    let Some(build) = Build::version_for_test(STANDARD_VERSION) else { return };
    let (folder, mongod) = (scratch_folder().unwrap(), build.mongod());
    let mut bytes = fs::read(&mongod).unwrap();
    change(&mut bytes);
    let (staged, copy) = (folder.path().join("staged"), folder.path().join("bin/mongod"));
    fs::create_dir(folder.path().join("bin")).unwrap();
    symlink(mongod.parent().unwrap().join("../lib"), folder.path().join("lib")).unwrap();
    // Another test's fork could inherit our handle, and a file open for writing cannot be run.
    fs::write(&staged, bytes).unwrap();
    assert!(Command::new("cp").args([&staged, &copy]).status().unwrap().success());
    fs::set_permissions(&copy, fs::Permissions::from_mode(0o755)).unwrap();
    check(&Build::at(&copy).unwrap());
}

fn hide_symbol(name: &str) -> impl FnOnce(&mut [u8]) {
    move |bytes| {
        let at = memchr::memmem::find(bytes, name.as_bytes()).expect("the server exports it");
        bytes[at + 2] = b'?';
    }
}

#[test]
fn a_build_that_lacks_a_symbol_starts_without_the_operator() {
    let name = "_ZN5mongo5ValueC1ERKNS_11BSONElementE";
    with_altered_server(hide_symbol(name), |build| assert_starts_without_operator(build, name));
}

#[test]
fn a_build_whose_views_cannot_be_guarded_starts_without_the_operator() {
    let hide = hide_symbol(
        "_ZN5mongo20view_catalog_helpers16validatePipelineEPNS_16OperationContextERKNS_14ViewDefinitionE\0",
    );
    with_altered_server(hide, |build| {
        assert_starts_without_operator(build, "validators and views")
    });
}

/// The module takes the order of StringData's words from this constant, and without it is wrong
/// about 8.0, so its self-test crashes.
#[test]
fn a_build_with_another_layout_starts_without_the_operator() {
    let hide = hide_symbol("_ZN5mongo8Document16metaFieldSortKeyE");
    with_altered_server(hide, |build| assert_starts_without_operator(build, "self-test failed"));
}

#[test]
fn two_copies_of_the_module_load_once() {
    let folder = scratch_folder().unwrap();
    let copy = folder.path().join("copy.so");
    fs::write(&copy, MODULE).unwrap();
    let both = format!("{}:{}", install().unwrap().display(), copy.display());
    let server =
        Setup::new(&Build::standard().unwrap()).env("LD_PRELOAD", both).standalone().unwrap();
    assert!(has_operator(&server));
    assert_eq!(lines_from_module(&server).len(), 1);
}

#[test]
fn a_server_outlives_the_reader_of_its_standard_error() {
    let (_, unread) = std::io::pipe().unwrap();
    let mut server = Command::new(Build::standard().unwrap().mongod());
    server.arg("--version").env("LD_PRELOAD", install().unwrap()).stderr(unread);
    assert!(server.output().unwrap().status.success());
}

#[test]
fn other_programs_pass_through() {
    let mut shell = Command::new("sh");
    shell.args(["-c", "echo through; exit 7"]).env("LD_PRELOAD", install().unwrap());
    let output = shell.output().unwrap();
    assert_eq!(
        (output.status.code(), &*output.stdout, &*output.stderr),
        (Some(7), &b"through\n"[..], &b""[..])
    );
    assert!(
        matches!(verdict(Path::new("true")), Verdict::NotLoaded(why) if why.contains("not a mongod"))
    );
}
