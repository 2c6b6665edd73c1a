//! Makes a MongoDB target's listed documents equal to the source's, and undoes that. This is the
//! only crate that writes to a store.
//!
//! A diff file lists suspects, and not instructions. For each batch of keys, `rounds` reads the
//! target, asks a goal what it should hold, saves the old documents in the `undo` file, and writes
//! on condition that the target is still as it was read. Then it starts over, so a key is only done
//! once a read has shown that. The goal of a [`Repair`] is the source, and that of an [`Undo`] is
//! what the undo file remembers. `mongo` has the conditional writes.

mod change;
mod definitions;
mod goals;
mod mongo;
mod passes;
mod refusals;
mod repairing;
pub mod report;
mod rounds;
#[cfg(test)]
mod simulation;
mod undo;
mod undoing;

pub use self::passes::Control;
pub use self::repairing::Repair;
pub use self::undoing::Undo;
