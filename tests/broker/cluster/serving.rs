//! Writes, reads and groups, through any broker and across failures.

use std::io::{BufRead, BufReader};

use kafka_protocol::messages::{FindCoordinatorRequest, MetadataRequest};
use rustix::process::Signal;
use serde_json::json;

use super::network::ETCD;
use super::{Cluster, keys};
use crate::harness::{MANUAL, eventually, offsets};
use crate::kafka::gaps::shapes;
use crate::kafka::wire::{Wire, batch, from_producer, text};

const OUT_OF_RANGE: i16 = 1;
const NOT_LEADER: i16 = 6;
const NOT_ENOUGH_REPLICAS: i16 = 19;
const OUT_OF_ORDER: i16 = 45;

#[test]
#[ignore = "needs etcd"]
fn etcd_any_broker_serves_any_request_and_leaders_are_spread() {
    let cluster = Cluster::with(MANUAL);
    let made = cluster[1].ok("PUT /v1/topics/t", json!({"partitions": 6, "config": {"cleanup.policy": "compact"}}));
    let states = made["partition_states"].as_array().unwrap();
    assert!(states.iter().all(|state| state["isr"] == json!([1, 2, 3])), "{made}");
    assert_eq!([1, 2, 3].map(|node| states.iter().filter(|state| state["leader"] == node).count()), [2; 3]);

    for node in 1..=3 {
        let placed = cluster[node].produce("t", (0..6).map(|it| json!({"key": "k", "value": node, "partition": it})));
        assert_eq!(placed["offsets"][5], json!({"partition": 5, "offset": node - 1}));
    }
    assert_eq!(cluster[2].ok("POST /v1/topics/t/clean", json!({"dry_run": true}))["records_after"], 6);
    assert_eq!(cluster[3].clean("t")["removed"]["superseded"], 12);
    cluster[1].ok("PUT /v1/groups/g/offsets", json!({"offsets": [{"topic": "t", "partition": 4, "offset": 1}]}));
    for node in 1..=3 {
        let broker = &cluster[node];
        assert_eq!(broker.weir("consume t --exit", "").ok(), "3\n".repeat(6));
        assert_eq!(broker.get("/topics/t/partitions/1/explain?offset=0")["reason"], "superseded");
        assert_eq!(broker.get("/topics/t/partitions/2/offsets?timestamp=0")["offset"], 2);
        assert_eq!(broker.get("/topics/t/runs")["runs"][0]["partitions"], json!([0, 1, 2, 3, 4, 5]));
        assert_eq!(broker.get("/groups/g")["lag"], 1);
        broker.refuses("GET /v1/topics/t/partitions/0/records?offset=9", "", (400, "offset_out_of_range", "9"));
        broker.refuses("GET /v1/topics/t/partitions/6/records", "", (404, "unknown_partition", "6"));
        assert_eq!(broker.metric(r#"weir_cluster_broker_up{broker="3"}"#), Some(1.0));
    }
    crate::monitoring::check_names(&cluster[1], |name| name.starts_with("weir_cluster_"));
    assert!(cluster[2].weir("cluster status", "").ok().contains("every partition is led and in sync (12)"));

    let [follower, _] = cluster.followers("t");
    let stream = cluster[follower].raw(
        "GET /v1/topics/t/partitions/0/records?offset=latest",
        &[("accept", "text/event-stream")],
        b"",
    );
    cluster[follower].produce("t", [json!({"key": "live", "value": "v", "partition": 0})]);
    assert!(BufReader::new(stream.into_body().into_reader()).lines().any(|line| line.unwrap().contains("live")));
}

#[test]
#[ignore = "needs etcd"]
fn etcd_kafka_clients_are_sent_to_leaders_and_a_retry_is_known_after_a_failover() {
    let mut cluster = Cluster::with("[topics.t]");
    let (leader, [follower, _]) = (cluster.leader("t"), cluster.followers("t"));
    let mut client = Wire::to(&cluster[follower].kafka);
    let metadata = client.call(12, MetadataRequest::default().with_topics(None));
    let partition = &metadata.topics[0].partitions[0];
    assert_eq!((metadata.brokers.len(), i64::from(partition.leader_id.0), partition.isr_nodes.len()), (3, leader, 3));
    assert_eq!(
        (client.produce("t", batch("a")).error_code, client.fetch("t", 0, 1).error_code),
        (NOT_LEADER, NOT_LEADER)
    );
    let coordinator = client.call(3, FindCoordinatorRequest::default().with_key(text("g")));
    assert_eq!(format!("{}:{}", coordinator.host, coordinator.port), cluster[cluster.coordinator("g")].kafka);

    let sent = from_producer(batch("ab"), 7, 0, 0);
    assert_eq!(Wire::to(&cluster[leader].kafka).produce("t", sent.clone()).base_offset, 0);
    cluster.kill(leader);
    let mut client = Wire::to(&cluster[cluster.leader("t")].kafka);
    assert_eq!(client.produce("t", sent).base_offset, 0);
    assert_eq!(client.produce("t", from_producer(batch("c"), 7, 0, 2)).base_offset, 2);
    assert!(
        client.call(12, MetadataRequest::default().with_topics(None)).topics[0].partitions[0].leader_epoch
            > partition.leader_epoch
    );
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_leader_hands_over_when_it_stops_and_gets_its_partitions_back() {
    let mut cluster = Cluster::with("[topics.t]");
    let (leader, [follower, other]) = (cluster.leader("t"), cluster.followers("t"));
    cluster[leader].produce_keys("t", "a");
    cluster[leader].ok("PUT /v1/groups/g/offsets", json!({"offsets": [{"topic": "t", "partition": 0, "offset": 1}]}));
    assert!(cluster[leader].stop(Signal::TERM).success());
    let state = cluster[follower].state("t");
    assert!(state["leader"] == follower || state["leader"] == other, "{state}");
    assert!(!cluster[leader].log().contains("WARN"), "{}", cluster[leader].log());
    cluster[follower].produce_keys("t", "b");

    cluster.start(leader);
    cluster.settles();
    assert_eq!((cluster.leader("t"), keys(&cluster[leader].read("t"))), (leader, "ab".into()));
    cluster.kill(cluster.coordinator("g"));
    assert_eq!(cluster.any().get("/groups/g/offsets")["offsets"][0]["offset"], 1);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_too_few_replicas_take_no_writes_and_one_that_is_behind_is_never_elected() {
    let mut cluster = Cluster::with("[topics.t]");
    let (leader, [behind, other]) = (cluster.leader("t"), cluster.followers("t"));
    cluster[behind].stop(Signal::TERM);
    cluster[leader].produce_keys("t", "a");
    cluster[other].stop(Signal::TERM);
    cluster.in_sync_become(leader, "t", &[leader]);
    let record = json!({"records": [{"value": "v"}]});
    cluster[leader].refuses("POST /v1/topics/t/records", &record, (503, "not_enough_replicas", "min.insync.replicas"));
    assert_eq!(Wire::to(&cluster[leader].kafka).produce("t", batch("x")).error_code, NOT_ENOUGH_REPLICAS);
    assert_eq!(keys(&cluster[leader].read("t")), "a");

    cluster.kill(leader);
    cluster.start(behind);
    eventually("it has no leader", || cluster[behind].weir("cluster status", "").ok().contains("leaderless"));
    cluster[behind].refuses("POST /v1/topics/t/records", &record, (503, "no_leader", &format!("[{leader}]")));
    cluster.start(leader);
    cluster.in_sync_become(behind, "t", &[leader, behind]);
    assert_eq!(keys(&cluster[behind].read("t")), "a");
}

#[test]
#[ignore = "needs etcd"]
fn etcd_what_only_a_deposed_leader_had_is_never_read_and_is_cut_off() {
    let cluster = Cluster::with("[topics.t]");
    let (leader, [follower, other]) = (cluster.leader("t"), cluster.followers("t"));
    cluster[leader].produce_keys("t", "a");
    cluster.network.cut(leader, [follower, other, ETCD]);
    std::thread::scope(|scope| {
        let lost = json!({"records": [{"key": "x", "value": "v"}, {"key": "y", "value": "v"}]});
        let old = &cluster[leader];
        scope.spawn(move || old.refuses("POST /v1/topics/t/records", lost, (503, "in_doubt", "may or may not")));
        eventually("the old leader has them", || cluster.stored(leader, "t-0").unwrap().len() == 3);
        assert_eq!(offsets(old.get("/topics/t/partitions/0/records")["records"].as_array().unwrap()), [0]);
        cluster.in_sync_become(follower, "t", &[follower, other]);
    });
    cluster[follower].produce_keys("t", "b");
    cluster.network.heal();
    cluster.settles();
    assert_eq!((keys(&cluster[leader].read("t")), cluster.agree_on("t-0").len()), ("ab".into(), 2));
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_deposed_leader_does_not_blame_clients_that_come_from_its_successor() {
    let cluster = Cluster::with("[topics.t]");
    let (leader, [follower, other]) = (cluster.leader("t"), cluster.followers("t"));
    let send = |node: i64, sequence: i32| {
        Wire::to(&cluster[node].kafka).produce("t", from_producer(batch("k"), 7, 0, sequence)).error_code
    };
    let fetch = |offset: i64| Wire::to(&cluster[leader].kafka).fetch("t", offset, 1).error_code;
    assert_eq!([send(leader, 0), send(leader, 2), fetch(2)], [0, OUT_OF_ORDER, OUT_OF_RANGE]);

    cluster.network.cut(leader, [follower, other, ETCD]);
    cluster.in_sync_become(follower, "t", &[follower, other]);
    let successor = cluster[follower].state("t")["leader"].as_i64().unwrap();
    eventually("the successor takes a write", || send(successor, 1) == 0);
    assert_eq!([send(leader, 2), fetch(2)], [NOT_LEADER; 2]);
    cluster[leader].refuses("GET /v1/topics/t/partitions/0/records?offset=2", "", (503, "no_leader", "no longer lead"));
}

#[test]
#[ignore = "needs etcd"]
fn etcd_records_flow_while_etcd_is_down_and_changes_are_refused() {
    let mut cluster = Cluster::with("[topics.t]");
    cluster.kill_etcd();
    eventually("it shows", || cluster[1].get("/cluster")["etcd_error"].is_string());
    (1..=3).for_each(|node| cluster[node].produce_keys("t", "k"));
    assert_eq!(cluster[2].offsets("t"), [0, 1, 2]);
    cluster[3].refuses("PUT /v1/topics/u", "", (503, "unreachable", "cannot reach etcd"));
    cluster.start_etcd();
    cluster[3].create("u", json!({}));
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_new_leader_takes_readers_across_a_gap_as_the_old_one_did() {
    let mut cluster =
        Cluster::with(&format!("{MANUAL}[topics.t]\ncleanup.policy = 'compact'\ndelete.retention.ms = 0"));
    cluster[1].produce_keys("t", "a");
    cluster[1].produce("t", [json!({"key": "gone", "value": null})]);
    cluster[1].clean("t");
    cluster[1].clean("t");
    assert_eq!(cluster.agree_on("t-0").len(), 1);

    cluster.kill(cluster.leader("t"));
    let leader = &cluster[cluster.leader("t")];
    let mut wire = Wire::to(&leader.kafka);
    assert_eq!(shapes(&wire.fetch("t", 1, 1000).records.unwrap()), [(2, 0)]);
    leader.produce_keys("t", "b");
    assert_eq!(shapes(&wire.fetch("t", 1, 1000).records.unwrap()), [(3, 1)]);
}
