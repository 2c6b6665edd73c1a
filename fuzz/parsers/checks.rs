//! The check of every target that needs no sanitiser.

pub type Check = Box<dyn Fn(&[u8]) + Send + Sync>;

/// The checks, by their targets' names.
pub fn all() -> Vec<(&'static str, Check)> {
    let own: [(_, bsonhash_patch::fuzzing::Check); _] = [
        ("arguments", crate::arguments::check),
        ("bson_file", crate::dump::file),
        ("archive", crate::dump::archive),
    ];
    let plain = own.into_iter().chain(bsonhash_patch::fuzzing::CHECKS.iter().copied());
    let mut checks = Vec::from_iter(plain.map(|(name, check)| (name, Box::new(check) as Check)));
    for (name, check) in bsonhash_verify::fuzzing::CHECKS {
        checks.push((name, Box::new(move |input| check(input).unwrap_or_default())));
    }
    checks
}
