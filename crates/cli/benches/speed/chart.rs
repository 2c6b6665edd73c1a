//! Draws the headline ratios as bars, with a tick at each target.

use anyhow::Result;
use bsonhash_testbed::figures::Target;
use svg::Document;
use svg::node::element::{Rectangle, Text};

use crate::score::Scores;

const LABELS: f64 = 500.0;
const BARS: f64 = 340.0;
const ROW: f64 = 24.0;

pub fn draw(scores: &Scores, path: &str) -> Result<()> {
    let rows: Vec<_> = scores.0.iter().filter(|score| score.is_headline).collect();
    let scale = BARS / rows.iter().map(|row| row.figure).fold(1.0, f64::max);
    let (width, height) = (LABELS + BARS + 60.0, ROW * (rows.len() + 2) as f64);
    let rectangle = |x: f64, y: f64, width: f64, height: f64, colour: &str| {
        let sized = Rectangle::new().set("width", width.round()).set("height", height);
        sized.set("x", x.round()).set("y", y).set("fill", colour)
    };
    let text =
        |x: f64, y: f64, words: String| Text::new(words).set("x", x.round()).set("y", y + 13.0);

    let mut chart = Document::new()
        .set("viewBox", (0.0, 0.0, width, height))
        .set("font-family", "sans-serif")
        .set("font-size", 13)
        .add(rectangle(0.0, 0.0, width, height, "white"))
        .add(text(LABELS, 6.0, "Times as fast; a tick marks the target".into()));
    for (index, row) in rows.iter().enumerate() {
        let (y, length) = (ROW * (index as f64 + 1.5), row.figure * scale);
        let target = if let Target::AtLeast(target) = row.target { target * scale } else { 0.0 };
        chart = chart
            .add(text(LABELS - 8.0, y, row.what.replace('`', "")).set("text-anchor", "end"))
            .add(rectangle(LABELS, y, length, 17.0, "#6fa8dc"))
            .add(rectangle(LABELS + target - 1.0, y - 2.0, 2.0, 21.0, "black"))
            .add(text(LABELS + length.max(target) + 6.0, y, format!("{:.1}×", row.figure)));
    }
    Ok(svg::save(path, &chart)?)
}
