//! Reads the streams as they fall due. They wait for nothing else that the run does.

use std::time::Duration;

use anyhow::{Context, Error, Result};

use super::{Polled, State};
use crate::endpoint::Transient;
use crate::endpoint::feed::HistoryLost;
use crate::engine::Mode;
use crate::engine::scheduler::{Event, Scheduler};
use crate::model::Sides;

/// How long a stream rests after an empty batch or an error.
const POLL_EVERY: Duration = Duration::from_millis(200);
/// The most streams of one side that are read at once. Each takes a connection.
const MOST_POLLS: usize = 16;
/// The least and the most seconds between two looks at the headroom. The less there is, the sooner.
const HEADROOM_EVERY: (u64, u64) = (5, 60);

impl<'a> Scheduler<'_, 'a> {
    pub(in crate::engine) fn dispatch_streams(&mut self) {
        let now = self.now();
        let mut due = Vec::from_iter(
            (0..self.streams.all.len())
                .filter(|index| self.poll_time(*index).is_some_and(|time| self.is_due(time, now))),
        );
        due.sort_by_key(|index| self.streams.all[*index].polled_at);
        let mut polls = Sides::new(|side| {
            self.streams
                .all
                .iter()
                .filter(|it| it.side == side && it.state == State::Polling)
                .count()
        });
        for index in due {
            let side = self.streams.all[index].side;
            if polls[side] < MOST_POLLS {
                polls[side] += 1;
                self.start_poll(index);
            }
        }
        if matches!(self.mode, Mode::UntilCutover(..)) {
            (0..self.streams.all.len()).for_each(|index| self.dispatch_headroom(index, now));
        }
    }

    fn start_poll(&mut self, index: usize) {
        let (context, awaited) = (self.context, self.streams.awaited(&self.streams.all[index]));
        let stream = &mut self.streams.all[index];
        stream.state = State::Polling;
        let (side, feed, cursor) = (stream.side, stream.feed, stream.cursor.take());
        let open = stream.opener(context, self.mode);
        let read = move || {
            let mut cursor = cursor.map_or_else(open, Ok)?;
            let batch = cursor.next_batch(awaited)?;
            Ok(Polled::Batch(cursor, batch))
        };
        let poll = move || match read() {
            Err(error) if Error::is::<HistoryLost>(&error) => feed.now().map(Polled::Lost),
            polled => polled,
        };
        self.spawn(move |_| Event::Polled(index, context.attempt(side, poll)));
    }

    /// When a stream is next read, unless something else must happen first.
    fn poll_time(&self, index: usize) -> Option<Duration> {
        let stream = &self.streams.all[index];
        let (at, awaited) = (stream.polled_at, self.streams.awaited(stream));
        // An export's follower must not hear of changes while it compares. See `trailing`.
        let is_paused =
            matches!(self.mode, Mode::Trailing(..)) || self.context.has_given_up(stream.side);
        match (stream.state, self.streams.awaited.filter(|_| awaited.is_some())) {
            (State::Polling | State::Abandoned, _) => None,
            (_, None) if is_paused => None,
            (State::Ready, _) => Some(Duration::ZERO),
            // The longer a stream has been waited for, the less a prompt poll gains.
            (State::Resting, Some((_, since))) if stream.error.is_none() => {
                Some(at + (at.saturating_sub(since) / 10).min(POLL_EVERY))
            }
            (State::Resting, _) => Some(at + POLL_EVERY),
        }
    }

    pub(in crate::engine) fn on_poll(
        &mut self,
        index: usize,
        polled: Result<Polled<'a>>,
    ) -> Result<()> {
        let now = self.now();
        let stream = &mut self.streams.all[index];
        if stream.state == State::Abandoned {
            return Ok(());
        }
        (stream.state, stream.polled_at) = (State::Resting, now);
        match polled {
            Ok(Polled::Batch(cursor, batch)) => {
                (stream.cursor, stream.has_opened) = (Some(cursor), true);
                self.store(index, batch)
            }
            Ok(Polled::Lost(time)) => self.start_again(index, time),
            Err(error) => self.on_stream_error(index, error),
        }
    }

    /// A stream is tried again through any outage, unless it has never worked and will not.
    fn on_stream_error(&mut self, index: usize, error: Error) -> Result<()> {
        let stream = &mut self.streams.all[index];
        let (side, is_lasting, cause) =
            (stream.side, !error.is::<Transient>(), format!("{error:#}"));
        if is_lasting && matches!(self.mode, Mode::Once) {
            self.streams.abandon(side, cause);
        } else if is_lasting && stream.heard.is_none() {
            return Err(error).context("cannot read the change stream").context(side);
        } else if stream.error.replace(cause.clone()).is_none() {
            self.say(&format!("{side}: cannot read the change stream: {cause}; trying again"));
        }
        Ok(())
    }

    fn dispatch_headroom(&mut self, index: usize, now: Duration) {
        if self.is_due(self.streams.all[index].headroom_at, now) && !self.is_cutting_over() {
            let (context, stream) = (self.context, &mut self.streams.all[index]);
            stream.headroom_at = Duration::MAX;
            let (side, feed, name, time) =
                (stream.side, stream.feed, stream.name.clone(), stream.position.time);
            let look = move || feed.headroom(&name, time).ok().flatten();
            self.spawn(move |_| Event::Headroom(index, context.attempt(side, look)));
        }
    }

    pub(in crate::engine) fn on_headroom(&mut self, index: usize, seconds: Option<u64>) {
        let pause = (seconds.unwrap_or(0) / 10).clamp(HEADROOM_EVERY.0, HEADROOM_EVERY.1);
        let look_at = self.now() + Duration::from_secs(pause);
        let stream = &mut self.streams.all[index];
        (stream.headroom, stream.headroom_at) = (seconds, look_at);
    }
}
