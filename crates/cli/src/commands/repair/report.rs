//! What `bsonhash repair` prints: keys as they end, and then each collection's counts.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;
use bsonhash_repair::report::{Action, CollectionReport, Observer, Outcome, Reason};
use bsonhash_verify::model::{Namespace, Value};
use indicatif::HumanCount;

use super::Repair;
use crate::text::{self, counted, printable};

/// How many keys are shown of each action of a dry run, and of the extra ones. Any other key that is
/// left is always shown.
const EXAMPLES: u64 = 10;
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

pub struct Printer<'a> {
    arguments: &'a Repair,
    seen: Mutex<Seen>,
}

struct Seen {
    keys: u64,
    /// How many keys have had each [`Action`].
    by_action: [u64; 3],
    extra: u64,
    has_printed: bool,
    progress_at: Instant,
}

impl<'a> Printer<'a> {
    pub fn new(arguments: &'a Repair) -> Self {
        let progress_at = Instant::now() + PROGRESS_EVERY;
        let seen = Seen { keys: 0, by_action: [0; 3], extra: 0, has_printed: false, progress_at };
        Self { arguments, seen: seen.into() }
    }

    /// Says which side is which, before anything is written.
    pub fn begin(&self, source: Option<&str>, target: &str) -> io::Result<()> {
        let source = source.map(|source| format!("Source: {source}, which is only read"));
        let verb = if self.arguments.apply { "is written to" } else { "--apply would write to" };
        let target = format!("Target: {target}, which {verb}");
        text::paragraph(&mut io::stdout(), source.into_iter().chain([target]))
    }

    /// Prints the counts and the last word. Returns whether nothing is left to do.
    pub fn conclude(&self, collections: &[CollectionReport], out: &mut impl Write) -> Result<bool> {
        let seen = self.seen.lock().expect("no worker panics");
        if seen.has_printed {
            writeln!(out)?;
        }
        let name = |collection: &CollectionReport| {
            let names = &collection.names;
            text::names(&names.source, Some(&names.target).filter(|it| **it != names.source))
        };
        let headings = match self.arguments.apply {
            true => ["COLLECTION", "INSERTED", "REPLACED", "DELETED", "NOT NEEDED", "LEFT"],
            false => ["COLLECTION", "TO INSERT", "TO REPLACE", "TO DELETE", "NOT NEEDED", "LEFT"],
        };
        let with_keys = collections.iter().filter(|it| it.tally != Default::default());
        let rows = with_keys.map(|collection| {
            let tally = collection.tally;
            let counts =
                [tally.inserted, tally.replaced, tally.deleted, tally.unneeded, tally.left];
            let [inserted, replaced, deleted, unneeded, left] =
                counts.map(|it| HumanCount(it).to_string());
            [name(collection), inserted, replaced, deleted, unneeded, left]
        });
        text::table(out, headings, Vec::from_iter(rows).into_iter())?;
        let refusals = collections
            .iter()
            .filter_map(|it| Some(format!("{} is refused: {}", name(it), it.refusal?)));
        text::paragraph(out, refusals)?;

        let mut script = Vec::new();
        for collection in collections {
            for definition in &collection.definitions {
                script.push(format!("// {}: {}", name(collection), definition.what));
                script.extend(definition.commands.iter().cloned());
            }
        }
        let heading =
            "// Nothing below has been run. Review it, and run it in mongosh on the target.";
        text::paragraph(out, script.first().map(|_| heading.to_owned()).into_iter().chain(script))?;

        let sum = |count: fn(&CollectionReport) -> u64| collections.iter().map(count).sum::<u64>();
        let (written, left) = (sum(|it| it.tally.written()), sum(|it| it.tally.left));
        let definitions = sum(|it| it.definitions.len() as u64);
        let mut sentences = vec![self.about_writes(written)];
        if left > 0 {
            sentences.push(format!("Left: {}.", counted(left, "document")));
        }
        if seen.extra > 0 {
            sentences
                .push(format!("--delete-extra would delete {} of those.", HumanCount(seen.extra)));
        }
        if definitions > 0 {
            sentences
                .push(format!("For you to put right: {}.", counted(definitions, "definition")));
        }
        let is_finished = left + definitions == 0 && (self.arguments.apply || written == 0);
        if is_finished && self.arguments.undo.is_none() {
            sentences.push("Nothing that the diff file lists still differs.".into());
        }
        writeln!(out, "{}", printable(&sentences.join(" ")))?;
        Ok(is_finished)
    }

    fn about_writes(&self, written: u64) -> String {
        let Repair { apply, undo, undo_file, .. } = self.arguments;
        let documents = counted(written, "document");
        match (apply, undo, undo_file.as_deref().map(Path::display)) {
            _ if written == 0 => "Nothing was written.".into(),
            (false, None, _) => format!(
                "Dry run: nothing was written. --apply --undo-file FILE would repair {documents} on the target."
            ),
            (false, Some(_), _) => {
                format!(
                    "Dry run: nothing was written. --apply would put back {documents} on the target."
                )
            }
            (true, _, Some(file)) => {
                format!("Repaired {documents} on the target; --undo {file} takes that back.")
            }
            (true, _, None) => format!("Put back {documents} on the target."),
        }
    }
}

impl Observer for Printer<'_> {
    fn ended(&self, collection: &Namespace, key: &Value, outcome: &Outcome) -> Result<()> {
        let mut seen = self.seen.lock().expect("no worker panics");
        seen.keys += 1;
        if Instant::now() >= seen.progress_at {
            seen.progress_at = Instant::now() + PROGRESS_EVERY;
            tracing::info!("{} so far, now in {collection}", counted(seen.keys, "key"));
        }
        let is_example = |count: &mut u64| {
            *count += 1;
            *count <= EXAMPLES
        };
        let what = match outcome {
            Outcome::Left(Reason::NeedsDelete) if !is_example(&mut seen.extra) => return Ok(()),
            Outcome::Left(reason) => format!("is left: {reason}"),
            Outcome::Done(action)
                if !self.arguments.apply && is_example(&mut seen.by_action[*action as usize]) =>
            {
                match action {
                    Action::Insert => "would be inserted on the target".into(),
                    Action::Replace => "would be replaced on the target".into(),
                    Action::Delete => "would be deleted from the target".into(),
                }
            }
            _ => return Ok(()),
        };
        seen.has_printed = true;
        Ok(writeln!(io::stdout(), "{}", printable(&format!("{collection}: {key} {what}")))?)
    }
}
