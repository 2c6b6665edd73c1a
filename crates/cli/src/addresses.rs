//! Finds a command's source and target, among its arguments or in the environment.

use std::env;

use anyhow::{Result, bail, ensure};
use bsonhash_verify::model::{Side, Sides};

use crate::input;

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|it| !it.is_empty())
}

/// The address of a command that has only a target.
pub fn of_target(arguments: &[String]) -> Result<String> {
    match (arguments, variable("BSONHASH_TARGET").as_ref()) {
        ([target], _) | ([], Some(target)) => Ok(input::address(target).into()),
        _ => bail!("give only the target; see --help"),
    }
}

/// The two addresses. They may hold passwords, so no error repeats them.
pub fn of(arguments: &[String]) -> Result<Sides<String>> {
    with_defaults(arguments, &Sides::default())
}

/// The same as [`of`], with a config file's addresses in place of the variables that are not set.
pub fn with_defaults(
    arguments: &[String],
    defaults: &Sides<Option<String>>,
) -> Result<Sides<String>> {
    let variable = |name, side: Side| variable(name).or_else(|| defaults[side].clone());
    let (source, target) = match (
        arguments,
        variable("BSONHASH_SOURCE", Side::Source),
        variable("BSONHASH_TARGET", Side::Target),
    ) {
        ([source, target], ..) => (source.clone(), target.clone()),
        ([source], None, Some(target)) => (source.clone(), target),
        ([target], Some(source), None) => (source, target.clone()),
        ([], Some(source), Some(target)) => (source, target),
        ([_], Some(_), Some(_)) => bail!(
            "both sides are set already, by BSONHASH_SOURCE and BSONHASH_TARGET or a config \
                 file, so give no endpoint or two"
        ),
        ([] | [_], ..) => bail!("give a source and a target; see --help"),
        _ => bail!(
            "expected two endpoints, and got {}; quote a pattern that has a *, and give each \
                 pattern its own option",
            arguments.len()
        ),
    };
    let given = Sides { source, target };
    for side in Side::BOTH {
        ensure!(!given[side].is_empty(), "the {side} is empty; is a shell variable not set?");
    }
    Ok(Sides::new(|side| input::address(&given[side]).into()))
}
