//! Changes to what the brokers share, and to the brokers themselves.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::Cluster;
use crate::harness::{Broker, eventually, repository};

#[test]
#[ignore = "needs etcd"]
fn etcd_a_file_that_differs_is_reported_and_counts_only_when_it_is_reloaded() {
    let mut cluster = Cluster::with("log.retention.ms = '30d'\n[topics.t]");
    cluster[2].stop(Signal::TERM);
    cluster.configure(2, "log.retention.ms = '1s'\n[topics.u]");
    cluster.start(2);
    cluster[2].logs("are not the cluster's");
    let retention = |node: i64| cluster[node].get("/topics/t")["effective_config"]["retention.ms"].take();
    let differing =
        || Vec::from_iter((0..3).filter(|&at| cluster[1].get("/cluster")["brokers"][at]["file_differs"] == true));
    cluster.settles();
    assert_eq!((retention(2), differing()), (json!("2592000000"), vec![1]));
    cluster[2].refuses("GET /v1/topics/u", "", (404, "unknown_topic", "u"));

    cluster[2].ok("POST /v1/config/reload", Value::Null);
    assert_eq!((retention(3), &cluster[3].get("/topics/u")["name"]), (json!("1000"), &json!("u")));
    eventually("the others' files differ", || differing() == [0, 2]);

    // The file that it replaced counts again only where someone has gone back to it.
    assert!(cluster[1].ok("POST /v1/config/reload", Value::Null)["warnings"][0].to_string().contains("out of date"));
    assert_eq!(retention(1), "1000");
    cluster.configure(2, "log.retention.ms = '30d'\n[topics.t]");
    assert!(cluster[2].ok("POST /v1/config/reload", Value::Null)["warnings"][0].to_string().contains("every broker"));
    assert_eq!(retention(1), "2592000000");
}

#[test]
#[ignore = "needs etcd"]
fn etcd_changes_made_at_once_on_all_brokers_are_all_kept_and_so_are_many_in_one_file() {
    let many = String::from_iter((0..140).map(|it| format!("[policies.p{it}]\nkey = 'key'\n")));
    let cluster = Cluster::with(&many);
    std::thread::scope(|scope| {
        for broker in (1..=3).map(|node| (node, &cluster[node])) {
            scope.spawn(move || (0..4).for_each(|it| broker.1.create(&format!("t{}-{it}", broker.0), json!({}))));
        }
    });
    let count = |what: &str| cluster[2].get(&format!("/{what}"))[what].as_array().unwrap().len();
    assert_eq!((count("topics"), count("policies")), (12, 140));
    cluster[1].refuses(
        "PUT /v1/topics/u",
        json!({"replication_factor": 4}),
        (400, "invalid_config", "3 can take replicas"),
    );
}

#[test]
#[ignore = "needs etcd"]
fn etcd_takes_a_file_with_thousands_of_topics() {
    let topics = String::from_iter((0..4100).map(|nth| format!("[topics.t{nth}]\nreplication_factor = 4\n")));
    let mut cluster = Cluster::empty();
    // They wait for their brokers, so the test makes no folders.
    cluster.add(1, Broker::new(""), &topics);
    cluster[1].weir("check -c weir.toml", "").ok();
    cluster.start(1);
    assert_eq!(cluster[1].get("/cluster")["partitions"], 4106);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_plugin_larger_than_etcd_takes_at_once_reaches_every_broker() {
    let cluster = Cluster::with("");
    let mut wasm = std::fs::read(repository().join("plugins/json-fields/json-fields.wasm")).unwrap();
    // A custom section of 2²² bytes, named x.
    wasm.extend([0, 0x80, 0x80, 0x80, 2, 1, b'x'].into_iter().chain((2..1 << 22).map(|it: u32| (it % 251) as u8)));
    assert_eq!(cluster[1].send("PUT /v1/plugins/large", "application/wasm", &wasm).0, 200);
    cluster[2].ok("PUT /v1/policies/p", json!({"plugin": "large", "config": {"version": "/rev"}}));
    cluster[3]
        .ok("PUT /v1/topics/t", json!({"partitions": 3, "config": {"cleanup.policy": "compact", "weir.policy": "p"}}));
    cluster[1].produce("t", (0..6).map(|it| json!({"key": "k", "value": {"rev": 9 - it}, "partition": it % 3})));
    assert_eq!((&cluster[1].clean("t")["records_after"], cluster[3].offsets("t")), (&json!(3), vec![0]));

    ["topics/t", "policies/p", "plugins/large"]
        .iter()
        .for_each(|it| drop(cluster[2].ok(&format!("DELETE /v1/{it}"), Value::Null)));
    let everything = cluster.etcd.call("kv/range", json!({"key": "AA==", "range_end": "AA=="})).unwrap();
    assert!(everything.to_string().len() < 10_000);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_topic_that_was_deleted_and_made_again_while_a_broker_was_away_starts_empty_there() {
    let mut cluster = Cluster::with("");
    cluster[1].create("t", json!({}));
    cluster[1].produce_keys("t", "old");
    cluster[3].stop(Signal::TERM);
    // It is no longer even one of the replicas.
    cluster[1].weir("topic alter t --replication-factor 2", "").ok();
    eventually("it has been dropped", || cluster[1].state("t")["replicas"].as_array().unwrap().len() == 2);
    cluster[1].ok("DELETE /v1/topics/t", Value::Null);
    cluster[2].ok("PUT /v1/topics/t", json!({"replication_factor": 2}));
    cluster[2].produce_keys("t", "n");
    cluster.start(3);
    cluster.settles();
    assert!(!cluster[3].path("data/t-0").exists());
    cluster[3].weir("topic alter t --replication-factor 3", "").ok();
    assert_eq!(cluster.agree_on("t-0").len(), 1);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_move_does_not_end_on_a_broker_that_has_come_back_with_an_empty_disk() {
    let mut cluster = Cluster::with("");
    cluster[1].create("t", json!({"min.insync.replicas": 1}));
    cluster[1].weir("topic alter t --replication-factor 2", "").ok();
    eventually("it has two replicas", || cluster[1].state("t")["replicas"].as_array().unwrap().len() == 2);
    cluster[1].produce_keys("t", "ab");
    let [first, second] = [0, 1].map(|at| cluster[1].state("t")["replicas"][at].as_i64().unwrap());
    let third = 6 - first - second;
    // With etcd stopped, neither can drop the other from the in-sync set.
    cluster.signal_etcd(Signal::STOP);
    [first, second].into_iter().for_each(|node| cluster.kill(node));
    cluster.signal_etcd(Signal::CONT);
    eventually("nobody leads", || cluster[third].state("t")["leader"].is_null());
    cluster[third].send("PATCH /v1/topics/t", "application/json", br#"{"replication_factor": 1}"#);

    std::fs::remove_dir_all(cluster[first].path("data/t-0")).unwrap();
    cluster.start(first);
    cluster.in_sync_become(third, "t", &[second]);
    cluster.start(second);
    cluster.in_sync_become(third, "t", &[first]);
    assert_eq!(cluster[third].offsets("t"), [0, 1]);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_reassigning_fills_a_new_broker_and_empties_a_drained_one() {
    let mut cluster = Cluster::with("[topics.t]\npartitions = 7");
    cluster[1].produce("t", (0..70).map(|it| json!({"value": it, "partition": it % 7})));
    cluster[1].ok("PUT /v1/groups/g/offsets", json!({"offsets": [{"topic": "t", "partition": 0, "offset": 5}]}));
    cluster[1].weir("cluster reassign --drain 1", "").fails_with("too few brokers");
    cluster.add(4, Broker::new(""), "[topics.t]\npartitions = 7");
    cluster.start(4);
    cluster.settles();
    let shares = |cluster: &Cluster, what: &str| {
        Vec::from_iter(
            cluster[2].get("/cluster")["brokers"].as_array().unwrap().iter().map(|it| it[what].as_u64().unwrap()),
        )
    };
    assert!(cluster[2].weir("cluster reassign --dry-run", "").ok().contains("nothing was changed"));
    assert_eq!(shares(&cluster, "replicas"), [13, 13, 13, 0]);
    cluster[2].weir("cluster reassign", "").ok();
    eventually("they are level", || {
        shares(&cluster, "replicas").iter().all(|it| (9..=10).contains(it))
            && shares(&cluster, "leaders").iter().all(|it| (3..=4).contains(it))
    });

    cluster[2].weir("cluster reassign --drain 1", "").ok();
    eventually("it has nothing", || shares(&cluster, "replicas") == [0, 13, 13, 13]);
    eventually("its folders go", || (0..7).all(|index| !cluster[1].path(&format!("data/t-{index}")).exists()));
    assert_eq!(cluster[1].ok("PUT /v1/topics/u", Value::Null)["partition_states"][0]["isr"], json!([2, 3, 4]));
    assert_eq!(cluster[1].weir("consume t --exit", "").ok().lines().count(), 70);
    cluster.kill(1);
    assert_eq!(cluster[4].get("/groups/g/offsets")["offsets"][0]["offset"], 5);
}
