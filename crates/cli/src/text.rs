//! The wording and layout that the commands share.

use std::borrow::Cow;
use std::fmt::Debug;
use std::io::{self, Write};
use std::path::Path;

use bsonhash_verify::model::report::{Change, Difference, FieldChange, Kind};
use bsonhash_verify::model::{Namespace, Side, Value};
use indicatif::HumanCount;
use tabwriter::TabWriter;

/// Keys, names and definitions can be of any size. The diff file has them whole.
const LONGEST_VALUE: usize = 200;

/// Escapes what would let a name move the cursor, start a line or reverse the text after it.
pub fn printable(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if acts_on_terminal(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Indented JSON and a line break, with the same characters escaped as [`printable`] escapes.
pub fn json(value: &impl serde::Serialize) -> serde_json::Result<String> {
    let mut escaped = String::new();
    for character in serde_json::to_string_pretty(value)?.chars().chain(['\n']) {
        if character != '\n' && acts_on_terminal(character) {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    Ok(escaped)
}

fn acts_on_terminal(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}')
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Writes lines and then an empty one, or nothing if there are none.
pub fn paragraph(out: &mut impl Write, lines: impl IntoIterator<Item = String>) -> io::Result<()> {
    let text: String = lines.into_iter().map(|line| printable(&line) + "\n").collect();
    if text.is_empty() { Ok(()) } else { writeln!(out, "{text}") }
}

/// Writes a paragraph of aligned columns, or nothing if there are no rows.
pub fn table<const N: usize>(
    out: &mut impl Write,
    headings: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
) -> io::Result<()> {
    if rows.len() == 0 {
        return Ok(());
    }
    let mut table = TabWriter::new(out);
    writeln!(table, "{}", headings.join("\t"))?;
    for row in rows {
        writeln!(table, "{}", row.map(|cell| printable(&cell)).join("\t"))?;
    }
    writeln!(table)?;
    table.flush()
}

/// A collection's name, and its name on the target if that is another.
pub fn names(source: &Namespace, target: Option<&Namespace>) -> String {
    target.map_or_else(|| source.to_string(), |target| format!("{source} -> {target}"))
}

/// The name of a variant, as JSON has it.
pub fn state(state: impl Debug) -> String {
    format!("{state:?}").to_lowercase()
}

/// The counts that are not zero, as in "2 missing, 1 changed", or a dash.
pub fn tally(counts: &[(u64, &str)]) -> String {
    let found = counts.iter().filter(|(count, _)| *count > 0);
    let found = found.map(|(count, kind)| format!("{} {kind}", HumanCount(*count)));
    found.reduce(|a, b| format!("{a}, {b}")).unwrap_or("-".into())
}

/// A value in Extended JSON, or the start of a long one.
pub fn brief(value: &Value) -> String {
    cut(&value.to_string()).into()
}

/// A text, or the start of a long one.
pub fn cut(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(LONGEST_VALUE) {
        Some((end, _)) => format!("{}...", &text[..end]).into(),
        None => text.into(),
    }
}

/// What is said of something that this side lacks and the other has.
pub fn lacked_by(side: Side) -> &'static str {
    match side {
        Side::Source => "extra on the target",
        Side::Target => "missing from the target",
    }
}

/// Whether a property is a path within an index or an option.
pub fn is_within_definition(property: &str) -> bool {
    property.contains(": ")
}

/// A document's position, which is a long, as a plain number.
fn position(value: &Value) -> String {
    let long = value.bytes.as_slice().try_into().map(u64::from_le_bytes);
    long.map_or_else(|_| brief(value), |position| HumanCount(position).to_string())
}

pub fn difference(Difference { namespace, kind, .. }: &Difference) -> String {
    let what = match kind {
        Kind::Missing(key) => format!("{} is missing from the target", brief(&key.0)),
        Kind::Extra(key) => format!("{} is extra on the target", brief(&key.0)),
        Kind::Expired(key) => format!("{} has expired on one side", brief(&key.0)),
        Kind::Changed { key, fields } => {
            let fields = fields.iter().map(field).reduce(|a, b| format!("{a}; {b}"));
            format!(
                "{} changed{}",
                brief(&key.0),
                fields.map(|it| format!(": {it}")).unwrap_or_default()
            )
        }
        Kind::Metadata { property, values } => match (&values.source, &values.target) {
            (Some(source), Some(target)) if property == "document order" => format!(
                "the documents are in another order: counting from 1 in natural order, document {} \
                 of the source is document {} of the target",
                position(source),
                position(target)
            ),
            (Some(source), Some(target)) => format!(
                "{property} is {} on the source and {} on the target",
                brief(source),
                brief(target)
            ),
            (Some(only), None) | (None, Some(only)) if is_within_definition(property) => {
                let side = if values.source.is_some() { Side::Source } else { Side::Target };
                let (only, other) = (brief(only), side.other());
                format!(
                    "{property} is {only} on the {side}, and absent or at its default on the {other}"
                )
            }
            (Some(_), None) => format!("{property} is missing from the target"),
            (None, _) => format!("{property} is extra on the target"),
        },
    };
    format!("{namespace}: {what}")
}

/// How a field differs, without its values.
pub fn field(FieldChange { path, change, types }: &FieldChange) -> String {
    let path = cut(if path.is_empty() { "the document" } else { path });
    let (source, target) = (types.source.unwrap_or_default(), types.target.unwrap_or_default());
    match change {
        Change::Missing => format!("{path} ({source}) is missing"),
        Change::Extra => format!("{path} ({target}) is extra"),
        Change::Type => format!("{path} was {source} and is {target}"),
        Change::Value => format!("{path} ({source}) has another value"),
        Change::FieldOrder => format!("{path} has its fields in another order"),
        Change::ArrayKey => format!("{path} has another array key"),
        Change::CutShort => format!("{path} is cut short on the target"),
        Change::More => "and more".into(),
    }
}

/// The line that ends a list of differences which leaves some out.
pub fn unshown(count: u64, diff_file: Option<&Path>) -> Option<String> {
    (count > 0).then(|| match diff_file {
        Some(path) => format!("and {} more in {}", HumanCount(count), path.display()),
        None => format!("and {} more; --diff-file lists them all", HumanCount(count)),
    })
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}
