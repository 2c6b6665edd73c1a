//! Shows what the two sides hold under one key.

use anyhow::Result;
use bsonhash_verify::model::{Side, Sides, Value};
use bsonhash_verify::suspects::Holding;

use super::printer::{Outcome, Printer};
use crate::text::{self, counted};

pub fn show(
    printer: &mut Printer,
    collection: &str,
    key: &Value,
    holdings: Sides<Holding>,
) -> Result<()> {
    let key = if printer.is_full { key.to_string() } else { text::brief(key) };
    let subject = format!("{collection}: {key}");
    let mut copies = Sides::new(|side| match &holdings[side] {
        Holding::Documents(documents) => Vec::from_iter(documents.iter().map(Vec::as_slice)),
        Holding::Absent | Holding::Unknown(_) => Vec::new(),
    });
    let unknown = Sides::new(|side| match holdings[side] {
        Holding::Unknown(why) => Some(why),
        _ => None,
    });
    if unknown != Sides::default() {
        printer.unknown(&subject, unknown)?;
        return list(printer, &copies, true);
    }

    let counts = Sides::new(|side| copies[side].len() as u64);
    let pairs = drop_equal_pairs(printer, &mut copies)?;
    let is_same = copies.source.is_empty() && copies.target.is_empty();
    let finding = match (counts.source, counts.target) {
        (0, 0) => "is now on neither side".into(),
        (1, 1) if is_same => "is now the same".into(),
        (1, 1) => "changed".into(),
        (1, 0) => format!("is {}", text::lacked_by(Side::Target)),
        (0, 1) => format!("is {}", text::lacked_by(Side::Source)),
        (source, target) => format!(
            "is in {} on the source and {target} on the target, with {} the same",
            counted(source, "document"),
            counted(pairs, "pair")
        ),
    };
    printer.heading(
        &subject,
        &finding,
        if is_same { Outcome::Same } else { Outcome::Different },
    )?;
    match (&copies.source[..], &copies.target[..]) {
        (&[source], &[target]) => printer.changes(Sides { source, target }),
        _ => list(printer, &copies, counts.source.max(counts.target) > 1),
    }
}

/// Takes out each copy that has an equal on the other side, with that one. Returns how many pairs.
fn drop_equal_pairs(printer: &Printer, copies: &mut Sides<Vec<&[u8]>>) -> Result<u64> {
    let mut pairs = 0;
    for source in std::mem::take(&mut copies.source) {
        let mut equal = None;
        for (index, &target) in copies.target.iter().enumerate() {
            if printer.are_same(Sides { source, target })? {
                equal = Some(index);
                break;
            }
        }
        match equal {
            Some(index) => {
                copies.target.remove(index);
                pairs += 1;
            }
            None => copies.source.push(source),
        }
    }
    Ok(pairs)
}

/// Prints documents that have no one counterpart to be compared with.
fn list(printer: &mut Printer, copies: &Sides<Vec<&[u8]>>, is_labelled: bool) -> Result<()> {
    for side in Side::BOTH {
        for document in &copies[side] {
            if is_labelled {
                printer.remark(&format!("the {side} has:"))?;
            }
            printer.document(side, document)?;
        }
    }
    Ok(())
}
