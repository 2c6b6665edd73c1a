//! The members of each shard of a cluster.

use bson::{doc, rawdoc};

use super::*;
use crate::access::{PASSWORD, as_user, make_root};

#[test]
fn each_shard_is_compared_within_itself() {
    let guarded = loaded().with_key_file().unwrap();
    let mut cluster = Deployment::sharded(&guarded, &vec![vec![guarded.clone(); 2]; 2]).unwrap();
    let shop = Place::at(&make_root(&cluster.uri()), "shop");
    shop.admin(doc! { "enableSharding": "shop", "primaryShard": "shard0" });
    shop.admin(doc! { "shardCollection": "shop.c", "key": { "_id": 1 } });
    shop.admin(doc! { "split": "shop.c", "middle": { "_id": 100 } });
    shop.admin(doc! { "moveChunk": "shop.c", "find": { "_id": 100 }, "to": "shard1" });
    shop.insert("c", numbered(200));
    // An orphan is replicated like any other document.
    Place::at(&cluster.shards[1].nodes[0].uri(), "shop").insert("c", [rawdoc! { "_id": 1 }]);

    let user = |roles: &[&str]| doc! { "createUser": "checker", "pwd": PASSWORD, "roles": roles };
    shop.admin(user(&["clusterMonitor"]));
    let uri = as_user(&cluster.uri(), "checker").replace("/?", "/shop?");
    members(&uri, &[]).exits(2).says("must also exist on each shard").never_says(PASSWORD);
    for shard in &cluster.shards {
        let roles = ["readAnyDatabase", "clusterMonitor", "directShardOperations"];
        Place::at(&shard.nodes[0].uri(), "admin").admin(user(&roles));
    }
    let outcome = members(&uri, &["--range-size=30"]);
    expect(&outcome, &[]);
    let counts = [0, 1].map(|shard| {
        let collection = &outcome.report["replica_sets"][shard]["collections"][0];
        collection["documents"][cluster.shards[shard].nodes[1].address()].as_u64()
    });
    assert_eq!(counts, [Some(100), Some(101)]);

    tamper(&mut cluster.shards[1], 1, "shop", |shop| shop.set("c", 150, doc! { "n": 0 }));
    let outcome = members(&uri, &[]);
    expect(&outcome, &["c changed 150"]);
    assert_eq!(outcome.differences[0]["replica_set"], "shard1");
    assert!(text(&uri, &[]).contains("shard1"));

    cluster.shards[1].nodes.iter_mut().for_each(|node| node.kill().unwrap());
    let outcome = members(&format!("{uri}&serverSelectionTimeoutMS=1000"), &[]);
    let states = [0, 1].map(|shard| &outcome.exits(2).report["replica_sets"][shard]["state"]);
    assert_eq!(states, ["same", "unchecked"]);

    // The second shard leaves the cluster's list, and comes back while the first is being checked.
    let shards = shop.client.database("config").collection::<Document>("shards");
    let entry = shards.find_one(doc! { "_id": "shard1" }).run().unwrap().unwrap();
    shards.delete_one(doc! { "_id": "shard1" }).run().unwrap();
    let first = Place::at(&cluster.shards[0].nodes[0].uri(), "shop");
    first.run(doc! { "profile": 2 });
    std::thread::scope(|scope| {
        let check = scope.spawn(|| members(&uri, &["--rate-limit=30"]));
        first.wait_for_a_read_of("c");
        shards.insert_one(entry).run().unwrap();
        check.join().unwrap().exits(3).says("shard shard1 was added during the run");
    });
}
