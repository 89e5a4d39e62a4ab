//! Apache Kafka, its tools, and real clients. Each test's name starts with the family of peers that
//! it needs, by which `tests/run` skips those that are missing.

mod caching;
mod clients;
mod differential;
mod dumping;
mod exactly_once;
mod failover;
mod gaps;
mod logins;
mod mirroring;
mod settings;
pub mod tools;
mod transactions;

use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use weir_log::Codec;

use crate::harness::{Broker, Output, eventually, free_address, repository, run};

pub fn peers() -> PathBuf {
    std::env::var_os("WEIR_PEERS").map_or(repository().join("target/peers"), PathBuf::from)
}

/// A JVM that starts quickly, with `arguments` that have no spaces.
fn java(arguments: &str) -> Command {
    java_of("java", arguments)
}

/// The same, with the jars of another `family` of peers.
pub fn java_of(family: &str, arguments: &str) -> Command {
    let mut java = Command::new("java");
    java.args([
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-Xmx1G",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    ]);
    java.arg("-cp").arg(format!("{0}/{family}:{0}/{family}/*", peers().display())).args(arguments.split(' '));
    java
}

fn tool(arguments: &str, input: &str) -> Output {
    run(&mut java(&format!("org.apache.kafka.tools.{arguments}")), input)
}

/// Apache Kafka, which runs in `kafka` beside a broker's folder, on the address that is returned.
fn start_kafka(beside: &Broker) -> (Running, String) {
    let (address, controller, file) = (free_address(), free_address(), beside.path("server.properties"));
    let settings = format!(
        "process.roles=broker,controller\nnode.id=1\ncontroller.quorum.voters=1@{controller}\n\
         controller.listener.names=CONTROLLER\nlisteners=PLAINTEXT://{address},CONTROLLER://{controller}\n\
         log.dirs={}\noffsets.topic.replication.factor=1\nlog.cleaner.backoff.ms=100\n\
         transaction.state.log.replication.factor=1\ntransaction.state.log.min.isr=1\n\
         transaction.state.log.num.partitions=1\noffsets.topic.num.partitions=1\ngroup.initial.rebalance.delay.ms=0\n",
        beside.path("kafka").display()
    );
    std::fs::write(&file, settings).unwrap();
    run(&mut java(&format!("kafka.tools.StorageTool format -t d2Vpci1kaWZmZXJlbnRpYQ -c {}", file.display())), "").ok();
    let kafka =
        Running::start(java(&format!("-Dorg.slf4j.simpleLogger.defaultLogLevel=info kafka.Kafka {}", file.display())));
    eventually("Kafka has started", || kafka.said("").iter().any(|line| line.contains("Kafka Server started")));
    (kafka, address)
}

/// One of the scripts in `tests/peers/python`.
pub fn python(script: &str) -> Command {
    let mut python = Command::new(peers().join("python/bin/python"));
    python.args(["-u", "-B"]).arg(repository().join("tests/peers/python").join(script));
    python
}

/// One of the programs in `tests/peers`.
#[derive(Clone, Copy, PartialEq)]
enum Client {
    Java,
    FranzGo,
    Librdkafka,
    KafkaPython,
    KafkaGo,
    KafkaJs,
}

impl Client {
    fn command(self, arguments: &str) -> Command {
        let mut command = match self {
            Self::Java => java("Client"),
            Self::FranzGo => Command::new(peers().join("go/franz")),
            Self::KafkaGo => Command::new(peers().join("go/segmentio")),
            Self::KafkaJs => {
                let mut node = Command::new("node");
                node.arg(repository().join("tests/peers/node/client.js"));
                node
            }
            Self::Librdkafka => python("with_librdkafka.py"),
            Self::KafkaPython => python("with_kafka_python.py"),
        };
        command.args(arguments.split(' '));
        command
    }

    /// The codecs that it has without further packages.
    fn codecs(self) -> &'static [Codec] {
        if self == Self::KafkaJs { &[Codec::None, Codec::Gzip] } else { &Codec::ALL }
    }

    /// `topic` may be followed by a codec.
    fn produce(self, address: &str, topic: &str, keys: Range<u32>) {
        run(&mut self.command(&format!("produce {address} {topic}")), lines(keys)).ok();
    }
}

/// A key and a value that compresses well, for each number.
fn lines(keys: Range<u32>) -> String {
    keys.map(|key| format!("{key} {}\n", "value".repeat(40))).collect()
}

/// A program that runs until its input is closed, and is killed if it is dropped first.
struct Running {
    child: Child,
    lines: Arc<Mutex<Vec<String>>>,
}

impl Running {
    fn start(mut command: Command) -> Self {
        // A pipe each, or a library's log could land in the middle of a line of results.
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (out, err) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        let running = Self { child, lines: Arc::default() };
        running.listen_to(out);
        running.listen_to(err);
        running
    }

    fn listen_to(&self, output: impl Read + Send + 'static) {
        let lines = self.lines.clone();
        std::thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).for_each(|line| lines.lock().unwrap().push(line))
        });
    }

    /// What follows `start` in each line that has it.
    fn said(&self, start: &str) -> Vec<String> {
        self.lines.lock().unwrap().iter().filter_map(|line| line.strip_prefix(start).map(String::from)).collect()
    }

    fn finish(&mut self) {
        drop(self.child.stdin.take());
        eventually("the peer ends", || self.child.try_wait().unwrap().is_some());
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            let lines = self.lines.lock().unwrap();
            let notable: Vec<&str> =
                lines.iter().map(String::as_str).filter(|line| !line.starts_with("record ")).collect();
            eprintln!("a peer said:\n{}", notable[notable.len().saturating_sub(40)..].join("\n"));
        }
    }
}
