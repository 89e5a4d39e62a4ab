//! One replica is damaged, repaired or put back to an earlier copy, and the others make up for it.

use std::os::unix::fs::FileExt;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use super::cleaning::{stored_offsets, versioned};
use super::disks::swap;
use super::{Cluster, keys, row};
use crate::harness::{Broker, MANUAL, eventually, run};

const DAMAGED: &str = r#"weir_partition_damaged{partition="0",topic="t"}"#;

/// Spoils the first batch of the `nth` segment.
fn damage(broker: &Broker, nth: usize) {
    let file = std::fs::File::options().write(true).open(&broker.files("t", ".log")[nth]).unwrap();
    file.write_all_at(b"XXXX", 65).unwrap();
}

/// A cluster whose topic has 40 records with different keys, in several segments.
fn with_segments(settings: &str) -> Cluster {
    let cluster = Cluster::with(&format!("{MANUAL}{settings}"));
    cluster[1].create("t", json!({"cleanup.policy": "compact", "segment.bytes": 1024}));
    (0..40).for_each(|key| drop(cluster[1].produce("t", [json!({"key": key, "value": "v"})])));
    cluster
}

#[track_caller]
fn is_whole_again(cluster: &mut Cluster, node: i64, offsets: Vec<i64>) {
    eventually("it is mended", || {
        cluster[node].log().contains("copying t-0 again") && cluster[node].metric(DAMAGED) == Some(0.0)
    });
    cluster.settles();
    assert_eq!(stored_offsets(cluster.agree_on("t-0")), offsets);
    cluster[node].stop(Signal::TERM);
    cluster[node].weir("verify data", "").ok();
    assert_eq!(cluster[node].files("t", ".damaged").len(), 0);
}

fn copy_of_data(broker: &Broker) {
    broker.signal(Signal::STOP);
    run(Command::new("cp").arg("-R").args([broker.path("data"), broker.path("snapshot")]), "").ok();
    broker.signal(Signal::CONT);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_leader_on_which_a_reader_meets_damage_gives_way_and_is_mended() {
    let mut cluster = with_segments("");
    let leader = cluster.leader("t");
    damage(&cluster[leader], 0);
    cluster[leader].refuses("GET /v1/topics/t/partitions/0/records", "", (500, "damaged", "checksum"));
    is_whole_again(&mut cluster, leader, Vec::from_iter(0..40));
}

#[test]
#[ignore = "needs etcd"]
fn etcd_the_scrub_finds_a_followers_damage_and_its_lost_segment_with_no_reader() {
    for loses_it in [false, true] {
        let mut cluster = with_segments("log.scrub.interval.ms = 100");
        let [follower, _] = cluster.followers("t");
        match loses_it {
            true => std::fs::remove_file(&cluster[follower].files("t", ".log")[1]).unwrap(),
            false => damage(&cluster[follower], 1),
        }
        is_whole_again(&mut cluster, follower, Vec::from_iter(0..40));
    }
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_repair_of_the_last_replica_in_sync_takes_nothing_from_followers_that_missed_a_pass() {
    let mut cluster = with_segments("");
    let (leader, followers) = (cluster.leader("t"), cluster.followers("t"));
    cluster[leader].alter("t", json!({"min.insync.replicas": 1}));
    cluster[leader].produce_keys("t", "kk");
    followers.iter().for_each(|&node| _ = cluster[node].stop(Signal::TERM));
    cluster[leader].clean("t");
    cluster[leader].stop(Signal::TERM);
    damage(&cluster[leader], 0);
    assert!(cluster[leader].weir("verify data --repair", "").ok().contains("lost: offsets 0 to 0"));

    cluster.start(leader);
    cluster[cluster.leader("t")].refuses("POST /v1/topics/t/clean", "", (409, "blocked", "another replica may have"));
    followers.into_iter().for_each(|node| cluster.start(node));
    is_whole_again(&mut cluster, leader, (0..40).chain([41]).collect());
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_replica_with_a_file_that_keeps_it_from_opening_is_mended() {
    let mut cluster = with_segments("");
    let leader = cluster.leader("t");
    cluster.kill(leader);
    for file in ["leader-epoch-checkpoint", "weir-epochs", "weir-decisions", "partition.metadata", "../weir-node"] {
        std::fs::write(cluster[leader].path("data/t-0").join(file), "nonsense").unwrap();
    }
    cluster.start(leader);
    cluster[leader].logs("repairing t-0");
    cluster.settles();
    assert_eq!((cluster.leader("t"), cluster[leader].offsets("t")), (leader, Vec::from_iter(0..40)));
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_replica_whose_every_file_is_cut_in_half_is_mended() {
    let mut cluster = with_segments("");
    let leader = cluster.leader("t");
    cluster.kill(leader);
    for path in cluster[leader].path("data/t-0").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let file = std::fs::File::options().write(true).open(path).unwrap();
        file.set_len(file.metadata().unwrap().len() / 2).unwrap();
    }
    cluster.start(leader);
    cluster[leader].logs("copying t-0 again from offset 0");
    cluster.settles();
    assert_eq!(stored_offsets(cluster.agree_on("t-0")), Vec::from_iter(0..40));
}

#[test]
#[ignore = "needs etcd"]
fn etcd_no_copy_is_dropped_until_the_one_that_stays_has_been_checked() {
    let mut cluster = with_segments("");
    let leader = cluster.leader("t");
    cluster[leader].stop(Signal::TERM);
    damage(&cluster[leader], 1);
    cluster.start(leader);
    cluster.settles();
    cluster[leader].weir("topic alter t --replication-factor 1", "").ok();
    eventually("one replica is left", || cluster[leader].state("t")["replicas"] == json!([leader]));
    assert_eq!(cluster[cluster.leader("t")].offsets("t"), Vec::from_iter(0..40));
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_leader_that_is_put_back_to_a_snapshot_and_started_first_costs_no_record() {
    // Killed together, all stay in sync. Stopped one by one, only the one that is restored does.
    for signal in [Signal::KILL, Signal::TERM] {
        let mut cluster = Cluster::with("[topics.t]");
        let (leader, followers) = (cluster.leader("t"), cluster.followers("t"));
        cluster[leader].produce_keys("t", "a");
        copy_of_data(&cluster[leader]);
        cluster[leader].produce_keys("t", "bc");
        followers.into_iter().chain([leader]).for_each(|node| _ = cluster[node].stop(signal));
        swap(&cluster[leader], "data", "snapshot");

        cluster.start(leader);
        let trouble = if signal == Signal::KILL { "unconfirmed" } else { "offline" };
        eventually("it waits for the others", || cluster[leader].weir("cluster status", "").ok().contains(trouble));
        assert_eq!(cluster[leader].raw("GET /v1/topics/t/partitions/0/records", &[], b"").status(), 503);
        cluster.start(followers[0]);
        eventually("it takes a write", || cluster[leader].weir("produce t -K :", "d:v").succeeded);
        cluster.start(followers[1]);
        cluster.settles();
        assert_eq!((keys(&cluster[leader].read("t")), cluster.agree_on("t-0").len()), ("abcd".into(), 4));
    }
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_snapshot_from_before_an_erasure_does_not_bring_its_records_back() {
    let mut cluster = versioned(MANUAL);
    let (leader, followers) = (cluster.leader("t"), cluster.followers("t"));
    cluster[leader].produce("t", [row("a", 1, "u", "forget-me"), row("b", 1, "u", "x")]);
    copy_of_data(&cluster[leader]);
    cluster[leader].ok("POST /v1/topics/t/erasures", json!({"subject": "forget-me"}));
    eventually("it is complete", || cluster[leader].get("/topics/t/erasures/1")["state"] == "complete");
    (1..=3).for_each(|node| cluster.kill(node));
    swap(&cluster[leader], "data", "snapshot");

    [leader].into_iter().chain(followers).for_each(|node| cluster.start(node));
    assert_eq!(cluster[cluster.leader("t")].offsets("t"), [1]);
    let has_it = |path| std::fs::read(path).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains("forget-me"));
    eventually("no file has it", || !cluster[leader].files("t", "").into_iter().any(has_it));
}
