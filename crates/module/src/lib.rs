//! The code that goes inside servers, embedded so that it outlives the build folder, and the means
//! to preload it.

mod install;
mod preload;

pub use install::{InstallError, cache_folder, install, install_in};
pub use preload::{Preload, PreloadError, Verdict};

/// The shared library that adds the operators to a stock `mongod` or `mongos` under `LD_PRELOAD`.
pub static MODULE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/module.so"));

/// `libbsonhash.a` without Rust's standard library, for linking into a custom server.
pub static STATIC_LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libbsonhash.a"));

/// `bsonhash.h`.
pub static HEADER: &str = include_str!("../../../include/bsonhash.h");
