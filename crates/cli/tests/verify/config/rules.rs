//! Filters and ignored fields for some namespaces.

use bson::{doc, rawdoc};
use bsonhash_testbed::{scratch_folder, tools};

use super::Config;
use crate::backups::tool;
use crate::support::*;

/// Collections that all differ in the same four ways.
fn differing(database: &str, names: &[&str]) -> Case {
    let case = Case::new(database);
    for name in names {
        case.source.insert(name, (0..4).map(|id| rawdoc! { "_id": id, "a": 1, "b": 1 }));
        let copies = [
            rawdoc! { "_id": 0, "a": 2, "b": 1 },
            rawdoc! { "_id": 1, "a": 1, "b": 2 },
            rawdoc! { "_id": 2, "b": 1, "a": 1 },
            rawdoc! { "_id": 3, "a": 1.0, "b": 1 },
        ];
        case.target.insert(name, copies);
    }
    case
}

const OVERLAPPING: &str = "
    [[rule]]
    namespace = '*.a*'
    ignore-field = 'a'
    reason = 'a copier sets it'
    [[rule]]
    namespace = ['*.ab', '*.order']
    ignore-field-order = true
    [[rule]]
    namespace = '*.ab'
    ignore-field = ['b']
    [[rule]]
    namespace = '*.value'
    numbers-by-value = true
";

#[test]
fn each_collection_gets_every_rule_that_matches_it_and_no_other() {
    let case = differing("config_rules", &["a", "ab", "order", "plain", "value"]);
    let config = Config::new(OVERLAPPING);
    let left = [("a", "1"), ("order", "013"), ("plain", "0123"), ("value", "012")];
    let lines = left.map(|(name, ids)| ids.chars().map(move |id| format!("{name} changed {id}")));
    let lines = Vec::from_iter(lines.into_iter().flatten());
    let expected = Vec::from_iter(lines.iter().map(String::as_str));
    case.expect_every_way(&[&config.flag], &expected);
    let outcome = case.verify(&[&config.flag, "--ignore-field=b", "--exclude=*.plain"]);
    outcome.expect(&["order changed 0", "order changed 3", "value changed 0"]).says(
        "ignoring the field b; in *.a*, ignoring the field a (a copier sets it); in *.ab, ignoring \
        field order; in *.order, ignoring field order; in *.ab, ignoring the field b; in *.value, \
        comparing numbers by value",
    );

    if tools::can_install("rules on a dump") {
        let folder = scratch_folder().unwrap();
        for form in ["out", "archive"] {
            let dump = format!("{}/{form}", folder.path().display());
            tool("mongodump", &case.source.uri, &[&format!("--{form}={dump}")]);
            verify(&dump, &case.target.uri, &[&config.flag]).expect(&expected);
            let filtered = Config::new("\n[[rule]]\nnamespace = '*.a'\nfilter = '{}'");
            let outcome = verify(&dump, &case.target.uri, &[&filtered.flag]);
            outcome.exits(2).says(&(filtered.line(2) + "a filter needs a server"));
        }
    }
}

#[test]
fn a_batch_does_not_ignore_one_collection_s_field_in_the_others() {
    let case = Case::new("config_batch");
    for name in ["a", "b", "c"] {
        case.both(|side| side.insert(name, numbered(3)));
        case.target.set(name, 1, doc! { "n": -1 });
    }
    let config = Config::new("workers = 1\n[[rule]]\nnamespace = '*.a'\nignore-field = 'n'");
    case.expect_every_way(&[&config.flag], &["b changed 1", "c changed 1"]);
}

#[test]
fn a_document_must_match_every_filter_for_its_collection() {
    let case = differing("config_filters", &["a", "b"]);
    let config = Config::new(
        r#"filter = '{"_id": {"$ne": 0}}'
        [[rule]]
        namespace = 'config_filters.a'
        filter = '{"_id": {"$ne": 1}}'
        [[rule]]
        namespace = '*.a'
        filter = '{"_id": {"$ne": 2}}'"#,
    );
    let expected = ["a changed 3", "b changed 1", "b changed 2", "b changed 3"];
    case.expect_every_way(&[&config.flag], &expected);
}

#[test]
fn a_rule_that_matches_nothing_is_an_error_with_its_line() {
    let case = Case::new("config_idle").filled(3);
    case.both(|side| side.insert("d", numbered(3)));
    let config = Config::new("\n[[rule]]\nnamespace = ['*.c', '*.typo']\nignore-field = 'a'");
    let outcome = case.verify(&[&config.flag]);
    outcome.exits(2).says(&(config.line(2) + "*.typo matches no selected collection"));
    assert!(outcome.report.is_null());

    let config = Config::new("\n[[rule]]\nnamespace = '*.c'\nfilter = '{\"typo\": 1}'");
    let outcome = case.verify(&[&config.flag]);
    outcome.exits(2).says(&(config.line(2) + "the filter selected no document"));
}

#[test]
fn a_diff_file_is_rechecked_under_the_rules_though_it_lacks_their_collections() {
    let case = differing("config_listed", &["a", "ab", "order", "value"]);
    let line = |id| {
        format!(
            r#"{{"namespace":"config_listed.value","kind":"changed","key":{{"$numberInt":"{id}"}}}}"#
        )
    };
    let (config, listed) = (Config::new(OVERLAPPING), Config::new(line(0) + "\n" + &line(3)));
    let keys_from = format!("--keys-from={}", listed.file.path().display());
    case.verify(&[&config.flag, &keys_from]).expect(&["value changed 0"]);
}
