//! Null values, fields in what is not an object, times, and keys that must be the same on every run.

use serde_json::json;

use super::{broker_with, dry_run, json_fields, newest_order, values, warnings};
use crate::harness::eventually;

#[test]
fn a_null_deletes_an_order_under_the_readmes_policy() {
    let broker = broker_with(newest_order(), 6, "compact");
    let order = |id: u8| json!({"id": id, "rev": 1, "status": "new"});
    broker
        .produce("t", [json!({"key": "7", "value": order(7)}), json!({"value": order(8)}), json!({"value": order(9)})]);
    broker.produce("t", ["7", "8"].map(|key| json!({"key": key, "value": null})));
    assert_eq!(broker.clean("t")["unjudged"], 0);
    assert_eq!(values(&broker), [order(9).to_string()]);
}

#[test]
fn a_null_still_hides_a_record_that_the_policy_failed_on() {
    let broker = broker_with(newest_order(), 1, "compact");
    broker.produce("t", [json!({"key": "7", "value": {"id": 7}}), json!({"key": "7", "value": null})]);
    broker.clean("t");
    assert_eq!(broker.offsets("t"), [0, 1]);
}

#[test]
fn a_null_value_does_not_keep_an_erasure_pending() {
    let broker = broker_with(json!({"subject": "value.customer"}), 6, "delete");
    broker.produce("t", [json!({"value": {"customer": 42}}), json!({"key": "a", "value": null})]);
    assert!(broker.weir("erase t --subject 42 --wait", "").ok().contains("complete  1 "));
}

#[test]
fn a_value_that_was_serialised_twice_keeps_an_erasure_pending() {
    for policy in [json_fields(json!({"subject": "/customer"})), json!({"subject": "value.?customer"})] {
        let broker = broker_with(policy, 1, "delete");
        let once = r#"{"customer": 42}"#;
        broker.produce("t", [json!({"value": once}), json!({"value": json!(once).to_string()})]);
        let erasure = broker.weir("erase t --subject 42 --wait", "");
        assert!(erasure.out.contains("some records are unjudged"), "{}", erasure.out);
        erasure.fails_with("not complete");
        assert_eq!((broker.offsets("t"), &broker.get("/topics/t/erasures/1")["state"]), (vec![1], &json!("pending")));
        assert!(warnings(&dry_run(&broker))[0].contains("which is not an object"));
    }
}

#[test]
fn an_expiry_in_seconds_removes_nothing_until_its_unit_is_stated() {
    let unstated = [json_fields(json!({"expire_at": "/expires"})), json!({"expire_at": "timestamp_ms(value.expires)"})];
    let stated = [
        json_fields(json!({"expire_at": {"field": "/expires", "unit": "s"}})),
        json!({"expire_at": "timestamp(value.expires)"}),
    ];
    for (unstated, stated) in unstated.into_iter().zip(stated) {
        let broker = broker_with(unstated, 1, "delete");
        broker.produce("t", [4_000_000_000i64, 1_600_000_000, 0, -1].map(|time| json!({"value": {"expires": time}})));
        let report = broker.clean("t");
        assert_eq!((&report["unjudged"], &report["records_after"]), (&json!(4), &json!(4)));
        assert!(warnings(&report)[0].contains("larger unit"), "{report}");

        broker.ok("PUT /v1/policies/p", stated);
        assert_eq!(broker.clean("t")["unjudged"], 2);
        assert_eq!(broker.offsets("t"), [0, 2, 3]);
    }
}

#[test]
fn times_with_short_zones_are_read() {
    for policy in [json_fields(json!({"version": "/at"})), json!({"version": "timestamp(value.at)"})] {
        let broker = broker_with(policy, 1, "compact");
        let times = ["2024-01-01T10:00:00+0000", "2024-01-01 12:30:00+02", "2024-01-01T10:15:00Z"];
        broker.produce("t", times.map(|time| json!({"key": "a", "value": {"at": time}})));
        broker.clean("t");
        assert_eq!(broker.offsets("t"), [1]);
    }
}

#[test]
fn a_version_that_changes_from_times_to_numbers_does_not_freeze_its_key() {
    let broker = broker_with(json_fields(json!({"version": "/at"})), 1, "compact");
    let versions = [json!("2024-01-01T10:00:00Z"), json!(1_800_000_000_002i64), json!(1_800_000_000_001i64)];
    broker.produce("t", versions.map(|version| json!({"key": "a", "value": {"at": version}})));
    broker.clean("t");
    assert_eq!(broker.offsets("t"), [1]);
}

#[test]
fn equal_records_get_one_key_from_a_loop_over_a_map() {
    let broker = broker_with(json!({"key": "value.attrs.map(k, value.attrs[k])"}), 1, "compact");
    broker.produce("t", vec![json!({"value": {"attrs": {"a": 1, "b": 2, "c": 3, "d": 4}}}); 8]);
    assert_eq!(broker.clean("t")["keys"], 1);
}

#[test]
fn no_records_bytes_reach_the_brokers_log() {
    let broker = broker_with(json!({"version": "value.card + 1"}), 1, "compact");
    broker.produce("t", [json!({"key": "a", "value": {"card": "4111-1111"}})]);
    broker.clean("t");
    broker.logs("1 unjudged, the first at offset 0");
    assert!(!broker.log().contains("4111-"), "{}", broker.log());
}

#[test]
fn a_plugins_error_or_panic_is_shown_on_request_and_never_logged() {
    // Each quotes "4111-1111": in an error for the one record of a call, or in its last words.
    let error = "(i64.const 0x0000037c00000011)";
    let panic = "(call $log (i32.const 0) (i32.const 900) (i32.const 9)) (unreachable)";
    for (describe, records) in [(error, 1), (panic, 1), (panic, 120)] {
        let data = r#"(data (i32.const 892) "\01\00\00\00\09\00\00\004111-1111")"#;
        let wasm = crate::plugins::module(&format!("{} {data}", crate::plugins::LOG), describe);
        let broker = broker_with(newest_order(), 1, "compact");
        assert_eq!(broker.send("PUT /v1/plugins/quoting", "application/wasm", &wasm).0, 200);
        broker.ok("PUT /v1/policies/p", json!({"plugin": "quoting"}));
        broker.produce_keys("t", &"k".repeat(records));
        let (_, reply) = broker.send("POST /v1/topics/t/clean", "application/json", b"");
        assert!(reply.to_string().contains("4111-1111"), "{reply}");
        eventually("the pass is logged", || broker.log().contains("offset"));
        assert!(!broker.log().contains("4111-"), "{}", broker.log());
    }
}

#[test]
fn a_null_whose_key_is_not_the_policys_stays_with_the_order_and_the_pass_says_why() {
    let broker = broker_with(newest_order(), 6, "compact");
    let order = json!({"key": "order-7", "value": {"id": 7, "rev": 1, "status": "new"}});
    broker.produce("t", [order, json!({"key": "order-7", "value": null})]);
    for report in [dry_run(&broker), broker.clean("t")] {
        assert_eq!(report["records_after"], 2);
        assert!(warnings(&report)[0].contains("write each null with the policy's key"), "{report}");
    }
}
