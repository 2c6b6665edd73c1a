//! What a diff file lists. These are suspects and not facts, since either side may have changed
//! since the file was written.
//!
//! [`Suspects`] holds the list, and a [`Finder`] reads what one side has under its keys now.

mod definitions;
mod fields;
mod line;
mod lookup;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rusqlite::Connection;

use self::definitions::whole;
use self::line::Subject;
pub use self::line::{Line, each_line};
pub use self::lookup::{Finder, Holding, Lookup};
use crate::journal::database::{one, run};
use crate::model::report::Kind;
use crate::model::{LeftOut, Namespace, Sides, Value, source_tag};

const TABLES: &str = "
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -16000;
    CREATE TABLE suspects (
        position INTEGER PRIMARY KEY, collection, key, missing, extra, changed, fields,
        UNIQUE (collection, key)
    );
    CREATE INDEX in_file_order ON suspects (collection, position);";
const ADD: &str = "INSERT INTO suspects VALUES (NULL, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    missing = missing OR excluded.missing, extra = extra OR excluded.extra,
    changed = changed OR excluded.changed, fields = coalesce(excluded.fields, fields)";
const NO_ROOM: &str = "cannot keep its keys in a temporary file; TMPDIR chooses the folder";

/// A page of keys ends once they take this many bytes.
const PAGE_BYTES: usize = 4 << 20;
/// The properties whose line stands for documents that are not listed one by one.
const OF_ALL_DOCUMENTS: [&str; 4] = ["collection", "digest", "document order", "document count"];

/// The contents of a diff file, without repeats. Its keys are in a temporary database, so memory
/// does not grow with their number.
pub struct Suspects {
    keys: Mutex<Connection>,
    /// In the order of their names on the source.
    collections: Vec<Listed>,
    source_tags: BTreeSet<String>,
}

/// A collection that a diff file names.
#[derive(Clone, Debug)]
pub struct Listed {
    id: u64,
    /// Its names when the file was written.
    pub names: Sides<Namespace>,
    /// The properties of its `metadata` lines.
    pub properties: BTreeSet<String>,
    /// How many different keys are listed.
    pub keys: u64,
    /// What its lines say was left out of the comparison.
    pub left_out: LeftOut,
}

/// A listed key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Suspect {
    position: u64,
    /// The document's `_id`.
    pub key: Value,
    /// What the file says of it.
    pub kinds: Kinds,
    /// The JSON of the `fields` in its last line that has any.
    fields: Option<String>,
}

/// The kinds of the lines that have one key. There can be several, as when a document has changed
/// and also has a second copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Kinds {
    /// The target lacked it.
    pub missing: bool,
    /// Only the target had it, or the target had one more copy.
    pub extra: bool,
    /// It differed.
    pub changed: bool,
}

impl Suspects {
    /// Reads a diff file to its end, and closes it.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(File::open(path)?);
        read().with_context(|| format!("cannot read the diff file {}", path.display()))
    }

    pub(crate) fn parse(file: impl Read) -> Result<Self> {
        let mut connection = Connection::open("")?;
        connection.execute_batch(TABLES)?;
        let sql = connection.transaction()?;
        let mut by_source = BTreeMap::<Namespace, Vec<Listed>>::new();
        let (mut last_id, mut source_tags) = (0, BTreeSet::new());
        each_line(file, |Line { names, subject, source_tag, left_out, .. }| {
            source_tags.extend(source_tag);
            // After a rename, the target can have a stray collection with the source's old name.
            let namesakes = by_source.entry(names.source.clone()).or_default();
            let place = namesakes.iter().position(|it| it.names == names).unwrap_or_else(|| {
                last_id += 1;
                namesakes.push(Listed {
                    id: last_id,
                    names,
                    properties: BTreeSet::new(),
                    keys: 0,
                    left_out,
                });
                namesakes.len() - 1
            });
            let listed = &mut namesakes[place];
            listed.left_out = listed.left_out.or(left_out);
            match subject {
                Subject::Property(property) => _ = listed.properties.insert(property),
                Subject::Document(key, Kinds { missing, extra, changed }, fields) => {
                    let row = (listed.id, key, missing, extra, changed, fields);
                    run(&sql, ADD, row).context(NO_ROOM)?;
                }
            }
            Ok(())
        })?;
        let mut collections = Vec::from_iter(by_source.into_values().flatten());
        for listed in &mut collections {
            let count = "SELECT count(*) FROM suspects WHERE collection = ?";
            listed.keys = one(&sql, count, [listed.id])?;
        }
        sql.commit().context(NO_ROOM)?;
        Ok(Self { keys: Mutex::new(connection), collections, source_tags })
    }

    /// Whether a line says that its source was the endpoint with that description.
    pub fn has_source(&self, description: &str) -> bool {
        self.source_tags.contains(&source_tag(description))
    }

    /// Every collection that the file names, in the order of their names on the source.
    pub fn collections(&self) -> &[Listed] {
        &self.collections
    }

    /// What the file lists for a collection, which may since have been given another name on the
    /// target.
    pub fn of(&self, names: &Sides<Namespace>) -> Option<&Listed> {
        let start = self.collections.partition_point(|it| it.names.source < names.source);
        let namesakes =
            self.collections[start..].iter().take_while(|it| it.names.source == names.source);
        namesakes.max_by_key(|it| it.names.target == names.target)
    }

    /// The next keys of a collection in the file's order: at most `most`, and fewer if they are long.
    /// There are none only at the end.
    pub fn keys(
        &self,
        listed: &Listed,
        after: Option<&Suspect>,
        most: usize,
    ) -> Result<Vec<Suspect>> {
        let sql = self.keys.lock();
        let mut query = sql.prepare_cached(
            "SELECT position, key, missing, extra, changed, fields FROM suspects
            WHERE collection = ? AND position > ? ORDER BY position",
        )?;
        let mut rows = query.query((listed.id, after.map_or(0, |it| it.position)))?;
        let (mut page, mut bytes) = (Vec::new(), 0);
        while page.len() < most
            && bytes < PAGE_BYTES
            && let Some(row) = rows.next()?
        {
            let kinds = Kinds { missing: row.get(2)?, extra: row.get(3)?, changed: row.get(4)? };
            let suspect =
                Suspect { position: row.get(0)?, key: row.get(1)?, kinds, fields: row.get(5)? };
            bytes += suspect.key.bytes.len() + suspect.fields.as_ref().map_or(0, String::len);
            page.push(suspect);
        }
        Ok(page)
    }

    /// Whether a key is listed for a collection.
    pub fn has_key(&self, listed: &Listed, key: &Value) -> Result<bool> {
        let query = "SELECT EXISTS (SELECT 1 FROM suspects WHERE collection = ? AND key = ?)";
        one(&self.keys.lock(), query, (listed.id, key))
    }

    /// Whether a difference is in something that the file lists for a collection.
    pub(crate) fn covers(&self, listed: &Listed, difference: &Kind) -> Result<bool> {
        // A property is named in full, or as one path of it, according to how it differs.
        match (difference, difference.key()) {
            _ if listed.stands_for_all_documents() => Ok(true),
            (_, Some(key)) => self.has_key(listed, key),
            (Kind::Metadata { property, .. }, None) => Ok(property == "collection"
                || listed.properties.iter().any(|it| whole(it) == whole(property))),
            _ => Ok(false),
        }
    }
}

impl Listed {
    /// Whether one of its lines stands for documents that are not listed one by one, as when a side
    /// lacked the whole collection.
    pub fn stands_for_all_documents(&self) -> bool {
        OF_ALL_DOCUMENTS.iter().any(|property| self.properties.contains(*property))
    }
}
