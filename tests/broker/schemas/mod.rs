//! The schema registry, and policies that decode records.

mod commands;
mod oracles;
mod policies;
mod registry;
mod remote;
mod rights;
mod serializers;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::harness::Broker;

/// All that the manual says "newest by version" and erasing a customer take.
pub const NEWEST: &str = r#"
[policies.newest]
value_format = "registry"
version = "value.rev"
subject = "value.customer"

[topics.orders]
cleanup.policy = "compact"
weir.policy = "newest"
"#;

/// An Avro schema with a `rev` and a `customer`, both numbers, after these other fields.
pub fn order_schema(others: &[Value]) -> String {
    let own = ["rev", "customer"].map(|name| json!({"name": name, "type": "long"}));
    json!({"type": "record", "name": "Order", "fields": ([others, &own].concat())}).to_string()
}

/// It reads an order's `rev` as its `customer`, and the reverse.
fn swapped_schema() -> String {
    let fields = ["customer", "rev"].map(|name| json!({"name": name, "type": "long"}));
    json!({"type": "record", "name": "Order", "fields": fields}).to_string()
}

fn optional(name: &str) -> Value {
    json!({"name": name, "type": ["null", "string"], "default": null})
}

fn framed(id: u64, payload: &[u8]) -> String {
    BASE64_STANDARD.encode([&[0], &(id as u32).to_be_bytes()[..], payload].concat())
}

/// A record of the plain [`order_schema`], written by hand under an id that weir need not know. Numbers are below 64.
pub fn order(id: u64, key: &str, rev: u8, customer: u8) -> Value {
    json!({"key": key, "value_base64": framed(id, &[2 * rev, 2 * customer])})
}

/// `request` is a method, and a path under `/registry`.
pub fn ask(broker: &Broker, request: &str, body: Value) -> (u16, Value) {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    broker.send(&request.replacen(" /", " /registry/", 1), "application/vnd.schemaregistry.v1+json", body.as_bytes())
}

#[track_caller]
pub fn ok(broker: &Broker, request: &str, body: Value) -> Value {
    let (status, reply) = ask(broker, request, body);
    assert_eq!(status, 200, "{request}: {reply}");
    reply
}

#[track_caller]
fn get(broker: &Broker, path: &str) -> Value {
    ok(broker, &format!("GET {path}"), Value::Null)
}

/// `expected` is Confluent's code, which starts with the status, and part of the message.
#[track_caller]
fn refuses(broker: &Broker, request: &str, body: Value, expected: (u64, &str)) {
    let (status, reply) = ask(broker, request, body);
    assert_eq!(reply["error_code"], expected.0, "{request}: {reply}");
    assert!(expected.0.to_string().starts_with(&status.to_string()), "{request}: {status}");
    assert!(reply["message"].as_str().unwrap().contains(expected.1), "{request}: {reply}");
}

/// Registers an Avro schema, and returns its id.
#[track_caller]
pub fn register(broker: &Broker, subject: &str, schema: &str) -> u64 {
    ok(broker, &format!("POST /subjects/{subject}/versions"), json!({"schema": schema}))["id"].as_u64().unwrap()
}

/// Adds the plain [`order_schema`] under another registry's id.
#[track_caller]
pub fn import(broker: &Broker, id: u64) {
    ok(broker, "POST /subjects/orders-value/versions", json!({"schema": order_schema(&[]), "id": id}));
}

fn url_of(broker: &Broker) -> String {
    format!("{}/registry", broker.url)
}
