//! Settings, put to Apache Kafka and to weir alike.

use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use weir_log::{Batch, Codec, NewRecord, Timestamp};

use super::start_kafka;
use crate::harness::{Broker, eventually};
use crate::kafka::admin::{altering, creating, delete_records};
use crate::kafka::settings::{BROKER, TOPIC, own, synonyms, value};
use crate::kafka::wire::{Wire, batch_of, now};

/// Values at and beyond the edges of each setting's range, and in each of the ways to write one.
#[rustfmt::skip]
const VALUES: [&str; 33] = [
    "", " ", "x", "-131073", "-131072", "-3", "-2", "-1", "0", "1", " +4 ", "9", "10", "17", "18", "22", "23", "0.25",
    "1e-2", "0.5d", "1048576", "2147483639", "2147483647", "9223372036854775807", "TRUE", "false", "*", "0:1, 1:2",
    "delete , compact", "delete,", "uncompressed", "zstd", "LogAppendTime",
];

/// The settings of which weir refuses a value that Kafka takes.
const REFUSED: [(&str, &str); 1] = [("unclean.leader.election.enable", "TRUE")];

pub fn create(wire: &mut Wire, topic: &str, settings: &[(&str, &str)]) {
    assert_eq!(wire.call(7, creating(topic, 1, 1, settings).with_timeout_ms(30_000)).topics[0].error_code, 0);
    eventually("it has a leader", || wire.fetch(topic, 0, 1).error_code == 0);
    eventually("it has its settings", || own(&wire.settings(TOPIC, topic)).len() == settings.len());
}

fn lists_the_same(kafka: &mut Wire, weir: &mut Wire) {
    for (kind, resource) in [(TOPIC, "t"), (BROKER, "1")] {
        let kafkas = kafka.settings(kind, resource);
        let weirs = weir.settings(kind, resource);
        assert!(kafkas.len() >= 37);
        for (name, expected) in &kafkas {
            let form = |it: &DescribeConfigsResourceResult| (it.config_type, it.is_sensitive);
            assert_eq!(weirs.get(name).map(form), Some(form(expected)), "{name}");
            assert!(weirs[name].value.is_some() || expected.value.is_none() || expected.config_source != 5, "{name}");
        }
    }
    let weirs = weir.settings(TOPIC, "t");
    for (name, expected) in kafka.settings(TOPIC, "t") {
        // weir syncs every write by default, and Kafka sets the other for itself as it starts.
        if name != "flush.messages" && name != "min.insync.replicas" {
            assert_eq!((&weirs[&name].value, weirs[&name].config_source), (&expected.value, expected.config_source));
            assert!(synonyms(&weirs[&name]).starts_with(&synonyms(&expected)), "{name}");
        }
    }
}

fn takes_all_that_kafka_takes(kafka: &mut Wire, weir: &mut Wire) {
    let mut taken = 0;
    // Kafka does not check the setting for its own tests, and so takes a negative size.
    for name in kafka.settings(TOPIC, "t").keys().filter(|&name| name != "internal.segment.bytes") {
        for text in VALUES.into_iter().filter(|&text| !REFUSED.contains(&(name, text))) {
            let request = altering("t", 0, name, text).with_validate_only(true);
            if kafka.call(1, request.clone()).responses[0].error_code == 0 {
                assert_eq!(weir.call(1, request).responses[0].error_message, None, "{name} = {text:?}");
                taken += 1;
            }
        }
        assert_eq!(weir.call(1, altering("t", 1, name, "")).responses[0].error_code, 0, "{name} cannot be reset");
    }
    assert!(taken > 250, "{taken}");
}

/// What each of some writes and a DeleteRecords comes to under settings that bear on them.
fn outcomes(address: &str) -> Vec<String> {
    let mut wire = Wire::to(address);
    let mut outcomes = Vec::new();
    for (topic, settings) in [
        ("zstd", [("compression.type", "zstd"), ("cleanup.policy", "")]),
        ("plain", [("compression.type", "uncompressed"), ("max.message.bytes", "500")]),
        ("limited", [("max.decompressed.message.bytes", "1007"), ("cleanup.policy", "delete,compact")]),
    ] {
        create(&mut wire, topic, &settings);
        for (codec, size) in [(Codec::None, 100), (Codec::None, 2000), (Codec::Gzip, 999), (Codec::Gzip, 1000)] {
            let bytes = vec![0; size];
            let record = NewRecord { timestamp: Timestamp(now()), key: Some(b"k"), value: Some(&bytes), headers: &[] };
            let answer = wire.produce(topic, batch_of(codec, [record]));
            let stored = (answer.error_code == 0).then(|| wire.fetch(topic, answer.base_offset, 1).records.unwrap());
            let stored_as = stored.map(|batch| Batch::frame(&batch).unwrap().codec());
            outcomes.push(format!("{topic}, {size} bytes in {codec}: {} {stored_as:?}", answer.error_code));
        }
        let cleanup = value(&wire.settings(TOPIC, topic), "cleanup.policy").to_owned();
        outcomes.push(format!("{cleanup}: {:?}", delete_records(address, topic, 1)));
    }
    outcomes
}

#[test]
#[ignore = "needs the Java peers"]
fn java_kafka_and_weir_list_take_and_honour_the_same_settings() {
    let broker = Broker::for_kafka("");
    let (_running, address) = start_kafka(&broker);
    let mut kafka = Wire::to(&address);
    let mut weir = Wire::to(&broker.kafka);
    for wire in [&mut kafka, &mut weir] {
        create(wire, "t", &[("cleanup.policy", "delete,compact"), ("internal.segment.bytes", "5000")]);
    }
    lists_the_same(&mut kafka, &mut weir);
    takes_all_that_kafka_takes(&mut kafka, &mut weir);
    assert_eq!(outcomes(&broker.kafka), outcomes(&address));
}
