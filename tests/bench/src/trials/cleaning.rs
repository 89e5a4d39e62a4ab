//! One pass over the same files. Kafka stays up and warm; weir starts afresh, without cached facts.

use std::path::Path;

use anyhow::{Result, ensure};
use weir_log::Codec;

use crate::Options;
use crate::brokers::{Cost, Kafka, Process, Weir, call, clients};
use crate::report::{Against, Report, Unit};
use crate::schemas::{AVRO, PROTOBUF};
use crate::workload::{JSON_FIELDS, Keys, SCRIPT, SCRIPTS, Workload};

pub fn run(options: &Options, scratch: &Path, report: &mut Report) -> Result<()> {
    let write = |keys: Keys, codec: Codec| Workload::write(scratch, keys, options.records, codec);
    let churn = write(Keys::Churn, Codec::None)?;
    let lz4 = write(Keys::Churn, Codec::Lz4)?;
    let follow_up = write(Keys::FollowUp, Codec::None)?;
    let scattered = write(Keys::Scattered, Codec::None)?;
    let workloads = [("churn", &churn), ("lz4", &lz4), ("follow", &follow_up), ("scattered", &scattered)];
    let kafka = options.kafka.as_ref().map(|jars| prepare(options, jars, scratch, &workloads)).transpose()?;
    let by_kafka = |workload: (&str, &Workload), run: u32| by_kafka(kafka.as_ref(), workload, run);
    let key_suffix = format!("{{ plugin = {:?} }}", options.plugin);

    report.repeat(options.runs, |run, report| {
        let seconds = |cost: Option<Cost>| Against::Kafka(cost.map(|it| it.seconds));
        let theirs = by_kafka(workloads[0], run)?;
        let ours = first_pass(options, scratch, &churn, None)?;
        report.add("Churn, built-in", Unit::Seconds, ours.seconds, seconds(theirs));
        report.add("Churn, built-in: CPU", Unit::Seconds, ours.cpu, Against::Kafka(theirs.map(|it| it.cpu)));
        report.add(
            "Bare: reading churn, and writing its survivors",
            Unit::Seconds,
            churn.bare_cost(scratch)?,
            Against::Nothing,
        );
        let plugins =
            [("a plugin that takes part of the key".into(), &*key_suffix), ("`json-fields`".into(), JSON_FIELDS)];
        for (what, policy) in
            SCRIPTS.map(|(what, script)| (format!("a script with {what}"), script)).into_iter().chain(plugins)
        {
            let ours = first_pass(options, scratch, &churn, Some(policy))?;
            report.add(format!("Churn, {what}"), Unit::Seconds, ours.seconds, seconds(theirs));
        }
        let theirs = by_kafka(workloads[1], run)?;
        let ours = first_pass(options, scratch, &lz4, None)?;
        report.add("Churn, built-in, lz4", Unit::Seconds, ours.seconds, seconds(theirs));

        for (place, workload) in [("the newest 1%", workloads[2]), ("a scattered 1%", workloads[3])] {
            let theirs = by_kafka(workload, run)?;
            for (what, policy) in [("built-in", None), ("`json-fields`", Some(JSON_FIELDS))] {
                let ours = second_pass(options, scratch, workload.1, policy)?;
                report.add(format!("Follow-up on {place}, {what}"), Unit::Seconds, ours.seconds, seconds(theirs));
                if policy.is_none() {
                    let against = Against::Kafka(theirs.map(|it| it.megabytes_written));
                    report.add(
                        format!("Follow-up on {place}: written"),
                        Unit::Megabytes,
                        ours.megabytes_written,
                        against,
                    );
                }
            }
        }
        report.add(
            "Bare: reading and writing all of that log",
            Unit::Seconds,
            scattered.bare_cost(scratch)?,
            Against::Nothing,
        );
        Ok(())
    })
}

/// Churn in Avro and in Protobuf. Kafka cleans those same files, which are smaller than the ones with JSON.
pub fn with_schemas(options: &Options, scratch: &Path, report: &mut Report) -> Result<()> {
    let write = |schema| Workload::write_in(Some(schema), scratch, Keys::Churn, options.records, Codec::None);
    let workloads = [("Avro", &write(AVRO)?), ("Protobuf", &write(PROTOBUF)?)];
    let kafka = options.kafka.as_ref().map(|jars| prepare(options, jars, scratch, &workloads)).transpose()?;
    report.repeat(options.runs, |run, report| {
        for (name, workload) in workloads {
            let theirs = by_kafka(kafka.as_ref(), (name, workload), run)?.map(|cost| cost.seconds);
            for (what, policy) in [("a script", SCRIPT), ("`json-fields`", JSON_FIELDS)] {
                let policy = policy.replacen('{', "{ value_format = 'registry',", 1);
                let ours = first_pass(options, scratch, workload, Some(&policy))?.seconds;
                report.add(format!("Churn in {name}, {what}"), Unit::Seconds, ours, Against::Kafka(theirs));
            }
        }
        Ok(())
    })
}

fn by_kafka(kafka: Option<&(Kafka, Process)>, (name, workload): (&str, &Workload), run: u32) -> Result<Option<Cost>> {
    let Some((kafka, broker)) = kafka else { return Ok(None) };
    let topic = format!("{name}{run}");
    let cost = kafka.clean(broker, &topic)?;
    workload.verify(&kafka.partition(&topic)).map(|()| Some(cost))
}

/// Starts Kafka with a copy of each workload for each run, all under `delete` until their turn.
fn prepare(
    options: &Options,
    jars: &Path,
    scratch: &Path,
    workloads: &[(&str, &Workload)],
) -> Result<(Kafka, Process)> {
    let kafka = Kafka::new(jars, scratch)?;
    let topics =
        || workloads.iter().flat_map(|&(name, it)| (0..=options.runs).map(move |run| (format!("{name}{run}"), it)));
    let broker = kafka.start()?;
    for (topic, _) in topics() {
        // To name a topic is to create it, and quicker than starting a JVM.
        while !kafka.partition(&topic).join("partition.metadata").exists() {
            clients::output(&mut clients::kcat(
                &kafka.address,
                &format!("-L -X allow.auto.create.topics=true -t {topic}"),
            ))?;
        }
    }
    broker.stop()?;
    topics().try_for_each(|(topic, workload)| workload.install_for_kafka(&kafka.partition(&topic)))?;

    // A first pass over distinct keys changes nothing but this file.
    let follow_ups = topics().filter(|(_, workload)| workload.is_follow_up());
    let cleaned = Vec::from_iter(follow_ups.map(|(topic, _)| format!("{topic} 0 {}\n", options.records)));
    std::fs::write(
        kafka.folder.join("data/cleaner-offset-checkpoint"),
        format!("0\n{}\n{}", cleaned.len(), cleaned.concat()),
    )?;
    kafka.start().map(|broker| (kafka, broker))
}

fn holding(options: &Options, scratch: &Path, workload: &Workload, policy: Option<&str>) -> Result<(Weir, Process)> {
    let mut weir = Weir::for_cleaning(&options.weir, scratch, &["t".into()], policy)?;
    workload.install_for_weir(&weir.partition("t"))?;
    let broker = weir.start()?;
    workload.schema.iter().try_for_each(|schema| schema.register(&weir.url))?;
    Ok((weir, broker))
}

pub fn first_pass(options: &Options, scratch: &Path, workload: &Workload, policy: Option<&str>) -> Result<Cost> {
    let (weir, broker) = holding(options, scratch, workload, policy)?;
    timed_pass(&weir, broker, workload, policy)
}

fn second_pass(options: &Options, scratch: &Path, workload: &Workload, policy: Option<&str>) -> Result<Cost> {
    let (weir, broker) = holding(options, scratch, workload, policy)?;
    weir.clean(&broker, "t")?;
    call(&format!("{}/v1/topics/t/records", weir.url), Some(&workload.updates()))?;
    // What the first pass left unsynced would have been written long before.
    rustix::fs::sync();
    timed_pass(&weir, broker, workload, policy)
}

fn timed_pass(weir: &Weir, broker: Process, workload: &Workload, policy: Option<&str>) -> Result<Cost> {
    let cost = weir.clean(&broker, "t")?;
    // The policies leave the same records as Kafka's rule, so only the facts show that one was used.
    if policy.is_some() {
        let url = format!("{}/v1/topics/t/partitions/0/explain?offset={}", weir.url, workload.last_offset());
        let facts = String::from_utf8(call(&url, None)?)?;
        ensure!(!facts.contains(r#""version":null"#) || !facts.contains(r#""key":"order-"#), "no policy in: {facts}");
    }
    broker.stop().and_then(|()| workload.verify(&weir.partition("t"))).map(|()| cost)
}
