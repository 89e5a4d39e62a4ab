//! Policies do what their authors plainly meant, or say why not before anything goes.

mod deploying;
mod partitions;
mod previews;
mod reading;
mod upgrade;

use serde_json::{Value, json};

use crate::harness::{Broker, MANUAL, repository};

/// The README's policy.
fn newest_order() -> Value {
    let file: toml::Table = std::fs::read_to_string(repository().join("config/weir.toml")).unwrap().parse().unwrap();
    json!(file["policies"]["newest-order"])
}

fn json_fields(config: Value) -> Value {
    json!({"plugin": "json-fields", "config": config})
}

/// A broker whose topic `t` has `policy`, and spends tombstones at once.
pub fn broker_with(policy: Value, partitions: u8, cleanup: &str) -> Broker {
    let broker = Broker::for_kafka(MANUAL);
    broker.ok("PUT /v1/policies/p", policy);
    let config = json!({"weir.policy": "p", "cleanup.policy": cleanup, "retention.ms": -1, "delete.retention.ms": 0});
    broker.ok("PUT /v1/topics/t", json!({"partitions": partitions, "config": config}));
    broker
}

fn dry_run(broker: &Broker) -> Value {
    broker.ok("POST /v1/topics/t/clean", json!({"dry_run": true}))
}

fn warnings(report: &Value) -> Vec<&str> {
    report["warnings"].as_array().unwrap().iter().map(|warning| warning["message"].as_str().unwrap()).collect()
}

/// The values that are left in all of `t`.
fn values(broker: &Broker) -> Vec<String> {
    broker.weir("consume t --exit", "").ok().lines().map(String::from).collect()
}
