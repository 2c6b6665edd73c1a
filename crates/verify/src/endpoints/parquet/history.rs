//! What a row did to its key, and whether a key's rows can all be one document's.
//!
//! A column cannot tell `1` from `"1"`, or an ObjectId from its hexadecimal, but MongoDB can hold
//! both. A row of one then replaces the other, and hides that its deletion was never exported.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Load,
    Insert,
    Update,
    Delete,
}

/// What a row shows of its `_id`'s type.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum IdType {
    #[default]
    Unknown,
    String,
    Other,
}

/// What an entry keeps of its row. Packed, it sorts in the order that rows apply in.
#[derive(Clone, Copy)]
pub struct Locator {
    pub number: u64,
    pub operation: Operation,
    pub id_type: IdType,
    /// Whether it is one of the changes to compare, if only some are.
    pub is_selected: bool,
    /// Whether its `_doc` ends early.
    pub is_truncated: bool,
}

impl Locator {
    pub fn pack(self) -> u64 {
        self.number << 6
            | u64::from(self.is_truncated) << 5
            | (self.operation as u64) << 3
            | (self.id_type as u64) << 1
            | u64::from(self.is_selected)
    }

    pub fn unpack(bits: u64) -> Self {
        use Operation::{Delete, Insert, Load, Update};
        Self {
            number: bits >> 6,
            is_truncated: bits >> 5 & 1 != 0,
            operation: [Load, Insert, Update, Delete][(bits >> 3 & 3) as usize],
            id_type: [IdType::Unknown, IdType::String, IdType::Other][(bits >> 1 & 3) as usize],
            is_selected: bits & 1 != 0,
        }
    }
}

/// A key's rows since a deletion, taken from the last to the first.
#[derive(Default)]
pub struct History {
    id_type: IdType,
    /// The hashes of the rows that made the document.
    loaded: Option<u64>,
    inserted: Option<u64>,
    is_updated_after_insert: bool,
}

impl History {
    /// Takes the next earlier row, and says whether it can be of the same document as the rest.
    ///
    /// DMS repeats changes after a restart, and those that were made during the full load. So one
    /// insert can come twice, or after a loaded row that has the updates to it already.
    pub fn admits(&mut self, row: Locator, hash: u64) -> bool {
        let is_same = |known: Option<u64>| known.is_none_or(|it| it == hash);
        let fits = match row.operation {
            Operation::Delete => {
                *self = Self::default();
                true
            }
            Operation::Update => {
                self.is_updated_after_insert |= self.inserted.is_none();
                true
            }
            Operation::Insert => is_same(self.inserted.replace(hash)),
            Operation::Load => {
                is_same(self.loaded.replace(hash))
                    && (is_same(self.inserted) || self.is_updated_after_insert)
            }
        };
        if self.id_type == IdType::Unknown {
            self.id_type = row.id_type;
        }
        fits && (row.id_type == IdType::Unknown || row.id_type == self.id_type)
    }
}
