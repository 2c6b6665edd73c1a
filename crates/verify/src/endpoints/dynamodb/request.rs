//! Sends a request until DynamoDB has room for it, and says plainly why it failed.

use std::error::Error;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;

use super::reply::Reply;
use crate::endpoints::aws;
use crate::endpoints::aws::deadline::Deadline;
use crate::model::Side;
use crate::request_log::{self, Outcome};

const WARN_EVERY: Duration = Duration::from_secs(10);

const THROTTLED: [&str; 4] = [
    "ProvisionedThroughputExceededException",
    "ThrottlingException",
    "RequestLimitExceeded",
    "LimitExceededException",
];

/// The pauses between tries. The SDK's own three, within each, are over in a few seconds.
pub fn pauses() -> ExponentialBuilder {
    ExponentialBuilder::new()
        .with_jitter()
        .with_min_delay(Duration::from_millis(50))
        .with_max_delay(Duration::from_secs(10))
        .with_total_delay(Some(aws::PATIENCE))
        .without_max_times()
}

/// Sends the requests to one region.
pub struct Requests {
    deadline: Deadline,
    /// When the user was last told of a retry.
    warned_at: Mutex<Option<Instant>>,
}

impl Requests {
    pub fn new(stall_timeout: Duration) -> Self {
        let deadline = Deadline::new(Side::Source, stall_timeout, false);
        Self { deadline, warned_at: Mutex::default() }
    }

    /// Sends a request about a table. One that names no table may be the run's first, so for that
    /// an endpoint that cannot be reached is a mistake, and not an outage.
    pub fn send<T, E, F>(
        &self,
        action: &str,
        table: Option<&str>,
        request: impl Fn() -> F,
    ) -> Result<T>
    where
        T: Reply,
        E: Error + ProvideErrorMetadata + Send + Sync + 'static,
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        let name = table.map_or_else(|| action.into(), |table| format!("{action} on {table}"));
        let (started, mut pauses) = (Instant::now(), pauses().build());
        self.deadline.retry(|| {
            loop {
                self.deadline.check()?;
                let sent_at = Instant::now();
                let reply = self.deadline.wait(&name, request());
                let outcome = match &reply {
                    Ok(Ok(reply)) => reply.measure(),
                    Ok(Err(_)) => Outcome::Failed,
                    Err(_) => Outcome::Stalled,
                };
                request_log::log("dynamodb", action, table.unwrap_or("*"), sent_at, outcome);
                let error = match reply? {
                    Ok(reply) => return Ok(reply),
                    Err(error) => error,
                };
                let class = classify(&error);
                let error = anyhow!("dynamodb:{action} failed: {}", describe(error));
                let limit = match class {
                    Class::Throttled => aws::PATIENCE,
                    Class::Failing => aws::LONGEST_OUTAGE,
                    Class::Unreachable if table.is_some() => aws::LONGEST_OUTAGE,
                    Class::Unreachable | Class::Lasting => return Err(error),
                };
                match pauses.next().filter(|_| started.elapsed() < limit) {
                    Some(pause) => {
                        self.warn(&error);
                        thread::sleep(pause);
                    }
                    // Each table has a capacity of its own.
                    None if class == Class::Throttled => return Err(error),
                    None => return Err(self.deadline.give_up(&error)),
                }
            }
        })
    }

    fn warn(&self, error: &anyhow::Error) {
        let mut warned_at = self.warned_at.lock();
        if warned_at.is_none_or(|it| it.elapsed() >= WARN_EVERY) {
            *warned_at = Some(Instant::now());
            tracing::warn!("{}: {error:#}; trying again", self.deadline.side);
        }
    }
}

/// Why a request failed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Throttled,
    /// The service answered with an error of its own.
    Failing,
    Unreachable,
    /// It would fail again.
    Lasting,
}

fn classify<E: ProvideErrorMetadata>(error: &SdkError<E>) -> Class {
    match error {
        _ if error.code().is_some_and(|code| THROTTLED.contains(&code)) => Class::Throttled,
        SdkError::ServiceError(it) if it.raw().status().is_server_error() => Class::Failing,
        SdkError::ServiceError(_) | SdkError::ConstructionFailure(_) => Class::Lasting,
        SdkError::DispatchFailure(it) if !it.is_io() && !it.is_timeout() => Class::Lasting,
        _ => Class::Unreachable,
    }
}

fn describe<E: Error + ProvideErrorMetadata + Send + Sync + 'static>(error: SdkError<E>) -> String {
    match error.code() {
        // After its first line, a message about a signature can quote the session's token.
        Some(code) => {
            format!("{code}: {}", error.message().and_then(|it| it.lines().next()).unwrap_or(""))
        }
        None => format!("{:#}", anyhow::Error::new(error)),
    }
}
