//! The same transactions and groups go to Apache Kafka and to weir, and then Kafka's logs go to weir.

use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};
use weir_log::{Codec, NewRecord, Timestamp};

use super::{Running, java, start_kafka, tool};
use crate::harness::{Broker, MANUAL, eventually, run};
use crate::kafka::admin::{altering, creating};
use crate::kafka::transactor::{Transactor, read_committed, stable_offset_of};
use crate::kafka::wire::{Wire, batch, batch_of, now};

const STEPS: usize = 400;

/// One broker, and all that it has answered.
struct Side {
    wire: Wire,
    answers: Vec<String>,
}

impl Side {
    fn new(address: &str, segment_setting: &str) -> Self {
        let mut wire = Wire::to(address);
        for topic in ["t", "plain"] {
            let settings = [(segment_setting, "6000"), ("segment.ms", "3600000"), ("min.cleanable.dirty.ratio", "0")];
            assert_eq!(wire.call(7, creating(topic, 1, 1, &settings).with_timeout_ms(30_000)).topics[0].error_code, 0);
            eventually("it has a leader", || wire.fetch(topic, 0, 1).error_code == 0);
        }
        Self { wire, answers: Vec::new() }
    }

    fn note(&mut self, what: &str, answer: impl std::fmt::Debug) {
        self.answers.push(format!("{what}: {answer:?}"));
    }

    /// Kafka answers before it has written the markers.
    fn with_markers<T>(&mut self, act: impl FnOnce(&mut Wire) -> T) -> T {
        let ends = ["t", "plain"].map(|topic| (topic, self.wire.list_offset(topic, -1).0));
        let answer = act(&mut self.wire);
        eventually("the markers are written", || {
            ends.iter().all(|&(topic, end)| self.wire.list_offset(topic, -1).0 > end)
        });
        answer
    }

    /// Producers of both protocols interleave, commit, abort and are fenced. Each write goes to both topics.
    fn transact(&mut self, start: i64) {
        let mut rng = fastrand::Rng::with_seed(16);
        let start_one =
            |wire: &mut Wire, which: usize| Transactor::new(wire, &format!("tx{which}"), which.is_multiple_of(2));
        let mut producers = [0, 1, 2, 3].map(|which| (start_one(&mut self.wire, which), false));
        for step in 0..STEPS + producers.len() {
            let which = if step < STEPS { rng.usize(..4) } else { step - STEPS };
            let (producer, is_open) = &mut producers[which];
            match rng.u8(..10) {
                _ if step >= STEPS && !*is_open => {}
                0 if *is_open => {
                    let successor = self.with_markers(|wire| start_one(wire, which));
                    let refusals =
                        (producer.produce(&mut self.wire, "t", batch("z")).0, producer.end(&mut self.wire, true));
                    self.note("fenced", (which, refusals));
                    (*producer, *is_open) = (successor, false);
                }
                roll if *is_open && (roll < 5 || step >= STEPS) => {
                    let code = producer.commit_offset(&mut self.wire, "g", step as i64);
                    let pending = stable_offset_of(&mut self.wire, "g").0;
                    let mut again = producer.clone();
                    let commits = rng.bool();
                    let ended = self.with_markers(|wire| producer.end(wire, commits));
                    let repeated = again.end(&mut self.wire, commits);
                    eventually("the offset is stable", || stable_offset_of(&mut self.wire, "g").0 == 0);
                    let offset = stable_offset_of(&mut self.wire, "g");
                    self.note("end", (which, code, pending, ended, repeated, offset));
                    *is_open = false;
                }
                _ => {
                    let keys = [(); 3].map(|()| rng.u8(..60).to_string());
                    let value = step.to_string();
                    let record = |key| NewRecord {
                        timestamp: Timestamp(start),
                        key: Some(key),
                        value: Some(value.as_bytes()),
                        headers: &[],
                    };
                    let batch = batch_of(Codec::ALL[step % 5], keys.iter().map(String::as_bytes).map(record));
                    let sent = ["t", "plain"].map(|topic| producer.send(&mut self.wire, topic, batch.clone()));
                    self.note("send", (which, sent));
                    *is_open = true;
                }
            }
            if step % 20 == 0 {
                let read = read_committed(&mut self.wire, "t");
                self.note("read", read);
            }
        }
    }

    fn compact(&mut self, closer: &[u8]) {
        self.wire.produce("t", closer.into());
        assert_eq!(self.wire.call(1, altering("t", 0, "cleanup.policy", "compact")).responses[0].error_code, 0);
    }
}

/// What the Java consumer reads of both topics.
fn committed(address: &str) -> [String; 2] {
    ["t", "plain"].map(|topic| {
        run(&mut java(&format!("-Dkafka.isolation.level=read_committed Client read {address} {topic}")), "").ok()
    })
}

/// The `.txnindex` entries of a partition, as Kafka's tool reads them, without the producers' ids.
fn aborts(partition: &Path) -> Vec<String> {
    let files = partition.read_dir().unwrap().map(|entry| entry.unwrap().path().display().to_string());
    let files = Vec::from_iter(files.filter(|name| name.ends_with(".txnindex")));
    let dump = tool(&format!("DumpLogSegments --files {}", files.join(",")), "").ok();
    let mut entries =
        Vec::from_iter(dump.lines().filter_map(|line| Some(line.split_once("firstOffset")?.1.to_owned())));
    entries.sort();
    entries
}

fn squeezed(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// Two members share three partitions and leave. Gives their shares, what they read, and what the tool says.
fn share(address: &str, protocol: &str) -> (Vec<String>, Vec<String>, [String; 2]) {
    let mut wire = Wire::to(address);
    assert_eq!(wire.call(7, creating(protocol, 3, 1, &[]).with_timeout_ms(30_000)).topics[0].error_code, 0);
    let settings = format!("-Dkafka.group.protocol={protocol} -Dkafka.auto.commit.interval.ms=100");
    let mut members =
        [(); 2].map(|()| Running::start(java(&format!("{settings} Client group {address} {protocol} {protocol}"))));
    let sorted = |mut all: Vec<String>| {
        all.sort();
        all
    };
    let shares = || sorted(members.iter().filter_map(|member| member.said("assigned ").pop()).collect());
    eventually("both have partitions", || {
        shares().len() == 2 && !shares().contains(&"3".into()) && !shares().contains(&"0".into())
    });
    super::Client::Java.produce(address, protocol, 0..30);
    let read = || sorted(members.iter().flat_map(|member| member.said("record ")).collect());
    eventually("they have read all", || read().len() >= 30);
    let ask =
        |what: &str| tool(&format!("consumer.group.ConsumerGroupCommand --bootstrap-server {address} {what}"), "").ok();
    let (shares, read, listed) = (shares(), read(), ask(&format!("--list --state --type {protocol}")));
    members.iter_mut().for_each(Running::finish);
    let offsets = sorted(ask(&format!("--describe --group {protocol}")).lines().map(squeezed).collect());
    (shares, read, [squeezed(&listed), offsets.join("\n")])
}

#[test]
#[ignore = "needs the Java peers"]
fn java_kafka_and_weir_agree_on_transactions_and_groups_and_kafkas_logs_import_unchanged() {
    let (mut broker, start) = (Broker::for_kafka(MANUAL), now() - 24 * 3_600_000);
    let (mut kafka, address) = start_kafka(&broker);
    let mut sides = [Side::new(&address, "internal.segment.bytes"), Side::new(&broker.kafka, "segment.bytes")];
    sides.iter_mut().for_each(|side| side.transact(start));
    sides[0].answers.iter().zip(&sides[1].answers).for_each(|(kafkas, ours)| assert_eq!(kafkas, ours));
    let before = committed(&address);
    assert_eq!(committed(&broker.kafka), before);
    let listed = |address: &str| {
        let table = tool(&format!("TransactionsCommand --bootstrap-server {address} list"), "").ok();
        let rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace().step_by(3).map(String::from)));
        std::collections::BTreeSet::from_iter(rows)
    };
    assert_eq!(listed(&broker.kafka), listed(&address));

    // Kafka cleans no active segment, and this fills one.
    let filler = NewRecord { timestamp: Timestamp(start), key: Some(b"!"), value: Some(&[b'.'; 5900]), headers: &[] };
    let closer = batch_of(Codec::None, [filler]);
    sides.iter_mut().for_each(|side| side.compact(&closer));
    broker.clean("t");
    eventually("Kafka has compacted", || read_committed(&mut sides[0].wire, "t").0.len() <= 61);
    let after = committed(&address);
    assert!(after[0].len() < before[0].len() / 2);
    assert_eq!(committed(&broker.kafka), after);
    for protocol in ["classic", "consumer"] {
        assert_eq!(share(&broker.kafka, protocol), share(&address, protocol));
    }

    kill_process(Pid::from_child(&kafka.child), Signal::TERM).unwrap();
    kafka.child.wait().unwrap();
    broker.stop(Signal::TERM);
    let kafkas = aborts(&broker.path("kafka/plain-0"));
    assert!(kafkas.len() > 20);
    assert_eq!(aborts(&broker.path("data/plain-0")), kafkas);
    for suffix in [".log", ".txnindex"] {
        let file = broker.files("plain", suffix).remove(0).display().to_string();
        let kafkas = tool(&format!("DumpLogSegments --print-data-log --files {file}"), "").ok();
        assert_eq!(broker.weir(&format!("dump {file}"), "").ok(), kafkas);
    }

    std::fs::write(broker.path("p.toml"), "policies.p.key = 'key'").unwrap();
    let fates = broker.weir("policy test kafka/plain-0 -c p.toml --json", "").ok();
    let count = |word: &str| fates.lines().filter(|line| line.contains(word)).count();
    assert_eq!(count("\"live\""), after[0].lines().count() - 1);
    assert_eq!(count("\"aborted\""), fates.lines().count() - before[1].lines().count());

    let mut second = Broker::for_kafka(MANUAL);
    second.stop(Signal::TERM);
    for (topic, cleanup) in [("t", "compact"), ("plain", "delete")] {
        let source = broker.path("kafka");
        second
            .weir(&format!("import {} -c weir.toml -t {topic} -s cleanup.policy={cleanup}", source.display()), "")
            .ok();
    }
    second.start();
    assert_eq!(committed(&second.kafka), after);
    second.clean("t");
    assert_eq!(committed(&second.kafka), after);
}
