//! Prints the verifier's `tracing` events on standard error, as plain lines.

use std::fmt::{Debug, Write as _};
use std::io::{self, Write};
use std::sync::Mutex;

use indicatif::{ProgressBar, WeakProgressBar};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::text::printable;

/// The progress bar that lines must be printed above.
static BAR: Mutex<Option<WeakProgressBar>> = Mutex::new(None);

/// Starts printing, with each request if it is verbose. Other crates' events are always left out,
/// since the AWS SDK's and the driver's can hold secrets.
pub fn start(is_verbose: bool) {
    let level = if is_verbose { Level::DEBUG } else { Level::INFO };
    let ours = Targets::new().with_target("bsonhash", level);
    let subscriber = tracing_subscriber::registry().with(ours).with(Printer);
    tracing::subscriber::set_global_default(subscriber).expect("the log is started once");
}

/// Keeps lines from breaking into a progress bar, for as long as it lives.
pub fn print_above(bar: &ProgressBar) {
    *BAR.lock().expect("nothing panics with the lock") = Some(bar.downgrade());
}

struct Printer;

/// The fields of a span named `request`, such as its side.
struct RequestFields(String);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Printer {
    fn on_new_span(&self, attributes: &Attributes, id: &Id, context: Context<S>) {
        if let Some(span) = context.span(id).filter(|it| it.name() == "request") {
            let mut line = Line::default();
            attributes.record(&mut line);
            span.extensions_mut().insert(RequestFields(line.fields));
        }
    }

    fn on_event(&self, event: &Event, context: Context<S>) {
        let mut line = Line::default();
        // A warning is a sentence that names its own side.
        if *event.metadata().level() == Level::DEBUG {
            let mut spans = context.event_scope(event).into_iter().flatten();
            let fields =
                spans.find_map(|it| Some(it.extensions().get::<RequestFields>()?.0.clone()));
            line.fields = fields.unwrap_or_default();
        }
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
