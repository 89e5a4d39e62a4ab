//! Each client produces, shares a group, and reads a log that is mostly holes.

use std::collections::BTreeSet;
use std::process::Command;

use kafka_protocol::messages::ConsumerGroupDescribeRequest;
use rustix::process::Signal;
use serde_json::json;
use weir_log::{Batch, Codec};

use super::{Client, Running, java, lines};
use crate::harness::{Broker, MANUAL, eventually, run};
use crate::kafka::admin::delete_records;
use crate::kafka::wire::{Wire, text};

fn stored_codecs(broker: &Broker, topic: &str) -> BTreeSet<String> {
    Batch::frames(&std::fs::read(&broker.files(topic, ".log")[0]).unwrap())
        .map(|batch| batch.codec().to_string())
        .collect()
}

fn produces_with_every_codec(produce: impl Fn(&Broker, &str, &str), codecs: &[Codec], default: &str) {
    let broker = Broker::for_kafka("");
    let codecs = Vec::from_iter(codecs.iter().map(Codec::to_string));
    for (codec, stored) in codecs.iter().map(|codec| (codec.as_str(), codec.as_str())).chain([("", default)]) {
        let topic = format!("t{codec}");
        broker.create(&topic, json!({}));
        produce(&broker, &topic, codec);
        assert_eq!(stored_codecs(&broker, &topic), [stored.into()].into());
        assert!(
            broker
                .read(&topic)
                .iter()
                .map(|record| record["key"].clone())
                .eq((0..500).map(|key| json!(key.to_string())))
        );
    }
}

fn produces(client: Client) {
    let default = if client == Client::FranzGo { "snappy" } else { "none" };
    produces_with_every_codec(
        |broker, topic, codec| client.produce(&broker.kafka, format!("{topic} {codec}").trim(), 0..500),
        client.codecs(),
        default,
    );
}

fn owns(member: &Running, partitions: usize) -> bool {
    member.said("assigned ").last() == Some(&partitions.to_string())
}

fn shares_a_group(member: impl Fn(&str) -> Command) -> [Running; 2] {
    let mut broker = Broker::for_kafka("group.consumer.heartbeat.interval.ms = 200\n[topics.t]\npartitions = 4");
    let start = || Running::start(member(&format!("group {} t g", broker.kafka)));
    let mut written = 0;
    let mut write_and_await = |broker: &Broker, members: &[&Running]| {
        broker
            .produce("t", (written..written + 100).map(|key| json!({"key": key, "value": "v", "partition": key % 4})));
        written += 100;
        let seen = || members.iter().flat_map(|member| member.said("record ")).map(|key| key.parse().unwrap());
        eventually("every record is read", || seen().collect::<BTreeSet<i32>>().len() == written as usize);
        eventually("it is all committed", || {
            broker.get("/groups/g")["offsets"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["offset"].as_i64().unwrap())
                .sum::<i64>()
                == written
        });
        assert_eq!(seen().count(), written as usize, "a record was read twice");
    };

    let mut first = start();
    write_and_await(&broker, &[&first]);
    let mut second = start();
    eventually("they share the partitions", || owns(&first, 2) && owns(&second, 2));
    let is_newer = !Wire::to(&broker.kafka)
        .call(0, ConsumerGroupDescribeRequest::default().with_group_ids(vec![text("g")]))
        .groups[0]
        .members
        .is_empty();
    assert_eq!(is_newer, format!("{:?}", member("")).contains("consumer\""));
    broker.stop(Signal::KILL);
    broker.start();
    write_and_await(&broker, &[&first, &second]);
    assert_eq!(second.said("record ").len(), 50);

    first.finish();
    eventually("the one that stays takes over", || owns(&second, 4));
    write_and_await(&broker, &[&first, &second]);
    second.finish();
    eventually("the group is empty", || broker.get("/groups/g")["state"] == "empty");
    [first, second]
}

/// A log with holes in batches, of whole batches and of segments, in each of `codecs`, that ends in a hole.
fn cleaned_log(codecs: &[Codec]) -> Broker {
    let broker = Broker::for_kafka(&format!(
        "{MANUAL}[topics.t]\ncleanup.policy = 'compact'\ndelete.retention.ms = 0\nsegment.bytes = '4KiB'"
    ));
    let mut rng = fastrand::Rng::with_seed(11);
    for round in 0..200 {
        broker.alter("t", json!({"compression.type": codecs[round % codecs.len()].to_string()}));
        let key = |at| {
            if round % 7 == 3 && at % 9 == 4 { format!("kept{round}-{at}") } else { format!("churn{}", rng.u8(..20)) }
        };
        broker
            .produce("t", Vec::from_iter((0..30).map(key).map(|key| json!({"key": key, "value": "value".repeat(9)}))));
    }
    broker.produce("t", [json!({"key": "end", "value": "v"})]);
    broker.produce("t", (0..20).map(|key| json!({"key": format!("churn{key}"), "value": null})));
    broker.clean("t");
    broker.clean("t");
    assert_eq!((broker.offsets("t").len(), &broker.state("t")["high_watermark"]), (88, &json!(6021)));
    broker
}

fn reads_a_cleaned_log(codecs: &[Codec], reader: impl Fn(&str) -> Command) {
    let broker = cleaned_log(codecs);
    let mut reader = Running::start(reader(&broker.kafka));
    reader.finish();
    let expected: Vec<String> =
        broker.read("t").iter().map(|it| format!("{} {}", it["offset"], it["key"].as_str().unwrap())).collect();
    eventually("it prints every record once", || {
        reader.said("").iter().filter(|line| line.starts_with(char::is_numeric)).eq(&expected)
    });
}

macro_rules! each_client {
    ($($name:ident: $client:expr,)*) => {$(
        mod $name {
            use super::*;

            #[test]
            #[ignore = "needs its peer"]
            fn produces_at_its_defaults_and_with_every_codec() {
                produces($client);
            }

            #[test]
            #[ignore = "needs its peer"]
            fn consumes_in_a_group_through_rebalances_and_a_restart() {
                shares_a_group(|arguments| $client.command(arguments));
            }

            #[test]
            #[ignore = "needs its peer"]
            fn reads_a_heavily_cleaned_log_to_its_end() {
                reads_a_cleaned_log($client.codecs(), |address| $client.command(&format!("read {address} t")));
            }
        }
    )*};
}

each_client! {
    java_client: Client::Java,
    go_franz: Client::FranzGo,
    python_librdkafka: Client::Librdkafka,
    python_kafka: Client::KafkaPython,
}

fn produces_and_reads_a_cleaned_log(client: Client) {
    produces(client);
    reads_a_cleaned_log(client.codecs(), |address| client.command(&format!("read {address} t")));
}

#[test]
#[ignore = "needs the Go peers"]
fn go_segmentio_produces_with_every_codec_and_reads_a_cleaned_log() {
    produces_and_reads_a_cleaned_log(Client::KafkaGo);
}

#[test]
#[ignore = "needs kafkajs"]
fn node_kafkajs_produces_with_its_codecs_and_reads_a_cleaned_log() {
    produces_and_reads_a_cleaned_log(Client::KafkaJs);
}

#[test]
#[ignore = "needs kafkajs"]
fn node_kafkajs_resets_its_group_and_reads_on_from_an_offset_that_has_expired() {
    let broker = Broker::for_kafka("[topics.t]");
    let kafkajs = |command: &str| run(&mut Client::KafkaJs.command(&format!("{command} {} t", broker.kafka)), "").ok();
    broker.produce("t", ["a", "b", "end"].map(|key| json!({"key": key, "value": "v"})));
    let commit = |offset: i64| {
        broker.ok("PUT /v1/groups/t/offsets", json!({"offsets": [{"topic": "t", "partition": 0, "offset": offset}]}))
    };
    commit(2);
    kafkajs("reset");
    assert_eq!(kafkajs("read"), "0 a\n1 b\n2 end\n");

    commit(0);
    assert_eq!(delete_records(&broker.kafka, "t", 1), (0, 1));
    let output = kafkajs("read");
    assert!(output.ends_with("1 b\n2 end\n"), "{output}");
}

#[test]
#[ignore = "needs the Java peers"]
fn java_cooperative_members_give_up_only_what_moves() {
    let assignor = "-Dkafka.partition.assignment.strategy=org.apache.kafka.clients.consumer.CooperativeStickyAssignor";
    let [first, _] =
        shares_a_group(|arguments| java(&format!("{assignor} -Dkafka.auto.commit.interval.ms=100 Client {arguments}")));
    assert_eq!(first.said("revoked "), ["2", "2"]);
}

fn kcat(address: &str, arguments: &str) -> Command {
    let mut kcat = Command::new("kcat");
    kcat.args(["-b", address]).args(arguments.split_whitespace());
    kcat
}

#[test]
#[ignore = "needs kcat"]
fn kcat_produces_with_every_codec_and_reads_a_cleaned_log() {
    let produce = |broker: &Broker, topic: &str, codec: &str| {
        let flag = if codec.is_empty() { "" } else { "-z" };
        run(kcat(&broker.kafka, &format!("-P -t {topic} {flag} {codec}")).args(["-K", " "]), lines(0..500)).ok();
    };
    produces_with_every_codec(produce, &Codec::ALL, "none");
    reads_a_cleaned_log(&Codec::ALL, |address| {
        let mut kcat = kcat(address, "-C -t t -e -f");
        kcat.arg("%o %k\\n");
        kcat
    });
}

#[test]
#[ignore = "needs the Java peers"]
fn java_shares_a_group_by_the_newer_protocol_and_a_pattern() {
    let settings = "-Dkafka.group.protocol=consumer -Dkafka.auto.commit.interval.ms=100 -Dpattern=[st]";
    let [first, _] = shares_a_group(|arguments| java(&format!("{settings} Client {arguments}")));
    assert_eq!(first.said("revoked "), ["2", "2"]);
}

#[test]
#[ignore = "needs the Go peers"]
fn go_franz_shares_a_group_by_the_newer_protocol() {
    shares_a_group(|arguments| Client::FranzGo.command(&format!("{arguments} consumer")));
}

#[test]
#[ignore = "needs the Python peers"]
fn python_librdkafka_shares_a_group_by_the_newer_protocol() {
    shares_a_group(|arguments| Client::Librdkafka.command(&format!("{arguments} consumer")));
}
