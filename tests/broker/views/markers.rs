//! The tombstones that the broker writes when a key expires or is erased.

use serde_json::{Value, json};

use super::{SESSIONS, broker_with, expiring, rev, served};
use crate::harness::{Broker, EAGER, MANUAL, eventually};
use crate::kafka::wire::{Wire, batch, patched};

/// Each marker's key and reason.
fn markers(broker: &Broker, topic: &str) -> Value {
    let records = broker.read(topic).into_iter().filter(|record| record["headers"][0]["key"] == "weir-reason");
    Value::from_iter(records.map(|record| {
        assert_eq!(record["value"], Value::Null);
        json!([record["key"], record["headers"][0]["value"]])
    }))
}

#[test]
fn a_key_that_expires_gets_one_marker_which_stale_writes_lose_to_and_newer_ones_beat() {
    let mut broker = broker_with("weir.markers = 'expired'");
    broker.produce("t", [expiring("a", 5, 300), expiring("renewed", 1, 300), rev("renewed", 2)]);
    eventually("there is a marker", || markers(&broker, "t") != json!([]));
    broker.restart();
    broker.clean("t");
    assert_eq!((markers(&broker, "t"), served(&broker, "t")), (json!([["a", "expired"]]), vec![2, 3]));
    let explained = broker.get("/topics/t/partitions/0/explain?offset=3");
    assert_eq!((&explained["facts"]["version"], &explained["fate"]), (&json!(5), &json!("live")));

    broker.produce("t", [rev("a", 4), rev("a", 6)]);
    assert_eq!(served(&broker, "t"), [2, 3, 5]);
}

#[test]
fn what_is_written_after_an_erasure_stays_whatever_its_version() {
    let broker = broker_with("weir.markers = 'erased'");
    broker.produce("t", [rev("a", 5)]);
    broker.ok("POST /v1/topics/t/erasures", json!({"subject": "owner of a"}));
    eventually("there is a marker", || markers(&broker, "t") == json!([["a", "erased"]]));
    broker.produce("t", [rev("a", 1)]);
    broker.clean("t");
    assert_eq!((broker.offsets("t"), served(&broker, "t")), (vec![2], vec![2]));
}

#[test]
fn a_marker_keeps_its_rank_under_an_edited_policy_and_deletes_nothing_under_one_with_other_keys() {
    let settings = |key: &str, more: &str| {
        format!(
            "{MANUAL}[policies.p]\nkey = '{key}'\nversion = 'value.rev'\n{more}\n\
             expire_at = 'has(value.over) ? timestamp : null'\n\
             [topics.t]\ncleanup.policy = 'compact'\nweir.policy = 'p'\nweir.markers = 'expired'"
        )
    };
    let broker = Broker::with(&settings("value.id", ""));
    let record = |value: Value| json!({"key": "1", "value": value});
    broker.produce(
        "t",
        [record(json!({"id": 1, "rev": 1, "next": 2})), record(json!({"id": 2, "rev": 5, "over": true}))],
    );
    eventually("there is a marker", || markers(&broker, "t") != json!([]));
    broker.clean("t");
    broker.produce("t", [record(json!({"id": 2, "rev": 4, "next": 3}))]);

    broker.reconfigure(&settings("value.id", "subject = 'value.?owner'"));
    broker.clean("t");
    assert_eq!(broker.offsets("t"), [0, 2]);
    broker.reconfigure(&settings("value.next", ""));
    broker.clean("t");
    assert_eq!(broker.offsets("t"), [0, 2]);
}

#[test]
fn a_marker_for_a_record_without_a_key_has_the_policys() {
    let broker = Broker::with(
        "policies.p = { key = 'value.id', expire_at = 'timestamp' }\n\
         topics.t = { cleanup.policy = 'compact', weir.policy = 'p', weir.markers = 'expired' }",
    );
    broker.produce("t", [json!({"value": {"id": 7}}), json!({"key": "own", "value": {"id": 8}})]);
    eventually("both are marked", || markers(&broker, "t") == json!([["7", "expired"], ["own", "expired"]]));
    assert_eq!(broker.clean("t")["removed"]["expired"], 2);
}

#[test]
fn a_topic_that_is_paused_gets_its_markers_from_weir_clean_before_any_record_goes() {
    let broker = broker_with("weir.markers = 'expired'\nweir.cleaner.mode = 'paused'");
    broker.produce("t", [rev("a", 1), expiring("a", 2, -1)]);
    assert_eq!(broker.ok("POST /v1/topics/t/clean", json!({"dry_run": true}))["records_after"], 0);
    assert_eq!(markers(&broker, "t"), json!([]));
    broker.clean("t");
    assert_eq!((markers(&broker, "t"), broker.offsets("t")), (json!([["a", "expired"]]), vec![2]));
}

#[test]
fn an_erasure_is_pending_until_its_markers_are_spent_and_then_no_file_has_their_keys() {
    let broker = Broker::with(&format!("{EAGER}{SESSIONS}"));
    broker.create(
        "t",
        json!({"cleanup.policy": "compact", "weir.policy": "sessions", "weir.markers": "expired, erased"}),
    );
    broker.produce("t", [rev("secret-key", 1), rev("b", 1)]);
    broker.ok("POST /v1/topics/t/erasures", json!({"subject": "owner of secret-key"}));
    let receipt = || broker.get("/topics/t/erasures/1");
    eventually("it waits for the marker", || receipt()["cause"].as_str().is_some_and(|it| it.contains("markers")));
    assert_eq!((&receipt()["removed"], &receipt()["markers"]), (&json!(1), &json!(1)));
    assert_eq!(markers(&broker, "t"), json!([["secret-key", "erased"]]));

    broker.alter("t", json!({"delete.retention.ms": 0}));
    eventually("it is complete", || receipt()["state"] == "complete");
    for file in broker.files("t", "") {
        let bytes = std::fs::read(&file).unwrap_or_default();
        assert!(!bytes.windows(10).any(|window| window == b"secret-key"), "{}", file.display());
    }
}

#[test]
fn no_producer_can_pass_a_record_off_as_a_marker() {
    let broker = broker_with("weir.markers = 'expired'");
    broker.produce("t", [expiring("a", 5, -1)]);
    eventually("there is a marker", || markers(&broker, "t") != json!([]));
    let mut copy = broker.read("t").pop().unwrap();
    copy.as_object_mut().unwrap().remove("offset");
    broker.produce("t", [copy]);
    assert_eq!(broker.get("/topics/t/partitions/0/explain?offset=2")["facts"]["version"], Value::Null);

    let refused = Wire::to(&broker.kafka).produce("t", patched(batch("a"), 51, b"wr"));
    assert!(refused.error_message.unwrap().contains("only a broker may set"));
}

#[test]
fn markers_are_refused_on_a_topic_that_is_not_compacted_and_so_is_an_unknown_reason() {
    let broker = Broker::with("");
    let create = |config: Value| json!({"config": config});
    broker.refuses("PUT /v1/topics/t", create(json!({"weir.markers": "expired"})), (400, "invalid_config", "compact"));
    broker.refuses(
        "PUT /v1/topics/t",
        create(json!({"weir.markers": "old"})),
        (400, "invalid_config", "expired,erased"),
    );
}
