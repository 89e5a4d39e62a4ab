//! One workload goes to Apache Kafka and to weir, and then Kafka's logs go to weir.

use std::collections::BTreeSet;

use rustix::process::{Pid, Signal, kill_process};
use weir_log::{Codec, Header, NewRecord, Timestamp};

use super::start_kafka;
use crate::harness::{Broker, MANUAL, eventually};
use crate::importing::contents;
use crate::kafka::admin::{altering, creating, delete_records};
use crate::kafka::wire::{Wire, batch, batch_of, from_producer, now, patched};

const BATCHES: i32 = 1500;

/// Batches in every codec, with tombstones, empty values, headers, times out of order, and retries.
fn workload(start: i64) -> Vec<Vec<u8>> {
    let (mut rng, mut batches, mut sequence) = (fastrand::Rng::with_seed(2026), Vec::new(), 0);
    let texts: Vec<String> = (0..3000).map(|n| format!("{n}.").repeat(n % 7)).collect();
    let headers = [Header { key: b"h", value: Some(b"1") }, Header { key: b"h", value: None }];
    for _ in 0..BATCHES {
        let (codec, count, is_idempotent) = (Codec::ALL[rng.usize(..5)], rng.i32(1..40), rng.bool());
        let record = |_| NewRecord {
            timestamp: Timestamp(start + rng.i64(..).rem_euclid(600_000)),
            key: Some(texts[rng.usize(1..3000).min(rng.usize(1..3000))].as_bytes()),
            value: (rng.u8(..8) > 0).then(|| texts[rng.usize(..3000)].as_bytes()),
            headers: &headers[..rng.usize(..3)],
        };
        let batch = batch_of(codec, (0..count).map(record));
        if is_idempotent {
            batches.extend(vec![from_producer(batch, 42, 0, sequence); rng.usize(1..3)]);
            sequence += count;
        } else {
            batches.push(batch);
        }
    }
    // Both close a segment for a record that is stamped `segment.ms` after its first.
    batches.push(batch_of(
        Codec::None,
        [NewRecord { timestamp: Timestamp(now()), key: Some(b"closer"), value: Some(b""), headers: &[] }],
    ));
    batches
}

/// Sends the workload and some faults, and returns each answer's error code and offset.
fn feed(address: &str, batches: &[Vec<u8>], segment_setting: &str) -> Vec<(i16, i64)> {
    let mut wire = Wire::to(address);
    for topic in ["t", "trimmed"] {
        let settings = [(segment_setting, "60000"), ("segment.ms", "3600000"), ("min.cleanable.dirty.ratio", "0")];
        assert_eq!(wire.call(7, creating(topic, 1, 1, &settings).with_timeout_ms(30_000)).topics[0].error_code, 0);
        eventually("it has a leader", || wire.fetch(topic, 0, 1).error_code == 0);
    }
    let faults = [
        from_producer(batch("a"), 42, 0, 1_000_000),
        from_producer(batch("a"), 42, 1, 5),
        from_producer(batch("a"), 43, 0, -1),
        patched(batch("a"), 7, &[1]),
        patched(batch("ab"), 26, &[5]),
        patched(batch("a"), 27, &(now() * 1000).to_be_bytes()),
        [batch("a"), batch("b")].concat(),
    ];
    let sent = batches
        .iter()
        .chain(&faults)
        .map(|batch| ("t", batch))
        .chain(batches[..50].iter().map(|batch| ("trimmed", batch)));
    let mut answers: Vec<_> = sent
        .map(|(topic, batch)| wire.produce(topic, batch.clone()))
        .map(|it| (it.error_code, it.base_offset))
        .collect();
    answers.push(delete_records(address, "trimmed", 77));
    assert_eq!(wire.call(1, altering("t", 0, "cleanup.policy", "compact")).responses[0].error_code, 0);
    answers
}

#[test]
#[ignore = "needs the Java peers"]
fn java_kafka_and_weir_compact_one_workload_alike_and_kafkas_logs_import_unchanged() {
    let (broker, start) = (Broker::for_kafka(MANUAL), now() - 24 * 3_600_000);
    let ((mut kafka, address), batches) = (start_kafka(&broker), workload(start));
    assert_eq!(feed(&broker.kafka, &batches, "segment.bytes"), feed(&address, &batches, "internal.segment.bytes"));

    let written = Wire::to(&broker.kafka).read("t");
    broker.clean("t");
    let keys: BTreeSet<&str> = written.iter().map(|(_, record)| record.split(' ').next().unwrap()).collect();
    eventually("Kafka has compacted", || Wire::to(&address).read("t").len() == keys.len());
    let view = |address: &str| {
        let mut wire = Wire::to(address);
        let found = [-1, -2, start + 300_000, start + 599_000]
            .map(|time| [wire.list_offset("t", time), wire.list_offset("trimmed", time)]);
        (found, wire.read("t"), wire.read("trimmed"))
    };
    let kafkas = view(&address);
    assert!(kafkas.1.len() < written.len() / 10 && kafkas.1.iter().any(|(_, record)| record.contains(") None ")));
    assert_eq!(view(&broker.kafka), kafkas);

    let mut second = Broker::for_kafka(MANUAL);
    second.stop(Signal::TERM);
    let import = |topic: &str, cleanup: &str| {
        second.weir(
            &format!("import {} -c weir.toml -t {topic} -s cleanup.policy={cleanup}", broker.path("kafka").display()),
            "",
        )
    };
    import("t", "compact").fails_with("Kafka is running");
    kill_process(Pid::from_child(&kafka.child), Signal::TERM).unwrap();
    kafka.child.wait().unwrap();
    let source = contents(&broker.path("kafka"));
    import("t", "compact").ok();
    import("trimmed", "delete").ok();
    assert!(contents(&broker.path("kafka")) == source);
    second.start();
    assert_eq!(view(&second.kafka), kafkas);
    second.clean("t");
    assert_eq!(view(&second.kafka), kafkas);
}
