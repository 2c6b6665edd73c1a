//! What a run found. These types are also the JSON report and the diff file's lines.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize, Serializer};

use crate::model::verdict::{Proof, Verdict};
use crate::model::{Namespace, Provenance, Remarks, Sides, Value};

/// What no run looks at.
pub const NEVER_COMPARED: &str = "users, roles, system collections other than system.js, the local \
    and config databases, server settings, zones, chunk placement, search indexes, and what \
    indexes contain";

/// The result of a run.
#[derive(Debug, Serialize)]
pub struct Report {
    /// The worst of the collections' states and the run's own.
    pub verdict: Verdict,
    /// What was selected, in words.
    pub scope: String,
    /// What was compared with what.
    #[serde(flatten)]
    pub endpoints: Sides<EndpointReport>,
    /// What concerns no one collection.
    #[serde(flatten)]
    pub remarks: Remarks,
    /// Each collection, by name.
    pub collections: Vec<CollectionReport>,
    /// [`NEVER_COMPARED`].
    pub never_compared: &'static str,
}

/// One side of a run.
#[derive(Debug, Serialize)]
pub struct EndpointReport {
    /// What it is.
    pub endpoint: String,
    /// Why documents were hashed in the client. Empty if none were.
    pub hashed_in_client: BTreeSet<String>,
    /// The ways in which its collections are known to have been still.
    pub proved_still_by: BTreeSet<Proof>,
}

/// The result for one collection.
#[derive(Clone, Debug, Serialize)]
pub struct CollectionReport {
    /// Its name on the source.
    pub namespace: Namespace,
    /// Its name on the target, if that is another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_namespace: Option<Namespace>,
    /// Its state.
    pub state: Verdict,
    /// How many documents were compared, if any were looked for.
    pub documents: Option<Sides<u64>>,
    /// How many differences of each kind it has.
    #[serde(flatten)]
    pub differences: Tally,
    /// What qualifies its state.
    #[serde(flatten)]
    pub remarks: Remarks,
}

/// Differences by kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tally {
    /// Documents that the target lacks.
    pub missing: u64,
    /// Documents that only the target has.
    pub extra: u64,
    /// Documents that differ.
    pub changed: u64,
    /// Differences in anything but a document.
    pub metadata: u64,
    /// Documents that only one side has, and that are past their expiry. They are no difference.
    pub expired: u64,
}

impl Tally {
    pub(crate) fn add(&mut self, kind: &Kind) {
        *match kind {
            Kind::Missing(_) => &mut self.missing,
            Kind::Extra(_) => &mut self.extra,
            Kind::Changed { .. } => &mut self.changed,
            Kind::Metadata { .. } => &mut self.metadata,
            Kind::Expired(_) => &mut self.expired,
        } += 1;
    }

    /// Differences of any kind.
    pub fn total(&self) -> u64 {
        self.missing + self.extra + self.changed + self.metadata
    }
}

/// One difference: a line of the diff file.
#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    /// The collection's name on the source.
    pub namespace: Namespace,
    /// Its name on the target, if that is another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_namespace: Option<Namespace>,
    /// What differs.
    #[serde(flatten)]
    pub kind: Kind,
    /// For a document, how it was found.
    #[serde(flatten)]
    pub provenance: Option<Provenance>,
}

impl Difference {
    pub(crate) fn new(names: &Sides<Namespace>, kind: Kind) -> Self {
        let target_namespace = (names.source != names.target).then(|| names.target.clone());
        Self { namespace: names.source.clone(), target_namespace, kind, provenance: None }
    }

    /// Adds how it was found, if it is in a document.
    pub(crate) fn found_by(self, provenance: &Provenance) -> Self {
        Self { provenance: self.kind.key().map(|_| provenance.clone()), ..self }
    }
}

/// What differs.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Kind {
    /// The target lacks a document.
    Missing(Key),
    /// Only the target has a document, or it has one more copy.
    Extra(Key),
    /// A document differs.
    Changed {
        /// Which.
        #[serde(flatten)]
        key: Key,
        /// Where, if the two could be fetched.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        fields: Vec<FieldChange>,
    },
    /// Something other than a document differs.
    Metadata {
        /// What, as in `index name_1`.
        property: String,
        /// Each side's value, if it has one.
        #[serde(flatten)]
        values: Sides<Option<Value>>,
    },
    /// Only one side has a document, and it is past its expiry. This is counted, and never listed.
    Expired(Key),
}

impl Kind {
    /// The key of the document that differs, if it is one.
    pub fn key(&self) -> Option<&Value> {
        match self {
            Self::Missing(key)
            | Self::Extra(key)
            | Self::Expired(key)
            | Self::Changed { key, .. } => Some(&key.0),
            Self::Metadata { .. } => None,
        }
    }
}

/// A document's key. It serialises as `key`, and also as `key_bson` if JSON cannot hold it: the
/// type byte and the value's bytes, in hexadecimal.
#[derive(Clone, Debug)]
pub struct Key(pub Value);

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeMap;
        let Self(key) = self;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("key", key)?;
        if !key.survives_json() {
            map.serialize_entry("key_bson", &key.to_hex())?;
        }
        map.end()
    }
}

/// One place where two documents differ. Values are left out, since they may be private.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FieldChange {
    /// The dotted path, which is empty for the document itself.
    pub path: String,
    /// How it differs.
    pub change: Change,
    /// Its BSON type on each side that has it.
    #[serde(flatten)]
    pub types: Sides<Option<&'static str>>,
}

impl FieldChange {
    /// What stands for a number's type where that says nothing of how the number is stored.
    pub(crate) const NUMBER: &str = "number";

    /// Calls each of these types [`Self::NUMBER`].
    pub(crate) fn forget_types(&mut self, numbers: &[&str]) {
        let forget = |name| if numbers.contains(&name) { Self::NUMBER } else { name };
        self.types = self.types.map(|_, name| name.map(forget));
        if self.change == Change::Type && self.types.source == self.types.target {
            self.change = Change::Value;
        }
    }
}

/// How a field differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// The target lacks it.
    Missing,
    /// Only the target has it.
    Extra,
    /// Its type differs.
    Type,
    /// Its value differs.
    Value,
    /// Its fields are in another order.
    FieldOrder,
    /// The array item is stored under another key.
    ArrayKey,
    /// The target holds only the start of it.
    CutShort,
    /// More fields differ than are listed.
    More,
}
