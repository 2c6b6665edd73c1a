//! Holds two documents against the fields that their line of a diff file lists.

use anyhow::Result;
use serde::Deserialize;

use super::Suspect;
use crate::diff::fields::changes;
use crate::model::report::Change;
use crate::model::{Rules, Sides};

#[derive(Deserialize)]
struct ListedField {
    path: String,
    change: Change,
}

impl Suspect {
    /// Whether the diff file accounts for every field in which two documents differ. If it does not,
    /// either a side has changed since, or the run that wrote the file ignored a field or filtered
    /// one of the documents out. A `changed` line without `fields` accounts for anything, and one that
    /// ends in `more` for anything past its last field. The order of fields and the types of equal
    /// numbers never count.
    pub fn accounts_for(&self, documents: Sides<&[u8]>) -> Result<bool> {
        let mut listed: Vec<ListedField> = match &self.fields {
            Some(fields) => serde_json::from_str(fields).unwrap_or_default(),
            None if self.kinds.changed => return Ok(true),
            None => Vec::new(),
        };
        let is_cut_short = listed.iter().any(|field| field.change == Change::More);
        listed.retain(|field| !matches!(field.change, Change::More | Change::FieldOrder));
        let is_accounted_for = |rules: &Rules| {
            let normal =
                documents.map(|_, document| rules.normalize_numbers(document)).transpose()?;
            let mut found = changes(Sides::new(|side| &*normal[side]), rules)?;
            if is_cut_short {
                found.truncate(listed.len());
            }
            anyhow::Ok(found.iter().all(|change| listed.iter().any(|it| it.path == change.path)))
        };
        // The run may have had either of these rules. Overwriting what they hide loses no value.
        let mut rules = Rules::default();
        rules.ignore_field_order();
        if is_accounted_for(&rules)? {
            return Ok(true);
        }
        rules.compare_numbers_by_value();
        is_accounted_for(&rules)
    }
}
