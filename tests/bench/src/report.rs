//! Gathers each row's samples, and shows their medians, spread and ratios as a table or a chart.

use std::fmt;
use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

/// What a sample is measured in.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Seconds,
    Millis,
    /// For each record.
    Micros,
    Megabytes,
    /// Thousands of records a second, and the only one of which more is better.
    Rate,
    Percent,
}

/// What weir is measured against.
#[derive(Clone, Copy)]
pub enum Against {
    /// Kafka's sample from the same run, if Kafka is there.
    Kafka(Option<f64>),
    /// Another sample from the same run, and what that is.
    Other(&'static str, f64),
    Nothing,
}

struct Row {
    work: String,
    unit: Unit,

    other: Option<&'static str>,
    theirs: Vec<f64>,
    ours: Vec<f64>,
}

#[derive(Default)]
pub struct Report {
    rows: Vec<Row>,
    is_warming: bool,
}

impl Report {
    /// Calls `run` with each run's number. The samples of the first are dropped.
    pub fn repeat(&mut self, runs: u32, mut run: impl FnMut(u32, &mut Self) -> Result<()>) -> Result<()> {
        (0..=runs).try_for_each(|number| {
            self.is_warming = number == 0;
            run(number, self)
        })
    }

    pub fn add(&mut self, work: impl Into<String>, unit: Unit, ours: f64, against: Against) {
        let (work, (other, theirs)) = match against {
            Against::Kafka(sample) => (work.into(), (None, sample)),
            Against::Other(what, sample) => (work.into(), (Some(what), Some(sample))),
            Against::Nothing => (work.into(), (None, None)),
        };
        if self.is_warming {
            return;
        }
        let at = self.rows.iter().position(|row| row.work == work).unwrap_or_else(|| {
            self.rows.push(Row { work, unit, other, theirs: Vec::new(), ours: Vec::new() });
            self.rows.len() - 1
        });
        self.rows[at].ours.push(ours);
        self.rows[at].theirs.extend(theirs);
    }

    /// Bars of the ratios against Kafka, on a scale of logarithms.
    pub fn draw(&self, path: &Path) -> Result<()> {
        const LEFT: i32 = 400;
        let rows = self.rows.iter().filter(|row| row.other.is_none());
        let rows: Vec<(&Row, f64)> = rows.filter_map(|row| Some((row, row.ratio()?))).collect();
        let (height, font) = (50 + 22 * rows.len() as i32, ("sans-serif", 15).into_font());
        let x = |ratio: f64| LEFT + (160.0 * (ratio.clamp(0.3, 500.0) / 0.3).log10()) as i32;
        let page = SVGBackend::new(path, (1000, height as u32)).into_drawing_area();
        page.fill(&WHITE)?;
        for ratio in [1.0, 3.0, 10.0, 30.0, 100.0] {
            page.draw(&PathElement::new([(x(ratio), 28), (x(ratio), height - 10)], BLACK.mix(0.2)))?;
            page.draw(&Text::new(format!("{ratio}×"), (x(ratio) - 8, 10), font.clone()))?;
        }
        page.draw(&Text::new("Times better than Kafka", (10, 10), font.clone()))?;
        for ((row, ratio), top) in rows.into_iter().zip((34..).step_by(22)) {
            let colour = if ratio >= 1.0 { RGBColor(0, 114, 178) } else { RGBColor(230, 159, 0) };
            page.draw(&Text::new(row.work.replace('`', ""), (10, top + 2), font.clone()))?;
            page.draw(&Rectangle::new([(x(1.0), top), (x(ratio), top + 15)], colour.filled()))?;

            page.draw(&Text::new(format!("{}×", rounded(ratio)), (x(ratio.max(1.0)) + 6, top + 2), font.clone()))?;
        }
        Ok(page.present()?)
    }
}

impl Row {
    /// How many times better weir's median is.
    fn ratio(&self) -> Option<f64> {
        let (theirs, ours) = (spread(&self.theirs)?[1], spread(&self.ours)?[1]);
        Some(if self.unit == Unit::Rate { ours / theirs } else { theirs / ours }).filter(|ratio| ratio.is_finite())
    }

    fn cell(&self, samples: &[f64]) -> String {
        let unit = ["s", "ms", "µs", "MB", "k/s", "%"][self.unit as usize];
        match spread(samples).map(|figures| figures.map(rounded)) {
            None => "–".into(),
            Some([least, median, most]) if least == most => format!("{median} {unit}"),
            Some([least, median, most]) => format!("{median} {unit} ({least}–{most})"),
        }
    }
}

/// The least, the median and the most.
fn spread(samples: &[f64]) -> Option<[f64; 3]> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    Some([*sorted.first()?, (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0, *sorted.last()?])
}

fn rounded(number: f64) -> String {
    format!("{number:.*}", [0.1, 10.0, 100.0].iter().filter(|&&bound| number < bound).count())
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "| Work | weir | Kafka, or as named | Times better |\n|---|---|---|---|")?;
        for row in &self.rows {
            let ratio = row.ratio().map_or("–".into(), |ratio| format!("{}×", rounded(ratio)));

            let (theirs, other) = (row.cell(&row.theirs), row.other.map(|it| format!(", {it}")).unwrap_or_default());
            write!(f, "\n| {} | {} | {theirs}{other} | {ratio} |", row.work, row.cell(&row.ours))?;
        }
        Ok(())
    }
}
