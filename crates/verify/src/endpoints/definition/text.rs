//! The normal form of a text index's own options: all spelled out, as a server stores them.

use super::node::{Node, Settings};
use super::number;

/// The options that mean nothing to any other kind of index.
pub const OPTIONS: [&str; 4] =
    ["default_language", "language_override", "textIndexVersion", "weights"];

/// The short names that a server accepts for languages.
const LANGUAGES: [(&str, &str); 15] = [
    ("da", "danish"),
    ("de", "german"),
    ("en", "english"),
    ("es", "spanish"),
    ("fi", "finnish"),
    ("fr", "french"),
    ("hu", "hungarian"),
    ("it", "italian"),
    ("nb", "norwegian"),
    ("nl", "dutch"),
    ("pt", "portuguese"),
    ("ro", "romanian"),
    ("ru", "russian"),
    ("sv", "swedish"),
    ("tr", "turkish"),
];

/// The version stays, since each one folds case and diacritics in its own way.
pub fn normalize(index: &mut Settings) {
    let version = index.remove("textIndexVersion").map_or(Node::of(3), number::to_whole);
    let language = index.remove("default_language").unwrap_or(Node::of("english"));
    // Version 1 reads a language's name by other rules.
    let language = if version.is(1) { language } else { full_name(language) };
    index.insert("textIndexVersion".into(), version);
    index.insert("default_language".into(), language);
    index.entry("language_override".into()).or_insert(Node::of("language"));
    if let Some(weights) = index.remove("weights") {
        let weights = if weights.is("$**") { Node::field("$**", Node::of(1)) } else { weights };
        let weights = weights.map_fields(|_, weight| number::to_whole(weight)).sorted_fields();
        index.insert("weights".into(), weights);
    }
}

fn full_name(language: Node) -> Node {
    let Some(name) = language.text().map(|name| name.to_ascii_lowercase()) else { return language };
    let known = LANGUAGES.iter().find(|(short, _)| *short == name);
    Node::of(known.map_or(name.as_str(), |(_, full)| full))
}
