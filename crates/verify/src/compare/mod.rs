//! The comparison, from two catalogs to a verdict.

mod catalog;
mod explain;
pub(crate) mod fields;
mod findings;
mod lasting;
mod merge;
mod metadata;
mod pace;
mod pair;
mod plan;
pub(crate) mod shaped;
mod unit;
mod workers;

use std::collections::BTreeSet;
use std::iter::zip;
use std::num::{NonZeroU64, NonZeroUsize};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, bail};
use bson::RawDocumentBuf;
use bsonhash::FieldOrder;
use parking_lot::Mutex;

use self::catalog::{Catalog, Match};
use self::findings::Findings;
pub use self::lasting::{Lasting, Until};
use self::pace::Pace;
use self::pair::{Pair, Tables};
use self::workers::in_parallel;
pub(crate) use self::workers::{Throttle, retry};
use crate::model::endpoint::{Aspect, Endpoint, Stalled, Transient};
use crate::model::namespace::Scope;
use crate::model::report::{Difference, EndpointReport, NEVER_COMPARED, Remarks, Report, Verdict};
use crate::model::{Namespace, Rules, Selection, Side, Sides, Value};

/// What to compare, and how hard to work at it.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Which collections.
    pub selection: Selection,
    /// Which documents, as a MongoDB query.
    pub filter: Option<RawDocumentBuf>,
    /// What makes two documents the same.
    pub rules: Rules,
    /// Parts of the definitions that do not count.
    pub ignored_aspects: BTreeSet<Aspect>,
    /// How closely to look at documents.
    pub depth: Depth,
    /// How many units are compared at once.
    pub workers: NonZeroUsize,
    /// The most documents to read from each side in a second.
    pub rate_limit: Option<NonZeroU64>,
    /// About how many documents make a unit, instead of what takes some seconds.
    pub range_size: Option<NonZeroU64>,
}

/// How closely a run looks at documents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// At every byte of every one.
    Full,
    /// At that many from each side of each collection.
    Sample(u64),
    /// Only at how many there are.
    Counts,
}

/// Hears from a run's workers as it goes.
pub trait Observer: Sync {
    /// The run has about this many documents to read, on both sides together.
    fn planned(&self, documents: u64);

    /// The two stores' own counts of a collection, before either is read.
    fn estimated(&self, _collection: &Namespace, _documents: Sides<u64>) {}

    /// It has read this many more of them.
    fn advanced(&self, documents: u64);

    /// Something happened that whoever watches the run should know.
    fn said(&self, _text: &str) {}

    /// It found a difference. An error ends the run without a verdict.
    fn found(&self, difference: Difference) -> Result<()>;
}

/// What every worker shares.
struct Run<'a> {
    endpoints: Sides<&'a dyn Endpoint>,
    settings: &'a Settings,
    scope: Scope,
    observer: &'a dyn Observer,
    throttles: Sides<Throttle>,
    pace: Pace,
    /// When the observer last heard of a retry.
    retry_said_at: Mutex<Option<Instant>>,
    /// Whether it follows changes, and so never gives up on a side.
    follows: bool,
    /// Why every request to a side now fails at once.
    given_up: Sides<OnceLock<String>>,
    /// Why the run must end without a verdict.
    fatal: OnceLock<Error>,
}

/// Compares two endpoints. Trouble with one collection goes in the report; an error means that
/// there is no verdict at all.
pub fn verify(
    endpoints: Sides<&dyn Endpoint>,
    settings: &Settings,
    observer: &dyn Observer,
) -> Result<Report> {
    let run = Run::new(endpoints, settings, observer)?;
    let report = run.paced(|| run.compare());
    run.fatal.into_inner().map_or(report, Err)
}

impl<'a> Run<'a> {
    fn new(
        endpoints: Sides<&'a dyn Endpoint>,
        settings: &'a Settings,
        observer: &'a dyn Observer,
    ) -> Result<Self> {
        Ok(Self {
            endpoints,
            settings,
            scope: settings.scope(endpoints)?,
            observer,
            throttles: Sides::new(|_| Throttle::new(settings.rate_limit)),
            pace: Pace::default(),
            retry_said_at: Mutex::default(),
            follows: false,
            given_up: Sides::default(),
            fatal: OnceLock::new(),
        })
    }

    fn compare(&self) -> Result<Report> {
        let catalog = Catalog::read(self)?;
        let mut remarks = Remarks::default();
        let matches = catalog.matches(self, &mut remarks)?;
        let findings: Vec<_> = matches.iter().map(|it| Findings::new(self, &it.names)).collect();
        let pairs = self.open(&matches, &findings);

        self.observer.planned(pairs.iter().map(plan::documents_to_read).sum());
        let mut units: Vec<_> = self.each(&pairs, plan::units).into_iter().flatten().collect();
        while !units.is_empty() {
            let compare = |unit| self.pace.gently(|| unit::compare(unit));
            units = self.each(&units, compare).into_iter().flatten().collect();
        }

        Sides::at_once(|side| self.each(&pairs, |pair| pair.check_for_writes(side)));
        self.each(&pairs, Pair::check_coverage);
        catalog.check_for_changes(self, &mut remarks);
        self.check_for_redefinition(&pairs);
        Ok(self.report(&findings, &pairs, remarks))
    }

    /// A [`retry`] that says now and then why progress has stopped.
    fn retry<T>(&self, side: Side, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        const SAY_EVERY: Duration = Duration::from_secs(10);
        let _span = tracing::info_span!("request", %side).entered();
        let mut stalls = 0;
        retry(|| {
            if let Some(why) = self.given_up[side].get() {
                bail!("{why}");
            }
            attempt().inspect_err(|error| {
                let mut said_at = self.retry_said_at.lock();
                let is_due = said_at.is_none_or(|it| it.elapsed() >= SAY_EVERY);
                stalls += u32::from(error.is::<Stalled>());
                if stalls == Stalled::TRIES {
                    if !self.follows {
                        self.given_up[side]
                            .get_or_init(|| format!("given up after {}", error.root_cause()));
                    }
                } else if error.is::<Stalled>() || error.is::<Transient>() && is_due {
                    *said_at = Some(Instant::now());
                    self.observer.said(&format!("{side}: {error:#}; trying again"));
                }
            })
        })
    }

    fn check_for_redefinition(&self, pairs: &[Pair]) {
        Sides::at_once(|side| self.each(pairs, |pair| pair.check_for_redefinition(side)));
    }

    /// Shares items among the workers.
    fn each<'i, T: Sync, R: Send>(
        &self,
        items: &'i [T],
        work: impl Fn(&'i T) -> R + Sync,
    ) -> Vec<R> {
        in_parallel(self.settings.workers, items, work)
    }

    /// Opens the collections that both sides have, and compares their definitions.
    fn open<'f>(&'f self, matches: &[Match], findings: &'f [Findings<'f>]) -> Vec<Pair<'f>> {
        let both = zip(matches, findings);
        let shared = Vec::from_iter(both.filter_map(|(it, to)| Some((it.on_both_sides(to)?, to))));
        let tables = self.each(&shared, |(it, to)| to.attempt(|| Tables::open(self, *it)));
        // One at a time, so that differences in definitions come in the catalog's order.
        let pairs = zip(tables, shared).filter_map(|(tables, (_, findings))| {
            Some(tables?.compare_definitions(findings)?.pair(findings))
        });
        pairs.collect()
    }

    fn report(&self, findings: &[Findings], pairs: &[Pair], mut remarks: Remarks) -> Report {
        let collections: Vec<_> = findings.iter().map(Findings::report).collect();
        let no_documents =
            collections.iter().flat_map(|it| it.documents).all(|it| it == Sides::default());
        let all_read = collections.iter().all(|it| it.remarks.problems.is_empty());
        if self.settings.filter.is_some() && no_documents && all_read && !pairs.is_empty() {
            remarks.problems.insert("the filter selected no document on either side".into());
        }
        remarks.caveats.extend(match self.settings.depth {
            Depth::Full => None,
            Depth::Sample(size) => {
                Some(format!("sampled {size} documents of each collection, from each side"))
            }
            Depth::Counts => Some("documents were only counted".into()),
        });
        for side in Side::BOTH {
            remarks
                .notes
                .extend(self.endpoints[side].notes().iter().map(|it| format!("{side}: {it}")));
        }
        let is_hashed = |pair: &&Pair| {
            self.settings.depth != Depth::Counts && pair.findings.report().documents.is_some()
        };
        let hashed = Vec::from_iter(pairs.iter().filter(is_hashed));
        let endpoints = Sides::new(|side| EndpointReport {
            endpoint: self.endpoints[side].describe(),
            hashed_in_client: hashed
                .iter()
                .filter_map(|it| it.tables[side].hashed_here())
                .collect(),
        });
        Report {
            verdict: collections
                .iter()
                .map(|it| it.state)
                .fold(remarks.best_verdict(), Verdict::max),
            scope: self.settings.describe(&self.scope),
            endpoints,
            remarks,
            collections,
            never_compared: NEVER_COMPARED,
        }
    }
}

impl Settings {
    fn scope(&self, endpoints: Sides<&dyn Endpoint>) -> Result<Scope> {
        Scope::new(&self.selection, Sides::new(|side| endpoints[side].database()))
    }

    /// What is compared, in words.
    fn describe(&self, scope: &Scope) -> String {
        let Self { filter, rules, ignored_aspects, .. } = self;
        let mut text = scope.describe();
        if let Some(filter) = filter {
            text += &format!("; documents that match {}", Value::of(filter.clone()));
        }
        let order = (rules.field_order == FieldOrder::Ignore).then(|| "field order".to_owned());
        let fields = rules.ignored_fields().into_iter().map(|path| format!("the field {path}"));
        let aspects = ignored_aspects.iter().map(Aspect::to_string);
        let ignored: Vec<_> = order.into_iter().chain(fields).chain(aspects).collect();
        if !ignored.is_empty() {
            text += &format!("; ignoring {}", ignored.join(", "));
        }
        text
    }
}
