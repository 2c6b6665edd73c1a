//! Members that were changed while they ran as standalones.

use bson::{doc, rawdoc};
use serde_json::json;

use super::*;
use crate::collections::{create_time_series, create_variety, measurement};

#[test]
fn a_hidden_member_that_was_changed_is_the_odd_one_out() {
    let mut set = Deployment::replica_set(&[loaded(), stock(), loaded()]).unwrap();
    configure(&set, 2, doc! { "hidden": true, "priority": 0 });
    let (uri, shop) = (set.uri(), Place::new(&set, "shop"));
    shop.insert("orders", numbered(200));
    shop.insert("lost", numbered(1));
    shop.run(doc! { "create": "log", "capped": true, "size": 100_000 });
    shop.insert("log", numbered(3));
    create_time_series(&shop);
    shop.insert("series", (0..100).map(|n| measurement(n, n)));
    create_variety(&Place::new(&set, "variety"));
    for way in EVERY_WAY {
        expect(&members(&uri, way), &[]);
    }

    let hidden = Place::at(&set.nodes[2].uri(), "shop");
    let ranges = ["--include=shop.orders", "--range-size=50"];
    let operations = hidden.profile(|| expect(&members(&uri, &ranges), &[]));
    assert_eq!(total(&operations, "docsExamined"), 200, "each member is read once");
    let outcome = members(&set.nodes[1].uri(), &[]);
    assert_eq!(member(&outcome, &set.nodes[2])["role"], "hidden");
    assert_eq!(member(&outcome, &set.nodes[2])["version"], bsonhash_testbed::STANDARD_VERSION);
    assert_eq!(member(&outcome, &set.nodes[2])["hashed_in_client"], json!([]));
    assert_ne!(member(&outcome, &set.nodes[1])["hashed_in_client"], json!([]));
    assert_eq!(collection(&outcome, "shop.orders")["proved_by"], "cluster_time");
    assert_eq!(outcome.report["bsonhash_version"], env!("CARGO_PKG_VERSION"));
    assert!(outcome.report["began"].as_str().unwrap() <= outcome.report["ended"].as_str().unwrap());
    members(&uri, &["--include=shop.typo"]).exits(2).says("shop.typo matches no");

    tamper(&mut set, 2, "shop", |shop| {
        shop.set("orders", 5, doc! { "n": 5_i64 });
        shop.delete("orders", 150);
        shop.insert("orders", [rawdoc! { "_id": 777 }]);
        shop.run(
            doc! { "createIndexes": "orders", "indexes": [{ "key": { "n": 1 }, "name": "n" }] },
        );
        shop.run(doc! { "collMod": "orders", "validationLevel": "moderate" });
        shop.run(doc! { "drop": "lost" });
        shop.delete("log", 0);
        shop.insert("log", numbered(1));
        // This leaves a document that the index on `_id` lacks.
        shop.admin(doc! { "configureFailPoint": "skipIndexNewRecords", "mode": "alwaysOn" });
        shop.insert("orders", [rawdoc! { "_id": 888 }]);
        shop.admin(doc! { "configureFailPoint": "skipIndexNewRecords", "mode": "off" });
    });
    let expected = [
        "log document order",
        "lost collection",
        "orders changed 5",
        "orders extra 777",
        "orders extra 888",
        "orders index n",
        "orders missing 150",
        "orders option validationLevel",
    ];
    for way in EVERY_WAY {
        let outcome = members(&uri, way);
        expect(&outcome, &expected);
        for line in &outcome.differences {
            assert_eq!(line["target_members"], json!([set.nodes[2].address()]));
            assert_eq!(line["majority"], true);
        }
        let changed = outcome.differences.iter().find(|line| line["kind"] == "changed").unwrap();
        let field = json!({ "path": "n", "change": "type", "source": "int", "target": "long" });
        assert_eq!(changed["fields"], json!([field]));
        let odd = [0, 1, 2].map(|id| member(&outcome, &set.nodes[id])["odd_one_out"] == true);
        assert_eq!(odd, [false, false, true]);
    }
    let lenient = [
        "--include=shop.orders",
        "--ignore-field=n",
        "--ignore-metadata=indexes,options",
        r#"--filter={"_id": {"$lt": 100}}"#,
    ];
    expect(&members(&uri, &lenient), &[]);
    let in_ranges = members(&uri, &[&lenient[..], &["--range-size=50"]].concat());
    expect(in_ranges.says("under a filter, it was not searched"), &[]);
    // This limit has the capped collection read live, and its order is then confirmed by rereading.
    let live = members(&uri, &["--include=shop.log", "--rate-limit=8", "--workers=4"]);
    expect(&live, &["log document order"]);
    assert_eq!(collection(&live, "shop.log")["proved_by"], "equal_readings");
    let by_value =
        ["--include=shop.orders", "--ignore-metadata=indexes,options", "--numbers-by-value"];
    expect(
        &members(&uri, &by_value),
        &["orders extra 777", "orders extra 888", "orders missing 150"],
    );
    let report = text(&uri, &[]);
    let odd = format!("The odd one out is {}.", set.nodes[2].address());
    assert!(report.contains(&odd) && report.contains("n was int and is long"));

    // With one member down, the other two are still compared, and neither is a majority.
    set.nodes[1].kill().unwrap();
    let uri = format!("{uri}&serverSelectionTimeoutMS=500");
    let outcome = members(&uri, &["--include=shop.lost"]);
    assert_eq!(outcome.exits(1).differences[0]["majority"], false);
    let outcome = members(&uri, &["--include=shop.orders", "--ignore-field=n"]);
    assert_eq!(outcome.differences.last().unwrap()["ignores_fields"], true);
    assert_eq!(member(&outcome, &set.nodes[2])["odd_one_out"], false);
    assert!(text(&uri, &["--include=shop.lost"]).contains("no majority"));
    let outcome = members(&uri, &["--include=variety.*"]);
    assert!(member(outcome.exits(2), &set.nodes[1])["unchecked"].is_string());
    assert_eq!(collection(&outcome, "variety.plain")["state"], "unchecked");
}
