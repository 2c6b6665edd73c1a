//! Records in the journal what a stream gave: changes, or the loss of its history.

use std::collections::BTreeMap;

use anyhow::Result;

use super::State;
use crate::endpoint::feed::{Batch, Change, Effect, Time};
use crate::engine::Mode;
use crate::engine::scheduler::Scheduler;
use crate::guard::Guard;
use crate::journal::{Changed, Phase};
use crate::model::{Namespace, Side};

/// A proof that lasts for hours can see more documents expire than fit in memory.
const MOST_LAST_DELETES: usize = 50_000;

impl Scheduler<'_, '_> {
    pub(super) fn store(&mut self, index: usize, batch: Batch) -> Result<()> {
        let Batch { mut changes, position, through, sent } = batch;
        let (now, stream) = (self.now(), &mut self.streams.all[index]);
        // Whoever finds these keys in the queue must read what they were changed to.
        if Guard::ReadAfterChanges.is_on() {
            stream.feed.read_after(position.time);
        }
        if !changes.is_empty() {
            stream.state = State::Ready;
        }
        let has_moved = position != stream.position;
        if has_moved || through > stream.through || !changes.is_empty() {
            stream.moved_at = now;
        }
        changes.retain(|change| change.time > stream.began);
        (stream.heard, stream.error) = (Some((sent, now)), None);
        (stream.position, stream.through) = (position.clone(), stream.through.max(through));

        let (side, key) = (stream.side, stream.key());
        let by_name = self.sort_changes(side, &changes)?;
        if self.activity.phase == Phase::Confirming {
            let kept = &mut self.streams.last_deletes;
            changes.retain(|change| matches!(change.effect, Effect::Deleted(_)));
            kept.extend(changes.into_iter().map(|change| (side, change)));
            kept.drain(..kept.len().saturating_sub(MOST_LAST_DELETES));
        }
        if !by_name.is_empty() {
            self.rechecks.note_new_keys();
        } else if !has_moved {
            return Ok(());
        }
        let unknown = self.journal.advance_stream(&key, &position, by_name, self.wall_clock())?;
        self.catalogs.touched.extend(unknown);
        Ok(())
    }

    /// Notes when each collection in scope changed, and groups the changes for the journal.
    fn sort_changes(
        &mut self,
        side: Side,
        changes: &[Change],
    ) -> Result<BTreeMap<Namespace, Changed>> {
        // An event does not say which aspect was redefined. If any is ignored, the definitions
        // themselves are left to show whether it was one that counts.
        let redefinitions_count = self.context.settings.comparison.ignored_aspects.is_empty();
        let has_state = self.mode.journal().is_some();
        let mut by_name = BTreeMap::<Namespace, Changed>::new();
        for changes in changes.chunk_by(|a, b| a.namespace == b.namespace) {
            let Some(name) = self.context.scope.target_name(side, &changes[0].namespace) else {
                continue;
            };
            if matches!(self.mode, Mode::Trailing(..)) {
                self.lag.expect(&name, changes, self.context.runtime.now())?;
            }
            let latest = &mut self.streams.latest.entry(name.clone()).or_default()[side];
            let changed = by_name.entry(name.clone()).or_default();
            for Change { effect, time, .. } in changes {
                match effect {
                    Effect::Document(key) | Effect::Deleted(key)
                        if Guard::QueueChangedKeys.is_on() =>
                    {
                        changed.keys.push(key.clone())
                    }
                    Effect::Moved(Some(key)) if Guard::QueueMovedKeys.is_on() => {
                        changed.keys.push(key.clone())
                    }
                    // With a state, this scans the collection again. Without one, `proof` reads it twice.
                    Effect::Moved(None) if has_state && Guard::RescanMoved.is_on() => {
                        changed.replaced = true;
                        self.catalogs.touched.insert(name.clone());
                    }
                    Effect::Document(_) | Effect::Deleted(_) | Effect::Moved(_) => {}
                    Effect::Redefined | Effect::Replaced => {
                        _ = self.catalogs.touched.insert(name.clone())
                    }
                }
                changed.replaced |= *effect == Effect::Replaced && Guard::RescanReplaced.is_on();
                match effect {
                    Effect::Moved(_) => latest.chunk_move = latest.chunk_move.max(*time),
                    Effect::Deleted(_) => latest.deletion = latest.deletion.max(*time),
                    Effect::Redefined if !redefinitions_count => {}
                    _ => latest.write = latest.write.max(*time),
                }
            }
        }
        Ok(by_name)
    }

    /// With a gap in a stream anything may have changed, so everything is verified again. A plain
    /// run has already reported its differences, and reads the side a second time instead.
    pub(super) fn start_again(&mut self, index: usize, now: Time) -> Result<()> {
        let stream = &mut self.streams.all[index];
        let (side, lost) =
            (stream.side, format!("oplog history from {} was lost", stream.position.time));
        if matches!(self.mode, Mode::Once) {
            self.streams.abandon(side, lost);
            return Ok(());
        }
        let why =
            format!("{side}: {lost}, so at {now} verification started again from the beginning");
        stream.feed.read_after(now);
        stream.begin_at(now);
        stream.state = State::Ready;
        self.journal.start_stream(&stream.key(), &stream.position, Some(&why))?;
        self.streams.gaps[side] = Some(lost);
        self.catalogs.touched.extend(self.collections.values().map(|it| it.names.target.clone()));
        self.say(&why);
        Ok(())
    }
}
