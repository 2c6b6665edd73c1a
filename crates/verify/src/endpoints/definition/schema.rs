//! The normal form of a `$jsonSchema`. Its keywords have no order, and nor do most of its lists.

use super::node::Node;
use super::number;

pub fn normalize(schema: Node) -> Node {
    schema.filter_map_fields(keyword).sorted_fields()
}

/// A keyword's value, or `None` at its default.
fn keyword(name: &str, value: Node) -> Option<Node> {
    Some(match name {
        "additionalItems" | "additionalProperties" if value.is(true) => return None,
        "exclusiveMaximum" | "exclusiveMinimum" | "uniqueItems" if value.is(false) => return None,

        "additionalItems" | "additionalProperties" | "not" => normalize(value),
        // A list here has a schema for each position.
        "items" => normalize(value).map_items(normalize),
        // Repeats stay, since one in `oneOf` makes its schema match nothing.
        "allOf" | "anyOf" | "oneOf" => value.map_items(normalize).sorted_items(),
        "patternProperties" | "properties" => {
            value.map_fields(|_, schema| normalize(schema)).sorted_fields()
        }
        // Each is a schema, or a list of names.
        "dependencies" => {
            value.map_fields(|_, needed| normalize(needed).into_set()).sorted_fields()
        }

        "bsonType" | "type" => value.into_set().unwrap_single(),
        "required" => value.into_set(),
        "enum" => value.map_items(enum_item).into_set(),
        "maximum" | "maxItems" | "maxLength" | "maxProperties" | "minimum" | "minItems"
        | "minLength" | "minProperties" => number::by_value(value),
        "multipleOf" => number::divisor(value),
        _ => value,
    })
}

/// Unlike a query, a schema ignores the order of fields when it compares objects.
fn enum_item(item: Node) -> Node {
    match item {
        Node::Leaf(_) => number::by_value(item),
        Node::Object(_) => item.map_fields(|_, field| enum_item(field)).sorted_fields(),
        Node::Array(_) => item.map_items(enum_item),
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::check_groups;
    use super::*;

    #[test]
    fn order_counts_only_among_an_array_s_items() {
        check_groups(
            normalize,
            &[
                &[
                    "{required: ['a', 'b'], bsonType: 'object'}",
                    "{bsonType: ['object'], required: ['b', 'a']}",
                ],
                &["{required: ['a'], bsonType: 'object'}"],
                &[
                    "{properties: {a: {minimum: 1, maximum: 2}, b: {}}}",
                    "{properties: {b: {}, a: {maximum: 2.0, minimum: 1}}}",
                ],
                &["{properties: {b: {minimum: 1, maximum: 2}, a: {}}}"],
                &[
                    "{oneOf: [{minimum: 1}, {maximum: 1}]}",
                    "{oneOf: [{maximum: 1}, {minimum: 1.0}]}",
                ],
                &["{oneOf: [{minimum: 1}, {maximum: 1}, {maximum: 1}]}"],
                &[
                    "{items: [{minimum: 1}, {maximum: 1}]}",
                    "{items: [{minimum: 1.0}, {maximum: 1}]}",
                ],
                &["{items: [{maximum: 1}, {minimum: 1}]}"],
                &["{items: {maximum: 1}}", "{items: {maximum: 1.0}}"],
                &["{items: [{maximum: 1}]}"],
                &["{enum: [1, {x: 1, y: [1, 2]}]}", "{enum: [{y: [1, 2.0], x: 1}, 1.0]}"],
                &["{enum: [1, {x: 1, y: [2, 1]}]}"],
                &[
                    "{dependencies: {a: ['b', 'c'], d: {maxProperties: 3}}}",
                    "{dependencies: {d: {maxProperties: 3.0}, a: ['c', 'b']}}",
                ],
            ],
        );
    }

    #[test]
    fn defaults_and_the_types_of_numbers_do_not_count() {
        check_groups(
            normalize,
            &[
                &[
                    "{}",
                    "{additionalProperties: true, uniqueItems: false, exclusiveMinimum: false}",
                ],
                &["{additionalProperties: false}"],
                &["{uniqueItems: true}"],
                &["{properties: {uniqueItems: {}}}"],
                &["{description: 'shown in errors'}"],
                &["{not: {multipleOf: 2}}", "{not: {multipleOf: 2.0}}"],
                &["{multipleOf: 9007199254740992}"],
                &["{multipleOf: 9007199254740992.0}"],
                &["{bsonType: 'int'}"],
                &["{bsonType: 'double'}"],
            ],
        );
    }
}
