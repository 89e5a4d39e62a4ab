//! From producer to consumer on churn, in the current view against the stored one.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fastrand::Rng;

use crate::Options;
use crate::brokers::Weir;
use crate::brokers::clients::{java, output};
use crate::report::{Against, Report, Unit};
use crate::workload::{SCRIPT, order};

/// 10,000 records a second.
const NANOS_APART: u32 = 100_000;

/// Each kind of topic, and its settings.
const KINDS: [(&str, &str); 4] = [
    ("current", "weir.policy = 'p'"),
    ("stored", "weir.policy = 'p', weir.read.view = 'stored'"),
    ("plain", "weir.read.view = 'current'"),
    ("plain-stored", "weir.read.view = 'stored'"),
];

pub fn run(options: &Options, jars: &Path, scratch: &Path, report: &mut Report) -> Result<()> {
    let stored = |sample: f64| Against::Other("the stored view", sample);
    let flood = measure(options, jars, scratch, &KINDS, options.records / 4, 0)?;
    let paced = measure(options, jars, scratch, &KINDS[..2], options.records / 100, NANOS_APART)?;
    report.repeat(options.runs, |run, report| {
        let rates = Vec::from_iter(flood[run as usize].iter().map(|figures| figures.rate / 1e3));
        report.add("Produce to consume, a script", Unit::Rate, rates[0], stored(rates[1]));
        report.add("Produce to consume, no policy", Unit::Rate, rates[2], stored(rates[3]));
        let p99s = Vec::from_iter(paced[run as usize].iter().map(|figures| figures.p99_micros / 1e3));
        report.add("p99 end to end, a script", Unit::Millis, p99s[0], stored(p99s[1]));
        Ok(())
    })
}

struct Figures {
    rate: f64,
    p99_micros: f64,
}

/// For each run, each kind's figures. One client has them all in turn, so the first run warms it.
fn measure(
    options: &Options,
    jars: &Path,
    scratch: &Path,
    kinds: &[(&str, &str)],
    records: u32,
    nanos_apart: u32,
) -> Result<Vec<Vec<Figures>>> {
    let mut settings = format!("log.cleaner.enable = false\npolicies.p = {SCRIPT}\n");
    let mut topics = Vec::new();
    for run in 0..=options.runs {
        let mut names = Vec::new();
        for (kind, own) in kinds {
            settings += &format!("topics.{kind}{run} = {{ cleanup.policy = 'compact', {own} }}\n");
            names.push(format!("{kind}{run}"));
        }
        // No kind always has the same one before it.
        if run % 2 == 1 {
            names.reverse();
        }
        topics.append(&mut names);
    }
    let mut weir = Weir::new(&options.weir, scratch, &settings)?;
    let _broker = weir.start()?;
    let lines = write_churn(scratch, records)?;
    let arguments = format!(
        "-Xmx2G -Dorg.slf4j.simpleLogger.defaultLogLevel=error Churn {} {} {nanos_apart} {}",
        weir.address,
        lines.display(),
        topics.join(" ")
    );
    let said = output(&mut java(jars, &arguments))?;
    let figures_of = |topic: String| {
        let line = said.lines().find_map(|line| line.strip_prefix(&topic)?.strip_prefix(' ')?.split_once(' '));
        let (rate, p99) = line.with_context(|| format!("no figures for {topic} in: {said}"))?;
        Ok(Figures { rate: rate.parse()?, p99_micros: p99.parse()? })
    };
    (0..=options.runs).map(|run| kinds.iter().map(|(kind, _)| figures_of(format!("{kind}{run}"))).collect()).collect()
}

fn write_churn(scratch: &Path, records: u32) -> Result<PathBuf> {
    let path = scratch.join("churn");
    let mut rng = Rng::with_seed(1);
    let orders = (0..records).map(|version| order(rng.u32(..records / 10), version));
    std::fs::write(&path, String::from_iter(orders.map(|(key, value)| format!("{key} {value}\n"))))?;
    Ok(path)
}
