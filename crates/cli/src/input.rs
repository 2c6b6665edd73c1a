//! Reads arguments so that a URI, which may hold a password, is never repeated.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::error::ContextValue;
use clap::value_parser;

pub fn is_uri(argument: impl AsRef<OsStr>) -> bool {
    argument.as_ref().to_string_lossy().contains("://")
}

/// A URI that comes from a file may bring a byte-order mark or a line ending. A path stays as it is.
pub fn address(argument: &str) -> &str {
    if is_uri(argument) { argument.trim_start_matches('\u{feff}').trim() } else { argument }
}

/// Errors name their paths, so a URI in the wrong place must not become one.
pub fn path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new()
        .try_map(|path| if is_uri(&path) { Err("it needs a path") } else { Ok(path) })
}

/// The path of a diff file to write.
pub fn diff_path() -> impl TypedValueParser<Value = PathBuf> {
    path().try_map(|path| match path.as_os_str() == "-" {
        true => Err("it needs a file, since the report goes to standard output"),
        false => Ok(path),
    })
}

/// Whole seconds, from one to a day's.
pub fn seconds() -> impl TypedValueParser<Value = Duration> {
    value_parser!(u64).range(1..=86_400).map(Duration::from_secs)
}

pub fn hide_uris(mut error: clap::Error) -> clap::Error {
    let quoted = error.context().filter(|(_, value)| is_uri(value.to_string()));
    for kind in quoted.map(|(kind, _)| kind).collect::<Vec<_>>() {
        error.insert(kind, ContextValue::String("<URI>".into()));
    }
    error
}
