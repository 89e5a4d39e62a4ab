//! Real clients at their defaults, while brokers of a cluster are killed under them.

use std::collections::BTreeSet;
use std::io::Write;

use super::{Client, Running, lines, tool};
use crate::cluster::Cluster;
use crate::harness::eventually;

fn rides_out_failovers(client: Client) -> Cluster {
    let mut cluster = Cluster::with("[topics.t]\npartitions = 3");
    let addresses = Vec::from_iter((1..=3).map(|node| cluster[node].kafka.clone())).join(",");
    let mut producer = Running::start(client.command(&format!("produce {addresses} t")));
    let mut member = Running::start(client.command(&format!("group {addresses} t g")));
    let read = |member: &Running| BTreeSet::from_iter(member.said("record ")).len();
    let mut send = |keys| producer.child.stdin.as_mut().unwrap().write_all(lines(keys).as_bytes()).unwrap();

    send(0..2000);
    eventually("the group reads", || read(&member) > 0);
    let coordinator = cluster.coordinator("g");
    for (round, node) in (1..).zip([coordinator, coordinator % 3 + 1]) {
        send(round * 2000..round * 2000 + 1000);
        cluster.kill(node);
        send(round * 2000 + 1000..round * 2000 + 2000);
        eventually("the group reads on", || read(&member) > round as usize * 2000 + 1000);
        cluster.start(node);
        cluster.settles();
    }
    producer.finish();
    eventually("all is read and committed", || read(&member) == 6000 && cluster.any().get("/groups/g")["lag"] == 0);
    member.finish();
    if client == Client::Java {
        assert_eq!(
            cluster.any().weir("consume t --exit", "").ok().lines().count(),
            6000,
            "it is idempotent by default"
        );
    }
    cluster
}

#[test]
#[ignore = "needs etcd and Java"]
fn etcd_java_produces_each_record_once_and_reads_on_through_failovers() {
    let cluster = rides_out_failovers(Client::Java);
    let ask = |command: &str| tool(&format!("{command} --bootstrap-server {}", cluster[2].kafka), "").ok();
    ask("TopicCommand --create --topic u --partitions 2 --replication-factor 2");
    assert!(ask("TopicCommand --describe --topic u").contains("ReplicationFactor: 2"));
    assert_eq!(ask("consumer.group.ConsumerGroupCommand --list").trim(), "g");
}

#[test]
#[ignore = "needs etcd and Python"]
fn etcd_python_librdkafka_produces_and_reads_on_through_failovers() {
    rides_out_failovers(Client::Librdkafka);
}
