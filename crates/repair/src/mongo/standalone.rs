//! Makes changes without a transaction. A replacement or a delete carries the old document in its
//! [condition](super::condition), and an insert relies on the unique index on `_id`.
//!
//! A server takes several times longer to plan such a statement than to run it. So ordinary changes
//! share one, which picks each document's old and new bytes from two lists.

use std::slice;

use anyhow::Result;
use bsonhash_verify::model::{Value, raw};

use super::condition::{MOST_DEPTH, is_exactly, literal};
use super::failure::{self, Failure, UNREADABLE};
use super::statements::{
    COMMAND_BYTES, Statement, Verb, document, equal_to, is_literal_in_query, runs,
};
use super::traits::Traits;
use super::{Collection, Validation};
use crate::change::{Change, Fate};
use crate::report::Reason;
use crate::rounds::Method;

/// The most bytes of documents and keys in a statement. Its expression takes the rest of 16 MB.
const STATEMENT_BYTES: usize = (16 << 20) - (64 << 10);

fn size(change: &Change) -> usize {
    change.key.bytes.len() + change.before.iter().chain(&change.after).map(Vec::len).sum::<usize>()
}

fn verb(change: &Change) -> Verb {
    match (change.before.is_empty(), change.after.is_empty()) {
        (true, _) => Verb::Insert,
        (false, true) => Verb::Delete,
        (false, false) => Verb::Update,
    }
}

pub fn method(collection: &Collection, change: &Change) -> Result<Method, Reason> {
    if change.before.len() > 1 || change.after.len() > 1 {
        return Err(Reason::Inexact("several documents have this _id"));
    }
    // The new document counts too, since an undo has it in its condition.
    if Traits::of(change.before.iter().chain(&change.after)).depth > MOST_DEPTH {
        return Err(Reason::Inexact(
            "it is nested too deeply to be compared without a transaction",
        ));
    }
    let fits =
        size(change) <= STATEMENT_BYTES && collection.can_replace_with(&Traits::of(&change.after));
    Ok(if fits || verb(change) != Verb::Update { Method::AtOnce } else { Method::InTwoSteps })
}

pub fn write(
    collection: &Collection,
    changes: &[&Change],
    validation: Validation,
) -> Result<Vec<Fate>> {
    let mut writing = Writing { collection, changes, validation, fates: vec![None; changes.len()] };
    for wanted in [Verb::Delete, Verb::Update, Verb::Insert] {
        let positions = (0..changes.len()).filter(|position| verb(changes[*position]) == wanted);
        let (ordinary, mut alone): (Vec<_>, Vec<_>) =
            positions.partition(|position| can_share(collection, changes[*position]));
        for group in groups(&ordinary, changes) {
            if group.len() == 1 || !writing.together(group)? {
                alone.extend(group);
            }
        }
        writing.one_by_one(&alone)?;
    }
    Ok(writing.fates.into_iter().map(|fate| fate.unwrap_or(Fate::Unknown)).collect())
}

/// Whether a change's key can be in a list, and its documents are fit for a pipeline. That renumbers
/// arrays, and on a repeated name it aborts a 5.0 server. A clustered collection scans from the least
/// key of a list to the greatest.
fn can_share(collection: &Collection, change: &Change) -> bool {
    let traits = || Traits::of(change.before.iter().chain(&change.after));
    let is_odd = |it: Traits| it.has_dollar_name || it.has_odd_name || it.has_empty_timestamp;
    verb(change) != Verb::Insert
        && is_literal_in_query(&change.key)
        && !collection.is_clustered
        && !is_odd(traits())
}

/// Cuts the positions of some changes into groups that fit a command.
fn groups<'a>(mut positions: &'a [usize], changes: &[&Change]) -> Vec<&'a [usize]> {
    let mut groups = Vec::new();
    while !positions.is_empty() {
        let mut bytes = 0;
        let fitting = positions.iter().take_while(|position| {
            bytes += size(changes[**position]);
            bytes <= COMMAND_BYTES
        });
        groups.extend(positions.split_off(..fitting.count().max(1)));
    }
    groups
}

struct Writing<'a> {
    collection: &'a Collection<'a>,
    changes: &'a [&'a Change],
    validation: Validation,
    /// Each change's fate, once it has been sent.
    fates: Vec<Option<Fate>>,
}

/// The fate of each of some changes, of which the server made that many. It does not say which.
fn shared_fate(made: Option<usize>, changes: usize) -> Fate {
    match made {
        Some(0) => Fate::NotMade,
        Some(made) if made == changes => Fate::Made,
        _ => Fate::Unknown,
    }
}

impl Writing<'_> {
    /// Sends changes as one statement. Returns false if a refusal has stopped that part of the way.
    fn together(&mut self, positions: &[usize]) -> Result<bool> {
        let changes = Vec::from_iter(positions.iter().map(|position| self.changes[*position]));
        let statement = self.shared_statement(&changes)?;
        let fate = match self.send(slice::from_ref(&statement))? {
            Ok((made, refusals)) if refusals.is_empty() => Some(shared_fate(made, changes.len())),
            _ => None,
        };
        for position in positions {
            self.fates[*position] = Some(fate.clone().unwrap_or(Fate::Unknown));
        }
        Ok(fate.is_some())
    }

    fn one_by_one(&mut self, positions: &[usize]) -> Result<()> {
        let statements = positions.iter().map(|position| self.statement(self.changes[*position]));
        let statements = statements.collect::<Result<Vec<_>>>()?;
        for run in runs(&statements) {
            self.send_run(&positions[run.clone()], &statements[run])?;
        }
        Ok(())
    }

    fn send_run(&mut self, positions: &[usize], statements: &[Statement]) -> Result<()> {
        let (made, refusals) = match self.send(statements)? {
            Ok(reply) => reply,
            Err(reason) if positions.len() == 1 => (Some(0), vec![(0, reason)]),
            // The reply does not say which of them it is about, nor which were made.
            Err(_) => {
                for (position, statement) in positions.iter().zip(statements) {
                    self.fates[*position] = Some(Fate::Unknown);
                    self.send_run(&[*position], slice::from_ref(statement))?;
                }
                return Ok(());
            }
        };
        let fate = shared_fate(made, positions.len().saturating_sub(refusals.len()));
        let mut fates = vec![fate; positions.len()];
        for (index, reason) in refusals {
            fates.get_mut(index).into_iter().for_each(|it| *it = Fate::Refused(reason.clone()));
        }
        for (position, fate) in positions.iter().zip(fates) {
            // An earlier try may be what made the condition fail, or the `_id` a duplicate.
            let may_have_met_itself = match &fate {
                Fate::Refused(Reason::Duplicate(Some(key))) => key == "_id",
                fate => *fate == Fate::NotMade,
            };
            if self.fates[*position].is_none() || !may_have_met_itself {
                self.fates[*position] = Some(fate);
            }
        }
        Ok(())
    }

    /// Sends one command. Gives how many documents it wrote and the statements that were refused, or
    /// else why it failed as a whole.
    #[expect(clippy::type_complexity)]
    fn send(
        &self,
        run: &[Statement],
    ) -> Result<Result<(Option<usize>, Vec<(usize, Reason)>), Reason>> {
        let Collection { primary, database, place, .. } = self.collection;
        let command = database.run_raw_command(self.collection.command(run, self.validation)?);
        let reply = primary.wait("a write", &place.name, command.into_future())?;
        let reason = |failure| match failure {
            Failure::Refused(reason) => Ok(reason),
            Failure::Unreadable => Ok(UNREADABLE),
            Failure::Conflict => Ok(Reason::KeepsChanging),
            Failure::Error(error) => Err(error),
        };
        let reply = reply.map_err(Failure::from);
        match reply.and_then(|reply| Ok((failure::affected(&reply), Failure::in_reply(&reply)?))) {
            Err(failure) => reason(failure).map(Err),
            Ok((made, failures)) => {
                let refusals = failures.into_iter().map(|(index, it)| Ok((index, reason(it)?)));
                Ok(Ok((made, refusals.collect::<Result<_>>()?)))
            }
        }
    }

    /// A query for keys that also holds each document against the expression `expected`.
    fn query(&self, keys: Value, expected: Value, changes: &[&Change]) -> Result<Value> {
        let traits = Traits::of(changes.iter().flat_map(|change| &change.before));
        let condition = is_exactly(expected, &traits, self.collection.has_collation)?;
        Ok(raw::object([("_id", keys), ("$expr", condition)]))
    }

    fn statement(&self, change: &Change) -> Result<Statement> {
        let new = change.after.first().map(|new| document(new));
        let body = match change.before.first() {
            None => new.unwrap_or(Value::NULL).owned(),
            Some(old) => {
                let query =
                    self.query(equal_to(change.key.clone()), literal(document(old)), &[change])?;
                let one = Value::of(1);
                let argument = new.map_or(("limit", one.borrowed()), |new| ("u", new));
                raw::object([("q", query.borrowed()), argument])
            }
        };
        let keeps_empty_timestamps = Traits::of(&change.after).has_empty_timestamp;
        Ok(Statement { verb: verb(change), keeps_empty_timestamps, body })
    }

    fn shared_statement(&self, changes: &[&Change]) -> Result<Statement> {
        let keys = raw::array(changes.iter().map(|change| change.key.borrowed()));
        let operands = raw::array([literal(keys.borrowed()), Value::of("$_id")]);
        let position = raw::object([("$indexOfArray", operands)]);
        let picked = |side: fn(&Change) -> &Vec<Vec<u8>>| {
            let documents = changes.iter().flat_map(|change| side(change)).map(|it| document(it));
            let operands = [literal(raw::array(documents).borrowed()), position.clone()];
            raw::object([("$arrayElemAt", raw::array(operands))])
        };
        let query = self.query(raw::object([("$in", keys)]), picked(|it| &it.before), changes)?;
        let verb = verb(changes[0]);
        let body = if verb == Verb::Delete {
            raw::object([("q", query), ("limit", Value::of(0))])
        } else {
            let pipeline = raw::array([raw::object([("$replaceWith", picked(|it| &it.after))])]);
            raw::object([("q", query), ("u", pipeline), ("multi", Value::of(true))])
        };
        Ok(Statement { verb, keeps_empty_timestamps: false, body })
    }
}
