//! `weir import`, on folders that are laid out as Kafka's are. `peers` has Kafka's own.

use std::path::Path;

use rustix::process::Signal;
use serde_json::json;
use weir_log::batch::gap;
use weir_log::{LeaderEpoch, Offset};

use crate::harness::{Broker, Output, repository};
use crate::kafka::gaps::shapes;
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
fn the_empty_batches_that_kafka_kept_for_its_producers_are_not_served() {
    let mut broker = stopped();
    let empty = |offset: i64| (offset, gap(Offset(0)..Offset(2), LeaderEpoch(0)));
    segment(&broker, "t-0", &[(0, batch("a")), empty(1), empty(3), empty(5), (7, batch("b")), empty(8)]);
    segment(&broker, "t-0", &[empty(10), empty(12)]);
    segment(&broker, "t-0", &[(14, batch("c"))]);
    broker.weir("import kafka -c weir.toml --set cleanup.policy=", "").ok();
    broker.start();
    let mut wire = Wire::to(&broker.kafka);
    assert_eq!(shapes(&wire.fetch("t", 0, 1000).records.unwrap()), [(1, 1), (8, 1)]);
    assert_eq!(shapes(&wire.fetch("t", 1, 1).records.unwrap()), [(8, 1)]);
    assert_eq!(shapes(&wire.fetch("t", 8, 1000).records.unwrap()), [(15, 1)]);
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

fn convert(folder: &Broker, properties: &str) -> Output {
    std::fs::write(folder.path("server.properties"), properties).unwrap();
    folder.weir("import server.properties", "")
}

#[test]
fn a_converted_file_gives_topics_what_kafka_gave_them() {
    for (properties, setting, expected) in [
        ("log.cleanup.policy=", "cleanup.policy", ""),
        ("log.cleanup.policy=delete, compact ", "cleanup.policy", "delete,compact"),
        ("log.retention.hours=-5", "retention.ms", "-1"),
        ("log.retention.hours=0\nlog.retention.minutes=2", "retention.ms", "120000"),
        ("num.partitions=1\nlog.retention.hours=-1\\", "retention.ms", "-1"),
        ("\u{feff}broker.id=1\n# in C:\\users\nlog.retention.ms=5", "retention.ms", "5"),
        ("log.retention.bytes=-2", "retention.bytes", "-2"),
        ("log.roll.jitter.hours=1", "segment.jitter.ms", "3600000"),
        ("log.cleaner.io.max.bytes.per.second=1.7976931348623157E308\nlog.roll.ms=5", "segment.ms", "5"),
        ("weir.cleaner.mode=paused\nlog.cleaner.io.max.bytes.per.second=1.0E7", "weir.cleaner.mode", "approve"),
    ] {
        let mut broker = Broker::new("");
        let toml = convert(&broker, properties).ok();
        broker.configure(&format!("{toml}\n[topics.t]"));
        broker.start();
        assert_eq!(broker.get("/topics/t")["effective_config"][setting], expected, "{properties}");
    }
}

#[test]
fn a_file_whose_meaning_would_change_is_refused_with_the_property_and_nothing_is_printed() {
    let folder = Broker::new("");
    for (properties, cause) in [
        ("log.cleaner.enable=False", "stops only compaction"),
        ("log.cleaner.threads=0", "never compacts"),
        ("log.cleaner.min.cleanable.ratio=1.0", "never compacts"),
        ("log.retention.check.interval.ms=9223372036854775807", "puts off removing"),
        ("log.cleanup.policy=compcat", "log.cleanup.policy is \"compcat\""),
        ("log.retention.hours=720 # a month", "log.retention.hours is"),
        ("log.retention.ms=", "log.retention.ms is"),
        ("log.retention.ms=${env:RETENTION}", "log.retention.ms is"),
        ("log.retention.hours=0", "would delete every record"),
        ("log.cleaner.min.compaction.lag.ms=9\nlog.cleaner.max.compaction.lag.ms=8", "is less than"),
        ("delete.topic.enable=false", "lets topics be deleted"),
        ("remote.log.storage.system.enable=true", "tiered storage"),
        ("log.message.timestamp.difference.max.ms=1000", "log.message.timestamp.before.max.ms"),
        ("num.partitions=1\n\u{feff}log.retention.hours=1", "line 2 starts with a byte-order mark"),
        ("\u{feff} log.retention.hours=1", "line 1 starts with a byte-order mark"),
    ] {
        let output = convert(&folder, properties);
        assert_eq!(output.out, "", "{properties}");
        output.fails_with(cause);
    }
}
