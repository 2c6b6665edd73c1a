//! The verdict. It is computed here and nowhere else, from what was found and what was proved.

use serde::Serialize;

use crate::model::report::{CollectionReport, Tally};
use crate::model::{Code, Level, Namespace, Remarks, Side, Sides};

/// The state of a collection or of a whole run, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Compared in full, and the same.
    Same,
    /// A check that proves less found no difference.
    Partial,
    /// No difference was found, but something could not be checked.
    Unchecked,
    /// A difference was found.
    Different,
}

impl Verdict {
    /// The command's exit status.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Same => 0,
            Self::Different => 1,
            Self::Unchecked => 2,
            Self::Partial => 3,
        }
    }

    /// The best verdict that some remarks allow.
    fn allowed_by(remarks: &Remarks) -> Self {
        let allowed = |level| match level {
            Level::Problem => Self::Unchecked,
            Level::Caveat => Self::Partial,
            Level::Note => Self::Same,
        };
        remarks.iter().map(|remark| allowed(remark.code.level())).fold(Self::Same, Self::max)
    }
}

/// Whether one side of a collection stayed as it was while it was compared.
///
/// A scan is not a snapshot, so without [`Stillness::Still`] on both sides it does not show that
/// they ever held the same documents.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stillness {
    /// It did, and this is how that is known.
    Still(Proof),
    /// It did not. The text says what happened, and what to do.
    Changed(String),
    /// That could not be found out, for this reason.
    Unknown(String),
}

/// A way to know that a side was still.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Proof {
    /// Its change streams, read past the end of the comparison, name no write to it.
    ChangeStream,
    /// It is the same file as before, or its server has committed nothing at all.
    SameVersion,
    /// A second reading, begun after every first reading had ended, gave the same digests.
    SecondReading,
    /// The user said so.
    Assumed,
    /// Each piece was read at one cluster time on every member of a replica set.
    ClusterTime,
    /// Members of a replica set that were read at different moments gave the same documents.
    EqualReadings,
}

/// Everything that a run found out about one collection.
pub(crate) struct Findings {
    pub names: Sides<Namespace>,
    /// How many documents were compared, if any were looked for.
    pub documents: Option<Sides<u64>>,
    pub differences: Tally,
    pub remarks: Remarks,
    /// Absent for a side that nobody examined, which is never taken for still.
    pub stillness: Sides<Option<Stillness>>,
}

/// The verdict on a run, and on each of its collections.
pub(crate) fn judge(
    remarks: &Remarks,
    findings: Vec<Findings>,
) -> (Verdict, Vec<CollectionReport>) {
    let is_weakened = remarks.iter().any(|remark| remark.code.weakens_every_collection());
    let collections = Vec::from_iter(findings.into_iter().map(|it| it.judge(is_weakened)));
    let states = collections.iter().map(|collection| collection.state);
    (states.fold(Verdict::allowed_by(remarks), Verdict::max), collections)
}

impl Findings {
    fn judge(self, is_weakened: bool) -> CollectionReport {
        let Self { names, documents, differences, mut remarks, stillness } = self;
        let is_weakened = is_weakened && documents.is_some();
        // Once one side has changed, the other is not examined.
        let has_changed = Side::BOTH
            .into_iter()
            .any(|side| matches!(stillness[side], Some(Stillness::Changed(_))));
        let needs_proof =
            documents.is_some() && !is_weakened && !has_changed && remarks.problem().is_none();
        for side in Side::BOTH {
            match &stillness[side] {
                Some(Stillness::Changed(how)) => {
                    remarks.add(Code::Written, format!("{side}: {how}"))
                }
                Some(Stillness::Unknown(why)) if needs_proof => {
                    let text = format!("{side}: cannot tell whether it was written to: {why}");
                    remarks.add(Code::Unproved, text);
                }
                None if needs_proof => {
                    remarks.add(Code::Unproved, format!("{side}: it was not proved to be still"));
                }
                _ => {}
            }
        }
        let state = if differences.total() > 0 {
            Verdict::Different
        } else if is_weakened {
            Verdict::allowed_by(&remarks).max(Verdict::Partial)
        } else {
            Verdict::allowed_by(&remarks)
        };
        CollectionReport {
            target_namespace: (names.source != names.target).then_some(names.target),
            namespace: names.source,
            state,
            documents,
            differences,
            remarks,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict_with(target: Option<Stillness>, remarks: &Remarks) -> Verdict {
        let findings = Findings {
            names: Sides::default(),
            documents: Some(Sides::default()),
            differences: Tally::default(),
            remarks: Remarks::default(),
            stillness: Sides { source: Some(Stillness::Still(Proof::ChangeStream)), target },
        };
        judge(remarks, vec![findings]).0
    }

    #[test]
    fn a_write_to_one_side_is_partial_though_the_other_was_not_examined() {
        let findings = Findings {
            names: Sides::default(),
            documents: Some(Sides::default()),
            differences: Tally::default(),
            remarks: Remarks::default(),
            stillness: Sides { source: None, target: Some(Stillness::Changed("written".into())) },
        };
        assert_eq!(judge(&Remarks::default(), vec![findings]).0, Verdict::Partial);
    }

    #[test]
    fn only_two_still_sides_are_the_same() {
        let answers = [
            Some(Stillness::Still(Proof::SecondReading)),
            Some(Stillness::Changed("written to".into())),
            Some(Stillness::Unknown("no answer".into())),
            None,
        ];
        let exits = |remarks| answers.clone().map(|it| verdict_with(it, &remarks).exit_code());
        assert_eq!(exits(Remarks::default()), [0, 3, 2, 2]);

        let mut sampled = Remarks::default();
        sampled.add(Code::Sampled, "a sample needs no proof, since it is never the same");
        assert_eq!(exits(sampled), [3; 4]);
    }
}
