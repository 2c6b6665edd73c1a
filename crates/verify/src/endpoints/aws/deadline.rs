//! Repeats a request to AWS that stalls, and gives up on a service that keeps doing so.
//!
//! The retry is made here and not by the engine, which would start a whole scan again for one page.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Error, Result, anyhow, bail};
use tokio::time::timeout;

use crate::endpoint::Stalled;
use crate::endpoints::aws;
use crate::model::Side;

/// The deadline of every request to one store.
pub struct Deadline {
    pub side: Side,
    stall_timeout: Duration,
    /// Whether the run follows changes, and so never gives up on the store.
    follows: bool,
    /// Why every request now fails at once. Otherwise each collection would wait in turn.
    given_up: OnceLock<String>,
    has_unanswered: AtomicBool,
}

impl Deadline {
    pub fn new(side: Side, stall_timeout: Duration, follows: bool) -> Self {
        Self {
            side,
            stall_timeout,
            follows,
            given_up: OnceLock::new(),
            has_unanswered: false.into(),
        }
    }

    /// Fails if the store has been given up, so that no request is sent.
    pub fn check(&self) -> Result<()> {
        self.given_up.get().map_or(Ok(()), |why| bail!("{why}"))
    }

    /// Waits for a reply, or for the next piece of one. It fails with [`Stalled`] if none comes.
    pub fn wait<T>(&self, request: &str, step: impl Future<Output = T>) -> Result<T> {
        let outcome = aws::wait(async { timeout(self.stall_timeout, step).await });
        outcome.map_err(|_| Stalled::after(request, self.stall_timeout).into())
    }

    /// Makes an attempt again if it stalls. The last failure is not one that the engine retries.
    pub fn retry<T>(&self, attempt: impl FnMut() -> Result<T>) -> Result<T> {
        Stalled::retry(Some(self.side), attempt)
            .map_err(|error| if error.is::<Stalled>() { self.give_up(&error) } else { error })
    }

    /// Whether a request has been given up since the last call.
    pub fn take_unanswered(&self) -> bool {
        self.has_unanswered.swap(false, Relaxed)
    }

    /// Makes later requests fail at once, unless the run follows. Gives the error for this one.
    pub fn give_up(&self, error: &Error) -> Error {
        self.has_unanswered.store(true, Relaxed);
        if !self.follows {
            self.given_up.get_or_init(|| format!("given up after {error:#}"));
        }
        anyhow!("{error:#}")
    }
}
