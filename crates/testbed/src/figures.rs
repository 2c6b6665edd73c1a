//! What every benchmark shares: choosing its sections, and judging its figures.

use std::{env, fmt};

use anyhow::{Result, ensure};

/// The sections that the command line names, or else all of them.
pub fn chosen<T: Copy>(sections: &[(&str, T)]) -> Result<Vec<T>> {
    let named: Vec<_> = env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let names: Vec<_> = sections.iter().map(|(name, _)| *name).collect();
    ensure!(named.iter().all(|it| names.contains(&&**it)), "the sections are {names:?}");
    let is_chosen = |name: &str| named.is_empty() || named.iter().any(|it| it == name);
    Ok(sections.iter().filter(|(name, _)| is_chosen(name)).map(|(_, section)| *section).collect())
}

/// Whether the command line has `--quick`, which asks for a trial on a tenth of the data.
pub fn is_quick() -> bool {
    env::args().any(|it| it == "--quick")
}

/// A size or a count, or a tenth of it under `--quick`.
pub fn scaled(full: u64) -> u64 {
    if is_quick() { full / 10 } else { full }
}

/// What a figure should be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    /// This or more.
    AtLeast(f64),
    /// This or less.
    AtMost(f64),
    /// Less than this.
    Under(f64),
    /// The figure is only reported.
    None,
}

impl Target {
    /// Judges a figure as the docs give it, to two decimals.
    pub fn is_missed_by(self, figure: f64) -> bool {
        let figure = (figure * 100.0).round() / 100.0;
        match self {
            Self::AtLeast(least) => figure < least,
            Self::AtMost(most) => figure > most,
            Self::Under(limit) => figure >= limit,
            Self::None => false,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtLeast(least) => write!(f, "at least {least}"),
            Self::AtMost(most) => write!(f, "at most {most}"),
            Self::Under(limit) => write!(f, "under {limit}"),
            Self::None => Ok(()),
        }
    }
}

/// Prints a figure beside its target.
pub fn show(what: &str, figure: f64, unit: &str, target: Target) {
    let verdict = if target.is_missed_by(figure) { ": MISSED" } else { "" };
    println!("{what:<76} {figure:>10.3} {unit:<5} {target}{verdict}");
}
