//! The patch on small made-up trees, which have only the shape of real ones.

mod install;
mod made_up;
mod recognise;
mod undo;
