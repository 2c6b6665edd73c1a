//! Starts a server with the module, or asks the module whether it would load.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, io};

/// The module's answer about a server binary, in its own words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The server would have the operators.
    Ready(String),
    /// It would start without them.
    NotLoaded(String),
}

/// A program that cannot be started.
#[derive(Debug, thiserror::Error)]
#[error("cannot run {}: {cause}", .program.display())]
pub struct PreloadError {
    program: OsString,
    cause: io::Error,
}

/// An installed module and a server to load it into.
pub struct Preload<'a> {
    /// The path from [`install`](crate::install).
    pub module: &'a Path,
    /// A `mongod` or `mongos`, or a script that passes its arguments to one.
    pub program: &'a OsStr,
    /// An untested series, such as `8.1`, to accept if the module's other checks pass.
    pub allowed_series: Option<&'a str>,
}

impl Preload<'_> {
    /// The command that runs the server with the module. What is already preloaded stays first,
    /// because allocators and sanitisers need to be.
    pub fn command(&self) -> Command {
        let mut libraries = env::var_os("LD_PRELOAD").unwrap_or_default();
        if !libraries.is_empty() {
            libraries.push(":");
        }
        libraries.push(self.module);
        let mut command = Command::new(self.program);
        command.env("LD_PRELOAD", libraries).env_remove("BSONHASH_CHECK_ONLY");
        command.envs(self.allowed_series.map(|series| ("BSONHASH_ALLOW_SERIES", series)));
        command
    }

    /// Runs the module's start-up checks in the server, which stops before it opens anything.
    pub fn check(&self) -> Result<Verdict, PreloadError> {
        let mut command = self.command();
        // A program that the module does not stop is at least asked for something harmless.
        command.env("BSONHASH_CHECK_ONLY", "1").arg("--version").stdin(Stdio::null());
        let output = command.output().map_err(|cause| self.error(cause))?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        let said =
            |lead| stderr.lines().find_map(|line| line.strip_prefix(lead)).map(str::to_owned);
        if let Some(summary) = said("bsonhash: ready: ") {
            return Ok(Verdict::Ready(summary));
        }
        Ok(Verdict::NotLoaded(said("bsonhash: not loaded: ").unwrap_or_else(|| {
            let program = self.program.display();
            let remark = stderr.lines().next().map(|line| format!(" ({line})")).unwrap_or_default();
            format!("{program} is not a mongod or mongos, or does not honour LD_PRELOAD{remark}")
        })))
    }

    /// Names the program in a failure to start it.
    pub fn error(&self, cause: io::Error) -> PreloadError {
        PreloadError { program: self.program.to_owned(), cause }
    }
}
