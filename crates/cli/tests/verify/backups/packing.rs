//! The ways in which people keep a dump, and the files that they mistake for one.

use std::fs;
use std::io::Read;

use bsonhash_testbed::{scratch_folder, tools};
use flate2::Compression;
use flate2::read::GzEncoder;

use super::tool;
use crate::support::*;

/// Replaces a file with its gzip, and returns that one's path.
fn gzip(path: &str) -> String {
    let (plain, mut packed) = (fs::read(path).unwrap(), Vec::new());
    GzEncoder::new(&plain[..], Compression::fast()).read_to_end(&mut packed).unwrap();
    fs::remove_file(path).unwrap();
    fs::write(format!("{path}.gz"), packed).unwrap();
    format!("{path}.gz")
}

#[test]
fn what_mongorestore_takes_is_read_and_the_rest_is_named() {
    if !tools::can_install("verifying packed dumps") {
        return;
    }
    let (place, folder) = (Place::new(&OLD, "packed"), scratch_folder().unwrap());
    place.insert("c", numbered(3));
    let [holder, out, exported] = ["holder", "out", "exported"].map(|name| {
        let path = format!("{}/{name}", folder.path().display());
        fs::create_dir(&path).unwrap();
        path
    });
    let check = |dump: &str| verify(dump, &place.uri, &[]);

    tool("mongodump", &place.uri, &["--gzip", &format!("--archive={holder}")]);
    tool("mongodump", &place.uri, &["--out", &out]);
    let data = format!("{out}/packed/c.bin");
    fs::rename(format!("{out}/packed/c.bson"), &data).unwrap();
    check(&holder).is_same();
    check(&out).is_same();
    check(&data).exits(2).says("give its folder");
    place.delete("c", 1);
    check(&holder).expect(&["c missing 1"]);
    check(&out).expect(&["c missing 1"]);

    let beside = format!("{out}/archive.gz");
    fs::copy(format!("{holder}/archive.gz"), &beside).unwrap();
    check(&out).exits(2).says("archive.gz beside another dump");
    check(&gzip(&beside)).exits(2).says("gzipped twice; gunzip it once");
    for file in [data, format!("{out}/packed/c.metadata.json")] {
        gzip(&gzip(&file));
    }
    check(&out).exits(2).says("c.bin.gz.gz").says("gzipped twice; gunzip it once");

    let json = format!("{exported}/c.json");
    tool("mongoexport", &place.uri, &["--collection=c", "--out", &json]);
    check(&exported).exits(2).says("c.json looks like mongoexport's output");
    check(&json).exits(2).says("mongoexport's JSON").says("take a dump with mongodump");
    check(&gzip(&json)).exits(2).says("mongoexport's JSON");
}
