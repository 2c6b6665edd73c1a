//! Compares the definitions that a diff file lists once more.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::Listed;
use crate::diff::definitions::compare;
use crate::endpoint::Metadata;
use crate::model::acceptance::{PATH_SEPARATOR, PropertyDifference};
use crate::model::namespace::Scope;
use crate::model::{Comparison, Remarks, Selection, Sides};

/// An index's or an option's property, without the path within it. A name that has the separator is
/// cut short too.
pub fn whole(property: &str) -> &str {
    property.split(PATH_SEPARATOR).next().unwrap_or(property)
}

/// The property that a line is about: the longest that a side has and that the line's text starts
/// with. An index's name can have the separator, so the text alone does not tell.
fn named_by<'a>(text: &'a str, metadata: Sides<&Metadata>) -> Option<&'a str> {
    let ends = text.rmatch_indices(PATH_SEPARATOR).map(|(end, _)| &text[..end]);
    [text]
        .into_iter()
        .chain(ends)
        .find(|it| metadata.source.may_have(it) || metadata.target.may_have(it))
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
        let named =
            BTreeSet::from_iter(self.properties.iter().flat_map(|it| named_by(it, metadata)));
        let is_listed = |PropertyDifference { property, path, .. }: &PropertyDifference| {
            self.properties.contains(PropertyDifference::COLLECTION)
                || named.contains(&**property)
                || self.properties.contains(&[property, PATH_SEPARATOR, &path.join(".")].concat())
        };
        Ok(differences.into_iter().filter(is_listed).map(|it| it.property).collect())
    }
}
