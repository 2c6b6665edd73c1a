//! Rules and acceptances from a config file, with the stores that cannot hold BSON.

use bson::{Decimal128, doc, rawdoc};
use bsonhash_testbed::tools;
use serde_json::json;

use super::parquet::{Case, load};
use super::{DYNAMODB, MONGODB, S3, confined, dynamodb, refused};
use crate::config::Config;
use crate::support::{Place, STOCK, numbered, verify_with};

const RULES: &str = "
    [[rule]]
    namespace = '*.*ignoring'
    ignore-field = 'n'
    [[rule]]
    namespace = '*.*by_value'
    numbers-by-value = true
";

fn one() -> Decimal128 {
    "1.00".parse().unwrap()
}

#[test]
fn an_export_is_compared_by_each_collection_s_rules() {
    let Some(case) = Case::named("configured") else { return };
    let names = ["ignoring", "by_value", "plain"];
    case.write(names.map(|name| load(&format!("{name}/LOAD00000001.parquet"), 0..3)));
    for name in names {
        case.source.insert(name, numbered(3));
        case.source.set(name, 1, doc! { "n": one() });
        case.source.set(name, 2, doc! { "n": 2.5 });
    }
    let accept = "[[accept]]\nnamespace = '*.plain'\nchanged = 2\nreason = 'it is known'";
    let config = Config::new(format!("{RULES}{accept}"));
    let outcome = case.verify(&[&config.flag]);
    outcome.expect(&["by_value changed 2", "plain changed 1"]).says("changed (it is known)");
}

#[test]
fn a_table_is_compared_by_its_own_rules() {
    if !tools::can_install("DynamoDB") {
        return;
    }
    let (server, target) = (&dynamodb::SERVER, Place::new(&STOCK, "configured_tables"));
    for name in ["ruled_ignoring", "ruled_by_value", "ruled_plain"] {
        let items = ["a", "b"].map(|key| json!({ "k": { "S": key }, "n": { "N": "1" } }));
        server.fill(name, &[("k", "S")], items.to_vec()).unwrap();
        target.insert(name, [rawdoc! { "k": "a", "n": one() }, rawdoc! { "k": "b", "n": 2.0 }]);
    }
    let config = Config::new(format!("include = '*.ruled_*'\n{RULES}"));
    verify_with(confined(server.address()), DYNAMODB, &target.uri, &[&config.flag])
        .expect(&[r#"ruled_by_value changed {"k":"b"}"#, r#"ruled_plain changed {"k":"b"}"#]);
}

#[test]
fn a_rule_s_filter_is_refused() {
    let config = Config::new("[[rule]]\nnamespace = '*'\nfilter = '{}'");
    for (source, target) in [(DYNAMODB, MONGODB), (MONGODB, S3)] {
        refused(source, target, &[&config.flag]).says("line 1: a filter cannot be used with");
    }
}
