//! Two deployments, a run between them, and what each has cost.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use bson::{Document, RawDocumentBuf};
use bsonhash_testbed::{Deployment, insert, scratch_folder, usage};
use bsonhash_verify::journal::{Remote, Status};
use mongodb::sync::{Collection, Database};
use tempfile::TempDir;

pub const DATABASE: &str = "bench";

pub struct Side {
    pub deployment: Deployment,
    pub database: Database,
}

impl Side {
    pub fn new(deployment: Deployment) -> Result<Self> {
        Ok(Self { database: deployment.client()?.database(DATABASE), deployment })
    }

    pub fn collection(&self) -> Collection<Document> {
        self.database.collection("c")
    }

    pub fn load(&self, name: &str, count: u64, make: impl Fn(u64) -> RawDocumentBuf) -> Result<()> {
        insert(&self.database, name, (0..count).map(make))?;
        self.deployment.checkpoint()
    }

    pub fn cpu(&self) -> Result<f64> {
        Ok(self.deployment.nodes[0].cpu_time()?.as_secs_f64())
    }
}

pub struct Run<'a> {
    sides: [&'a Side; 2],
    folder: TempDir,
    child: Option<Child>,
}

impl<'a> Run<'a> {
    /// Starts following on a new state.
    pub fn start(sides: [&'a Side; 2], flags: &[&str]) -> Result<Self> {
        let mut run = Self { sides, folder: scratch_folder()?, child: None };
        run.resume(flags)?;
        Ok(run)
    }

    fn state(&self) -> PathBuf {
        self.folder.path().join("state")
    }

    fn command(&self, name: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_bsonhash"));
        command.args([name, "--state"]).arg(self.state());
        command.stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    pub fn resume(&mut self, flags: &[&str]) -> Result<()> {
        self.kill();
        let mut command = self.command("verify");
        command.args(self.sides.map(|it| it.deployment.uri())).arg("--follow").args(flags);
        let pid = self.child.insert(command.spawn()?).id();
        self.wait(|status| status.activity.pid == pid)
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            // Both fail only if it has ended.
            let _ = (child.kill(), child.wait());
        }
    }

    pub fn status(&self) -> Result<Status> {
        Remote::open(&self.state())?.status(Duration::ZERO)
    }

    pub fn wait(&mut self, suits: impl Fn(&Status) -> bool) -> Result<()> {
        let started = Instant::now();
        while !self.status().is_ok_and(|it| suits(&it)) {
            ensure!(self.child()?.try_wait()?.is_none(), "the run has ended");
            thread::sleep((started.elapsed() / 100).max(Duration::from_millis(20)));
        }
        Ok(())
    }

    /// The seconds that `bsonhash cutover` takes to give that exit status.
    pub fn cutover(&mut self, exit_code: i32) -> Result<f64> {
        let started = Instant::now();
        let status = self.command("cutover").status()?;
        ensure!(status.code() == Some(exit_code), "the cutover ended with {status}");
        Ok(started.elapsed().as_secs_f64())
    }

    fn child(&mut self) -> Result<&mut Child> {
        self.child.as_mut().context("no run is alive")
    }

    /// Its peak memory in MB.
    pub fn memory(&mut self) -> Result<f64> {
        usage::peak_memory(self.child()?.id())
    }

    /// Its CPU seconds so far.
    pub fn cpu(&mut self) -> Result<f64> {
        Ok(usage::cpu_time(self.child()?.id())?.as_secs_f64())
    }

    /// The size of its state in MB.
    pub fn disk(&self) -> Result<f64> {
        let sizes = fs::read_dir(self.state())?.map(|file| Ok(file?.metadata()?.len()));
        Ok(sizes.sum::<Result<u64>>()? as f64 / 1e6)
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        self.kill();
    }
}
