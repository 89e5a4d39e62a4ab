//! Policies that the first release approved. The fixture was made by `tests/fixtures/make-approvals`.

use std::process::Command;

use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::harness::{Broker, EAGER, eventually, repository, run};

/// Their records are now read differently.
const WAITING: [&str; 3] = ["with-null", "changes", "seconds"];
const APPROVED: [&str; 3] = ["without-null", "guarded", "millis"];

fn with_fixture(settings: &str) -> Broker {
    let broker = Broker::new(settings);
    let fixture = repository().join("tests/fixtures/approvals-1/data");
    run(Command::new("cp").arg("-R").arg(fixture).arg(broker.path("data")), "").ok();
    broker
}

fn state(broker: &Broker, topic: &str) -> Value {
    broker.get(&format!("/topics/{topic}"))["partition_states"][1].take()
}

fn waits_after_an_upgrade(broker: &Broker, topic: &str) -> bool {
    let cleaner = &state(broker, topic)["cleaner"];
    cleaner["state"] == "waiting" && cleaner["cause"].as_str().unwrap().contains("under an earlier weir")
}

#[test]
fn a_topic_waits_only_if_its_stored_records_are_now_read_differently() {
    let mut broker = with_fixture(&format!("{EAGER}log.roll.ms = 1\nlog.cleaner.min.cleanable.ratio = 0"));
    broker.start();
    for topic in APPROVED {
        eventually(&format!("{topic} is cleaned"), || state(&broker, topic)["records"] == 1);
    }
    broker.produce("without-null", [json!({"key": "8", "value": null})]);
    broker.restart();
    assert!(!waits_after_an_upgrade(&broker, "without-null"), "a null that came after the upgrade does not count");

    for (topic, records) in WAITING.into_iter().zip([2, 2, 1]) {
        assert!(waits_after_an_upgrade(&broker, topic), "{}", state(&broker, topic));
        broker.logs(&format!("topic {topic} is waiting"));
        assert_eq!(state(&broker, topic)["records"], records);
        broker.clean(topic);
        assert_eq!(state(&broker, topic)["records"], 1);
        assert!(!waits_after_an_upgrade(&broker, topic));
    }
}

#[test]
fn a_stored_topic_opens_with_a_warning_though_its_policy_would_now_be_refused() {
    let mut broker = with_fixture("");
    broker.start();
    assert!(broker.get("/topics/not-compacted")["warnings"].to_string().contains("needs cleanup.policy"));
    assert_eq!(broker.clean("not-compacted")["records_after"], 2);
    broker.create("another", json!({}));
    broker.alter("not-compacted", json!({"cleanup.policy": "compact"}));
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_cluster_renews_and_withdraws_the_same_approvals() {
    let mut cluster = Cluster::empty();
    cluster.add(1, with_fixture(""), "");
    cluster.start(1);
    for topic in WAITING {
        eventually(&format!("{topic} waits"), || waits_after_an_upgrade(&cluster[1], topic));
    }
    for topic in APPROVED {
        eventually(&format!("{topic} is approved"), || {
            let cleaner = &state(&cluster[1], topic)["cleaner"];
            cleaner["state"] == "idle" && !cleaner["cause"].to_string().contains("approval")
        });
    }
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_dry_run_compares_keys_and_fields_across_brokers() {
    let cluster = Cluster::with(
        "[policies.p]\nkey = 'value.id'\nsubject = 'value.?rare.orValue(value.?misspelt)'\n\
         [topics.t]\npartitions = 6\ncleanup.policy = 'compact'\nweir.policy = 'p'",
    );
    cluster.settles();
    let broker = cluster.any();
    let split = (0..6).map(|partition| json!({"value": {"id": 0}, "partition": partition}));
    broker.produce("t", split.chain([json!({"value": {"id": 1, "rare": 1}})]));
    for node in 1..=3 {
        cluster[node].produce("t", [json!({"value": {"id": 2}})]);
    }
    let report = super::dry_run(broker);
    assert_eq!((&report["keys"], &report["split_keys"]), (&json!(3), &json!(1)));
    let [missing, _] = super::warnings(&report)[..] else { panic!("{report}") };
    assert!(missing.contains("value.misspelt"), "{missing}");
}
