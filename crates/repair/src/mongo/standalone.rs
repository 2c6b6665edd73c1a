//! Makes changes without a transaction. A replacement or a delete carries the old document in its
//! [condition](super::condition), and an insert relies on the unique index on `_id`.
//!
//! A server takes several times longer to plan such a statement than to run it. So ordinary changes
//! share one, which picks each document's old and new bytes from two lists.

use std::slice;

use anyhow::{Error, Result};
use bson::Document;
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
    fates: &mut [Fate],
) -> Result<()> {
    let mut writing = Writing { collection, changes, validation, fates, bar: None };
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
    writing.ensure_not_barred()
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
    fates: &'a mut [Fate],
    /// Why the server takes no more writes. It ends the writing once the last reply's fates are noted.
    bar: Option<Error>,
}

/// How many documents a command wrote, and the fates of the statements that failed, by their indexes.
type Reply = (Option<usize>, Vec<(usize, Fate)>);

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
        let fate = match self.send(positions, slice::from_ref(&statement))? {
            Ok((made, refusals)) if refusals.is_empty() => Some(shared_fate(made, changes.len())),
            _ => None,
        };
        for position in positions {
            self.fates[*position] = fate.clone().unwrap_or(Fate::Unknown);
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
        let (made, refusals) = match self.send(positions, statements)? {
            Ok(reply) => reply,
            Err(reason) if positions.len() == 1 => (Some(0), vec![(0, Fate::Refused(reason))]),
            // The reply does not say which of them it is about, nor which were made.
            Err(_) => {
                self.doubt(positions);
                for (position, statement) in positions.iter().zip(statements) {
                    self.send_run(&[*position], slice::from_ref(statement))?;
                }
                return Ok(());
            }
        };
        let fate = shared_fate(made, positions.len().saturating_sub(refusals.len()));
        let mut fates = vec![fate; positions.len()];
        for (index, fate) in refusals {
            fates.get_mut(index).into_iter().for_each(|it| *it = fate.clone());
        }
        for (position, fate) in positions.iter().zip(fates) {
            // An earlier try may be what made the condition fail, or the `_id` a duplicate.
            let may_have_met_itself = match &fate {
                Fate::Refused(Reason::Duplicate(Some(key))) => key == "_id",
                fate => *fate == Fate::NotMade,
            };
            if self.fates[*position] != Fate::Unknown || !may_have_met_itself {
                self.fates[*position] = fate;
            }
        }
        Ok(())
    }

    fn doubt(&mut self, positions: &[usize]) {
        positions.iter().for_each(|position| self.fates[*position] = Fate::Unknown);
    }

    fn ensure_not_barred(&mut self) -> Result<()> {
        self.bar.take().map_or(Ok(()), Err)
    }

    /// Sends one command for some changes. Gives its reply, or else why it was refused as a whole.
    fn send(&mut self, positions: &[usize], run: &[Statement]) -> Result<Result<Reply, Reason>> {
        self.ensure_not_barred()?;
        let Collection { primary, database, place, .. } = self.collection;
        let command = database.run_raw_command(self.collection.command(run, self.validation)?);
        let reply = primary.wait("a write", &place.name, command.into_future());
        let reply = reply.and_then(|reply| self.interpret(reply.map_err(Failure::from)));
        reply.inspect_err(|_| self.doubt(positions))
    }

    fn interpret(&mut self, reply: Result<Document, Failure>) -> Result<Result<Reply, Reason>> {
        let mut fate = |failure| match failure {
            Failure::Refused(reason) => Ok(Fate::Refused(reason)),
            Failure::Unreadable => Ok(Fate::Refused(UNREADABLE)),
            Failure::Conflict => Ok(Fate::Refused(Reason::KeepsChanging)),
            Failure::Barred(error) => {
                self.bar = Some(error);
                Ok(Fate::NotMade)
            }
            Failure::Error(error) => Err(error),
        };
        match reply.and_then(|reply| Ok((failure::affected(&reply), Failure::in_reply(&reply)?))) {
            Err(failure) => Ok(match fate(failure)? {
                Fate::Refused(reason) => Err(reason),
                _ => Ok((Some(0), Vec::new())),
            }),
            Ok((made, failures)) => {
                let refusals = failures.into_iter().map(|(index, it)| Ok((index, fate(it)?)));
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
