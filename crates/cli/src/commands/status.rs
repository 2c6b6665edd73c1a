//! `bsonhash status`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use bsonhash_verify::journal::{self, CollectionStatus, Phase, Remote, SideActivity, Standing};
use bsonhash_verify::model::{Namespace, Side};
use indicatif::HumanCount;
use serde::Serialize;

use super::verify::DiffFile;
use crate::input;
use crate::summary::{self, Attention, Differences, HANDFUL, SCREENFUL, Summary};
use crate::text::{self, counted, difference, paragraph};

pub const COPY_LAG_SECONDS: u64 = 60;
/// A run announces itself twice a second.
const LONGEST_SILENCE: u64 = 10;

/// Show how a `verify --state` is getting on
///
/// Shows each collection's state, each side's lag and oplog headroom, and what is pending. It
/// reads only the state folder, whether or not a run is alive. Nothing here is a verdict, and the
/// exit status is 0 if the state could be read.
#[derive(clap::Args)]
#[command(after_long_help = "\
Examples:
  bsonhash status --state migration.state --json
  bsonhash status --state migration.state --diff-file open.jsonl")]
pub struct Status {
    /// The folder that `verify` was given
    #[arg(long, value_name = "DIR", value_parser = input::path())]
    state: PathBuf,

    /// How long a write may take to reach the target; a younger difference is pending
    #[arg(long, value_name = "SECONDS", default_value_t = COPY_LAG_SECONDS)]
    copy_lag: u64,

    /// Write every open difference to this file, as JSON Lines, each with its age
    #[arg(long, value_name = "FILE", value_parser = input::diff_path())]
    diff_file: Option<PathBuf>,

    /// Print it as JSON
    #[arg(long)]
    json: bool,
}

/// What `--json` prints.
#[derive(Serialize)]
struct Output {
    #[serde(flatten)]
    status: journal::Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    diff_file: Option<Written>,
}

/// What a diff file was given.
#[derive(Serialize)]
struct Written {
    differences: u64,
    /// Why the sides may differ in more than it lists.
    gaps: Vec<String>,
}

/// The open differences, for the text. Those that may be lag never crowd out the lasting ones.
#[derive(Default)]
struct Open {
    lasting: Differences,
    pending: Differences,
}

impl Status {
    pub fn run(self) -> Result<ExitCode> {
        // As text, so that a broken pipe in here is not taken for the report's reader leaving.
        let (output, open) = self.read().map_err(|error| anyhow!("{error:#}"))?;
        let mut out = io::BufWriter::new(io::stdout().lock());
        if self.json {
            out.write_all(text::json(&output)?.as_bytes())?;
        } else {
            write(&output.status, open, self.diff_file.as_deref(), &mut out)?;
        }
        out.flush()?;
        if let Some((path, written)) = self.diff_file.as_ref().zip(output.diff_file) {
            writeln!(io::stderr(), "{}", text::printable(&written.sentence(path)))?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn read(&self) -> Result<(Output, Open)> {
        let remote = Remote::open(&self.state)?;
        let copy_lag = Duration::from_secs(self.copy_lag);
        let status = remote.status(copy_lag)?;
        let create = |path| {
            ensure!(!remote.owns(path), "the diff file would overwrite part of the state");
            DiffFile::at(path)
        };
        let file = self.diff_file.as_deref().map(create).transpose()?;
        let (mut open, mut differences) = (Open::default(), 0);
        if file.is_some() || !self.json {
            remote.each_difference(&status, |aged| {
                differences += 1;
                if !self.json && !aged.held_by_copier {
                    let group = if aged.pending { &mut open.pending } else { &mut open.lasting };
                    group.add(&aged.difference, aged.age_seconds);
                }
                file.iter().try_for_each(|file| file.write(&aged))
            })?;
        }
        let Some(file) = file else { return Ok((Output { status, diff_file: None }, open)) };
        file.finish()?;
        // A scan that starts again forgets what it had found, and one can have done so meanwhile.
        let gaps = if status.scanned { gaps(&remote.status(copy_lag)?) } else { gaps(&status) };
        Ok((Output { status, diff_file: Some(Written { differences, gaps }) }, open))
    }
}

impl Written {
    fn sentence(&self, path: &Path) -> String {
        let (count, path) = (counted(self.differences, "open difference"), path.display());
        match self.gaps.join("; ") {
            gaps if gaps.is_empty() => format!("Wrote {count} to {path}. This is no verdict."),
            gaps => format!("Wrote {count} to {path}. The list is incomplete: {gaps}."),
        }
    }
}

/// Why the sides may differ in more than a state holds.
fn gaps(status: &journal::Status) -> Vec<String> {
    let rescans = status.collections.iter().filter(|it| it.rescan_at_cutover).count() as u64;
    let has_ended = status.exit_code.is_some();
    let gaps = [
        (!status.scanned, format!("the scan is unfinished, at {}%", scanned_percent(status))),
        (has_problems(status) || status.exit_code == Some(2), "not everything can be read".into()),
        (
            status.pending_rechecks > 0,
            format!("{} to recheck", counted(status.pending_rechecks, "change")),
        ),
        (
            rescans > 0 && !has_ended,
            format!("{} to read again at the cutover", counted(rescans, "collection")),
        ),
        (
            !status.running && !has_ended
                || status.running && status.silent_seconds > LONGEST_SILENCE,
            format!("nothing has been watched for {}", span(status.silent_seconds)),
        ),
    ];
    gaps.into_iter().filter_map(|(holds, gap)| holds.then_some(gap)).collect()
}

fn write(
    status: &journal::Status,
    open: Open,
    diff_file: Option<&Path>,
    out: &mut impl Write,
) -> io::Result<()> {
    let sides = &status.activity.sides;
    // A run that was refused at its start has not recorded them.
    let known = Side::BOTH.into_iter().filter(|it| !sides[*it].endpoint.is_empty());
    paragraph(out, known.map(|it| format!("{it}: {}", side(&sides[it]))))?;
    let headings = ["COLLECTION", "STATE", "DOCUMENTS", "SCANNED", "TO RECHECK", "DIFFERENCES"];
    let room = if open.lasting.is_empty() { SCREENFUL } else { HANDFUL };
    let pending = open.pending.summarize(&status.collections, room);
    let lasting = open.lasting.summarize(&status.collections, SCREENFUL);
    let absent = &lasting.absent_databases | &pending.absent_databases;
    text::table(out, headings, summary::rows(&status.collections, &absent).into_iter().map(row))?;
    write_differences(&[("lasting", lasting), ("pending", pending)], diff_file, out)?;
    paragraph(out, held_by_copier(status))?;
    let notes = summary::at_most(HANDFUL, "note", status.notes.clone());
    paragraph(out, problems(status).chain(notes))?;

    let (ago, pid) = (span(status.silent_seconds), status.activity.pid);
    match (status.running, status.exit_code) {
        (_, Some(code)) => {
            writeln!(out, "Ended {ago} ago with exit status {code}, and has watched nothing since.")
        }
        (false, None) => writeln!(
            out,
            "Not running: it stopped {ago} ago without a verdict, and this is how it left things. \
            Run the same `bsonhash verify` again to go on."
        ),
        (true, None) if status.silent_seconds > LONGEST_SILENCE => {
            writeln!(out, "Process {pid} holds the state, but has said nothing for {ago}.")
        }
        (true, None) => writeln!(out, "Process {pid}, {}.", summary(status)),
    }
}

/// Writes the causes of each labelled group of differences, and then their examples.
fn write_differences(
    groups: &[(&str, Summary)],
    diff_file: Option<&Path>,
    out: &mut impl Write,
) -> io::Result<()> {
    let (mut causes, mut examples) = (Vec::new(), Vec::new());
    for (label, summary) in groups {
        causes.extend(summary.causes.iter().map(|line| format!("{label}: {line}")));
        let aged = |(age, line): &(u64, String)| format!("{label} for {}: {line}", span(*age));
        examples.extend(summary.examples.iter().map(aged));
    }
    let unshown = groups.iter().map(|(_, summary)| summary.unshown).sum();
    paragraph(out, causes)?;
    paragraph(out, examples.into_iter().chain(text::unshown(unshown, diff_file)))
}

fn held_by_copier(status: &journal::Status) -> impl Iterator<Item = String> {
    let total: u64 = status.collections.iter().map(|it| it.held_by_copier).sum();
    let most = if total > status.held_by_copier.len() as u64 { HANDFUL } else { SCREENFUL };
    let mut lines = Vec::from_iter(status.held_by_copier.iter().take(most).map(difference));
    lines.extend(text::unshown(total.saturating_sub(lines.len() as u64), None));
    lines.into_iter().map(|line| format!("held by the copier: {line}"))
}

/// The problems of the run and of its collections. One that collections share is said once.
fn problems(status: &journal::Status) -> impl Iterator<Item = String> {
    let mut subjects = BTreeMap::<_, Vec<_>>::new();
    for collection in &status.collections {
        if let Some(problem) = &collection.problem {
            let name = collection.target_namespace.as_ref().unwrap_or(&collection.namespace);
            subjects.entry(problem).or_default().push(name);
        }
    }
    let shared = subjects.iter().map(|(problem, names)| {
        format!("{}: {problem}", summary::shared_by(names, status.collections.len()))
    });
    let problems = status.activity.problems.iter().cloned().chain(shared);
    summary::at_most(SCREENFUL, "problem", problems.collect())
}

fn side(side: &SideActivity) -> String {
    let mut parts = vec![side.endpoint.clone()];
    if let Some(lag) = side.lag_seconds {
        let headroom = side.headroom_seconds.map_or("unknown".into(), span);
        parts.push(format!("stream lag {}, oplog headroom {headroom}", span(lag)));
    }
    parts.extend(side.strain.iter().map(|why| format!("backing off, since {why}")));
    parts.extend(
        side.stream_error.iter().map(|why| format!("cannot read the change stream: {why}")),
    );
    parts.extend(side.stall.iter().map(|stall| format!("stalled: {stall}")));
    parts.join(", ")
}

impl summary::Collection for CollectionStatus {
    fn names(&self) -> (&Namespace, Option<&Namespace>) {
        (&self.namespace, self.target_namespace.as_ref())
    }

    fn attention(&self) -> Attention {
        match self.state {
            Standing::Different => Attention::Different,
            Standing::Failing => Attention::Failed,
            Standing::Scanning => Attention::Unfinished,
            Standing::Pending => Attention::InDoubt,
            Standing::Equal => Attention::None,
        }
    }

    fn size(&self) -> (u64, u64) {
        (self.lasting_differences + self.pending_differences, self.documents)
    }
}

fn row((name, collections): (String, Vec<&CollectionStatus>)) -> [String; 6] {
    let each = || collections.iter().copied();
    let sum = |figure: fn(&CollectionStatus) -> u64| each().map(figure).sum::<u64>();
    let found = text::tally(&[
        (sum(|it| it.expired), "expired on one side"),
        (sum(|it| it.held_by_copier), "held by the copier"),
        (sum(|it| it.lasting_differences), "lasting"),
        (sum(|it| it.pending_differences), "pending"),
    ]);
    let oldest = each().filter_map(|it| it.oldest_difference_seconds).max();
    let age = oldest.map(|it| format!(", oldest {}", span(it)));
    let about = if each().any(|it| it.documents_are_estimated) { "~" } else { "" };
    let rechecks = HumanCount(sum(|it| it.pending_rechecks));
    [
        name,
        text::state(collections[0].state),
        format!("{about}{}", HumanCount(sum(|it| it.documents))),
        format!("{}%", average_percent(each())),
        match sum(|it| it.rescan_at_cutover.into()) {
            0 => rechecks.to_string(),
            rescans if rescans == collections.len() as u64 => "all, at cutover".into(),
            rescans => format!("{rechecks}, and {} at cutover", counted(rescans, "collection")),
        },
        found + &age.unwrap_or_default(),
    ]
}

/// How much of some collections is scanned. It is 100 only when all is.
fn average_percent<'a>(collections: impl Iterator<Item = &'a CollectionStatus>) -> u64 {
    let (mut scanned, mut documents) = (0, 0);
    for collection in collections {
        // An empty collection has to be read too.
        scanned += collection.scanned_percent * collection.documents.max(1);
        documents += collection.documents.max(1);
    }
    scanned / documents.max(1)
}

fn scanned_percent(status: &journal::Status) -> u64 {
    if status.scanned { 100 } else { average_percent(status.collections.iter()).min(99) }
}

fn has_problems(status: &journal::Status) -> bool {
    let is_failing = |side: &SideActivity| side.stall.is_some() || side.stream_error.is_some();
    !status.activity.problems.is_empty()
        || status.collections.iter().any(|it| it.problem.is_some())
        || Side::BOTH.into_iter().any(|side| is_failing(&status.activity.sides[side]))
}

/// A run's progress in one line.
pub fn summary(status: &journal::Status) -> String {
    let sum =
        |figure: fn(&CollectionStatus) -> u64| status.collections.iter().map(figure).sum::<u64>();
    let doing = match (status.activity.phase, status.activity.follow) {
        (Phase::Starting, _) => return "starting: reading the catalogs".into(),
        (Phase::Following, _) => "following",
        (_, false) => "verifying",
        (Phase::Draining, _) => "cutting over, reading the streams up to the present",
        (Phase::Surveying, _) => "cutting over, comparing definitions",
        (Phase::Finishing, _) => "cutting over, finishing the scan and the rechecks",
        (Phase::Confirming, _) => "cutting over, making sure that writes have stopped",
    };
    let sides = &status.activity.sides;
    let lag = sides.source.lag_seconds.max(sides.target.lag_seconds);
    let lag = lag.map(|it| format!(", stream lag {}", span(it))).unwrap_or_default();
    let waited = (status.recheck_lag_seconds > 0).then(|| span(status.recheck_lag_seconds));
    format!(
        "{doing}: {}% scanned{lag}, {} to recheck{}, {} pending and {}{}",
        scanned_percent(status),
        counted(status.pending_rechecks, "change"),
        waited.map(|it| format!(" (the oldest for {it})")).unwrap_or_default(),
        HumanCount(sum(|it| it.pending_differences)),
        counted(sum(|it| it.lasting_differences), "lasting difference"),
        if has_problems(status) { ", with problems" } else { "" },
    )
}

fn span(seconds: u64) -> String {
    format!("{:#}", indicatif::HumanDuration(Duration::from_secs(seconds)))
}
