//! Cursors whose replies are pulled one at a time. The streams' queries all go through here.
//!
//! They are sent even after an outage that made the connection give up, since a stream is how a
//! run finds that the outage has ended.

use std::time::Duration;

use anyhow::Result;
use bson::{RawDocument, RawDocumentBuf};
use bsonhash::elements;
use futures_util::TryStreamExt;
use mongodb::Client;
use mongodb::options::ReadPreference;
use mongodb::raw_batch_cursor::{RawBatch, RawBatchCursor};

use super::BATCH_CHANGES;
use crate::endpoints::mongo::connection::{Connection, RUNTIME, classified, first_batch};
use crate::endpoints::mongo::request::Request;

/// The servers that a query can go to.
#[derive(Clone)]
pub struct Route<'a> {
    /// The connection whose deadline applies.
    pub connection: &'a Connection,
    pub client: Client,
    pub preference: ReadPreference,
}

impl Connection {
    /// The primary, or the primaries behind a router.
    pub(super) fn primary_route(&self) -> Route<'_> {
        Route {
            connection: self,
            client: self.primary.clone(),
            preference: ReadPreference::Primary,
        }
    }

    /// The members that documents are read from.
    pub(super) fn reader_route(&self) -> Route<'_> {
        Route { connection: self, client: self.reader.clone(), preference: self.preference.clone() }
    }

    /// Lets other requests be sent again, after an outage that made the connection give up.
    pub fn end_outage(&self) {
        if self.gave_up.lock().take().is_some() {
            *self.unavailable_since.lock() = None;
        }
    }
}

impl<'a> Route<'a> {
    /// Sends a command that returns a cursor. If that is tailable, `quiet` is how long the server
    /// holds back an empty reply.
    pub fn open(
        &self,
        database: &str,
        mut command: RawDocumentBuf,
        batch_size: u32,
        quiet: Option<Duration>,
    ) -> Result<Tail<'a>> {
        let request =
            Request::tag(database, &mut command, self.preference == ReadPreference::Primary);
        let database = self.client.database(database);
        let mut opening = database
            .run_raw_cursor_command(command)
            .selection_criteria(self.preference.clone().into())
            .batch_size(batch_size);
        if let Some(quiet) = quiet {
            opening = opening.max_time(quiet);
        }
        let opened = self.connection.within_deadline(&request, first_batch(opening.batch()));
        let (cursor, first) = RUNTIME.block_on(opened)?.map_err(classified)?;
        Ok(Tail {
            connection: self.connection,
            get_more: request.get_more(),
            cursor: Some(cursor),
            first,
        })
    }

    /// Visits a query's results until `visit` returns false.
    pub fn visit(
        &self,
        database: &str,
        command: RawDocumentBuf,
        mut visit: impl FnMut(&[u8]) -> Result<bool>,
    ) -> Result<()> {
        let mut tail = self.open(database, command, BATCH_CHANGES, None)?;
        while let Some(reply) = tail.pull()? {
            for result in results(reply.as_raw_document())? {
                if !visit(result?)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// The results of a query that has few.
    pub fn collect(&self, database: &str, command: RawDocumentBuf) -> Result<Vec<Vec<u8>>> {
        let mut all = Vec::new();
        self.visit(database, command, |result| {
            all.push(result.to_vec());
            Ok(true)
        })?;
        Ok(all)
    }
}

/// An open cursor. Dropping it has the server close it.
pub struct Tail<'a> {
    connection: &'a Connection,
    get_more: Request,
    /// It is `None` only while it is dropped.
    cursor: Option<RawBatchCursor>,
    /// The reply that opened the cursor, until it is pulled.
    first: Option<RawBatch>,
}

impl Tail<'_> {
    /// The next reply, unless the cursor has ended. The first costs no request.
    pub fn pull(&mut self) -> Result<Option<RawBatch>> {
        let (None, Some(cursor)) = (&self.first, &mut self.cursor) else {
            return Ok(self.first.take());
        };
        let reply = self.connection.within_deadline(&self.get_more, cursor.try_next());
        RUNTIME.block_on(reply)?.map_err(classified)
    }
}

impl Drop for Tail<'_> {
    /// The driver sends `killCursors` from a task, and would start a runtime of its own for that.
    fn drop(&mut self) {
        let _runtime = RUNTIME.enter();
        self.cursor = None;
    }
}

/// The documents in a cursor's reply.
pub fn results(reply: &RawDocument) -> Result<impl Iterator<Item = Result<&[u8]>>> {
    let cursor = reply.get_document("cursor")?;
    let batch = cursor.get_array("nextBatch").or_else(|_| cursor.get_array("firstBatch"))?;
    Ok(elements(batch.as_bytes())?.map(|result| Ok(result?.value)))
}
