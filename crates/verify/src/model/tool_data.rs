//! Where copiers, verifiers and backup tools keep their own state, which is never copied.

use std::sync::LazyLock;

use crate::model::{Namespace, Pattern};

/// These names are too particular to be an application's.
static CERTAIN: LazyLock<[Pattern; 7]> = LazyLock::new(|| {
    let patterns = [
        "__mdb_internal*.*",
        "mongosync_internal_*.*",
        "mongosync_reserved_*.*",
        // Percona ClusterSync, and its two earlier names.
        "percona_clustersync_mongodb.*",
        "percona_link_mongodb.*",
        "percona_mongolink.*",
        // Percona Backup.
        "admin.pbm*",
    ];
    patterns.map(|pattern| pattern.parse().expect("each is a pattern"))
});

/// These could be an application's databases too. Each comes with the tool that uses it.
const POSSIBLE: [(&str, &str); 5] = [
    ("awsdms_control", "AWS DMS"),
    ("dmslogs", "AWS DMS"),
    ("migration_verification_metadata", "migration-verifier"),
    ("mongoshake", "MongoShake"),
    ("mongoshake_conflict", "MongoShake"),
];

/// The pattern that a tool's own collection matches.
pub fn pattern_of(name: &Namespace) -> Option<&'static Pattern> {
    CERTAIN.iter().find(|pattern| pattern.matches(name))
}

/// A hint, for a database that may be a tool's own.
pub fn hint(database: &str) -> Option<String> {
    let (_, tool) = POSSIBLE.iter().find(|(name, _)| *name == database)?;
    Some(format!(
        "if database {database} is {tool}'s own, leave it out with --exclude '{database}.*'"
    ))
}
