//! Small transactions, one after another, with both brokers syncing each record, marker and decision.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::Options;
use crate::brokers::clients::{java, kcat, output, tool};
use crate::brokers::{Kafka, Weir};
use crate::report::{Against, Report, Unit};

const RECORDS_IN_EACH: usize = 12;
const MARKER_PATIENCE: Duration = Duration::from_secs(30);

pub fn run(options: &Options, jars: &Path, scratch: &Path, report: &mut Report) -> Result<()> {
    let kafka = Kafka::new(jars, scratch)?;
    let mut weir = Weir::new(&options.weir, scratch, "")?;
    let _running = [weir.start()?, kafka.start()?];
    let commits = options.records / 8000 + 8;
    for address in [&weir.address, &kafka.address] {
        tool(jars, address, "TopicCommand --create --topic t --partitions 4 --config flush.messages=1")?;
    }
    // Kafka makes its topic of transactions for the first one.
    commit(jars, &kafka.address, 1, 1)?;
    tool(jars, &kafka.address, "ConfigCommand --alter --topic __transaction_state --add-config flush.messages=1")?;
    report.repeat(options.runs, |_, report| {
        for (producers, noun) in [(1, "producer"), (8, "producers")] {
            let (their_rate, their_p99) = commit(jars, &kafka.address, producers, commits / producers)?;
            let (rate, p99) = commit(jars, &weir.address, producers, commits / producers)?;
            let work = format!("Commits, {producers} {noun}, both synced");
            report.add(&work, Unit::Rate, rate / 1e3, Against::Kafka(Some(their_rate / 1e3)));
            report.add(format!("{work}: p99"), Unit::Millis, p99 / 1e3, Against::Kafka(Some(their_p99 / 1e3)));
        }
        Ok(())
    })
}

/// Returns the commits a second, and their p99 in microseconds.
fn commit(jars: &Path, address: &str, producers: u32, each: u32) -> Result<(f64, f64)> {
    let committed = || output(&mut kcat(address, "-C -t t -e -f .")).map(|dots| dots.len());
    let before = committed()?;
    let arguments = format!("-Dorg.slf4j.simpleLogger.defaultLogLevel=error Commits {address} t {producers} {each}");
    let said = output(&mut java(jars, &arguments)).with_context(|| format!("cannot commit at {address}"))?;
    let expected = 2 * (producers * each) as usize * RECORDS_IN_EACH;
    // A commit is acknowledged before its markers are written.
    let started = Instant::now();
    let mut found = committed()? - before;
    while found < expected && started.elapsed() < MARKER_PATIENCE {
        found = committed()? - before;
    }
    ensure!(found == expected, "{address} has {found} more committed records, and should have {expected}");
    let (rate, p99) = said.trim().split_once(' ').context("no figures")?;
    Ok((rate.parse()?, p99.parse()?))
}
