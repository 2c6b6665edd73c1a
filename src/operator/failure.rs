//! The operators' errors, with the server's error codes.

use core::fmt::{self, Display, Formatter, Write};

use crate::{Algorithm, Error, FieldOrder, type_name};

/// Why an operator refuses. Its text reads on from the operator's name and a space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant's text below says what it means")]
pub enum Failure<'a> {
    ArgumentsNotAnObject { found: u8 },
    MissingArgument { name: &'static str },
    UnknownArgument { name: &'a [u8] },
    RepeatedArgument { name: &'a [u8] },
    ArgumentNotAString { name: &'a [u8], found: u8 },
    UnknownAlgorithm { name: &'a [u8] },
    UnknownFieldOrder { name: &'a [u8] },
    InputNotAnObject { found: u8 },
    Malformed(Error),
    StoredDefinition,
}

impl Failure<'_> {
    /// The server's error code.
    pub const fn code(&self) -> i32 {
        const FAILED_TO_PARSE: i32 = 9;
        const TYPE_MISMATCH: i32 = 14;
        const INVALID_BSON: i32 = 22;
        const QUERY_FEATURE_NOT_ALLOWED: i32 = 224;
        match self {
            Self::InputNotAnObject { .. } => TYPE_MISMATCH,
            Self::Malformed(_) => INVALID_BSON,
            Self::StoredDefinition => QUERY_FEATURE_NOT_ALLOWED,
            _ => FAILED_TO_PARSE,
        }
    }
}

impl Display for Failure<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let type_of = |kind| type_name(kind).unwrap_or("missing");
        match *self {
            Self::ArgumentsNotAnObject { found } => write!(
                f,
                "takes an object such as {{input: \"$$ROOT\", algorithm: \"fnv1a_64\"}}, found: {}",
                type_of(found)
            ),
            Self::MissingArgument { name } => write!(f, "requires the argument '{name}'"),
            Self::UnknownArgument { name } => write!(
                f,
                "found an unknown argument {}; it takes 'input', 'algorithm' and 'fieldOrder'",
                Quoted(name)
            ),
            Self::RepeatedArgument { name } => {
                write!(f, "found the argument {} more than once", Quoted(name))
            }
            Self::ArgumentNotAString { name, found } => write!(
                f,
                "requires {} to be a constant string, found: {}",
                Quoted(name),
                type_of(found)
            ),
            Self::UnknownAlgorithm { name } => {
                unknown_choice(f, "algorithm", name, &Algorithm::ALL.map(Algorithm::name))
            }
            Self::UnknownFieldOrder { name } => {
                unknown_choice(f, "fieldOrder", name, &FieldOrder::ALL.map(FieldOrder::name))
            }
            Self::InputNotAnObject { found } => {
                write!(f, "requires a document input, found: {}", type_of(found))
            }
            Self::Malformed(error) => write!(f, "cannot read a document: {error}"),
            Self::StoredDefinition => f.write_str(
                "is not allowed in validators, views or other stored definitions, \
                 because a server without it could not load them",
            ),
        }
    }
}

impl core::error::Error for Failure<'_> {}

fn unknown_choice(
    f: &mut Formatter<'_>,
    argument: &str,
    found: &[u8],
    choices: &[&core::ffi::CStr],
) -> fmt::Result {
    write!(f, "found an unknown '{argument}': {}; it takes", Quoted(found))?;
    for (index, choice) in choices.iter().enumerate() {
        write!(f, "{} {}", if index == 0 { "" } else { "," }, Quoted(choice.to_bytes()))?;
    }
    Ok(())
}

/// A user's text in a message: short, and printable ASCII, so that every driver can decode it.
struct Quoted<'a>(&'a [u8]);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 40;
        f.write_char('\'')?;
        for escaped in self.0.iter().take(SHOWN).flat_map(|byte| byte.escape_ascii()) {
            f.write_char(escaped.into())?;
        }
        f.write_str(if self.0.len() > SHOWN { "...'" } else { "'" })
    }
}
