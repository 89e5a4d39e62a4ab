//! From producer to consumer at 10,000 records a second, with both brokers syncing each write.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use weir_log::Codec;

use crate::Options;
use crate::brokers::clients::{java, tool};
use crate::brokers::{Kafka, Process, Weir, call};
use crate::report::{Against, Report, Unit};
use crate::workload::{Keys, Workload};

/// Copies of churn for each run: enough to keep the cleaner busy for as long as it lasts.
const PASSES: usize = 16;
const KAFKAS_PASSES: usize = 4;

/// With fewer records than this, a client takes longer to end than the passes do.
const MEANINGFUL: u32 = 1_000_000;

pub fn run(options: &Options, jars: &Path, scratch: &Path, report: &mut Report) -> Result<()> {
    let (kafka, churn) =
        (Kafka::new(jars, scratch)?, Workload::write(scratch, Keys::Churn, options.records, Codec::None)?);
    let broker = kafka.start()?;
    tool(jars, &kafka.address, "TopicCommand --create --topic latency --config flush.messages=1")?;
    for run in 0..=options.runs {
        tool(jars, &kafka.address, &format!("TopicCommand --create --topic churn{run} --partitions {KAFKAS_PASSES}"))?;
    }
    broker.stop()?;
    for (run, partition) in (0..=options.runs).flat_map(|run| (0..KAFKAS_PASSES).map(move |it| (run, it))) {
        churn.install_for_kafka(&kafka.folder.join(format!("data/churn{run}-{partition}")))?;
    }
    let broker = kafka.start()?;
    let (warming, timed) = (options.records / 32, options.records / 100);
    let client = |address: &str| {
        let arguments = format!(
            "-Xmn256m -Dorg.slf4j.simpleLogger.defaultLogLevel=error Latency {address} latency {warming} {timed}"
        );
        Process::start(&mut java(jars, &arguments)).and_then(|client| client.wait_for("warm").map(|_| client))
    };
    let p99 = |client: Process| Ok::<_, anyhow::Error>(client.wait_for("p99 ")?[4..].parse::<f64>()? / 1e3);

    report.repeat(options.runs, |run, report| {
        let topics = Vec::from_iter((0..PASSES).map(|number| format!("churn{number}")));
        let mut weir = Weir::for_cleaning(&options.weir, scratch, &topics, None)?;
        topics.iter().try_for_each(|topic| churn.install_for_weir(&weir.partition(topic)))?;
        let _weir = weir.start()?;
        rustix::fs::sync();
        let (theirs, ours) = (p99(client(&kafka.address)?)?, p99(client(&weir.address)?)?);
        report.add("p99 end to end, both synced", Unit::Millis, ours, Against::Kafka(Some(theirs)));

        kafka.compact(&format!("churn{run}"))?;
        broker.wait_for("Beginning cleaning of log")?;
        let their_during = std::thread::scope(|scope| {
            let during = scope.spawn(|| p99(client(&kafka.address)?));
            (0..KAFKAS_PASSES).try_for_each(|_| broker.wait_for("cleaned log churn").map(drop))?;
            ensure!(
                during.is_finished() || options.records < MEANINGFUL,
                "Kafka's passes ended before the records did"
            );
            during.join().ok().context("the client panicked")?
        })?;
        rustix::fs::sync();

        let (client, is_over) = (client(&weir.address)?, AtomicBool::new(false));
        let clean = |topic: &String| call(&format!("{}/v1/topics/{topic}/clean", weir.url), Some("")).map(drop);
        let during = std::thread::scope(|scope| {
            let passes = scope.spawn(|| topics.iter().take_while(|_| !is_over.load(Relaxed)).try_for_each(clean));
            let during = p99(client);
            let outlasted = !passes.is_finished() || options.records < MEANINGFUL;
            is_over.store(true, Relaxed);
            passes.join().ok().context("the passes panicked")??;
            ensure!(outlasted, "the passes ended before the records did");
            during
        })?;
        report.add("p99 end to end, during passes", Unit::Millis, during, Against::Kafka(Some(their_during)));
        Ok(())
    })
}
