//! Fetch, and finding offsets.

use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kafka_protocol::messages::{FetchRequest, MetadataRequest, OffsetForLeaderEpochRequest};
use rustix::process::Signal;
use serde_json::json;
use weir_log::{Batch, Codec, NewRecord, Timestamp};

use super::wire::{Wire, batch, batch_of, fetching, records, text};
use crate::harness::{Broker, MANUAL};

#[test]
fn only_the_first_batch_of_a_response_may_exceed_its_limits() {
    let broker = Broker::for_kafka("[topics.t]\npartitions = 3");
    for partition in [1, 1, 2] {
        broker.produce("t", [json!({"partition": partition, "value": "v"})]);
    }
    let counts = |max_bytes| {
        let response = Wire::to(&broker.kafka).call(12, fetching("t", &[0; 3], max_bytes));
        Vec::from_iter(response.responses[0].partitions.iter().map(|it| records(it.records.as_ref().unwrap()).len()))
    };
    assert_eq!([0, 150, 300].map(counts), [[0, 1, 0], [0, 2, 0], [0, 2, 1]]);
}

#[test]
fn a_long_poll_ends_when_enough_has_come_or_its_topic_goes_or_the_broker_stops() {
    let mut broker = Broker::for_kafka("num.partitions = 2\n[topics.kept]");
    broker.create("t", json!({}));
    let waiting =
        |topic, offsets: &[i64]| fetching(topic, offsets, 1000).with_min_bytes(100).with_max_wait_ms(i32::MAX);
    let mut wire = Wire::to(&broker.kafka);
    wire.send(12, &waiting("t", &[0, 0]));
    for partition in [1, 0] {
        broker.produce("t", [json!({"partition": partition, "value": "v"})]);
    }
    let partitions = wire.receive::<FetchRequest>(12).responses.remove(0).partitions;
    assert!(partitions.iter().all(|it| records(it.records.as_ref().unwrap()).len() == 1 && it.high_watermark == 1));

    wire.send(12, &waiting("t", &[1, 1]));
    broker.ok("DELETE /v1/topics/t", json!(null));
    assert_eq!(wire.receive::<FetchRequest>(12).responses[0].partitions[0].error_code, 3);
    assert_eq!(wire.call(12, waiting("kept", &[0]).with_max_wait_ms(1)).responses[0].partitions[0].error_code, 0);

    wire.send(12, &waiting("kept", &[0]));
    assert!(broker.stop(Signal::TERM).success() && !broker.log().contains("dropping connections"));
}

#[test]
fn a_fetch_that_cannot_be_served_says_why_at_once() {
    let broker = Broker::for_kafka("");
    broker.create("t", json!({"compression.type": "zstd"}));
    broker.produce("t", [json!({"value": "v".repeat(500)})]);
    let mut wire = Wire::to(&broker.kafka);
    let id = wire.call(12, MetadataRequest::default().with_topics(None)).topics[0].topic_id;
    let mut code = |version, offset, epoch| {
        let mut request = fetching("t", &[offset], 1000).with_min_bytes(1).with_max_wait_ms(i32::MAX);
        (request.topics[0].topic_id, request.topics[0].partitions[0].current_leader_epoch) = (id, epoch);
        wire.call(version, request).responses[0].partitions[0].error_code
    };
    assert_eq!([code(18, 0, 0), code(18, 2, 0), code(18, -1, 0), code(18, 0, 1), code(9, 0, -1)], [0, 1, 1, 75, 76]);

    broker.ok("DELETE /v1/topics/t", json!(null));
    broker.create("t", json!({}));
    assert_eq!(code(18, 0, 0), 100, "the id is the old topic's");
}

#[test]
fn damage_is_an_error_and_lost_offsets_at_the_end_are_passed() {
    let mut broker = Broker::for_kafka("[topics.t]");
    ["a", "b", "c"].iter().for_each(|keys| broker.produce_keys("t", keys));
    broker.stop(Signal::TERM);
    let file = broker.files("t", ".log").remove(0);
    let mut bytes = std::fs::read(&file).unwrap();
    bytes[65] ^= 1;
    std::fs::write(file, &bytes[..bytes.len() - 3]).unwrap();
    broker.start();

    let mut wire = Wire::to(&broker.kafka);
    assert_eq!(wire.fetch("t", 0, 1000).error_code, 2);
    let last = wire.fetch("t", 2, 1000);
    let gap = Batch::parse(last.records.as_ref().unwrap()).unwrap();
    assert_eq!((gap.record_count(), gap.next_offset().0, last.high_watermark), (0, 3, 3));
}

#[test]
fn offsets_are_found_by_time_before_and_after_cleaning_and_a_restart() {
    let mut broker = Broker::for_kafka(&format!("{MANUAL}[topics.t]\ncleanup.policy = 'compact'"));
    let mut wire = Wire::to(&broker.kafka);
    assert_eq!([-1, -2, -3, 0].map(|time| wire.list_offset("t", time).0), [0, 0, -1, -1]);
    let records = [(b"a", 20), (b"b", 90), (b"c", 50), (b"b", 10)].map(|(key, time)| NewRecord {
        timestamp: Timestamp(time),
        key: Some(key),
        value: Some(b"v"),
        headers: &[],
    });
    wire.produce("t", batch_of(Codec::Snappy, records));
    assert_eq!(
        [-1, -2, -3, 21, 91].map(|time| wire.list_offset("t", time)),
        [(4, -1), (0, -1), (1, 90), (1, 90), (-1, -1)]
    );

    broker.clean("t");
    for _ in 0..2 {
        assert_eq!(
            [-3, 21, 51].map(|time| Wire::to(&broker.kafka).list_offset("t", time)),
            [(2, 50), (2, 50), (-1, -1)]
        );
        broker.restart();
    }
}

#[test]
fn the_only_epoch_ends_where_the_log_does() {
    let broker = Broker::for_kafka("[topics.t]");
    let mut wire = Wire::to(&broker.kafka);
    wire.produce("t", batch("abc"));
    let partitions = [0, 1].map(|epoch| OffsetForLeaderPartition::default().with_leader_epoch(epoch));
    let topic = OffsetForLeaderTopic::default().with_topic(text("t")).with_partitions(partitions.into());
    let ends =
        wire.call(4, OffsetForLeaderEpochRequest::default().with_topics(vec![topic])).topics.remove(0).partitions;
    assert_eq!(Vec::from_iter(ends.iter().map(|end| (end.leader_epoch, end.end_offset))), [(0, 3), (-1, -1)]);
}
