//! Just enough of Bazel's language to find a rule's argument, whatever the layout and comments.

/// A word, a string with its quotes, or one other character.
#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub text: &'a [u8],
    /// Its offset in the file.
    pub start: usize,
    /// How many brackets enclose it. A bracket does not enclose itself.
    depth: usize,
}

impl Token<'_> {
    pub fn is(&self, text: &str) -> bool {
        self.text == text.as_bytes()
    }

    pub fn is_string(&self, value: &str) -> bool {
        matches!(self.text, [b'"' | b'\'', inner @ .., _] if inner == value.as_bytes())
    }
}

pub fn tokens(source: &[u8]) -> Vec<Token<'_>> {
    let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let mut tokens = Vec::new();
    let (mut start, mut depth) = (0, 0_usize);
    while let rest @ [first, ..] = &source[start..] {
        let len = match first {
            b'#' => rest.iter().take_while(|&&byte| byte != b'\n').count(),
            b'"' | b'\'' => string_len(rest),
            _ => rest.iter().take_while(|byte| is_in_word(byte)).count().max(1),
        };
        depth = depth.saturating_sub(b")]}".contains(first).into());
        if *first != b'#' && !first.is_ascii_whitespace() {
            tokens.push(Token { text: &rest[..len], start, depth });
        }
        depth += usize::from(b"([{".contains(first));
        start += len;
    }
    tokens
}

/// The length of the string that opens `source`. One that is never closed takes all the rest.
fn string_len(source: &[u8]) -> usize {
    let quotes = &source[..if source.starts_with(&[source[0]; 3]) { 3 } else { 1 }];
    let mut at = quotes.len();
    while at < source.len() {
        if source[at..].starts_with(quotes) {
            return at + quotes.len();
        }
        at += if source[at] == b'\\' { 2 } else { 1 };
    }
    source.len()
}

/// The arguments of the one top-level call that has `name = "<name>"`.
pub fn rule<'t, 'a>(tokens: &'t [Token<'a>], name: &str) -> Option<&'t [Token<'a>]> {
    let mut calls = tokens.split(|token| token.depth == 0).filter(
        |arguments| matches!(argument(arguments, "name"), Some([value]) if value.is_string(name)),
    );
    calls.next().filter(|_| calls.next().is_none())
}

/// The value of a rule's keyword argument. Never empty.
pub fn argument<'t, 'a>(rule: &'t [Token<'a>], keyword: &str) -> Option<&'t [Token<'a>]> {
    rule.split(|token| token.depth == 1 && token.is(",")).find_map(|argument| match argument {
        [word, equals, _, ..] if word.is(keyword) && equals.is("=") => Some(&argument[2..]),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deps_of_target(source: &str) -> Option<String> {
        let tokens = tokens(source.as_bytes());
        let value = argument(rule(&tokens, "target")?, "deps")?;
        Some(value.iter().map(|token| str::from_utf8(token.text).unwrap()).collect())
    }

    #[test]
    fn finds_an_argument_in_any_order_and_layout() {
        for source in [
            r#"lib(name = "target", deps = ["a"])"#,
            "lib(\r\n\tdeps=[\"a\"],\r\n\tname='target',\r\n)",
            "lib(name = \"other\", deps = [])\nlib(name = \"target\", deps = # why\n [\"a\"])",
        ] {
            assert_eq!(deps_of_target(source).as_deref(), Some(r#"["a"]"#), "{source}");
        }
    }

    #[test]
    fn is_not_misled_by_comments_strings_or_nesting() {
        let source = r#"
            """Like lib(name = "target", deps = [1]), isn't it?"""
            # lib(name = "target", deps = [2]) isn't built
            outer(inner(name = "target", deps = [3]))
            lib(name = "target" + "_test", deps = [4])
            lib(name = "target", note = "\") #", more = f(x, deps = [5]), cc_deps = [6], deps = [7])
        "#;
        assert_eq!(deps_of_target(source).as_deref(), Some("[7]"));
    }

    #[test]
    fn finds_nothing_where_the_place_is_missing_or_in_doubt() {
        let twice = r#"lib(name = "target", deps = []) lib(name = "target", deps = [])"#;
        for source in ["", ")))\"\\", r#"lib(name = "target")"#, r#"lib(name = "target", deps ="#] {
            assert_eq!(deps_of_target(source), None, "{source}");
        }
        assert_eq!(deps_of_target(twice), None);
    }
}
