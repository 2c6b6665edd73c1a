//! The sides' change streams: where each starts, and waiting for them to reach a time.

mod polling;
mod recording;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use anyhow::{Result, bail};

use super::scheduler::Scheduler;
use super::{Context, Mode};
use crate::endpoint::feed::{Batch, Change, Cursor, Feed, Interest, Position, Time};
use crate::guard::Guard;
use crate::journal::SideActivity;
use crate::model::{Namespace, Side, Sides};

/// How long a stream that is waited for can stand still. A plain run waits half as long, since it
/// can fall back to a second reading.
const LONGEST_STANDSTILL: Duration = Duration::from_secs(60);
/// A plain run that names more databases than this reads one stream for all databases instead,
/// since each stream has the server go through its oplog.
const MOST_NAMED_DATABASES: usize = 16;

/// A time on each side's clock, if its streams are read.
pub type Clocks = Sides<Option<Time>>;

#[derive(Default)]
pub struct Streams<'a> {
    all: Vec<Stream<'a>>,
    /// Whether each side's streams are read.
    pub are_read: Sides<bool>,
    /// Why a side's streams do not account for the whole run, if it has any and they do not.
    pub gaps: Sides<Option<String>>,
    /// The latest changes to each collection, by its name on the target.
    pub latest: BTreeMap<Namespace, Sides<Latest>>,
    /// The latest deletes while a run proves its sides still, up to a limit.
    pub last_deletes: VecDeque<(Side, Change)>,
    /// The times that the streams must reach, and since when that has been waited for.
    awaited: Option<(Clocks, Duration)>,
}

/// When one side of a collection last changed.
#[derive(Clone, Copy, Default)]
pub struct Latest {
    /// Any write but the deletion of a document.
    pub write: Time,
    pub deletion: Time,
    pub chunk_move: Time,
}

struct Stream<'a> {
    side: Side,
    feed: &'a dyn Feed,
    /// What its feed calls it.
    name: String,
    /// Absent while a job has it, and after an error.
    cursor: Option<Box<dyn Cursor + 'a>>,
    state: State,
    /// When its last poll ended.
    polled_at: Duration,
    /// Whether it has ever opened. Some streams fix what they start from only then, so no document
    /// is read before.
    has_opened: bool,
    position: Position,
    /// Every change up to this time is in the journal, or needs no recheck.
    through: Time,
    /// The time at which it began without history. Every read sees the changes up to then.
    began: Time,
    /// When its position last moved.
    moved_at: Duration,
    /// The side's time when it last answered, and ours.
    heard: Option<(Time, Duration)>,
    error: Option<String>,
    headroom: Option<u64>,
    /// When to look at the headroom. It is [`Duration::MAX`] while a job does.
    headroom_at: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// It may have more changes at once.
    Ready,
    /// It gave an empty batch or an error.
    Resting,
    Polling,
    /// A plain run has stopped reading it.
    Abandoned,
}

/// What reading a stream gave.
pub enum Polled<'a> {
    Batch(Box<dyn Cursor + 'a>, Batch),
    /// Its history is gone, and this is its side's time now.
    Lost(Time),
}

impl<'a> Stream<'a> {
    /// What the journal calls it.
    fn key(&self) -> String {
        format!("{} {}", self.side, self.name)
    }

    fn begin_at(&mut self, now: Time) {
        (self.position, self.through, self.began) = (Position::at(now), now, now);
    }

    /// A job's means to open the stream at its position.
    fn opener(
        &self,
        context: &'a Context<'a>,
        mode: Mode,
    ) -> impl Fn() -> Result<Box<dyn Cursor + 'a>> + Send + Sync + use<'a> {
        let (side, feed, name, position) =
            (self.side, self.feed, self.name.clone(), self.position.clone());
        let needs_moved_keys = mode.journal().is_some();
        move || {
            let is_wanted = move |name: &Namespace| context.scope.target_name(side, name).is_some();
            feed.open(
                &name,
                &position,
                Interest { is_wanted: Box::new(is_wanted), needs_moved_keys },
            )
        }
    }
}

impl Streams<'_> {
    /// The worst of a side's streams, for `bsonhash status`.
    pub fn describe(&self, side: Side, now: Duration) -> SideActivity {
        let mut worst = SideActivity::default();
        for Stream { position, heard, headroom, error, .. } in
            self.all.iter().filter(|it| it.side == side)
        {
            let lag =
                heard.map(|(sent, at)| sent.seconds_since(position.time) + (now - at).as_secs());
            worst.lag_seconds = worst.lag_seconds.max(lag);
            worst.headroom_seconds = worst.headroom_seconds.into_iter().chain(*headroom).min();
            worst.stream_error = worst.stream_error.or_else(|| error.clone());
        }
        worst
    }

    /// The time that a stream is being waited for to reach.
    fn awaited(&self, stream: &Stream) -> Option<Time> {
        let time = self.awaited?.0[stream.side]?;
        let is_behind = time > stream.through || !stream.has_opened;
        (is_behind && stream.state != State::Abandoned).then_some(time)
    }

    pub fn are_abandoned(&self, side: Side) -> bool {
        self.all.iter().any(|stream| stream.side == side && stream.state == State::Abandoned)
    }

    pub fn have_opened(&self) -> bool {
        self.all.iter().all(|stream| stream.has_opened)
    }

    /// Makes a plain run do without a side's streams from here on.
    fn abandon(&mut self, side: Side, why: String) {
        self.gaps[side].get_or_insert(why);
        for stream in self.all.iter_mut().filter(|stream| stream.side == side) {
            stream.state = State::Abandoned;
            stream.feed.read_unconfirmed();
        }
    }
}

impl<'a> Scheduler<'_, 'a> {
    /// Fixes where each stream starts, which must come before anything is read. Returns the sides'
    /// times. A plain run does without the streams of a side that cannot give them.
    pub(super) fn start_streams(&mut self) -> Result<Clocks> {
        let context = self.context;
        let is_optional = matches!(self.mode, Mode::Once);
        let feeds = context.endpoints.map(|_, endpoint| endpoint.feed());
        if feeds.source.is_none() && feeds.target.is_none() {
            return Ok(Clocks::default());
        }
        let listed = self.call(move || {
            context.runtime.both(|side| {
                let databases = context
                    .scope
                    .named_databases(side)
                    .filter(|names| !is_optional || names.len() <= MOST_NAMED_DATABASES);
                let list = |feed: &dyn Feed| Ok((feed.now()?, feed.streams(databases.as_ref())?));
                feeds[side].map(|feed| context.request(side, || list(feed)))
            })
        })?;
        let (mut clocks, mut streams) = (Clocks::default(), Vec::new());
        for (side, listed) in Side::BOTH.into_iter().zip([listed.source, listed.target]) {
            let (Some(feed), Some(listed)) = (feeds[side], listed) else { continue };
            match listed {
                Ok((_, names)) if names.is_empty() && is_optional => {}
                Ok((now, names)) => {
                    clocks[side] = Some(now);
                    for name in names {
                        streams.push(self.resume_stream(side, feed, name, now)?);
                    }
                }
                Err(error) if is_optional => self.streams.gaps[side] = Some(format!("{error:#}")),
                Err(error) => return Err(error.context(side)),
            }
        }
        if is_optional {
            self.open_at_once(&mut streams, &mut clocks)?;
        }
        for side in Side::BOTH {
            self.streams.are_read[side] = clocks[side].is_some();
            match (feeds[side], clocks[side]) {
                (Some(feed), Some(now)) if Guard::ReadAfterStart.is_on() => feed.read_after(now),
                (Some(feed), None) => feed.read_unconfirmed(),
                _ => {}
            }
        }
        self.streams.all = streams;
        Ok(clocks)
    }

    /// A stream at the journal's position for it, or else at `now`.
    fn resume_stream(
        &self,
        side: Side,
        feed: &'a dyn Feed,
        name: String,
        now: Time,
    ) -> Result<Stream<'a>> {
        let mut stream = Stream {
            side,
            feed,
            name,
            cursor: None,
            state: State::Ready,
            polled_at: Duration::ZERO,
            has_opened: false,
            position: Position::at(now),
            // A stored position vouches for no time until the side has accepted it.
            through: Time::default(),
            began: Time::default(),
            moved_at: self.now(),
            heard: None,
            error: None,
            headroom: None,
            headroom_at: Duration::ZERO,
        };
        match self.journal.position(&stream.key())? {
            Some(position) => {
                (stream.position, stream.began) =
                    (position, self.journal.start_time(&stream.key())?);
            }
            None => {
                stream.begin_at(now);
                self.journal.start_stream(&stream.key(), &stream.position, None)?;
            }
        }
        Ok(stream)
    }

    /// Opens a plain run's streams before it reads, and leaves out each side that fails. Such a
    /// side may be unable to serve majority reads.
    fn open_at_once(&mut self, streams: &mut Vec<Stream<'a>>, clocks: &mut Clocks) -> Result<()> {
        let context = self.context;
        let openers =
            Vec::from_iter(streams.iter().map(|it| (it.side, it.opener(context, self.mode))));
        let cursors =
            self.call(move || context.each(&openers, |(side, open)| context.attempt(*side, open)))?;
        for (stream, cursor) in streams.iter_mut().zip(cursors) {
            (stream.state, stream.polled_at) = (State::Resting, self.now());
            match cursor {
                Ok(cursor) => (stream.cursor, stream.has_opened) = (Some(cursor), true),
                Err(error) => {
                    self.streams.gaps[stream.side] = Some(format!("{error:#}"));
                    clocks[stream.side] = None;
                }
            }
        }
        streams.retain(|stream| clocks[stream.side].is_some());
        Ok(())
    }

    /// The time now on each side whose streams are read.
    pub(super) fn read_clocks(&mut self) -> Result<Sides<Result<Option<Time>>>> {
        let (context, are_read) = (self.context, self.streams.are_read);
        if are_read == Sides::default() {
            return Ok(Sides::new(|_| Ok(None)));
        }
        self.call(move || {
            context.runtime.both(|side| {
                let feed = context.endpoints[side].feed().filter(|_| are_read[side]);
                feed.map(|feed| context.request(side, || feed.now())).transpose()
            })
        })
    }

    /// Waits until every change up to those times is in the journal.
    pub(super) fn catch_up(&mut self, times: Clocks) -> Result<()> {
        let began = self.now();
        self.streams.awaited = Some((times, began));
        let outcome = self.run_until(|scheduler| {
            let streams = &scheduler.streams;
            let behind = streams.all.iter().filter(|stream| streams.awaited(stream).is_some());
            let Some(slowest) = behind.min_by_key(|stream| stream.moved_at) else {
                return Ok(true);
            };
            let is_plain = matches!(scheduler.mode, Mode::Once);
            let limit = if is_plain { LONGEST_STANDSTILL / 2 } else { LONGEST_STANDSTILL };
            if scheduler.now() < slowest.moved_at.max(began) + limit
                || !Guard::GiveUpOnStreams.is_on()
            {
                return Ok(false);
            }
            let (side, seconds) = (slowest.side, limit.as_secs());
            let cause = slowest
                .error
                .as_deref()
                .unwrap_or("are a majority of each replica set's members up?");
            let why = format!("the change stream has not moved for {seconds} s: {cause}");
            if !is_plain {
                bail!("{side}: {why}");
            }
            scheduler.streams.abandon(side, why);
            Ok(false)
        });
        self.streams.awaited = None;
        outcome
    }
}
