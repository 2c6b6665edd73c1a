//! A state folder, and the commands that work on it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};

use bsonhash_testbed::{scratch_folder, wait_for};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Case, Outcome};

pub struct Run {
    pub source: String,
    pub target: String,
    /// The `bsonhash` that `verify` is run with.
    pub program: PathBuf,
    folder: TempDir,
    child: Option<Child>,
}

impl Run {
    pub fn new(case: &Case) -> Self {
        Self::between(&case.source.uri, &case.target.uri)
    }

    pub fn between(source: &str, target: &str) -> Self {
        let folder = scratch_folder().unwrap();
        Self {
            source: source.into(),
            target: target.into(),
            program: env!("CARGO_BIN_EXE_bsonhash").into(),
            folder,
            child: None,
        }
    }

    /// A run that follows, once its scan is done.
    pub fn following(case: &Case, flags: &[&str]) -> Self {
        let mut run = Self::new(case);
        run.follow(flags);
        run
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn verify_command(&self, flags: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command
            .args(["verify", &self.source, &self.target, "--json", "--state"])
            .arg(self.path("state"));
        command.arg("--diff-file").arg(self.path("diff")).args(flags);
        command
    }

    pub fn command(&self, name: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_bsonhash"));
        command.args([name, "--state"]).arg(self.path("state"));
        command
    }

    /// Starts `verify`, and waits until it has announced itself.
    pub fn start(&mut self, flags: &[&str]) {
        let mut command = self.verify_command(flags);
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        command.stdout(File::create(self.path("report")).unwrap()).stderr(log);
        let pid = self.child.insert(command.stdin(Stdio::null()).spawn().unwrap()).id();
        self.wait("the run to start", |status| status["pid"] == pid);
    }

    pub fn follow(&mut self, flags: &[&str]) {
        self.start(&[&["--follow"], flags].concat());
        self.wait("the scan", |status| status["scanned"] == true);
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    /// Keeps the run from doing anything while `work` runs.
    pub fn frozen(&self, work: impl FnOnce()) {
        let pid = Pid::from_child(self.child.as_ref().unwrap());
        kill_process(pid, Signal::STOP).unwrap();
        work();
        kill_process(pid, Signal::CONT).unwrap();
    }

    /// Runs `verify` to its end.
    pub fn verify(&self, flags: &[&str]) -> Outcome {
        self.outcome(self.verify_command(flags).output().unwrap())
    }

    pub fn outcome(&self, output: Output) -> Outcome {
        let mut outcome = Outcome::read(output, &self.path("diff"));
        outcome.said += &self.log();
        outcome
    }

    /// What the runs in the background have said.
    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    /// Runs `status` or `cutover`.
    pub fn ask(&self, name: &str, flags: &[&str]) -> Outcome {
        self.outcome(self.command(name).args(flags).output().unwrap())
    }

    pub fn status(&self) -> Value {
        let output = self.command("status").arg("--json").output().unwrap();
        serde_json::from_slice(&output.stdout).unwrap_or_default()
    }

    /// Waits for a status that suits, for as long as the run is alive.
    #[track_caller]
    pub fn wait(&mut self, what: &str, suits: impl Fn(&Value) -> bool) -> Value {
        let found = wait_for(what, || {
            let has_ended = self.child.as_mut().unwrap().try_wait()?.is_some();
            let status = self.status();
            assert!(suits(&status) || !has_ended, "it ended before {what}: {}", self.log());
            anyhow::ensure!(suits(&status), "{status:#}\n{}", self.log());
            Ok(status)
        });
        found.unwrap()
    }

    /// Waits until exactly these stand, spelt as for [`Outcome::expect`], with nothing to recheck.
    #[track_caller]
    pub fn wait_for_differences(&mut self, expected: &[&str]) -> Value {
        let mut expected = expected.to_vec();
        expected.sort_unstable();
        self.wait(&format!("{expected:?}"), |status| {
            let listed = status["oldest_differences"].as_array().unwrap();
            let mut found: Vec<_> = listed.iter().map(crate::support::summary).collect();
            found.sort();
            found == expected && status["pending_rechecks"] == 0 && status["scanned"] == true
        })
    }

    /// Cuts over, and checks that the run ends with the same report.
    #[track_caller]
    pub fn cutover(&mut self) -> Outcome {
        let outcome = self.ask("cutover", &["--json"]);
        assert!(!outcome.report.is_null(), "{}", outcome.said);
        assert_eq!(self.ended(), outcome.code, "{}", outcome.said);
        let report: Value =
            serde_json::from_slice(&fs::read(self.path("report")).unwrap()).unwrap();
        assert_eq!(report, outcome.report);
        outcome
    }

    /// Waits for the run's exit status.
    pub fn ended(&mut self) -> i32 {
        self.child.take().unwrap().wait().unwrap().code().unwrap()
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.kill();
    }
}
