//! Real brokers and a real etcd on loopback. Each test's name starts with `etcd_`, by which `tests/run` skips
//! them if that is missing, and runs them by themselves: a broker that is starved of a core loses its lease.

mod changing;
mod cleaning;
mod client;
mod disks;
mod etcd;
mod faults;
mod groups;
mod healing;
mod joining;
mod network;
mod outages;
mod reading;
mod schemas;
mod serving;
mod undoing;

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use kafka_protocol::messages::FindCoordinatorRequest;
use rustix::process::Signal;
use serde_json::{Value, json};
use weir_log::Batch;

use crate::harness::{Broker, eventually, free_address};
use crate::kafka::wire::{Wire, records, text};
pub use etcd::Etcd;
use network::Network;

const SECRET: &str = "the cluster's own secret";

/// A policy by which the highest `rev` of a key wins, and `owner` is the subject.
const VERSIONED: &str =
    "[policies.versioned]\nversion = 'value.rev'\ntombstone = \"value.op == 'd'\"\nsubject = 'value.owner'\n";

/// Brokers numbered from 1, whose links to each other and to etcd can be cut.
pub struct Cluster {
    brokers: BTreeMap<i64, Broker>,
    /// Each one's HTTP address, and its `[cluster]` table.
    tables: BTreeMap<i64, (String, String)>,
    network: Network,
    etcd: Etcd,
    /// etcd's other members, if it has several.
    other_etcds: Vec<Etcd>,
    /// What brokers logged before their last start.
    earlier_logs: String,
}

impl Index<i64> for Cluster {
    type Output = Broker;

    fn index(&self, node: i64) -> &Broker {
        &self.brokers[&node]
    }
}

impl IndexMut<i64> for Cluster {
    fn index_mut(&mut self, node: i64) -> &mut Broker {
        self.brokers.get_mut(&node).unwrap()
    }
}

impl Cluster {
    pub fn on(etcd: Etcd) -> Self {
        let (brokers, tables, network, other_etcds, earlier_logs) = Default::default();
        Self { brokers, tables, network, etcd, other_etcds, earlier_logs }
    }

    /// One on three members of etcd, with no broker yet.
    pub fn empty() -> Self {
        let [etcd, second, third] = Etcd::three();
        let mut cluster = Self::on(etcd);
        cluster.other_etcds = vec![second, third];
        cluster
    }

    /// Three brokers with the same `settings`, all in sync.
    pub fn with(settings: &str) -> Self {
        Self::empty().filled(settings)
    }

    fn filled(mut self, settings: &str) -> Self {
        for node in 1..=3 {
            self.add(node, Broker::new(""), settings);
            self.start(node);
        }
        self.settles();
        self.await_coordinators();
        self
    }

    /// They all begin on the first broker, and a commit may be in doubt as they move.
    fn await_coordinators(&self) {
        let leads = |index: i64| {
            self[index % 3 + 1]
                .metric(&format!(r#"weir_partition_leader{{partition="{index}",topic="__weir_groups"}}"#))
        };
        eventually("each broker has two coordinators", || (0..6).all(|index| leads(index) == Some(1.0)));
    }

    fn etcds(&mut self) -> Vec<&mut Etcd> {
        [&mut self.etcd].into_iter().chain(&mut self.other_etcds).collect()
    }

    fn kill_etcd(&mut self) {
        self.etcds().into_iter().for_each(Etcd::kill);
    }

    fn start_etcd(&mut self) {
        self.etcds().into_iter().for_each(Etcd::spawn);
        self.etcds().iter().for_each(|member| member.await_answer());
    }

    fn signal_etcd(&self, signal: Signal) {
        [&self.etcd].into_iter().chain(&self.other_etcds).for_each(|member| member.signal(signal));
    }

    /// Gives `broker` a place in the cluster, and does not start it.
    pub fn add(&mut self, node: i64, mut broker: Broker, settings: &str) {
        let (http, listen) = (free_address(), free_address());
        let advertised = self.network.way_to(node, &listen);
        let endpoint = |etcd: &Etcd| format!("{}://{}", etcd.scheme, self.network.way_from(node, &etcd.address));
        let endpoints = Vec::from_iter([&self.etcd].into_iter().chain(&self.other_etcds).map(endpoint));
        let table = format!(
            "[cluster]\nnode.id = {node}\nlisten = '{listen}'\nadvertise = '{advertised}'\nsecret.file = 'secret'\n\
             etcd.endpoints = {endpoints:?}\nreplica.lag.time.max.ms = '3s'\n"
        );
        std::fs::write(broker.path("secret"), SECRET).unwrap();
        broker.kafka = free_address();
        self.brokers.insert(node, broker);
        self.tables.insert(node, (http, table));
        self.configure(node, settings);
    }

    fn configure(&self, node: i64, settings: &str) {
        let ((http, table), kafka) = (&self.tables[&node], &self[node].kafka);
        let text = format!("listen = {{ http = '{http}', kafka = '{kafka}' }}\n{settings}\n{table}");
        std::fs::write(self[node].path("weir.toml"), text).unwrap();
    }

    pub fn start(&mut self, node: i64) {
        self.earlier_logs += &format!("broker {node}, earlier:\n{}", self[node].log());
        self[node].start();
        self.network.note_process(node, self[node].process());
    }

    pub fn kill(&mut self, node: i64) {
        self[node].stop(Signal::KILL);
    }

    fn running(&self) -> impl Iterator<Item = (i64, &Broker)> {
        self.brokers.iter().filter(|(_, broker)| broker.is_running()).map(|(&node, broker)| (node, broker))
    }

    /// Some broker that is running.
    pub fn any(&self) -> &Broker {
        self.running().next().unwrap().1
    }

    /// Waits until each running broker sees all that run as up, and every partition in sync and with its first replica.
    #[track_caller]
    pub fn settles(&self) {
        let is_settled = |broker: &Broker| {
            let (status, topics) = (broker.get("/cluster"), broker.get("/topics"));
            let up = status["brokers"].as_array().unwrap().iter().filter(|it| it["state"] == "up").count();
            let mut states =
                topics["topics"].as_array().unwrap().iter().flat_map(|it| it["partition_states"].as_array().unwrap());
            up == self.running().count()
                && status["troubled"] == json!([])
                && states.all(|it| it["leader"] == it["replicas"][0] && it["offline"].is_null())
        };
        eventually("the cluster settles", || self.running().all(|(_, broker)| is_settled(broker)));
    }

    /// The leader of a topic's partition 0, once that is running and ready.
    #[track_caller]
    pub fn leader(&self, topic: &str) -> i64 {
        let mut leader = None;
        eventually("there is a leader", || {
            let state = self.any().state(topic);
            leader = state["leader"].as_i64().filter(|&node| self[node].is_running() && state["offline"].is_null());
            leader.is_some()
        });
        leader.unwrap()
    }

    /// The other two.
    fn followers(&self, topic: &str) -> [i64; 2] {
        let leader = self.leader(topic);
        [leader % 3 + 1, (leader + 1) % 3 + 1]
    }

    /// The broker that serves a group or a transactional id, once it says so itself.
    pub fn coordinator(&self, name: &str) -> i64 {
        let request = FindCoordinatorRequest::default().with_key(text(name));
        let says_so = |(node, broker): &(i64, &Broker)| {
            i64::from(Wire::to(&broker.kafka).call(3, request.clone()).node_id.0) == *node
        };
        let mut found = None;
        eventually("there is a coordinator", || {
            self.running().find(says_so).map(|(node, _)| found = Some(node)).is_some()
        });
        found.unwrap()
    }

    /// Waits until `asked` says that just these are in sync for a topic's partition 0.
    #[track_caller]
    fn in_sync_become(&self, asked: i64, topic: &str, nodes: &[i64]) {
        let nodes = json!(std::collections::BTreeSet::from_iter(nodes));
        eventually(&format!("{nodes} are in sync"), || self[asked].state(topic)["isr"] == nodes);
    }

    /// The records in a broker's `.log` files of a partition such as `t-0`, unless those change meanwhile.
    fn stored(&self, node: i64, partition: &str) -> Option<Vec<(i64, String)>> {
        let files = self[node].path(&format!("data/{partition}")).read_dir().ok()?.map(|entry| entry.unwrap().path());
        let mut all = Vec::new();
        for path in files.filter(|path| path.extension().is_some_and(|it| it == "log")) {
            all.extend(Batch::frames(&std::fs::read(path).ok()?).flat_map(|batch| records(batch.bytes())));
        }
        all.sort();
        Some(all)
    }

    /// Waits until three brokers' files of a partition have the same records, and returns those.
    #[track_caller]
    fn agree_on(&self, partition: &str) -> Vec<(i64, String)> {
        let mut first = None;
        eventually(&format!("the replicas of {partition} are equal"), || {
            first = self.stored(1, partition);
            first.is_some() && [2, 3].iter().all(|&node| self.stored(node, partition) == first)
        });
        first.unwrap()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.earlier_logs);
        }
    }
}

/// A record for [`VERSIONED`] in partition 0.
fn row(key: &str, rev: u32, op: &str, owner: &str) -> Value {
    json!({"key": key, "partition": 0, "value": {"rev": rev, "op": op, "owner": owner}})
}

fn keys(records: &[Value]) -> String {
    records.iter().map(|record| record["key"].as_str().unwrap()).collect()
}
