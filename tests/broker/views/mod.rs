//! Readers get the policy's answer at once: fetches, lookups, tables and markers.

mod fetching;
mod lookups;
mod markers;
mod refusing;

use serde_json::{Value, json};

use crate::harness::{Broker, MANUAL, offsets};
use crate::kafka::wire::{Wire, now};

/// The highest `rev` wins, until its time `until`.
pub const SESSIONS: &str = "[policies.sessions]\nversion = 'value.rev'\nsubject = 'value.?owner'\n\
                            expire_at = 'has(value.until) ? timestamp_ms(value.until) : null'\n\
                            keep_until = 'has(value.keep) ? timestamp_ms(value.keep) : null'\n";

/// A broker with the cleaner off, and a topic `t` under [`SESSIONS`] with these further `settings`.
fn broker_with(settings: &str) -> Broker {
    Broker::for_kafka(&format!(
        "{MANUAL}{SESSIONS}[topics.t]\ncleanup.policy = 'compact'\nweir.policy = 'sessions'\n{settings}"
    ))
}

pub fn rev(key: &str, rev: u32) -> Value {
    json!({"key": key, "value": {"rev": rev, "owner": format!("owner of {key}")}})
}

/// A record that expires so many `millis` from now.
pub fn expiring(key: &str, revision: u32, millis: i64) -> Value {
    let mut record = rev(key, revision);
    record["value"]["until"] = (now() + millis).into();
    record
}

/// The offsets that a fetch serves, which must be the same over both protocols.
#[track_caller]
fn served(broker: &Broker, topic: &str) -> Vec<i64> {
    let over_http = offsets(&broker.read_from(topic, 0, "max_records=2"));
    let over_kafka = Vec::from_iter(Wire::to(&broker.kafka).read(topic).into_iter().map(|(offset, _)| offset));
    assert_eq!(over_http, over_kafka);
    over_http
}

/// The records of `weir table`, and its last line.
#[track_caller]
pub fn table(broker: &Broker, topic: &str) -> (Vec<Value>, Value) {
    let printed = broker.weir(&format!("table {topic}"), "").ok();
    let mut lines = Vec::from_iter(printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let last = lines.pop().unwrap();
    (lines, last)
}
