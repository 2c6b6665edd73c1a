//! Brings a journal of an earlier format up to date, one format at a time.
//!
//! Format 1 described its comparison in a sentence, and kept server statistics where format 2 keeps
//! versions and checksums. Its units, queue, differences and stream positions carry over. The units
//! have no checksums, so the engine scans a collection again if it needs a second reading.
//!
//! Format 3 keeps long keys out of the index of differences, and the progress of scans in stored
//! order. Its checksums are of XXH3 hashes, so format 2's, which are of FNV-1a, are dropped.
//!
//! Format 4 has the keys of accepted documents, and its scans can be by rules that an earlier
//! version does not know.

use std::collections::VecDeque;

use anyhow::Result;
use rusqlite::Connection;

use super::accepted::OPEN_DIFFERENCES;
use super::database::{FORMAT, all, get, put, run};
use super::{Id, Method, keys};
use crate::endpoint::Version;
use crate::endpoint::feed::Position;
use crate::model::{Description, Mismatch, Side, Sides};

/// The oldest format that can be opened.
pub const OLDEST_FORMAT: i32 = 1;

/// The streams that format 2 reads beside a side's change streams.
const NEW_STREAMS: [&str; 2] = ["$oplog", "$chunks"];

const NEW_TABLES: &str = "
    ALTER TABLE collections RENAME COLUMN signature TO uuids;
    ALTER TABLE collections RENAME COLUMN stamp TO versions;
    ALTER TABLE units ADD COLUMN checksums TEXT;
    ALTER TABLE units ADD COLUMN unsteady INTEGER NOT NULL DEFAULT 0;
    UPDATE units SET unsteady = 1 WHERE json_array_length(remarks, '$.caveats') > 0;
    ALTER TABLE units DROP COLUMN remarks;
    DROP INDEX units_by_collection;
    CREATE INDEX units_by_collection ON units (collection, unsteady);
    DELETE FROM run WHERE name LIKE 'compares %';";

const ACCEPTED_TABLE: &str = "CREATE TABLE accepted (
    collection INTEGER NOT NULL REFERENCES collections ON DELETE CASCADE,
    key BLOB NOT NULL,
    kind TEXT NOT NULL,
    PRIMARY KEY (collection, key, kind)
) STRICT, WITHOUT ROWID";

fn format(sql: &Connection) -> Result<i32> {
    Ok(sql.pragma_query_value(None, "user_version", |row| row.get(0))?)
}

/// Lets `status` read a journal of any format without changing it, since an older `verify` may
/// still be using it. It also hides the differences that are accepted.
pub fn view_as_current(sql: &Connection) -> Result<()> {
    let added_columns =
        [(2, "collections", "signature AS uuids"), (3, "differences", "NULL AS long_key")];
    for (added_in, table, column) in added_columns {
        sql.execute_batch(&format!("DROP VIEW IF EXISTS temp.{table}"))?;
        if format(sql)? < added_in {
            let view = format!("CREATE TEMP VIEW {table} AS SELECT *, {column} FROM main.{table}");
            sql.execute_batch(&view)?;
        }
    }
    if format(sql)? >= 4 {
        sql.execute_batch(&format!("CREATE TEMP VIEW differences AS {OPEN_DIFFERENCES}"))?;
    }
    Ok(())
}

/// How the comparison that a journal of format 1 is bound to differs from `wanted`, if it does.
pub fn mismatch(sql: &Connection, wanted: &Description) -> Result<Option<Mismatch>> {
    for (what, wanted) in wanted.in_words() {
        if let Some(bound) = get::<String>(sql, &format!("compares {what}"))?
            && bound != wanted
            && !lists_srv_hosts(&bound, wanted)
        {
            return Ok(Some(Mismatch { what, bound, wanted: wanted.into() }));
        }
    }
    Ok(None)
}

/// Whether `stored` lists hosts that the SRV name in `wanted` could stand for. Version 0.1.0 knew
/// such a deployment by its hosts. Both texts are an address, a space and the kind of deployment.
fn lists_srv_hosts(stored: &str, wanted: &str) -> bool {
    let (Some((hosts, kind)), Some((name, wanted_kind))) =
        (stored.split_once(' '), wanted.split_once(' '))
    else {
        return false;
    };
    let Some(dot) = name.find('.').filter(|_| !name.contains(':')) else { return false };
    let is_in_domain =
        |host: &str| host.rsplit_once(':').is_some_and(|(host, _)| host.ends_with(&name[dot..]));
    kind == wanted_kind && hosts.split(',').all(is_in_domain)
}

/// Does nothing to a journal that is up to date.
pub fn migrate(sql: &Connection, wanted: &Description) -> Result<()> {
    if format(sql)? < 2 {
        to_format_2(sql, wanted)?;
    }
    if format(sql)? < 3 {
        to_format_3(sql)?;
    }
    if format(sql)? < 4 {
        sql.execute_batch(ACCEPTED_TABLE)?;
    }
    Ok(sql.pragma_update(None, "user_version", FORMAT)?)
}

fn to_format_3(sql: &Connection) -> Result<()> {
    sql.execute_batch(
        "ALTER TABLE differences ADD COLUMN long_key BLOB;
        ALTER TABLE units ADD COLUMN passes TEXT;
        UPDATE units SET checksums = NULL;",
    )?;
    // A stored key starts with its type byte.
    let next = "SELECT rowid, key FROM differences WHERE rowid > ? AND length(key) > 1 + ?
        ORDER BY rowid LIMIT 1";
    let mut last: Id = 0;
    while let Some((row, key)) =
        all(sql, next, (last, keys::INDEXED_BYTES), |row| Ok(row.try_into()?))?.pop()
    {
        let (indexed, long) = keys::columns(&key);
        let update = "UPDATE differences SET key = ?2, long_key = ?3 WHERE rowid = ?1";
        run(sql, update, (row, indexed, long))?;
        last = row;
    }
    Ok(())
}

fn to_format_2(sql: &Connection, wanted: &Description) -> Result<()> {
    for side in Side::BOTH {
        start_new_streams(sql, side)?;
        // Hosts under the same SRV domain may be another cluster's, so their scan does not count.
        let name = get::<String>(sql, &format!("compares {side}"))?;
        if name.is_some_and(|name| name != wanted.endpoints[side]) {
            run(sql, "UPDATE collections SET signature = NULL", [])?;
        }
    }
    let stamps = "SELECT id, method, stamp FROM collections";
    for (id, method, stamp) in all(sql, stamps, [], |row| Ok(row.try_into()?))? {
        let (id, method, stamp): (Id, Method, Option<String>) = (id, method, stamp);
        let stamp = stamp.filter(|_| method == Method::Blind).unwrap_or_default();
        let versions = serde_json::to_string(&versions(&stamp, &wanted.endpoints))?;
        run(sql, "UPDATE collections SET stamp = ?2 WHERE id = ?1", (id, versions))?;
    }
    Ok(sql.execute_batch(NEW_TABLES)?)
}

/// The new streams start where the earliest of the side's change streams is.
fn start_new_streams(sql: &Connection, side: Side) -> Result<()> {
    let query = "SELECT value FROM run WHERE name LIKE ?";
    let positions = all(sql, query, [format!("position {side} %")], |row| {
        Ok(serde_json::from_str::<Position>(row.get_ref(0)?.as_str()?)?)
    })?;
    let Some(earliest) = positions.iter().map(|position| position.time).min() else {
        return Ok(());
    };
    let start = |stream| put(sql, &format!("position {side} {stream}"), &Position::at(earliest));
    NEW_STREAMS.into_iter().try_for_each(start)
}

/// A stamp has a line for each side without streams. A dump's is its file's identity, which is still
/// its version. A server's starts with JSON that has its count of writes.
fn versions(stamp: &str, endpoints: &Sides<String>) -> Sides<Version> {
    let (mut servers, mut files): (VecDeque<_>, VecDeque<_>) =
        stamp.lines().partition(|line| line.starts_with("[\""));
    // A time series has a line for each side, and any other collection only for a standalone.
    let has_every_side = servers.len() + files.len() == Side::BOTH.len();
    Sides::new(|side| {
        let is = |kind: &str| endpoints[side].ends_with(&format!("({kind})"));
        let version = if is("mongodump folder") || is("mongodump archive") {
            files.pop_front().map(|identity| Version::exact(identity.into()))
        } else if has_every_side || is("standalone") {
            servers.pop_front().map(|line| Version { contents: None, writes: write_count(line) })
        } else {
            None
        };
        version.unwrap_or_default()
    })
}

/// A server's line of a stamp, as a MongoDB collection's [`Version::writes`].
fn write_count(line: &str) -> Option<String> {
    let (process, nodes): (String, Vec<serde_json::Value>) =
        serde_json::from_str(line.rsplit_once(' ')?.0).ok()?;
    let [node] = &nodes[..] else { return None };
    Some(format!("{process} {}={}", node["host"].as_str()?, node["operations"].as_u64()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_gives_a_file_s_identity_and_a_server_s_count_of_writes() {
        let endpoints =
            |source: &str, target: &str| Sides { source: source.into(), target: target.into() };
        let (server, dump, file) = ("a:1 (standalone)", "x (mongodump archive)", "7 100 5.1");
        let kept = Version::exact(file.into());
        let counts = r#"["id",[{"host":"h:1","operations":4}]] 9"#;
        let counted = Version { contents: None, writes: Some("id h:1=4".into()) };
        let one = versions(counts, &endpoints("a:1 (replica set s)", server));
        assert_eq!(one, Sides { source: Version::default(), target: counted.clone() });
        let both = versions(&format!("{counts}\n{file}"), &endpoints(server, dump));
        assert_eq!(both, Sides { source: counted, target: kept.clone() });
        let one = versions(file, &endpoints(dump, "a:1 (replica set s)"));
        assert_eq!(one, Sides { source: kept, target: Version::default() });
        assert_eq!(versions("", &endpoints(dump, dump)), Sides::default());
    }

    #[test]
    fn long_keys_of_format_2_stay_whole_and_leave_the_index() {
        let sql = Connection::open_in_memory().unwrap();
        sql.execute_batch("CREATE TABLE differences (key BLOB); CREATE TABLE units (checksums)")
            .unwrap();
        // A string takes five bytes more than its text.
        let stored =
            [1, 59, 60, 1000, 1001].map(|length| crate::model::Value::of("k".repeat(length)));
        for key in &stored {
            run(&sql, "INSERT INTO differences VALUES (?)", [key]).unwrap();
        }
        to_format_3(&sql).unwrap();
        assert_eq!(all(&sql, "SELECT * FROM differences", [], keys::read).unwrap(), stored);
        let indexed = all(&sql, "SELECT key FROM differences", [], |row| Ok(row.get(0)?));
        assert_eq!(stored.each_ref().map(|key| keys::columns(key).0), &indexed.unwrap()[..]);

        run(&sql, "UPDATE differences SET long_key = ? WHERE rowid = 4", [&stored[4]]).unwrap();
        assert!(all(&sql, "SELECT * FROM differences", [], keys::read).is_err());
    }

    #[test]
    fn an_srv_name_stands_only_for_hosts_in_its_domain() {
        let wanted = "c0.x.example (replica set s)";
        assert!(lists_srv_hosts("a.x.example:1,b.x.example:1 (replica set s)", wanted));
        assert!(!lists_srv_hosts("a.x.example:1,b.y.example:1 (replica set s)", wanted));
        assert!(!lists_srv_hosts("a.x.example:1 (replica set t)", wanted));
        assert!(!lists_srv_hosts("a.x.example:1 (standalone)", "b.x.example:1 (standalone)"));
    }
}
