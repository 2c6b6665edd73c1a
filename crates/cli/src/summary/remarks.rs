//! Shortens lists of problems and notes.

use bsonhash_verify::model::Namespace;
use indicatif::HumanCount;

use super::HANDFUL;

/// Names the collections that share a remark, out of `all`. One cause, such as a server that
/// stopped, can touch thousands.
pub fn shared_by(names: &[&Namespace], all: usize) -> String {
    let listed = |most| Vec::from_iter(names.iter().take(most).map(ToString::to_string)).join(", ");
    match names.len() {
        count if count > 1 && count == all => "every collection above".into(),
        count if count <= HANDFUL => listed(count),
        count => format!("{} and {} others", listed(3), HumanCount(count as u64 - 3)),
    }
}

/// The first of some lines that all have this label, and then how many are left out.
pub fn at_most(most: usize, label: &str, mut texts: Vec<String>) -> impl Iterator<Item = String> {
    if texts.len() > most + 1 {
        let rest = HumanCount(texts.drain(most..).len() as u64);
        texts.push(format!("and {rest} more; --json lists them all"));
    }
    texts.into_iter().map(move |text| format!("{label}: {text}"))
}
