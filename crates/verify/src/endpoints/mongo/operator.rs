//! The expressions that make a server hash as [`Rules`] does, and the proof that it did.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use bson::spec::ElementType;
use bson::{Bson, Document, doc, rawdoc};
use bsonhash::FieldOrder;

use super::connection::number;
use crate::endpoint::Digest;
use crate::model::{Rules, Value, raw};

/// A server's answer is not what the client computes.
#[derive(Debug, thiserror::Error)]
#[error("the server's $bsonHash gave a wrong answer")]
pub struct WrongAnswer;

/// The rules, as a server applies them.
pub struct Operator {
    /// Without the ignored fields, which a stage of their own removes.
    hashing: Rules,
    ignored_fields: Vec<String>,
    /// The fields that say when a document expires, and the names that results give them.
    pub expiry_aliases: BTreeMap<String, String>,
}

impl Operator {
    /// Fails with the reason if a server cannot be trusted to apply these rules.
    pub fn new(rules: &Rules) -> Result<Self, String> {
        let ignored_fields = rules.ignored_fields();
        // Along a dotted path `$unset` renumbers array keys, and mixes up fields that share a name.
        if let Some(path) = ignored_fields.iter().find(|it| it.contains('.') || it.starts_with('$'))
        {
            return Err(format!("a server cannot remove {path} and leave the rest as it is"));
        }
        let dating = rules.expiry.field_names().map_err(|error| error.to_string())?;
        if let Some(name) = ignored_fields.iter().find(|name| dating.contains(name)) {
            return Err(format!("{name} is ignored, but says when a document expires"));
        }
        let mut hashing = Rules::default();
        hashing.field_order = rules.field_order;
        let aliases = dating.into_iter().zip((0..).map(|number| format!("e{number}")));
        Ok(Self { hashing, ignored_fields, expiry_aliases: aliases.collect() })
    }

    /// The stage that removes the ignored fields, if there are any.
    pub fn strip(&self) -> Option<Document> {
        (!self.ignored_fields.is_empty()).then(|| doc! { "$unset": &self.ignored_fields })
    }

    /// [`Rules::hash`] of the document in a variable such as `$$ROOT`.
    pub fn hash(&self, variable: &str) -> Document {
        call("$bsonHash", variable, self.hashing.field_order)
    }

    /// [`Rules::term`] of the document in a variable.
    pub fn term(&self, variable: &str) -> Document {
        let input = match self.hashing.field_order {
            FieldOrder::Exact => Bson::from(variable),
            FieldOrder::Ignore => {
                doc! { "k": format!("{variable}._id"), "h": self.hash(variable) }.into()
            }
        };
        call("$bsonHashTerm", input, FieldOrder::Exact)
    }

    /// The stages that turn documents into one result with that `_id`, or none if there are none.
    /// [`Self::proof_stage`] must follow them.
    pub fn digest_stages(&self, id: impl Into<Bson>) -> impl Iterator<Item = Document> {
        let sum = self.term("$$ROOT");
        let totals = doc! { "_id": id.into(), "count": { "$sum": 1 }, "sum": { "$sum": sum } };
        self.strip().into_iter().chain([doc! { "$group": totals }])
    }

    /// The stage that adds the known answer to each result. Each query can go to another member, so
    /// each has the member prove itself.
    pub fn proof_stage(&self) -> Result<Document> {
        Ok(doc! { "$addFields": { "known": self.known_answer_query()? } })
    }

    /// The digest in a result of those stages, if the known answer beside it is right.
    pub fn read_digest(&self, result: &[u8]) -> Result<Digest> {
        self.check(result)?;
        let count = number(result, "count")?.context(WrongAnswer)?;
        Ok(Digest { count, sum: read_sum(raw::field(result, "sum")?)? })
    }

    /// An expression for [`Self::check`]. It depends on its input, so that it is computed where
    /// the data is, and not once by a router's optimiser.
    pub fn known_answer_query(&self) -> Result<Document> {
        let sample = Document::try_from(known_document())?;
        Ok(doc! { "$let": {
            "vars": { "sample": { "$ifNull": ["$absent", { "$literal": sample }] } },
            "in": { "hash": self.hash("$$sample"), "term": self.term("$$sample") },
        } })
    }

    /// Checks the answer to [`Self::known_answer_query`] in a result's `known` field.
    pub fn check(&self, result: &[u8]) -> Result<()> {
        let answer =
            raw::field(result, "known")?.filter(Value::is_nested).context(WrongAnswer)?.bytes;
        let sample = known_document();
        ensure!(
            read_hash(raw::field(answer, "hash")?)? == self.hashing.hash(sample.as_bytes())?,
            WrongAnswer
        );
        let term = self.hashing.term(sample.as_bytes())?;
        ensure!(read_sum(raw::field(answer, "term")?)? == term.into(), WrongAnswer);
        Ok(())
    }
}

fn call(operator: &str, input: impl Into<Bson>, field_order: FieldOrder) -> Document {
    doc! { operator: {
        "input": input.into(),
        "algorithm": Rules::ALGORITHM.name().to_string_lossy().as_ref(),
        "fieldOrder": field_order.name().to_string_lossy().as_ref(),
    } }
}

/// Nested, out of order, and long enough for the vector kernels.
pub fn known_document() -> bson::RawDocumentBuf {
    rawdoc! { "_id": { "b": 1, "a": 2_i64 }, "z": [-0.0, null], "text": "bsonhash ".repeat(61) }
}

/// What `$bsonHash` returns. Any other type is refused.
pub fn read_hash(value: Option<Value<&[u8]>>) -> Result<u64> {
    match value.filter(|it| it.is(ElementType::Binary)).map(|it| it.bytes) {
        Some([8, 0, 0, 0, 0, hash @ ..]) => Ok(u64::from_le_bytes(hash.try_into()?)),
        _ => Err(WrongAnswer.into()),
    }
}

/// A sum of what `$bsonHashTerm` returns: a decimal that is a whole number and was never rounded.
pub fn read_sum(value: Option<Value<&[u8]>>) -> Result<u128> {
    const COEFFICIENT_BITS: u32 = 113;
    const POSITIVE_WITH_EXPONENT_ZERO: u128 = 6176;
    let value = value.filter(|it| it.is(ElementType::Decimal128)).context(WrongAnswer)?;
    let bits = u128::from_le_bytes(value.bytes.try_into()?);
    ensure!(bits >> COEFFICIENT_BITS == POSITIVE_WITH_EXPONENT_ZERO, WrongAnswer);
    Ok(bits & ((1 << COEFFICIENT_BITS) - 1))
}

#[cfg(test)]
mod tests {
    use bson::Decimal128;

    use super::*;

    fn decimal(text: &str) -> Value {
        Value::of(text.parse::<Decimal128>().unwrap())
    }

    #[test]
    fn only_a_whole_decimal_is_a_sum() {
        let large = "9".repeat(34);
        assert_eq!(read_sum(Some(decimal(&large).borrowed())).unwrap().to_string(), large);
        for wrong in ["-1", "1.0", "1E+1", "NaN"]
            .map(decimal)
            .into_iter()
            .chain([Value::of(0), Value::of(1.0)])
        {
            assert!(read_sum(Some(wrong.borrowed())).unwrap_err().is::<WrongAnswer>(), "{wrong}");
        }
    }

    #[test]
    fn an_answer_of_the_right_types_must_still_be_right() {
        let (rules, sample) = (Rules::default(), known_document());
        let (hash, term) =
            (rules.hash(sample.as_bytes()).unwrap(), rules.term(sample.as_bytes()).unwrap());
        let check = |hash: u64, term: u64| {
            let hash = bson::Binary { subtype: 0.into(), bytes: hash.to_le_bytes().into() };
            let answer =
                raw::object([("hash", Value::of(hash)), ("term", decimal(&term.to_string()))]);
            Operator::new(&rules).unwrap().check(&raw::object([("known", answer)]).bytes)
        };
        check(hash, term).unwrap();
        assert!(check(hash ^ 1, term).unwrap_err().is::<WrongAnswer>());
        assert!(check(hash, term ^ 1).unwrap_err().is::<WrongAnswer>());
    }
}
