//! The policy's answer through any broker, and across a failover.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Cluster;
use crate::harness::{MANUAL, eventually, offsets};
use crate::views::{SESSIONS, expiring, rev, table};

fn cluster_with(settings: &str) -> Cluster {
    Cluster::with(&format!(
        "{MANUAL}{SESSIONS}[topics.t]\ncleanup.policy = 'compact'\nweir.policy = 'sessions'\n{settings}"
    ))
}

#[test]
#[ignore = "needs etcd"]
fn etcd_any_broker_answers_lookups_and_tables_and_they_outlast_a_leader() {
    let mut cluster = cluster_with("partitions = 6");
    let keys = || (0..30).map(|key| key.to_string());
    for revision in 2..5 {
        let writer = i64::from(revision % 3 + 1);
        cluster[writer].produce("t", keys().flat_map(|key| [rev(&key, revision), rev(&key, 1)]));
        for key in keys() {
            let reply = cluster[writer % 3 + 1].get(&format!("/topics/t/keys/{key}?format=json"));
            assert_eq!(reply["records"][0]["value"]["rev"], revision);
        }
    }
    let (records, last) = table(&cluster[1], "t");
    assert_eq!((records.len(), last["next_offsets"].as_array().unwrap().len()), (30, 6));
    let served = offsets(&cluster.any().read_from("t", 0, ""));
    assert_eq!(served.len() * 2, cluster.any().offsets("t").len());

    cluster.kill(cluster.leader("t"));
    assert_eq!(table(cluster.any(), "t"), (records, last));
    assert_eq!(offsets(&cluster.any().read_from("t", 0, "")), served);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_every_key_that_expires_gets_a_marker_though_its_leader_is_killed_meanwhile() {
    let mut cluster = cluster_with("weir.markers = 'expired'");
    cluster.any().produce("t", (0..200).map(|key| expiring(&key.to_string(), 1, key * 20)).chain([rev("stays", 1)]));
    eventually("some are marked", || cluster.any().state("t")["high_watermark"].as_i64() > Some(201));
    let first = cluster.leader("t");
    cluster.kill(first);
    cluster.leader("t");
    eventually("all are marked", || cluster.any().state("t")["high_watermark"].as_i64() >= Some(401));
    cluster.start(first);
    cluster.settles();
    cluster.any().clean("t");

    let left =
        BTreeMap::from_iter(cluster.any().read("t").into_iter().map(|it| (it["key"].to_string(), it["value"].clone())));
    let live = Vec::from_iter(left.iter().filter(|(_, value)| **value != Value::Null).map(|(key, _)| key));
    assert_eq!((left.len(), json!(live)), (201, json!(["\"stays\""])));
    assert_eq!(cluster.agree_on("t-0").len(), 201);
}
