//! The last line of `bsonhash status`, repeated while `verify --follow` or `cutover` runs.

use std::io::{self, Write};
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use bsonhash_verify::journal::Remote;

use super::status::{COPY_LAG_SECONDS, summary};

const TICK_EVERY: Duration = Duration::from_secs(5);
/// With millions of differences to count, ticks still take only one part in this many of the time.
const TICK_SHARE: u32 = 50;

/// Prints a line on standard error now and then, if it has changed, until this is dropped.
pub struct Ticker {
    _running: Sender<()>,
}

impl Ticker {
    pub fn start(folder: &Path) -> Result<Self> {
        let (remote, (running, stopped)) = (Remote::open(folder)?, channel());
        thread::spawn(move || {
            let (mut last, mut pause) = (String::new(), TICK_EVERY);
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let started = Instant::now();
                // The run itself tells of trouble with the state.
                let Ok(status) = remote.status(Duration::from_secs(COPY_LAG_SECONDS)) else {
                    continue;
                };
                pause = TICK_EVERY.max(started.elapsed() * TICK_SHARE);
                let line = summary(&status);
                if line != last {
                    let _ = writeln!(io::stderr(), "{line}");
                }
                last = line;
            }
        });
        Ok(Self { _running: running })
    }
}
