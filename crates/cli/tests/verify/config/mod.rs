//! `verify --config FILE`.

mod accepting;
mod file;
mod numbers;
mod rules;
mod states;

use std::fs;

use tempfile::NamedTempFile;

use crate::support::Outcome;

/// A config file, which lasts as long as this value.
pub struct Config {
    file: NamedTempFile,
    /// The option that names it.
    pub flag: String,
}

impl Config {
    pub fn new(text: impl AsRef<[u8]>) -> Self {
        let file = NamedTempFile::new().unwrap();
        fs::write(file.path(), text).unwrap();
        Self { flag: format!("--config={}", file.path().display()), file }
    }

    /// What an error calls one of its lines.
    fn line(&self, number: usize) -> String {
        format!("{}, line {number}: ", self.file.path().display())
    }
}

/// An `[[accept]]` of four lines and more.
fn accept(namespace: &str, what: &str) -> String {
    format!("[[accept]]\nnamespace = '{namespace}'\nreason = 'it is meant'\n{what}\n")
}

/// What the JSON report says was accepted in a collection.
#[track_caller]
fn accepted<'o>(outcome: &'o Outcome, collection: &str) -> Vec<&'o str> {
    let notes = outcome.collection(collection)["notes"].as_array().unwrap().iter();
    let texts = notes.filter_map(|note| note.as_str()?.strip_prefix("accepted that "));
    texts.map(|text| text.strip_suffix(" (it is meant)").unwrap()).collect()
}
