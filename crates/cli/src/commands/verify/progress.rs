//! Progress on standard error: a bar on a terminal, and a line now and then elsewhere.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::Duration;

use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};

use crate::log;
use crate::text::counted;

const REDRAW_EVERY: Duration = Duration::from_millis(200);
const LINE_EVERY: Duration = Duration::from_secs(5);

pub struct Progress {
    bar: ProgressBar,
    differences: Arc<AtomicU64>,
    /// Ends the thread that draws, when dropped.
    _running: Sender<()>,
}

impl Progress {
    /// Progress that counts each document once, although both sides read it.
    pub fn start() -> Self {
        Self::start_with_copies(2)
    }

    /// Progress that shows one document for every `copies` that are read.
    pub fn start_with_copies(copies: u64) -> Self {
        let style =
            ProgressStyle::with_template("{bar:20} {wide_msg}").expect("the template is valid");
        let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
        log::print_above(&bar);
        let (running, stopped) = channel();
        let progress = Self { bar: bar.clone(), differences: Arc::default(), _running: running };
        let differences = progress.differences.clone();
        let pause = if bar.is_hidden() { LINE_EVERY } else { REDRAW_EVERY };
        thread::spawn(move || {
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout)
                && !bar.is_finished()
            {
                let status = status(&bar, copies, differences.load(Relaxed));
                if bar.is_hidden() {
                    // A log that has gone away is no reason to stop.
                    let _ = writeln!(io::stderr(), "{status}");
                }
                bar.set_message(status);
            }
        });
        progress
    }

    /// Progress that is not shown, for a run that reports in another way.
    pub fn hidden() -> Self {
        Self { bar: ProgressBar::hidden(), differences: Arc::default(), _running: channel().0 }
    }

    pub fn set_total(&self, documents: u64) {
        self.bar.set_length(documents);
        self.bar.reset();
    }

    pub fn add_to_total(&self, documents: u64) {
        self.bar.update(|state| state.set_len(state.len().unwrap_or(0) + documents));
    }

    pub fn advance(&self, documents: u64) {
        self.bar.inc(documents);
    }

    /// Prints a line above the bar.
    pub fn say(&self, line: &str) {
        let _ = self.bar.suspend(|| writeln!(io::stderr(), "{line}"));
    }

    pub fn count_difference(&self) {
        self.differences.fetch_add(1, Relaxed);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

fn status(bar: &ProgressBar, copies: u64, differences: u64) -> String {
    let Some(total) = bar.length() else {
        return "reading the catalogs".into();
    };
    // The library counts every copy of a document, and from estimates.
    let (done, total) = (bar.position().min(total) / copies, total / copies);
    let mut status = format!("{}% of {} documents", done * 100 / total.max(1), HumanCount(total));
    // Digests arrive in bursts, so the average is steadier than the bar's own estimate.
    let rate = done as f64 / bar.elapsed().as_secs_f64();
    if let Ok(left) = Duration::try_from_secs_f64((total - done) as f64 / rate) {
        status += &format!(", {}/s, {:#} left", HumanCount(rate as u64), HumanDuration(left));
    }
    status + &format!(", {}", counted(differences, "difference"))
}
