//! The journal's SQLite connection: transactions, what their errors mean, and how values are stored.

use std::{fmt, io};

use anyhow::{Error, Result};
use parking_lot::Mutex;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, Row, ToSql, TransactionBehavior};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Unusable;
use super::folder::Folder;
use crate::model::{Namespace, Value};

/// The version of `schema.sql`, and of the JSON in it.
pub const FORMAT: i32 = 4;
/// What marks an SQLite file as ours.
pub const APPLICATION: i32 = i32::from_be_bytes(*b"bsnh");

pub struct Database {
    connection: Mutex<Connection>,
    folder: Option<Folder>,
    #[cfg(test)]
    pub changes_left: Mutex<Option<u32>>,
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.folder {
            Some(folder) => write!(f, "the state in {folder}"),
            None => f.write_str("the run's journal"),
        }
    }
}

/// Makes the tables in an empty database.
pub fn create_tables(sql: &Connection) -> Result<()> {
    Ok(sql.execute_batch(&format!(
        "BEGIN; {} PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {FORMAT}; COMMIT;",
        include_str!("schema.sql")
    ))?)
}

impl Database {
    pub fn open(folder: Folder) -> Result<Self> {
        let connection = folder.connect().map_err(|error| folder.explain(error))?;
        Self::new(connection, Some(folder))
    }

    /// SQLite keeps a database without a name in its cache, and moves it to an unnamed temporary file
    /// if it outgrows that.
    pub fn temporary() -> Result<Self> {
        let connection = Connection::open("")?;
        connection.execute_batch("PRAGMA journal_mode = MEMORY")?;
        create_tables(&connection)?;
        Self::new(connection, None)
    }

    fn new(connection: Connection, folder: Option<Folder>) -> Result<Self> {
        connection.set_prepared_statement_cache_capacity(64);
        connection.pragma_update(None, "foreign_keys", true)?;
        Ok(Self {
            connection: Mutex::new(connection),
            folder,
            #[cfg(test)]
            changes_left: Mutex::default(),
        })
    }

    pub fn folder(&self) -> Option<&Folder> {
        self.folder.as_ref()
    }

    pub fn read<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        self.transact(TransactionBehavior::Deferred, work)
    }

    pub fn change<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        #[cfg(test)]
        if let Some(left) = &mut *self.changes_left.lock() {
            *left = left.checked_sub(1).ok_or_else(|| Unusable("killed".into()))?;
        }
        self.transact(TransactionBehavior::Immediate, work)
    }

    fn transact<T>(
        &self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        let transact = || {
            let mut connection = self.connection.lock();
            let transaction = connection.transaction_with_behavior(behavior)?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        };
        transact().map_err(|error| match &self.folder {
            Some(folder) if !is_our_mistake(&error) => folder.explain(error),
            None if is_of_the_disk(&error) => Error::new(Unusable(format!(
                "cannot keep {self} in a temporary file ({error}); TMPDIR chooses the folder"
            ))),
            _ => Error::new(Unusable(format!(
                "bsonhash has a bug, please report it: a query on {self} failed ({error})"
            ))),
        })
    }
}

fn is_of_the_disk(error: &Error) -> bool {
    let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    matches!(code, Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure | ErrorCode::CannotOpen))
}

/// Whether a statement is wrong in itself, whatever the database holds.
fn is_our_mistake(error: &Error) -> bool {
    use rusqlite::Error::{
        ExecuteReturnedResults, InvalidColumnIndex, InvalidParameterCount, QueryReturnedNoRows,
        SqlInputError, SqliteFailure,
    };
    match error.downcast_ref() {
        Some(SqliteFailure(failure, _)) => matches!(
            failure.code,
            ErrorCode::Unknown | ErrorCode::ConstraintViolation | ErrorCode::ApiMisuse
        ),
        Some(SqlInputError { .. } | InvalidParameterCount(..) | InvalidColumnIndex(_)) => true,
        Some(ExecuteReturnedResults | QueryReturnedNoRows) => true,
        _ => false,
    }
}

impl Folder {
    /// Tells a fault of the system, after which the state is still good, from damage.
    pub fn explain(&self, error: Error) -> Error {
        if error.is::<Unusable>() {
            return error;
        }
        let damaged =
            || format!("the state in {self} is damaged ({error}); start again in a new folder");
        let message = match error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code) {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) => {
                damaged()
            }
            None if !error.is::<io::Error>() => damaged(),
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => format!(
                "cannot write the state in {self}: {error}; make room, and run the same command again"
            ),
            _ => format!("{}: {error}", self.cannot_use()),
        };
        Error::new(Unusable(message))
    }
}

/// Reads a named value from the table `run`.
pub fn get<T: DeserializeOwned>(sql: &Connection, name: &str) -> Result<Option<T>> {
    let mut query = sql.prepare_cached("SELECT value FROM run WHERE name = ?")?;
    from_json(query.query_row([name], |row| row.get(0)).optional()?)
}

/// Writes a named value to the table `run`.
pub fn put(sql: &Connection, name: &str, value: &impl Serialize) -> Result<()> {
    run(sql, "REPLACE INTO run VALUES (?, ?)", (name, serde_json::to_string(value)?)).map(drop)
}

/// Parses a column that holds JSON or null.
pub fn from_json<T: DeserializeOwned>(column: Option<String>) -> Result<Option<T>> {
    Ok(column.as_deref().map(serde_json::from_str).transpose()?)
}

/// Runs a statement. Returns how many rows it changed.
pub fn run(sql: &Connection, statement: &str, parameters: impl Params) -> Result<usize> {
    Ok(sql.prepare_cached(statement)?.execute(parameters)?)
}

/// Runs a query that has one result.
pub fn one<T: FromSql>(sql: &Connection, query: &str, parameters: impl Params) -> Result<T> {
    Ok(sql.prepare_cached(query)?.query_row(parameters, |row| row.get(0))?)
}

/// Runs a query, and reads each row.
pub fn all<T>(
    sql: &Connection,
    query: &str,
    parameters: impl Params,
    read: impl FnMut(&Row) -> Result<T>,
) -> Result<Vec<T>> {
    sql.prepare_cached(query)?.query_and_then(parameters, read)?.collect()
}

impl ToSql for Value {
    fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
        place.assign_transient_blob([&[self.kind], &self.bytes[..]].concat())
    }
}

impl FromSql for Value {
    fn column_result(stored: ValueRef) -> FromSqlResult<Self> {
        unpack(stored.as_blob()?)
    }
}

/// Reads a type byte, then a value's bytes.
pub fn unpack(stored: &[u8]) -> FromSqlResult<Value> {
    let (&kind, bytes) = stored.split_first().ok_or(FromSqlError::InvalidType)?;
    Ok(Value { kind, bytes: bytes.to_vec() })
}

impl ToSql for Namespace {
    fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
        place.assign_transient_text(self.to_string())
    }
}

impl FromSql for Namespace {
    fn column_result(stored: ValueRef) -> FromSqlResult<Self> {
        let names = stored.as_str()?.split_once('.').ok_or(FromSqlError::InvalidType)?;
        Ok(Self::new(names.0, names.1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::Journal;

    #[test]
    fn a_wrong_query_is_not_called_damage() {
        let folder = tempfile::tempdir().unwrap();
        let journal = Journal::open(folder.path()).unwrap();
        for query in ["SELEC 1", "SELECT absent FROM run", "SELECT ?", "SELECT 1 FROM run"] {
            let error = journal.database.read(|sql| one::<i64>(sql, query, [])).unwrap_err();
            assert!(error.to_string().starts_with("bsonhash has a bug"), "{query}: {error}");
        }
    }
}
