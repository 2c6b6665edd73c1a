//! The normal form of an aggregation expression, in a `$expr` or in a view.
//!
//! A number's type can reach the result here, as in `{$add: ["$n", 1.0]}`, so it is kept unless the
//! number is only compared. Arguments keep their order, since `$and` may rely on it to avoid an
//! error, and so do the fields of an object that the expression builds.

use super::node::Node;
use super::number;

/// The operators whose arguments go by name, in any order.
const NAMED_ARGUMENTS: [&str; 25] = [
    "$cond",
    "$convert",
    "$dateAdd",
    "$dateDiff",
    "$dateFromParts",
    "$dateFromString",
    "$dateSubtract",
    "$dateToParts",
    "$dateToString",
    "$dateTrunc",
    "$filter",
    "$getField",
    "$let",
    "$ltrim",
    "$map",
    "$reduce",
    "$regexFind",
    "$regexFindAll",
    "$regexMatch",
    "$replaceAll",
    "$replaceOne",
    "$rtrim",
    "$sortArray",
    "$trim",
    "$zip",
];

pub fn normalize(expression: Node) -> Node {
    if let Node::Array(_) = expression {
        return expression.map_items(normalize);
    }
    expression.map_fields(|name, operand| match name {
        "$const" | "$literal" => operand,
        "$cmp" | "$eq" | "$gt" | "$gte" | "$in" | "$lt" | "$lte" | "$ne" => compared(operand),
        "$switch" => normalize(operand).map_fields(switch_argument).sorted_fields(),
        _ if NAMED_ARGUMENTS.contains(&name) => normalize(operand).sorted_fields(),
        _ => normalize(operand),
    })
}

/// The branches of a `$switch` are tried in order, and each has named arguments of its own.
fn switch_argument(name: &str, value: Node) -> Node {
    if name == "branches" { value.map_items(Node::sorted_fields) } else { value }
}

/// An expression whose result is only compared with another.
fn compared(expression: Node) -> Node {
    match expression {
        Node::Leaf(_) => number::by_value(expression),
        Node::Array(_) => expression.map_items(compared),
        Node::Object(_) => normalize(expression),
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::check_groups;
    use super::*;

    #[test]
    fn a_number_s_type_counts_unless_it_is_only_compared() {
        check_groups(
            normalize,
            &[
                &["{$and: [{$gt: ['$a', 5]}]}", "{$and: [{$gt: ['$a', 5.0]}]}"],
                &["{$and: [{$gt: [5, '$a']}]}"],
                &["{$in: ['$a', [1, 2]]}", "{$in: ['$a', [1.0, 2]]}"],
                &["{$eq: [{$type: 5}, 'int']}"],
                &["{$eq: [{$type: 5.0}, 'int']}"],
                &["{$gt: [{$add: ['$a', 1]}, 5]}"],
                &["{$gt: [{$add: ['$a', 1.0]}, 5]}"],
                &["{$literal: {$gt: [1, 2]}}"],
                &["{$literal: {$gt: [1, 2.0]}}"],
            ],
        );
    }

    #[test]
    fn only_named_arguments_have_no_order() {
        check_groups(
            normalize,
            &[
                &["{$cond: {if: '$a', then: 1, else: 2}}", "{$cond: {else: 2, then: 1, if: '$a'}}"],
                &["{$cond: {if: '$a', then: 2, else: 1}}"],
                &["{$cond: {if: '$a', then: 1.0, else: 2}}"],
                &[
                    "{$switch: {branches: [{case: 1, then: 1}, {case: 2, then: 2}], default: 0}}",
                    "{$switch: {default: 0, branches: [{then: 1, case: 1}, {case: 2, then: 2}]}}",
                ],
                &["{$switch: {branches: [{case: 2, then: 2}, {case: 1, then: 1}], default: 0}}"],
                &["{$objectToArray: {a: 1, b: 2}}"],
                &["{$objectToArray: {b: 2, a: 1}}"],
                &["{$and: ['$a', '$b']}"],
                &["{$and: ['$b', '$a']}"],
            ],
        );
    }
}
