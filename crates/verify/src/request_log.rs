//! The log of requests that `--verbose` prints.
//!
//! A line has names and figures only. It leaves out a command's arguments and an error's text,
//! since either can hold a credential, a key or a document's value.

use std::time::Instant;

/// How a request ended.
#[derive(Clone, Copy)]
pub enum Outcome {
    Received { bytes: usize, documents: usize },
    Failed,
    Stalled,
}

/// Whether requests are logged. Measuring a reply can take a pass over it.
pub fn is_enabled() -> bool {
    tracing::enabled!(tracing::Level::DEBUG)
}

/// Logs a request that has just ended.
pub fn log(endpoint: &str, command: &str, namespace: &str, started: Instant, outcome: Outcome) {
    let ms = format_args!("{:.1}", started.elapsed().as_secs_f64() * 1000.0);
    match outcome {
        Outcome::Received { bytes, documents } => {
            tracing::debug!(endpoint, namespace, ms, bytes, documents, "{command}");
        }
        Outcome::Failed => tracing::debug!(endpoint, namespace, ms, "{command} failed"),
        Outcome::Stalled => tracing::debug!(endpoint, namespace, ms, "{command} stalled"),
    }
}
