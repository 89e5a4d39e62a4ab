//! A real change stream with a known answer: every file change in Apache Kafka's repository up to
//! commit 1eb7644349, as gzipped lines of `{path, rev, op, blob, ts}`.

use std::io::Read;
use std::time::Instant;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::harness::Broker;

/// The SHA-256 of that commit's tree, as sorted lines of path and blob.
const TREE: &str = "ee6048ef431997d02ca8c5a60d81164fe9abc39b039dc0eea4fc1c23c673276e";

#[test]
#[ignore = "needs the stream's path in WEIR_HISTORY"]
fn cleaning_the_history_of_a_repository_leaves_its_tree() {
    let mut text = String::new();
    let file = std::fs::File::open(std::env::var("WEIR_HISTORY").unwrap()).unwrap();
    flate2::read::GzDecoder::new(file).read_to_string(&mut text).unwrap();
    let mut records: Vec<String> = text.lines().map(|line| format!("{{\"value\":{line}}}\n")).collect();
    assert_eq!(records.len(), 98_257);

    let policy = |keep: u8| {
        let facts = "key = ['/path'], version = '/rev', tombstone = { field = '/op', equals = 'd' }";
        let script = "key = 'value.path'\nversion = 'value.rev'\ntombstone = 'value.op == \"d\"'";
        format!(
            "[policies.plugin{keep}]\nplugin = 'json-fields'\nconfig = {{ {facts}, keep_versions = {keep} }}\n\
             [policies.script{keep}]\n{script}\nkeep_versions = {keep}\n"
        )
    };
    let broker = Broker::with(&(policy(1) + &policy(3)));
    let cases = [("unspent", 1, 10_061), ("three", 3, 19_478), ("spent", 1, 6_519)];
    for order in ["ordered", "shuffled"] {
        for (kind, (case, keep, expected)) in
            ["plugin", "script"].into_iter().flat_map(|kind| cases.map(|case| (kind, case)))
        {
            let (topic, policy) = (format!("{order}-{kind}-{case}"), format!("{kind}{keep}"));
            broker.create(&topic, json!({"cleanup.policy": "compact", "weir.policy": policy, "segment.bytes": "1MiB"}));
            let started = Instant::now();
            for request in records.chunks(5000) {
                assert_eq!(
                    broker
                        .send(
                            &format!("POST /v1/topics/{topic}/records"),
                            "application/x-ndjson",
                            request.concat().as_bytes()
                        )
                        .0,
                    200
                );
            }
            let loaded = started.elapsed();
            if case == "spent" {
                broker.alter(&topic, json!({"delete.retention.ms": 0}));
            }
            let (report, cleaned) = (broker.clean(&topic), started.elapsed() - loaded);
            let left = broker.read_from(&topic, 0, "format=json&max_records=10000");
            println!("{topic}: {} records left; sent in {loaded:.2?}, cleaned in {cleaned:.2?}", left.len());
            assert_eq!((left.len(), &report["unjudged"]), (expected, &json!(0)));

            let field = |record: &serde_json::Value, name: &str| record["value"][name].as_str().unwrap().to_owned();
            if case == "spent" {
                let mut tree: Vec<String> = left
                    .iter()
                    .map(|record| format!("{} {}\n", field(record, "path"), field(record, "blob")))
                    .collect();
                tree.sort();
                assert_eq!(
                    String::from_iter(Sha256::digest(tree.concat()).iter().map(|byte| format!("{byte:02x}"))),
                    TREE
                );
            }
        }
        fastrand::Rng::with_seed(6).shuffle(&mut records);
    }
}
