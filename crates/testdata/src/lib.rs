//! Data for tests and benchmarks: generated, or from outside, where its licences keep it.
//!
//! ```
//! use bsonhash_testdata::generated::{Ids, document};
//!
//! assert!((1900..2100).contains(&document(7, 2000, Ids::Random).as_bytes().len()));
//! ```

pub mod generated;
pub mod worst_cases;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// Says that a check is left out, or panics if `BSONHASH_TEST_ALL` demands every check.
pub fn leave_out(check: &str, why: &str) {
    assert!(env::var_os("BSONHASH_TEST_ALL").is_none(), "cannot run {check}: {why}");
    // Unlike `eprintln!`, this shows although the test passes.
    writeln!(std::io::stderr(), "left out: {check}: {why}").expect("standard error is open");
}

/// The folder that `BSONHASH_TEST_DATA` names. Without it, says that `check` is left out.
pub fn folder(check: &str) -> Option<PathBuf> {
    let folder = env::var_os("BSONHASH_TEST_DATA").map(PathBuf::from);
    if folder.is_none() {
        leave_out(check, "BSONHASH_TEST_DATA is not set");
    }
    folder
}

/// The files in `folder`, in order of name.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap_or_else(|e| panic!("{}: {e}", folder.display()));
    let mut files: Vec<_> = entries.map(|entry| entry.expect("a readable folder").path()).collect();
    files.sort();
    files
}

/// Real documents from one file.
pub struct Sample {
    /// The file's name.
    pub name: String,
    /// Each document's BSON.
    pub documents: Vec<Vec<u8>>,
}

/// Every dump and JSON file in the data `folder`, read by the `bson` crate.
pub fn samples(folder: &Path) -> Vec<Sample> {
    let read = |subfolder, parse: fn(&[u8]) -> Vec<Vec<u8>>| {
        files(&folder.join(subfolder)).into_iter().map(move |path| Sample {
            name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            documents: parse(&fs::read(&path).expect("a readable file")),
        })
    };
    read("dumps", parse_dump).chain(read("json", parse_json)).collect()
}

fn parse_dump(mut bytes: &[u8]) -> Vec<Vec<u8>> {
    let mut documents = Vec::new();
    while !bytes.is_empty() {
        let document = bson::RawDocumentBuf::from_reader(&mut bytes).expect("a whole document");
        documents.push(document.into_bytes());
    }
    documents
}

fn parse_json(bytes: &[u8]) -> Vec<Vec<u8>> {
    let values = serde_json::Deserializer::from_slice(bytes).into_iter::<serde_json::Value>();
    values
        .map(|value| {
            let mut value = value.expect("valid JSON");
            add_colons_to_time_zones(&mut value);
            let bson = bson::Bson::try_from(value).expect("Extended JSON");
            bson.as_document().expect("an object").to_vec().expect("an encodable document")
        })
        .collect()
}

/// Older `mongoexport` wrote `-0700`, where the `bson` crate wants `-07:00`.
fn add_colons_to_time_zones(value: &mut serde_json::Value) {
    for (name, field) in value.as_object_mut().into_iter().flatten() {
        match field {
            serde_json::Value::String(date) if name == "$date" && date.len() > 5 => {
                if matches!(date.as_bytes()[date.len() - 5], b'+' | b'-') {
                    date.insert(date.len() - 2, ':');
                }
            }
            _ => add_colons_to_time_zones(field),
        }
    }
}
