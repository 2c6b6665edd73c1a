//! The keys of the documents whose differences the latest run accepts.
//!
//! Only `status` reads them. A verdict goes by its own run's acceptances.

use anyhow::Result;

use super::database::run;
use super::{Id, Journal, keys};
use crate::model::ListedKeys;

/// The differences that are not accepted. The JSON of each starts with the name of its kind. Of
/// several with one key and kind, only the first is accepted.
pub const OPEN_DIFFERENCES: &str = r#"SELECT * FROM main.differences d
    WHERE NOT EXISTS (SELECT 1 FROM accepted a WHERE a.collection = d.collection AND a.key = d.key
        AND ltrim(d.detail, '{"') LIKE a.kind || '"%'
        AND NOT EXISTS (SELECT 1 FROM main.differences e WHERE e.collection = d.collection
            AND e.key = d.key AND e.rowid < d.rowid AND ltrim(e.detail, '{"') LIKE a.kind || '"%'))"#;

impl Journal {
    pub(crate) fn accept_documents(&self, collection: Id, lists: &[&ListedKeys]) -> Result<()> {
        let insert = "INSERT OR IGNORE INTO accepted VALUES (?, ?, ?)";
        self.database.change(|sql| {
            for ListedKeys { missing, extra, changed } in lists {
                for (kind, listed) in [("missing", missing), ("extra", extra), ("changed", changed)]
                {
                    for key in listed {
                        run(sql, insert, (collection, keys::columns(key).0, kind))?;
                    }
                }
            }
            Ok(())
        })
    }
}
