//! The two sides of a comparison.

use std::ops::{Index, IndexMut};
use std::{fmt, panic, thread};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// One side of a comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    /// Where the data came from.
    Source,
    /// Where it was copied to.
    Target,
}

impl Side {
    /// The source, then the target.
    pub const BOTH: [Self; 2] = [Self::Source, Self::Target];

    /// The opposite side.
    pub fn other(self) -> Self {
        match self {
            Self::Source => Self::Target,
            Self::Target => Self::Source,
        }
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Source => "source",
            Self::Target => "target",
        })
    }
}

/// A value for each side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sides<T> {
    /// The source's.
    pub source: T,
    /// The target's.
    pub target: T,
}

impl<T> Sides<T> {
    /// Makes the source's value, then the target's.
    pub fn new(mut make: impl FnMut(Side) -> T) -> Self {
        Self { source: make(Side::Source), target: make(Side::Target) }
    }

    /// Turns each side's value into another.
    pub fn map<U>(self, mut change: impl FnMut(Side, T) -> U) -> Sides<U> {
        Sides {
            source: change(Side::Source, self.source),
            target: change(Side::Target, self.target),
        }
    }

    /// Makes both values at the same time.
    pub fn at_once(make: impl Fn(Side) -> T + Sync) -> Self
    where
        T: Send,
    {
        thread::scope(|scope| {
            let target = scope.spawn(|| make(Side::Target));
            let source = make(Side::Source);
            Self { source, target: target.join().unwrap_or_else(|it| panic::resume_unwind(it)) }
        })
    }
}

impl<T> Sides<Result<T>> {
    /// Both values, or an error that names its side.
    pub fn transpose(self) -> Result<Sides<T>> {
        Ok(Sides {
            source: self.source.context(Side::Source)?,
            target: self.target.context(Side::Target)?,
        })
    }
}

impl<T> Index<Side> for Sides<T> {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        match side {
            Side::Source => &self.source,
            Side::Target => &self.target,
        }
    }
}

impl<T> IndexMut<Side> for Sides<T> {
    fn index_mut(&mut self, side: Side) -> &mut T {
        match side {
            Side::Source => &mut self.source,
            Side::Target => &mut self.target,
        }
    }
}
