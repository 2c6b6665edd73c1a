//! Bazel has no module mechanism, so two of the server's rules must depend on ours.
//!
//! The edit turns `deps = X` into `deps = ["<ours>"] + X`. That suits any `X`, touches one line,
//! survives a formatter, and can be taken out again without a copy of the original.

use std::ops::Range;
use std::path::Path;

use crate::Error;
use crate::changes::{Plan, read};
use crate::starlark::{Token, argument, rule, tokens};

const LABEL: &str = "//src/mongo/db/modules/bsonhash:expression_bson_hash";

const MONGOD_FILE: &str = "src/mongo/db/BUILD.bazel";

/// The rules that the server provides for code that only registers itself at start-up.
const INITIALIZERS: [(&str, &str); 2] =
    [(MONGOD_FILE, "mongod_initializers"), ("src/mongo/s/BUILD.bazel", "mongos_initializers")];

pub fn builds_mongod(root: &Path) -> Result<bool, Error> {
    let source = read(&root.join(MONGOD_FILE))?.unwrap_or_default();
    Ok(rule(&tokens(&source), "mongod").is_some())
}

pub fn plan_link(plan: &mut Plan) -> Result<(), Error> {
    for (path, name) in INITIALIZERS {
        let file = plan.root().join(path);
        let source = read(&file)?.unwrap_or_default();
        let tokens = tokens(&source);
        let deps = rule(&tokens, name)
            .and_then(|rule| argument(rule, "deps"))
            .ok_or(Error::NoRule { file, rule: name })?;
        if !deps.iter().any(|token| token.is_string(LABEL)) {
            let (before, after) = source.split_at(deps[0].start);
            let addition = format!("[\"{LABEL}\"] + ");
            plan.set(path.into(), Some([before, addition.as_bytes(), after].concat()))?;
        }
    }
    Ok(())
}

pub fn plan_unlink(plan: &mut Plan) -> Result<(), Error> {
    for (path, _) in INITIALIZERS {
        let file = plan.root().join(path);
        let Some(mut source) = read(&file)? else { continue };
        if let Some(addition) = find_addition(&tokens(&source)) {
            source.drain(addition);
        }
        // A dependency on a package that is gone would break the build.
        if tokens(&source).iter().any(|token| token.is_string(LABEL)) {
            return Err(Error::DependencyMoved { file, label: LABEL });
        }
        plan.set(path.into(), Some(source))?;
    }
    Ok(())
}

fn find_addition(tokens: &[Token]) -> Option<Range<usize>> {
    let label = tokens.iter().position(|token| token.is_string(LABEL))?;
    let open = tokens[..label].last().filter(|token| token.is("["))?;
    // A formatter that breaks the line adds a comma.
    let mut rest = tokens[label + 1..].iter().skip_while(|token| token.is(","));
    let (close, plus, next) = (rest.next()?, rest.next()?, rest.next()?);
    (close.is("]") && plus.is("+")).then_some(open.start..next.start)
}
