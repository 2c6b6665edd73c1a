//! Made-up orders of a chosen size, the same on every run.

use bson::oid::ObjectId;
use bson::{DateTime, RawArrayBuf, RawDocumentBuf, rawdoc};

/// How `_id`s relate to the order in which documents are inserted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ids {
    /// Rising, as a driver's ObjectIds do.
    Ordered,
    /// Scattered, as UUIDs are.
    Random,
}

/// The `_id` of document number `index`.
pub fn id(index: u64, ids: Ids) -> ObjectId {
    let lead = match ids {
        Ids::Ordered => 0,
        Ids::Random => fastrand::Rng::with_seed(index).u32(..),
    };
    let bytes = (u128::from(lead) << 64 | u128::from(index)).to_be_bytes();
    ObjectId::from_bytes(*bytes.last_chunk().expect("12 of 16 bytes"))
}

/// Document number `index`: a few scalars and a list of small objects, about `size` bytes in all.
pub fn document(index: u64, size: usize, ids: Ids) -> RawDocumentBuf {
    const WITHOUT_ITEMS: usize = 95;
    const ITEM: usize = 105;
    let mut rng = fastrand::Rng::with_seed(index);
    let mut item = |position: usize| {
        let note: String = (0..rng.usize(34..=46)).map(|_| rng.alphanumeric()).collect();
        let sku = format!("SKU-{:08}", rng.u32(..100_000_000));
        rawdoc! {"sku": sku, "qty": position as i32, "price": rng.f64(), "note": note}
    };
    let count = (size + ITEM / 2).saturating_sub(WITHOUT_ITEMS) / ITEM;
    rawdoc! {
        "_id": id(index, ids),
        "n": index as i64,
        "name": format!("user-{index}"),
        "at": DateTime::from_millis(index as i64 * 1000),
        "rank": index as f64 / 8.0,
        "on": index.is_multiple_of(3),
        "items": (0..count).map(&mut item).collect::<RawArrayBuf>(),
    }
}
