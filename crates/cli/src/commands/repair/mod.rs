//! `bsonhash repair`.

mod arguments;
mod report;

use std::io;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use bsonhash_repair::report::CollectionReport;
use bsonhash_repair::{Control, Undo};
use bsonhash_verify::endpoints::{self, MongoSettings, Primary, Store, is_mongodb_uri};
use bsonhash_verify::model::Side;
use bsonhash_verify::suspects::Suspects;

pub use self::arguments::Repair;
use self::report::Printer;
use super::verify::{allocator, catch_interrupts};
use crate::{addresses, log};

impl Repair {
    pub fn run(self) -> Result<ExitCode> {
        allocator::give_back_large_buffers();
        allocator::limit_heaps(self.workers.get());
        log::start(false);
        let printer = Printer::new(&self);
        let collections = match (&self.keys_from, &self.undo) {
            (Some(diff_file), _) => self.repair(diff_file, &printer),
            (None, Some(undo_file)) => self.put_back(undo_file, &printer),
            (None, None) => bail!("give --keys-from or --undo"),
        }?;
        let is_finished = printer.conclude(&collections, &mut io::stdout())?;
        Ok(ExitCode::from(u8::from(!is_finished)))
    }

    fn repair(&self, diff_file: &Path, printer: &Printer) -> Result<Vec<CollectionReport>> {
        ensure!(
            self.undo_file.is_some() || !self.apply,
            "--apply needs --undo-file FILE, where the target's old documents are saved"
        );
        let addresses = addresses::of(&self.endpoints)?;
        match Store::between(&addresses)? {
            Some(Store::DynamoDb) => bail!("repair cannot copy from DynamoDB, which holds no BSON"),
            Some(Store::Parquet) => bail!("repair cannot write Parquet, only a MongoDB deployment"),
            None => {}
        }
        let target = self.connect_target(&addresses.target)?;
        let (deployment, dump);
        let source = if is_mongodb_uri(&addresses.source) {
            deployment = self.connect(&addresses.source).context(Side::Source)?;
            deployment.endpoint()
        } else {
            dump = endpoints::connect(&addresses.source, &self.settings()).context(Side::Source)?;
            &*dump
        };
        let suspects = Suspects::read(diff_file)?;
        printer.begin(Some(&source.describe()), &target.endpoint().describe())?;
        let repair = bsonhash_repair::Repair {
            source,
            target: &target,
            suspects: &suspects,
            undo_file: self.undo_file.as_deref().filter(|_| self.apply),
            deletes_extra: self.delete_extra,
            left_out: self.left_out(),
        };
        self.controlled(printer, |control| repair.run(control))
    }

    fn put_back(&self, undo_file: &Path, printer: &Printer) -> Result<Vec<CollectionReport>> {
        let target = self.connect_target(&addresses::of_target(&self.endpoints)?)?;
        printer.begin(None, &target.endpoint().describe())?;
        let undo = Undo { target: &target, undo_file, applies: self.apply };
        self.controlled(printer, |control| undo.run(control))
    }

    /// Runs a job, which a first Ctrl-C stops once the writes under way have been checked.
    fn controlled<T>(
        &self,
        printer: &Printer,
        job: impl FnOnce(Control) -> Result<T>,
    ) -> Result<T> {
        let is_stopping = &*catch_interrupts()?;
        job(Control { workers: self.workers, is_stopping, observer: printer })
    }

    fn connect_target(&self, address: &str) -> Result<Primary> {
        ensure!(
            is_mongodb_uri(address),
            "the target must be a mongodb:// or mongodb+srv:// URI; repair writes to no dump or \
             other store"
        );
        self.connect(address).context(Side::Target)
    }

    fn connect(&self, uri: &str) -> Result<Primary> {
        Primary::connect(uri, &self.settings())
    }

    fn settings(&self) -> MongoSettings {
        MongoSettings {
            read_from: None,
            workers: self.workers,
            client_hashing: true,
            accept_renumbered_arrays: false,
            stall_timeout: self.stall_timeout,
        }
    }
}
