//! Prints the verifier's `tracing` events on standard error, as plain lines.

use std::fmt::{Debug, Write as _};
use std::io::{self, Write};
use std::sync::Mutex;

use indicatif::{ProgressBar, WeakProgressBar};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::text::printable;

/// The progress bar that lines must be printed above.
static BAR: Mutex<Option<WeakProgressBar>> = Mutex::new(None);

/// Starts printing. Other crates' events are left out, since they can hold secrets.
pub fn start() {
    let ours = Targets::new().with_target("bsonhash", Level::INFO);
    let subscriber = tracing_subscriber::registry().with(ours).with(Printer);
    tracing::subscriber::set_global_default(subscriber).expect("the log is started once");
}

/// Keeps lines from breaking into a progress bar, for as long as it lives.
pub fn print_above(bar: &ProgressBar) {
    *BAR.lock().expect("nothing panics with the lock") = Some(bar.downgrade());
}

struct Printer;

impl<S: Subscriber> Layer<S> for Printer {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut line = Line::default();
        event.record(&mut line);
        let text = printable(&(line.message + &line.fields)) + "\n";
        // A log that has gone away is no reason to stop.
        let print = || drop(io::stderr().write_all(text.as_bytes()));
        let bar = BAR.lock().expect("nothing panics with the lock").clone();
        match bar.and_then(|it| it.upgrade()) {
            Some(bar) => bar.suspend(print),
            None => print(),
        }
    }
}

/// An event's message, and its other fields as ` NAME=VALUE`.
#[derive(Default)]
struct Line {
    message: String,
    fields: String,
}

impl Visit for Line {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let _ = match field.name() {
            "message" => write!(self.message, "{value:?}"),
            name => write!(self.fields, " {name}={value:?}"),
        };
    }
}
