//! Which documents of a collection are compared, and by which rules.

use std::fmt;

use bson::{RawArrayBuf, RawDocumentBuf, rawdoc};

use crate::model::{LeftOut, Pattern, Rules, Value};

/// A filter and rules for some collections, on top of those of the whole run.
#[derive(Clone, Debug)]
pub struct NamespaceRule {
    /// The collections, by their names on the source.
    pub pattern: Pattern,
    /// What it adds for them.
    pub criteria: Criteria,
    /// Why, in the user's words.
    pub reason: Option<String>,
    /// Where the user wrote it, as in `shop.toml, line 7`.
    pub origin: String,
}

/// Which documents are compared, and what makes two of them the same.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Criteria {
    /// A MongoDB query that selects the documents.
    pub filter: Option<RawDocumentBuf>,
    /// What does not count in them.
    pub rules: Rules,
}

impl Criteria {
    /// Adds other criteria. A document must match both filters, and whatever either set of rules
    /// ignores is ignored.
    pub(crate) fn add(&mut self, other: &Self) {
        self.rules.add(&other.rules);
        self.filter = match (self.filter.take(), other.filter.clone()) {
            (Some(one), Some(other)) => {
                Some(rawdoc! { "$and": RawArrayBuf::from_iter([one, other]) })
            }
            (one, other) => one.or(other),
        };
    }

    /// A text that is equal only for equal criteria. State folders hold it.
    pub(crate) fn identity(&self) -> String {
        let Self { filter, rules } = self;
        let filter = filter.as_ref().map(|filter| hex::encode(filter.as_bytes()));
        let flags = [rules.ignores_field_order(), rules.compares_numbers_by_value()];
        serde_json::json!([filter, rules.ignored_fields(), flags]).to_string()
    }

    /// Comes before the [`Self::identity`] of a collection's own criteria, where a scan stores that.
    pub(crate) const MARK: &str = " criteria ";

    pub(crate) fn left_out(&self) -> LeftOut {
        let ignores_fields = !self.rules.ignored_fields().is_empty();
        LeftOut { ignores_fields, has_filter: self.filter.is_some() }
    }

    /// What the criteria with that [`Self::identity`] leave out.
    pub(crate) fn left_out_by(identity: &str) -> serde_json::Result<LeftOut> {
        let (filter, ignored, _): (Option<String>, Vec<String>, [bool; 2]) =
            serde_json::from_str(identity)?;
        Ok(LeftOut { ignores_fields: !ignored.is_empty(), has_filter: filter.is_some() })
    }

    /// A phrase for each part that is not the default. `also_ignored` joins the ignored fields.
    pub(crate) fn in_words(&self, also_ignored: impl Iterator<Item = String>) -> Vec<String> {
        let Self { filter, rules } = self;
        let order = rules.ignores_field_order().then(|| "field order".to_owned());
        let fields = rules.ignored_fields().into_iter().map(|path| format!("the field {path}"));
        let ignored = Vec::from_iter(order.into_iter().chain(fields).chain(also_ignored));
        let phrases = [
            filter.clone().map(|filter| format!("documents that match {}", Value::of(filter))),
            (!ignored.is_empty()).then(|| format!("ignoring {}", ignored.join(", "))),
            rules.compares_numbers_by_value().then(|| "comparing numbers by value".into()),
        ];
        phrases.into_iter().flatten().collect()
    }
}

impl fmt::Display for NamespaceRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let phrases = self.criteria.in_words(std::iter::empty());
        write!(f, "in {}, {}", self.pattern, phrases.join(", "))?;
        self.reason.iter().try_for_each(|reason| write!(f, " ({reason})"))
    }
}
