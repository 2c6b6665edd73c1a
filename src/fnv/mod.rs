//! FNV-1a-64.

use core::hash::Hasher;

/// FNV-1a-64 of `bytes`.
pub fn fnv1a_64(bytes: &[u8]) -> u64 {
    let mut hasher = ::fnv::FnvHasher::default();
    hasher.write(bytes);
    hasher.finish()
}
