//! Plants random differences in random collections, and expects back exactly those.

use bson::{Bson, Document, RawDocumentBuf, doc};
use fastrand::Rng;

use crate::keys::{KEY_KINDS, key, line, rare_keys};
use crate::support::*;

fn value(rng: &mut Rng, depth: u8) -> Bson {
    match rng.u8(..if depth == 0 { 4 } else { 6 }) {
        0 => rng.i32(..).into(),
        1 => rng.f64().into(),
        2 => "x".repeat(rng.usize(..400)).into(),
        3 => key(rng.usize(..KEY_KINDS), rng.i32(0..100)),
        4 => (0..rng.u8(..4)).map(|_| value(rng, depth - 1)).collect::<Vec<_>>().into(),
        _ => (0..rng.u8(..4))
            .map(|n| (format!("f{n}"), value(rng, depth - 1)))
            .collect::<Document>()
            .into(),
    }
}

fn change(rng: &mut Rng, document: &mut Document) {
    let n = document.get_i32("n").unwrap();
    match rng.u8(..5) {
        0 => document.insert("n", i64::from(n)),
        1 => document.insert("n", n ^ 1),
        2 => document.remove("v"),
        3 => document.insert("new", Bson::Null),
        _ => document.remove("n").and_then(|n| document.insert("n", n)),
    };
}

/// Makes a collection on both sides, and says how they differ.
pub fn plant(rng: &mut Rng, case: &Case, name: &str) -> Vec<String> {
    let mut create = doc! { "create": name };
    if rng.u8(..3) == 0 {
        create.insert("collation", doc! { "locale": "en", "strength": 2 });
    }
    if rng.u8(..3) == 0 {
        create.insert("clusteredIndex", doc! { "key": { "_id": 1 }, "unique": true });
    }
    case.both(|side| side.run(create.clone()));

    let mut keys = rare_keys();
    keys.retain(|_| rng.bool());
    for kind in 0..KEY_KINDS {
        let count = if rng.u8(..3) == 0 { rng.i32(1..200) } else { 0 };
        keys.extend((0..count).map(|n| key(kind, n)));
    }
    let odds = *rng.choice(&[0.0, 0.005, 0.05, 0.9]).unwrap();
    let (mut source, mut target, mut planted) = (Vec::new(), Vec::new(), Vec::new());
    for key in keys {
        let original = doc! { "_id": &key, "n": rng.i32(..), "v": value(rng, 3) };
        let mut copy = original.clone();
        let fault =
            (rng.f64() < odds).then(|| *rng.choice(&["missing", "extra", "changed"]).unwrap());
        if fault == Some("changed") {
            change(rng, &mut copy);
        }
        source.extend((fault != Some("extra")).then_some(original));
        target.extend((fault != Some("missing")).then_some(copy));
        planted.extend(fault.map(|kind| line(name, kind, &key)));
    }
    for (side, mut documents) in [(&case.source, source), (&case.target, target)] {
        rng.shuffle(&mut documents);
        side.insert(name, documents.iter().map(|it| RawDocumentBuf::try_from(it).unwrap()));
    }
    planted
}

/// `BSONHASH_SEEDS` asks for more rounds.
#[test]
fn gets_back_exactly_what_was_planted() {
    let rounds = std::env::var("BSONHASH_SEEDS").map_or(12, |it| it.parse().unwrap());
    let mut found = 0;
    for seed in 0..rounds {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let case =
            Case::between(&OLD, if rng.bool() { &NEW } else { &STOCK }, &format!("planted_{seed}"));
        let planted: Vec<_> =
            (0..rng.u8(1..4)).flat_map(|n| plant(rng, &case, &format!("c{n}"))).collect();
        case.verify(&[]).expect(&planted);
        case.verify(&[
            &format!("--range-size={}", rng.u32(1..100)),
            &format!("--workers={}", rng.u8(1..9)),
        ])
        .expect(&planted);
        case.both(|side| side.database.drop().run().unwrap());
        found += planted.len();
    }
    assert!(found > 0);
}
