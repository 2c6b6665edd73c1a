//! The operators, for server glue.

use core::ffi::{CStr, c_char};
use core::fmt::{self, Write};

use super::header::*;
use super::names::status_text;
use super::{numbered, output, read_bytes, read_options};
use crate::element::kind;
use crate::operator::{Failure, Operator, parse_arguments};

enum Problem<'a> {
    /// The glue's mistake.
    Misuse(bsonhash_status),
    /// The client's.
    Refusal(Failure<'a>),
}

impl From<bsonhash_status> for Problem<'_> {
    fn from(status: bsonhash_status) -> Self {
        Self::Misuse(status)
    }
}

/// Runs `call`, and words its problem for the client.
///
/// # Safety
///
/// `failure` is null or writable.
#[inline(always)]
unsafe fn answer<'a>(
    op: u32,
    failure: *mut bsonhash_failure,
    call: impl FnOnce(Operator) -> Result<(), Problem<'a>>,
) -> bsonhash_status {
    // SAFETY: the caller's duty.
    let Ok(failure) = (unsafe { output(failure) }) else {
        return BSONHASH_NULL_POINTER;
    };
    let operator = numbered(Operator::ALL, op);
    match operator.map_err(Problem::Misuse).and_then(call) {
        Ok(()) => BSONHASH_OK,
        Err(problem) => {
            let failure = failure.write(bsonhash_failure { code: 0, message: [0; _] });
            describe(operator.map_or(c"bsonhash", Operator::name), problem, failure)
        }
    }
}

#[cold]
fn describe(name: &CStr, problem: Problem<'_>, failure: &mut bsonhash_failure) -> bsonhash_status {
    const INTERNAL_ERROR: i32 = 1;
    let [room @ .., _nul] = &mut failure.message;
    let mut message = Truncating(room.iter_mut());
    message.push(name.to_bytes());
    match problem {
        Problem::Misuse(status) => {
            failure.code = INTERNAL_ERROR;
            message.push(b" was called wrongly: ");
            message.push(status_text(status).to_bytes());
            status
        }
        Problem::Refusal(refusal) => {
            failure.code = refusal.code();
            // `Truncating` never fails.
            let _ = write!(message, " {refusal}");
            BSONHASH_REFUSED
        }
    }
}

struct Truncating<'a>(core::slice::IterMut<'a, c_char>);

impl Truncating<'_> {
    fn push(&mut self, bytes: &[u8]) {
        bytes.iter().zip(&mut self.0).for_each(|(&byte, slot)| *slot = byte as c_char);
    }
}

impl Write for Truncating<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes());
        Ok(())
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn bsonhash_operator_parse(
    op: u32,
    value_type: u8,
    value: *const u8,
    len: usize,
    options: *mut bsonhash_options,
    failure: *mut bsonhash_failure,
) -> bsonhash_status {
    // SAFETY: the module's contract covers all three pointers.
    unsafe {
        answer(op, failure, |_| {
            let (value, options) = (read_bytes(value, len)?, output(options)?);
            let parsed = parse_arguments(value_type, value).map_err(Problem::Refusal)?;
            let (algorithm, field_order) = (parsed.algorithm as u32, parsed.field_order as u32);
            options.write(bsonhash_options { algorithm, field_order });
            Ok(())
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn bsonhash_operator_evaluate(
    op: u32,
    options: bsonhash_options,
    input_type: u8,
    document: *const u8,
    len: usize,
    result: *mut bsonhash_output,
    failure: *mut bsonhash_failure,
) -> bsonhash_status {
    // SAFETY: the module's contract covers all three pointers.
    unsafe {
        answer(op, failure, |operator| {
            let (options, result) = (read_options(options)?, output(result)?);
            let document =
                if input_type == kind::OBJECT { read_bytes(document, len)? } else { &[] };
            let value = operator.evaluate(options, input_type, document);
            result.write(bsonhash_output { bson: value.map_err(Problem::Refusal)?.0 });
            Ok(())
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn bsonhash_operator_refuse_stored(
    op: u32,
    failure: *mut bsonhash_failure,
) -> bsonhash_status {
    // SAFETY: the module's contract.
    unsafe { answer(op, failure, |_| Err(Problem::Refusal(Failure::StoredDefinition))) }
}
