//! Words for the header's numbers.

use core::ffi::{CStr, c_char};

use super::header::*;
use super::numbered;
use crate::fnv::Kernel;
use crate::operator::Operator;
use crate::{Algorithm, Cause, FieldOrder};

macro_rules! causes {
    ($($cause:ident = $status:ident),* $(,)?) => {
        pub(super) const fn status_of(cause: Cause) -> bsonhash_status {
            match cause { $(Cause::$cause => $status),* }
        }

        const fn cause_of(status: bsonhash_status) -> Option<Cause> {
            match status { $($status => Some(Cause::$cause),)* _ => None }
        }
    };
}
causes! {
    Truncated = BSONHASH_TRUNCATED,
    TrailingBytes = BSONHASH_TRAILING_BYTES,
    TooLarge = BSONHASH_TOO_LARGE,
    TooDeep = BSONHASH_TOO_DEEP,
    BadLength = BSONHASH_BAD_LENGTH,
    Overrun = BSONHASH_OVERRUN,
    MissingTerminator = BSONHASH_MISSING_TERMINATOR,
    EarlyTerminator = BSONHASH_EARLY_TERMINATOR,
    UnknownType = BSONHASH_UNKNOWN_TYPE,
    BadBoolean = BSONHASH_BAD_BOOLEAN,
}

pub(super) fn status_text(status: bsonhash_status) -> &'static CStr {
    match status {
        BSONHASH_OK => c"success",
        BSONHASH_NULL_POINTER => c"a pointer is null",
        BSONHASH_SHORT_BUFFER => c"the buffer is too short for the digest",
        BSONHASH_BAD_ARGUMENT => c"a number or length is not one that the function takes",
        BSONHASH_REFUSED => c"the operator refuses",
        _ => cause_of(status).map_or(c"an unknown status", Cause::text),
    }
}

fn pointer(name: Result<&'static CStr, bsonhash_status>) -> *const c_char {
    name.map_or(core::ptr::null(), CStr::as_ptr)
}

#[unsafe(no_mangle)]
pub extern "C" fn bsonhash_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[unsafe(no_mangle)]
pub extern "C" fn bsonhash_kernel_name(kernel: u32) -> *const c_char {
    pointer(numbered(Kernel::available(), kernel).map(Kernel::name))
}

#[unsafe(no_mangle)]
pub extern "C" fn bsonhash_status_text(status: bsonhash_status) -> *const c_char {
    status_text(status).as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn bsonhash_algorithm_name(algorithm: u32) -> *const c_char {
    pointer(numbered(Algorithm::ALL, algorithm).map(Algorithm::name))
}

#[unsafe(no_mangle)]
pub extern "C" fn bsonhash_field_order_name(field_order: u32) -> *const c_char {
    pointer(numbered(FieldOrder::ALL, field_order).map(FieldOrder::name))
}

#[unsafe(no_mangle)]
pub extern "C" fn bsonhash_operator_name(op: u32) -> *const c_char {
    pointer(numbered(Operator::ALL, op).map(Operator::name))
}
