//! Brokers that are up and cannot serve, and an etcd that is up and of no use.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::network::ETCD;
use super::{Cluster, Etcd, keys};
use crate::harness::{Broker, eventually, run};
use crate::kafka::wire::{Wire, batch};

fn takes_a_write(broker: &Broker, topic: &str) -> bool {
    let record = json!({"records": [{"key": "k", "value": "v"}]}).to_string();
    broker.send(&format!("POST /v1/topics/{topic}/records"), "application/json", record.as_bytes()).0 == 200
}

fn reconfigure(cluster: &Cluster, node: i64, settings: &str) {
    cluster.configure(node, settings);
    cluster[node].ok("POST /v1/config/reload", Value::Null);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_leader_that_its_followers_cannot_reach_gives_way_until_they_can() {
    let cluster = Cluster::with("[topics.t]");
    let (leader, followers) = (cluster.leader("t"), cluster.followers("t"));
    cluster.network.hide(leader, followers);
    cluster[leader].logs("t-0 is not reached by its followers");
    eventually("another takes writes", || takes_a_write(&cluster[followers[0]], "t"));
    // It reaches the new leader, and so is soon in sync again.
    cluster.in_sync_become(leader, "t", &[1, 2, 3]);
    assert_ne!(cluster[leader].state("t")["leader"], leader);
    cluster.network.heal();
    cluster.settles();
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_leader_with_a_full_disk_gives_way_and_once_two_are_full_writes_are_refused_and_cleaning_goes_on() {
    let topic = "[topics.t]\ncleanup.policy = 'compact'";
    let cluster = Cluster::with(topic);
    let (leader, [follower, other]) = (cluster.leader("t"), cluster.followers("t"));
    cluster[leader].produce_keys("t", "k");
    reconfigure(&cluster, leader, &format!("log.min.free.bytes = '1000PB'\n{topic}"));
    eventually("another takes writes", || takes_a_write(&cluster[leader], "t"));
    cluster.in_sync_become(follower, "t", &[follower, other]);

    let second = follower + other - cluster.leader("t");
    // It is below its reserve, and above the half of that which a follower may use.
    let free = rustix::fs::statvfs(cluster[second].path("data")).map(|it| it.f_bavail * it.f_frsize).unwrap();
    reconfigure(&cluster, second, &format!("log.min.free.bytes = {}\n{topic}", free * 3 / 2));
    eventually("writes are refused", || {
        cluster[second]
            .weir("produce t -K :", "k:v")
            .err
            .contains("room on their disks; free some space, and try again (disk_full)")
    });
    assert_eq!(cluster[other].clean("t")["records_after"], 1);
    eventually("the full replica that is behind is cleaned too", || cluster.stored(leader, "t-0") == Some(vec![]));
    [leader, second].into_iter().for_each(|node| reconfigure(&cluster, node, topic));
    cluster.settles();
    assert_eq!((cluster.leader("t"), cluster.agree_on("t-0").len()), (leader, 1));
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_broker_that_is_cut_off_acknowledges_nothing_once_its_topic_is_deleted() {
    for is_cut_from_brokers_too in [false, true] {
        let cluster = Cluster::with("");
        cluster[1].ok("PUT /v1/topics/t", json!({"replication_factor": 1}));
        let (lone, others) = (cluster.leader("t"), cluster.followers("t"));
        cluster.network.cut(lone, others.into_iter().filter(|_| is_cut_from_brokers_too).chain([ETCD]));
        cluster[others[0]].ok("DELETE /v1/topics/t", Value::Null);
        assert_ne!(Wire::to(&cluster[lone].kafka).produce("t", batch("a")).error_code, 0);
        cluster[lone].refuses("GET /readyz", "", (503, "unreachable", "cut off"));
        cluster[others[0]].ok("PUT /v1/topics/t", json!({"replication_factor": 1}));
        assert!(!takes_a_write(&cluster[lone], "t"));
        cluster.network.heal();
        eventually("it writes to the new topic", || takes_a_write(&cluster[lone], "t"));
        assert_eq!(keys(&cluster[others[0]].read("t")), "k");
    }
}

#[test]
#[ignore = "needs etcd"]
fn etcd_may_hang_for_longer_than_a_lease_while_writes_go_on_and_fetches_past_the_end_are_refused() {
    let cluster = Cluster::with("[topics.t]");
    let leader = &cluster[cluster.leader("t")];
    let fetch_past_the_end = || {
        let mut wires = Vec::from_iter((0..300).map(|_| Wire::to(&leader.kafka)));
        wires.iter_mut().for_each(|wire| wire.send(12, &crate::kafka::wire::fetching("t", &[1000], 1)));
        leader.produce_keys("t", "a");
        let code = |wire: &mut Wire| {
            wire.receive::<kafka_protocol::messages::FetchRequest>(12).responses[0].partitions[0].error_code
        };
        std::collections::BTreeSet::from_iter(wires.iter_mut().map(code))
    };
    assert_eq!(fetch_past_the_end(), [1].into());
    assert!(!leader.log().contains("lease ran out"));
    cluster.signal_etcd(Signal::STOP);
    assert_eq!(fetch_past_the_end(), [6].into());
    eventually("it shows", || leader.get("/cluster")["etcd_error"].is_string());
    leader.produce_keys("t", "a");
    leader.ok("GET /readyz", Value::Null);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_over_its_quota_shows_in_the_status_and_the_metrics() {
    let mut etcd = Etcd::stopped("http");
    etcd.flags = " --quota-backend-bytes 2000000";
    etcd.start();
    let cluster = Cluster::on(etcd).filled("");
    let fill = || cluster.etcd.call("kv/put", json!({"key": "eA==", "value": "A".repeat(400_000)}));
    eventually("it is full", || fill().is_none());
    eventually("it shows", || cluster[1].weir("cluster status", "").ok().contains("disarm its alarm"));
    assert_eq!(cluster[1].metric("weir_cluster_etcd_up"), Some(0.0));
}

#[test]
#[ignore = "needs etcd"]
fn etcd_restored_to_an_earlier_revision_is_refused_even_once_its_revision_has_caught_up_and_at_the_next_start() {
    let mut cluster = Cluster::on(Etcd::new()).filled("");
    let [data, backup] = ["default.etcd", "backup"].map(|name| cluster.etcd.folder.path().join(name));
    cluster.kill_etcd();
    run(Command::new("cp").arg("-R").args([&data, &backup]), "").ok();
    cluster.start_etcd();
    eventually("a topic is made", || cluster[1].weir("topic create t", "").succeeded);
    (0..10).for_each(|nth| cluster[1].create(&format!("t{nth}"), json!({})));
    cluster.kill_etcd();
    std::fs::remove_dir_all(&data).and_then(|()| std::fs::rename(&backup, &data)).unwrap();
    cluster.start_etcd();

    let is_refused = |node: i64| cluster[node].get("/cluster")["etcd_error"].to_string().contains("was restored");
    eventually("all notice", || (1..=3).all(is_refused));
    (0..300).for_each(|_| drop(cluster.etcd.call("kv/put", json!({"key": "eA==", "value": "eA=="}))));
    cluster[1].weir("topic create u", "").fails_with("was restored");
    assert!((1..=3).all(is_refused));
    cluster.kill(1);
    cluster[1].weir("serve -c weir.toml", "").fails_with("restore every broker's folders too");
    // Another broker's changes would do this.
    (0..300).for_each(|_| {
        drop(cluster.etcd.call("kv/put", json!({"key": "L3dlaXIvc3RhdGUvbGF0ZXN0", "value": "bnVsbA=="})))
    });
    cluster[1].weir("serve -c weir.toml", "").fails_with("restore every broker's folders too");
}

#[test]
#[ignore = "needs etcd"]
fn etcd_that_is_started_with_a_configuration_file_serves_a_cluster() {
    let mut etcd = Etcd::stopped("http");
    etcd.start_by_file();
    let cluster = Cluster::on(etcd).filled("[topics.t]");
    assert!(takes_a_write(&cluster[1], "t"));
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_leader_whose_disk_does_not_answer_gives_way_until_it_does() {
    let cluster = Cluster::with("[topics.t]");
    let (leader, followers) = (cluster.leader("t"), cluster.followers("t"));
    cluster[leader].produce_keys("t", "a");
    // A lease on a file has the kernel hold up whoever opens it to write.
    let hold = "import fcntl, signal, sys; signal.signal(signal.SIGIO, signal.SIG_IGN); file = open(sys.argv[1]); \
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK); print(flush=True); sys.stdin.read()";
    let mut python = Command::new("python3");
    python.args(["-c", hold]).arg(&cluster[leader].files("t", ".log")[0]);
    let mut holder = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!(BufReader::new(holder.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "");

    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| takes_a_write(&cluster[leader], "t"));
        eventually("it shows", || cluster[followers[0]].weir("cluster status", "").ok().contains("stalled"));
        cluster.in_sync_become(followers[0], "t", &followers);
        cluster[followers[0]].produce_keys("t", "b");
        drop(holder.stdin.take());
        assert!(!waiting.join().unwrap());
    });
    holder.wait().unwrap();
    cluster.settles();
    assert_eq!((cluster.agree_on("t-0").len(), keys(&cluster[leader].read("t"))), (2, "ab".into()));
}

#[test]
#[ignore = "needs etcd"]
fn etcd_commands_go_on_to_a_broker_that_is_up_and_mark_the_lag_that_is_unknown() {
    let mut cluster = Cluster::with("");
    cluster[1].ok("PUT /v1/topics/t", json!({"partitions": 3, "replication_factor": 1}));
    cluster[1].produce("t", (0..3).map(|partition| json!({"value": "v", "partition": partition})));
    cluster[1].weir("group reset g --topic t --to earliest", "").ok();
    let dead = cluster.coordinator("g") % 3 + 1;
    let urls = [dead, dead % 3 + 1].map(|node| cluster[node].url.clone()).join(",");
    for signal in [Signal::STOP, Signal::KILL] {
        cluster[dead].signal(signal);
        let shown = cluster[dead].weir(&format!("group describe g --url {urls}"), "").ok();
        assert!(shown.contains("2 or more") && shown.matches("unknown").count() == 2, "{shown}");
    }
    cluster.kill(dead);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_new_replica_is_copied_no_faster_than_the_throttle_which_holds_back_no_write() {
    let cluster = Cluster::with("follower.replication.throttled.rate = 100");
    cluster[1].ok("PUT /v1/topics/t", json!({"replication_factor": 2}));
    let write = |_| drop(cluster[1].produce("t", [json!({"value": "v".repeat(50_000)})]));
    (0..20).for_each(write);
    let replicas = cluster[1].state("t")["replicas"].take();
    let new = (1..=3).find(|node| !replicas.as_array().unwrap().contains(&json!(node))).unwrap();
    cluster[1].weir("topic alter t --replication-factor 3", "").ok();
    let copied = || cluster.stored(new, "t-0").map_or(0, |records| records.len());
    eventually("it has begun", || copied() > 0);
    (0..20).for_each(write);
    assert!(copied() < 10);
    reconfigure(&cluster, new, "");
    assert_eq!(cluster.agree_on("t-0").len(), 40);
}
