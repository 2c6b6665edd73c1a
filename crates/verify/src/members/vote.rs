//! Finds the odd ones out among members that disagree.

use super::roster::{ByMember, MemberId};
use crate::model::Sides;

/// Some members that agree with each other, and not with the reference.
pub struct Dissent {
    /// The reference as the source, and those that differ from it as the target. Neither is empty.
    pub members: Sides<Vec<MemberId>>,
    /// Whether the reference is more than half of the members that were compared.
    pub has_majority: bool,
}

impl Dissent {
    /// One member of each side.
    pub fn representatives(&self) -> Sides<MemberId> {
        Sides::new(|side| self.members[side][0])
    }

    /// What each side has.
    pub fn of<'v, T>(&self, values: &'v ByMember<T>) -> Sides<&'v T> {
        self.representatives().map(|_, member| &values[&member])
    }
}

pub fn agree<T: PartialEq>(values: &ByMember<T>) -> bool {
    values.values().zip(values.values().skip(1)).all(|(one, next)| one == next)
}

/// Groups members by their values. The largest group is the reference, or of several that are as
/// large the one with the first member. Each other group is a dissent.
pub fn dissents<T: PartialEq>(values: &ByMember<T>) -> Vec<Dissent> {
    let mut groups = Vec::<Vec<MemberId>>::new();
    for (&member, value) in values {
        match groups.iter_mut().find(|group| values[&group[0]] == *value) {
            Some(group) => group.push(member),
            None => groups.push(vec![member]),
        }
    }
    groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
    let Some((reference, others)) = groups.split_first() else { return Vec::new() };
    let dissent = |group: &Vec<MemberId>| Dissent {
        members: Sides { source: reference.clone(), target: group.clone() },
        has_majority: 2 * reference.len() > values.len(),
    };
    others.iter().map(dissent).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(values: &str) -> Vec<(Vec<MemberId>, Vec<MemberId>, bool)> {
        let dissents = dissents(&values.chars().enumerate().collect()).into_iter();
        dissents.map(|it| (it.members.source, it.members.target, it.has_majority)).collect()
    }

    #[test]
    fn a_majority_is_more_than_half() {
        assert_eq!(outcome("aaa"), []);
        assert_eq!(outcome("baa"), [(vec![1, 2], vec![0], true)]);
        assert_eq!(outcome("ab"), [(vec![0], vec![1], false)]);
        assert_eq!(outcome("abbc"), [(vec![1, 2], vec![0], false), (vec![1, 2], vec![3], false)]);
    }
}
