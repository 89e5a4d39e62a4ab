//! One long-lived Kafka broker, with a copy of the workload for each run.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use weir_log::segment::FileKind;

use crate::Cost;
use crate::process::Process;
use crate::workload::{Churn, SEGMENT_SIZE};

pub struct Kafka {
    broker: Process,
    setup: Setup,
}

struct Setup {
    jars: PathBuf,
    folder: PathBuf,
    address: String,
}

impl Kafka {
    /// Starts Kafka with one topic for each run, all under `delete` until their turn.
    pub fn start(jars: &Path, folder: &Path, churn: &Churn, runs: u32) -> Result<Self> {
        let free = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
        let (address, controller) = (free[0].local_addr()?.to_string(), free[1].local_addr()?);
        drop(free);
        let setup = Setup { jars: jars.join("*"), folder: folder.into(), address };
        let settings = format!(
            "process.roles=broker,controller\nnode.id=1\ncontroller.quorum.voters=1@{controller}\n\
             controller.listener.names=CONTROLLER\nlisteners=PLAINTEXT://{},CONTROLLER://{controller}\nlog.dirs=data\n\
             offsets.topic.replication.factor=1\nlog.segment.bytes={SEGMENT_SIZE}\nlog.retention.ms=-1\n\
             log.cleaner.min.cleanable.ratio=0\nlog.cleaner.backoff.ms=2000\n",
            setup.address
        );
        std::fs::create_dir(folder)?;
        std::fs::write(folder.join("server.properties"), settings)?;
        setup.tool("kafka.tools.StorageTool format -t d2Vpci1iZW5jaG1hcmstMQ -c server.properties")?;

        let broker = setup.serve()?;
        (0..runs).try_for_each(|run| setup.admin(&format!("TopicCommand --create --topic churn{run}")))?;
        broker.stop()?;
        (0..runs).try_for_each(|run| {
            churn.install(&setup.partition(run), &[FileKind::Log, FileKind::Index, FileKind::TimeIndex])
        })?;
        Ok(Self { broker: setup.serve()?, setup })
    }

    /// The pass is timed by Kafka's own log, from its first line to its last.
    pub fn clean(&mut self, run: u32, churn: &Churn) -> Result<Cost> {
        let cpu = self.broker.cpu()?;
        self.setup.admin(&format!("ConfigCommand --alter --topic churn{run} --add-config cleanup.policy=compact"))?;
        let began = self.broker.wait_for(&format!("Beginning cleaning of log churn{run}-0"))?;
        let ended = self.broker.wait_for(&format!("cleaned log churn{run}-0"))?;
        let cost = Cost { wall: uptime(&ended)? - uptime(&began)?, cpu: self.broker.cpu()? - cpu };
        churn.verify(&self.setup.partition(run)).map(|()| cost)
    }
}

/// Each entry of the log starts with the milliseconds since Kafka started.
fn uptime(entry: &str) -> Result<Duration> {
    let millis = entry.split(' ').next().and_then(|millis| millis.parse().ok());
    millis.map(Duration::from_millis).with_context(|| format!("there is no time in: {entry}"))
}

impl Setup {
    fn java(&self) -> Command {
        let mut java = Command::new("java");
        java.current_dir(&self.folder).arg("-cp").arg(&self.jars);
        java
    }

    /// With the heap and collector of Kafka's start script.
    fn serve(&self) -> Result<Process> {
        let arguments =
            "-Xms1G -Xmx1G -XX:+UseG1GC -Dorg.slf4j.simpleLogger.showDateTime=true kafka.Kafka server.properties";
        let broker = Process::start(self.java().args(arguments.split(' ')))?;
        broker.wait_for("Kafka Server started").map(|_| broker)
    }

    fn admin(&self, command: &str) -> Result<()> {
        self.tool(&format!("org.apache.kafka.tools.{command} --bootstrap-server {}", self.address))
    }

    fn tool(&self, command: &str) -> Result<()> {
        let output = self.java().args(command.split(' ')).output().context("cannot run java")?;
        ensure!(
            output.status.success(),
            "{command}: {}",
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        );
        Ok(())
    }

    fn partition(&self, run: u32) -> PathBuf {
        self.folder.join(format!("data/churn{run}-0"))
    }
}
