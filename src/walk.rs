//! A depth-first walk over every element of a document, on a fixed stack.

use arrayvec::ArrayVec;

use crate::element::{Fields, Span, outermost};
use crate::{Cause, Error};

/// The deepest nesting accepted, with the outermost document as level 1. A server's own limit is
/// 200 by default, and cannot be set above 1,000.
pub const MAX_DEPTH: usize = 1024;

/// Checks that `document` is exactly one well-formed BSON document.
///
/// It checks lengths, terminators, type bytes, booleans, depth and size. It accepts what servers
/// store although the specification frowns on it: invalid UTF-8, repeated names, odd array keys.
pub fn validate(document: &[u8]) -> Result<(), Error> {
    walk(document, &mut Nothing)
}

/// What a walk does on its way.
pub(crate) trait Visitor {
    /// What `enter` leaves for the matching `leave`.
    type Suspended;

    /// An element without a nested document.
    fn leaf(&mut self, element: Span);

    /// An element whose `nested` fields are visited next.
    fn enter(&mut self, element: Span, nested: Fields) -> Self::Suspended;

    /// The end of a nested document.
    fn leave(&mut self, suspended: Self::Suspended);
}

#[inline(always)]
pub(crate) fn walk<V: Visitor>(document: &[u8], visitor: &mut V) -> Result<(), Error> {
    let mut fields = outermost(document)?;
    // Where each enclosing document ends. `MAX_SIZE` keeps offsets within `u32`.
    let mut enclosing = ArrayVec::<(u32, V::Suspended), { MAX_DEPTH - 1 }>::new();
    loop {
        if let Some(element) = fields.read(document)? {
            let Some(nested) = element.nested else {
                visitor.leaf(element);
                continue;
            };
            enclosing
                .try_push((fields.end as u32, visitor.enter(element, nested)))
                .map_err(|_| Cause::TooDeep.at(element.start))?;
            fields = nested;
        } else if let Some((end, suspended)) = enclosing.pop() {
            visitor.leave(suspended);
            // A nested document is always the last part of its element.
            fields = Fields { next: fields.end + 1, end: end as usize };
        } else {
            return Ok(());
        }
    }
}

struct Nothing;

impl Visitor for Nothing {
    type Suspended = ();

    fn leaf(&mut self, _: Span) {}

    fn enter(&mut self, _: Span, _: Fields) {}

    fn leave(&mut self, (): ()) {}
}
