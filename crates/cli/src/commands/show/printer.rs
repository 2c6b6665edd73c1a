//! Writes the lines of `show`. Each is escaped here, so that no value can drive a terminal.

use std::io::{self, BufWriter, StdoutLock, Write};
use std::ops::ControlFlow;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use anyhow::Result;
use bsonhash::{elements, type_name};
use bsonhash_verify::model::report::Change;
use bsonhash_verify::model::{Rules, Side, Sides};
use bsonhash_verify::{Fields, each_change};

use super::{excerpt, notation};
use crate::text::{self, printable};

/// The most fields that are printed of one document, without `--full`.
const MOST_FIELDS: usize = 50;
const MORE_FIELDS: &str = "and more fields; --full prints them all";

/// How a listed document or definition stands now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Different,
    Same,
    Unknown,
}

/// How many had each outcome.
#[derive(Default)]
pub struct Outcomes {
    pub different: u64,
    pub same: u64,
    pub unknown: u64,
}

pub struct Printer {
    out: BufWriter<StdoutLock<'static>>,
    is_coloured: bool,
    /// Whether nothing is cut.
    pub is_full: bool,
    rules: Rules,
    outcomes: Outcomes,
}

impl Printer {
    pub fn new(rules: Rules, is_full: bool) -> Self {
        Self {
            out: BufWriter::new(io::stdout().lock()),
            is_coloured: AutoStream::choice(&io::stdout()) != ColorChoice::Never,
            is_full,
            rules,
            outcomes: Outcomes::default(),
        }
    }

    /// Says which sign stands for which endpoint.
    pub fn legend(&mut self, endpoints: Sides<String>) -> Result<()> {
        for side in Side::BOTH {
            let (sign, style) = marking(side);
            self.line(style, &format!("{} {side}: {}", sign.repeat(3), endpoints[side]))?;
        }
        Ok(())
    }

    /// Begins the part for one document or definition, and counts it.
    pub fn heading(&mut self, subject: &str, finding: &str, outcome: Outcome) -> Result<()> {
        *match outcome {
            Outcome::Different => &mut self.outcomes.different,
            Outcome::Same => &mut self.outcomes.same,
            Outcome::Unknown => &mut self.outcomes.unknown,
        } += 1;
        writeln!(self.out)?;
        self.line(Style::new().bold(), &format!("{subject} {finding}"))
    }

    /// Begins the part for something that a side cannot tell, with each such side's reason.
    pub fn unknown(&mut self, subject: &str, reasons: Sides<Option<&str>>) -> Result<()> {
        self.heading(subject, "cannot be compared", Outcome::Unknown)?;
        for side in Side::BOTH {
            if let Some(why) = reasons[side] {
                self.remark(&format!("unknown on the {side}: {why}"))?;
            }
        }
        Ok(())
    }

    pub fn remark(&mut self, text: &str) -> Result<()> {
        self.line(AnsiColor::Cyan.on_default(), &format!("  {text}"))
    }

    /// Whether two documents differ in nothing that counts.
    pub fn are_same(&self, documents: Sides<&[u8]>) -> Result<bool> {
        let mut are_same = true;
        each_change(documents, &self.rules, |_, _, _| {
            are_same = false;
            ControlFlow::Break(())
        })?;
        Ok(are_same)
    }

    /// Prints the fields in which two documents differ.
    pub fn changes(&mut self, documents: Sides<&[u8]>) -> Result<()> {
        let (rules, mut printed, mut result) = (self.rules.clone(), 0, Ok(()));
        each_change(documents, &rules, |path, change, fields| {
            printed += 1;
            let is_enough = printed > MOST_FIELDS && !self.is_full;
            result = if is_enough {
                self.remark(MORE_FIELDS)
            } else {
                self.change(path, change, fields)
            };
            if is_enough || result.is_err() {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        })?;
        result
    }

    /// Prints the fields of a document that is compared with none.
    pub fn document(&mut self, side: Side, document: &[u8]) -> Result<()> {
        let document = self.rules.strip(document)?;
        for (index, field) in elements(&document)?.enumerate() {
            if index == MOST_FIELDS && !self.is_full {
                return self.remark(MORE_FIELDS);
            }
            let (field, mut values) = (field?, Sides::default());
            values[side] = Some(field.into());
            self.values(&String::from_utf8_lossy(field.name), values)?;
        }
        Ok(())
    }

    fn change(&mut self, path: &str, change: Change, values: Fields) -> Result<()> {
        let name = self.name(path);
        let name = if name.is_empty() { "the document" } else { &name };
        match change {
            Change::ArrayKey => self.remark(&format!("{name} is stored under another array key")),
            Change::FieldOrder => {
                let orders = values.map(|_, object| object.map(notation::field_names));
                self.pair(Sides::new(|_| format!("the order of fields in {name}: ")), orders)
            }
            _ => self.values(path, values),
        }
    }

    /// Prints each side's value at a path, with the types if those differ.
    pub fn values(&mut self, path: &str, values: Fields) -> Result<()> {
        let both = values.source.zip(values.target);
        let is_retyped = both.is_some_and(|(source, target)| source.kind != target.kind);
        let name = self.name(path);
        let labels = values.map(|_, value| {
            match value.filter(|_| is_retyped).and_then(|value| type_name(value.kind)) {
                Some(kind) => format!("{name} ({kind}): ").trim_start().to_owned(),
                None if name.is_empty() => String::new(),
                None => format!("{name}: "),
            }
        });
        let mut texts = values.map(|_, value| value.map(notation::of));
        // Such as two NaNs.
        if texts.source == texts.target && values.source != values.target && !is_retyped {
            texts = values.map(|_, value| value.map(notation::with_bytes));
        }
        let hint = texts.source.as_deref().zip(texts.target.as_deref());
        let hint = hint.filter(|_| !is_retyped).and_then(|(a, b)| excerpt::lookalikes(a, b));
        self.pair(labels, texts)?;
        hint.map_or(Ok(()), |hint| self.remark(&hint))
    }

    fn pair(&mut self, labels: Sides<String>, texts: Sides<Option<String>>) -> Result<()> {
        let texts = if self.is_full { texts } else { excerpt::of(texts) };
        for side in Side::BOTH {
            if let Some(text) = &texts[side] {
                let (sign, style) = marking(side);
                self.line(style, &format!("{sign} {}{text}", labels[side]))?;
            }
        }
        Ok(())
    }

    fn name(&self, path: &str) -> String {
        notation::escaped(if self.is_full { path.into() } else { text::cut(path) }.as_bytes())
    }

    fn line(&mut self, style: Style, text: &str) -> Result<()> {
        let style = if self.is_coloured { style } else { Style::new() };
        Ok(writeln!(self.out, "{style}{}{style:#}", printable(text))?)
    }

    pub fn flush(&mut self) -> Result<()> {
        Ok(self.out.flush()?)
    }

    pub fn finish(mut self) -> Result<Outcomes> {
        writeln!(self.out)?;
        self.flush()?;
        Ok(self.outcomes)
    }
}

/// A side's sign and colour, as in `diff`.
fn marking(side: Side) -> (&'static str, Style) {
    match side {
        Side::Source => ("-", AnsiColor::Red.on_default()),
        Side::Target => ("+", AnsiColor::Green.on_default()),
    }
}
