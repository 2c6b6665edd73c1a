//! What a check of members found. These types are also its JSON report and its diff file's lines.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::replicas::Replicas;
use super::roster::Roster;
use super::{Context, Role};
use crate::model::report::{Difference, Tally};
use crate::model::verdict::{Findings, Proof, Stillness, Verdict, judge};
use crate::model::{Code, Namespace, Remarks, Sides};

/// What no check of members looks at.
const NEVER_COMPARED: &str = "users, roles, system collections other than system.js and time \
    series' buckets, the local and config databases, dedicated config servers, server settings, \
    and what indexes contain";

/// The result of a check.
#[derive(Debug, Serialize)]
pub struct Report {
    /// The worst of the sets' states and the check's own.
    pub verdict: Verdict,
    /// What was selected, in words.
    pub scope: String,
    /// When the check began, in UTC.
    pub began: String,
    /// When it ended.
    pub ended: String,
    /// The version of bsonhash that made it.
    pub bsonhash_version: &'static str,
    /// What concerns no one set.
    #[serde(flatten)]
    pub remarks: Remarks,
    /// The replica set, or each shard.
    pub replica_sets: Vec<SetReport>,
    /// What no check looks at.
    pub never_compared: &'static str,
}

/// The result for one replica set.
#[derive(Debug, Serialize)]
pub struct SetReport {
    /// Its name.
    pub name: String,
    /// The worst of its collections' states and its own.
    pub state: Verdict,
    /// Its members that hold data.
    pub members: Vec<MemberReport>,
    /// Whether its members disagree on something without a majority.
    pub lacks_majority: bool,
    /// What concerns no one collection.
    #[serde(flatten)]
    pub remarks: Remarks,
    /// Each collection, by name.
    pub collections: Vec<CollectionReport>,
}

/// One member in a check.
#[derive(Debug, Serialize)]
pub struct MemberReport {
    /// Its host and port.
    pub address: String,
    /// What it was when the check began.
    pub role: Role,
    /// The version of its server, if that could be asked.
    pub version: Option<String>,
    /// Why it was given up on, if it was.
    pub unchecked: Option<String>,
    /// Whether it differs from a majority in something.
    pub odd_one_out: bool,
    /// Why its documents were hashed in the client. Empty if none were.
    pub hashed_in_client: BTreeSet<String>,
}

/// The result for one collection of one set.
#[derive(Debug, Serialize)]
pub struct CollectionReport {
    /// Its name.
    pub namespace: Namespace,
    /// Its state.
    pub state: Verdict,
    /// How many documents were compared, by the address of each member that was read.
    pub documents: BTreeMap<String, u64>,
    /// How writes were kept from misleading the comparison, if any documents were looked for.
    pub proved_by: Option<Proof>,
    /// How many differences of each kind it has.
    #[serde(flatten)]
    pub differences: Tally,
    /// What qualifies its state.
    #[serde(flatten)]
    pub remarks: Remarks,
}

/// One difference between members: a line of the diff file.
#[derive(Clone, Debug, Serialize)]
pub struct MemberDifference {
    /// What differs, with [`Self::source_members`] as the source.
    #[serde(flatten)]
    pub difference: Difference,
    /// The name of the members' set.
    pub replica_set: String,
    /// The largest group of members that agree with each other.
    pub source_members: Vec<String>,
    /// Members that agree with each other, and differ from those.
    pub target_members: Vec<String>,
    /// Whether the source members are more than half of those compared.
    pub majority: bool,
}

impl Report {
    pub(super) fn new(context: &Context, began: u64, replica_sets: Vec<SetReport>) -> Self {
        let comparison = &context.check.settings.comparison;
        let collections = || replica_sets.iter().flat_map(|set| &set.collections);
        // Comparing nothing is never a pass.
        let mut remarks = Remarks::default();
        if replica_sets.iter().all(|set| set.remarks.problem().is_none()) {
            for pattern in &comparison.selection.include {
                if !collections().any(|collection| pattern.matches(&collection.namespace)) {
                    let text = format!("{pattern} matches no selected collection on any member");
                    remarks.add(Code::NothingSelected, text);
                }
            }
            if collections().next().is_none() && remarks.problem().is_none() {
                remarks.add(Code::NothingSelected, "no member has a collection to compare");
            }
        }
        let (own_state, _) = judge(&remarks, Vec::new());
        let date = |millis: u64| {
            let second = bson::DateTime::from_millis((millis - millis % 1000) as i64);
            second.try_to_rfc3339_string().unwrap_or_default()
        };
        Self {
            verdict: replica_sets.iter().map(|set| set.state).fold(own_state, Verdict::max),
            scope: comparison.summary(&context.scope),
            began: date(began),
            ended: date(context.runtime.wall_clock()),
            bsonhash_version: env!("CARGO_PKG_VERSION"),
            remarks,
            replica_sets,
            never_compared: NEVER_COMPARED,
        }
    }

    /// Adds remarks that concern no one set, and lets them bear on the verdict.
    pub fn qualify(&mut self, remarks: &Remarks) {
        self.remarks.extend(remarks.iter().cloned());
        self.verdict = self.verdict.max(judge(remarks, Vec::new()).0);
    }
}

impl SetReport {
    pub(super) fn new(
        roster: &Roster,
        collections: Vec<Replicas>,
        redefined: &BTreeSet<Namespace>,
        mut remarks: Remarks,
    ) -> Self {
        let members = member_reports(roster, &collections);
        remarks.extend(roster.set.remarks.iter().cloned());
        for MemberReport { address, unchecked, .. } in &members {
            let text = unchecked.as_ref().map(|why| format!("member {address}: {why}"));
            remarks.extend(text.map(|text| Code::ReadFailed.says(text)));
        }
        if members.len() == 1 {
            let text = "only one member is known to hold data, so there is nothing to compare";
            remarks.add(Code::NothingSelected, text);
        }
        let is_whole_set = remarks.problem().is_none();
        if roster.was_reconfigured() {
            let text = "its configuration changed during the run, so it may have other members";
            remarks.add(Code::Redefined, text);
        }
        let is_listed = |name: &&Namespace| {
            collections.binary_search_by(|replicas| replicas.namespace.cmp(name)).is_ok()
        };
        for name in redefined.iter().filter(|name| !is_listed(name)) {
            remarks.add(Code::Redefined, format!("{name} was created during the run"));
        }

        let findings = collections.iter().map(|replicas| {
            findings(replicas, is_whole_set, redefined.contains(&replicas.namespace))
        });
        let (state, judged) = judge(&remarks, findings.collect());
        let lacks_majority = collections.iter().any(|it| it.findings.lock().lacks_majority);
        let collections = collections.iter().zip(judged).map(|(replicas, judged)| {
            let counts = replicas.findings.lock().documents.clone().into_iter();
            CollectionReport {
                namespace: judged.namespace,
                state: judged.state,
                documents: counts.map(|(it, count)| (roster.address(it).into(), count)).collect(),
                proved_by: proof(replicas),
                differences: judged.differences,
                remarks: judged.remarks,
            }
        });
        let (name, collections) = (roster.set.name.clone(), collections.collect());
        Self { name, state, members, lacks_majority, remarks, collections }
    }
}

fn member_reports(roster: &Roster, collections: &[Replicas]) -> Vec<MemberReport> {
    let reports = roster.set.members.iter().enumerate().map(|(id, member)| {
        let tables = collections.iter().filter_map(|replicas| replicas.tables.get(&id));
        MemberReport {
            address: member.address.clone(),
            role: member.role,
            version: member.version.clone(),
            unchecked: roster.why_lost(id).cloned(),
            odd_one_out: collections.iter().any(|it| it.findings.lock().odd_members.contains(&id)),
            hashed_in_client: tables.filter_map(|table| table.account().hashed_here).collect(),
        }
    });
    reports.collect()
}

fn proof(replicas: &Replicas) -> Option<Proof> {
    let findings = replicas.findings.lock();
    let proof = if findings.was_read_live { Proof::EqualReadings } else { Proof::ClusterTime };
    (!findings.documents.is_empty()).then_some(proof)
}

/// What the verdict on a collection rests on.
fn findings(replicas: &Replicas, is_whole_set: bool, is_redefined: bool) -> Findings {
    let proof = proof(replicas);
    let found = replicas.findings.lock();
    let mut remarks = found.remarks.clone();
    if !is_whole_set {
        remarks.add(Code::Unfinished, "it was not compared on every member");
    }
    if is_redefined {
        // Reads of a collection that is being dropped or renamed are bound to fail.
        remarks.add(Code::Redefined, "it was dropped, replaced or altered during the run");
    } else {
        for (member, why) in &found.failures {
            remarks.add(Code::ReadFailed, format!("{}: {why}", replicas.roster.address(*member)));
        }
    }
    let most_documents = found.documents.values().max();
    Findings {
        names: Sides::new(|_| replicas.namespace.clone()),
        documents: most_documents.map(|count| Sides::new(|_| *count)),
        differences: found.differences,
        remarks,
        stillness: Sides::new(|_| proof.map(Stillness::Still)),
    }
}
