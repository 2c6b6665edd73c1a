//! Finds what in a document decides how it must be written or compared.

use bson::spec::ElementType;
use bsonhash::elements;
use bsonhash_verify::model::Value;
use bsonhash_verify::model::raw::ARRAY;

/// What some documents have between them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    /// How deep objects and arrays are nested. A document of plain fields has 1.
    pub depth: usize,
    pub has_dollar_name: bool,
    pub has_dollar_name_at_top: bool,
    /// Whether an object has a name that is repeated, empty or dotted, or an array has other keys than
    /// "0", "1" and so on.
    pub has_odd_name: bool,
    /// Whether a top-level field is a timestamp of zero, which a server fills in with the time.
    pub has_empty_timestamp: bool,
    /// Whether a number equals one of the same type and other bytes: 0.0 and -0.0, or the decimals
    /// 1.0 and 1.00.
    pub has_ambiguous_number: bool,
}

impl Traits {
    pub fn of<'a>(documents: impl IntoIterator<Item = &'a Vec<u8>>) -> Self {
        let mut traits = Self::default();
        documents.into_iter().for_each(|document| traits.visit(document, false, 1));
        traits
    }

    fn visit(&mut self, object: &[u8], is_array: bool, depth: usize) {
        self.depth = self.depth.max(depth);
        // A dump can nest deeper than any server does, and a server refuses such a document.
        if depth > bsonhash::MAX_DEPTH {
            return;
        }
        let mut names = Vec::new();
        for (index, field) in elements(object).into_iter().flatten().flatten().enumerate() {
            let (value, is_at_top) = (Value::from(field), depth == 1);
            if field.name.starts_with(b"$") {
                self.has_dollar_name = true;
                self.has_dollar_name_at_top |= is_at_top;
            }
            if is_array {
                self.has_odd_name |= field.name != index.to_string().as_bytes();
            } else {
                self.has_odd_name |= field.name.is_empty() || field.name.contains(&b'.');
                names.push(field.name);
            }
            self.has_empty_timestamp |= is_at_top
                && field.name != b"_id"
                && value.is(ElementType::Timestamp)
                && value.bytes == [0; 8];
            self.has_ambiguous_number |= value.is(ElementType::Decimal128)
                || (value.is(ElementType::Double)
                    && matches!(value.bytes, [0, 0, 0, 0, 0, 0, 0, 0 | 0x80]));
            if value.is_nested() {
                self.visit(value.bytes, value.kind == ARRAY, depth + 1);
            }
        }
        names.sort_unstable();
        self.has_odd_name |= names.windows(2).any(|pair| pair[0] == pair[1]);
    }
}
