//! Starts a server with the module, or asks the module whether it would load.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use wait_timeout::ChildExt;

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
        let stderr = stderr_of(&mut command).map_err(|cause| self.error(cause))?;
        let said =
            |lead| stderr.lines().find_map(|line| line.strip_prefix(lead)).map(str::to_owned);
        // A script may run several servers, and any of them may be the one that it becomes.
        let refusal = said("bsonhash: not loaded: ");
        if let (Some(summary), None) = (said("bsonhash: ready: "), &refusal) {
            return Ok(Verdict::Ready(summary));
        }
        Ok(Verdict::NotLoaded(refusal.unwrap_or_else(|| {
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

fn stderr_of(command: &mut Command) -> io::Result<String> {
    const PATIENCE: Duration = Duration::from_secs(90);
    // Unlike a pipe, a socket that we stop reading does not wait for what a script left running.
    let (mut ours, theirs) = UnixStream::pair()?;
    let mut child = command.stdout(Stdio::null()).stderr(OwnedFd::from(theirs)).spawn()?;
    if child.wait_timeout(PATIENCE)?.is_none() {
        child.kill()?;
        child.wait()?;
        return Err(io::Error::other("it did not answer --version"));
    }
    ours.shutdown(Shutdown::Read)?;
    let mut said = Vec::new();
    ours.read_to_end(&mut said)?;
    Ok(String::from_utf8_lossy(&said).into())
}
