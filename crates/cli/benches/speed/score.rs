//! Timing rivals side by side, and printing figures beside their targets.

use std::time::{Duration, Instant};

use anyhow::Result;
use bsonhash_testbed::figures::Target;

pub struct Score {
    pub what: String,
    pub figure: f64,
    pub target: Target,
    /// Whether the chart shows it.
    pub is_headline: bool,
}

impl Score {
    fn is_missed(&self) -> bool {
        self.target.is_missed_by(self.figure)
    }
}

/// The rows of a Markdown table, printed as they come.
pub struct Scores(pub Vec<Score>);

impl Scores {
    pub fn start() -> Self {
        println!("| What | Figure | Target | Detail |\n| --- | --- | --- | --- |");
        Self(Vec::new())
    }

    pub fn add(&mut self, what: String, ratio: f64, target: Target, detail: &str) -> &mut Score {
        self.add_in("×", what, ratio, target, detail)
    }

    /// Adds a figure in any unit, which is printed straight after the number.
    pub fn add_in(
        &mut self,
        unit: &str,
        what: String,
        figure: f64,
        target: Target,
        detail: &str,
    ) -> &mut Score {
        let score = Score { what, figure, target, is_headline: false };
        let wanted = match target {
            Target::AtLeast(least) => format!("{least}{unit}"),
            Target::None => String::new(),
            limit => format!("{limit}{unit}"),
        };
        let verdict = if score.is_missed() { " **missed**" } else { "" };
        println!("| {} | {figure:.2}{unit} | {wanted}{verdict} | {detail} |", score.what);
        self.0.push(score);
        self.0.last_mut().expect("it was just pushed")
    }

    pub fn missed(&self) -> usize {
        self.0.iter().filter(|score| score.is_missed()).count()
    }

    pub fn with_targets(&self) -> usize {
        self.0.iter().filter(|score| score.target != Target::None).count()
    }
}

/// Each rival's least cost in seconds. They take turns, so that they meet the same noise, and noise
/// only ever adds.
pub fn least<const N: usize>(
    rounds: usize,
    mut rivals: [&mut dyn FnMut() -> Result<Duration>; N],
) -> Result<[f64; N]> {
    let mut least = [f64::INFINITY; N];
    for _ in 0..rounds {
        for (rival, least) in rivals.iter_mut().zip(&mut least) {
            *least = least.min(rival()?.as_secs_f64());
        }
    }
    Ok(least)
}

pub fn elapsed<T>(work: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let start = Instant::now();
    std::hint::black_box(work()?);
    Ok(start.elapsed())
}

/// A size as the tables name it.
pub fn size_name(bytes: usize) -> String {
    if bytes >= 2000 && bytes.is_multiple_of(1000) {
        format!("{} KB", bytes / 1000)
    } else {
        format!("{bytes} B")
    }
}
