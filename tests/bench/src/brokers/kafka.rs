//! Apache Kafka, with each node as broker and controller, and its start script's heap and collector.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::clients::{java, output, tool};
use super::{Cost, Process};
use crate::workload::SEGMENT_SIZE;

/// A formatted folder, in which the broker can be started.
pub struct Kafka {
    jars: PathBuf,
    pub folder: PathBuf,
    pub address: String,
}

impl Kafka {
    pub fn new(jars: &Path, scratch: &Path) -> Result<Self> {
        Self::cluster(jars, scratch, 1)?.pop().context("no node")
    }

    /// Nodes that are numbered from 1.
    pub fn cluster(jars: &Path, scratch: &Path, count: usize) -> Result<Vec<Self>> {
        let free: Vec<TcpListener> =
            (0..2 * count).map(|_| TcpListener::bind("127.0.0.2:0")).collect::<Result<_, _>>()?;
        let free: Vec<String> = free.iter().map(|it| Ok(it.local_addr()?.to_string())).collect::<Result<_>>()?;
        let (addresses, controllers) = free.split_at(count);
        let voters = Vec::from_iter((1..).zip(controllers).map(|(id, address)| format!("{id}@{address}"))).join(",");
        let node = |(id, (address, controller)): (u32, (&String, &String))| {
            let settings = format!(
                "process.roles=broker,controller\nnode.id={id}\ncontroller.quorum.voters={voters}\n\
                 controller.listener.names=CONTROLLER\nlisteners=PLAINTEXT://{address},CONTROLLER://{controller}\nlog.dirs=data\n\
                 offsets.topic.replication.factor=1\nlog.retention.ms=-1\ngroup.initial.rebalance.delay.ms=0\n\
                 log.cleaner.min.cleanable.ratio=0\nlog.cleaner.backoff.ms=1000\n\
                 transaction.state.log.replication.factor=1\ntransaction.state.log.min.isr=1\n\
                 add.partitions.to.txn.retry.backoff.ms=1\n"
            );
            let folder = scratch.join(format!("kafka-{id}"));
            std::fs::create_dir(&folder)?;
            std::fs::write(folder.join("server.properties"), settings)?;
            output(
                java(jars, "kafka.tools.StorageTool format -t d2Vpci1iZW5jaG1hcmstMQ -c server.properties")
                    .current_dir(&folder),
            )?;
            Ok(Self { jars: jars.into(), folder, address: address.clone() })
        };
        (1..).zip(addresses.iter().zip(controllers)).map(node).collect()
    }

    pub fn start(&self) -> Result<Process> {
        Self::start_all(std::slice::from_ref(self))?.pop().context("no node")
    }

    /// None is ready until most are running.
    pub fn start_all(nodes: &[Self]) -> Result<Vec<Process>> {
        let arguments =
            "-Xms1G -Xmx1G -XX:+UseG1GC -Dorg.slf4j.simpleLogger.showDateTime=true kafka.Kafka server.properties";
        let start = |node: &Self| Process::start(java(&node.jars, arguments).current_dir(&node.folder));
        let brokers: Vec<Process> = nodes.iter().map(start).collect::<Result<_>>()?;
        brokers.into_iter().map(|broker| broker.wait_for("Kafka Server started").map(|_| broker)).collect()
    }

    pub fn partition(&self, topic: &str) -> PathBuf {
        self.folder.join(format!("data/{topic}-0"))
    }

    /// Turns compaction on.
    pub fn compact(&self, topic: &str) -> Result<()> {
        let settings = format!("cleanup.policy=compact,segment.bytes={SEGMENT_SIZE}");
        tool(&self.jars, &self.address, &format!("ConfigCommand --alter --topic {topic} --add-config {settings}"))
            .map(drop)
    }

    /// Has a topic of one partition compacted. The pass is timed by Kafka's own log, from its first line to its last.
    pub fn clean(&self, broker: &Process, topic: &str) -> Result<Cost> {
        let (wall, cost) = broker.measure(|| {
            self.compact(topic)?;
            let began = broker.wait_for(&format!("Beginning cleaning of log {topic}-0"))?;
            Ok(uptime(&broker.wait_for(&format!("cleaned log {topic}-0"))?)? - uptime(&began)?)
        })?;
        Ok(Cost { seconds: wall.as_secs_f64(), ..cost })
    }
}

/// Each entry of the log starts with the milliseconds since Kafka started.
fn uptime(entry: &str) -> Result<Duration> {
    let millis = entry.split(' ').next().and_then(|millis| millis.parse().ok());
    millis.map(Duration::from_millis).with_context(|| format!("there is no time in: {entry}"))
}
