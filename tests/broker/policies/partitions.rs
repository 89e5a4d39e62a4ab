//! Keys that a policy derives, on a topic with several partitions.

use serde_json::{Value, json};
use weir_log::{Codec, NewRecord, Timestamp};

use super::{broker_with, dry_run, json_fields, newest_order, values, warnings};
use crate::harness::Broker;
use crate::kafka::wire::{Wire, batch_of, now, producing};

const INVALID_RECORD: i16 = 87;

fn order(id: u8, rev: u8, status: &str) -> Value {
    json!({"id": id, "rev": rev, "status": status})
}

fn partition_of(broker: &Broker, record: Value) -> i32 {
    broker.produce("t", [record])["offsets"][0]["partition"].as_i64().unwrap() as i32
}

/// The error's code and message.
fn send(broker: &Broker, partition: i32, key: Option<&str>, value: &str) -> (i16, String) {
    let record = NewRecord {
        timestamp: Timestamp(now()),
        key: key.map(str::as_bytes),
        value: Some(value.as_bytes()),
        headers: &[],
    };
    let mut request = producing("t", batch_of(Codec::Lz4, [record]));
    request.topic_data[0].partition_data[0].index = partition;
    let answer = Wire::to(&broker.kafka).call(12, request).responses.remove(0).partition_responses.remove(0);
    (answer.error_code, answer.error_message.unwrap_or_default().to_string())
}

#[test]
fn a_cancelled_order_goes_whole_though_each_record_came_in_its_own_request() {
    let broker = broker_with(newest_order(), 6, "compact");
    for (rev, status) in [(1, "new"), (2, "paid"), (3, "cancelled")] {
        broker.weir("produce t", order(7, rev, status).to_string()).ok();
    }
    broker.clean("t");
    assert_eq!(values(&broker), [""; 0]);
}

#[test]
fn a_keyless_record_goes_where_its_derived_key_would() {
    let wasm = std::fs::read(crate::harness::repository().join("plugins/json-fields/json-fields.wasm")).unwrap();
    let broker = broker_with(newest_order(), 6, "compact");
    assert_eq!(broker.send("PUT /v1/plugins/own", "application/wasm", &wasm).0, 200);
    for policy in
        [newest_order(), json_fields(json!({"key": "/id"})), json!({"plugin": "own", "config": {"key": "/id"}})]
    {
        broker.ok("PUT /v1/policies/p", policy);
        for id in 0..12 {
            let by_own_key = partition_of(&broker, json!({"key": id, "value": null}));
            assert_eq!(partition_of(&broker, json!({"value": order(id, 1, "new")})), by_own_key);
        }
    }
}

#[test]
fn a_kafka_clients_keyless_record_is_refused_outside_its_keys_partition() {
    let broker = broker_with(newest_order(), 6, "compact");
    let right = partition_of(&broker, json!({"key": 7, "value": null}));
    let wrong = (right + 1) % 6;
    let value = order(7, 1, "new").to_string();

    let (code, message) = send(&broker, wrong, None, &value);
    assert_eq!(code, INVALID_RECORD);
    assert!(message.contains(&format!("belongs in partition {right}")) && message.contains("as its key"), "{message}");
    assert_eq!(dry_run(&broker)["records_before"], 1);

    assert_eq!(send(&broker, right, None, &value).0, 0);
    assert_eq!(send(&broker, wrong, Some("its own"), &value).0, 0);
    assert_eq!(send(&broker, wrong, None, "the policy fails on this").0, 0);
}

#[test]
fn a_key_that_is_made_from_the_partition_belongs_in_any() {
    let broker = broker_with(json!({"key": "[partition, value.id]"}), 6, "compact");
    assert!((0..6).all(|partition| send(&broker, partition, None, r#"{"id": 7}"#).0 == 0));
}

#[test]
fn a_dry_run_counts_the_keys_that_are_in_several_partitions() {
    let broker = broker_with(newest_order(), 6, "compact");
    let places = [(1, 0), (1, 0), (2, 0), (2, 5), (3, 1), (3, 2), (3, 3), (4, 4)];
    broker.produce("t", places.map(|(id, partition)| json!({"value": order(id, 1, "new"), "partition": partition})));
    let report = dry_run(&broker);
    assert_eq!((&report["keys"], &report["split_keys"]), (&json!(4), &json!(2)));
    assert!(warnings(&report)[0].starts_with("2 keys are in several partitions"), "{report}");
}

#[test]
fn an_eraser_that_would_reach_only_some_of_its_subjects_records_is_refused_or_reported() {
    let policy = json!({"key": "value.id", "subject": "value.customer", "erases_subject": "has(value.forget)"});
    let broker = broker_with(policy, 6, "compact");
    broker.produce("t", (0..12).map(|id| json!({"value": {"id": id, "customer": 42}})));
    assert!(!warnings(&dry_run(&broker)).iter().any(|warning| warning.contains("in several")));

    let eraser = json!({"id": 99, "customer": 42, "forget": true});
    broker.weir("produce t", eraser.to_string()).fails_with("use `weir erase`");
    assert!((0..6).all(|partition| send(&broker, partition, None, &eraser.to_string()).0 == INVALID_RECORD));
    broker.logs("use `weir erase`");

    broker.produce("t", [json!({"key": 99, "value": eraser})]);
    let report = broker.clean("t");
    assert!(warnings(&report).iter().any(|warning| warning.starts_with("1 subject is in several")), "{report}");
}
