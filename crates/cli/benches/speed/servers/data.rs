//! The documents that the servers are given.

use bson::spec::BinarySubtype;
use bson::{Binary, RawBson, RawDocumentBuf};
use bsonhash_testdata::generated::{Ids, document, id};

pub fn generate(count: u64, size: usize, ids: Ids) -> impl Iterator<Item = RawDocumentBuf> + Clone {
    (0..count).map(move |index| document(index, size, ids))
}

/// Kinds of `_id` whose order has nothing to do with the order of insertion.
#[derive(Clone, Copy)]
pub enum RandomKey {
    ObjectId,
    Uuid,
    Email,
}

impl RandomKey {
    pub fn name(self) -> &'static str {
        match self {
            Self::ObjectId => "random ObjectIds",
            Self::Uuid => "UUIDs",
            Self::Email => "string keys",
        }
    }

    /// The `_id` of document number `index`.
    pub fn id(self, index: u64) -> RawBson {
        let mut rng = fastrand::Rng::with_seed(index);
        match self {
            Self::ObjectId => id(index, Ids::Random).into(),
            Self::Uuid => {
                let bytes = rng.u128(..).to_be_bytes().into();
                Binary { subtype: BinarySubtype::Uuid, bytes }.into()
            }
            Self::Email => {
                let name: String = (0..rng.usize(4..=12)).map(|_| rng.lowercase()).collect();
                format!("{name}.{index}@example.com").into()
            }
        }
    }

    /// The generator's document number `index`, with this kind of `_id` in place of its own.
    pub fn document(self, index: u64, size: usize) -> RawDocumentBuf {
        let mut rekeyed = bson::rawdoc! {"_id": self.id(index)};
        for field in document(index, size, Ids::Ordered).iter().skip(1) {
            let (name, value) = field.expect("the generator makes valid BSON");
            rekeyed.append(name, value);
        }
        rekeyed
    }
}
