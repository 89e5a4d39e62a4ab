//! Erasures and holds.

use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Broker, EAGER, MANUAL, eventually};

const POLICY: &str = "[policies.p]\nsubject = 'value.who'\n[policies.blind]\nkeep_versions = 2\n";

fn broker(mode: &str, config: Value) -> Broker {
    let broker = Broker::with(&format!("{mode}{POLICY}"));
    broker.create("t", json!({"cleanup.policy": "compact", "weir.policy": "p"}));
    broker.alter("t", config);
    broker
}

fn about(key: &str, who: &str) -> Value {
    json!({"key": key, "value": {"who": who}})
}

fn erase(broker: &Broker, subject: &str) -> Value {
    broker.ok("POST /v1/topics/t/erasures", json!({"subject": subject}))
}

/// Waits until the first erasure's state, removed, remaining, held and unjudged are these.
#[track_caller]
fn receipt_becomes(broker: &Broker, expected: Value) {
    let figures =
        |receipt: Value| json!(["state", "removed", "remaining", "held", "unjudged"].map(|field| &receipt[field]));
    eventually(&format!("the receipt is {expected}"), || figures(broker.get("/topics/t/erasures/1")) == expected);
}

fn files_with(text: &str, folder: &Path) -> usize {
    let count = |path: &Path| match std::fs::read(path) {
        _ if path.is_dir() => files_with(text, path),
        bytes => {
            usize::from(bytes.is_ok_and(|bytes| bytes.windows(text.len()).any(|window| window == text.as_bytes())))
        }
    };
    folder.read_dir().unwrap().map(|entry| count(&entry.unwrap().path())).sum()
}

#[test]
fn after_a_complete_erasure_no_file_has_the_subject_or_its_values() {
    let mut broker = broker(&format!("{MANUAL}log.dirs = ['data/a', 'data/b']\n"), json!({"segment.bytes": 2048}));
    broker.ok("PATCH /v1/topics/t", json!({"partitions": 4}));
    let record = |n: u32| {
        let (who, secret) = if n.is_multiple_of(3) { ("ada@example.org", "erase-me") } else { ("bob", "keep-me") };
        json!({"key": format!("{secret}-{}", n % 90), "value": {"who": who, "secret": secret}, "headers": [{"key": "h", "value": secret}]})
    };
    // Some are in `.deleted` files, some in closed segments, and some too young to compact.
    broker.produce("t", (0..300).map(record));
    broker.clean("t");
    broker.alter("t", json!({"min.compaction.lag.ms": "1d"}));
    broker.produce("t", (0..150).map(record));
    assert!(files_with("erase-me", &broker.path("data")) > 8);

    broker.weir("erase t --subject ada@example.org --wait", "").ok();
    assert_eq!(["erase-me", "ada@example.org"].map(|text| files_with(text, &broker.path("data"))), [0, 0]);
    assert_eq!(
        broker.weir("consume t -e", "").ok().matches("keep-me").count(),
        60 + 100,
        "the lag still binds all others"
    );

    let receipt = broker.get("/topics/t/erasures/1");
    assert_eq!((&receipt["removed"], receipt["completed_at"].is_i64()), (&json!(30 + 50), true));
    broker.stop(Signal::KILL);
    broker.start();
    assert_eq!(broker.get("/topics/t/erasures"), json!({"erasures": [receipt]}));
}

#[test]
fn an_erasure_spares_later_records_and_brings_back_nothing_that_it_hid() {
    let broker = broker(MANUAL, json!({"min.compaction.lag.ms": "1d", "weir.cleaner.mode": "paused"}));
    broker.produce("t", [about("a", "old owner"), about("a", "x"), about("b", "y"), about("b", "y")]);
    erase(&broker, "x");
    broker.produce("t", [about("c", "x")]);
    receipt_becomes(&broker, json!(["pending", 0, 1, 0, 0]));
    broker.weir("erase t --id 1 --wait", "").fails_with("not complete");
    assert_eq!(broker.offsets("t"), [0, 1, 2, 3, 4], "a paused topic loses nothing");

    broker.alter("t", json!({"weir.cleaner.mode": null}));
    receipt_becomes(&broker, json!(["complete", 1, 0, 0, 0]));
    assert_eq!(broker.offsets("t"), [2, 3, 4]);
    assert_eq!(broker.get("/topics/t/partitions/0/explain?offset=1")["reason"], "erased");
}

#[test]
fn a_hold_outlasts_compaction_retention_an_erasure_and_a_kill() {
    let mut broker = broker(EAGER, json!({"cleanup.policy": "compact,delete", "retention.ms": 0}));
    broker.weir("hold add t --subject a/b%c", "").ok();
    broker.produce("t", [about("k", "a/b%c"), about("k", "a/b%c"), about("j", "other")]);
    erase(&broker, "a/b%c");
    receipt_becomes(&broker, json!(["pending", 0, 2, 2, 0]));
    broker.stop(Signal::KILL);
    broker.start();
    eventually("the record that is not held goes", || broker.offsets("t") == [0, 1]);
    assert_eq!(broker.get("/topics/t/holds")["holds"][0]["subject"], "a/b%c");
    assert!(
        broker
            .weir("explain t --offset 0", "")
            .ok()
            .starts_with("held: its subject was erased, but its subject is under a hold")
    );

    broker.refuses("DELETE /v1/topics/t", "", (409, "held", "release it first"));
    for policy in [json!("blind"), Value::Null] {
        broker.refuses(
            "PATCH /v1/topics/t",
            json!({"config": {"weir.policy": policy}}),
            (409, "held", "states subjects"),
        );
    }
    broker.configure(&format!("{EAGER}{}", POLICY.replace("subject = 'value.who'", "version = '1'")));
    broker.refuses("POST /v1/config/reload", "", (409, "held", "states subjects"));

    broker.weir("hold release t --subject a/b%c", "").ok();
    receipt_becomes(&broker, json!(["complete", 2, 0, 0, 0]));
    broker.ok("DELETE /v1/topics/t", Value::Null);
}

#[test]
fn under_a_hold_a_plugin_must_show_that_it_states_subjects() {
    let broker = broker(MANUAL, json!({}));
    broker.produce("t", [about("k", "x")]);
    broker.ok("PUT /v1/topics/t/holds/x", Value::Null);
    broker
        .weir(
            &format!(
                "plugin deploy {}",
                crate::harness::repository().join("plugins/json-fields/json-fields.wasm --name own").display()
            ),
            "",
        )
        .ok();
    broker.ok("PUT /v1/policies/q", json!({"plugin": "own", "config": {"subject": "/whom"}}));
    broker.refuses("PATCH /v1/topics/t", json!({"config": {"weir.policy": "q"}}), (409, "held", "states subjects"));
    broker.ok("PUT /v1/policies/q", json!({"plugin": "own", "config": {"subject": "/who"}}));
    broker.alter("t", json!({"weir.policy": "q"}));
}

#[test]
fn a_slip_in_the_subject_voids_no_order_whether_applied_live_or_at_a_start() {
    let mut broker =
        broker(EAGER, json!({"weir.cleaner.mode": "auto", "min.cleanable.dirty.ratio": 0, "segment.ms": 1}));
    broker.ok("PUT /v1/topics/t/holds/x", Value::Null);
    broker.produce("t", [about("k", "x"), about("k", "x")]);
    erase(&broker, "x");
    receipt_becomes(&broker, json!(["pending", 0, 2, 2, 0]));
    for slip in [
        json!({"subject": "value.?whom"}),
        json!({"subject": "key"}),
        json!({"plugin": "json-fields", "config": {"subject": "/whom"}}),
    ] {
        broker.ok("PUT /v1/policies/q", slip);
        broker.refuses("PATCH /v1/topics/t", json!({"config": {"weir.policy": "q"}}), (409, "held", "states subjects"));
    }

    broker.configure(&format!("{EAGER}{}", POLICY.replace("value.who", "value.?whom")));
    broker.restart();
    assert_eq!(broker.state("t")["cleaner"]["state"], "waiting");
    broker.refuses("POST /v1/topics/t/clean", "", (409, "held", "no record a subject"));
    broker.refuses("PUT /v1/topics/t/holds/y", "", (400, "invalid_policy", "no subjects"));
    assert_eq!((broker.offsets("t"), &broker.get("/topics/t/erasures/1")["state"]), (vec![0, 1], &json!("pending")));

    broker.configure(&format!("{EAGER}{POLICY}"));
    broker.ok("POST /v1/config/reload", Value::Null);
    broker.ok("DELETE /v1/topics/t/holds/x", Value::Null);
    broker.weir("erase t --id 1 --wait", "").ok();
    assert_eq!(broker.offsets("t"), [0; 0]);
}

#[test]
fn an_erasure_is_not_complete_while_an_unjudged_record_might_be_the_subjects() {
    let broker = broker(MANUAL, json!({"weir.cleaner.mode": "auto"}));
    broker.produce("t", [about("a", "x"), json!({"key": "b", "value": {"customer": "x"}})]);
    erase(&broker, "x");
    receipt_becomes(&broker, json!(["pending", 1, 0, 0, 1]));
    assert_eq!(files_with(r#""who":"x""#, &broker.path("data")), 0, "what it could remove has not waited");
    broker
        .configure(&format!("{MANUAL}{}", POLICY.replace("value.who", "has(value.who) ? value.who : value.customer")));
    broker.ok("POST /v1/config/reload", Value::Null);
    receipt_becomes(&broker, json!(["complete", 2, 0, 0, 0]));
}

#[test]
fn an_order_that_could_bind_nothing_is_refused() {
    let broker = broker(MANUAL, json!({"weir.policy": "blind"}));
    broker.refuses("PUT /v1/topics/t/holds/x", "", (400, "invalid_policy", "no subjects"));
    broker.refuses("POST /v1/topics/t/erasures", json!({"subject": 42}), (400, "invalid_policy", "no subjects"));
    broker.refuses("POST /v1/topics/t/erasures", json!({"subject": ""}), (400, "invalid_name", "not a subject"));
    broker.refuses(
        "POST /v1/topics/t/erasures",
        json!({"subject": null}),
        (400, "invalid_request", "a string or a whole number"),
    );
    broker.refuses("DELETE /v1/topics/t/holds/x", "", (404, "unknown_hold", "\"x\""));
    broker.refuses("GET /v1/topics/t/erasures/7", "", (404, "unknown_erasure", "\"7\""));
}
