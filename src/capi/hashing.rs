//! Checking and hashing, for any C caller.

use super::header::*;
use super::names::status_of;
use super::{numbered, output, read_bytes, read_options};
use crate::fnv::Kernel;
use crate::{Digest, Error};

fn status(call: impl FnOnce() -> Result<(), bsonhash_status>) -> bsonhash_status {
    call().err().unwrap_or(BSONHASH_OK)
}

/// # Safety
///
/// `error_offset` is null or writable.
unsafe fn malformed(error: Error, error_offset: *mut usize) -> bsonhash_status {
    // SAFETY: the caller's duty.
    if let Ok(offset) = unsafe { output(error_offset) } {
        offset.write(error.offset);
    }
    status_of(error.cause)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn bsonhash_validate(
    document: *const u8,
    len: usize,
    error_offset: *mut usize,
) -> bsonhash_status {
    // SAFETY: the module's contract covers both pointers.
    status(|| unsafe {
        crate::validate(read_bytes(document, len)?).map_err(|error| malformed(error, error_offset))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn bsonhash_document(
    document: *const u8,
    len: usize,
    options: bsonhash_options,
    digest: *mut u8,
    capacity: usize,
    digest_len: *mut usize,
    error_offset: *mut usize,
) -> bsonhash_status {
    status(|| {
        // SAFETY: the module's contract.
        let (document, digest_len) = unsafe { (read_bytes(document, len)?, output(digest_len)?) };
        if digest.is_null() {
            return Err(BSONHASH_NULL_POINTER);
        }
        let hash = crate::hash(document, read_options(options)?)
            // SAFETY: the module's contract.
            .map_err(|error| unsafe { malformed(error, error_offset) })?;
        let bytes = hash.as_bytes();
        if capacity < bytes.len() {
            return Err(BSONHASH_SHORT_BUFFER);
        }
        // SAFETY: `digest` is not null and has room for `capacity` bytes, which is enough.
        unsafe { digest.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        digest_len.write(bytes.len());
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn bsonhash_term(
    digest: *const u8,
    digest_len: usize,
    term: *mut u64,
) -> bsonhash_status {
    status(|| {
        // SAFETY: the module's contract.
        let (bytes, term) = unsafe { (read_bytes(digest, digest_len)?, output(term)?) };
        term.write(Digest::from_bytes(bytes).ok_or(BSONHASH_BAD_ARGUMENT)?.term());
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn bsonhash_fnv1a_64(bytes: *const u8, len: usize) -> u64 {
    // SAFETY: the module's contract.
    crate::fnv1a_64(unsafe { read_bytes(bytes, len) }.unwrap_or_default())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn bsonhash_fnv1a_64_on(
    kernel: u32,
    bytes: *const u8,
    len: usize,
    hash: *mut u64,
) -> bsonhash_status {
    status(|| {
        // SAFETY: the module's contract.
        let (bytes, hash) = unsafe { (read_bytes(bytes, len)?, output(hash)?) };
        hash.write(numbered(Kernel::available(), kernel)?.hash(bytes));
        Ok(())
    })
}
