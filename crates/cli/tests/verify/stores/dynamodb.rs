//! Items in `dynalite`, against documents as NimoShake would have written them.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use bson::{Bson, Document, RawDocumentBuf, doc};
use bsonhash_testbed::aws::{Dynalite, SECRET_KEY};
use bsonhash_testbed::tools;
use serde_json::{Value, json};

use super::gateway::Gateway;
use super::{DYNAMODB, confined};
use crate::support::{NO_WRITES, Outcome, Place, STOCK, verify_with};

pub static SERVER: LazyLock<Dynalite> = LazyLock::new(|| Dynalite::start().unwrap());

/// A table, and a database of the same name for its copy.
struct Case {
    name: &'static str,
    target: Place,
}

impl Case {
    fn new(name: &'static str, key: &[(&str, &str)], items: Vec<Value>) -> Option<Self> {
        tools::can_install("DynamoDB").then(|| {
            SERVER.fill(name, key, items).unwrap();
            Self { name, target: Place::new(&STOCK, name) }
        })
    }

    /// Items and documents with `k` and `n` from 0 on.
    fn numbered(name: &'static str, count: i32) -> Option<Self> {
        let item = |it: i32| json!({ "k": { "N": it.to_string() }, "n": { "N": it.to_string() } });
        let case = Self::new(name, &[("k", "N")], (0..count).map(item).collect())?;
        case.copy((0..count).map(|it| json!({ "k": f64::from(it), "n": f64::from(it) })));
        Some(case)
    }

    /// Replaces the copy with documents in Extended JSON.
    fn copy(&self, documents: impl IntoIterator<Item = Value>) {
        self.target.collection(self.name).delete_many(doc! {}).run().unwrap();
        let raw = |it| RawDocumentBuf::try_from(Bson::try_from(it).unwrap().as_document().unwrap());
        self.target.insert(self.name, documents.into_iter().map(|it| raw(it).unwrap()));
    }

    fn update(&self, filter: Document, fields: Document) {
        self.target
            .collection(self.name)
            .update_many(filter, doc! { "$set": fields })
            .run()
            .unwrap();
    }

    fn verify_at(&self, address: &str, flags: &[&str]) -> Outcome {
        let include = format!("--include={0}.{0}", self.name);
        verify_with(confined(address), DYNAMODB, &self.target.uri, &[&[&*include], flags].concat())
    }

    fn verify(&self, flags: &[&str]) -> Outcome {
        self.verify_at(SERVER.address(), flags)
    }

    /// Checks that just these were found, as `KIND K` for a numeric key `k`.
    #[track_caller]
    fn expect(&self, outcome: &Outcome, expected: &[(&str, i64)]) {
        let line =
            |(kind, k): &(_, _)| format!(r#"{} {kind} {{"k":{{"$numberLong":"{k}"}}}}"#, self.name);
        outcome.expect(&Vec::from_iter(expected.iter().map(line)));
    }
}

fn binary(base64: &str) -> Value {
    json!({ "$binary": { "base64": base64, "subType": "00" } })
}

fn paths(outcome: &Outcome) -> Vec<&str> {
    let fields =
        outcome.exits(1).differences.iter().flat_map(|it| it["fields"].as_array().unwrap());
    fields.map(|it| it["path"].as_str().unwrap()).collect()
}

#[test]
fn each_conversion_matches_what_nimoshake_writes_and_no_other() {
    let item = json!({
        "_id": { "S": "a" }, "at": { "B": "AQ==" }, "n": { "N": "1.50" }, "i": { "N": "7" },
        "no": { "NULL": true }, "yes": { "BOOL": true }, "s": { "S": "" },
        "ss": { "SS": ["x", "y"] }, "ns": { "NS": ["1", "2"] }, "bs": { "BS": ["AQ==", "Ag=="] },
        "l": { "L": [{ "N": "2" }, { "L": [] }] }, "m": { "M": { "_id": { "S": "b" }, "e": { "M": {} } } },
    });
    let Some(case) = Case::new("conversions", &[("_id", "S"), ("at", "B")], vec![item]) else {
        return;
    };
    let (one, two) = (binary("AQ=="), binary("Ag=="));
    let raw = json!({
        "yes": { "BOOL": true }, "pre_id": { "S": "a" }, "at": { "B": one }, "n": { "N": "1.5" },
        "i": { "N": "7" }, "no": { "NULL": true }, "s": { "S": "" }, "ss": { "SS": ["y", "x"] },
        "ns": { "NS": ["2", "1"] }, "bs": { "BS": [two, one] }, "l": { "L": [{ "N": "2" }, {}] },
        "m": { "M": { "e": {}, "pre_id": { "S": "b" } } },
    });
    let change = json!({
        "yes": true, "pre_id": "a", "at": one, "n": { "$numberDecimal": "1.5" }, "i": 7, "no": true,
        "s": "", "ss": ["y", "x"], "ns": [2, 1], "bs": [two, one], "l": [2, null],
        "m": { "e": null, "pre_id": "b" },
    });
    let mchange = json!({
        "yes": true, "pre_id": "a", "at": one, "n": 1.5, "i": 7.0, "no": null, "s": "",
        "ss": ["y", "x"], "ns": [2.0, 1.0], "bs": [two, one], "l": [2.0, null],
        "m": { "e": null, "_id": "b" },
    });
    let conversions = ["--convert=raw", "--convert=change", "--convert=mchange"];
    for (written, document) in conversions.into_iter().zip([raw, change, mchange]) {
        case.copy([document]);
        for read in conversions {
            case.verify(&[read]).exits(i32::from(read != written));
        }
    }
    case.verify(&[]).is_same().says("conversions.conversions: 0 items by DynamoDB's count");
    case.verify(&["--id-prefix=other"]).exits(1);

    case.update(doc! {}, doc! { "m.e": {}, "l.1": [] });
    case.verify(&[]).is_same();
    case.update(doc! {}, doc! { "m.e": [], "no": [], "i": "7", "more": 1 });
    assert_eq!(paths(&case.verify(&[])), ["i", "m.e", "no", "more"]);
    assert_eq!(paths(&case.verify(&["--ignore-field=m.e", "--ignore-field=more"])), ["i", "no"]);
}

#[test]
fn finds_missing_extra_duplicate_and_changed_documents_without_an_index() {
    let Some(case) = Case::numbered("planted_items", 600) else { return };
    let gateway = Gateway::new(SERVER.address(), |_| None);
    let flags = ["--page-size=50", "--workers=3"];
    case.verify_at(&gateway.address, &flags).is_same();
    assert!(gateway.count(&[r#""Segment":2"#, r#""Limit":50"#, r#""ConsistentRead":true"#]) >= 3);

    case.target.collection(case.name).delete_one(doc! { "k": 1 }).run().unwrap();
    let more = [doc! { "k": 2, "n": 2 }, doc! { "k": 3, "n": 0 }, doc! { "k": 600 }];
    case.target.collection(case.name).insert_many(more).run().unwrap();
    case.update(doc! { "k": { "$gte": 300, "$lt": 600 } }, doc! { "n": -1 });
    let mut expected = vec![("missing", 1), ("extra", 2), ("extra", 3), ("extra", 600)];
    expected.extend((300..600).map(|it| ("changed", it)));
    let queries =
        case.target.profile(|| case.expect(&case.verify_at(&gateway.address, &flags), &expected));
    assert!(queries.len() < 20, "{} queries", queries.len());
    assert_eq!(gateway.count(&["BatchGetItem"]), 3);

    case.copy([json!({ "_id": 5, "n": 0 })]);
    case.verify(&["--count-only"]).expect(&["planted_items document count"]);
    assert!(case.verify(&[]).differences.iter().any(|it| it["key"]["_id"]["$numberInt"] == "5"));
}

#[test]
fn the_order_of_a_list_counts_and_that_of_a_set_does_not() {
    // Most items have a set at `a`. Few enough have anything else that the first page can miss them.
    let (set, list) = (json!({ "SS": ["x", "y"] }), json!({ "L": [{ "S": "x" }, { "S": "y" }] }));
    let item = |k: i64| match k {
        0..4 => json!({ "k": { "N": k.to_string() }, "a": list, "b": list }),
        4..8 => json!({ "k": { "N": k.to_string() }, "b": { "L": [set, list] } }),
        _ => json!({ "k": { "N": k.to_string() }, "a": set }),
    };
    let Some(case) = Case::new("orders", &[("k", "N")], (0..40).map(item).collect()) else {
        return;
    };
    let (kept, turned) = (json!(["x", "y"]), json!(["y", "x"]));
    case.copy((0..40).map(|k| match k {
        0 => json!({ "k": k, "a": turned, "b": kept }),
        1 => json!({ "k": k, "a": kept, "b": turned }),
        2..4 => json!({ "k": k, "a": kept, "b": kept }),
        4 => json!({ "k": k, "b": [kept, turned] }),
        5..8 => json!({ "k": k, "b": [turned, kept] }),
        8 => json!({ "k": k, "a": ["x", "y", "y"] }),
        _ => json!({ "k": k, "a": turned }),
    }));
    for flags in [&[][..], &["--page-size=1"], &["--page-size=2", "--ignore-field-order"]] {
        case.expect(&case.verify(flags), &[0, 1, 4, 8].map(|it| ("changed", it)));
    }
}

#[test]
fn lost_precision_is_a_change_until_it_is_accepted() {
    let long = "12345678901234567890123456789012345678";
    let items =
        [("1", "0.1"), ("2", "0.10000000000000000001"), ("3", long), ("9007199254740993", "1")];
    let item = |(k, n)| json!({ "k": { "N": k }, "n": { "N": n } });
    let Some(case) = Case::new("precision", &[("k", "N")], items.map(item).into()) else { return };
    let double = |it: &str| it.parse::<f64>().unwrap();
    case.copy(items.map(|(k, n)| json!({ "k": double(k), "n": double(n) })));
    case.expect(&case.verify(&[]), &[2, 3, 9007199254740993].map(|it| ("changed", it)));
    case.verify(&["--accept-lost-precision"]).is_same().says("rounded");
    case.update(doc! { "k": 1 }, doc! { "n": 0.1f64.next_up() });
    case.expect(&case.verify(&["--accept-lost-precision"]), &[("changed", 1)]);

    // A key that is stored as a decimal is still its item's.
    let decimal =
        |it| json!({ "$numberDecimal": if it == long { "1.2345678901234568E+37" } else { it } });
    case.copy(items.map(|(k, n)| json!({ "k": decimal(k), "n": decimal(n) })));
    case.expect(&case.verify(&["--convert=change"]), &[("changed", 3)]);
    case.verify(&["--convert=change", "--accept-lost-precision"]).is_same();
}

#[test]
fn counts_and_samples_prove_less_and_a_rate_limit_holds() {
    let Some(case) = Case::numbered("sampled_items", 600) else { return };
    let gateway = Gateway::new(SERVER.address(), |_| None);
    let sampled = case.verify_at(&gateway.address, &["--sample=20"]);
    let compared = sampled.exits(3).collection(case.name)["documents"]["source"].as_u64().unwrap();
    assert!((20..=40).contains(&compared), "{compared}");
    assert_eq!(gateway.count(&[r#""TotalSegments":4"#]), 0);
    for (flags, code) in
        [(&["--rate-limit=400", "--count-only"][..], 3), (&["--rate-limit=300"], 0)]
    {
        let started = Instant::now();
        case.verify(flags).exits(code);
        assert!(started.elapsed() >= Duration::from_secs(1));
    }
    case.update(doc! {}, doc! { "k": "text" });
    case.verify(&["--sample=20"]).exits(1).says("missing").says("extra");
}

#[test]
fn lists_more_than_a_page_of_tables_and_keeps_to_the_chosen_ones() {
    if !tools::can_install("DynamoDB") {
        return;
    }
    let (server, target) = (Dynalite::start().unwrap(), Place::new(&STOCK, "many_tables"));
    let verify =
        |flags: &[&str]| verify_with(confined(server.address()), DYNAMODB, &target.uri, flags);
    verify(&[]).exits(2).says("neither side has a collection");
    (0..102).for_each(|it| server.fill(&format!("t{it:03}"), &[("k", "S")], []).unwrap());
    target.run(doc! { "create": "t100" });
    target.run(doc! { "create": "stray" });
    verify(&["--exclude=many_tables.t0*"]).expect(&["t101 collection", "stray collection"]);
    verify(&["--include=*.t101", "--rename=many_tables.t101=many_tables.stray"]).is_same();
    verify(&["--include=*.nothing"]).exits(2);
    verify_with(confined(server.address()), DYNAMODB, &STOCK.uri(), &[])
        .exits(2)
        .says("name the database");
}

fn refusal(code: &str, message: &str) -> Option<(u16, String)> {
    let kind = format!("com.amazonaws.dynamodb.v20120810#{code}");
    Some((400, json!({ "__type": kind, "message": message }).to_string()))
}

#[test]
fn throttling_short_pages_and_unprocessed_keys_are_outlasted() {
    let Some(case) = Case::numbered("throttled", 30) else { return };
    case.update(doc! { "k": 5 }, doc! { "n": 0 });
    let (mut scans, mut gets) = (0, 0);
    let gateway = Gateway::new(SERVER.address(), move |request| {
        let input: Value = serde_json::from_str(request.split_once("\r\n\r\n")?.1).ok()?;
        scans += i32::from(input["ExclusiveStartKey"].is_object());
        gets += i32::from(request.contains("BatchGetItem"));
        match (scans, gets) {
            (_, 1) => Some((200, json!({ "UnprocessedKeys": input["RequestItems"] }).to_string())),
            // More than the SDK tries by itself.
            (1..=4, _) => refusal("ProvisionedThroughputExceededException", "slow down"),
            (5, _) => Some((500, String::new())),
            (6, _) => {
                Some((200, json!({ "LastEvaluatedKey": input["ExclusiveStartKey"] }).to_string()))
            }
            _ => None,
        }
    });
    let outcome = case.verify_at(&gateway.address, &["--workers=1", "--page-size=10"]);
    case.expect(&outcome, &[("changed", 5)]);
    assert_eq!(paths(&outcome), ["n"]);
}

#[test]
fn denied_access_names_the_table_and_the_action() {
    let Some(case) = Case::numbered("denied", 3) else { return };
    for action in ["ListTables", "DescribeTable", "Scan"] {
        let gateway = Gateway::new(SERVER.address(), move |request| {
            let message = format!("not authorized\nThe string to sign held {SECRET_KEY}");
            refusal("AccessDeniedException", &message).filter(|_| request.contains(action))
        });
        let outcome = case.verify_at(&gateway.address, &[]);
        outcome.exits(2).says(&format!("dynamodb:{action} failed: AccessDeniedException"));
        outcome.says("denied.denied").never_says(SECRET_KEY);
    }
}

#[test]
fn accepting_lost_precision_accepts_only_the_rounded_and_the_exact_number() {
    let (even, odd, fine) = (1i64 << 53, (1i64 << 53) + 1, "0.10000000000000000001");
    let decimal = json!({ "$numberDecimal": fine });
    let item = |(k, n): (i32, String)| json!({ "k": { "N": k.to_string() }, "n": { "N": n } });
    let numbers = [even.to_string(), "0.1".into(), odd.to_string(), fine.into()];
    let mut items = Vec::from_iter((0..).zip(numbers).map(item));
    items.push(json!({ "k": { "N": "4" }, "n": { "NS": [odd.to_string(), fine] } }));
    let Some(case) = Case::new("unrounded", &[("k", "N")], items) else { return };
    let copies = [json!(odd), decimal.clone(), json!(odd), decimal, json!([0.1, odd])];
    case.copy((0..).zip(copies).map(|(k, n)| json!({ "k": k, "n": n })));
    case.expect(&case.verify(&["--accept-lost-precision"]), &[("changed", 0), ("changed", 1)]);
}

#[test]
fn a_sample_fetches_long_keys_that_were_not_rounded() {
    let keys = (0..600).map(|it| (1i64 << 60) + it);
    let items = keys.clone().map(|k| json!({ "k": { "N": k.to_string() } }));
    let Some(case) = Case::new("long_keys", &[("k", "N")], items.collect()) else { return };
    case.copy(keys.map(|k| json!({ "k": k })));
    let gateway = Gateway::new(SERVER.address(), |_| None);
    case.verify_at(&gateway.address, &["--sample=20", "--convert=change"]).exits(3);
    assert_eq!(gateway.count(&[r#""TotalSegments":4"#]), 0);
}

#[test]
fn tables_that_are_counted_at_once_share_the_rate_limit() {
    let Some(case) = Case::numbered("shared_rate", 200) else { return };
    for name in ["shared_rate_b", "shared_rate_c"] {
        let items = (0..200).map(|k| json!({ "k": { "N": k.to_string() } }));
        SERVER.fill(name, &[("k", "N")], items).unwrap();
        case.target.insert(name, crate::support::numbered(200));
    }
    let started = Instant::now();
    case.verify(&["--include=*.shared_rate_*", "--count-only", "--rate-limit=200"]).exits(3);
    // Three seconds' worth, of which one can come in a burst.
    assert!(started.elapsed() >= Duration::from_secs(2));
}

#[test]
fn a_batch_can_take_a_round_for_each_item() {
    let Some(case) = Case::numbered("large_items", 30) else { return };
    case.update(doc! {}, doc! { "n": -1 });
    let gateway = Gateway::new(SERVER.address(), |request| {
        let input: Value = serde_json::from_str(request.split_once("\r\n\r\n")?.1).ok()?;
        let (first, rest) =
            input["RequestItems"]["large_items"]["Keys"].as_array()?.split_first()?;
        let reply = json!({
            "Responses": { "large_items": [{ "k": first["k"], "n": first["k"] }] },
            "UnprocessedKeys": { "large_items": { "Keys": rest } },
        });
        (!rest.is_empty()).then(|| (200, reply.to_string()))
    });
    assert_eq!(paths(&case.verify_at(&gateway.address, &[])), ["n"; 30]);
    assert_eq!(gateway.count(&["BatchGetItem"]), 30);
}

#[test]
fn a_sample_asks_for_no_key_that_an_item_cannot_have() {
    let items = (0..600).map(|it| json!({ "k": { "B": format!("{it:04}") } }));
    let Some(case) = Case::new("subtypes", &[("k", "B")], items.collect()) else { return };
    let key = |it| json!({ "$binary": { "base64": format!("Z{it:03}"), "subType": "80" } });
    case.copy((0..600).map(|it| json!({ "k": key(it) })));
    let gateway = Gateway::new(SERVER.address(), |_| None);
    case.verify_at(&gateway.address, &["--sample=20"]).exits(1).says("extra");
    assert_eq!(gateway.count(&["BatchGetItem", r#""B":"Z"#]), 0);
    assert!(gateway.count(&["BatchGetItem", r#""B":"0"#]) > 0);
}

#[test]
fn an_item_that_changes_behind_the_scan_is_noticed_by_a_second_reading() {
    let Some(case) = Case::numbered("twice", 10) else { return };
    let one_segment = "--workers=1";
    let scans = |flags: &[&str]| {
        let gateway = Gateway::new(SERVER.address(), |_| None);
        case.verify_at(&gateway.address, flags).is_same();
        gateway.count(&[".Scan"])
    };
    let in_one_reading = scans(&[one_segment, NO_WRITES]);
    assert_eq!(scans(&[one_segment]), in_one_reading + 1);

    let mut scans = 0;
    let gateway = Gateway::new(SERVER.address(), move |request| {
        scans += usize::from(request.contains(".Scan"));
        let page = json!({ "Items": [{ "k": { "N": "1" }, "n": { "N": "2" } }], "Count": 1 });
        (scans > in_one_reading).then(|| (200, page.to_string()))
    });
    case.verify_at(&gateway.address, &[one_segment]).exits(3).says("source: written to");
}
