//! Reads a TOML file, and has clap parse the keys of a table as arguments. Each error has its line.

use std::ffi::OsString;
use std::fs;
use std::io::Read;
use std::marker::PhantomData;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Arg, ArgAction, ArgMatches, Args, Command};
use encoding_rs_io::DecodeReaderBytesBuilder;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::passwords::holds_password;

const MOST_MEGABYTES: u64 = 4;

pub struct File {
    name: String,
    text: String,
    /// The offset of each line feed.
    line_ends: Vec<usize>,
}

impl File {
    pub fn read(path: &Path) -> Result<Self> {
        let (name, mut text) = (path.display().to_string(), String::new());
        let mut read = || {
            let mut decoder = DecodeReaderBytesBuilder::new();
            let decoded = decoder.utf8_passthru(true).strip_bom(true).build(fs::File::open(path)?);
            let size = decoded.take((MOST_MEGABYTES << 20) + 1).read_to_string(&mut text)?;
            ensure!(size as u64 <= MOST_MEGABYTES << 20, "it is larger than {MOST_MEGABYTES} MiB");
            Ok(())
        };
        read().with_context(|| format!("cannot read the config file {name}"))?;
        let text = text.replace("\r\n", "\n");
        let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
        Ok(Self { name, text, line_ends })
    }

    /// The file's name, and the line that has an offset.
    fn origin(&self, offset: usize) -> String {
        format!("{}, line {}", self.name, 1 + self.line_ends.partition_point(|end| *end < offset))
    }

    /// Its top-level table.
    pub fn parse(&self) -> Result<Table<'_>> {
        // The parser's own text for an error quotes the line, which may have a password.
        let entries = DeTable::parse(&self.text).map_err(|error| {
            let origin = error.span().map_or(self.name.clone(), |span| self.origin(span.start));
            anyhow!("{origin}: not valid TOML: {}", error.message())
        })?;
        Ok(Table { file: self, offset: 0, entries: entries.into_inner() })
    }
}

pub struct Table<'f> {
    file: &'f File,
    offset: usize,
    entries: DeTable<'f>,
}

impl Table<'_> {
    /// Where it begins.
    pub fn origin(&self) -> String {
        self.file.origin(self.offset)
    }

    /// Where it has a key.
    pub fn origin_of(&self, key: &str) -> String {
        let found = self.entries.get_key_value(key);
        self.file.origin(found.map_or(self.offset, |(key, _)| key.span().start))
    }

    /// A key whose value is `false`, if it has one.
    pub fn false_key(&self) -> Option<&str> {
        let found = self.entries.iter().find(|(_, value)| value.get_ref().as_bool() == Some(false));
        found.map(|(key, _)| &**key.get_ref())
    }

    /// Removes a key whose value is text, which no error repeats.
    pub fn take_text(&mut self, key: &str) -> Result<Option<String>> {
        let origin = self.origin_of(key);
        match self.entries.remove(key).map(Spanned::into_inner) {
            None => Ok(None),
            Some(DeValue::String(text)) if !text.is_empty() => Ok(Some(text.into())),
            Some(_) => bail!("{origin}: {key} takes a string that is not empty"),
        }
    }

    /// Removes the tables that are written as `[[key]]`.
    pub fn take_tables(&mut self, key: &str) -> Result<Vec<Self>> {
        let (file, mistake) =
            (self.file, format!("{}: begin each {key} with [[{key}]]", self.origin_of(key)));
        let table = |item: Spanned<_>| match (item.span().start, item.into_inner()) {
            (offset, DeValue::Table(entries)) => Ok(Self { file, offset, entries }),
            _ => bail!("{mistake}"),
        };
        match self.entries.remove(key).map(Spanned::into_inner) {
            None => Ok(Vec::new()),
            Some(DeValue::Array(items)) => items.into_iter().map(table).collect(),
            Some(_) => bail!("{mistake}"),
        }
    }
}

/// A key with one of its values, as a command line would have them.
pub struct Argument {
    /// What clap calls it.
    pub id: String,
    pub is_repeatable: bool,
    text: String,
    origin: String,
}

/// Makes a `T` of a table.
pub struct Parser<T> {
    command: Command,
    /// What an error says that the keys are.
    keys: &'static str,
    parsed: PhantomData<T>,
}

impl<T: Args> Parser<T> {
    pub fn new(keys: &'static str) -> Self {
        let command =
            T::augment_args(Command::new("").no_binary_name(true).disable_help_flag(true));
        Self { command, keys, parsed: PhantomData }
    }

    /// A table's keys and values, in the file's order.
    pub fn arguments(&self, table: &Table) -> Result<Vec<Argument>> {
        let mut entries = Vec::from_iter(table.entries.iter());
        entries.sort_by_key(|(key, _)| key.span().start);
        let mut arguments = Vec::new();
        for (key, value) in entries {
            let (name, origin) = (&**key.get_ref(), table.file.origin(key.span().start));
            ensure!(!holds_password(name), "{origin}: a key cannot hold a password");
            let option = self.command.get_arguments().find(|it| it.get_long() == Some(name));
            let unknown = || format!("{origin}: unknown key {name}; the keys are {}", self.keys);
            let option = option.with_context(unknown)?;
            let is_repeatable = matches!(option.get_action(), ArgAction::Append);
            let values = match value.get_ref() {
                DeValue::Array(items) if is_repeatable => &items[..],
                _ => std::slice::from_ref(value),
            };
            for value in values {
                let origin = table.file.origin(value.span().start);
                let text = spell(option, name, value.get_ref()).with_context(|| origin.clone())?;
                let id = option.get_id().to_string();
                arguments.extend(text.map(|text| Argument { id, is_repeatable, text, origin }));
            }
        }
        Ok(arguments)
    }

    pub fn matches(&mut self, command_line: &[OsString]) -> Result<ArgMatches> {
        self.command.try_get_matches_from_mut(command_line).map_err(|error| {
            // The first paragraph has the cause, and the others are about usage.
            let text = error.to_string();
            let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            anyhow!(Vec::from_iter(cause.split_whitespace()).join(" "))
        })
    }

    /// Parses a valid command line, with a file's arguments after its own options.
    pub fn parse(&mut self, arguments: &[Argument], command_line: &[OsString]) -> Result<T> {
        let options = command_line.iter().take_while(|word| *word != "--").count();
        let (options, rest) = command_line.split_at(options);
        let mut parse_first = |count: usize| {
            let added =
                Vec::from_iter(arguments[..count].iter().map(|it| OsString::from(&it.text)));
            self.matches(&[options, &added, rest].concat())
        };
        if let Ok(matches) = parse_first(arguments.len()) {
            return Ok(T::from_arg_matches(&matches)?);
        }
        // Clap does not say which argument it refused. It is the first with which parsing fails.
        let counts = Vec::from_iter(1..arguments.len());
        let valid = counts.partition_point(|count| parse_first(*count).is_ok());
        let matches = parse_first(valid + 1).with_context(|| arguments[valid].origin.clone())?;
        Ok(T::from_arg_matches(&matches)?)
    }
}

/// An option with a value, as one word of a command line. A flag that is off has none.
fn spell(option: &Arg, name: &str, value: &DeValue) -> Result<Option<String>> {
    if !option.get_action().takes_values() {
        let is_on = value.as_bool().with_context(|| format!("{name} takes true or false"))?;
        return Ok(is_on.then(|| format!("--{name}")));
    }
    let text = match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => {
            i64::from_str_radix(number.as_str(), number.radix())?.to_string()
        }
        DeValue::Datetime(time) => time.to_string(),
        DeValue::Table(_) => bail!("{name} takes no TOML table; write JSON in a string: '{{...}}'"),
        other => bail!("{name} takes no {}", other.type_str()),
    };
    ensure!(!holds_password(&text), "{name} cannot hold a password");
    Ok(Some(format!("--{name}={text}")))
}
