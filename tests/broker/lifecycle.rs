//! Starting, stopping, being killed, and finding the data folders changed.

use std::sync::Mutex;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Broker, EAGER, MANUAL, eventually, offsets};

#[test]
fn sigterm_ends_waiting_readers_and_exits_cleanly() {
    let mut broker = Broker::with("[topics.t]\nflush.messages = -1\n");
    broker.produce_keys("t", "ab");
    let stream =
        broker.raw("GET /v1/topics/t/partitions/0/records?offset=latest", &[("accept", "text/event-stream")], b"");
    assert!(broker.stop(Signal::TERM).success());
    assert!(stream.into_body().read_to_string().is_ok(), "the stream was cut off rather than ended");
    broker.start();
    assert_eq!(broker.offsets("t"), [0, 1]);
}

#[test]
fn kills_under_load_and_cleaning_lose_no_keys_last_acknowledged_value() {
    let topic = "[topics.t]\ncleanup.policy = 'compact'\nsegment.bytes = 1024\nmin.cleanable.dirty.ratio = 0\n";
    let mut broker = Broker::with(&format!("{EAGER}{topic}"));
    let acknowledged = Mutex::new([0u64; 4]);
    for round in 1..=6 {
        let url = format!("{}/v1/topics/t/records", broker.url);
        let write = |key: usize| {
            let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
            let first = acknowledged.lock().unwrap()[key] + 1;
            let send = |&value: &u64| {
                agent.post(&url).send(json!({"records": [{"key": key, "value": value}]}).to_string()).is_ok()
            };
            (first..).take_while(send).for_each(|value| acknowledged.lock().unwrap()[key] = value);
        };
        let goal = acknowledged.lock().unwrap().iter().max().unwrap() + 10 * round;
        std::thread::scope(|scope| {
            (0..4).for_each(|key| drop(scope.spawn(move || write(key))));
            eventually("the writers get far enough", || {
                acknowledged.lock().unwrap().iter().all(|&value| value >= goal)
            });
            broker.stop(Signal::KILL);
        });
        broker.start();
        let records = broker.read_from("t", 0, "format=json");
        assert!(offsets(&records).is_sorted_by(|a, b| a < b));
        for (key, &value) in acknowledged.lock().unwrap().iter().enumerate() {
            assert!(records.iter().rfind(|record| record["key"] == key).unwrap()["value"].as_u64() >= Some(value));
        }
    }
}

#[test]
fn a_second_broker_is_kept_out() {
    let broker = Broker::with("");
    broker.weir("serve -c weir.toml", "").fails_with("data is in use by another broker");
}

#[test]
fn partitions_spread_over_the_folders_and_a_missing_folder_is_not_taken_for_empty() {
    let mut broker = Broker::with("log.dirs = ['a', 'b']\n[topics.t]\npartitions = 5\n");
    let count = |dir: &str| {
        broker.path(dir).read_dir().unwrap().filter(|entry| entry.as_ref().unwrap().path().is_dir()).count()
    };
    assert_eq!((count("a"), count("b")), (3, 3));
    broker.produce("t", (0..5).map(|partition| json!({"value": 1, "partition": partition})));
    broker.stop(Signal::TERM);

    for (dirs, cause) in
        [("['a']", "no folder of log.dirs has t-0"), ("['b']", "no folder of log.dirs has weir-metadata")]
    {
        broker.configure(&format!("log.dirs = {dirs}\n[topics.t]\npartitions = 5\n"));
        broker.weir("serve -c weir.toml", "").fails_with(cause);
    }
    broker.configure("log.dirs = ['b', 'a']\n");
    broker.start();
    assert_eq!(broker.weir("consume t -e", "").ok(), "1\n".repeat(5));
}

#[test]
fn damage_is_reported_never_served_blocks_cleaning_and_costs_no_later_record() {
    let mut broker = Broker::with(&format!("{MANUAL}[topics.t]\ncleanup.policy = 'compact'\n"));
    ["a", "a", "a"].iter().for_each(|key| broker.produce_keys("t", key));
    broker.stop(Signal::KILL);
    let log = &broker.files("t", ".log")[0];
    let mut bytes = std::fs::read(log).unwrap();
    bytes[138] ^= 1;
    std::fs::write(log, bytes).unwrap();
    broker.start();

    let page = broker.get("/topics/t/partitions/0/records");
    assert_eq!((offsets(page["records"].as_array().unwrap()), &page["next_offset"]), (vec![0], &json!(1)));
    let cause = "00000000000000000000.log is damaged at byte 70, from offset 1";
    broker.refuses("GET /v1/topics/t/partitions/0/records?offset=1", "", (500, "damaged", cause));
    broker.refuses("POST /v1/topics/t/clean", "", (409, "blocked", cause));
    broker.produce_keys("t", "a");
    assert_eq!(offsets(&broker.read_from("t", 2, "")), [2, 3]);
}
