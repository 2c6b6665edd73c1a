//! A collection's files as a table: the full load, with the changes applied in order.

use std::io::Cursor;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, bail, ensure};
use bsonhash::fnv1a_64;

use super::file::{File, Row};
use super::folders::Folder;
use super::history::{History, IdType, Locator, Operation};
use super::layout::Place;
use super::schema::{IdPlace, Mode};
use super::wanted::Wanted;
use super::{Export, key, truncated};
use crate::endpoint::form::Form;
use crate::endpoint::{
    Account, Converted, Digest, DocumentSink, Entry, EntrySink, Facts, Part, Reading, Table,
    Version,
};
use crate::endpoints::aws::gather::Deliver;
use crate::model::{Code, Namespace, Rules, Side, Value};
use crate::sort::Sorter;
use crate::sort::spool::{self, EntryReader, Spool};

const BATCH_BYTES: usize = 64 << 10;
/// The bits that say which keys may have changed. With more changes, more rows are sorted.
const FILTER_BITS: usize = 1 << 24;
/// To name fields, the files are read again at most so many times over, and for so many rows more.
const REREADINGS: u64 = 10;
const SPARE_ROWS: u64 = 10_000_000;

type Measure = fn(&Rules, &[u8]) -> Result<u64>;

pub struct Files<'a> {
    export: &'a Export,
    name: Namespace,
    folder: Folder,
    wanted: Wanted,
    files: Vec<File>,
    form: Arc<Exported>,
    rules: Rules,
    facts: Facts,
    rows_read_again: AtomicU64,
}

/// The form of one collection's export.
struct Exported {
    mode: Mode,
    /// If only some changes are compared, the last row of each key that they touch.
    changed: Option<Spool>,
}

/// Whether the first document of an export has its `_id` in its JSON.
fn repeats_id(export: &Export, files: &[File], mode: &Mode) -> Result<bool> {
    let mut first = None;
    for file in files {
        let _room = export.room_for(file)?;
        file.read(&export.bucket, mode, 0..file.groups.len(), None, &mut |row| {
            // A row that was cut short may have lost its `_id` with the rest.
            let is_silent = row.operation == Operation::Delete
                || (row.is_truncated && row.id_type == IdType::Unknown);
            first = (!is_silent).then_some(row.id_type);
            Ok(if first.is_none() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        if first.is_some() {
            break;
        }
    }
    Ok(first.is_some_and(|it| it != IdType::Unknown))
}

impl<'a> Files<'a> {
    pub fn open(
        export: &'a Export,
        name: &Namespace,
        folder: Folder,
        reading: &Reading,
    ) -> Result<Self> {
        ensure!(reading.filter.is_none(), "Parquet files cannot apply a MongoDB query");
        let (mut files, mut listed) = (Vec::<File>::new(), folder.files(&export.bucket)?);
        let time_column = export.settings.commit_time_column.as_deref();
        let new =
            reading.compared_before.as_ref().and_then(|before| Wanted::since(before, &listed));
        let wanted = new.unwrap_or_else(|| Wanted::at_first(&export.settings));
        wanted.narrow(&mut listed, time_column.is_some());
        let ignored = reading.rules.ignored_fields();
        let open = |(place, object): &(Place, &_), deliver: &mut Deliver<File>| {
            let _ = deliver(File::open(&export.bucket, object, place, time_column, &ignored)?);
            Ok(())
        };
        export.readers.gather(&listed, open, |mut file| {
            if let Some(last) = files.last().filter(|it| it.columns == file.columns) {
                file.columns = last.columns.clone();
            }
            files.push(file);
            Ok(ControlFlow::Continue(()))
        })?;
        files.sort_by(|a, b| (&a.place, &a.object.location).cmp(&(&b.place, &b.object.location)));
        let rows = files.iter_mut().fold(0, |first, file| file.number_from(first));
        let bytes = files.iter().map(|it| it.object.size).sum();
        let schemas = files.chunk_by(|a, b| a.columns == b.columns).map(|it| &it[0].columns.data);
        let mut mode = Mode::of(schemas, &reading.rules)?;
        if matches!(mode, Mode::Documents(IdPlace::Column)) && repeats_id(export, &files, &mode)? {
            mode = Mode::Documents(IdPlace::Both);
        }
        let form = Exported { mode, changed: None };
        let facts = Facts {
            documents: rows,
            bytes,
            read_once: !wanted.is_all(),
            // Other files make it another collection to the engine, which then compares it again.
            uuid: folder.version(),
            version: Version::exact(folder.version()),
            ..Facts::default()
        };
        let mut table = Self {
            export,
            name: name.clone(),
            folder,
            wanted,
            files,
            form: Arc::new(form),
            rules: reading.rules.clone(),
            facts,
            rows_read_again: AtomicU64::new(0),
        };
        if !table.wanted.is_all() {
            let changed = table.selected_changes()?;
            Arc::get_mut(&mut table.form).expect("it is not yet shared").changed = Some(changed);
        }
        Ok(table)
    }

    pub fn has_wanted_changes(&self) -> bool {
        self.form.changed.as_ref().is_some_and(|changes| changes.length() > 0)
    }

    fn selected_changes(&self) -> Result<Spool> {
        let mut spool = Spool::new()?;
        spool.write(|push| {
            self.replay(Rules::hash, &mut |entry| {
                if Locator::unpack(entry.locator).is_selected {
                    push(entry)?;
                }
                Ok(())
            })
        })?;
        Ok(spool)
    }

    /// Cuts files into runs of row groups, so that every reader has some of a large one.
    fn jobs(&self, changes: bool) -> Vec<(&File, Range<usize>)> {
        let mut jobs = Vec::new();
        for file in self.files.iter().filter(|it| (it.place != Place::Load) == changes) {
            let count = file.groups.len();
            let length = count.div_ceil(self.export.readers.count()).max(1);
            jobs.extend((0..count).step_by(length).map(|it| (file, it..count.min(it + length))));
        }
        jobs
    }

    /// Gives an entry for each row of the changes, or else of the full load.
    fn rows(&self, changes: bool, measure: Measure, sink: &mut EntrySink) -> Result<()> {
        let read = |(file, groups): &(&File, Range<usize>), deliver: &mut Deliver<Vec<u8>>| {
            let (_room, mut batch) = (self.export.room_for(file)?, Vec::new());
            file.read(&self.export.bucket, &self.form.mode, groups.clone(), None, &mut |row| {
                let (hash, locator) = (measure(&self.rules, row.shaped)?, self.locator(file, &row));
                spool::encode(Entry::new(row.key.borrowed(), hash, locator), &mut batch);
                if batch.len() < BATCH_BYTES {
                    return Ok(ControlFlow::Continue(()));
                }
                Ok(deliver(std::mem::take(&mut batch)))
            })?;
            let _ = deliver(batch);
            Ok(())
        };
        self.export.readers.gather(&self.jobs(changes), read, |batch| {
            let mut entries = EntryReader::new(Cursor::new(batch));
            while entries.advance()? {
                sink(entries.entry.borrowed())?;
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    fn locator(&self, file: &File, row: &Row) -> u64 {
        let Row { number, operation, id_type, is_truncated, committed, .. } = *row;
        let is_selected = self.wanted.selects(file, committed);
        Locator { number, operation, id_type, is_selected, is_truncated }.pack()
    }

    /// Gives each key's last change, even a deletion, or else each of its rows in the full load.
    ///
    /// Only the keys that may have changed are sorted.
    fn replay(&self, measure: Measure, sink: &mut EntrySink) -> Result<()> {
        let (mut sorter, mut changed) = (Sorter::default(), Vec::<u8>::new());
        let bit = |entry: Entry<&[u8]>| {
            let hash = fnv1a_64(entry.key.bytes);
            let place = (hash ^ hash >> 32) as usize % FILTER_BITS;
            (place / 8, 1 << (place % 8))
        };
        // Entries sort by key and hash, so this puts each key's last row first.
        let mut sort =
            |it: Entry<&[u8]>| sorter.push(Entry { hash: !it.locator, locator: it.hash, ..it });
        self.rows(true, measure, &mut |entry| {
            changed.resize(FILTER_BITS / 8, 0);
            let (byte, mask) = bit(entry);
            changed[byte] |= mask;
            sort(entry)
        })?;
        self.rows(false, measure, &mut |entry| {
            let may_have_changed = !changed.is_empty() && {
                let (byte, mask) = bit(entry);
                changed[byte] & mask != 0
            };
            if may_have_changed { sort(entry) } else { sink(entry) }
        })?;
        let mut sorted = sorter.finish()?;
        while let Some(first) = sorted.peek() {
            let (key, hash) = (first.key.owned(), first.locator);
            let (mut last, mut history) = (Locator::unpack(!first.hash), History::default());
            let mut is_one_document = history.admits(last, hash);
            sorted.advance()?;
            while last.operation != Operation::Load
                && let Some(earlier) = sorted.peek().filter(|it| it.key == key.borrowed())
            {
                let row = Locator::unpack(!earlier.hash);
                last.is_selected |= row.is_selected;
                is_one_document &= history.admits(row, earlier.locator);
                sorted.advance()?;
            }
            if !is_one_document && self.form.mode.can_have_twins(key.borrowed()) {
                self.export
                    .seen
                    .lock()
                    .twins
                    .entry(self.name.clone())
                    .or_insert_with(|| key.clone());
            }
            sink(Entry::new(key.borrowed(), hash, last.pack()))?;
        }
        Ok(())
    }

    /// Gives the documents that the files add up to.
    fn present(&self, measure: Measure, sink: &mut EntrySink) -> Result<()> {
        let mut has_truncated = false;
        let mut unless_deleted = |entry: Entry<&[u8]>| {
            let row = Locator::unpack(entry.locator);
            if row.operation == Operation::Delete {
                return Ok(());
            }
            if row.is_truncated && !std::mem::replace(&mut has_truncated, true) {
                self.export.seen.lock().truncated.insert(self.name.clone());
            }
            sink(entry)
        };
        let Some(changed) = &self.form.changed else {
            return self.replay(measure, &mut unless_deleted);
        };
        let mut entries = changed.read(0..changed.length());
        while entries.advance()? {
            unless_deleted(entries.entry.borrowed())?;
        }
        Ok(())
    }
}

impl Table for Files<'_> {
    fn facts(&self) -> &Facts {
        &self.facts
    }

    fn count(&self) -> Result<u64> {
        if self.files.iter().all(|it| it.place == Place::Load) {
            return Ok(self.facts.documents);
        }
        Ok(self.digest(&Part::WHOLE, &|_| ())?.count)
    }

    fn digest(&self, part: &Part, read: &dyn Fn(u64)) -> Result<Digest> {
        ensure!(*part == Part::WHOLE && self.wanted.is_all(), "an export is only digested whole");
        Digest::of(read, |add| {
            self.present(Rules::term, &mut |entry| {
                add(entry.hash);
                Ok(())
            })
        })
    }

    fn entries(&self, part: &Part, sink: &mut EntrySink) -> Result<()> {
        match part {
            Part::Range(None, None) => self.present(Rules::hash, sink),
            Part::Range(..) => bail!("an export cannot be read in ranges"),
            Part::Points(keys) => self.present(Rules::hash, &mut |entry| {
                if entry.key.is_among(keys) { sink(entry) } else { Ok(()) }
            }),
        }
    }

    fn documents(&self, wanted: &[Entry<&[u8]>], sink: &mut DocumentSink) -> Result<()> {
        if self.rows_read_again.load(Relaxed) > REREADINGS * self.facts.documents + SPARE_ROWS {
            return Ok(());
        }
        let mut numbers: Vec<_> =
            wanted.iter().map(|it| Locator::unpack(it.locator).number).collect();
        numbers.sort_unstable();
        let mut jobs = Vec::new();
        for file in &self.files {
            for (index, rows) in file.groups.iter().enumerate() {
                let from = |number| numbers.partition_point(|it| *it < number);
                if let numbers @ [.., last] = &numbers[from(rows.start)..from(rows.end)] {
                    self.rows_read_again.fetch_add(last + 1 - rows.start, Relaxed);
                    jobs.push((file, index, numbers));
                }
            }
        }
        let read = |&(file, group, numbers): &(&File, usize, &[u64]), deliver: &mut Deliver<_>| {
            let _room = self.export.room_for(file)?;
            let visit = &mut |row: Row| Ok(deliver((row.key, row.shaped.to_vec())));
            file.read(&self.export.bucket, &self.form.mode, group..group + 1, Some(numbers), visit)
        };
        self.export
            .readers
            .gather(&jobs, read, |(key, row): (Value, Vec<u8>)| sink(key.borrowed(), &row))
    }

    fn version(&self) -> Result<Version> {
        Ok(Version::exact(self.folder.list_again(&self.export.bucket)?.version()))
    }

    fn account(&self) -> Account {
        let mut account = Account::hashed_here("it is in files");
        let seen = self.export.seen.lock();
        if seen.truncated.contains(&self.name) {
            let text =
                format!("some rows have a _doc that is cut short; {}", truncated::LIKELY_CAUSE);
            account.remarks.push(Code::CutShort.says(text));
        }
        account.remarks.extend(seen.twins.get(&self.name).map(|key| {
            Code::AmbiguousKeys.says(format!(
                "the rows of {key} may be of several documents whose _ids are the same as text, \
                 which can hide a lost deletion"
            ))
        }));
        account
    }

    fn converted(&self) -> Option<&dyn Converted> {
        Some(self)
    }
}

impl Converted for Files<'_> {
    fn form(&self) -> Arc<dyn Form> {
        self.form.clone()
    }

    fn stored_key(&self, entry: Entry) -> Result<Value> {
        Ok(entry.key)
    }

    fn sample(&self, _size: u64) -> Result<Option<Vec<Value>>> {
        Ok(None)
    }
}

impl Form for Exported {
    fn shape(&self, side: Side, document: &[u8], out: &mut Vec<u8>) -> Result<Value> {
        if side == Side::Source {
            return self.mode.write_document(document, out);
        }
        out.extend(document);
        self.mode.key(document)
    }

    fn is_cut_short(&self, target: &[u8]) -> Result<bool> {
        Ok(matches!(self.mode, Mode::Documents(_)) && truncated::is_marked(target)?)
    }

    fn stored_keys(&self, _side: Side, key: &Value) -> Option<Vec<Value>> {
        key::ids(key)
    }

    fn only(&self) -> Option<Box<dyn Iterator<Item = Result<Value>> + '_>> {
        let mut entries = self.changed.as_ref().map(|it| it.read(0..it.length()))?;
        let next =
            move || entries.advance().map(|it| it.then(|| entries.entry.key.clone())).transpose();
        Some(Box::new(std::iter::from_fn(next)))
    }
}
