//! Comparing MongoDB with a store that cannot hold BSON.
//!
//! That store's table offers a [`Form`]. Both sides' documents are put in it here in the client,
//! and from then on they are compared like any others.

use anyhow::Result;

use crate::model::{Side, Sides, Value};

/// What two stores can both carry, as BSON.
pub trait Form: Send + Sync {
    /// Appends a side's document in this form, and gives the key that it is matched on.
    ///
    /// Equal bytes must mean equal documents. Unequal bytes are left to [`Self::reconcile`].
    fn shape(&self, side: Side, document: &[u8], out: &mut Vec<u8>) -> Result<Value>;

    /// Shapes two documents of one key together, for what neither can say alone.
    fn reconcile(&self, documents: Sides<&[u8]>) -> Result<Sides<Vec<u8>>> {
        let shape = |side| {
            let mut shaped = Vec::new();
            self.shape(side, documents[side], &mut shaped).map(|_| shaped)
        };
        Sides::new(shape).transpose()
    }

    /// Whether the target holds only the start of this document, so that no field can be judged.
    fn is_cut_short(&self, _target: &[u8]) -> Result<bool> {
        Ok(false)
    }

    /// Every key that a side might store a document of this key under, if they can be listed.
    fn stored_keys(&self, side: Side, key: &Value) -> Option<Vec<Value>>;

    /// The only keys to compare, unless that is all of them.
    fn only(&self) -> Option<Box<dyn Iterator<Item = Result<Value>> + '_>> {
        None
    }
}
