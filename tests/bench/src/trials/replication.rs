//! Three brokers of each kind, three replicas, and two of them in sync for every write.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::traffic::{Side, write_lines};
use crate::Options;
use crate::brokers::clients::{kcat, output, tool};
use crate::brokers::{Kafka, Process, Weir};
use crate::report::{Against, Report, Unit};

const NODES: usize = 3;

pub fn run(options: &Options, jars: &Path, scratch: &Path, report: &mut Report) -> Result<()> {
    let (etcd, mut weirs) = Weir::cluster(&options.weir, scratch, NODES)?;
    let (kafkas, records) = (Kafka::cluster(jars, scratch, NODES)?, options.records / 20);
    let brokers = weirs.iter_mut().map(Weir::start).chain([Ok(etcd)]).collect::<Result<_>>()?;
    let mut ours = Side { brokers, address: addresses(weirs.iter().map(|it| &it.address)), jars, records };
    let brokers = Kafka::start_all(&kafkas)?;
    let mut theirs = Side { brokers, address: addresses(kafkas.iter().map(|it| &it.address)), jars, records };

    let create = |side: &Side<'_>, name: &str, partitions: u32, config: &str| {
        let replicas = format!("--replication-factor {NODES} --config min.insync.replicas=2{config}");
        tool(
            jars,
            &side.address,
            &format!("TopicCommand --create --topic {name}{partitions} --partitions {partitions} {replicas}"),
        )
    };
    for partitions in [1, 12] {
        create(&ours, "t", partitions, "")?;
        create(&theirs, "t", partitions, "")?;
        create(&theirs, "synced", partitions, " --config flush.messages=1")?;
    }
    let lines = write_lines(scratch, records)?;
    report.repeat(options.runs, |_, report| {
        for (client, lines) in [("Java", None), ("kcat", Some(lines.as_path()))] {
            for (partitions, noun) in [(1, "partition"), (12, "partitions")] {
                let (unsynced, rate) =
                    (theirs.produce("t", partitions, lines)?.0, ours.produce("t", partitions, lines)?.0);
                for (how, theirs) in
                    [("Kafka unsynced", unsynced), ("both synced", theirs.produce("synced", partitions, lines)?.0)]
                {
                    let work = format!("Three replicas, {client}, {partitions} {noun}, {how}");
                    report.add(work, Unit::Rate, rate / 1e3, Against::Kafka(Some(theirs / 1e3)));
                }
            }
        }
        Ok(())
    })?;

    let line = scratch.join("line");
    std::fs::write(&line, "value\n")?;
    for side in [&ours, &theirs] {
        create(side, "failover", 1, "")?;
    }
    report.repeat(options.runs, |_, report| {
        let their_time = fail_over(&mut theirs, &line, |at| kafkas[at].start())?;
        let time = fail_over(&mut ours, &line, |at| weirs[at].start())?;
        report.add("From killing a leader to the next write", Unit::Seconds, time, Against::Kafka(Some(their_time)));

        Ok(())
    })
}

fn addresses<'a>(all: impl Iterator<Item = &'a String>) -> String {
    Vec::from_iter(all.cloned()).join(",")
}

/// Kills the topic's leader, times a write, and has the broker with that index `start` again.
fn fail_over(side: &mut Side<'_>, line: &Path, start: impl FnOnce(usize) -> Result<Process>) -> Result<f64> {
    let began = Instant::now();
    let leader = loop {
        let said = output(&mut kcat(&side.address, "-L -t failover1"))?;
        let (_, partition) = said.split_once("partition 0, leader ").context("no such partition")?;
        let in_sync = partition.split("isrs: ").nth(1).unwrap_or_default().split(',').count();
        if let (Some(leader), NODES) = (partition.split(',').next().and_then(|id| id.parse::<usize>().ok()), in_sync) {
            break leader - 1;
        }
        ensure!(began.elapsed() < Duration::from_mins(5), "the replicas never got in sync: {said}");
        std::thread::sleep(Duration::from_millis(500));
    };
    drop(side.brokers.remove(leader));
    let killed = Instant::now();
    // A client that meets the dead broker pauses for a second, so each is short-lived and starts with the others.
    let mut survivors = Vec::from_iter(side.address.split(','));
    survivors.remove(leader);
    let write = format!("--signal KILL 0.25 kcat -b {} -P -t failover1 -l", survivors.join(","));
    while output(Command::new("timeout").args(write.split(' ')).arg(line)).is_err() {
        ensure!(killed.elapsed() < Duration::from_mins(2), "writes never resumed");
    }
    let seconds = killed.elapsed().as_secs_f64();
    side.brokers.insert(leader, start(leader)?);
    // For leaders to have gone back where they belong.
    std::thread::sleep(Duration::from_secs(5));
    Ok(seconds)
}
