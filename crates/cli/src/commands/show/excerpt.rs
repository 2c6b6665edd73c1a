//! Finds where two values' texts part, and cuts long ones down to that place.

use bsonhash_verify::model::Sides;
use indicatif::HumanCount;

/// The most characters of a value that are printed.
const LONGEST: usize = 200;
/// How many of those come before the first difference, if the start has to be cut.
const CONTEXT: usize = 40;

/// How many characters two texts start with in common.
fn common_start(source: &str, target: &str) -> usize {
    source.chars().zip(target.chars()).take_while(|(a, b)| a == b).count()
}

/// The same part of each text, which holds their first difference. Each cut says how long it is.
pub fn of(texts: Sides<Option<String>>) -> Sides<Option<String>> {
    let both = texts.source.as_deref().zip(texts.target.as_deref());
    let common = both.map_or(0, |(source, target)| common_start(source, target));
    let is_long = |text: &String| text.chars().nth(LONGEST).is_some();
    let is_out_of_sight =
        common > LONGEST - CONTEXT && texts.source.iter().chain(&texts.target).any(is_long);
    let start = if is_out_of_sight { common - CONTEXT } else { 0 };
    texts.map(|_, text| text.map(|text| window(&text, start)))
}

fn window(text: &str, start: usize) -> String {
    let mut characters = text.chars().skip(start);
    let shown = String::from_iter(characters.by_ref().take(LONGEST));
    let cut = |count: usize| match count {
        0 => String::new(),
        _ => format!("[...{} more...]", HumanCount(count as u64)),
    };
    format!("{}{shown}{}", cut(start), cut(characters.count()))
}

/// Names the first characters that differ, if one is beyond ASCII. It can look just like the other,
/// as a Cyrillic letter does, or an accent that is stored apart from its letter.
pub fn lookalikes(source: &str, target: &str) -> Option<String> {
    let (source, target) = source.chars().zip(target.chars()).find(|(a, b)| a != b)?;
    let [source, target] = [source, target].map(u32::from);
    (source.max(target) > 0x7f)
        .then(|| format!("they first differ in U+{source:04X} and U+{target:04X}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_difference_is_always_in_sight() {
        for before in [0, 159, 160, 161, 199, 200, 201, 5000] {
            for after in [0, 1, 40, 5000] {
                let text =
                    |mark| Some(format!("{}{mark}{}", "é".repeat(before), "z".repeat(after)));
                let cut = of(Sides { source: text('A'), target: text('B') });
                let (source, target) = (cut.source.unwrap(), cut.target.unwrap());
                assert!(source.contains('A') && source.replace('A', "B") == target, "{source}");
                assert_eq!(source.contains("more"), before + 1 + after > LONGEST);
                assert!(source.chars().count() < LONGEST + 40);
            }
        }
    }
}
