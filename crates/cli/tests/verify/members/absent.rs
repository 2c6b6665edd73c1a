//! Members that cannot be seen or compared, which is never "same".

use bson::doc;

use super::*;

#[test]
fn what_has_no_other_member_is_not_the_same() {
    members(&OLD.uri(), &[]).exits(2).says("is not a member of a replica set");
    let alone = Place::new(&SET, "one_member");
    alone.insert("c", numbered(1));
    members(&alone.uri, &[]).exits(2).says("only one member");
    members(&SET.uri().replace("=set", "=other"), &[]).exits(2).says("replicaSet is other");
    members("dump/shop", &[]).exits(2).says("mongodb://");
}

#[test]
fn members_that_are_unlisted_behind_or_delayed_are_unchecked() {
    let set = loaded().with_key_file().unwrap().replica_set(3).unwrap();
    configure(&set, 2, doc! { "hidden": true, "priority": 0, "votes": 0 });
    let admin = Place::at(&set.nodes[0].uri(), "admin");
    let shop = Place::at(&set.nodes[0].uri(), "shop");
    let on_all = doc! { "w": 3 };
    let privilege = doc! { "resource": { "cluster": true }, "actions": ["replSetGetConfig"] };
    admin.run(doc! { "createRole": "lister", "privileges": [privilege], "roles": [] });
    let log_in = |name: &str, roles: &[&str]| {
        admin.run(
            doc! { "createUser": name, "pwd": "hunter2", "roles": roles, "writeConcern": &on_all },
        );
        set.uri().replace("//", &format!("//{name}:hunter2@"))
    };
    let reader = log_in("reader", &["readAnyDatabase"]);
    let checker = log_in("checker", &["readAnyDatabase", "lister"]);
    shop.insert("c", numbered(10));
    crate::collections::create_time_series(&shop);
    shop.insert("series", [crate::collections::measurement(0, 0)]);

    let outcome = members(&checker, &["-v"]);
    expect(outcome.never_says("hunter2").says("aggregate"), &[]);
    let outcome = members(&reader, &[]);
    outcome.exits(2).says("cannot list hidden members").says("replSetGetConfig");
    assert_eq!(collection(&outcome, "shop.c")["documents"].as_object().unwrap().len(), 2);
    let wrong = checker.replace("hunter2", "hunter3");
    members(&wrong, &[]).exits(2).says("authentication failed").never_says("hunter3");

    let hidden = Place::at(&set.nodes[2].uri(), "admin");
    hidden.admin(doc! { "configureFailPoint": "rsSyncApplyStop", "mode": "alwaysOn" });
    // The member may still apply the batch that it was waiting for.
    wait_for("the member to fall behind", || {
        shop.collection("c").insert_one(doc! {}).run()?;
        let outcome = members(&checker, &["--stall-timeout=2"]);
        anyhow::ensure!(outcome.code != 0);
        outcome.exits(2).says("did not catch up within 2 s");
        assert!(member(&outcome, &set.nodes[2])["unchecked"].is_string());
        assert_eq!(collection(&outcome, "shop.c")["documents"].as_object().unwrap().len(), 2);
        Ok(())
    })
    .unwrap();
    hidden.admin(doc! { "configureFailPoint": "rsSyncApplyStop", "mode": "off" });

    configure(&set, 2, doc! { "secondaryDelaySecs": 3600 });
    members(&checker, &[]).exits(2).says("delayed by 3600 s");
}

#[test]
fn a_member_that_stops_answering_midway_does_not_hold_up_the_others() {
    let set = loaded().replica_set(3).unwrap();
    let shop = Place::new(&set, "shop");
    shop.insert("c", numbered(300));
    let silent = Place::at(&set.nodes[2].uri(), "admin");
    // Opening the collection takes one aggregation, and the first two pieces one or two each.
    let hang = doc! { "failCommands": ["aggregate"], "blockConnection": true, "blockTimeMS": 5000 };
    silent.admin(doc! { "configureFailPoint": "failCommand", "mode": { "skip": 4 }, "data": hang });
    let outcome = members(&shop.uri, &["--range-size=50", "--workers=1", "--stall-timeout=1"]);
    outcome.exits(2).says("no answer to aggregate on shop.c");
    let documents = &collection(&outcome, "shop.c")["documents"];
    let read = [0, 1, 2].map(|id| documents[set.nodes[id].address()].as_u64().unwrap());
    assert!(read[..2] == [300; 2] && read[2] < 300, "{read:?}");
    silent.admin(doc! { "configureFailPoint": "failCommand", "mode": "off" });

    // The same server as an arbiter is left out.
    shop.admin(doc! { "setDefaultRWConcern": 1, "defaultWriteConcern": { "w": 1 } });
    reconfigure(&set, |members| drop(members.pop()));
    let arbiter = doc! { "_id": 3, "host": set.nodes[2].address(), "arbiterOnly": true };
    reconfigure(&set, |members| members.push(arbiter.clone().into()));
    let outcome = members(&shop.uri, &[]);
    expect(&outcome, &[]);
    assert_eq!(outcome.report["replica_sets"][0]["members"].as_array().unwrap().len(), 2);
}
