//! Lets a test write definitions as the shell does, and say which ones mean the same.

use bson::{Bson, RawBson};
use regex_lite::Regex;

use super::node::{Node, read_settings};
use crate::model::{Value, raw};

/// Reads Extended JSON in which names need no quotes, and strings have single ones.
pub fn value(text: &str) -> Value {
    let names = Regex::new(r"([\w$.*]+):").unwrap();
    let json = names.replace_all(text, "\"$1\":").replace('\'', "\"");
    let json: serde_json::Value = serde_json::from_str(&json).expect(text);
    Value::of(RawBson::try_from(Bson::try_from(json).expect(text)).unwrap())
}

pub fn node(text: &str) -> Node {
    read_settings(&raw::object([("", value(text))]).bytes).unwrap().remove("").unwrap()
}

/// Checks that the texts of a group have one normal form, which no other group has, and that
/// normalising it again changes nothing. So each group is the others' nearest real fault.
#[track_caller]
pub fn check_groups(normalize: impl Fn(Node) -> Node, groups: &[&[&str]]) {
    let mut earlier = Vec::new();
    for group in groups {
        let normal = normalize(node(group[0]));
        let shown = normal.to_value();
        for text in *group {
            let own = normalize(node(text)).to_value();
            assert!(own == shown, "{text} gives {own}, and {} gives {shown}", group[0]);
        }
        assert!(normalize(normal).to_value() == shown, "{shown} is not stable");
        let twin = earlier.iter().find(|(_, other)| *other == shown).map(|(text, _)| *text);
        assert_eq!(twin, None, "has the normal form of {}", group[0]);
        earlier.push((group[0], shown));
    }
}

/// Properties as one object.
pub fn object(properties: crate::endpoint::Properties) -> Node {
    Node::Leaf(raw::object(properties))
}
