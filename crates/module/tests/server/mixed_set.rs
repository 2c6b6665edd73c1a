//! A replica set in which only the primary has the module survives whatever a client sends.

use bson::{Document, doc};
use bsonhash_testbed::{Build, Deployment, Node, Setup};
use mongodb::sync::{Client, Database};

fn hash_of_root() -> Document {
    doc! {"$bsonHash": {"input": "$$ROOT", "algorithm": "fnv1a_64"}}
}

/// Commands that try to get the operator into the catalogue, the oplog or the cluster's settings.
/// Each may fail or succeed: what counts is how the members fare afterwards.
fn attempts() -> Vec<(&'static str, Document)> {
    let filter = doc! {"$expr": {"$ne": [hash_of_root(), null]}};
    let pipeline = vec![doc! {"$addFields": {"hash": hash_of_root()}}];
    let then = |stage: Document| [pipeline.clone(), vec![stage]].concat();
    let definitions = [
        doc! {"create": "checked", "validator": &filter},
        doc! {"create": "unchecked", "validator": &filter, "validationLevel": "off"},
        doc! {"create": "warned", "validator": &filter, "validationAction": "warn"},
        doc! {"collMod": "data", "validator": &filter},
        doc! {"create": "hashes", "viewOn": "data", "pipeline": &pipeline},
        doc! {"collMod": "view", "viewOn": "data", "pipeline": &pipeline},
    ];
    let as_operation = |command: &Document| doc! {"op": "c", "ns": "test.$cmd", "o": command};
    let nested = |operation| doc! {"op": "c", "ns": "admin.$cmd", "o": {"applyOps": [operation]}};
    let one = doc! {"_id": 1, "$expr": filter.get("$expr")};
    let update = doc! {"op": "u", "ns": "test.data", "o2": &one, "o": {"_id": 1, "replaced": true}};
    let delete = doc! {"op": "d", "ns": "test.data", "o": {"_id": 2, "$expr": filter.get("$expr")}};
    let operations = definitions.iter().map(as_operation);
    let operations = operations.clone().chain(operations.map(nested)).chain([update, delete]);
    let mut admin: Vec<_> = operations.map(|operation| doc! {"applyOps": [operation]}).collect();
    admin.extend([
        doc! {
            "applyOps": [{"op": "i", "ns": "test.data", "o": {"_id": 100}}],
            "preCondition": [{"ns": "test.data", "q": &one, "res": {"_id": 1}}],
        },
        doc! {
            "applyOps": [{"op": "i", "ns": "test.data", "o": {"_id": 101}}],
            "preCondition": [{"ns": "test.data", "q": {"_id": 1}, "res": &filter}],
        },
        doc! {
            "setQuerySettings": {"find": "data", "filter": &filter, "$db": "test"},
            "settings": {"queryFramework": "classic"},
        },
    ]);

    let index = |option: Document| {
        let mut index = doc! {"key": {"$**": 1}, "name": "odd"};
        index.extend(option);
        doc! {"createIndexes": "data", "indexes": [index]}
    };
    let others = [
        index(doc! {"partialFilterExpression": &filter}),
        index(doc! {"wildcardProjection": {"hash": hash_of_root()}}),
        doc! {"update": "data", "updates": [{"q": &filter, "u": &pipeline, "multi": true}]},
        doc! {"update": "data", "updates": [{"q": {"_id": 200}, "u": &pipeline, "upsert": true}]},
        doc! {"findAndModify": "data", "query": &filter, "update": &pipeline},
        doc! {"delete": "data", "deletes": [{"q": &filter, "limit": 1}]},
        doc! {"aggregate": "data", "pipeline": then(doc! {"$out": "out"}), "cursor": {}},
        doc! {
            "aggregate": "data", "cursor": {},
            "pipeline": then(doc! {"$merge": {"into": "out", "whenMatched": &pipeline}}),
        },
    ];
    let on_test = definitions.into_iter().chain(others).map(|command| ("test", command));
    on_test.chain(admin.into_iter().map(|command| ("admin", command))).collect()
}

/// A write that both members have in their journals.
fn write_everywhere(database: &Database, id: &str) {
    let concern = doc! {"w": 2, "j": true, "wtimeout": 120_000};
    let insert = doc! {"insert": "marks", "documents": [{"_id": id}], "writeConcern": concern};
    let reply = database.run_command(insert).run().unwrap();
    assert!(
        !reply.contains_key("writeConcernError") && reply.get_i32("n").unwrap() == 1,
        "{reply}"
    );
}

fn contents(node: &Node) -> Document {
    let database = node.client().unwrap().database("test");
    let hashes = database.run_command(doc! {"dbHash": 1}).run().unwrap();
    let catalogue = database.run_command(doc! {"listCollections": 1}).run().unwrap();
    assert!(!catalogue.to_string().contains("$bsonHash"), "{catalogue}");
    hashes.get_document("collections").unwrap().clone()
}

fn assert_members_agree(set: &Deployment, primary: &Client, step: &str) {
    set.wait_until_healthy().unwrap_or_else(|e| panic!("{step}: {e}\n{}", set.nodes[1].log_tail()));
    write_everywhere(&primary.database("test"), step);
    assert_eq!(contents(&set.nodes[0]), contents(&set.nodes[1]), "after {step}");
}

crate::on_each_series!(members_without_the_module_survive);
fn members_without_the_module_survive(build: &Build) {
    let stock = Setup::new(build);
    let mut set = Deployment::replica_set(&[stock.clone().with_operator(), stock.clone()]).unwrap();
    let client = set.nodes[0].client().unwrap();
    let database = client.database("test");
    database.collection("data").insert_many((0..10).map(|id| doc! {"_id": id})).run().unwrap();
    database.run_command(doc! {"create": "view", "viewOn": "data", "pipeline": []}).run().unwrap();

    for (name, command) in attempts() {
        let outcome = client.database(name).run_command(command.clone()).run();
        println!("{command}: {outcome:?}");
    }
    let out = database.collection::<Document>("out");
    let hashed = out.count_documents(doc! {"hash": {"$type": 5}}).run().unwrap();
    assert!(hashed > 0, "the primary has the operator");
    assert_members_agree(&set, &client, "replication");

    set.nodes[1].restart(&stock).unwrap();
    assert_members_agree(&set, &client, "the secondary's crash recovery");

    set.nodes[1].kill().unwrap();
    set.nodes[1].erase_data().unwrap();
    set.nodes[1].restart(&stock).unwrap();
    assert_members_agree(&set, &client, "initial sync");

    set.nodes[0].restart(&stock).unwrap();
    set.elect(0).unwrap();
    let client = set.nodes[0].client().unwrap();
    assert_members_agree(&set, &client, "the primary's crash recovery without the module");
    let later_view = doc! {"create": "later", "viewOn": "view", "pipeline": []};
    client.database("test").run_command(later_view).run().unwrap();
}
