//! `weir import`, on folders that are laid out as Kafka's are. `peers` has Kafka's own.

use std::path::Path;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Broker, repository};
use crate::kafka::wire::{Wire, batch, from_producer, patched};

/// Writes a segment that has each batch at its offset.
fn segment(broker: &Broker, partition: &str, batches: &[(i64, Vec<u8>)]) {
    let placed =
        |(offset, batch): &(i64, Vec<u8>)| patched(patched(batch.clone(), 0, &offset.to_be_bytes()), 12, &[0, 0, 0, 3]);
    let folder = broker.path("kafka").join(partition);
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(
        folder.join(format!("{:020}.log", batches[0].0)),
        batches.iter().flat_map(placed).collect::<Vec<u8>>(),
    )
    .unwrap();
}

/// Every file under `folder`, with its time and its bytes.
pub fn contents(folder: &Path) -> Vec<(String, std::time::SystemTime, Vec<u8>)> {
    let of = |entry: std::io::Result<std::fs::DirEntry>| match entry.unwrap().path() {
        path if path.is_dir() => contents(&path),
        path => vec![(
            path.display().to_string(),
            path.metadata().unwrap().modified().unwrap(),
            std::fs::read(&path).unwrap(),
        )],
    };
    let mut all: Vec<_> = folder.read_dir().unwrap().flat_map(of).collect();
    all.sort();
    all
}

fn stopped() -> Broker {
    let mut broker = Broker::for_kafka("");
    broker.stop(Signal::TERM);
    broker
}

#[test]
fn a_log_folder_arrives_with_its_offsets_its_start_and_its_producers() {
    let mut broker = stopped();
    segment(&broker, "t-0", &[(10, batch("ab")), (20, batch("c"))]);
    segment(&broker, "t-0", &[(30, from_producer(batch("d"), 5, 0, 8))]);
    for other in ["t-2", "__consumer_offsets-0", "old-0.0123-delete"] {
        segment(&broker, other, &[(0, batch("z"))]);
    }
    std::fs::write(broker.path("kafka/log-start-offset-checkpoint"), "0\r\n1\r\nt 0 11\r\n").unwrap();
    let (source, data) = (contents(&broker.path("kafka")), contents(&broker.path("data")));

    broker.weir("import kafka -c weir.toml", "").fails_with("--set cleanup.policy=");
    let plan = broker.weir("import kafka -c weir.toml --set cleanup.policy=delete --dry-run", "").ok();
    for line in [
        "t      0          11     31   3 ",
        "1 of its first 3 partitions",
        "skipped __consumer_offsets",
        "skipped old-0",
    ] {
        assert!(plan.contains(line), "{plan}");
    }
    assert!(contents(&broker.path("data")) == data);
    broker.weir("import kafka -c weir.toml --set cleanup.policy=delete", "").ok();
    broker.weir("import kafka/t-0 -c weir.toml --set cleanup.policy=delete", "").fails_with("already holds a log");
    assert!(contents(&broker.path("kafka")) == source);

    broker.start();
    assert_eq!(broker.offsets("t"), [11, 20, 30]);
    assert_eq!(broker.get("/topics/t")["config"], json!({"cleanup.policy": "delete", "retention.ms": "-1"}));
    let mut wire = Wire::to(&broker.kafka);
    assert_eq!(
        [8, 9].map(|sequence| wire.produce("t", from_producer(batch("d"), 5, 0, sequence)).base_offset),
        [30, 31]
    );
    segment(&broker, "u-0", &[(0, batch("a"))]);
    broker
        .weir("import kafka/u-0 -c weir.toml --set cleanup.policy=compact", "")
        .fails_with("in use by another broker");
}

#[test]
fn an_import_brings_no_record_under_settings_that_were_not_given_for_its_topic() {
    let mut broker = stopped();
    broker.configure("log.retention.hours = 168\nlog.retention.bytes = 1");
    ["t-0", "t-1"].iter().for_each(|partition| segment(&broker, partition, &[(0, batch("a"))]));
    let report = broker.weir("import kafka/t-0 -c weir.toml --set cleanup.policy=delete", "").ok();
    assert!(report.contains("no retention.bytes was given") && report.contains("has no log-start-offset"), "{report}");
    let second = "import kafka/t-1 -c weir.toml --set cleanup.policy=";
    broker.weir(&format!("{second}compact"), "").fails_with("import with --set cleanup.policy=delete");
    broker.weir(&format!("{second}delete"), "").ok();
    broker.start();
    let config = json!({"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"});
    assert_eq!(broker.get("/topics/t")["config"], config);
}

#[test]
fn every_log_that_cannot_be_served_is_refused_by_name_and_nothing_is_copied() {
    let mut broker = stopped();
    let mut torn = batch("ab");
    torn.pop();
    segment(&broker, "fine-0", &[(0, batch("a"))]);
    segment(&broker, "transactions-0", &[(0, batch("a")), (1, patched(batch("b"), 22, &[1 << 4]))]);
    segment(&broker, "old-0", &[(0, patched(batch("a"), 16, &[1]))]);
    segment(&broker, "torn-0", &[(0, batch("a")), (1, torn)]);
    let refusal = broker.weir("import kafka -c weir.toml -s cleanup.policy=compact", "").err;
    for (folder, cause) in
        [("transactions-0", "transaction at offset 1"), ("old-0", "old message format 1"), ("torn-0", "damaged")]
    {
        assert!(refusal.lines().any(|line| line.contains(folder) && line.contains(cause)), "{refusal}");
    }
    assert!(!broker.path("data/fine-0").exists());
    broker.weir("import data -c weir.toml -s cleanup.policy=compact", "").fails_with("which is the source");

    broker.weir("import kafka -c weir.toml -s cleanup.policy=compact -t fine", "").ok();
    broker.start();
    assert_eq!(broker.offsets("fine"), [0]);
}

#[test]
fn server_properties_become_valid_toml_that_lists_what_was_left() {
    let broker = Broker::new("");
    let properties = std::fs::read_to_string(repository().join("tests/fixtures/server.properties")).unwrap();
    let convert = |text: String| {
        std::fs::write(broker.path("server.properties"), text).unwrap();
        broker.weir("import server.properties", "").ok()
    };
    let toml = convert(properties.clone());
    assert_eq!(convert(format!("\u{feff}{}", properties.replace('\n', "\r\n"))), toml);
    for line in [r#""listen.kafka" = "0.0.0.0:9092""#, r#""log.retention.hours" = 72"#, r#"#   "ssl.key.password": "#] {
        assert!(toml.contains(line) && !toml.contains("secret"), "{toml}");
    }
    std::fs::write(broker.path("new.toml"), &toml).unwrap();
    broker.weir("check -c new.toml", "").fails_with("set allow.anonymous = true");
    std::fs::write(broker.path("new.toml"), toml + "allow.anonymous = true").unwrap();
    broker.weir("check -c new.toml", "").ok();
}
