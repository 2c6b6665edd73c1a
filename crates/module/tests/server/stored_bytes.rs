//! The server's hash equals the core's for whatever it stores, including what no shell can write.

use std::fs;

use bson::{RawDocument, RawDocumentBuf, doc, rawdoc};
use bsonhash::{Algorithm, Digest, FieldOrder, Options, hash};
use bsonhash_testbed::{Build, Setup};
use serde_json::Value;

/// The published vectors, and every corpus document that the core accepts.
fn odd_documents() -> Vec<Vec<u8>> {
    let vectors: Vec<Value> =
        serde_json::from_str(include_str!("../../../../docs/vectors.json")).unwrap();
    let mut cases = vectors;
    if let Some(data) = bsonhash_testdata::folder("the BSON corpus in a server") {
        for path in bsonhash_testdata::files(&data.join("bson-corpus")) {
            let file: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
            let kinds = ["valid", "decodeErrors"].map(|kind| file[kind].as_array().cloned());
            cases.extend(kinds.into_iter().flatten().flatten());
        }
    }
    let forms = |case: &Value| {
        ["bson", "canonical_bson", "degenerate_bson"]
            .map(|form| case[form].as_str().map(|digits| hex::decode(digits).unwrap()))
    };
    cases.iter().flat_map(forms).flatten().filter(|it| bsonhash::validate(it).is_ok()).collect()
}

fn server_digest(row: &RawDocument) -> Digest {
    Digest::from_bytes(row.get_binary("hash").unwrap().bytes).unwrap()
}

crate::on_each_series!(hashes_and_digests_equal_the_cores);
fn hashes_and_digests_equal_the_cores(build: &Build) {
    let server = Setup::new(build).with_operator().standalone().unwrap();
    let database = server.client().unwrap().database("test");
    let wrap = |(id, bytes): (i32, Vec<u8>)| {
        rawdoc! {"_id": id, "odd": RawDocumentBuf::from_bytes(bytes).unwrap()}
    };
    let sent: Vec<_> = (0..).zip(odd_documents()).map(wrap).collect();
    let collection = database.collection::<RawDocumentBuf>("odd");
    // Each series refuses a few, such as names that start with `$`.
    let stored_count = sent.iter().filter(|it| collection.insert_one(*it).run().is_ok()).count();
    assert!(stored_count * 10 > sent.len() * 9, "stored {stored_count} of {}", sent.len());
    let is_4_2 = database
        .run_command(doc! {"buildInfo": 1})
        .run()
        .unwrap()
        .get_str("version")
        .unwrap()
        .starts_with("4.2.");

    for (field_order, algorithm) in
        FieldOrder::ALL.into_iter().flat_map(|order| Algorithm::ALL.map(|it| (order, it)))
    {
        let arguments = doc! {
            "input": "$$ROOT",
            "algorithm": algorithm.name().to_str().unwrap(),
            "fieldOrder": field_order.name().to_str().unwrap(),
        };
        let project = doc! {"$project": {"hash": {"$bsonHash": &arguments}, "seen": "$$ROOT"}};
        let rows = collection.aggregate([project]).with_type::<RawDocumentBuf>().run().unwrap();
        let (mut count, mut rebuilt, mut sum) = (0, 0, 0_u128);
        for row in rows.map(Result::unwrap) {
            let stored = sent[row.get_i32("_id").unwrap() as usize].as_bytes();
            // 4.2 alone rebuilds a document for its pipeline, which renumbers odd array keys.
            let supplied =
                if is_4_2 { row.get_document("seen").unwrap().as_bytes() } else { stored };
            let expected = hash(supplied, Options { algorithm, field_order }).unwrap();
            assert_eq!(server_digest(&row), expected, "{arguments} of {}", hex::encode(stored));
            count += 1;
            rebuilt += usize::from(supplied != stored);
            sum += u128::from(expected.term());
        }
        assert_eq!(count, stored_count);
        assert_eq!(rebuilt > 0, is_4_2);

        let group = doc! {"$group": {"_id": null, "sum": {"$sum": {"$bsonHashTerm": arguments}}}};
        let total = collection.aggregate([group]).run().unwrap().next().unwrap().unwrap();
        assert_eq!(total.get_decimal128("sum").unwrap().to_string(), sum.to_string());
    }
}
