//! Apache Kafka's own tool reads weir's files, and says what `weir dump` says.

use serde_json::json;

use super::{Client, tool};
use crate::harness::{Broker, MANUAL};

#[test]
#[ignore = "needs the Java peers"]
fn java_dump_log_segments_agrees_with_weir_dump_before_and_after_cleaning() {
    let broker = Broker::for_kafka(&format!(
        "{MANUAL}[topics.t]\ncleanup.policy = 'compact'\nsegment.bytes = '8KiB'\nindex.interval.bytes = 300\n"
    ));
    let mut rng = fastrand::Rng::with_seed(7);
    for (codec, time) in ["uncompressed", "gzip", "snappy", "lz4", "zstd"]
        .into_iter()
        .zip(["CreateTime", "LogAppendTime"].into_iter().cycle())
    {
        broker.alter("t", json!({"compression.type": codec, "message.timestamp.type": time, "segment.ms": "100y", "delete.retention.ms": 0}));
        for _ in 0..12 {
            let record = |_| json!({"key": rng.u8(..), "value": "value ".repeat(rng.usize(1..9)) + "end", "headers": [{"key": "h", "value": null}], "timestamp": rng.u32(..)});
            broker.produce("t", Vec::from_iter((0..8).map(record)));
        }
    }
    broker.alter("t", json!({"message.timestamp.type": "CreateTime"}));
    Client::Java.produce(&broker.kafka, "t lz4", 0..20);
    // Once this is spent, the log ends in an empty batch.
    broker.produce("t", [json!({"key": "last", "value": null})]);

    for expected in ["count: 8 ", "count: 0 "] {
        let files = [".log", ".index", ".timeindex"].into_iter().flat_map(|suffix| {
            // The active segment's indexes are still being written.
            broker.files("t", suffix).into_iter().rev().skip(1).map(|path| path.to_str().unwrap().to_owned())
        });
        let files: Vec<String> = files.collect();
        let kafkas = tool(&format!("DumpLogSegments --print-data-log --files {}", files.join(",")), "");
        assert!(!kafkas.err.contains("Mismatches") && !kafkas.err.contains("Out of order"), "{}", kafkas.err);

        let ours = broker.weir(&format!("dump {}", files.join(" ")), "").ok();
        assert!(ours.contains(expected) && ours.contains("compresscodec: snappy") && ours.contains("\ntimestamp: "));
        for (kafkas, ours) in kafkas.ok().split('\n').zip(ours.split('\n')) {
            assert_eq!(kafkas, ours);
        }
        assert!(!ours.contains("isvalid: false"));
        broker.clean("t");
    }
    let producers = tool(&format!("DumpLogSegments --files {}", broker.files("t", ".snapshot")[0].display()), "").ok();
    assert!(producers.contains("producerEpoch: 0") && producers.contains("lastSequence: 19 "), "{producers}");
}
