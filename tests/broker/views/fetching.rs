//! What a fetch leaves out, and what it serves as stored.

use serde_json::{Value, json};
use weir_log::{Batch, Codec, NewRecord, Timestamp};

use super::{broker_with, expiring, rev, served};
use crate::harness::{Broker, MANUAL, eventually, offsets};
use crate::kafka::wire::{Wire, batch_of, fetching, from_producer, now, records};

#[test]
fn a_stale_write_is_left_out_and_every_real_update_is_served() {
    let mut broker = broker_with("");
    broker.produce("t", [rev("a", 1), rev("a", 3), rev("b", 2), rev("a", 2), rev("a", 3), rev("b", 1)]);
    assert_eq!(served(&broker, "t"), [0, 1, 2, 4]);
    broker.restart();
    assert_eq!(served(&broker, "t"), [0, 1, 2, 4]);

    assert_eq!(offsets(&broker.read_from("t", 0, "view=stored")), [0, 1, 2, 3, 4, 5]);
    assert_eq!(broker.weir("consume t -e", "").ok().lines().count(), 4);
    assert_eq!(broker.weir("consume t -e --stored", "").ok().lines().count(), 6);
    broker.refuses("GET /v1/topics/t/partitions/0/records?view=all", "", (400, "invalid_request", "stored"));
}

#[test]
fn a_topic_whose_view_is_stored_serves_all_unless_a_request_asks_otherwise() {
    let broker = broker_with("weir.read.view = 'stored'");
    broker.produce("t", [rev("a", 2), rev("a", 1)]);
    assert_eq!(served(&broker, "t"), [0, 1]);
    assert_eq!(offsets(&broker.read_from("t", 0, "view=current")), [0]);
}

#[test]
fn a_record_that_expires_goes_at_once_with_all_that_it_hides() {
    let broker = broker_with("");
    broker.produce("t", [rev("a", 1), rev("b", 1), expiring("a", 2, 1500), expiring("c", 1, 3_600_000), rev("a", 1)]);
    eventually("it expires", || offsets(&broker.read_from("t", 0, "")) == [1, 3]);
    assert_eq!((served(&broker, "t"), broker.offsets("t").len()), (vec![1, 3], 5));
}

#[test]
fn a_held_record_is_served_with_the_dead_one_that_it_pins() {
    let broker = broker_with("");
    let mut kept = rev("a", 1);
    kept["value"]["keep"] = (now() + 3_600_000).into();
    broker.produce("t", [kept, expiring("a", 2, -1), expiring("b", 1, -1), json!({"key": "c", "value": "not JSON"})]);
    assert_eq!(served(&broker, "t"), [0, 1, 3]);
    broker.ok("PUT /v1/topics/t/holds/owner%20of%20b", Value::Null);
    assert_eq!(served(&broker, "t"), [0, 1, 2, 3]);
}

#[test]
fn an_eraser_that_is_superseded_keeps_no_erased_record_in_view() {
    let broker = Broker::for_kafka(&format!(
        "{MANUAL}policies.p = {{ subject = 'value.owner', erases_subject = 'has(value.forget)' }}\n\
         topics.t = {{ cleanup.policy = 'compact', weir.policy = 'p' }}"
    ));
    let record = |key: &str, owner: &str| json!({"key": key, "value": {"owner": owner}});
    let eraser = |key: &str, owner: &str| json!({"key": key, "value": {"owner": owner, "forget": true}});
    broker.produce("t", [record("o", "x"), eraser("k", "x"), record("k", "y"), eraser("z", "y")]);
    assert_eq!(served(&broker, "t"), [3]);
}

#[test]
fn a_groups_lag_does_not_count_what_it_will_not_be_served() {
    let broker = broker_with("");
    broker.produce("t", [rev("a", 2), rev("b", 1), rev("a", 1), expiring("c", 1, -1)]);
    assert_eq!(served(&broker, "t"), [0, 1]);
    broker.ok("PUT /v1/groups/g/offsets", json!({"offsets": [{"topic": "t", "partition": 0, "offset": 1}]}));
    assert_eq!(broker.get("/groups/g")["lag"], 1);
}

#[test]
fn records_within_the_minimum_lag_are_served_as_stored() {
    let broker = broker_with("min.compaction.lag.ms = '1h'");
    broker.produce("t", [rev("a", 2), rev("a", 1), expiring("b", 1, -1)]);
    assert_eq!(served(&broker, "t"), [0, 1, 2]);
}

#[test]
fn a_policy_hides_nothing_until_it_is_approved_nor_while_it_is_paused() {
    let broker = broker_with("");
    broker.create("u", json!({"cleanup.policy": "compact"}));
    broker.produce("u", [rev("a", 2), rev("a", 1)]);
    broker.alter("u", json!({"weir.policy": "sessions"}));
    assert_eq!(served(&broker, "u"), [0, 1]);
    broker.clean("u");
    broker.produce("u", [rev("a", 1)]);
    assert_eq!(served(&broker, "u"), [0]);
    broker.alter("u", json!({"weir.cleaner.mode": "paused"}));
    assert_eq!(served(&broker, "u"), [0, 2]);
}

#[test]
fn a_policy_that_cannot_load_stops_no_reader_and_a_lookup_says_why_it_cannot_answer() {
    let broker = Broker::for_kafka(
        "policies.p.plugin = 'missing.wasm'\ntopics.t = { cleanup.policy = 'compact', weir.policy = 'p' }",
    );
    broker.produce("t", [rev("a", 2), rev("a", 1)]);
    assert_eq!(served(&broker, "t"), [0, 1]);
    broker.refuses("GET /v1/topics/t/keys/a", "", (409, "blocked", "missing.wasm"));
    broker.refuses("GET /v1/topics/t/table", "", (409, "blocked", "missing.wasm"));
}

#[test]
fn a_batch_that_loses_records_keeps_its_codec_and_producer_and_one_that_loses_none_keeps_its_bytes() {
    let broker = broker_with("");
    let mut wire = Wire::to(&broker.kafka);
    for (id, codec) in (0..).zip(Codec::ALL) {
        let key = [b'a' + id as u8];
        let record = |value| NewRecord { timestamp: Timestamp(now()), key: Some(&key), value, headers: &[] };
        let [second, first, third] = [br#"{"rev":2}"#, br#"{"rev":1}"#, br#"{"rev":3}"#].map(|it| record(Some(it)));
        let whole = from_producer(batch_of(codec, [first, second]), id, 0, 0);
        let at = wire.produce("t", whole.clone()).base_offset;
        wire.produce("t", from_producer(batch_of(codec, [first, third, second]), id, 0, 2));

        let bytes = wire.fetch("t", at, 1 << 20).records.unwrap();
        assert_eq!(bytes[16..whole.len()], whole[16..]);
        let thinned = Batch::parse(&bytes[whole.len()..]).unwrap();
        assert_eq!((thinned.codec(), thinned.producer_id(), thinned.next_offset().0), (codec, id, at + 5));
        assert_eq!(Vec::from_iter(records(&bytes).into_iter().map(|it| it.0 - at)), [0, 1, 3]);
    }
}

#[test]
fn a_waiting_consumer_is_not_woken_with_a_stale_write_and_gets_the_next_real_one() {
    let broker = broker_with("");
    broker.produce("t", [rev("a", 5)]);
    let mut wire = Wire::to(&broker.kafka);
    wire.send(12, &fetching("t", &[1], 1 << 20).with_max_wait_ms(40_000).with_min_bytes(1));
    std::thread::scope(|scope| {
        let over_http = scope.spawn(|| broker.get("/topics/t/partitions/0/records?offset=1&wait_ms=40000"));
        broker.produce("t", [rev("a", 4)]);
        broker.produce("t", [rev("a", 6)]);
        assert_eq!(offsets(over_http.join().unwrap()["records"].as_array().unwrap()), [2]);
    });
    let answer = wire.receive::<kafka_protocol::messages::FetchRequest>(12).responses.remove(0).partitions.remove(0);
    assert_eq!(Vec::from_iter(records(&answer.records.unwrap()).into_iter().map(|it| it.0)), [2]);
}

#[test]
fn a_long_log_is_judged_once_for_readers_and_passes_and_a_restart_has_readers_wait() {
    const RECORDS: u32 = 150_000;
    let mut broker = broker_with("segment.bytes = '4MiB'");
    for first in (0..RECORDS).step_by(10_000) {
        broker.produce("t", (first..first + 10_000).map(|number| rev(&(number % 50).to_string(), RECORDS - number)));
    }
    let judged = |broker: &Broker| broker.metric(r#"weir_policy_records_total{policy="sessions",topic="t"}"#);
    let first_of_each = Vec::from_iter(0..50);
    let read_as_a_consumer = |broker: &Broker| {
        let request = fetching("t", &[0], 1 << 20).with_max_wait_ms(40_000).with_min_bytes(1);
        let answer = Wire::to(&broker.kafka).call(12, request).responses.remove(0).partitions.remove(0);
        Vec::from_iter(records(&answer.records.unwrap()).into_iter().map(|it| it.0))
    };
    assert_eq!(read_as_a_consumer(&broker), first_of_each);
    broker.ok("POST /v1/topics/t/clean", json!({"dry_run": true}));
    broker.get("/topics/t/partitions/0/segments?fates=true");
    assert_eq!(judged(&broker), Some(RECORDS.into()));

    broker.restart();
    assert_eq!(offsets(&broker.read_from("t", 0, "")), first_of_each);
    broker.clean("t");
    assert_eq!((served(&broker, "t"), judged(&broker)), (first_of_each, Some(0.0)));
}
