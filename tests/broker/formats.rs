//! A data folder of each stored format, as its release wrote it, opens whole in this build.

use std::process::Command;

use serde_json::json;

use crate::harness::{Broker, free_address, repository, run};
use crate::kafka::wire::{Wire, fetching, producing};

#[test]
fn format_1_opens_whole() {
    opens_whole("format-1");
}

#[test]
fn format_2_opens_whole() {
    opens_whole("format-2");
}

/// The fixture is made by `tests/fixtures/make`.
fn opens_whole(name: &str) {
    let fixture = repository().join("tests/fixtures").join(name);
    let mut broker = Broker::new("");
    broker.kafka = free_address();
    let settings = std::fs::read_to_string(fixture.join("settings.toml")).unwrap();
    // The fixture ages, and its producer must not be forgotten for that.
    broker.configure(&format!("producer.id.expiration.ms = '100000d'\n{settings}"));
    run(Command::new("cp").arg("-R").arg(fixture.join("data")).arg(broker.path("data")), "").ok();
    broker.start();

    let records = ["rows", "events"].map(|topic| broker.weir(&format!("consume {topic} --exit --json"), "").ok());
    assert_eq!(records.concat(), std::fs::read_to_string(fixture.join("records.ndjson")).unwrap());
    assert_eq!(
        broker.get("/groups/billing/offsets"),
        json!({"offsets": [{"topic": "events", "partition": 0, "offset": 2}]})
    );
    assert_eq!(broker.get("/topics/events")["config"], json!({"compression.type": "zstd", "retention.ms": "-1"}));
    assert_eq!(broker.get("/groups/readers")["members"][0]["instance_id"], "reader");
    assert_eq!(broker.offsets("trimmed"), [1, 2]);
    assert_eq!(broker.get("/policies/script"), json!({"key": "value.id"}));
    broker.ok("PUT /v1/policies/p", json!({"plugin": "uploaded", "config": {"groups": ["billing"]}}));
    assert_eq!(broker.get("/topics/rows/erasures/1")["state"], "complete");
    assert_eq!(broker.get("/topics/rows/partitions/0/explain?offset=3")["run"], 2);
    assert_eq!(broker.ok("DELETE /v1/topics/rows/holds/a", json!(null))["subject"], "a");
    assert!(!broker.log().contains("WARN"), "nothing should have been rebuilt, or be waiting for approval");

    // A producer's retry is known for one.
    let mut client = Wire::to(&broker.kafka);
    let stored = client.call(12, fetching("events", &[3, 0], 1)).responses[0].partitions[1].records.clone().unwrap();
    let mut retry = producing("events", stored.to_vec());
    retry.topic_data[0].partition_data[0].index = 1;
    let answer = &client.call(12, retry).responses[0].partition_responses[0];
    assert_eq!((answer.error_code, answer.base_offset), (0, 0));

    // The retention offset and the tombstone's clock have lasted.
    broker.alter("rows", json!({"delete.retention.ms": "1s"}));
    let report = broker.clean("rows");
    assert_eq!(
        (&report["held"], &report["removed"]["spent"], &report["records_after"]),
        (&json!(1), &json!(1), &json!(3))
    );
}
