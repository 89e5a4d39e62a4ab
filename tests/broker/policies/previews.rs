//! What is said of a policy that cannot be what was meant.

use serde_json::{Value, json};

use super::{broker_with, dry_run, json_fields, warnings};
use crate::harness::{Broker, MANUAL};

fn held_records() -> impl Iterator<Item = Value> {
    (0..120).map(|n| json!({"key": n % 12, "value": {"legal": true, "legal_until": "forever", "id": n}}))
}

#[test]
fn the_preview_and_the_approval_name_a_field_that_no_record_has() {
    for (policy, named) in [
        (json_fields(json!({"keep_until": "/legal_untill"})), "the field /legal_untill, which keep_until reads"),
        (json_fields(json!({"keep_until": {"header": "hold"}})), "the header hold, which keep_until reads"),
        (json!({"keep_until": "has(value.legl) ? forever : null"}), "the field value.legl, which keep_until reads"),
        (json!({"keep_until": "'legl' in value ? forever : null"}), "the field value.legl, which keep_until reads"),
        (json!({"subject": "value.?custmer"}), "the field value.custmer, which subject reads"),
        (json!({"plugin": "debezium", "config": {"subject": "/custmer"}}), "the field /custmer, which subject reads"),
    ] {
        let broker = broker_with(policy, 6, "compact");
        assert_eq!(warnings(&dry_run(&broker)), [""; 0], "an empty topic says nothing of any field");
        broker.produce("t", held_records());
        let expected = format!("no record has {named}; check its spelling");
        assert_eq!(warnings(&dry_run(&broker)), [&expected]);
        for command in ["clean t --dry-run", "clean t --yes"] {
            assert!(broker.weir(command, "").ok().contains(&format!("warning: {expected}")), "{command}");
        }
    }
}

#[test]
fn one_record_in_one_partition_is_enough_to_have_a_field() {
    let broker = broker_with(json_fields(json!({"keep_until": "/rare/until"})), 6, "compact");
    broker
        .produce("t", held_records().chain([json!({"key": "a", "value": {"rare": {"until": null}}, "partition": 4})]));
    assert_eq!(warnings(&dry_run(&broker)), [""; 0]);
}

#[test]
fn a_test_without_a_broker_names_such_a_field_too() {
    let broker = Broker::new("");
    std::fs::write(broker.path("records.ndjson"), r#"{"key": "a", "value": {"until": "forever"}}"#).unwrap();
    let command = r#"policy test records.ndjson --plugin json-fields --plugin-config {"keep_until":"/untill"}"#;
    let said = broker.weir(command, "").err;
    assert!(said.contains("no record has the field /untill"), "{said}");
}

#[test]
fn the_preview_and_the_approval_say_how_many_keys_there_are() {
    let broker = broker_with(json!({"key": "value.id % 40"}), 6, "compact");
    broker.produce("t", held_records().map(|record| json!({"value": record["value"]})));
    assert_eq!(dry_run(&broker)["keys"], 40);

    broker.ok("PUT /v1/policies/p", json!({"key": "'id'"}));
    let report = dry_run(&broker);
    assert_eq!(report["keys"], 1);
    assert!(warnings(&report).contains(&"the policy finds only 1 key among 120 records"), "{report}");
    assert!(broker.weir("clean t --yes", "").ok().contains("only 1 key among 120 records"));
}

#[test]
fn a_policy_that_would_do_nothing_under_the_topics_cleanup_policy_is_refused() {
    let broker = Broker::with(MANUAL);
    for (policy, cleanup, needed) in [
        (json_fields(json!({"key": "/id"})), "delete", "compact"),
        (json_fields(json!({"keep_versions": 3})), "delete", "compact"),
        (json!({"plugin": "debezium"}), "delete", "compact"),
        (json!({"plugin": "consumed", "config": {"groups": ["g"]}}), "compact", "delete"),
        (json!({"delete_segment": "true"}), "compact", "delete"),
    ] {
        let cause = format!("needs cleanup.policy to have \"{needed}\"");
        let refusal = (400, "invalid_config", cause.as_str());
        let config =
            |cleanup: &str| json!({"config": {"weir.policy": "p", "cleanup.policy": cleanup, "retention.ms": -1}});
        broker.ok("PUT /v1/policies/p", policy.clone());
        broker.refuses("PUT /v1/topics/t", config(cleanup), refusal);

        broker.ok("PUT /v1/topics/t", config(needed));
        broker.refuses("PATCH /v1/topics/t", config(cleanup), refusal);
        broker.ok("PUT /v1/policies/p", json!({"subject": "key"}));
        broker.ok("PATCH /v1/topics/t", config(cleanup));
        broker.refuses("PUT /v1/policies/p", policy, refusal);
        broker.ok("DELETE /v1/topics/t", Value::Null);
    }
}
