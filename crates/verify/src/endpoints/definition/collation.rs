//! The normal form of a collation: every setting spelled out, as a server stores it.

use super::node::Node;
use super::number;

/// The languages that have a locale whose defaults, in some version of ICU, are not the usual ones.
const OWN_DEFAULTS: [&str; 29] = [
    "as", "bn", "bo", "da", "el", "fa", "fr_CA", "gu", "he", "hi", "ig", "ja", "km", "kn", "kok",
    "mr", "mt", "my", "or", "pa", "ps", "se", "si", "ta", "te", "th", "vi", "wo", "yo",
];

/// Gives `None` for the simple collation, which compares bytes and is the same as having none.
pub fn normalize(collation: Node) -> Option<Node> {
    let locale = collation.get("locale").and_then(Node::text);
    if collation.is_empty() || locale.as_deref() == Some("simple") {
        return None;
    }
    // The version of a collation's rules comes with the server, and no user can choose it.
    let mut collation = collation
        .filter_map_fields(|name, value| (name != "version").then(|| number::by_value(value)));
    if locale.is_some_and(|locale| has_usual_defaults(&locale)) {
        for name in ["backwards", "caseLevel", "normalization", "numericOrdering"] {
            collation.set_default(name, Node::of(false));
        }
        collation.set_default("alternate", Node::of("non-ignorable"));
        collation.set_default("caseFirst", Node::of("off"));
        collation.set_default("maxVariable", Node::of("punct"));
        collation.set_default("strength", Node::of(3));
    }
    Some(collation.sorted_fields())
}

/// A variant, such as `de@collation=search`, can have its own defaults too.
fn has_usual_defaults(locale: &str) -> bool {
    let language = locale.split('_').next().unwrap_or(locale);
    !locale.contains('@') && !OWN_DEFAULTS.contains(&locale) && !OWN_DEFAULTS.contains(&language)
}

#[cfg(test)]
mod tests {
    use super::super::testing::{check_groups, node};
    use super::*;

    #[test]
    fn a_default_is_assumed_only_where_it_is_known() {
        let spelled_out = "{locale: 'fr', caseLevel: false, caseFirst: 'off', strength: 3.0, \
            numericOrdering: false, alternate: 'non-ignorable', maxVariable: 'punct', \
            normalization: false, backwards: false, version: '57.1'}";
        check_groups(
            |collation| normalize(collation).unwrap_or(node("{}")),
            &[
                &["{}", "null", "{locale: 'simple'}"],
                &["{locale: 'fr'}", spelled_out, &spelled_out.replace("57.1", "75.1")],
                &["{locale: 'fr', strength: 2}"],
                &["{locale: 'fr', backwards: true}"],
                &["{locale: 'fr_CA'}"],
                &[&spelled_out.replace("'fr'", "'fr_CA'")],
                &["{locale: 'fr@collation=search'}"],
                &[&spelled_out.replace("'fr'", "'fr@collation=search'")],
            ],
        );
    }
}
