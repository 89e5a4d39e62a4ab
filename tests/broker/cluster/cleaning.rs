//! The leader decides what goes, and every replica follows, however long it was away.

use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::network::ETCD;
use super::{Cluster, VERSIONED, row};
use crate::harness::{Broker, EAGER, MANUAL, eventually};
use crate::kafka::admin::delete_records;
use crate::kafka::wire::{Wire, batch, from_producer, now};

pub fn versioned(cleaner: &str) -> Cluster {
    let topic = "[topics.t]\ncleanup.policy = 'compact'\nweir.policy = 'versioned'\ndelete.retention.ms = 0\nsegment.bytes = 1024\n";
    Cluster::with(&format!("{cleaner}{VERSIONED}{topic}"))
}

pub fn stored_offsets(records: Vec<(i64, String)>) -> Vec<i64> {
    records.into_iter().map(|(offset, _)| offset).collect()
}

/// Kills the others one by one, until `node` leads `t`.
pub fn make_leader(cluster: &mut Cluster, node: i64) {
    cluster.in_sync_become(node, "t", &[1, 2, 3]);
    while cluster.leader("t") != node {
        let leader = cluster.leader("t");
        cluster[leader].stop(Signal::TERM);
    }
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_key_that_was_deleted_while_a_replica_was_away_stays_deleted_when_that_leads() {
    let mut cluster = versioned(MANUAL);
    let (leader, [away, _]) = (cluster.leader("t"), cluster.followers("t"));
    (0..30).for_each(|rev| {
        drop(cluster[leader].produce("t", [row(["gone", "kept", "new"][rev as usize % 3], rev, "u", "a")]))
    });
    cluster[away].stop(Signal::TERM);
    cluster[leader].produce("t", [row("gone", 99, "d", "a"), row("new", 99, "u", "a")]);
    eventually("the tombstone is spent", || cluster[leader].clean("t")["records_after"] == 2);
    assert_eq!(cluster.stored(away, "t-0").unwrap().len(), 30);

    cluster.start(away);
    cluster.in_sync_become(away, "t", &[1, 2, 3]);
    assert_eq!(stored_offsets(cluster.agree_on("t-0")), [28, 31]);
    make_leader(&mut cluster, away);
    assert_eq!(cluster[away].offsets("t"), [28, 31]);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_replica_that_never_saw_a_cleaned_batch_still_knows_its_retry() {
    let mut cluster = Cluster::with(&format!("{MANUAL}[topics.t]\ncleanup.policy = 'compact'"));
    let (leader, [away, _]) = (cluster.leader("t"), cluster.followers("t"));
    cluster[away].stop(Signal::TERM);
    let sent = from_producer(batch("k"), 7, 0, 0);
    assert_eq!(Wire::to(&cluster[leader].kafka).produce("t", sent.clone()).base_offset, 0);
    cluster[leader].produce_keys("t", "k");
    cluster[leader].clean("t");
    cluster.start(away);
    make_leader(&mut cluster, away);
    cluster[away].alter("t", json!({"min.insync.replicas": 1}));
    let answer = Wire::to(&cluster[away].kafka).produce("t", sent);
    assert_eq!((answer.error_code, answer.base_offset, cluster[away].offsets("t")), (0, 0, vec![1]));
}

#[test]
#[ignore = "needs etcd"]
fn etcd_retention_moves_every_replicas_start_and_a_replica_far_behind_starts_there() {
    let mut cluster = Cluster::with(&format!("{EAGER}[topics.t]\nsegment.bytes = 1024\nretention.bytes = 2048"));
    let (leader, [away, _]) = (cluster.leader("t"), cluster.followers("t"));
    cluster[leader].produce_keys("t", "a");
    cluster[away].stop(Signal::TERM);
    (0..100).for_each(|_| cluster[leader].produce_keys("t", "b"));
    eventually("retention has run", || cluster[leader].state("t")["bytes"].as_u64() < Some(3072));
    cluster.start(away);
    let (start, kept) = (cluster[leader].state("t")["log_start_offset"].as_i64().unwrap(), cluster.agree_on("t-0"));
    assert_eq!(stored_offsets(kept), Vec::from_iter(start..101));
    make_leader(&mut cluster, away);
    assert_eq!(cluster[away].state("t")["log_start_offset"], start);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_deposed_leaders_verdict_under_old_settings_counts_for_nothing_when_it_leads_again() {
    let cluster = Cluster::with(&format!("{EAGER}[topics.t]"));
    let (leader, [follower, other]) = (cluster.leader("t"), cluster.followers("t"));
    cluster[leader].alter("t", json!({"retention.ms": "12s"}));
    cluster[leader].produce_keys("t", "a");
    cluster.network.cut(leader, [follower, other, ETCD]);
    cluster.in_sync_become(follower, "t", &[follower, other]);
    cluster[follower].alter("t", json!({"retention.ms": -1}));
    eventually("the old leader finds it too old", || cluster[leader].path("data/t-0/weir-cleaner").exists());
    cluster.network.heal();
    cluster.settles();
    assert_eq!((&cluster[leader].clean("t")["records_after"], cluster.agree_on("t-0").len()), (&json!(1), 1));
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_replica_that_lacks_records_is_copied_again_while_writes_go_on() {
    let mut cluster = Cluster::with(&format!("{MANUAL}[topics.t]\ncleanup.policy = 'compact'\nsegment.bytes = 1024"));
    let (leader, [away, _]) = (cluster.leader("t"), cluster.followers("t"));
    (0..40).for_each(|key| drop(cluster[leader].produce("t", [json!({"key": key, "value": "v"})])));
    cluster[away].stop(Signal::TERM);
    let lost = cluster[away].files("t", ".log").remove(1);
    ["log", "summary"].iter().for_each(|kind| std::fs::remove_file(lost.with_extension(kind)).unwrap());
    // With its manifest, the replica would know the segment for lost.
    std::fs::remove_file(lost.with_file_name("weir-manifest")).unwrap();
    cluster[leader].produce_keys("t", "kk");
    cluster[leader].clean("t");
    cluster.start(away);
    eventually("it is in sync", || {
        cluster[leader].produce_keys("t", "k");
        cluster[leader].state("t")["isr"] == json!([1, 2, 3])
    });
    cluster[away].logs("copying t-0 again");
    assert!(stored_offsets(cluster.agree_on("t-0")).starts_with(&Vec::from_iter(0..40)));
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_hold_is_acknowledged_only_once_it_binds_the_leader_and_binds_the_next_one() {
    let mut cluster = versioned(MANUAL);
    let (leader, [follower, other]) = (cluster.leader("t"), cluster.followers("t"));
    cluster[leader].produce(
        "t",
        [row("a", 1, "u", "held"), row("a", 2, "u", "held"), row("b", 1, "u", "x"), row("b", 2, "u", "x")],
    );
    cluster.network.cut(leader, [follower]);
    cluster[follower].refuses("PUT /v1/topics/t/holds/held", "", (503, "in_doubt", "may not bind every partition"));
    cluster.network.heal();
    cluster[follower].ok("PUT /v1/topics/t/holds/held", Value::Null);
    cluster.in_sync_become(other, "t", &[1, 2, 3]);
    cluster.kill(leader);
    cluster.leader("t");
    assert_eq!(cluster[other].clean("t")["held"], 1);
    cluster.start(leader);
    assert_eq!(stored_offsets(cluster.agree_on("t-0")), [0, 1, 3]);
    cluster[leader].refuses("DELETE /v1/topics/t", "", (409, "held", "hold"));
}

#[test]
#[ignore = "needs etcd"]
fn etcd_an_erasure_is_complete_only_when_no_replica_has_a_file_with_its_records() {
    let mut cluster = versioned(MANUAL);
    let (leader, [away, other]) = (cluster.leader("t"), cluster.followers("t"));
    cluster[leader].produce("t", [row("a", 1, "u", "forget-me"), row("b", 1, "u", "x"), row("c", 1, "u", "forget-me")]);
    let has_it = |cluster: &Cluster, node: i64| {
        let mut files = cluster[node].files("t", "").into_iter().filter_map(|path| std::fs::read(path).ok());
        files.any(|bytes| String::from_utf8_lossy(&bytes).contains("forget-me"))
    };
    cluster[away].stop(Signal::TERM);
    cluster[other].ok("POST /v1/topics/t/erasures", json!({"subject": "forget-me"}));
    let receipt = |cluster: &Cluster| cluster[other].get("/topics/t/erasures/1");
    eventually("it waits for the replica", || {
        receipt(&cluster)["cause"].to_string().contains(&format!("broker {away}"))
    });
    assert_eq!(
        (&receipt(&cluster)["state"], cluster[other].offsets("t"), has_it(&cluster, away)),
        (&json!("pending"), vec![1], true)
    );

    cluster.start(away);
    eventually("it is complete", || receipt(&cluster)["state"] == "complete");
    assert_eq!(([1, 2, 3].map(|node| has_it(&cluster, node)), &receipt(&cluster)["removed"]), ([false; 3], &json!(2)));
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_decision_that_its_leader_could_not_finish_is_finished_by_the_next() {
    let mut cluster = versioned(MANUAL);
    let (leader, [follower, other]) = (cluster.leader("t"), cluster.followers("t"));
    cluster[leader].produce("t", [row("a", 1, "u", "x"), row("a", 2, "u", "x")]);
    // The leader cannot act until the follower that is paused has been dropped.
    let next = cluster[leader].state("t")["replicas"][1].as_i64().unwrap();
    let silent = follower + other - next;
    let url = format!("{}/v1/topics/t/clean", cluster[leader].url);
    cluster[silent].signal(Signal::STOP);
    let agent = cluster[leader].agent.clone();
    std::thread::spawn(move || drop(agent.post(url).send("")));
    let has_stored = |cluster: &Cluster| std::fs::read_to_string(cluster[next].path("data/t-0/weir-decisions")).is_ok();
    eventually("one follower has the decision", || has_stored(&cluster));
    cluster.kill(leader);
    cluster[silent].signal(Signal::CONT);
    cluster.leader("t");
    cluster.start(leader);
    cluster.settles();
    assert_eq!(stored_offsets(cluster.agree_on("t-0")), [1]);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_new_policy_waits_for_approval_on_every_leader_and_goes_by_groups_on_another_broker() {
    let cluster =
        Cluster::with(&format!("{EAGER}[topics.t]\npartitions = 3\ncleanup.policy = 'delete'\nretention.ms = -1"));
    cluster[1].produce("t", (0..3).map(|partition| json!({"value": "v", "partition": partition})));
    cluster[2].ok("PUT /v1/policies/read", json!({"plugin": "consumed", "config": {"groups": ["g"]}}));
    cluster[3].alter("t", json!({"weir.policy": "read"}));
    let states = cluster[1].get("/topics/t")["partition_states"].take();
    assert!(states.as_array().unwrap().iter().all(|state| state["cleaner"]["state"] == "waiting"), "{states}");

    let commit = |offset: i64| {
        let offsets =
            Vec::from_iter((0..3).map(|partition| json!({"topic": "t", "partition": partition, "offset": offset})));
        cluster[1].ok("PUT /v1/groups/g/offsets", json!({"offsets": offsets}))
    };
    commit(1);
    assert_eq!(cluster[2].ok("POST /v1/topics/t/clean", json!({"dry_run": true}))["records_after"], 0);
    commit(0);
    assert_eq!(cluster[2].clean("t")["records_after"], 3);
    commit(1);
    (0..3).for_each(|index| eventually("it goes", || cluster.agree_on(&format!("t-{index}")).is_empty()));
}

#[test]
#[ignore = "needs etcd"]
fn etcd_an_erasure_waits_for_a_drained_brokers_disk_until_that_is_back_or_written_off() {
    for comes_back in [true, false] {
        let mut cluster = versioned(MANUAL);
        let settings = std::fs::read_to_string(cluster[1].path("weir.toml")).unwrap();
        let settings = settings.split_once('\n').unwrap().1.split_once("[cluster]").unwrap().0;
        cluster.add(4, Broker::new(""), settings);
        cluster.start(4);
        let (leader, [dead, _]) = (cluster.leader("t"), cluster.followers("t"));
        cluster[leader].produce("t", [row("a", 1, "u", "forget-me"), row("b", 1, "u", "x")]);
        cluster[leader].weir(&format!("cluster write-off {dead}"), "").fails_with("is up");
        cluster[dead].stop(Signal::TERM);
        cluster[4].weir(&format!("cluster reassign --drain {dead}"), "").ok();
        eventually("it is drained", || cluster[4].get("/cluster")["troubled"] == json!([]));

        cluster[4].ok("POST /v1/topics/t/erasures", json!({"subject": "forget-me"}));
        let receipt = |cluster: &Cluster| cluster[4].get("/topics/t/erasures/1");
        eventually("it names the broker", || {
            receipt(&cluster)["cause"].to_string().contains(&format!("write-off {dead}"))
        });
        assert_eq!((&receipt(&cluster)["state"], cluster[4].offsets("t")), (&json!("pending"), vec![1]));
        if comes_back {
            cluster.start(dead);
        } else {
            cluster[4].weir(&format!("cluster write-off {dead}"), "").ok();
        }
        eventually("it is complete", || receipt(&cluster)["state"] == "complete");
        assert_eq!(cluster[dead].path("data/t-0").exists(), !comes_back);
    }
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_tombstones_clock_and_a_deferred_deletion_of_records_outlast_their_leader() {
    let mut cluster = Cluster::with(&format!(
        "{MANUAL}policies.p.keep_until = 'timestamp_ms(int(value))'\n\
         topics.t = {{ cleanup.policy = 'compact', delete.retention.ms = '1h' }}\n\
         topics.held = {{ cleanup.policy = 'delete', retention.ms = -1, weir.policy = 'p' }}"
    ));
    cluster[1].produce("t", [json!({"key": "k", "value": null})]);
    cluster[1].clean("t");
    let spent_at = |cluster: &Cluster| cluster.any().get("/topics/t/partitions/0/explain?offset=0")["until"].take();
    let (leader, before) = (cluster.leader("t"), spent_at(&cluster));
    let has_clocks = |node: i64| std::fs::read_to_string(cluster[node].path("data/t-0/weir-decisions")).is_ok();
    eventually("all have the clocks", || (1..=3).all(has_clocks));
    cluster.kill(leader);
    cluster.leader("t");
    assert!(before.is_number() && spent_at(&cluster) == before);

    cluster.start(leader);
    cluster.settles();
    let leader = cluster.leader("held");
    cluster[leader].produce("held", [-1, 8, -1, -1].map(|seconds| json!({"value": now() + 1000 * seconds})));
    assert_eq!(delete_records(&cluster[leader].kafka, "held", 3), (0, 1));
    cluster.kill(leader);
    let leader = &cluster[cluster.leader("held")];
    eventually("the held record goes too", || leader.clean("held")["records_after"] == 1);
    assert_eq!(leader.state("held")["log_start_offset"], 3);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_passes_go_on_while_many_groups_commit_and_a_new_one_joins_them() {
    let cluster = Cluster::with(&format!(
        "{MANUAL}policies.p.delete_segment = 'groups.all(g, groups[g] >= segment.next_offset)'\n\
         topics.t = {{ cleanup.policy = 'delete', retention.ms = -1, weir.policy = 'p' }}"
    ));
    let broker = &cluster[cluster.coordinator("g")];
    let commit = |group: usize| {
        let offsets = json!({"offsets": [{"topic": "t", "partition": 0, "offset": 0}]});
        broker.ok(&format!("PUT /v1/groups/g{group}/offsets"), offsets)
    };
    (0..16).for_each(|group| _ = commit(group));
    let is_over = AtomicBool::new(false);
    let statuses = std::thread::scope(|scope| {
        for group in 0..16 {
            let (commit, is_over) = (&commit, &is_over);
            scope.spawn(move || std::iter::repeat_with(|| commit(group)).find(|_| is_over.load(Ordering::Relaxed)));
        }
        commit(16);
        let pass = |_| {
            broker.produce_keys("t", "a");
            broker.send("POST /v1/topics/t/clean", "application/json", b"").0
        };
        let statuses = Vec::from_iter((0..20).map(pass));
        is_over.store(true, Ordering::Relaxed);
        statuses
    });
    // Commits that were under way when the new group came may each stop one.
    assert_eq!(statuses[10..], [200; 10]);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_erasures_that_take_several_transactions_all_complete_and_little_is_kept_of_each() {
    let topic =
        "[topics.t]\npartitions = 48\nreplication_factor = 1\ncleanup.policy = 'compact'\nweir.policy = 'versioned'";
    let mut cluster = Cluster::empty();
    cluster.add(1, Broker::new(""), &format!("{MANUAL}{VERSIONED}{topic}"));
    cluster.start(1);
    let broker = &cluster[cluster.leader("t")];
    broker.alter("t", json!({"weir.cleaner.mode": "paused"}));
    (0..90).for_each(|subject| _ = broker.ok("POST /v1/topics/t/erasures", json!({"subject": subject.to_string()})));
    broker.alter("t", json!({"weir.cleaner.mode": null}));
    eventually("all are complete", || broker.metric(r#"weir_pending_erasures{topic="t"}"#) == Some(0.0));
    // From /weir/catalog/erasures/ up to /weir/catalog/erasures0.
    let range = json!({"key": "L3dlaXIvY2F0YWxvZy9lcmFzdXJlcy8=", "range_end": "L3dlaXIvY2F0YWxvZy9lcmFzdXJlczA="});
    let stored = cluster.etcd.call("kv/range", range).unwrap();
    let sizes = Vec::from_iter(stored["kvs"].as_array().unwrap().iter().map(|it| it["value"].as_str().unwrap().len()));
    assert!(sizes.len() == 90 && sizes.iter().all(|&size| size < 400), "{sizes:?}");
}
