//! Fetch sessions leave out the partitions of which there is no news.

use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use serde_json::json;

use super::wire::{Wire, fetching, records, text};
use crate::harness::Broker;

/// Each partition that it mentions, with its error code and how many records it has.
fn news(answer: &FetchResponse) -> Vec<(i32, i16, usize)> {
    let partitions = answer.responses.iter().flat_map(|topic| &topic.partitions);
    partitions
        .map(|it| (it.partition_index, it.error_code, records(it.records.as_deref().unwrap_or_default()).len()))
        .collect()
}

#[test]
fn a_session_reports_only_what_has_changed_and_wakes_for_any_of_its_partitions() {
    let broker = Broker::for_kafka("");
    broker.ok("PUT /v1/topics/t", json!({"partitions": 50}));
    let write = |partition: i32| broker.produce("t", [json!({"partition": partition, "value": "v"})]);
    let mut wire = Wire::to(&broker.kafka);
    let first = wire.call(12, fetching("t", &[0; 50], 1000).with_session_epoch(0));
    assert_eq!(news(&first).len(), 50);
    let next = |epoch: i32| FetchRequest::default().with_session_id(first.session_id).with_session_epoch(epoch);
    assert_eq!(news(&wire.call(12, next(1))), []);

    wire.send(12, &next(2).with_min_bytes(1).with_max_wait_ms(600_000));
    write(37);
    assert_eq!(news(&wire.receive::<FetchRequest>(12)), [(37, 0, 1)]);
    assert_eq!(news(&wire.call(12, next(3))), [(37, 0, 1)], "the client has not moved on");
    let forgotten = ForgottenTopic::default().with_topic(text("t")).with_partitions(vec![37]);
    write(0);
    assert_eq!(news(&wire.call(12, next(4).with_forgotten_topics_data(vec![forgotten]))), [(0, 0, 1)]);

    assert_eq!(Wire::to(&broker.kafka).call(12, next(5)).error_code, 70);
    broker.ok("DELETE /v1/topics/t", serde_json::Value::Null);
    let mut last = news(&wire.call(12, next(5)));
    last.sort();
    assert_eq!(last, Vec::from_iter((0..50).filter(|&it| it != 37).map(|it| (it, 3, 0))));
    assert_eq!(wire.call(12, next(5)).error_code, 71);
}
