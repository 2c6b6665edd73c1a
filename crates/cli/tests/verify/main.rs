//! `bsonhash verify` against real servers. Tests share a few deployments, with a database each.

mod access;
mod backups;
mod builds;
mod collections;
mod counts;
mod documents;
mod faults;
mod files;
mod hashed;
mod keys;
mod lasting;
mod limits;
mod options;
mod output;
mod planted;
mod replicas;
mod sharding;
mod shards;
mod stalls;
mod stillness;
mod stores;
mod support;
mod verbose;
mod versions;
mod writes;
