use std::ffi::OsStr;
use std::os::unix::fs::{MetadataExt, symlink};
use std::process::Command;

use bson::doc;
use bsonhash_testbed::{Build, Setup, scratch_folder};

use crate::{command, run};

#[test]
fn the_command_becomes_a_server_that_has_the_operator() {
    let folder = scratch_folder().unwrap();
    let (script, modules) = (folder.path().join("mongod"), folder.path().join("modules"));
    symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/through_exec.sh"), &script).unwrap();
    let mongod = Build::standard().unwrap().mongod();
    let setup = Setup::new(&Build::at(&script).unwrap())
        .env("COMMAND", command().get_program())
        .env("SERVER", &mongod)
        .env("BSONHASH_MODULE_DIR", &modules);
    let mut server = setup.standalone().unwrap();

    let database = server.client().unwrap().database("test");
    let status = database.run_command(doc! {"serverStatus": 1}).run().unwrap();
    assert_eq!(status.get_i64("pid").unwrap(), i64::from(server.nodes[0].pid()));
    let stored = doc! {"_id": 1};
    database.collection("any").insert_one(stored.clone()).run().unwrap();
    let hash = doc! {"$bsonHash": {"input": "$$ROOT", "algorithm": "fnv1a_64"}};
    let collection = database.collection::<bson::Document>("any");
    let row = collection.aggregate([doc! {"$project": {"hash": hash}}]).run().unwrap().next();
    let in_server = hex::encode(row.unwrap().unwrap().get_binary_generic("hash").unwrap());
    assert!(run(&["sum"], &stored.to_vec().unwrap()).stdout.starts_with(&in_server));

    let printed = run(&["module", "--module-dir", modules.to_str().unwrap()], b"").stdout;
    let mapped = std::fs::read_to_string(format!("/proc/{}/maps", server.nodes[0].pid())).unwrap();
    assert!(printed.ends_with(".so\n") && mapped.contains(&printed), "{printed}");
    server.nodes[0].stop().unwrap();
}

#[test]
fn what_cannot_load_the_module_is_refused_before_it_starts() {
    let folder = scratch_folder().unwrap();
    let mark = folder.path().join("started");
    run(&["exec", "--", "touch", mark.to_str().unwrap()], b"").assert_fails_saying("not a mongod");
    assert!(!mark.exists());
    run(&["exec", "--", "no-such-server"], b"").assert_fails_saying("cannot run no-such-server");
}

#[test]
fn a_path_to_keep_is_readable_by_all_and_never_temporary() {
    let folder = scratch_folder().unwrap();
    let mut strict = Command::new("sh");
    strict.args(["-c", "umask 077 && exec \"$0\" module --module-dir new/modules"]);
    assert!(
        strict.arg(command().get_program()).current_dir(&folder).output().unwrap().status.success()
    );
    assert_eq!(folder.path().join("new").metadata().unwrap().mode() & 0o777, 0o755);

    let homeless = |arguments: &[&OsStr]| {
        let mut command = command();
        command.args(arguments).env("XDG_CACHE_HOME", "/dev/null").env("TMPDIR", folder.path());
        command.output().unwrap().status.code()
    };
    assert_eq!(homeless(&["module".as_ref()]), Some(2));
    assert_eq!(
        homeless(&["doctor".as_ref(), Build::standard().unwrap().mongod().as_ref()]),
        Some(0)
    );
}

#[test]
fn an_untested_series_is_refused_unless_it_is_allowed() {
    let Some(build) = Build::version_for_test("5.3.2") else { return };
    let mongod = build.mongod().display().to_string();
    let refused = run(&["exec", "--", &mongod, "--version"], b"");
    refused.assert_fails_saying("mongod 5.3.2 is of an untested series");
    assert_eq!(refused.stdout, "");
    let allowed = run(&["exec", "--allow-series", "5.3", "--", &mongod, "--version"], b"");
    assert!(allowed.status == 0 && allowed.stdout.contains("db version v5.3.2"));
}
