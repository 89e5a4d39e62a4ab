//! A real change stream with a known answer: every file change in Apache Kafka's repository up to
//! commit 1eb7644349, as gzipped lines of `{path, rev, op, blob, ts}`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::process::Command;
use std::time::Instant;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::harness::{Broker, MANUAL, run};
use crate::views::table;

/// The SHA-256 of that commit's tree, as sorted lines of path and blob.
const TREE: &str = "ee6048ef431997d02ca8c5a60d81164fe9abc39b039dc0eea4fc1c23c673276e";

const SCRIPT: &str = "key = 'value.path'\nversion = 'value.rev'\ntombstone = 'value.op == \"d\"'";

/// Each change as a line to produce.
fn records() -> Vec<String> {
    let mut text = String::new();
    let file = std::fs::File::open(std::env::var("WEIR_HISTORY").unwrap()).unwrap();
    flate2::read::GzDecoder::new(file).read_to_string(&mut text).unwrap();
    let records: Vec<String> = text.lines().map(|line| format!("{{\"value\":{line}}}\n")).collect();
    assert_eq!(records.len(), 98_257);
    records
}

fn produce(broker: &Broker, topic: &str, records: &[String]) {
    for request in records.chunks(5000) {
        let route = format!("POST /v1/topics/{topic}/records");
        assert_eq!(broker.send(&route, "application/x-ndjson", request.concat().as_bytes()).0, 200);
    }
}

/// What [`TREE`] would be for the files of these `changes`.
fn tree_of(changes: impl IntoIterator<Item = Value>) -> String {
    let line = |change: Value| format!("{} {}\n", change["path"].as_str().unwrap(), change["blob"].as_str().unwrap());
    let mut tree = Vec::from_iter(changes.into_iter().map(line));
    tree.sort();
    String::from_iter(Sha256::digest(tree.concat()).iter().map(|byte| format!("{byte:02x}")))
}

#[test]
#[ignore = "needs the stream's path in WEIR_HISTORY, and kcat"]
fn kcat_a_table_and_lookups_each_get_the_tree_from_a_shuffled_history_that_is_never_cleaned() {
    let mut records = records();
    fastrand::Rng::with_seed(6).shuffle(&mut records);
    let topic = "[topics.t]\npartitions = 3\ncleanup.policy = 'compact'\nweir.policy = 'p'\nsegment.bytes = '1MiB'";
    let broker = Broker::for_kafka(&format!("{MANUAL}[policies.p]\n{SCRIPT}\n{topic}"));
    produce(&broker, "t", &records);
    let parse = |json: &str| serde_json::from_str::<Value>(json).unwrap();

    let consumed = run(Command::new("kcat").args(["-C", "-e", "-q", "-t", "t", "-b", &broker.kafka]), "").ok();
    let last_of_path =
        BTreeMap::from_iter(consumed.lines().map(parse).map(|change| (change["path"].to_string(), change)));
    println!("the consumer was served {} records of {} paths", consumed.lines().count(), last_of_path.len());
    assert_eq!(tree_of(last_of_path.into_values().filter(|change| change["op"] != "d")), TREE);

    assert_eq!(tree_of(table(&broker, "t").0.iter().map(|record| parse(record["value"].as_str().unwrap()))), TREE);

    let paths =
        BTreeSet::from_iter(records.iter().map(|line| parse(line)["value"]["path"].as_str().unwrap().to_owned()));
    let look_up = |path: &String| {
        let route = format!("GET /v1/topics/t/keys/{}?format=json", utf8_percent_encode(path, NON_ALPHANUMERIC));
        let (status, mut reply) = broker.send(&route, "application/json", b"");
        assert!(status == 200 || reply["error"] == "unknown_key", "{reply}");
        (status == 200).then(|| reply["records"][0]["value"].take())
    };
    assert_eq!(tree_of(paths.iter().filter_map(look_up)), TREE);
}

#[test]
#[ignore = "needs the stream's path in WEIR_HISTORY"]
fn cleaning_the_history_of_a_repository_leaves_its_tree() {
    let mut records = records();
    let policy = |keep: u8| {
        let facts = "key = ['/path'], version = '/rev', tombstone = { field = '/op', equals = 'd' }";
        format!(
            "[policies.plugin{keep}]\nplugin = 'json-fields'\nconfig = {{ {facts}, keep_versions = {keep} }}\n\
             [policies.script{keep}]\n{SCRIPT}\nkeep_versions = {keep}\n"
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
            produce(&broker, &topic, &records);
            let loaded = started.elapsed();
            if case == "spent" {
                broker.alter(&topic, json!({"delete.retention.ms": 0}));
            }
            let (report, cleaned) = (broker.clean(&topic), started.elapsed() - loaded);
            let left = broker.read_from(&topic, 0, "format=json&max_records=10000");
            println!("{topic}: {} records left; sent in {loaded:.2?}, cleaned in {cleaned:.2?}", left.len());
            assert_eq!((left.len(), &report["unjudged"]), (expected, &json!(0)));

            if case == "spent" {
                assert_eq!(tree_of(left.into_iter().map(|mut record| record["value"].take())), TREE);
            }
        }
        fastrand::Rng::with_seed(6).shuffle(&mut records);
    }
}
