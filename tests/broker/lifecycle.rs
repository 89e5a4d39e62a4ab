//! Starting, stopping and being killed.

use std::collections::BTreeMap;
use std::sync::Mutex;

use rustix::process::Signal;
use serde_json::{Value, json};
use weir_log::{Codec, NewRecord, Timestamp};

use crate::harness::{Broker, EAGER, eventually};
use crate::kafka::wire::{Wire, batch_of, now};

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
fn kills_under_load_from_both_front_ends_lose_no_acknowledged_record_and_bring_back_no_deleted_one() {
    let kills = std::env::var("WEIR_KILLS").map_or(6, |kills| kills.parse().unwrap());
    let topics = "log.segment.bytes = 1024\nlog.cleaner.min.cleanable.ratio = 0\nlog.cleaner.delete.retention.ms = 0\n\
                  topics.t.cleanup.policy = 'compact'\n[topics.all]";
    let mut broker = Broker::for_kafka(&format!("{EAGER}{topics}"));
    // For each writer, the last number that was acknowledged; and each record of `all`, by offset.
    let (acknowledged, placed) = (Mutex::new([0u64; 4]), Mutex::new(BTreeMap::new()));
    for round in 0..kills {
        let (url, kafka) = (broker.url.clone(), broker.kafka.clone());
        let write = |writer: usize| {
            let (agent, mut wire): (ureq::Agent, _) =
                (ureq::Agent::config_builder().proxy(None).build().into(), Wire::to(&kafka));
            let mut send = |topic: &str, key: String, value: Option<String>| -> Option<i64> {
                if writer < 2 {
                    let body = json!({"records": [{"key": key, "value": value}]}).to_string();
                    let reply = agent
                        .post(format!("{url}/v1/topics/{topic}/records"))
                        .send(body)
                        .ok()?
                        .into_body()
                        .read_to_vec();
                    return serde_json::from_slice::<Value>(&reply.ok()?).unwrap()["offsets"][0]["offset"].as_i64();
                }
                let (key, value) = (Some(key.as_bytes()), value.as_ref().map(String::as_bytes));
                wire.try_produce(
                    topic,
                    batch_of(Codec::None, [NewRecord { timestamp: Timestamp(now()), key, value, headers: &[] }]),
                )
            };
            // Each number sets a key of its own, and deletes the one before.
            let mut step = |number: u64| {
                let name = |number: u64| format!("{writer}-{number}");
                let offset = send("all", name(number), Some(name(number)))?;
                assert_eq!(placed.lock().unwrap().insert(offset, name(number)), None, "offset {offset} was used again");
                send("t", name(number), Some(name(number)))?;
                send("t", name(number - 1), None)?;
                acknowledged.lock().unwrap()[writer] = number;
                Some(())
            };
            let first = acknowledged.lock().unwrap()[writer] + 1;
            (first..).try_for_each(&mut step);
        };
        let goals = acknowledged.lock().unwrap().map(|number| number + 5 + round % 20);
        std::thread::scope(|scope| {
            (0..4).for_each(|writer| drop(scope.spawn(move || write(writer))));
            eventually("the writers get far enough", || {
                acknowledged.lock().unwrap().iter().zip(goals).all(|(&at, goal)| at >= goal)
            });
            broker.stop(Signal::KILL);
        });
        broker.weir("verify data", "").ok();
        broker.start();

        let text = |record: &Value, field: &str| record[field].as_str().map(String::from);
        let all = BTreeMap::from_iter(
            broker.read("all").iter().map(|it| (it["offset"].as_i64().unwrap(), text(it, "value").unwrap())),
        );
        assert!(placed.lock().unwrap().iter().all(|(offset, value)| all.get(offset) == Some(value)));
        let table =
            BTreeMap::from_iter(broker.read("t").iter().map(|it| (text(it, "key").unwrap(), text(it, "value"))));
        for (writer, &last) in acknowledged.lock().unwrap().iter().enumerate() {
            let number = |value: &String| value.strip_prefix(&format!("{writer}-"))?.parse::<u64>().ok();
            let live = Vec::from_iter(table.values().flatten().filter_map(number));
            assert!(!live.is_empty() && live.iter().all(|&it| it == last || it == last + 1), "{live:?} after {last}");
        }
    }
    assert!(broker.get("/topics/t/runs")["runs"].as_array().unwrap().len() > 1, "nothing was cleaned meanwhile");
}

#[test]
fn a_second_broker_is_kept_out() {
    let broker = Broker::with("");
    broker.weir("serve -c weir.toml", "").fails_with("data is in use by another broker");
}

#[test]
fn the_environment_overrides_the_file_at_start_on_a_reload_and_for_the_commands_that_read_its_folders() {
    let mut broker = Broker::new("log.retention.ms = 5\n[topics.t]");
    broker.launcher = r#"WEIR_LOG_RETENTION_MS=-1 WEIR_LOG_DIRS=elsewhere WEIR_SERVICE_HOST=x exec "$@""#;
    broker.start();
    broker.produce_keys("t", "a");
    broker.reconfigure("log.retention.ms = 6\n[topics.t]\n[topics.u]");
    assert_eq!(broker.get("/topics/u")["effective_config"]["retention.ms"], "-1");
    assert!(broker.path("elsewhere/t-0").exists() && !broker.path("data").exists());
    broker.stop(Signal::TERM);
    assert!(crate::docs::shell(&broker, "WEIR_LOG_DIRS=elsewhere weir verify -c weir.toml --json").contains("t-0"));

    let exposed = crate::docs::shell(&broker, "! WEIR_LISTEN_HTTP=0.0.0.0:0 timeout 60 weir serve 2>&1");
    assert!(exposed.contains("allow.anonymous"), "{exposed}");
}

#[test]
fn the_file_for_kubernetes_is_whole_with_the_variables_of_its_stateful_set() {
    let broker = Broker::new("");
    let user = format!("[users.ops]\nsecret = '{}'\nadmin = ['*']", *crate::access::HASH);
    std::fs::write(broker.path("weir.toml"), crate::docs::page("config/kubernetes/weir.toml") + &user).unwrap();
    std::fs::write(broker.path("cluster.secret"), "x".repeat(16)).unwrap();
    let manifest = crate::docs::page("config/kubernetes/weir.yaml");
    let assignment = |entry: &str| {
        let (name, rest) = entry.split_once('\n').unwrap();
        let value = rest.lines().next().unwrap().trim().strip_prefix("value: ").unwrap_or("0");
        format!("WEIR_{name}={} ", value.replace("$(POD)", "weir-0").replace("$(NAMESPACE)", "default"))
    };
    let variables = String::from_iter(manifest.split("- name: WEIR_").skip(1).map(assignment));
    assert!(crate::docs::shell(&broker, &format!("{variables} weir check -c weir.toml")).contains("is valid"));
    assert!(crate::docs::shell(&broker, "! weir check -c weir.toml 2>&1").contains("needs cluster.node.id"));
}
