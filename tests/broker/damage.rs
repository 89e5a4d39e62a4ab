//! Bad bytes, bad folders and full disks, and `weir verify`.

use std::path::Path;

use kafka_protocol::messages::{FindCoordinatorRequest, MetadataRequest};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Broker, MANUAL, eventually, offsets};
use crate::importing::contents;
use crate::kafka::wire::{Wire, batch};

fn flip(file: &Path, position: usize) {
    let mut bytes = std::fs::read(file).unwrap();
    bytes[position] ^= 1;
    std::fs::write(file, bytes).unwrap();
}

fn one_to_each(partitions: std::ops::Range<u8>) -> Value {
    json!({"records": Vec::from_iter(partitions.map(|partition| json!({"value": 1, "partition": partition})))})
}

#[test]
fn damage_is_reported_never_served_blocks_cleaning_and_costs_no_later_record() {
    let mut broker = Broker::with(&format!("{MANUAL}[topics.t]\ncleanup.policy = 'compact'\n"));
    ["a", "a", "a"].iter().for_each(|key| broker.produce_keys("t", key));
    broker.stop(Signal::KILL);
    flip(&broker.files("t", ".log")[0], 138);
    broker.start();

    let page = broker.get("/topics/t/partitions/0/records");
    assert_eq!((offsets(page["records"].as_array().unwrap()), &page["next_offset"]), (vec![0], &json!(1)));
    let cause = "00000000000000000000.log is damaged at byte 70, from offset 1";
    broker.refuses("GET /v1/topics/t/partitions/0/records?offset=1", "", (500, "damaged", cause));
    broker.refuses("POST /v1/topics/t/clean", "", (409, "blocked", cause));
    broker.produce_keys("t", "a");
    assert_eq!(offsets(&broker.read_from("t", 2, "")), [2, 3]);
}

#[test]
fn verify_changes_nothing_and_a_repair_gives_up_just_the_offsets_that_it_names() {
    let mut broker = Broker::with(&format!("{MANUAL}[topics.t]\ncleanup.policy = 'compact'\nsegment.bytes = 1024"));
    (0..30).for_each(|_| broker.produce_keys("t", "ab"));
    broker.weir("verify data", "").fails_with("a broker is using data; stop it first");
    broker.stop(Signal::TERM);
    assert!(broker.weir("verify", "").ok().contains("2 partitions, 60 readable records"));

    // Each batch has two records in 79 bytes, and each segment twelve batches.
    let logs = broker.files("t", ".log");
    flip(&logs[0], 3 * 79 + 70);
    std::fs::remove_file(&logs[1]).unwrap();
    flip(&logs[2], 5 * 79 + 70);
    std::fs::write(broker.path("data/t-0/leader-epoch-checkpoint"), "nonsense").unwrap();
    let (before, first) = (contents(&broker.path("data")), std::fs::read(&logs[0]).unwrap());
    let look = broker.weir("verify -c weir.toml", "");
    assert!(
        look.out.contains("damaged: offsets 6 to 7, at byte 237 of") && contents(&broker.path("data")) == before,
        "{}",
        look.out
    );
    look.fails_with("--repair");

    let report: Value = serde_json::from_str(&broker.weir("verify data/t-0 --repair --json", "").ok()).unwrap();
    let damage = report["partitions"][0]["damage"].as_array().unwrap();
    let lost = Vec::from_iter(
        damage.iter().map(|it| [&it["first_offset"], &it["last_offset"]].map(|it| it.as_i64().unwrap())),
    );
    assert_eq!(lost, [[6, 7], [24, 47], [58, 59]]);
    assert_eq!(
        std::fs::read(broker.path("data/t-0").join(damage[0]["set_aside"].as_str().unwrap())).unwrap(),
        first[237..316]
    );
    assert!(broker.weir("verify data", "").ok().ends_with("all is sound\n"));

    broker.start();
    broker.produce_keys("t", "a");
    assert_eq!(broker.offsets("t"), Vec::from_iter((0..6).chain(8..24).chain(48..58).chain([60])));
    assert_eq!(broker.clean("t")["records_after"], 2);
}

#[test]
fn a_segment_that_has_vanished_is_damage_for_the_broker_and_for_verify_until_it_is_given_up() {
    let mut broker = Broker::with(&format!("{MANUAL}[topics.t]\ncleanup.policy = 'compact'\nsegment.bytes = 1024"));
    (0..30).for_each(|_| broker.produce_keys("t", "ab"));
    broker.stop(Signal::TERM);
    let first = broker.files("t", ".log").remove(0);
    for kind in ["log", "summary", "index", "timeindex"] {
        std::fs::remove_file(first.with_extension(kind)).unwrap();
    }
    let look = broker.weir("verify data", "");
    assert!(!look.succeeded && look.out.contains("damaged: offsets 0 to 23"), "{}", look.out);

    broker.start();
    let cause = "00000000000000000000.log is damaged at byte 0, from offset 0";
    broker.refuses("GET /v1/topics/t/partitions/0/records?offset=0", "", (500, "damaged", cause));
    broker.refuses("POST /v1/topics/t/clean", "", (409, "blocked", cause));
    broker.stop(Signal::TERM);
    assert!(broker.weir("verify data --repair", "").ok().contains("lost: offsets 0 to 23"));
    broker.start();
    assert_eq!(broker.offsets("t"), Vec::from_iter(24..60));
}

#[test]
fn verify_fails_on_whatever_would_keep_a_broker_from_serving() {
    for (file, text, cause) in [
        ("weir-metadata", None, "none of these folders has weir-metadata"),
        ("weir-metadata", Some("{}"), "weir-metadata is damaged"),
        ("t-0/partition.metadata", Some("version: 0\ntopic_id: other"), "t-0 is of another topic"),
        ("t-0/00000000000000000000.log.swap", Some(""), "Kafka left unfinished"),
        ("t-0/weir-manifest", None, "t-0/weir-manifest: it is missing"),
        ("t-0/weir-synced", Some("?"), "damaged: data/t-0/weir-synced"),
    ] {
        let mut broker = Broker::with("[topics.t]");
        broker.produce_keys("t", "a");
        broker.stop(Signal::TERM);
        let path = broker.path("data").join(file);
        std::fs::remove_file(broker.path("data/t-0/weir-owner")).unwrap();
        text.map_or_else(|| std::fs::remove_file(&path), |text| std::fs::write(&path, text)).unwrap();
        let look = broker.weir("verify data", "");
        assert!(!look.succeeded && look.out.contains(cause), "{}", look.out);
    }
}

#[test]
fn a_wrong_byte_in_a_file_of_kafkas_that_has_no_checksum_is_put_right() {
    let mut broker = Broker::with("[topics.t]");
    broker.produce_keys("t", "ab");
    broker.stop(Signal::TERM);
    let files = [("leader-epoch-checkpoint", 6), ("partition.metadata", 25)].map(|(name, position)| {
        let path = broker.path("data/t-0").join(name);
        let sound = std::fs::read(&path).unwrap();
        let mut spoilt = sound.clone();
        spoilt[position] ^= 1;
        std::fs::write(&path, spoilt).unwrap();
        (path, sound)
    });
    broker.start();
    assert_eq!(broker.offsets("t"), [0, 1]);
    assert!(files.iter().all(|(path, sound)| std::fs::read(path).unwrap() == *sound));
}

#[test]
fn an_erasure_is_not_complete_while_bytes_that_were_set_aside_may_be_the_subjects() {
    let mut broker =
        Broker::with("policies.p.subject = 'key'\ntopics.t = { cleanup.policy = 'compact', weir.policy = 'p' }");
    ["a", "b"].iter().for_each(|key| broker.produce_keys("t", key));
    broker.stop(Signal::TERM);
    flip(&broker.files("t", ".log")[0], 69);
    broker.weir("verify --repair", "").ok();
    broker.start();
    broker.ok("POST /v1/topics/t/erasures", json!({"subject": "a"}));
    eventually("it says why it waits", || broker.get("/topics/t/erasures/1")["cause"].to_string().contains(".damaged"));
    std::fs::remove_file(&broker.files("t", ".damaged")[0]).unwrap();
    broker.clean("t");
    assert_eq!(broker.get("/topics/t/erasures/1")["state"], "complete");
}

#[test]
fn a_partition_that_cannot_be_opened_is_offline_and_the_others_are_served() {
    let mut broker = Broker::for_kafka("topics.t = { partitions = 2, cleanup.policy = 'compact,delete' }\n[topics.u]");
    broker.produce("t", [0, 1, 1].map(|partition| json!({"key": "k", "value": 1, "partition": partition})));
    broker.stop(Signal::TERM);
    for file in ["weir-epochs", "leader-epoch-checkpoint"] {
        std::fs::write(broker.path("data/t-0").join(file), "nonsense").unwrap();
    }
    broker.start();

    let cause = "t-0 is offline: ";
    broker.refuses("GET /v1/topics/t/partitions/0/records", "", (503, "offline", cause));
    let both = json!({"records": [{"key": "k", "value": 2, "partition": 1}, {"key": "k", "value": 2, "partition": 0}]});
    broker.refuses("POST /v1/topics/t/records", both, (503, "offline", cause));
    broker.refuses("POST /v1/topics/t/clean", "", (503, "offline", cause));
    assert_eq!(offsets(broker.get("/topics/t/partitions/1/records")["records"].as_array().unwrap()), [1]);
    broker.produce_keys("u", "a");
    assert!(broker.weir("topic describe t", "").ok().contains("blocked: t-0 is offline"));
    broker.weir("consume t -e", "").fails_with(cause);
    assert_eq!(broker.metric(r#"weir_partition_offline{partition="0",topic="t"}"#), Some(1.0));
    let mut wire = Wire::to(&broker.kafka);
    let described = &wire.call(12, MetadataRequest::default().with_topics(None)).topics[0].partitions;
    assert_eq!(
        (described[0].error_code, described[1].error_code, wire.produce("t", batch("a")).error_code),
        (5, 0, 56)
    );

    broker.stop(Signal::TERM);
    assert!(broker.weir("verify --repair", "").ok().contains("rebuilt: data/t-0/leader-epoch-checkpoint"));
    broker.start();
    assert_eq!(broker.offsets("t"), [0]);
}

#[test]
fn a_log_folder_that_is_broken_or_not_mounted_takes_only_its_own_partitions_with_it() {
    let mut broker = Broker::with("log.dirs = ['a', 'b']");
    broker.ok("PUT /v1/topics/t", json!({"partitions": 5}));
    broker.ok("POST /v1/topics/t/records", one_to_each(0..5));
    let count = |broker: &Broker, dir: &str| {
        broker.path(dir).read_dir().unwrap().filter(|it| it.as_ref().unwrap().path().is_dir()).count()
    };
    assert_eq!((count(&broker, "a"), count(&broker, "b")), (3, 3));
    broker.stop(Signal::TERM);
    std::fs::rename(broker.path("b"), broker.path("away")).unwrap();

    std::fs::write(broker.path("b"), "not a folder").unwrap();
    for (new_topic, cause) in [("u", "no usable folder of log.dirs has t-0"), ("v", "no folder of log.dirs has t-0")] {
        broker.start();
        broker.refuses("POST /v1/topics/t/records", one_to_each(0..1), (503, "offline", cause));
        broker.refuses("DELETE /v1/topics/t", "", (500, "damaged", cause));
        assert_eq!(broker.produce("t", [json!({"value": 1})])["offsets"][0]["partition"], 1);
        assert_eq!(broker.metric(&format!("weir_log_dir_offline{{dir={:?}}}", broker.path("b"))), Some(1.0));
        broker.create(new_topic, json!({}));
        assert!(broker.path(&format!("a/{new_topic}-0")).exists());
        broker.stop(Signal::TERM);
        let _ = std::fs::remove_file(broker.path("b"));
    }
    broker.weir("verify -c weir.toml", "").fails_with("beyond --repair");

    broker.configure("log.dirs = ['away']");
    broker.weir("serve -c weir.toml", "").fails_with("no folder of log.dirs has weir-metadata");
    broker.configure("log.dirs = ['away', 'a']");
    broker.start();
    assert_eq!(broker.weir("consume t -e", "").ok(), "1\n".repeat(7));
}

#[test]
fn while_groups_offsets_cannot_be_read_no_group_is_told_it_has_none_and_no_policy_is() {
    let policy = "policies.p.delete_segment = 'groups.all(g, groups[g] >= segment.next_offset)'";
    let mut broker = Broker::for_kafka(&format!(
        "{policy}\ntopics.t = {{ cleanup.policy = 'delete', retention.ms = -1, weir.policy = 'p' }}"
    ));
    broker.ok("PUT /v1/groups/g/offsets", json!({"offsets": [{"topic": "t", "partition": 0, "offset": 0}]}));
    broker.produce_keys("t", "a");
    broker.stop(Signal::TERM);
    std::fs::rename(broker.path("data/__weir_groups-0"), broker.path("away")).unwrap();
    broker.start();
    broker.refuses("GET /v1/groups/g/offsets", "", (503, "offline", "__weir_groups-0 is offline"));
    assert_eq!(Wire::to(&broker.kafka).call(3, FindCoordinatorRequest::default()).error_code, 15);
    broker.refuses("POST /v1/topics/t/clean", "", (409, "blocked", "__weir_groups-0 is offline"));
    assert_eq!(broker.offsets("t"), [0]);
}

#[test]
fn near_a_full_disk_writes_are_refused_for_now_while_reads_commits_and_cleaning_go_on() {
    let topic = format!("{MANUAL}topics.t.cleanup.policy = 'compact'");
    let broker = Broker::for_kafka(&topic);
    broker.produce_keys("t", "aab");
    broker.reconfigure(&format!("log.min.free.bytes = '1000PB'\n{topic}"));
    broker.refuses(
        "POST /v1/topics/t/records",
        json!({"records": [{"key": 1, "value": 1}]}),
        (503, "disk_full", "log.min.free.bytes"),
    );
    assert_eq!(Wire::to(&broker.kafka).produce("t", batch("a")).error_code, 56);
    broker.ok("PUT /v1/groups/g/offsets", json!({"offsets": [{"topic": "t", "partition": 0, "offset": 1}]}));
    broker.clean("t");
    assert_eq!((broker.offsets("t"), broker.files("t", ".deleted")), (vec![1, 2], vec![]));
    broker.reconfigure(&topic);
    broker.produce_keys("t", "c");
}
