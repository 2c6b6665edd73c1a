//! Shortens lists of problems and notes.

use std::collections::BTreeMap;

use bsonhash_verify::model::{Code, Level, Namespace, Remarks};
use indicatif::HumanCount;

use super::{HANDFUL, SCREENFUL};

/// The problems, caveats and notes. One that collections share is said once. Past a screenful, only
/// a few of each code are listed, so that no code hides another.
pub fn remarks<'a>(
    own: &Remarks,
    collections: impl ExactSizeIterator<Item = (&'a Namespace, &'a Remarks)>,
) -> Vec<String> {
    let all = collections.len();
    let mut subjects = BTreeMap::<_, Vec<_>>::new();
    for (namespace, remarks) in collections {
        for remark in remarks.iter() {
            subjects.entry(remark).or_default().push(namespace);
        }
    }
    let mut by_code = BTreeMap::<Code, Vec<_>>::new();
    for remark in own.iter() {
        by_code.entry(remark.code).or_default().push(remark.text.clone());
    }
    for (remark, names) in subjects {
        let names = shared_by(&names, all);
        by_code.entry(remark.code).or_default().push(format!("{names}: {}", remark.text));
    }
    let fits = by_code.values().map(Vec::len).sum::<usize>() <= SCREENFUL;
    let lines = by_code.into_iter().flat_map(move |(code, texts)| {
        let label = match code.level() {
            Level::Problem => "not checked",
            Level::Caveat => "partial",
            Level::Note => "note",
        };
        at_most(if fits { SCREENFUL } else { HANDFUL }, label, texts)
    });
    lines.collect()
}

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
