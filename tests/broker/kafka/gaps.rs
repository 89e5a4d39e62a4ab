//! Logs that end in offsets without records, after each kind of removal.

use std::time::{Duration, Instant};

use kafka_protocol::messages::FetchRequest;
use serde_json::{Value, json};
use weir_log::Batch;

use super::admin::delete_records;
use super::groups::committing;
use super::wire::{Wire, fetching, records, text};
use crate::harness::{Broker, MANUAL, eventually};

/// A topic for each kind of removal, named for it.
pub const REMOVALS: [&str; 6] = ["superseded", "spent", "expired", "erased", "retention", "trimmed"];

const SETTINGS: &str = r#"
[policies]
newest.version = "value.rev"
expiring.expire_at = "value.kept ? forever : timestamp"
owned.subject = "value.kept ? 'keeper' : 'leaver'"
holding.keep_until = "value.kept ? forever : timestamp"

[topics]
superseded = { cleanup.policy = "compact", weir.policy = "newest" }
spent = { cleanup.policy = "compact", delete.retention.ms = 0 }
expired = { cleanup.policy = "delete", retention.ms = -1, weir.policy = "expiring" }
erased = { cleanup.policy = "delete", retention.ms = -1, weir.policy = "owned" }
retention = { cleanup.policy = "delete", retention.ms = "1h", weir.policy = "holding" }
trimmed = { cleanup.policy = "delete", retention.ms = -1, weir.policy = "holding" }
"#;

/// A record that none of those topics removes.
pub fn kept(key: &str) -> Value {
    json!({"key": key, "value": {"rev": 2, "kept": true}, "timestamp": 1000})
}

/// A broker on which each topic of [`REMOVALS`] has records `a`, `b` and `c` at offsets 0 to 2, and ends at 6.
pub fn logs_that_end_in_gaps() -> Broker {
    let broker = Broker::for_kafka(&format!("{MANUAL}{SETTINGS}"));
    for topic in REMOVALS {
        broker.produce(topic, ["a", "b", "c"].map(kept));
        let removed = match topic {
            "spent" => json!({"key": "gone", "value": null}),
            _ => json!({"key": "a", "value": {"rev": 1, "kept": false}, "timestamp": 1000}),
        };
        broker.produce(topic, vec![removed; 3]);
        match topic {
            "erased" => _ = broker.ok("POST /v1/topics/erased/erasures", json!({"subject": "leaver"})),
            "trimmed" => assert_eq!(delete_records(&broker.kafka, topic, 6), (0, 0)),
            _ => _ = broker.clean(topic),
        }
        eventually("the last batch has gone", || {
            broker.clean(topic);
            broker.offsets(topic) == [0, 1, 2]
        });
    }
    broker
}

/// Each batch's next offset, and how many records it has.
pub fn shapes(batches: &[u8]) -> Vec<(i64, u32)> {
    Batch::frames(batches).map(|batch| (batch.next_offset().0, batch.record_count())).collect()
}

fn waiting(topic: &str, offset: i64, millis: i32) -> FetchRequest {
    fetching(topic, &[offset], 1000).with_min_bytes(1).with_max_wait_ms(millis)
}

#[test]
fn a_fetch_in_the_last_gap_waits_and_is_then_taken_to_the_end() {
    let broker = logs_that_end_in_gaps();
    let mut wire = Wire::to(&broker.kafka);
    for topic in REMOVALS {
        let started = Instant::now();
        let response = wire.call(12, waiting(topic, 3, 50));
        assert!(started.elapsed() >= Duration::from_millis(50), "{topic}");
        assert_eq!(shapes(response.responses[0].partitions[0].records.as_ref().unwrap()), [(6, 0)], "{topic}");
    }
}

#[test]
fn a_write_after_a_gap_ends_the_wait_and_comes_without_the_stored_empty_batch() {
    let broker = logs_that_end_in_gaps();
    let mut wire = Wire::to(&broker.kafka);
    for topic in REMOVALS {
        wire.send(12, &waiting(topic, 3, i32::MAX));
        broker.produce(topic, [kept("d")]);
        let response = wire.receive::<FetchRequest>(12);
        assert_eq!(shapes(response.responses[0].partitions[0].records.as_ref().unwrap()), [(7, 1)], "{topic}");

        assert_eq!(shapes(&wire.fetch(topic, 0, 1000).records.unwrap()), [(3, 3)], "{topic}");
        assert_eq!(records(&wire.fetch(topic, 4, 1).records.unwrap())[0].0, 6, "{topic}");
    }
    assert_eq!(shapes(&std::fs::read(&broker.files("spent", ".log")[0]).unwrap()), [(3, 3), (6, 0)]);
}

#[test]
fn lag_counts_only_the_records_that_are_left() {
    let broker = logs_that_end_in_gaps();
    let lag_at = |topic: &str, offset: i64| {
        let mut request = committing(topic, "", -1, offset);
        request.topics[0].name = text(topic);
        assert_eq!(Wire::to(&broker.kafka).call(8, request).topics[0].partitions[0].error_code, 0);
        let lag = broker.get(&format!("/groups/{topic}"))["lag"].as_f64();
        assert_eq!(broker.metric(&format!(r#"weir_group_lag{{group="{topic}",partition="0",topic="{topic}"}}"#)), lag);
        lag.unwrap() as i64
    };
    for topic in REMOVALS {
        assert_eq!([-1, 0, 2, 3, 6].map(|offset| lag_at(topic, offset)), [3, 3, 1, 0, 0], "{topic}");
        broker.produce(topic, [kept("d")]);
        assert_eq!([1, 4, 99].map(|offset| lag_at(topic, offset)), [3, 1, 0], "{topic}");
    }
}
