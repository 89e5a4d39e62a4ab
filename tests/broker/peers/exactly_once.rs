//! Programs that promise each input's result exactly once, while they and the brokers are killed and a policy cleans.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};

use super::{Client, Running, java};
use crate::cluster::Cluster;
use crate::harness::{EAGER, eventually};

/// A key keeps two versions, so that cleaning cannot hide a duplicate.
fn settings() -> String {
    let topic = |name| format!("[topics.{name}]\npartitions = 2\ncleanup.policy = 'compact'\nweir.policy = 'p'\n");
    let topics = ["in", "other", "out", "counts"].map(topic).concat();
    format!(
        "{EAGER}log.cleaner.min.cleanable.ratio = 0\nlog.roll.ms = 1000\n[policies.p]\nversion = 'value'\nkeep_versions = 2\n{topics}"
    )
}

struct Trial<Program> {
    cluster: Cluster,
    program: Program,
    running: Running,
    written: u32,
}

impl<Program: Fn(&str) -> Command> Trial<Program> {
    /// `program` is given the brokers' addresses. It writes each record of `in` that has a number for a key to `out`.
    fn run(program: Program) -> Self {
        let cluster = Cluster::with(&settings());
        let running = Running::start(program(&addresses(&cluster)));
        let mut trial = Self { cluster, program, running, written: 0 };
        for round in 0..4 {
            trial.feed_until_in_a_transaction();
            let node = if round == 0 { trial.cluster.coordinator("g") } else { trial.cluster.leader("out") };
            if round % 2 == 0 {
                trial.cluster.kill(node);
            }
            if round > 0 {
                trial.restart();
            }
            if round % 2 == 0 {
                trial.cluster.start(node);
            }
            trial.cluster.settles();
        }
        trial.feed_until_in_a_transaction();
        trial.await_that("every input has its result", |trial| trial.read("out").len() >= trial.written as usize);
        trial.cluster.any().clean("out");
        let mut results = Vec::from_iter(trial.read("out").iter().map(|(key, _)| key.parse::<u32>().unwrap()));
        results.sort();
        assert_eq!(results, Vec::from_iter(0..trial.written));
        trial
    }

    fn restart(&mut self) {
        self.running.child.kill().unwrap();
        self.running.child.wait().unwrap();
        self.running = Running::start((self.program)(&addresses(&self.cluster)));
    }

    /// A program may give up on an error, and is then started again.
    #[track_caller]
    fn await_that(&mut self, what: &str, mut holds: impl FnMut(&mut Self) -> bool) {
        eventually(what, || {
            if self.running.child.try_wait().unwrap().is_some() {
                eprintln!("the program gave up: {:?}", self.running.said("").last());
                self.restart();
            }
            holds(self)
        });
    }

    /// Waits for a transaction that began after another had ended, so that it is of the program's present run.
    fn feed_until_in_a_transaction(&mut self) {
        let offsets = |trial: &Self| {
            let state = trial.cluster.any().state("out");
            ["last_stable_offset", "high_watermark"].map(|name| state[name].as_i64().unwrap_or(0))
        };
        let [_, before] = offsets(self);
        let mut turns = 0;
        self.await_that("the program is in a transaction", |trial| {
            turns += 1;
            if turns % 5 == 0 {
                trial.feed();
            }
            let [stable, end] = offsets(trial);
            stable > before + 10 && end > stable
        });
    }

    fn feed(&mut self) {
        let numbers = self.written..self.written + 5;
        self.written = numbers.end;
        let records = Vec::from_iter(numbers.clone().map(|number| json!({"key": number.to_string(), "value": number})));
        let superseding = json!({"key": "hot", "value": numbers.end});
        self.cluster.any().produce("other", records.clone());
        self.cluster.any().produce("in", records.into_iter().chain([superseding]));
    }

    /// The keys and values of the committed records, but for the key that is written again and again.
    fn read(&self, topic: &str) -> Vec<(String, u32)> {
        let mut all = Vec::new();
        for partition in 0..2 {
            let mut offset = json!(0);
            loop {
                let path =
                    format!("/topics/{topic}/partitions/{partition}/records?offset={offset}&view=stored&format=json");
                let page = self.cluster.any().get(&path);
                let entry = |it: &Value| (it["key"].to_string().replace('"', ""), it["value"].as_u64().unwrap() as u32);
                all.extend(page["records"].as_array().unwrap().iter().map(entry).filter(|(key, _)| key != "hot"));
                offset = page["next_offset"].clone();
                if offset == page["last_stable_offset"] {
                    break;
                }
            }
        }
        all
    }
}

fn addresses(cluster: &Cluster) -> String {
    Vec::from_iter((1..=3).map(|node| cluster[node].kafka.clone())).join(",")
}

#[test]
#[ignore = "needs etcd and Java"]
fn etcd_java_streams_joins_and_counts_each_input_once() {
    let state = tempfile::tempdir().unwrap();
    let mut trial = Trial::run(|addresses| java(&format!("Join {addresses} {}", state.path().display())));
    let total = |trial: &Trial<_>| BTreeMap::from_iter(trial.read("counts")).values().sum::<u32>();
    trial.await_that("every input is counted", |trial| total(trial) >= trial.written);
    trial.running.finish();
    trial.cluster.any().clean("counts");
    assert_eq!(total(&trial), trial.written);
}

#[test]
#[ignore = "needs etcd and Java"]
fn etcd_java_transactional_message_copier_copies_each_input_once() {
    Trial::run(|addresses| {
        java(&format!(
            "org.apache.kafka.tools.TransactionalMessageCopier --broker-list {addresses} --input-topic in \
             --input-partition -1 --output-topic out --consumer-group g --transactional-id tx --group-mode \
             --use-group-metadata --transaction-size 50 --enable-random-aborts"
        ))
    });
}

#[test]
#[ignore = "needs etcd and Python"]
fn etcd_python_librdkafka_copies_each_input_once() {
    Trial::run(|addresses| Client::Librdkafka.command(&format!("copy {addresses} in out")));
}

#[test]
#[ignore = "needs etcd and Go"]
fn etcd_go_franz_copies_each_input_once() {
    Trial::run(|addresses| Client::FranzGo.command(&format!("copy {addresses} in out")));
}
