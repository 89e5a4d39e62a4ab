//! Kafka's own command-line tools, and Kafka Streams.

use serde_json::{Value, json};

use super::{Running, java, tool};
use crate::cluster::Cluster;
use crate::harness::{Broker, EAGER, MANUAL, eventually};
use crate::kafka::transactor::Transactor;
use crate::kafka::wire::{Wire, batch};

/// Runs a tool against `broker`, and expects `wanted` in its output, in which runs of blanks count as one.
#[track_caller]
fn expect(broker: &Broker, command: &str, input: &str, wanted: &str) {
    let (program, arguments) = command.split_once(' ').unwrap();
    let output = tool(&format!("{program} --bootstrap-server {} {arguments}", broker.kafka), input);
    assert!(!output.err.contains("ERROR"), "{}", output.err);
    let output = output.ok();
    assert!(output.split_whitespace().collect::<Vec<_>>().join(" ").contains(wanted), "{command}: {output}");
}

#[test]
#[ignore = "needs the Java peers"]
fn java_tools_manage_topics_and_settings() {
    let broker = Broker::for_kafka("[policies.p]\nkey = 'value.id'");
    let expect = |command, wanted| expect(&broker, command, "", wanted);
    expect("TopicCommand --create --topic t --partitions 2 --config cleanup.policy=compact", "Created topic t");
    expect("TopicCommand --alter --topic t --partitions 3", "");
    expect("ConfigCommand --alter --topic t --add-config weir.policy=p,segment.ms=9000", "Completed updating");
    expect("ConfigCommand --alter --topic t --delete-config segment.ms", "Completed updating");
    expect(
        "TopicCommand --describe",
        "PartitionCount: 3 ReplicationFactor: 1 Configs: cleanup.policy=compact,weir.policy=p Topic: t Partition: 0 Leader: 1",
    );
    expect("ConfigCommand --describe --topic t", "weir.policy=p sensitive=false");
    expect("ConfigCommand --describe --broker 1 --all", "num.partitions=1 ");
    expect("LogDirsCommand --describe", r#""partition":"t-2""#);
    expect("TopicCommand --delete --topic t", "");
    assert_eq!(broker.get("/topics"), json!({"topics": []}));
}

/// Makes a topic of 100 records, and has `kafka-configs.sh` set `retention.ms=1`. Returns the records.
pub fn lose_all_to_kafka_configs(broker: &Broker) -> Vec<Value> {
    broker.create("t", json!({"segment.bytes": 1024}));
    (0..10).for_each(|_| broker.produce_keys("t", "abcdefghij"));
    let before = broker.read("t");
    expect(broker, "ConfigCommand --alter --topic t --add-config retention.ms=1", "", "Completed updating");
    eventually("retention has taken all", || broker.state("t")["log_start_offset"] == 100);
    before
}

pub fn write_one_and_undo(broker: &Broker, before: &[Value]) {
    broker.produce_keys("t", "z");
    assert!(broker.weir("undo t", "").ok().contains("restored retention.ms = its default"));
    let after = broker.read("t");
    assert_eq!((&after[..100], after.len()), (before, 101));
}

#[test]
#[ignore = "needs the Java peers"]
fn java_tools_set_a_retention_that_is_undone() {
    let broker = Broker::for_kafka(EAGER);
    write_one_and_undo(&broker, &lose_all_to_kafka_configs(&broker));
    expect(&broker, "consumer.ConsoleConsumer --topic t --from-beginning --max-messages 101", "", &"v ".repeat(100));
}

#[test]
#[ignore = "needs the Java peers"]
fn java_tools_produce_consume_and_manage_groups() {
    let broker = Broker::for_kafka("");
    expect(&broker, "ConsoleProducer --topic t", "one\ntwo\nthree\n", "");
    let expect = |command, wanted| expect(&broker, command, "", wanted);
    expect("consumer.ConsoleConsumer --topic t --group g --from-beginning --max-messages 2", "one two");
    let groups = |arguments, wanted| {
        self::expect(&broker, &format!("consumer.group.ConsumerGroupCommand {arguments}"), "", wanted)
    };
    groups("--list --state", "g Empty");
    groups("--describe --group g", "g t 0 2 3 1 ");
    groups("--reset-offsets --group g --topic t --to-offset 1 --execute", "g t 0 1");
    assert_eq!(broker.get("/groups/g")["lag"], 2);
    groups("--delete-offsets --group g --topic t", "Successful");
    groups("--delete --group g", "successful");
    assert_eq!(broker.get("/groups"), json!({"groups": []}));

    expect(
        "ProducerPerformance --topic perf --num-records 20000 --record-size 100 --throughput -1",
        "20000 records sent",
    );
    expect("ConsumerPerformance --topic perf --num-records 20000", ", 20000, ");
}

#[test]
#[ignore = "needs the Java peers"]
fn java_streams_restores_its_counts_from_a_changelog_that_weir_compacted() {
    let mut broker = Broker::for_kafka(&format!("{MANUAL}[topics.words]"));
    let count = |broker: &Broker, state: &str| {
        Running::start(java(&format!("Count {} words {}", broker.kafka, broker.path(state).display())))
    };
    broker.produce("words", (0..1000).map(|n| json!({"value": format!("word{}", n % 10)})));
    let mut first = count(&broker, "first");
    eventually("it has counted", || first.said("word9 ").contains(&"100".into()));
    eventually("it has purged what it repartitioned", || {
        broker.state("count-counts-repartition")["log_start_offset"] == 1000
    });
    first.finish();

    broker.clean("count-counts-changelog");
    assert_eq!(broker.offsets("count-counts-changelog"), Vec::from_iter(990..1000));
    broker.restart();
    broker.produce("words", [json!({"value": "word3"})]);
    let second = count(&broker, "second");
    eventually("it counts on", || !second.said("word").is_empty());
    assert_eq!((second.said("restored "), second.said("word")), (vec!["10".into()], vec!["3 101".into()]));
}

#[test]
#[ignore = "needs the Java peers"]
fn java_tools_describe_and_end_an_open_transaction() {
    let broker = Broker::for_kafka("[topics.t]");
    let mut wire = Wire::to(&broker.kafka);
    let mut producer = Transactor::new(&mut wire, "tx", false);
    producer.send(&mut wire, "t", batch("ab"));
    let expect = |command: &str, wanted: &str| expect(&broker, &format!("TransactionsCommand {command}"), "", wanted);
    let id = producer.producer.id;
    expect("list", &format!("tx 1 {id} Ongoing"));
    expect("describe --transactional-id tx", &format!("1 tx {id} 0 Ongoing 600000"));
    expect("describe-producers --topic t --partition 0", &format!("{id} 0 -1 1 "));
    expect("forceTerminateTransaction --transactionalId tx", "");
    assert_eq!((producer.end(&mut wire, true), &broker.state("t")["last_stable_offset"]), (90, &json!(3)));
}

#[test]
#[ignore = "needs etcd and Java"]
fn etcd_java_tools_move_replicas_and_elect_leaders() {
    let cluster = Cluster::with("[topics.t]\nreplication_factor = 2");
    cluster.any().produce_keys("t", "abc");
    let first = cluster.leader("t");
    let target = [(first + 1) % 3 + 1, first % 3 + 1];
    let plan = cluster[1].path("plan.json");
    std::fs::write(
        &plan,
        json!({"version": 1, "partitions": [{"topic": "t", "partition": 0, "replicas": target}]}).to_string(),
    )
    .unwrap();
    let reassign = |what: &str, wanted: &str| {
        expect(&cluster[2], &format!("reassign.ReassignPartitionsCommand {what}"), "", wanted);
    };
    reassign(&format!("--execute --reassignment-json-file {}", plan.display()), "Successfully started");
    eventually("the replicas have moved", || cluster.any().state("t")["replicas"] == json!(target));
    reassign(&format!("--verify --reassignment-json-file {}", plan.display()), "t-0 is completed");
    reassign("--list", "No partition reassignments found");
    expect(&cluster[2], "LeaderElectionCommand --election-type preferred --topic t --partition 0", "", "t-0");
    assert_eq!((cluster.leader("t"), cluster.any().offsets("t")), (target[0], vec![0, 1, 2]));
}
