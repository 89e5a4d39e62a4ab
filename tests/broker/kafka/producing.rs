//! What Produce takes, what it refuses, and that a retry is written once.

use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};
use rustix::process::Signal;
use serde_json::json;
use weir_log::{Batch, Codec, NewRecord, Timestamp};

use super::wire::{Wire, batch, batch_of, from_producer, now, patched, producing, records};
use crate::harness::{Broker, MANUAL, eventually};

const COMPACTED: &str = "[topics.t]\ncleanup.policy = 'compact'\n";

fn record(value: &[u8]) -> NewRecord<'_> {
    NewRecord { timestamp: Timestamp(now()), key: Some(b"k"), value: Some(value), headers: &[] }
}

#[test]
fn a_batch_is_stored_and_served_as_it_was_sent_by_default() {
    let broker = Broker::for_kafka("[topics.t]");
    let mut wire = Wire::to(&broker.kafka);
    for (offset, codec) in (0..).zip(Codec::ALL) {
        let sent = batch_of(codec, [record(&[b'x'; 500])]);
        assert_eq!(wire.produce("t", sent.clone()).base_offset, offset);
        assert_eq!(wire.fetch("t", offset, 1).records.unwrap()[16..], sent[16..]);
    }
    assert_eq!(broker.read("t")[4]["value"], "x".repeat(500));
}

#[test]
fn a_topics_codec_replaces_the_producers_and_a_retry_is_still_written_once() {
    let broker = Broker::for_kafka("");
    let mut wire = Wire::to(&broker.kafka);
    for (topic, stored_as) in ["uncompressed", "gzip", "snappy", "lz4", "zstd"].into_iter().zip(Codec::ALL) {
        broker.create(topic, json!({"compression.type": topic}));
        for (offset, codec) in (0..).zip(Codec::ALL) {
            let sent = from_producer(batch_of(codec, [record(&[b'x'; 500])]), 7, 0, offset as i32);
            for _ in 0..2 {
                assert_eq!(wire.produce(topic, sent.clone()).base_offset, offset);
            }
            let served = wire.fetch(topic, offset, 1).records.unwrap();
            let batch = Batch::parse(&served).unwrap();
            assert_eq!((batch.codec(), batch.producer_id(), batch.base_sequence()), (stored_as, 7, offset as i32));
            assert_eq!(records(&served)[0].1, records(&sent)[0].1);
        }
    }
}

#[test]
fn a_higher_compression_level_stores_fewer_bytes() {
    let broker = Broker::for_kafka("");
    let value: String = (0..20_000).map(|n| format!("{},", n * n % 977)).collect();
    for (codec, levels) in [("gzip", [1, 9]), ("zstd", [-100, 19])] {
        let [fast, small] = levels.map(|level| {
            let topic = format!("{codec}{level}");
            broker.create(&topic, json!({"compression.type": codec, format!("compression.{codec}.level"): level}));
            Wire::to(&broker.kafka).produce(&topic, batch_of(Codec::None, [record(value.as_bytes())]));
            broker.state(&topic)["bytes"].as_u64().unwrap()
        });
        assert!(small < fast, "{codec}: {small} and {fast}");
    }
}

#[test]
fn a_batch_must_fit_the_limit_both_as_sent_and_as_stored() {
    let broker = Broker::for_kafka("message.max.bytes = 1000");
    let mut wire = Wire::to(&broker.kafka);
    for (topic, sent_as) in [("uncompressed", Codec::Zstd), ("zstd", Codec::None)] {
        broker.create(topic, json!({"compression.type": topic}));
        assert_eq!(wire.produce(topic, batch_of(sent_as, [record(&[0; 2000])])).error_code, 10);
        assert_eq!(broker.state(topic)["high_watermark"], 0);
    }
}

#[test]
fn null_empty_and_the_text_null_are_three_values_and_only_null_deletes() {
    let broker = Broker::for_kafka(&format!("{COMPACTED}delete.retention.ms = 0"));
    let values: [(&[u8], Option<&[u8]>); 3] = [(b"a", None), (b"b", Some(b"")), (b"c", Some(b"null"))];
    let records = values.map(|(key, value)| NewRecord { key: Some(key), value, ..record(b"") });
    Wire::to(&broker.kafka).produce("t", batch_of(Codec::None, records));
    broker.clean("t");
    broker.clean("t");
    assert_eq!(Vec::from_iter(broker.read("t").iter().map(|record| record["value"].clone())), ["", "null"]);
}

#[test]
fn a_bad_batch_gets_kafkas_code_and_a_cause_and_nothing_is_written() {
    let broker =
        Broker::for_kafka(&format!("{COMPACTED}max.message.bytes = '64KiB'\n[topics.small]\nsegment.bytes = 1024"));
    let mut flipped = batch("ab");
    *flipped.last_mut().unwrap() ^= 1;
    let cases = [
        (flipped, 2, "checksum"),
        (Vec::new(), 87, "end too soon"),
        ([batch("a"), batch("b")].concat(), 87, "followed by another"),
        (patched(batch("a"), 7, &[1]), 87, "base offset"),
        (patched(batch("a"), 16, &[1]), 87, "format is 1"),
        (patched(batch("a"), 22, &[1 << 4]), 53, "no transactional id"),
        (patched(batch("a"), 22, &[1 << 5]), 87, "only a broker"),
        (patched(batch("a"), 22, &[1]), 87, "gzip"),
        (patched(batch("ab"), 26, &[5]), 87, "out of order"),
        (patched(batch("ab"), 61, &[0x7e]), 87, "malformed"),
        (from_producer(batch("a"), 1, 0, -1), 87, "no sequence"),
        (batch_of(Codec::None, [NewRecord { key: None, ..record(b"v") }]), 87, "no key"),
        (batch_of(Codec::None, [NewRecord { timestamp: Timestamp(now() * 1000), ..record(b"v") }]), 32, "milliseconds"),
        (batch_of(Codec::None, [record(&[0; 70_000])]), 10, "max.message.bytes"),
        (batch_of(Codec::Zstd, [record(&vec![0; 129 << 20])]), 87, "expand to more than"),
    ];
    let mut wire = Wire::to(&broker.kafka);
    for (batch, code, cause) in cases {
        let refusal = wire.produce("t", batch);
        let message = refusal.error_message.unwrap_or_default();
        assert!(refusal.error_code == code && message.contains(cause), "{cause}: {} {message}", refusal.error_code);
    }
    assert_eq!(wire.produce("small", batch_of(Codec::None, [record(&[0; 2000])])).error_code, 18);
    assert_eq!(wire.produce("none", batch("a")).error_code, 3);
    assert_eq!(wire.produce("__weir_groups", batch("a")).error_code, 3);
    let mut code =
        |version, request: ProduceRequest| wire.call(version, request).responses[0].partition_responses[0].error_code;
    assert_eq!(code(12, producing("t", batch("a")).with_acks(2)), 21);
    assert_eq!(code(6, producing("t", batch_of(Codec::Zstd, [record(&[0; 500])]))), 76);
    assert_eq!(broker.state("t")["high_watermark"], 0);
}

#[test]
fn pipelined_requests_are_answered_in_order_and_acks_0_not_at_all() {
    let broker = Broker::for_kafka(COMPACTED);
    let mut wire = Wire::to(&broker.kafka);
    (0..300).for_each(|n| wire.send(12, &producing("t", batch("a")).with_acks(n % 3 - 1)));
    for offset in (0..300).filter(|n| n % 3 != 1) {
        assert_eq!(wire.receive::<ProduceRequest>(12).responses[0].partition_responses[0].base_offset, offset);
    }

    // What is sent just before hanging up becomes readable too, and a fault can only be told by hanging up.
    Wire::to(&broker.kafka).send(12, &producing("t", batch("a")).with_acks(0));
    eventually("it is committed", || broker.state("t")["high_watermark"] == 301);
    wire.send(12, &producing("none", batch("a")).with_acks(0));
    assert!(wire.frame().is_none());
}

#[test]
fn a_retry_is_written_once_even_after_its_records_are_cleaned_away_and_the_broker_is_killed() {
    let mut broker = Broker::for_kafka(&format!("{MANUAL}{COMPACTED}"));
    let id =
        Wire::to(&broker.kafka).call(5, InitProducerIdRequest::default().with_transactional_id(None)).producer_id.0;
    let send = |broker: &Broker, epoch, sequence| {
        let answer = Wire::to(&broker.kafka).produce("t", from_producer(batch("ab"), id, epoch, sequence));
        (answer.error_code, answer.base_offset)
    };
    (0..6).for_each(|n| assert_eq!(send(&broker, 0, 2 * n), (0, i64::from(2 * n))));
    broker.produce_keys("t", "ab");
    broker.clean("t");
    assert_eq!(broker.offsets("t"), [12, 13]);

    for (round, signal) in (0..).zip([Signal::KILL, Signal::KILL, Signal::TERM]) {
        broker.stop(signal);
        broker.start();
        assert_eq!(send(&broker, 0, 6), (0, 6));
        assert_eq!([send(&broker, 0, 0).0, send(&broker, 0, 99).0], [45, 45]);
        for _ in 0..2 {
            assert_eq!(send(&broker, 0, 12 + 2 * round), (0, i64::from(14 + 2 * round)));
        }
    }
    assert_eq!([send(&broker, 1, 2), send(&broker, 1, 0), send(&broker, 0, 18)], [(45, -1), (0, 20), (47, -1)]);
}

#[test]
fn a_snapshot_stands_in_for_the_lost_state_of_producers_and_sequences_wrap() {
    let mut broker = Broker::for_kafka(&format!("{MANUAL}{COMPACTED}"));
    let send =
        |broker: &Broker, sequence| Wire::to(&broker.kafka).produce("t", from_producer(batch("ab"), 7, 0, sequence));
    send(&broker, i32::MAX);
    broker.produce_keys("t", "ab");
    broker.clean("t");
    broker.stop(Signal::KILL);
    std::fs::remove_file(broker.path("data/t-0/weir-producers")).unwrap();
    broker.start();
    assert_eq!([i32::MAX, 5, 1].map(|sequence| send(&broker, sequence).base_offset), [0, -1, 4]);
}

#[test]
fn a_topic_on_the_brokers_clock_says_what_time_it_gave() {
    let broker = Broker::for_kafka("");
    broker.create("t", json!({"message.timestamp.type": "LogAppendTime"}));
    let future = batch_of(Codec::Lz4, [NewRecord { timestamp: Timestamp(now() * 1000), ..record(b"v") }]);
    let (before, stamped) = (now(), Wire::to(&broker.kafka).produce("t", future).log_append_time_ms);
    assert!((before..=now()).contains(&stamped) && broker.read("t")[0]["timestamp"] == stamped);
}
