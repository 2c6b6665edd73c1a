//! The normal form of a query: a validator, a partial filter or a `$match`.
//!
//! A query is a set of clauses that must all hold, however `$and` groups them. Its normal form has
//! them sorted, and is itself a valid query that matches the same documents.

use bson::spec::ElementType;

use super::node::{Fields, Node};
use super::{expression, number, schema};
use crate::model::Value;
use crate::model::raw::OBJECT;

/// The operators that mean the same whatever stands beside them. `$near`, for one, does not.
const INDEPENDENT_OPERATORS: [&str; 20] = [
    "$all",
    "$bitsAllClear",
    "$bitsAllSet",
    "$bitsAnyClear",
    "$bitsAnySet",
    "$elemMatch",
    "$eq",
    "$exists",
    "$gt",
    "$gte",
    "$in",
    "$lt",
    "$lte",
    "$mod",
    "$ne",
    "$nin",
    "$not",
    "$regex",
    "$size",
    "$type",
];

/// `{name: {operator: operand}}`, or `{name: operand}` if there is no operator.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Clause {
    name: String,
    operator: Option<String>,
    operand: Node,
}

pub fn normalize(query: Node) -> Node {
    let Node::Object(fields) = query else { return query };
    let mut clauses = Vec::new();
    collect_clauses(fields, &mut clauses);
    clauses.sort();
    assemble(clauses)
}

fn collect_clauses(query: Fields, clauses: &mut Vec<Clause>) {
    for (name, value) in query {
        let operand = match (name.as_str(), value) {
            ("$comment", _) => continue,
            ("$and" | "$or", Node::Array(branches)) if must_all_hold(&name, &branches) => {
                for branch in branches {
                    if let Node::Object(fields) = branch {
                        collect_clauses(fields, clauses);
                    }
                }
                continue;
            }
            ("$or" | "$nor", branches) => branches.map_items(normalize).sorted_items(),
            ("$expr", value) => expression::normalize(value),
            ("$jsonSchema", value) => schema::normalize(value),
            (other, value) if other.starts_with('$') => value,
            (_, value) => match conditions(value) {
                Ok(conditions) => {
                    for (operator, operand) in conditions {
                        clauses.push(Clause {
                            name: name.clone(),
                            operator: Some(operator),
                            operand,
                        });
                    }
                    continue;
                }
                Err(unrecognised) => unrecognised,
            },
        };
        clauses.push(Clause { name, operator: None, operand });
    }
}

/// Whether it is a well-formed `$and`, or an `$or` with one branch.
fn must_all_hold(operator: &str, branches: &[Node]) -> bool {
    (branches.len() == 1 || (operator == "$and" && !branches.is_empty()))
        && branches.iter().all(|branch| matches!(branch, Node::Object(_)))
}

/// Writes sorted clauses as one query. A clause whose place is taken goes into an `$and`.
fn assemble(clauses: Vec<Clause>) -> Node {
    let (mut query, mut rest) = (Fields::new(), Vec::new());
    let mut clauses = clauses.into_iter().peekable();
    while let Some(Clause { name, operator, operand }) = clauses.next() {
        let mut same_name = std::iter::from_fn(|| clauses.next_if(|next| next.name == name));
        let value = if let Some(operator) = operator {
            let mut conditions = vec![(operator, operand)];
            for clause in &mut same_name {
                match clause.operator {
                    Some(operator) if conditions.iter().all(|(taken, _)| *taken != operator) => {
                        conditions.push((operator, clause.operand));
                    }
                    _ => rest.push(clause.into_query()),
                }
            }
            shortest(conditions)
        } else {
            rest.extend(same_name.map(Clause::into_query));
            operand
        };
        query.push((name, value));
    }
    if !rest.is_empty() {
        query.push(("$and".into(), Node::Array(rest)));
    }
    Node::Object(query)
}

impl Clause {
    fn into_query(self) -> Node {
        let value = match self.operator {
            Some(operator) => shortest(vec![(operator, self.operand)]),
            None => self.operand,
        };
        Node::field(self.name, value)
    }
}

/// Writes `{$eq: 5}` as `5`. A bare object or regular expression could mean something else.
fn shortest(mut conditions: Fields) -> Node {
    match &conditions[..] {
        [(operator, operand)]
            if operator == "$eq" && operand.kind() != OBJECT && !is_regex(operand) =>
        {
            conditions.remove(0).1
        }
        _ => Node::Object(conditions),
    }
}

/// What a query asks of one field, as operators and operands. Gives back what it cannot take apart.
fn conditions(value: Node) -> Result<Fields, Node> {
    match &value {
        Node::Leaf(_) if is_regex(&value) => Ok(vec![("$regex".into(), sort_flags(value))]),
        Node::Leaf(leaf) if leaf.kind == OBJECT => Err(value),
        _ if starts_with_operator(&value) => operators(value),
        _ => Ok(vec![("$eq".into(), number::all_by_value(value))]),
    }
}

fn starts_with_operator(value: &Node) -> bool {
    value.fields().first().is_some_and(|(name, _)| name.starts_with('$'))
}

/// The sorted fields of an object such as `{$lt: 9, $gt: 5}`, unless it has an unknown operator.
fn operators(object: Node) -> Result<Fields, Node> {
    let regex = regex_of(&object);
    let is_known = |(name, _): &(String, Node)| {
        INDEPENDENT_OPERATORS.contains(&name.as_str()) || (name == "$options" && regex.is_some())
    };
    let fields = match object {
        Node::Object(fields) if fields.iter().all(is_known) => fields,
        other => return Err(other),
    };
    let mut normal = Fields::new();
    for (operator, value) in fields {
        let value = match (operator.as_str(), &regex) {
            ("$options", _) => continue,
            ("$regex", Some(regex)) => regex.clone(),
            _ => operand(&operator, value),
        };
        normal.push((operator, value));
    }
    normal.sort();
    Ok(normal)
}

fn operand(operator: &str, value: Node) -> Node {
    match operator {
        "$in" | "$nin" | "$all" => value.map_items(list_item).into_set(),
        "$mod" => value.map_items(number::divisor),
        "$exists" => Node::of(number::is_true(&value)),
        "$type" => type_name(value).map_items(type_name).into_set().unwrap_single(),
        "$not" if is_regex(&value) => Node::field("$regex", sort_flags(value)),
        "$not" => operators(value).map_or_else(|same| same, Node::Object),
        "$elemMatch" => element_match(value),
        _ => number::all_by_value(value),
    }
}

fn list_item(item: Node) -> Node {
    sort_flags(number::all_by_value(item))
}

/// `$elemMatch` takes either a query on an element's fields, or operators on the element itself.
fn element_match(value: Node) -> Node {
    let is_clause = |(name, _): &(String, Node)| {
        !name.starts_with('$') || matches!(name.as_str(), "$and" | "$or" | "$nor")
    };
    if value.fields().iter().all(is_clause) {
        return normalize(value);
    }
    operators(value).map_or_else(|same| same, Node::Object)
}

/// `$type` takes a type's number or its name.
fn type_name(value: Node) -> Node {
    let value = number::by_value(value);
    let code = number::whole(&value).filter(|code| value == number::integer(*code));
    let kind = code.and_then(|code| i8::try_from(code).ok()).map(i8::cast_unsigned);
    kind.and_then(bsonhash::type_name).map_or(value, Node::of)
}

fn is_regex(node: &Node) -> bool {
    node.kind() == ElementType::RegularExpression as u8
}

/// The one regular expression that an object's `$regex` and `$options` stand for.
fn regex_of(object: &Node) -> Option<Node> {
    let count = |name: &str| object.fields().iter().filter(|field| field.0 == name).count();
    if count("$regex") != 1 || count("$options") > 1 {
        return None;
    }
    let given = object.get("$regex")?;
    let (pattern, own_flags) = regex_parts(given).or_else(|| Some((string_bytes(given)?, &[])))?;
    match object.get("$options") {
        None => Some(regex(pattern, own_flags)),
        Some(flags) if own_flags.is_empty() => Some(regex(pattern, string_bytes(flags)?)),
        Some(_) => None,
    }
}

/// Drivers sort the flags of a regular expression. Anything else stays as it is.
fn sort_flags(node: Node) -> Node {
    regex_parts(&node).map(|(pattern, flags)| regex(pattern, flags)).unwrap_or(node)
}

fn regex(pattern: &[u8], flags: &[u8]) -> Node {
    let mut flags = flags.to_vec();
    flags.sort_unstable();
    let bytes = [pattern, &[0], &flags, &[0]].concat();
    Node::Leaf(Value { kind: ElementType::RegularExpression as u8, bytes })
}

/// A regular expression's pattern and flags.
fn regex_parts(node: &Node) -> Option<(&[u8], &[u8])> {
    let mut parts = node.leaf().filter(|_| is_regex(node))?.bytes.split(|byte| *byte == 0);
    parts.next().zip(parts.next())
}

/// The bytes of a string that has no NUL in it.
fn string_bytes(node: &Node) -> Option<&[u8]> {
    let string = node.leaf().filter(|value| value.is(ElementType::String))?;
    let [_, _, _, _, text @ .., 0] = &string.bytes[..] else { return None };
    Some(text).filter(|text| !text.contains(&0))
}

#[cfg(test)]
mod tests {
    use super::super::testing::{check_groups, node};
    use super::*;

    #[test]
    fn a_number_counts_by_its_value() {
        check_groups(
            normalize,
            &[
                &["{a: {$gt: 5}}", "{a: {$gt: 5.0}}", "{a: {$gt: {$numberDecimal: '5.0'}}}"],
                &["{a: {$gt: 5.5}}"],
                &["{a: {$gte: 5}}"],
                &["{a: {$gt: '5'}}"],
                &["{a: 9007199254740992}", "{a: 9007199254740992.0}"],
                &["{a: 9007199254740993}"],
                &["{a: {b: [1]}}", "{a: {$eq: {b: [1.0]}}}"],
                &["{a: {$mod: [4, 1]}}", "{a: {$mod: [4.0, 1.0]}}"],
                &["{a: {$mod: [1, 4]}}"],
                &["{a: {$mod: [5.5, 1]}}"],
                &["{a: {$mod: [{$numberDecimal: '5.5'}, 1]}}"],
                &["{a: {$size: 2}}", "{a: {$size: 2.0}}"],
            ],
        );
    }

    #[test]
    fn the_order_and_grouping_of_clauses_do_not_count() {
        check_groups(
            normalize,
            &[
                &[
                    "{a: 1, b: 2}",
                    "{b: 2, a: {$eq: 1}}",
                    "{$and: [{b: 2}, {$or: [{a: 1}]}], $comment: 'c'}",
                ],
                &["{a: 2, b: 1}"],
                &["{$or: [{a: 1}, {b: 2}]}", "{$or: [{b: 2.0}, {a: 1}]}"],
                &["{$nor: [{a: 1}, {b: 2}]}", "{$nor: [{b: 2}, {a: 1}]}"],
                &["{$nor: [{a: 1}]}"],
                &["{a: 1}"],
                &[
                    "{a: {$gt: 1, $lt: 5}}",
                    "{a: {$lt: 5, $gt: 1}}",
                    "{$and: [{a: {$lt: 5}}, {a: {$gt: 1}}]}",
                ],
                &["{$and: [{a: 1}, {a: 2}]}", "{a: 2, $and: [{a: 1}]}"],
                &["{$and: [{$or: [{a: 1}, {b: 2}]}, {$or: [{c: 1}, {d: 2}]}]}"],
                &["{$or: [{a: 1}, {b: 2}, {c: 1}, {d: 2}]}"],
            ],
        );
    }

    #[test]
    fn order_counts_in_a_value_that_is_compared() {
        check_groups(
            normalize,
            &[
                &["{a: {x: 1, y: 2}}"],
                &["{a: {y: 2, x: 1}}"],
                &["{a.x: 1, a.y: 2}"],
                &["{a: [1, 2]}"],
                &["{a: [2, 1]}"],
                &["{a: {$in: [1, 2]}}", "{a: {$in: [2.0, 1, 2]}}"],
                &["{a: {$in: [[2, 1]]}}"],
                &["{a: {$in: [[1, 2]]}}"],
                &["{a: {$nin: [1, 2]}}", "{a: {$nin: [2, 1]}}"],
                &["{a: {$all: [1, 2]}}", "{a: {$all: [2, 1]}}"],
                &["{a: {$ref: 'c', $id: 1}}"],
                &["{a: {$id: 1, $ref: 'c'}}"],
                &["{a: {$eq: {$gt: 1}}}"],
                &["{a: {$gt: 1}}"],
            ],
        );
    }

    #[test]
    fn an_operator_may_be_spelled_in_any_way() {
        let regex = "{$regularExpression: {pattern: 'x', options: 'im'}}";
        let with = |query: &str| query.replace("REGEX", regex);
        check_groups(
            normalize,
            &[
                &["{a: {$exists: true}}", "{a: {$exists: 1.0}}"],
                &["{a: {$exists: false}}", "{a: {$exists: 0}}", "{a: {$exists: null}}"],
                &["{a: {$type: 'int'}}", "{a: {$type: 16.0}}", "{a: {$type: [16, 'int']}}"],
                &["{a: {$type: ['int', 'minKey']}}", "{a: {$type: [-1, 16]}}"],
                &["{a: {$type: 'double'}}", "{a: {$type: 1}}"],
                &[
                    &with("{a: REGEX}"),
                    &with("{a: {$regex: REGEX}}"),
                    "{a: {$options: 'mi', $regex: 'x'}}",
                ],
                &[&with("{a: {$eq: REGEX}}")],
                &["{a: {$regex: 'x'}}", "{a: {$regex: 'x', $options: ''}}"],
                &["{a: 'x'}"],
                &[&with("{a: {$not: REGEX}}"), "{a: {$not: {$regex: 'x', $options: 'im'}}}"],
                &["{a: {$not: {$gt: 1, $lt: 5}}}", "{a: {$not: {$lt: 5.0, $gt: 1}}}"],
                &["{$and: [{a: {$not: {$gt: 1}}}, {a: {$not: {$lt: 5}}}]}"],
                &["{a: {$elemMatch: {$gt: 1, $lt: 5}}}", "{a: {$elemMatch: {$lt: 5.0, $gt: 1}}}"],
                &["{$and: [{a: {$elemMatch: {$gt: 1}}}, {a: {$elemMatch: {$lt: 5}}}]}"],
                &[
                    "{a: {$elemMatch: {x: 1, y: 2}}}",
                    "{a: {$elemMatch: {$and: [{y: 2}, {x: 1.0}]}}}",
                ],
            ],
        );
    }

    #[test]
    fn no_clause_is_lost_and_no_name_repeats() {
        let query = "{$and: [{a: {$gt: 2}}, {a: {$gt: 1, $lt: 9}}, {b: {$new: 1.0}}, {b: 3}]}";
        let normal = "{a: {$gt: 1, $lt: 9}, b: {$new: 1.0}, $and: [{a: {$gt: 2}}, {b: 3}]}";
        assert_eq!(normalize(node(query)), node(normal));
    }

    #[test]
    fn any_grouping_of_the_same_clauses_has_one_normal_form() {
        let clauses = [
            "{a: 1}",
            "{a: 2}",
            "{a: {$gt: 1}}",
            "{a: {$gt: 3}}",
            "{a: {$new: 1}}",
            "{b: {x: 1}}",
            "{$or: [{a: 1}, {b: 1}]}",
            "{$or: [{a: 2}, {b: 1}]}",
            "{$expr: '$a'}",
            "{$expr: '$b'}",
        ]
        .map(node);
        let mut random = fastrand::Rng::with_seed(2);
        let mut grouped = |mut parts: Vec<Node>| {
            while parts.len() > 1 {
                random.shuffle(&mut parts);
                let group = parts.split_off(random.usize(..parts.len() - 1));
                parts.push(Node::field("$and", Node::Array(group)));
            }
            normalize(parts.remove(0))
        };
        let mut seen = std::collections::BTreeSet::new();
        for subset in 1..1 << clauses.len() {
            let is_chosen = |position: &usize| subset >> position & 1 == 1;
            let chosen =
                Vec::from_iter((0..clauses.len()).filter(is_chosen).map(|it| clauses[it].clone()));
            let normal = grouped(chosen.clone());
            assert_eq!(grouped(chosen), normal);
            assert_eq!(normalize(normal.clone()), normal);
            assert!(seen.insert(normal));
        }
    }
}
