//! The commands that compare nothing, and usage, run as users run them.

mod doctor;
mod exec;
mod passwords;
mod patch;
mod sum;
mod usage;

use std::ffi::OsStr;
use std::io::Write;
use std::process::{Command, Stdio};

struct Run {
    status: i32,
    stdout: String,
    stderr: String,
}

fn command() -> Command {
    Command::new(env!("CARGO_BIN_EXE_bsonhash"))
}

fn run(arguments: &[impl AsRef<OsStr>], stdin: &[u8]) -> Run {
    finish(command().args(arguments), stdin)
}

fn finish(command: &mut Command, stdin: &[u8]) -> Run {
    let pipe = Stdio::piped;
    let mut child = command.stdin(pipe()).stdout(pipe()).stderr(pipe()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        // The command may refuse its input before the end.
        scope.spawn(move || input.write_all(stdin).ok());
        child.wait_with_output().unwrap()
    });
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Run { status: output.status.code().unwrap(), stdout, stderr }
}

impl Run {
    #[track_caller]
    fn assert_fails_saying(&self, text: &str) {
        assert!(self.status == 2 && self.stderr.contains(text), "{}: {}", self.status, self.stderr);
    }
}
