//! Estimates how much a collection holds, for planning.
//!
//! Storage statistics would tell, but they open the file of every index, and a server that runs
//! out of file descriptors aborts.

use std::ops::ControlFlow;

use anyhow::Result;
use bson::doc;

use super::connection::number;
use super::ranges::Layout;
use super::table::Collection;
use super::unless_refused;
use crate::endpoint::Facts;

/// A time series' bucket packs up to this many measurements, of about this many bytes each.
const MEASUREMENTS_PER_BUCKET: u64 = 1000;
const MEASUREMENT_BYTES: u64 = 16;
/// Where a server keeps no size, this many documents are read for their average.
const WEIGHED_DOCUMENTS: i32 = 8;
/// Where it keeps no count either, documents are counted up to this many.
const MOST_COUNTED: u64 = 100_000;
/// The guess for a collection that has more. It is large enough to be read in ranges.
const MANY_DOCUMENTS: u64 = 20_000_000;

/// The counters that a server keeps for a collection, or for a time series' buckets.
#[derive(Clone, Copy)]
pub struct KeptSize {
    pub count: u64,
    pub bytes: u64,
}

impl Collection<'_> {
    /// As an estimate without bounds, `dataSize` only reads two counters on each node. Some
    /// services refuse it, and so does a server if the role cannot read a time series' buckets.
    pub fn kept_size(&self) -> Result<Option<KeptSize>> {
        let namespace = format!("{}.{}", self.namespace.database, self.stored_name());
        let command = doc! { "dataSize": namespace, "estimate": true };
        let Some(reply) = unless_refused(self.deployment.connection.admin_command(command))? else {
            return Ok(None);
        };
        let reply = reply.to_vec()?;
        let figures = number(&reply, "numObjects")?.zip(number(&reply, "size")?);
        Ok(figures.map(|(count, bytes)| KeptSize { count, bytes }))
    }

    /// The facts about its size, from [`Self::kept_size`] and the rows of [`Self::nodes`].
    pub fn size(&self, kept: Option<KeptSize>, nodes: &[Vec<u8>]) -> Result<Facts> {
        let counts = nodes.iter().map(|node| number(node, "count"));
        let count = counts.sum::<Result<Option<u64>>>()?;
        // `dataSize` gives zeros for a name that it does not know.
        let kept = kept.filter(|kept| kept.count > 0 || count.unwrap_or(0) == 0);
        if let Layout::TimeSeries(field) = &self.layout {
            let (documents, bytes) = match kept {
                Some(KeptSize { count, bytes }) => {
                    let most = count * MEASUREMENTS_PER_BUCKET;
                    ((bytes / MEASUREMENT_BYTES).clamp(count, most), bytes)
                }
                None => {
                    let most = count.map(|buckets| buckets * MEASUREMENTS_PER_BUCKET);
                    let documents = self.count_if_few()?.or(most).unwrap_or(MANY_DOCUMENTS);
                    (documents, documents * MEASUREMENT_BYTES)
                }
            };
            let looked_up_by = Some(field.clone());
            return Ok(Facts { documents, bytes, looked_up_by, ..Facts::default() });
        }
        let count = kept.map(|kept| kept.count).or(count);
        let documents = match count {
            Some(count) => count,
            None => self.count_if_few()?.unwrap_or(MANY_DOCUMENTS),
        };
        let bytes = match kept {
            Some(kept) => kept.bytes,
            None => documents * self.first_documents_size()?,
        };
        // A shard counts its orphans too.
        let counted = count.is_some()
            && !self.deployment.connection.is_router()
            && self.method.reading.filter.is_none();
        Ok(Facts { documents, bytes, counted, ..Facts::default() })
    }

    fn count_if_few(&self) -> Result<Option<u64>> {
        let stages = [doc! { "$limit": MOST_COUNTED as i64 }, doc! { "$count": "count" }];
        let (rows, _) = self.deployment.connection.collect(self.pipeline(None, stages, false)?)?;
        let count = rows.first().map_or(Ok(Some(0)), |row| number(row, "count"))?;
        Ok(count.filter(|count| *count < MOST_COUNTED))
    }

    /// The average size of the first few documents.
    fn first_documents_size(&self) -> Result<u64> {
        let mut query = self.pipeline(None, [doc! { "$limit": WEIGHED_DOCUMENTS }], false)?;
        query.is_large = true;
        let (mut documents, mut bytes) = (0, 0);
        self.deployment.connection.query(query, |document| {
            documents += 1;
            bytes += document.len() as u64;
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(bytes / documents.max(1))
    }
}
