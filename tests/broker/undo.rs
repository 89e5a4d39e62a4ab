//! Taking back a wrong rule, and a policy's history.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::harness::{Broker, EAGER, MANUAL, eventually};
use crate::kafka::transactor::Transactor;
use crate::kafka::wire::{Wire, batch};

/// A topic `t` of 100 orders under the policy `p`, which keeps them all, and those records.
pub fn hundred_orders(broker: &Broker) -> Vec<Value> {
    broker.ok("PUT /v1/policies/p", json!({"key": "value.id", "subject": "value.id"}));
    let config =
        json!({"cleanup.policy": "compact,delete", "retention.ms": -1, "weir.policy": "p", "segment.bytes": 1024});
    broker.create("t", config);
    for id in 0..100 {
        broker.produce("t", [json!({"key": id, "value": {"id": id, "status": id % 3}})]);
    }
    broker.read("t")
}

pub fn approve_a_wrong_policy(broker: &Broker) -> String {
    broker.ok("PUT /v1/policies/p", json!({"key": "value.status", "subject": "value.id"}));
    let said = broker.weir("clean t", "").ok();
    assert_eq!(broker.offsets("t"), [97, 98, 99]);
    said
}

#[test]
fn a_wrong_policy_is_undone_while_a_producer_and_a_consumer_go_on() {
    let broker = Broker::with(MANUAL);
    let before = hundred_orders(&broker);
    broker.ok("PUT /v1/groups/billing/offsets", json!({"offsets": [{"topic": "t", "partition": 0, "offset": 100}]}));
    let said = approve_a_wrong_policy(&broker);
    assert!(said.contains("`weir undo t` takes back the change of") && said.contains("; that keeps 8."), "{said}");
    assert!(broker.weir("topic describe t", "").ok().contains("`weir undo t` takes back"));
    assert!(broker.weir("undo t --dry-run", "").ok().contains("would restore 97 records"));
    assert!(broker.weir("explain t", "").ok().contains("p, revision 2"));

    let is_undoing = AtomicBool::new(true);
    let written = std::thread::scope(|scope| {
        let client = scope.spawn(|| {
            let mut id = 100;
            while id < 110 || is_undoing.load(Ordering::Relaxed) {
                broker.produce("t", [json!({"key": id, "value": {"id": id, "status": id}})]);
                assert_eq!(broker.read_from("t", id, "")[0]["offset"], id);
                id += 1;
            }
            id
        });
        let said = broker.weir("undo t", "");
        is_undoing.store(false, Ordering::Relaxed);
        let said = said.ok();
        assert!(said.starts_with("restored 97 records\nrestored policy p as in revision 1"), "{said}");
        assert!(said.contains("stay there: billing"), "{said}");
        client.join().unwrap()
    });
    broker.clean("t");
    assert_eq!(broker.offsets("t"), Vec::from_iter(0..written));
    assert_eq!(broker.read("t")[..100], before);
    assert_eq!(broker.weir("get t 5", "").ok(), "{\"id\":5,\"status\":2}\n");
    broker.refuses("POST /v1/topics/t/undo", "", (404, "nothing_to_undo", "weir.undo.ms"));
}

#[test]
fn a_discard_frees_the_space_at_once() {
    let broker = Broker::with(MANUAL);
    hundred_orders(&broker);
    approve_a_wrong_policy(&broker);
    assert!(broker.metric(r#"weir_partition_undo_bytes{partition="0",topic="t"}"#) > Some(8000.0));
    broker.weir("undo t --discard", "").ok();
    assert!(crate::harness::files_with(&broker.path("data"), r#""id":5,"status""#).is_empty());
    broker.weir("undo t", "").fails_with("nothing_to_undo");
}

#[test]
fn a_condition_in_the_wrong_part_of_a_request_is_refused_and_not_ignored() {
    let broker = Broker::with(MANUAL);
    hundred_orders(&broker);
    approve_a_wrong_policy(&broker);
    for (request, body, cause) in [
        ("DELETE /v1/topics/t/undo", r#"{"basis": "old"}"#, "takes no body"),
        ("POST /v1/topics/t/undo?basis=old", "", "basis"),
        ("DELETE /v1/topics/t", r#"{"dry_run": true}"#, "takes no body"),
        ("DELETE /v1/topics/t?dry_run=true", "", "dry_run"),
        ("POST /v1/config/reload", r#"{"dry_run": true}"#, "takes no body"),
    ] {
        broker.refuses(request, body, (400, "invalid_request", cause));
    }
    assert!(broker.weir("undo t --dry-run", "").ok().contains("would restore"));
}

#[test]
fn an_undo_brings_back_the_plugin_that_an_upload_replaced() {
    let broker = Broker::with(MANUAL);
    let stock = std::fs::read(crate::harness::repository().join("plugins/json-fields/json-fields.wasm")).unwrap();
    let by_timestamp =
        wat::parse_str(&crate::docs::blocks(&crate::docs::page("docs/plugin-abi.md"), "wat")[0]).unwrap();
    let upload = |wasm: &[u8]| assert_eq!(broker.send("PUT /v1/plugins/own", "application/wasm", wasm).0, 200);
    upload(&stock);
    broker.ok("PUT /v1/policies/p", json!({"plugin": "own", "config": {"keep_versions": 3}}));
    broker.create("t", json!({"cleanup.policy": "compact", "weir.policy": "p"}));
    broker.produce("t", [1, 2, 3].map(|n| json!({"key": "k", "value": {"n": n}})));
    upload(&by_timestamp);
    assert_eq!(broker.clean("t")["records_after"], 1);
    assert_eq!(broker.ok("POST /v1/topics/t/undo", Value::Null)["waits"], false);
    assert_eq!(broker.clean("t")["records_after"], 3);
}

#[test]
fn restored_transactions_keep_their_outcomes() {
    let mut broker = Broker::for_kafka(&format!("{EAGER}[topics.t]\nsegment.bytes = 1024"));
    let mut wire = Wire::to(&broker.kafka);
    let mut transactor = Transactor::new(&mut wire, "x", false);
    for (keys, commits) in [("ab", true), ("cd", false), ("ef", true)] {
        assert_eq!(transactor.send(&mut wire, "t", batch(keys)).0, 0);
        assert_eq!(transactor.end(&mut wire, commits), 0);
    }
    let before = broker.read("t");
    assert_eq!(before.len(), 4);
    broker.alter("t", json!({"retention.ms": 1}));
    eventually("retention has taken all", || broker.state("t")["records"] == 0);
    broker.weir("undo t", "").ok();
    assert_eq!(broker.read("t"), before);
    broker.restart();
    assert_eq!(broker.read("t"), before);
}

#[test]
fn two_operators_cannot_overwrite_each_other_and_every_revision_is_kept() {
    let mut broker = Broker::with("");
    let put = |broker: &Broker, condition: (&str, &str), key: &str| {
        let reply = broker.raw("PUT /v1/policies/p", &[condition], json!({"key": key}).to_string().as_bytes());
        (reply.status().as_u16(), reply.headers().get("etag").map(|tag| tag.to_str().unwrap().to_owned()))
    };
    assert_eq!(put(&broker, ("if-match", "*"), "value.a"), (412, None));
    assert_eq!(put(&broker, ("if-none-match", "*"), "value.a"), (200, Some("\"1\"".into())));
    assert_eq!(put(&broker, ("if-none-match", "*"), "value.b"), (412, None));
    assert_eq!(put(&broker, ("if-match", "\"1\""), "value.b"), (200, Some("\"2\"".into())));
    assert_eq!(put(&broker, ("if-match", "\"1\""), "value.c"), (412, None));
    assert_eq!(put(&broker, ("if-match", "\"1\", \"2\""), "value.b"), (200, Some("\"2\"".into())));
    assert_eq!(put(&broker, ("if-match", "W/\"2\""), "value.c"), (400, None));
    broker.ok("DELETE /v1/policies/p", Value::Null);
    broker.restart();

    let history = broker.weir("policy history p", "").ok();
    let first = &history[history.find("# revision 1, 20").unwrap()..];
    assert!(history.starts_with("# revision 2") && first.contains("by (anonymous)"), "{history}");
    std::fs::write(broker.path("first.toml"), first).unwrap();
    broker.weir("policy apply first.toml --if-revision 2", "").fails_with("policy p does not exist");
    broker.weir("policy apply first.toml", "").ok();
    assert_eq!(broker.raw("GET /v1/policies/p", &[], b"").headers()["etag"], "\"3\"");
    assert_eq!(broker.get("/policies/p")["key"], "value.a");
}
