//! What `-v` logs of DynamoDB and S3.

use bson::rawdoc;
use bsonhash_testbed::aws::{KEY_ID, SECRET_KEY};
use bsonhash_testbed::tools;
use serde_json::json;

use super::{DYNAMODB, confined, dynamodb, s3};
use crate::support::{Place, STOCK};
use crate::verbose::{PLANTED, assert_logged, log_of};

#[test]
fn requests_to_dynamodb_are_logged_without_keys_or_values() {
    if !tools::can_install("DynamoDB") {
        return;
    }
    let item = json!({ "k": { "S": PLANTED }, "v": { "S": PLANTED } });
    dynamodb::SERVER.fill("logged", &[("k", "S")], vec![item]).unwrap();
    let target = Place::new(&STOCK, "logged_items");
    target.insert("logged", [rawdoc! { "k": PLANTED, "v": "" }]);
    let arguments = [DYNAMODB, &target.uri, "--include=*.logged"];
    let (code, log) = log_of(confined(dynamodb::SERVER.address()).args(arguments));
    assert!(code == 1 && !log.contains(KEY_ID) && !log.contains(SECRET_KEY), "{log}");
    for action in ["Scan", "BatchGetItem"] {
        assert_logged(&log, action, &["endpoint=dynamodb", "namespace=logged", "documents=1"]);
    }
}

#[test]
fn requests_to_s3_are_logged_without_keys() {
    let Some(source) = s3::exported("recorded") else { return };
    let arguments = [&source.uri, "s3://recorded/to here"];
    let (code, log) = log_of(confined(s3::SERVER.address()).args(arguments));
    assert!(code == 0 && !log.contains(KEY_ID) && !log.contains(SECRET_KEY), "{log}");
    assert_logged(
        &log,
        "ListObjectsV2",
        &["endpoint=s3://recorded", "namespace=to here/recorded "],
    );
    assert_logged(&log, "GetObject", &["namespace=to here/recorded/c/LOAD00000001.parquet"]);
}
