//! Brokers whose disks are empty, old, missing or damaged.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Cluster, keys};
use crate::harness::{Broker, eventually, run};

/// Exchanges two of a broker's paths. The second is made an empty folder if there is nothing there.
pub fn swap(broker: &Broker, first: &str, second: &str) {
    let _ = std::fs::create_dir(broker.path(second));
    for (from, to) in [(first, "moving"), (second, first), ("moving", second)] {
        std::fs::rename(broker.path(from), broker.path(to)).unwrap();
    }
}

/// How many of a topic's partitions the cluster's status calls offline.
fn offline(broker: &Broker, topic: &str) -> usize {
    let status = broker.get("/cluster");
    let troubled = status["troubled"].as_array().unwrap().iter();
    troubled.filter(|it| it["trouble"] == "offline" && it["topic"] == topic).count()
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_broker_with_an_empty_disk_is_not_in_sync_even_if_it_is_the_first_back() {
    let mut cluster = Cluster::with("[topics.t]\nmin.insync.replicas = 1");
    let (leader, [follower, other]) = (cluster.leader("t"), cluster.followers("t"));
    cluster[leader].produce_keys("t", "abc");
    (1..=3).for_each(|node| cluster[node].signal(Signal::STOP));
    (1..=3).for_each(|node| cluster.kill(node));
    std::fs::remove_dir_all(cluster[leader].path("data")).unwrap();
    cluster.start(leader);
    cluster.in_sync_become(leader, "t", &Vec::from_iter((1..=3).filter(|&node| node != leader)));
    // The three leases run out one by one, so a dead follower may be elected for a moment.
    eventually("nobody leads", || cluster[leader].state("t")["leader"] == Value::Null);
    cluster.start(follower);
    // It may be an earlier copy, for all that it can tell by itself.
    eventually("it waits for the other", || cluster[leader].weir("cluster status", "").ok().contains("unconfirmed"));
    cluster[leader].weir(&format!("cluster write-off {other}"), "").ok();
    cluster.in_sync_become(leader, "t", &[leader, follower]);
    cluster.kill(follower);
    assert_eq!((cluster.leader("t"), keys(&cluster[leader].read("t"))), (leader, "abc".into()));

    // The last copy that is known to be whole is not made again empty.
    cluster.in_sync_become(leader, "t", &[leader]);
    cluster.kill(leader);
    std::fs::remove_dir_all(cluster[leader].path("data/t-0")).unwrap();
    cluster.start(follower);
    cluster.start(leader);
    eventually("it says why", || {
        cluster[follower].state("t")["offline"].to_string().contains("copy the folder from another broker")
    });
    assert_eq!(cluster.stored(follower, "t-0").unwrap().len(), 3);
    cluster.kill(leader);
    cluster.kill(follower);
    let copy = [cluster[follower].path("data/t-0"), cluster[leader].path("data")];
    run(Command::new("cp").arg("-R").args(copy), "").ok();
    cluster.start(leader);
    assert_eq!((cluster.leader("t"), keys(&cluster[leader].read("t"))), (leader, "abc".into()));
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_broker_that_goes_back_to_an_earlier_disk_is_in_sync_only_for_what_no_later_one_had() {
    let mut cluster = Cluster::with("[topics.t]\nmin.insync.replicas = 1\n[topics.lone]\nreplication_factor = 1");
    let node = cluster.leader("lone");
    let others = Vec::from_iter((1..=3).filter(|&other| other != node));
    let restart_on_other_disk = |cluster: &mut Cluster| {
        cluster.kill(node);
        swap(&cluster[node], "data", "spare");
        cluster.start(node);
    };
    ["t", "lone"].iter().for_each(|topic| cluster[node].produce_keys(topic, "a"));
    restart_on_other_disk(&mut cluster);
    eventually("status shows it", || offline(&cluster[others[0]], "lone") == 1);
    cluster.agree_on("t-0");
    cluster.in_sync_become(node, "t", &[1, 2, 3]);
    others.iter().for_each(|&other| _ = cluster[other].stop(Signal::TERM));
    cluster.in_sync_become(node, "t", &[node]);
    cluster[cluster.leader("t")].produce_keys("t", "b");

    restart_on_other_disk(&mut cluster);
    assert_eq!(cluster[cluster.leader("lone")].offsets("lone"), [0]);
    eventually("it says why", || cluster[node].state("t")["offline"].to_string().contains("where it came into sync"));
    eventually("status shows it", || ["t", "lone"].map(|it| offline(&cluster[node], it)) == [1, 0]);
    restart_on_other_disk(&mut cluster);
    assert_eq!(keys(&cluster[cluster.leader("t")].read("t")), "ab");

    // The way to give up the later disk.
    std::fs::remove_file(cluster[node].path("spare/weir-node")).unwrap();
    restart_on_other_disk(&mut cluster);
    assert_eq!(keys(&cluster[cluster.leader("t")].read("t")), "a");
}

#[test]
#[ignore = "needs etcd"]
fn etcd_each_of_a_brokers_disks_is_trusted_or_not_by_itself() {
    let mut cluster = Cluster::with("log.dirs = ['data', 'second']\n[topics.t]\npartitions = 4");
    let write = |cluster: &Cluster| {
        let records = Vec::from_iter((0..4).map(|partition| json!({"partition": partition, "value": "v"})));
        cluster[2].ok("POST /v1/topics/t/records", json!({"records": records}));
    };
    let count = |broker: &Broker| broker.weir("consume t --exit", "").ok().lines().count();
    write(&cluster);
    cluster.kill(1);
    swap(&cluster[1], "second", "spare");
    cluster.start(1);
    cluster.settles();
    write(&cluster);

    // Broker 1 is back first, and is listed as in sync for all four.
    (1..=3).for_each(|node| cluster.kill(node));
    swap(&cluster[1], "second", "spare");
    cluster.start(1);
    let in_sync = |broker: &Broker| broker.get("/cluster")["brokers"][0]["in_sync"].as_u64().unwrap();
    let on_first =
        cluster[1].path("data").read_dir().unwrap().filter(|it| it.as_ref().unwrap().path().is_dir()).count();
    assert!(on_first < 10);
    eventually("it steps out of what is on the second", || in_sync(&cluster[1]) == on_first as u64);
    [2, 3].into_iter().for_each(|node| cluster.start(node));
    cluster.settles();
    assert_eq!(count(&cluster[1]), 8);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_disk_that_is_out_for_one_run_costs_the_others_nothing_and_comes_back_whole() {
    let mut cluster = Cluster::empty();
    cluster.add(
        1,
        Broker::new(""),
        "log.dirs = ['data', 'second']\n[topics.t]\npartitions = 4\nreplication_factor = 1",
    );
    cluster.start(1);
    let records = Vec::from_iter((0..4).map(|partition| json!({"partition": partition, "value": "v"})));
    cluster[cluster.leader("t")].ok("POST /v1/topics/t/records", json!({"records": records}));

    // First it cannot be opened, and then its mount point is empty.
    std::fs::write(cluster[1].path("broken"), "").unwrap();
    for stand_in in ["broken", "empty"] {
        for lacking in [2, 0] {
            cluster.kill(1);
            swap(&cluster[1], "data", stand_in);
            cluster.start(1);
            eventually("it leads them all", || cluster[1].get("/cluster")["brokers"][0]["leaders"] == 10);
            eventually("only what it has is offline", || offline(&cluster[1], "t") == lacking);
        }
        let is_open = |state: &Value| state["offline"].is_null();
        eventually("all are open", || {
            cluster[1].get("/topics/t")["partition_states"].as_array().unwrap().iter().all(is_open)
        });
        assert_eq!(cluster[1].weir("consume t --exit", "").ok(), "v\n".repeat(4));
    }
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_copy_on_a_new_disk_is_not_in_sync_while_others_are() {
    let mut cluster = Cluster::with("[topics.t]");
    cluster[1].produce_keys("t", "a");
    let [data, copy] = ["data", "copy"].map(|name| cluster[1].path(name));
    run(Command::new("cp").arg("-R").args([&data, &copy]), "").ok();
    cluster[1].produce_keys("t", "b");
    (1..=3).for_each(|node| cluster.kill(node));

    cluster.configure(1, "log.dirs = ['data', 'copy']\n[topics.t]");
    cluster[1].weir("serve -c weir.toml", "").fails_with("have the same weir-node");
    std::fs::remove_file(copy.join("weir-node")).unwrap();
    cluster.configure(1, "log.dirs = 'copy'\n[topics.t]");
    cluster.start(1);
    cluster.in_sync_become(1, "t", &[2, 3]);
    [2, 3].into_iter().for_each(|node| cluster.start(node));
    cluster.settles();
    assert_eq!(keys(&cluster[1].read("t")), "ab");
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_broker_that_was_replaced_while_it_hung_stops_when_it_wakes() {
    let mut cluster = Cluster::with("[topics.t]");
    for is_successor_up in [true, false] {
        let old = cluster.brokers.remove(&1).unwrap();
        old.signal(Signal::STOP);
        cluster.add(1, Broker::new(""), "[topics.t]");
        cluster.start(1);
        cluster.settles();
        cluster[2].produce_keys("t", "a");
        if !is_successor_up {
            cluster[1].stop(Signal::TERM);
        }
        old.signal(Signal::CONT);
        old.logs("error: another broker has taken cluster.node.id 1");
    }
    assert_eq!(keys(&cluster[cluster.leader("t")].read("t")), "aa");
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_new_partition_is_led_by_another_if_its_first_leader_cannot_make_its_folder() {
    let cluster = Cluster::with("");
    for partition in 0..3 {
        std::fs::write(cluster[1].path(&format!("data/t-{partition}")), "").unwrap();
    }
    cluster[2].ok("PUT /v1/topics/t", json!({"partitions": 3}));
    let is_served = |state: &Value| state["isr"] == json!([2, 3]) && state["leader"].is_number();
    eventually("the others have them all", || {
        cluster[2].get("/topics/t")["partition_states"].as_array().unwrap().iter().all(is_served)
    });
}
