//! Compares the definitions that a diff file lists once more.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::Listed;
use crate::diff::definitions::compare;
use crate::endpoint::Metadata;
use crate::model::namespace::Scope;
use crate::model::{Comparison, Remarks, Selection, Sides};

/// An index's or an option's property, without the path within it.
pub fn whole(property: &str) -> &str {
    property.split(": ").next().unwrap_or(property)
}

impl Listed {
    /// The listed indexes, options and shard key that still differ, each named as a whole. A line for
    /// the whole collection lists all of them.
    pub fn differing_properties(&self, metadata: Sides<&Metadata>) -> Result<BTreeSet<String>> {
        if self.properties.is_empty() {
            return Ok(BTreeSet::new());
        }
        let databases = Sides::new(|side| Some(&*self.names[side].database));
        let scope = Scope::new(&Selection::default(), databases)?;
        let mut remarks = Remarks::default();
        let differences = compare(metadata, &Comparison::default(), &scope, &mut remarks);
        if let Some(problem) = remarks.problem() {
            bail!("{problem}");
        }
        let is_listed = |property: &String| {
            self.properties.iter().any(|it| it == "collection" || whole(it) == property)
        };
        let properties = differences.into_iter().map(|difference| difference.property);
        Ok(properties.filter(is_listed).collect())
    }
}
