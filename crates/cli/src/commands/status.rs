//! `bsonhash status`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use bsonhash_verify::journal::{self, CollectionStatus, Phase, Remote, SideActivity};
use bsonhash_verify::model::Side;
use indicatif::HumanCount;

use crate::input;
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
#[command(after_long_help = "Example:\n  bsonhash status --state migration.state --json")]
pub struct Status {
    /// The folder that `verify` was given
    #[arg(long, value_name = "DIR", value_parser = input::path())]
    state: PathBuf,

    /// How long a write may take to reach the target; a younger difference is pending
    #[arg(long, value_name = "SECONDS", default_value_t = COPY_LAG_SECONDS)]
    copy_lag: u64,

    /// Print it as JSON
    #[arg(long)]
    json: bool,
}

impl Status {
    pub fn run(self) -> Result<ExitCode> {
        let status = Remote::open(&self.state)?.status(Duration::from_secs(self.copy_lag))?;
        let mut out = io::BufWriter::new(io::stdout().lock());
        if self.json {
            serde_json::to_writer_pretty(&mut out, &status).map_err(io::Error::from)?;
            writeln!(out)?;
        } else {
            write(&status, &mut out)?;
        }
        out.flush()?;
        Ok(ExitCode::SUCCESS)
    }
}

fn write(status: &journal::Status, out: &mut impl Write) -> io::Result<()> {
    let sides = &status.activity.sides;
    // A run that was refused at its start has not recorded them.
    let known = Side::BOTH.into_iter().filter(|it| !sides[*it].endpoint.is_empty());
    paragraph(out, known.map(|it| format!("{it}: {}", side(&sides[it]))))?;
    let headings = ["COLLECTION", "STATE", "DOCUMENTS", "SCANNED", "TO RECHECK", "DIFFERENCES"];
    text::table(out, headings, status.collections.iter().map(row))?;
    let differences = status.oldest_differences.iter().map(|it| {
        let label = if it.pending { "pending" } else { "lasting" };
        format!("{label} for {}: {}", span(it.age_seconds), difference(&it.difference))
    });
    let held =
        status.held_by_copier.iter().map(|it| format!("held by the copier: {}", difference(it)));
    paragraph(out, differences.chain(held))?;

    let mut problems = status.activity.problems.clone();
    let of_collection = |it: &CollectionStatus| {
        let name = it.target_namespace.as_ref().unwrap_or(&it.namespace);
        Some(format!("{name}: {}", it.problem.as_ref()?))
    };
    problems.extend(status.collections.iter().filter_map(of_collection));
    let problems = problems.iter().map(|it| format!("problem: {it}"));
    paragraph(out, problems.chain(status.notes.iter().map(|it| format!("note: {it}"))))?;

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

fn row(collection: &CollectionStatus) -> [String; 6] {
    let found = text::tally(&[
        (collection.expired, "expired on one side"),
        (collection.held_by_copier, "held by the copier"),
        (collection.lasting_differences, "lasting"),
        (collection.pending_differences, "pending"),
    ]);
    let age = collection.oldest_difference_seconds.map(|it| format!(", oldest {}", span(it)));
    let about = if collection.documents_are_estimated { "~" } else { "" };
    [
        text::names(&collection.namespace, collection.target_namespace.as_ref()),
        text::state(collection.state),
        format!("{about}{}", HumanCount(collection.documents)),
        format!("{}%", collection.scanned_percent),
        match collection.rescan_at_cutover {
            true => "all, at cutover".into(),
            false => HumanCount(collection.pending_rechecks).to_string(),
        },
        found + &age.unwrap_or_default(),
    ]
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
    let percent = sum(|it| it.scanned_percent * it.documents) / sum(|it| it.documents).max(1);
    let sides = &status.activity.sides;
    let lag = sides.source.lag_seconds.max(sides.target.lag_seconds);
    let lag = lag.map(|it| format!(", stream lag {}", span(it))).unwrap_or_default();
    let waited = (status.recheck_lag_seconds > 0).then(|| span(status.recheck_lag_seconds));
    let has_problems = !status.activity.problems.is_empty()
        || status.collections.iter().any(|it| it.problem.is_some())
        || Side::BOTH.into_iter().any(|side| sides[side].stall.is_some());
    format!(
        "{doing}: {}% scanned{lag}, {} to recheck{}, {} pending and {}{}",
        if status.scanned { 100 } else { percent.min(99) },
        counted(status.pending_rechecks, "change"),
        waited.map(|it| format!(" (the oldest for {it})")).unwrap_or_default(),
        HumanCount(sum(|it| it.pending_differences)),
        counted(sum(|it| it.lasting_differences), "lasting difference"),
        if has_problems { ", with problems" } else { "" },
    )
}

fn span(seconds: u64) -> String {
    format!("{:#}", indicatif::HumanDuration(Duration::from_secs(seconds)))
}
