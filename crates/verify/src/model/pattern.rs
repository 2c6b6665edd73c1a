//! Patterns of namespaces, and renames between them.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use regex_lite::Regex;

use crate::model::Namespace;

/// A name in which `*` stands for any text, and `\*` for a star.
#[derive(Clone, Debug)]
pub(crate) struct Glob {
    /// The text around the wildcards.
    literals: Vec<String>,
    regex: Regex,
}

impl Glob {
    fn parse(text: &str) -> Result<Self> {
        // No name holds a NUL, so one can stand in for an escaped star.
        Self::around(text.replace("\\*", "\0").split('*').map(|it| it.replace('\0', "*")).collect())
    }

    fn around(literals: Vec<String>) -> Result<Self> {
        let escaped: Vec<_> = literals.iter().map(|it| regex_lite::escape(it)).collect();
        Ok(Self { regex: Regex::new(&format!("(?s)^{}$", escaped.join("(.*)")))?, literals })
    }

    pub fn matches(&self, name: &str) -> bool {
        self.literal().map_or_else(|| self.regex.is_match(name), |literal| literal == name)
    }

    /// The one name that it matches, if it has no wildcard.
    pub fn literal(&self) -> Option<&str> {
        (self.literals.len() == 1).then(|| self.literals[0].as_str())
    }

    pub fn matches_all(&self) -> bool {
        self.literals.len() > 1 && self.literals.iter().all(String::is_empty)
    }

    /// Puts what the wildcards match in `name` into the wildcards of `to`.
    pub fn rewrite(&self, name: &str, to: &Self) -> Option<String> {
        let captures = self.regex.captures(name)?;
        let captured = captures.iter().skip(1).flatten().map(|it| it.as_str()).chain([""]);
        Some(to.literals.iter().zip(captured).flat_map(|(text, part)| [text, part]).collect())
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escaped: Vec<_> = self.literals.iter().map(|it| it.replace('*', "\\*")).collect();
        f.write_str(&escaped.join("*"))
    }
}

/// `database.collection`, with `*` as a wildcard in either name.
#[derive(Clone, Debug)]
pub struct Pattern {
    pub(crate) database: Glob,
    pub(crate) collection: Glob,
}

impl Pattern {
    pub(crate) fn whole_database(name: &str) -> Result<Self> {
        Ok(Self { database: Glob::around(vec![name.into()])?, collection: Glob::parse("*")? })
    }

    pub(crate) fn matches(&self, namespace: &Namespace) -> bool {
        self.database.matches(&namespace.database) && self.collection.matches(&namespace.collection)
    }

    /// What `namespace` becomes under `to`, if it matches.
    pub(crate) fn rewrite(&self, namespace: &Namespace, to: &Self) -> Option<Namespace> {
        Some(Namespace {
            database: self.database.rewrite(&namespace.database, &to.database)?,
            collection: self.collection.rewrite(&namespace.collection, &to.collection)?,
        })
    }
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (database, collection) = if text == "*" { "*.*" } else { text }
            .split_once('.')
            .filter(|(database, collection)| !database.is_empty() && !collection.is_empty())
            .context("expected DATABASE.COLLECTION; for a whole database, write 'DATABASE.*'")?;
        ensure!(!database.contains('/'), "a database's name cannot hold a slash");
        Ok(Self { database: Glob::parse(database)?, collection: Glob::parse(collection)? })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.collection)
    }
}

/// `FROM=TO`: what some of the source's namespaces are called on the target.
#[derive(Clone, Debug)]
pub struct Rename {
    pub(crate) from: Pattern,
    pub(crate) to: Pattern,
}

impl FromStr for Rename {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (from, to) = text.split_once('=').context("expected FROM=TO, as in 'old.*=new.*'")?;
        let (from, to): (Pattern, Pattern) = (from.parse()?, to.parse()?);
        let wildcards = |it: &Pattern| (it.database.literals.len(), it.collection.literals.len());
        ensure!(
            wildcards(&from) == wildcards(&to),
            "each * in FROM needs one in the same name in TO"
        );
        Ok(Self { from, to })
    }
}

impl fmt::Display for Rename {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} as {}", self.from, self.to)
    }
}
