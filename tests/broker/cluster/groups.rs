//! Groups and transactions, whose coordinators are spread over the brokers.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use kafka_protocol::messages::ListGroupsRequest;
use rustix::process::Signal;
use serde_json::{Value, json};
use weir_log::batch::make_transactional;

use super::Cluster;
use crate::harness::{Broker, MANUAL, eventually, run};
use crate::kafka::transactor::{Transactor, read_committed, stable_offset_of};
use crate::kafka::wire::{Wire, batch, producing, text};

const UNSTABLE_OFFSET_COMMIT: i16 = 88;

fn names() -> impl Iterator<Item = String> {
    (0..40).map(|number| format!("g{number:02}"))
}

fn commit(broker: &Broker, group: &str, offset: i64) {
    let offsets = json!({"offsets": [{"topic": "t", "partition": 0, "offset": offset}]});
    broker.ok(&format!("PUT /v1/groups/{group}/offsets"), offsets);
}

fn offsets(broker: &Broker) -> Vec<i64> {
    let offset = |group: &Value| group["offsets"][0]["offset"].as_i64().unwrap();
    broker.get("/groups")["groups"].as_array().unwrap().iter().map(offset).collect()
}

fn to_coordinator(cluster: &Cluster, name: &str) -> Wire {
    Wire::to(&cluster[cluster.coordinator(name)].kafka)
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_single_brokers_groups_and_transactions_are_spread_whole_though_it_is_killed_meanwhile() {
    let mut single = Broker::for_kafka("[topics.t]");
    (0..).zip(names()).for_each(|(offset, name)| commit(&single, &name, offset));
    let mut wire = Wire::to(&single.kafka);
    let mut open = Transactor::new(&mut wire, "tx", false);
    assert_eq!((open.send(&mut wire, "t", batch("a")).0, open.commit_offset(&mut wire, "g07", 70)), (0, 0));
    let send_once = |broker: &Broker| {
        let url = format!("{}/v1/topics/t/records", broker.url);
        let mut curl = Command::new("curl");
        curl.args(["-s", "--noproxy", "*", &url, "-H", "Idempotency-Key: k", "-d", r#"{"records": [{"value": "b"}]}"#]);
        run(&mut curl, "").ok()
    };
    let receipt = send_once(&single);
    single.stop(Signal::TERM);

    let mut cluster = Cluster::empty();
    cluster.add(1, single, "[topics.t]");
    for delay in [0, 30, 60, 120] {
        cluster.start(1);
        std::thread::sleep(Duration::from_millis(delay));
        cluster.kill(1);
    }
    cluster.start(1);
    for node in [2, 3] {
        cluster.add(node, Broker::new(""), "[topics.t]");
        cluster.start(node);
    }
    cluster.settles();
    cluster.await_coordinators();
    assert_eq!(offsets(&cluster[2]), Vec::from_iter(0..40));
    assert_eq!(send_once(&cluster[3]), receipt);
    assert_eq!(stable_offset_of(&mut to_coordinator(&cluster, "g07"), "g07").0, UNSTABLE_OFFSET_COMMIT);
    assert_eq!(open.end(&mut to_coordinator(&cluster, "tx"), true), 0);
    assert_eq!(stable_offset_of(&mut to_coordinator(&cluster, "g07"), "g07"), (0, 70));
    assert_eq!(read_committed(&mut Wire::to(&cluster[1].kafka), "t").0.len(), 2);

    // What the first partition still has of them is not taken over again.
    names().skip(1).for_each(|name| commit(&cluster[1], &name, 1));
    cluster[1].weir("group delete g00 --yes", "").ok();
    (1..=3).for_each(|node| cluster.kill(node));
    (1..=3).for_each(|node| cluster.start(node));
    cluster.settles();
    assert_eq!(offsets(&cluster[3]), [1; 39]);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_each_broker_lists_its_own_groups_and_no_segment_goes_while_a_coordinator_is_away() {
    let mut cluster = Cluster::with(&format!(
        "{MANUAL}policies.p.delete_segment = 'groups.all(g, groups[g] >= segment.next_offset)'\n\
         topics.t = {{ cleanup.policy = 'delete', retention.ms = -1, weir.policy = 'p', replication_factor = 1 }}"
    ));

    let leader = cluster.leader("t");
    cluster[leader].produce_keys("t", "ab");
    names().for_each(|name| commit(&cluster[leader], &name, 2));
    let listed = |node: i64| Wire::to(&cluster[node].kafka).call(4, ListGroupsRequest::default()).groups;
    let all = Vec::from_iter((1..=3).flat_map(listed).map(|group| group.group_id.to_string()));
    assert_eq!((all.len(), BTreeSet::from_iter(all)), (40, names().collect()));

    let slow = names().find(|name| cluster.coordinator(name) != leader).unwrap();
    commit(&cluster[leader], &slow, 1);
    let away = cluster.coordinator(&slow);
    cluster[away].signal(Signal::STOP);
    cluster[leader].send("POST /v1/topics/t/clean", "application/json", b"");
    assert_eq!(cluster[leader].offsets("t"), [0, 1]);
    cluster.kill(away);
    commit(&cluster[leader], &slow, 2);
    eventually("the segment goes", || {
        cluster[leader].send("POST /v1/topics/t/clean", "application/json", b"");
        cluster[leader].offsets("t").is_empty()
    });
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_batch_does_not_overtake_one_that_found_no_coordinator() {
    const NOT_ENOUGH_REPLICAS: i16 = 19;
    let mut cluster = Cluster::with("[topics.t]");
    let leader = cluster.leader("t");
    let id = names().find(|name| cluster.coordinator(name) != leader).unwrap();
    let producer = Transactor::new(&mut to_coordinator(&cluster, &id), &id, false).producer;
    let mut wire = Wire::to(&cluster[leader].kafka);
    let mut send = |sequence: i32| {
        let mut batch = batch("a");
        make_transactional(&mut batch, producer, sequence).unwrap();
        let request = producing("t", batch).with_transactional_id(Some(text(&id)));
        wire.call(12, request).responses[0].partition_responses[0].error_code
    };
    cluster.kill(cluster.coordinator(&id));
    assert_eq!(send(0), NOT_ENOUGH_REPLICAS);
    cluster.coordinator(&id);
    for _ in 0..20 {
        assert_eq!(send(1), NOT_ENOUGH_REPLICAS);
    }
    eventually("the first is written", || send(0) == 0);
    assert_eq!(send(1), 0);
}
