//! DynamoDB into MongoDB, and MongoDB into Parquet.

#[cfg(feature = "aws")]
mod configured;
#[cfg(feature = "aws")]
mod dms;
#[cfg(feature = "aws")]
mod dynamodb;
#[cfg(feature = "aws")]
mod following;
#[cfg(feature = "aws")]
mod gateway;
#[cfg(feature = "aws")]
mod parquet;
#[cfg(feature = "aws")]
mod s3;
#[cfg(feature = "aws")]
mod stalls;
#[cfg(feature = "aws")]
mod verbose;

use std::fs;
use std::process::Command;

use bsonhash_testbed::{aws, scratch_folder};

use crate::support::{Outcome, command, verify_with};

/// The command, with AWS at an address on loopback.
fn confined(address: &str) -> Command {
    let mut command = command();
    aws::confine(&mut command, address);
    command
}

/// For runs that end before they send anything.
fn refused(source: &str, target: &str, flags: &[&str]) -> Outcome {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let [source, target] = [source, target].map(|it| it.replace("HOST", &address));
    let outcome = verify_with(confined(&address), &source, &target, flags);
    outcome.exits(2);
    outcome
}

const MONGODB: &str = "mongodb://HOST/shop";
const DYNAMODB: &str = "dynamodb://us-east-1";
const S3: &str = "s3://lake/exports";

#[test]
fn each_store_has_its_side() {
    refused(MONGODB, DYNAMODB, &[]).says("DynamoDB can only be the source");
    refused(S3, MONGODB, &[]).says("Parquet files can only be the target");
    refused(DYNAMODB, S3, &[]).says("DynamoDB can only be compared with a MongoDB URI");
}

#[test]
fn a_folder_of_csv_from_dms_is_named() {
    let with_file = |path: &str| {
        let folder = scratch_folder().unwrap();
        let file = folder.path().join(path);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, "0,0").unwrap();
        folder
    };
    for path in [
        "shop/c/LOAD00000001.csv",
        "shop/c/SEGMENT1_LOAD0000000A.csv.gz",
        "shop/c/2026/01/31/23/20260131-235959999.csv.gz",
    ] {
        let folder = with_file(path);
        let said = format!("{path}: this is CSV, which AWS DMS writes by default");
        let folder = folder.path().to_str().unwrap();
        refused(MONGODB, folder, &[]).says("target: ").says(&said).says("DataFormat=parquet");
        refused(folder, MONGODB, &[]).says("source: ").says(&said);
    }
    let other = with_file("shop/DOWNLOADS.csv");
    refused(other.path().to_str().unwrap(), "absent", &[]).never_says("DMS");
}

#[test]
fn no_option_is_passed_over() {
    let for_dynamodb =
        ["--convert=raw", "--id-prefix=x", "--accept-lost-precision", "--page-size=1"];
    let for_parquet =
        ["--since=2026-01-01", "--until=2026-01-01", "--commit-time-column=t", "--max-lag=5"];
    let for_mongodb = ["--filter={}", "--range-size=5", "--accept-renumbered-arrays"];
    for (source, target, flags) in [
        (MONGODB, MONGODB, [&for_dynamodb[..], &for_parquet].concat()),
        (DYNAMODB, MONGODB, [&for_mongodb[..], &for_parquet].concat()),
        (MONGODB, S3, [&for_mongodb[..], &for_dynamodb].concat()),
    ] {
        for flag in flags {
            refused(source, target, &[flag]).says(flag.split('=').next().unwrap());
        }
    }
    refused(MONGODB, S3, &["--since=2026-01-02", "--until=2026-01-01"]).says("must come before");
    refused(MONGODB, S3, &["--since=2026-01-02", "--sample=5"]).says("compares every change");
    refused(MONGODB, S3, &["--follow", "--until=2026-01-01"]).says("--until");
    refused(MONGODB, S3, &["--follow", "--count-only"]).says("compares every change");
    refused(MONGODB, S3, &["--max-lag=5"]).says("needs --follow");
    refused(DYNAMODB, MONGODB, &["--follow"]).says("--follow cannot be used with DynamoDB");
    refused(MONGODB, S3, &["--follow", "--state=/dev/null/state"]).says("--state cannot be used");
    refused(MONGODB, S3, &["--since=yesterday"]).says("like 2026-01-31");
}

#[cfg(not(feature = "aws"))]
#[test]
fn a_build_without_them_says_how_to_get_them() {
    refused(DYNAMODB, MONGODB, &[]).says("--features aws");
    refused(MONGODB, S3, &[]).says("--features aws");
}
