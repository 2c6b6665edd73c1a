//! What fuzz/ runs on this crate's private parsers. Each check panics if its property fails.

mod addresses;
mod diff_file;
mod documents;
mod dynamodb;
mod export;
mod generate;
mod oplog;

/// Checks one input. It fails only if the input is too short to use.
pub type Check = fn(&[u8]) -> arbitrary::Result<()>;

/// The checks, by their targets' names.
pub const CHECKS: &[(&str, Check)] = &[
    ("uri", addresses::uri),
    ("namespaces", addresses::namespaces),
    ("dump_folder", addresses::dump_folder),
    ("oplog", oplog::oplog),
    ("definitions", documents::definitions),
    ("rendering", documents::rendering),
    ("differ", documents::differ),
    ("ignored_paths", documents::ignored_paths),
    ("diff_file", diff_file::diff_file),
    ("json", export::json),
    ("numbers", export::numbers),
    ("dms_names", export::dms_names),
    ("table_mode", export::table_mode),
    ("dynamodb", dynamodb::items),
];
