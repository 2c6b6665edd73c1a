//! Indexes that are still being built. Each kind of server and role has its own way to tell.

use bson::doc;

use crate::access::{PASSWORD, as_user, make_root};
use crate::collections::{create_time_series, measurement};
use crate::support::*;

/// Checks that an index is a difference while the target builds it, and only then.
fn check_build(case: &Case, target_uri: &str, collection: &str) {
    const PAUSE: &str = "hangAfterStartingIndexBuild";
    let create = |side: &Place| {
        let index = doc! { "name": "i", "key": { "sensor": 1 } };
        side.run(doc! { "createIndexes": collection, "indexes": [index] });
    };
    let pause = |mode| case.target.admin(doc! { "configureFailPoint": PAUSE, "mode": mode });
    create(&case.source);
    pause("alwaysOn");
    let outcome = std::thread::scope(|scope| {
        scope.spawn(|| create(&case.target));
        case.target
            .admin(doc! { "waitForFailPoint": PAUSE, "timesEntered": 1, "maxTimeMS": 60_000 });
        let outcome = verify(&case.source.uri, target_uri, &[]);
        pause("off");
        outcome
    });
    outcome.expect(&[format!("{collection} index i")]).says("incomplete");
    verify(&case.source.uri, target_uri, &[]).is_same();
}

#[test]
fn a_replica_set_lists_its_builds() {
    let set = stock().replica_set(1).unwrap();
    let case = Case::between(&OLD, &set, "set_building").filled(10);
    check_build(&case, &case.target.uri, "c");
}

#[test]
fn a_role_that_cannot_read_the_catalog_asks_the_planner() {
    let (server, name) = (stock().args(["--auth"]).standalone().unwrap(), "role_building");
    let root = make_root(&server.uri());
    let case = Case { source: Place::new(&OLD, name), target: Place::at(&root, name) };
    case.both(|side| {
        create_time_series(side);
        side.insert("series", (0..10).map(|n| measurement(n, n)));
    });
    // This role does not cover a time series' buckets.
    let actions = ["find", "listCollections", "listIndexes", "collStats"];
    let privilege = doc! { "resource": { "db": "", "collection": "" }, "actions": &actions[..] };
    case.target.admin(doc! { "createRole": "least", "privileges": [privilege], "roles": [] });
    case.target.admin(doc! { "createUser": "least", "pwd": PASSWORD, "roles": ["least"] });
    check_build(&case, &Place::at(&as_user(&server.uri(), "least"), name).uri, "series");
}
