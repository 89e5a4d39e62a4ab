//! MirrorMaker 2 between Apache Kafka and weir. It takes minutes, so only `tests/run connect` runs it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kafka_protocol::messages::{FindCoordinatorRequest, OffsetFetchRequest};
use serde_json::json;

use super::settings::create;
use super::{Running, java_of, start_kafka};
use crate::docs::{await_step, bash_for, blocks, page, steps};
use crate::harness::{Broker, MANUAL, eventually};
use crate::kafka::admin::altering;
use crate::kafka::groups::committing;
use crate::kafka::settings::{TOPIC, own};
use crate::kafka::transactor::Transactor;
use crate::kafka::wire::{Wire, batch, text};

/// Every setting that MirrorMaker copies by default, away from its default where both brokers allow that.
const SETTINGS: [(&str, &str); 31] = [
    ("cleanup.policy", "delete,compact"),
    ("compression.gzip.level", "4"),
    ("compression.lz4.level", "12"),
    ("compression.type", "zstd"),
    ("compression.zstd.level", "7"),
    ("delete.retention.ms", "7200000"),
    ("errors.deadletterqueue.group.enable", "true"),
    ("file.delete.delay.ms", "1000"),
    ("flush.messages", "10"),
    ("flush.ms", "100"),
    ("index.interval.bytes", "1000"),
    ("local.retention.bytes", "1000"),
    ("local.retention.ms", "1000"),
    ("max.compaction.lag.ms", "99000000"),
    ("max.decompressed.message.bytes", "5000000"),
    ("max.message.bytes", "2000000"),
    ("message.timestamp.after.max.ms", "60000"),
    ("message.timestamp.before.max.ms", "99000000"),
    ("min.cleanable.dirty.ratio", "1.0"),
    ("min.compaction.lag.ms", "3600000"),
    ("preallocate", "true"),
    ("remote.copy.lag.bytes", "10"),
    ("remote.copy.lag.ms", "10"),
    ("remote.log.copy.disable", "true"),
    ("remote.log.delete.on.disable", "true"),
    ("remote.storage.enable", "false"),
    ("retention.bytes", "1000000000"),
    ("retention.ms", "2592000000"),
    ("segment.bytes", "2000000"),
    ("segment.index.bytes", "100000"),
    ("segment.jitter.ms", "1000"),
];

/// Copies `orders` from Kafka to weir, and every topic from weir to Kafka, which has the alias `back` for that.
fn start_mirrormaker(weir: &Broker, kafka: &str) -> Running {
    let mut properties = format!(
        "clusters=kafka,weir,back\nkafka.bootstrap.servers={kafka}\nback.bootstrap.servers={kafka}\n\
         weir.bootstrap.servers={}\nkafka->weir.enabled=true\nkafka->weir.topics=orders\nweir->back.enabled=true\n\
         emit.heartbeats.enabled=false\nsync.group.offsets.enabled=true\noffset.lag.max=0\n\
         plugin.discovery=service_load\noffset.storage.partitions=1\nstatus.storage.partitions=1\n\
         offset.flush.interval.ms=1000\nreplication.factor=1\n",
        weir.kafka
    );
    let storage = ["config.storage", "offset.storage", "status.storage"];
    for topic in ["checkpoints.topic", "heartbeats.topic", "offset-syncs.topic"].into_iter().chain(storage) {
        properties += &format!("{topic}.replication.factor=1\n");
    }
    for task in ["refresh.topics", "refresh.groups", "sync.topic.configs", "sync.group.offsets", "emit.checkpoints"] {
        properties += &format!("{task}.interval.seconds=2\n");
    }
    run_mirrormaker(weir, &properties)
}

fn run_mirrormaker(weir: &Broker, properties: &str) -> Running {
    let file = weir.path("mirror.properties");
    std::fs::write(&file, properties).unwrap();
    Running::start(java_of("mirror", &format!("org.apache.kafka.connect.mirror.MirrorMaker {}", file.display())))
}

/// Waits until `read` gives `expected`. MirrorMaker takes a rebalance to notice each new topic or group.
#[track_caller]
fn becomes<T: PartialEq + std::fmt::Debug>(mut read: impl FnMut() -> T, expected: &T) {
    let deadline = Instant::now() + Duration::from_mins(4);
    while read() != *expected && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(200));
    }
    assert_eq!(read(), *expected);
}

/// Partition 0's records without their offsets, which a mirror does not keep.
fn contents(wire: &mut Wire, topic: &str) -> Vec<String> {
    let is_served = wire.fetch(topic, 0, 1).error_code == 0;
    let records = if is_served { wire.read(topic) } else { Vec::new() };
    records.into_iter().map(|(_, record)| record).collect()
}

/// The offset that group `g` has committed in `topic`.
fn committed(wire: &mut Wire, topic: &str) -> Option<i64> {
    let request = OffsetFetchRequest::default().with_group_id(text("g")).with_topics(None);
    let offsets = wire.call(7, request).topics.into_iter().find(|it| it.name.as_str() == topic)?;
    Some(offsets.partitions.first()?.committed_offset)
}

fn commit(wire: &mut Wire, topic: &str, offset: i64) {
    let mut request = committing("g", "", -1, offset);
    request.topics[0].name = text(topic);
    let find = FindCoordinatorRequest::default().with_key(text("g"));
    eventually("there is a coordinator", || wire.call(2, find.clone()).error_code == 0);
    eventually("it is committed", || wire.call(8, request.clone()).topics[0].partitions[0].error_code == 0);
}

#[test]
#[ignore = "needs the Java peers and MirrorMaker"]
fn mirror_maker_copies_records_offsets_and_settings_to_weir_and_back() {
    let broker = Broker::for_kafka(&format!("{MANUAL}[policies.newest]\nkey = 'value.id'\nversion = 'value.rev'"));
    let (_running, address) = start_kafka(&broker);
    let mut kafka = Wire::to(&address);
    let mut weir = Wire::to(&broker.kafka);
    create(&mut kafka, "orders", &SETTINGS);
    for keys in ["abc", "ad", "efa"] {
        assert_eq!(kafka.produce("orders", batch(keys)).error_code, 0);
    }
    commit(&mut kafka, "orders", 8);

    // Kafka's compaction would refuse the record without a key, and keep the older revision of the other.
    let only_weirs = json!({"cleanup.policy": "compact", "weir.policy": "newest", "weir.cleaner.mode": "auto",
        "segment.bytes": 4096, "compression.type": "none", "flush.messages": -1});
    broker.create("ruled", only_weirs);
    let row = |key: Option<&str>, id: u8, rev: u8| json!({"key": key, "value": {"id": id, "rev": rev}});
    broker.produce("ruled", [row(Some("7"), 7, 2), row(Some("7"), 7, 1), row(None, 8, 1)]);

    let mirrormaker = start_mirrormaker(&broker, &address);
    let records = contents(&mut kafka, "orders");
    assert_eq!(records.len(), 8);
    becomes(|| contents(&mut weir, "kafka.orders"), &records);
    becomes(|| contents(&mut kafka, "weir.kafka.orders"), &records);
    becomes(|| committed(&mut weir, "kafka.orders"), &Some(8));
    becomes(|| committed(&mut kafka, "weir.kafka.orders"), &Some(8));

    let mut settings = BTreeMap::from(SETTINGS.map(|(name, value)| (name.to_owned(), value.to_owned())));
    assert_eq!(own(&weir.settings(TOPIC, "kafka.orders")), settings);
    assert_eq!(own(&kafka.settings(TOPIC, "weir.kafka.orders")), settings);

    // A change and a reset follow too.
    assert_eq!(kafka.call(1, altering("orders", 0, "cleanup.policy", "")).responses[0].error_code, 0);
    assert_eq!(kafka.call(1, altering("orders", 1, "segment.jitter.ms", "")).responses[0].error_code, 0);
    settings.insert("cleanup.policy".into(), String::new());
    settings.remove("segment.jitter.ms");
    becomes(|| own(&weir.settings(TOPIC, "kafka.orders")), &settings);
    becomes(|| own(&kafka.settings(TOPIC, "weir.kafka.orders")), &settings);

    // The older revision is dead, and so is neither served nor mirrored.
    assert_eq!(contents(&mut weir, "ruled").len(), 2);
    becomes(|| contents(&mut kafka, "weir.ruled"), &contents(&mut weir, "ruled"));
    let keeps_all = json!({"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1",
        "segment.bytes": "1048576", "compression.type": "uncompressed", "flush.messages": i64::MAX.to_string()});
    assert_eq!(json!(own(&kafka.settings(TOPIC, "weir.ruled"))), keeps_all);

    let complaints = Vec::from_iter(mirrormaker.said("").into_iter().filter(|line| line.contains(" ERROR ")));
    assert_eq!(complaints, [""; 0]);
}

#[test]
#[ignore = "needs the Java peers and MirrorMaker"]
fn mirror_maker_follows_the_guide_and_leaves_aborted_records_behind() {
    let broker = Broker::for_kafka(MANUAL);
    let (_running, address) = start_kafka(&broker);
    let mut kafka = Wire::to(&address);
    create(&mut kafka, "orders", &[("cleanup.policy", "compact")]);
    let mut aborting = Transactor::new(&mut kafka, "tx", true);
    assert_eq!([aborting.send(&mut kafka, "orders", batch("x")).0, aborting.end(&mut kafka, false)], [0; 2]);
    let last = kafka.produce("orders", batch("abc"));
    commit(&mut kafka, "orders", last.base_offset + 3);

    let guide =
        page("docs/migrating.md").replace("kafka.example:9092", &address).replace("127.0.0.1:9092", &broker.kafka);
    let _mirrormaker = run_mirrormaker(&broker, &blocks(&guide, "properties")[0]);
    for (command, expected) in steps(&guide, &broker) {
        await_step(bash_for(&command, &broker), &expected);
    }
}
