//! Reads one table: whole in parallel segments, or by key in batches.

use std::hash::{BuildHasher, RandomState};
use std::ops::ControlFlow;
use std::thread;

use anyhow::{Context, Result, bail};
use aws_sdk_dynamodb::operation::scan::ScanOutput;
use aws_sdk_dynamodb::operation::scan::builders::ScanFluentBuilder;
use aws_sdk_dynamodb::types::{KeysAndAttributes, Select};
use backon::BackoffBuilder;

use super::item::{self, Item, KeySchema};
use super::{Tables, request};
use crate::endpoint::normalized::Stored;
use crate::endpoint::{DocumentSink, Entry, Part, ScanSink, Version};
use crate::endpoints::aws::gather::Deliver;
use crate::endpoints::aws::write;
use crate::model::Value;

/// The most keys that `BatchGetItem` takes.
const KEYS_IN_A_BATCH: usize = 100;
/// The items that are looked at to learn where a table has sets.
const FIRST_PAGE: i32 = 200;
/// A sample is taken in runs of about this many neighbours, from at most so many segments.
const SAMPLE_RUN: u64 = 10;
const MOST_SEGMENTS: u64 = 4096;

/// Keys and their items.
type Page = Vec<(Value, Vec<u8>)>;

pub struct Items<'a> {
    pub tables: &'a Tables,
    pub name: String,
    pub key: KeySchema,
    /// The table's `ItemCount`, which can be six hours old.
    pub estimate: u64,
}

impl Items<'_> {
    /// An eventually consistent read could show an item as it was before its last change.
    fn scan(&self, at_most: Option<i32>) -> ScanFluentBuilder {
        let page_size = self.tables.settings.page_size.and_then(|it| it.get().try_into().ok());
        let scan = self.tables.client.scan().table_name(&self.name).consistent_read(true);
        scan.set_limit(at_most.into_iter().chain(page_size).min())
    }

    fn segments(&self) -> Vec<ScanFluentBuilder> {
        let total = self.tables.readers.count() as i32;
        (0..total).map(|index| self.scan(None).segment(index).total_segments(total)).collect()
    }

    /// A page can be short or empty. Only the lack of a last key ends a scan.
    fn pages(
        &self,
        scan: &ScanFluentBuilder,
        mut visit: impl FnMut(ScanOutput) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut after = None;
        loop {
            let next = || scan.clone().set_exclusive_start_key(after.clone()).send();
            let mut page = self.tables.requests.send("Scan", Some(&self.name), next)?;
            after = page.last_evaluated_key.take().filter(|it| !it.is_empty());
            if visit(page)?.is_break() || after.is_none() {
                return Ok(());
            }
        }
    }

    fn encode(&self, items: Vec<Item>) -> Result<Page> {
        let encode =
            |item| Ok((self.key.key(&item)?, write::value(|out| item::encode(&item, out))?.bytes));
        items.into_iter().map(encode).collect()
    }

    pub fn first_page(&self) -> Result<Vec<Vec<u8>>> {
        let page = self
            .tables
            .requests
            .send("Scan", Some(&self.name), || self.scan(Some(FIRST_PAGE)).send())?;
        Ok(self.encode(page.items.unwrap_or_default())?.into_iter().map(|it| it.1).collect())
    }

    fn read<J: Sync>(
        &self,
        jobs: &[J],
        read: impl Fn(&J, &mut Deliver<Page>) -> Result<()> + Sync,
        sink: &mut DocumentSink,
    ) -> Result<()> {
        self.tables.readers.gather(jobs, read, |page| {
            self.tables.throttle.pay(page.len() as u64, &self.tables.clock);
            for (key, item) in &page {
                if sink(key.borrowed(), item)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    fn read_keys(&self, keys: &[Value], sink: &mut DocumentSink) -> Result<()> {
        let keys: Vec<_> =
            keys.iter().filter_map(|it| self.key.attributes(it.borrowed())).collect();
        let batches: Vec<_> = keys.chunks(KEYS_IN_A_BATCH).collect();
        self.read(&batches, |keys, deliver| self.get(keys, deliver), sink)
    }

    /// DynamoDB hands back the keys that it had no room or capacity for. A reply has room for 1 MB
    /// of each partition, so large items take many rounds, and only fruitless ones slow down.
    fn get(&self, keys: &[Item], deliver: &mut Deliver<Page>) -> Result<()> {
        let (mut keys, mut pauses) = (keys.to_vec(), request::pauses().build());
        loop {
            let asked = keys.len();
            let wanted = KeysAndAttributes::builder().set_keys(Some(keys)).consistent_read(true);
            let get =
                self.tables.client.batch_get_item().request_items(&self.name, wanted.build()?);
            let reply = self
                .tables
                .requests
                .send("BatchGetItem", Some(&self.name), || get.clone().send())?;
            let items = reply.responses.into_iter().flatten().flat_map(|(_, items)| items);
            let left = reply.unprocessed_keys.into_iter().flatten().flat_map(|(_, it)| it.keys);
            keys = left.collect();
            if deliver(self.encode(items.collect())?).is_break() || keys.is_empty() {
                return Ok(());
            }
            if keys.len() < asked {
                pauses = request::pauses().build();
            }
            thread::sleep(pauses.next().context("dynamodb:BatchGetItem stayed throttled")?);
        }
    }
}

impl Stored for Items<'_> {
    /// Counting uses as much read capacity as reading, so the rate limit holds for it too.
    fn count(&self) -> Result<u64> {
        let mut total = 0;
        let count = |segment: &ScanFluentBuilder, deliver: &mut Deliver<u32>| {
            let counting = segment.clone().select(Select::Count);
            self.pages(&counting, |page| Ok(deliver(page.count.unsigned_abs())))
        };
        self.tables.readers.gather(&self.segments(), count, |count| {
            total += u64::from(count);
            self.tables.throttle.pay(count.into(), &self.tables.clock);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(total)
    }

    /// Segments divide the hashes of the keys, so their first items are spread over the table.
    fn sample(&self, size: u64) -> Result<Vec<Value>> {
        let runs = size.div_ceil(SAMPLE_RUN).min(MOST_SEGMENTS);
        let choices = (self.estimate / size / 2).clamp(1, MOST_SEGMENTS / runs);
        let (random, length) = (RandomState::new(), size.div_ceil(runs) as i32);
        let starts: Vec<_> =
            (0..runs).map(|run| run * choices + random.hash_one(run) % choices).collect();
        let read = |start: &u64, deliver: &mut Deliver<Page>| {
            let scan = self.scan(Some(length)).segment(*start as i32);
            let mut left = length;
            self.pages(&scan.total_segments((runs * choices) as i32), |page| {
                left -= page.count;
                let flow = deliver(self.encode(page.items.unwrap_or_default())?);
                Ok(if left > 0 { flow } else { ControlFlow::Break(()) })
            })
        };
        let mut keys = Vec::new();
        self.read(&starts, read, &mut |key, _| {
            keys.push(key.owned());
            Ok(ControlFlow::Continue(()))
        })?;
        keys.truncate(size as usize);
        Ok(keys)
    }

    fn each_document(&self, part: &Part, sink: &mut ScanSink) -> Result<()> {
        let sink: &mut DocumentSink = &mut |key, item| sink(Entry::new(key, 0, 0), item);
        let read = |segment: &ScanFluentBuilder, deliver: &mut Deliver<Page>| {
            self.pages(segment, |page| Ok(deliver(self.encode(page.items.unwrap_or_default())?)))
        };
        match part {
            Part::Range(None, None) => self.read(&self.segments(), read, sink),
            Part::Range(..) => bail!("a DynamoDB table cannot be read in ranges"),
            Part::Points(keys) => self.read_keys(keys, sink),
        }
    }

    fn documents(&self, wanted: &[Entry<&[u8]>], sink: &mut DocumentSink) -> Result<()> {
        self.read_keys(&Vec::from_iter(wanted.iter().map(|it| it.key.owned())), sink)
    }

    /// DynamoDB says nothing of writes, so only a second reading can show that there were none.
    fn version(&self) -> Result<Version> {
        Ok(Version::default())
    }
}
