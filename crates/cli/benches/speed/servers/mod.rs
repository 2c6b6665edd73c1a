//! The operator and `verify`, on real servers. Each public module is a section.

pub mod cache;
pub mod collections;
pub mod differences;
pub mod scattered;
pub mod shapes;
pub mod shards;
pub mod state;

mod data;
mod db_hash;
mod pair;
mod side;
