//! Reads what one side holds under listed keys. A side that cannot tell says so, so that silence is
//! never taken for absence.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;

use anyhow::{Context, Result, ensure};
use rusqlite::Connection;

use super::{Listed, Suspects};
use crate::endpoint::{
    Content, DocumentSink, Endpoint, Listing, Part, Reading, Served, Table, Transient,
};
use crate::journal::database::{all, run};
use crate::model::{Namespace, Side, Value};

/// A fetch gives fewer keys than it was asked for if their documents take more than this.
const FETCH_BYTES: usize = 8 << 20;

/// What a side holds under exactly one key: `1` does not find `1.0`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holding {
    /// It has no such document.
    Absent,
    /// One document, or several if the key is on several shards or is twice in a dump.
    Documents(Vec<Vec<u8>>),
    /// It cannot tell, for this reason.
    Unknown(&'static str),
}

/// Opens the listed collections of one side. Each database is listed once.
pub struct Finder<'a> {
    endpoint: &'a dyn Endpoint,
    side: Side,
    databases: BTreeMap<String, BTreeMap<String, Listing>>,
}

/// One side of a listed collection.
pub struct Lookup<'a> {
    side: Side,
    opened: Option<(Listing, Box<dyn Table + 'a>)>,
    /// The listed documents of a table that can only be read from its start.
    copied: Option<parking_lot::Mutex<Connection>>,
}

impl<'a> Finder<'a> {
    /// For an endpoint that stands for that side of the diff file.
    pub fn new(endpoint: &'a dyn Endpoint, side: Side) -> Self {
        Self { endpoint, side, databases: BTreeMap::new() }
    }

    /// Opens a collection, which need not exist. A dumped one is read here, once.
    pub fn open(&mut self, suspects: &Suspects, listed: &Listed) -> Result<Lookup<'a>> {
        let mut lookup = self.open_by_name(&listed.names[self.side])?;
        lookup.load(suspects, listed)?;
        Ok(lookup)
    }

    /// Opens a collection, which need not exist, and reads no document. A dumped one can answer for
    /// keys only after [`Lookup::load`].
    pub fn open_by_name(&mut self, name: &Namespace) -> Result<Lookup<'a>> {
        let (endpoint, side) = (self.endpoint, self.side);
        ensure!(
            endpoint.database().is_none_or(|database| database == name.database),
            "the diff file has {name} on the {side}, whose address names another database"
        );
        let mut open = || {
            if !self.databases.contains_key(&name.database) {
                let list = Transient::retry(side, || endpoint.list(&name.database))?;
                let by_name = list.into_iter().map(|it| (it.namespace.collection.clone(), it));
                self.databases.insert(name.database.clone(), by_name.collect());
            }
            let Some(listing) = self.databases[&name.database].get(&name.collection) else {
                return Ok(Lookup { side, opened: None, copied: None });
            };
            let buckets = listing.content == Content::Buckets;
            let reading = Reading { buckets, ..Reading::default() };
            let table = Transient::retry(side, || endpoint.open(listing, &reading))?;
            anyhow::Ok(Lookup { side, opened: Some((listing.clone(), table)), copied: None })
        };
        open().with_context(|| format!("{side}: {name}"))
    }
}

/// Keeps the listed documents among those that `scan` gives, in a temporary database.
fn copy(
    scan: impl FnOnce(&mut DocumentSink) -> Result<()>,
    suspects: &Suspects,
    listed: &Listed,
) -> Result<Connection> {
    let sql = Connection::open("")?;
    sql.execute_batch("PRAGMA journal_mode = OFF; BEGIN; CREATE TABLE documents (key, document)")?;
    scan(&mut |key, document| {
        let key = key.owned();
        if suspects.has_key(listed, &key)? {
            run(&sql, "INSERT INTO documents VALUES (?, ?)", (key, document))?;
        }
        Ok(ControlFlow::Continue(()))
    })?;
    sql.execute_batch("CREATE INDEX by_key ON documents (key); COMMIT")?;
    Ok(sql)
}

impl Lookup<'_> {
    /// Reads a dumped collection, and keeps its listed documents. A server's needs none of that.
    pub fn load(&mut self, suspects: &Suspects, listed: &Listed) -> Result<()> {
        let Some((listing, table)) = &self.opened else { return Ok(()) };
        let is_needed = listing.content == Content::Documents && listed.keys > 0;
        if let Some(file) = table.sequential().filter(|_| is_needed) {
            let copied = copy(|sink| file.each_document(sink), suspects, listed);
            let copied = copied.with_context(|| format!("{}: {}", self.side, listing.namespace))?;
            self.copied = Some(copied.into());
        }
        Ok(())
    }

    /// The collection's entry in the catalog, if the side has it.
    pub fn listing(&self) -> Option<&Listing> {
        self.opened.as_ref().map(|(listing, _)| listing)
    }

    /// The open collection, if the side has it. Its facts have its definition and identity.
    pub fn table(&self) -> Option<&dyn Table> {
        self.opened.as_ref().map(|(_, table)| &**table)
    }

    /// What the side holds under the first of some listed keys, in their order. It answers for at
    /// least one, and for all unless their documents are large. A server is asked on every call.
    pub fn fetch(&self, keys: &[Value]) -> Result<Vec<Holding>> {
        let for_all = |holding| Ok(vec![holding; keys.len()]);
        let Some((listing, table)) = &self.opened else { return for_all(Holding::Absent) };
        match (listing.content, &self.copied, table.served()) {
            (Content::Nothing, ..) => for_all(Holding::Unknown("it is a view")),
            (Content::Measurements | Content::Buckets, ..) => {
                for_all(Holding::Unknown("a time series cannot be searched by _id"))
            }
            (_, Some(copied), _) => fetch_copied(&copied.lock(), &**table, keys),
            (_, _, Some(server)) => {
                let fitting = FETCH_BYTES / 2 / table.facts().document_size() as usize;
                let keys = &keys[..keys.len().min(fitting.max(1))];
                Transient::retry(self.side, || fetch_served(server, keys))
                    .with_context(|| format!("{}: {}", self.side, listing.namespace))
            }
            _ => for_all(Holding::Unknown("its store does not hold BSON documents")),
        }
    }
}

fn holding(documents: Vec<Vec<u8>>) -> Holding {
    if documents.is_empty() { Holding::Absent } else { Holding::Documents(documents) }
}

fn fetch_copied(sql: &Connection, table: &dyn Table, keys: &[Value]) -> Result<Vec<Holding>> {
    let (mut holdings, mut bytes) = (Vec::new(), 0);
    for key in keys {
        if bytes > FETCH_BYTES {
            break;
        }
        let query = "SELECT document FROM documents WHERE key = ?";
        let documents: Vec<Vec<u8>> = all(sql, query, [key], |row| Ok(row.get(0)?))?;
        bytes += documents.iter().map(Vec::len).sum::<usize>();
        holdings.push(match table.knows(key.borrowed()) {
            true => holding(documents),
            false => Holding::Unknown("the dump's oplog cannot be applied to it exactly"),
        });
    }
    Ok(holdings)
}

/// A server answers in an order of its own, so an answer that is too large is thrown away, and it is
/// asked for fewer keys.
fn fetch_served(server: &dyn Served, mut keys: &[Value]) -> Result<Vec<Holding>> {
    loop {
        let (mut found, mut bytes) = (HashMap::<Value, Vec<Vec<u8>>>::new(), 0);
        let is_too_large = |bytes| bytes > FETCH_BYTES && keys.len() > 1;
        server.each_document(&Part::points(keys.iter().cloned()), &mut |entry, document| {
            bytes += document.len();
            found.entry(entry.key.owned()).or_default().push(document.to_vec());
            Ok(if is_too_large(bytes) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        if !is_too_large(bytes) {
            let under = |key| holding(found.get(key).cloned().unwrap_or_default());
            return Ok(keys.iter().map(under).collect());
        }
        keys = &keys[..(found.len() / 2).max(1)];
    }
}
