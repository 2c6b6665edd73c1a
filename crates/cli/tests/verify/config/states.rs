//! Changing the config of a run that keeps state.

use bson::{doc, rawdoc};

use super::{Config, accept, accepted};
use crate::collections::index;
use crate::lasting::{Run, on_sets};
use crate::support::*;

const COUNT: i32 = 500;

/// Collections `c` and `d` on two replica sets. `c` differs in two documents and an index.
fn differing(database: &str) -> Case {
    let case = on_sets(database).filled(COUNT);
    case.both(|side| side.insert("d", numbered(COUNT)));
    case.target.delete("c", 1);
    case.target.set("c", 2, doc! { "n": -1 });
    index(&case.source, "c", doc! { "name": "old", "key": { "a": 1 } });
    case
}

const ALL: [&str; 3] = ["c missing 1", "c changed 2", "c index old"];

fn accepting_all() -> String {
    accept("*.c", "index = 'old'") + &accept("*.c", "missing = 1\nchanged = 2")
}

/// The collections that the source's server scans during some work.
fn scanned(case: &Case, work: impl FnOnce()) -> Vec<&'static str> {
    case.source.collection("system.profile").drop().run().unwrap();
    let mut operations = case.source.profile(work);
    operations.retain(|it| !it.to_string().contains("$changeStream"));
    let is_scanned = |name: &&str| {
        // A batch is profiled under its first collection, and its query names the others.
        let reads = operations.iter().filter(|it| it.to_string().contains(&format!("\"{name}\"")));
        let examined = total(&Vec::from_iter(reads.cloned()), "docsExamined");
        println!("{name}: {examined} documents examined");
        assert!(examined < 20 || examined >= COUNT.into());
        examined >= COUNT.into()
    };
    ["c", "d"].into_iter().filter(is_scanned).collect()
}

const NONE: [&str; 0] = [];

#[test]
fn accepting_and_leaving_out_cost_no_scan() {
    let case = differing("config_state");
    let run = Run::new(&case);
    let step = |text: &str, expected: &[&str]| {
        let config = Config::new(text);
        let scanned = scanned(&case, || _ = run.verify(&[&config.flag]).expect(expected));
        let diff_file = format!("--diff-file={}", run.path("diff").display());
        assert_eq!(run.ask("status", &[&diff_file]).exits(0).differences.len(), expected.len());
        let status = run.status();
        let listed = status["oldest_differences"].as_array().unwrap().iter().map(summary);
        let counts = status["collections"].as_array().unwrap().iter();
        let lasting: u64 = counts.map(|it| it["lasting_differences"].as_u64().unwrap()).sum();
        assert!(listed.clone().all(|line| expected.contains(&&*line)), "{status:#}");
        assert_eq!([listed.count(), lasting as usize], [expected.len(); 2], "{status:#}");
        scanned
    };
    assert_eq!(step("", &ALL), ["c", "d"]);
    assert_eq!(step(&accepting_all(), &[]), NONE);
    assert_eq!(step(&accept("*.c", "missing = 1\nextra = 2"), &ALL[1..]), NONE);
    assert_eq!(step("", &ALL), NONE);
    assert_eq!(step("exclude = '*.d'", &ALL), NONE);

    // No run hears of this write, so only a new scan can find it.
    case.target.set("d", 3, doc! { "n": -1 });
    assert_eq!(step("exclude = '*.d'", &ALL), NONE);
    assert_eq!(step(&accepting_all(), &["d changed 3"]), ["d"]);

    // A rule costs a scan of its own collections, and so does taking it away.
    let rule = accepting_all() + "[[rule]]\nnamespace = '*.d'\nignore-field = 'n'";
    assert_eq!(step(&rule, &[]), ["d"]);
    assert_eq!(step(&accepting_all(), &["d changed 3"]), ["d"]);
}

#[test]
fn a_run_that_follows_goes_on_with_another_config() {
    let case = differing("config_followed");
    let mut run = Run::following(&case, &[]);
    run.wait_for_differences(&ALL);
    run.kill();

    let config = Config::new(format!("exclude = '*.d'\n{}", accepting_all()));
    let scanned = scanned(&case, || {
        run.follow(&[&config.flag]);
        case.target.set("d", 3, doc! { "n": -1 });
        case.source.insert("c", [rawdoc! { "_id": -1 }]);
        run.wait_for_differences(&["c missing -1"]);
        case.target.insert("c", [rawdoc! { "_id": -1 }]);
        run.wait_for_differences(&[]);
        assert_eq!(accepted(run.cutover().is_same(), "c").len(), 2);
    });
    assert_eq!(scanned, NONE);

    run.follow(&[]);
    run.cutover().expect(&[&ALL[..], &["d changed 3"]].concat());
}

#[test]
fn a_state_of_format_3_goes_on_without_a_scan() {
    let case = differing("config_format");
    let run = Run::new(&case);
    run.verify(&["--exclude=*.d"]).expect(&ALL);
    let to_format_3 = r#"DROP TABLE accepted;
        UPDATE run SET value = json_set(json_remove(value, '$.terms.numbers_by_value'),
            '$.terms.exclude', json('["*.d"]')) WHERE name = 'description';
        PRAGMA user_version = 3;"#;
    rusqlite::Connection::open(run.path("state/state.db"))
        .unwrap()
        .execute_batch(to_format_3)
        .unwrap();
    assert_eq!(run.status()["oldest_differences"].as_array().unwrap().len(), ALL.len());
    let config = Config::new(accepting_all());
    let scanned = scanned(&case, || {
        run.verify(&["--exclude=*.d"]).expect(&ALL);
        run.verify(&["--exclude=*.d", &config.flag]).is_same();
    });
    assert_eq!(scanned, NONE);
}
