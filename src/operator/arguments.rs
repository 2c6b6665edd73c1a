//! Parses `{input, algorithm, fieldOrder}`.

use super::Failure;
use crate::element::{kind, slice};
use crate::{Algorithm, Element, FieldOrder, Options, elements};

/// Checks an operator's argument, a BSON value of type `argument_type`, and returns its options.
///
/// After a success, `arguments` has exactly one field called `input`, for the server to parse.
pub fn parse_arguments(argument_type: u8, arguments: &[u8]) -> Result<Options, Failure<'_>> {
    if argument_type != kind::OBJECT {
        return Err(Failure::ArgumentsNotAnObject { found: argument_type });
    }
    let (mut input, mut algorithm, mut field_order) = (None, None, None);
    for argument in elements(arguments).map_err(Failure::Malformed)? {
        let argument = argument.map_err(Failure::Malformed)?;
        let slot = match argument.name {
            b"input" => &mut input,
            b"algorithm" => &mut algorithm,
            b"fieldOrder" => &mut field_order,
            name => return Err(Failure::UnknownArgument { name }),
        };
        if slot.replace(argument).is_some() {
            return Err(Failure::RepeatedArgument { name: argument.name });
        }
    }

    input.ok_or(Failure::MissingArgument { name: "input" })?;
    let name = string(algorithm.ok_or(Failure::MissingArgument { name: "algorithm" })?)?;
    let algorithm = Algorithm::from_name(name).ok_or(Failure::UnknownAlgorithm { name })?;
    let field_order = match field_order.map(string).transpose()? {
        Some(name) => FieldOrder::from_name(name).ok_or(Failure::UnknownFieldOrder { name })?,
        None => FieldOrder::default(),
    };
    Ok(Options { algorithm, field_order })
}

fn string(argument: Element<'_>) -> Result<&[u8], Failure<'_>> {
    let Element { kind, name, value, .. } = argument;
    match kind {
        kind::STRING => Ok(slice(value, 4, value.len() - 1)),
        found => Err(Failure::ArgumentNotAString { name, found }),
    }
}
