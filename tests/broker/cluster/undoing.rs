//! An undo reaches every replica, whichever of them leads by then.

use rustix::process::Signal;
use serde_json::json;

use super::Cluster;
use super::cleaning::{make_leader, stored_offsets};
use crate::harness::{EAGER, MANUAL, eventually, files_with};
use crate::undo::{approve_a_wrong_policy, hundred_orders};

#[test]
#[ignore = "needs etcd"]
fn etcd_a_wrong_policy_is_undone_after_a_failover_without_the_records_erased_meanwhile() {
    let mut cluster = Cluster::with(MANUAL);
    let mut before = hundred_orders(cluster.any());
    approve_a_wrong_policy(cluster.any());
    cluster.any().weir("erase --topics t --subject 50", "").ok();
    eventually("the erasure is complete", || cluster.any().get("/erasures/1")["state"] == "complete");
    assert!((1..=3).all(|node| files_with(&cluster[node].path("data"), r#""id":50,"#).is_empty()));
    before.remove(50);

    let first = cluster.leader("t");
    cluster.kill(first);
    let second = cluster.leader("t");
    cluster[second].produce("t", [json!({"key": 100, "value": {"id": 100, "status": 0}})]);
    assert!(cluster[second].weir("undo t", "").ok().starts_with("restored 96 records"));
    assert_eq!(cluster[second].read("t")[..99], before);

    cluster.start(first);
    assert_eq!(stored_offsets(cluster.agree_on("t-0")), Vec::from_iter((0..=100).filter(|&offset| offset != 50)));
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_replica_that_was_away_while_a_wrong_policy_ran_can_lead_its_undo() {
    let mut cluster = Cluster::with(MANUAL);
    let before = hundred_orders(cluster.any());
    let [away, _] = cluster.followers("t");
    cluster[away].stop(Signal::TERM);
    approve_a_wrong_policy(cluster.any());
    cluster.start(away);
    make_leader(&mut cluster, away);
    cluster[away].alter("t", json!({"min.insync.replicas": 1}));
    assert!(cluster[away].weir("undo t", "").ok().starts_with("restored 97 records"));
    assert_eq!(cluster[away].read("t"), before);
}

#[test]
#[ignore = "needs etcd and the Java peers"]
fn etcd_java_tools_set_a_retention_that_is_undone_after_a_failover() {
    let mut cluster = Cluster::with(EAGER);
    let before = crate::peers::tools::lose_all_to_kafka_configs(cluster.any());
    let first = cluster.leader("t");
    cluster.kill(first);
    let second = cluster.leader("t");
    crate::peers::tools::write_one_and_undo(&cluster[second], &before);
    cluster.start(first);
    assert_eq!(stored_offsets(cluster.agree_on("t-0")), Vec::from_iter(0..=100));
}
