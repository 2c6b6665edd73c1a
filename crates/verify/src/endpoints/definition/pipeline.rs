//! The normal form of a view's pipeline. Stages keep their order, and an unknown one its bytes.

use super::node::Node;
use super::{expression, number, query};

pub fn normalize(pipeline: Node) -> Node {
    pipeline.map_items(|one| one.map_fields(stage))
}

fn stage(name: &str, body: Node) -> Node {
    match name {
        "$match" => query::normalize(body),
        "$limit" | "$sample" | "$skip" | "$sort" => number::all_by_value(body),
        "$project" => projection(body),
        "$addFields" | "$group" | "$redact" | "$replaceRoot" | "$replaceWith" | "$set" => {
            expression::normalize(body)
        }
        "$facet" => body.map_fields(|_, pipeline| normalize(pipeline)),
        "$graphLookup" | "$lookup" | "$unionWith" => body.map_fields(join_argument).sorted_fields(),
        "$unset" => body.into_set().unwrap_single(),
        "$unwind" if body.text().is_some() => Node::field("path", body),
        "$unwind" => {
            let is_default =
                |name: &str, value: &Node| name == "preserveNullAndEmptyArrays" && value.is(false);
            body.filter_map_fields(|name, value| (!is_default(name, &value)).then_some(value))
                .sorted_fields()
        }
        _ => body,
    }
}

fn join_argument(name: &str, value: Node) -> Node {
    match name {
        "pipeline" => normalize(value),
        "restrictSearchWithMatch" => query::normalize(value),
        "maxDepth" => number::by_value(value),
        _ => value,
    }
}

/// A number in a projection only includes or excludes a field. Included fields come out in the
/// document's order, and computed ones in the projection's.
fn projection(node: Node) -> Node {
    if number::approximate(&node).is_some() {
        return Node::of(number::is_true(&node));
    }
    if node.fields().first().is_none_or(|(name, _)| name.starts_with('$')) {
        return expression::normalize(node);
    }
    let node = node.map_fields(|_, field| projection(field));
    let has_only_flags = node.fields().iter().all(|(_, field)| field.is(true) || field.is(false));
    if has_only_flags { node.sorted_fields() } else { node }
}

#[cfg(test)]
mod tests {
    use super::super::testing::check_groups;
    use super::*;

    #[test]
    fn what_reaches_the_output_counts() {
        check_groups(
            normalize,
            &[
                &[
                    "[{$match: {a: 1, b: 2}}, {$limit: 5}]",
                    "[{$match: {b: 2, a: 1.0}}, {$limit: 5.0}]",
                ],
                &["[{$limit: 5}, {$match: {a: 1, b: 2}}]"],
                &["[{$sort: {a: 1, b: -1}}]", "[{$sort: {a: 1.0, b: -1.0}}]"],
                &["[{$sort: {b: -1, a: 1}}]"],
                &[
                    "[{$project: {a: 1, b: 1, _id: 0}}]",
                    "[{$project: {_id: false, b: 1.0, a: true}}]",
                ],
                &["[{$project: {a: 1, b: 1}}]"],
                &["[{$project: {a: {b: 1}}}]", "[{$project: {a: {b: 1.0}}}]"],
                &["[{$project: {a: '$x', b: '$y'}}]"],
                &["[{$project: {b: '$y', a: '$x'}}]"],
                &["[{$project: {a: {$literal: 1}}}]"],
                &["[{$project: {a: {$literal: 1.0}}}]"],
                &["[{$project: {a: [1]}}]"],
                &["[{$project: {a: [1.0]}}]"],
                &["[{$set: {a: 1}}]"],
                &["[{$set: {a: 1.0}}]"],
                &["[{$set: {a: {$gt: ['$b', 1]}}}]", "[{$set: {a: {$gt: ['$b', 1.0]}}}]"],
                &["[{$group: {_id: null, n: {$sum: 1}}}]"],
                &["[{$group: {_id: null, n: {$sum: 1.0}}}]"],
                &["[{$unset: ['a', 'b']}]", "[{$unset: ['b', 'a']}]"],
                &[
                    "[{$unwind: '$a'}]",
                    "[{$unwind: {preserveNullAndEmptyArrays: false, path: '$a'}}]",
                ],
                &["[{$unwind: {preserveNullAndEmptyArrays: true, path: '$a'}}]"],
                &[
                    "[{$lookup: {from: 'c', as: 'x', pipeline: [{$skip: 1}]}}]",
                    "[{$lookup: {pipeline: [{$skip: 1.0}], as: 'x', from: 'c'}}]",
                ],
                &["[{$lookup: {from: 'x', as: 'c', pipeline: [{$skip: 1}]}}]"],
                &["[{$facet: {a: [{$skip: 1}], b: []}}]", "[{$facet: {a: [{$skip: 1.0}], b: []}}]"],
                &["[{$facet: {b: [], a: [{$skip: 1}]}}]"],
                &["[{$new: 1}]"],
                &["[{$new: 1.0}]"],
            ],
        );
    }
}
