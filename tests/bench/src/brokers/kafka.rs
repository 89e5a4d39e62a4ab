//! Apache Kafka, as one node with its start script's heap and collector.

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
        let free = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
        let (address, controller, folder) =
            (free[0].local_addr()?.to_string(), free[1].local_addr()?, scratch.join("kafka"));
        let settings = format!(
            "process.roles=broker,controller\nnode.id=1\ncontroller.quorum.voters=1@{controller}\n\
             controller.listener.names=CONTROLLER\nlisteners=PLAINTEXT://{address},CONTROLLER://{controller}\nlog.dirs=data\n\
             offsets.topic.replication.factor=1\nlog.retention.ms=-1\ngroup.initial.rebalance.delay.ms=0\n\
             log.cleaner.min.cleanable.ratio=0\nlog.cleaner.backoff.ms=1000\n"
        );
        std::fs::create_dir(&folder)?;
        std::fs::write(folder.join("server.properties"), settings)?;
        output(
            java(jars, "kafka.tools.StorageTool format -t d2Vpci1iZW5jaG1hcmstMQ -c server.properties")
                .current_dir(&folder),
        )?;
        Ok(Self { jars: jars.into(), folder, address })
    }

    pub fn start(&self) -> Result<Process> {
        let arguments =
            "-Xms1G -Xmx1G -XX:+UseG1GC -Dorg.slf4j.simpleLogger.showDateTime=true kafka.Kafka server.properties";
        let broker = Process::start(java(&self.jars, arguments).current_dir(&self.folder))?;
        broker.wait_for("Kafka Server started").map(|_| broker)
    }

    pub fn partition(&self, topic: &str) -> PathBuf {
        self.folder.join(format!("data/{topic}-0"))
    }

    /// Turns compaction on. The pass is timed by Kafka's own log, from its first line to its last.
    pub fn clean(&self, broker: &Process, topic: &str) -> Result<Cost> {
        let settings = format!("cleanup.policy=compact,segment.bytes={SEGMENT_SIZE}");
        let (wall, cost) = broker.measure(|| {
            tool(&self.jars, &self.address, &format!("ConfigCommand --alter --topic {topic} --add-config {settings}"))?;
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
