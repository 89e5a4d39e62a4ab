//! `weir cluster local`: etcd and three brokers as processes of their own, with files that are kept.

use std::fs::File;
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};

use crate::client::{Client, DEFAULT_URL};
use crate::output;

const BROKERS: [u16; 3] = [1, 2, 3];

/// Broker 1's ports for HTTP, Kafka and the other brokers. The next broker's are one higher.
const PORTS: [u16; 3] = [8082, 9092, 9192];

/// etcd's ports for clients and for peers. They are not the usual ones, which Debian's etcd service takes.
const ETCD_PORTS: [u16; 2] = [12379, 12380];

const STARTING: Duration = Duration::from_mins(1);

#[derive(clap::Args)]
pub struct LocalCluster {
    /// Where the settings, logs and data are kept
    #[arg(long, value_name = "FOLDER", default_value = "weir-cluster")]
    dir: PathBuf,
    /// The loopback address to listen on
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    host: Ipv4Addr,
}

/// Programs that are stopped together when this is dropped.
struct Running(Vec<(Child, PathBuf)>);

impl LocalCluster {
    pub fn run(self) -> Result<()> {
        ensure!(self.host.is_loopback(), "these brokers have no users, so they listen only on loopback");
        for port in BROKERS.into_iter().flat_map(ports).chain(ETCD_PORTS) {
            let taken = || {
                format!(
                    "cannot listen on {}:{port}; stop what is there, or choose another --host, such as 127.0.0.2",
                    self.host
                )
            };
            TcpListener::bind((self.host, port)).with_context(taken)?;
        }
        self.write_files().with_context(|| format!("cannot write in {}", self.dir.display()))?;
        tokio::runtime::Runtime::new()?.block_on(async {
            let [mut terminate, mut interrupt, mut hangup] =
                [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?];
            tokio::select! {
                ended = self.serve() => ended,
                _ = terminate.recv() => Ok(()),
                _ = interrupt.recv() => Ok(()),
                _ = hangup.recv() => Ok(()),
            }
        })
    }

    fn file(&self, node: u16, name: &str) -> PathBuf {
        self.dir.join(format!("broker-{node}/{name}"))
    }

    /// Writes the settings and the secret. A file that exists is left as it is, since the user may have edited it.
    fn write_files(&self) -> Result<()> {
        let write =
            |path: PathBuf, text: String| match File::options().write(true).create_new(true).mode(0o600).open(path) {
                Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => Ok(()),
                file => file?.write_all(text.as_bytes()),
            };
        for node in BROKERS {
            let host = self.host;
            let [http, kafka, peers] = ports(node);
            let [etcd, _] = ETCD_PORTS;
            let settings = format!(
                "[listen]\nhttp = \"{host}:{http}\"\nkafka = \"{host}:{kafka}\"\n\n\
                 [cluster]\nnode.id = {node}\nlisten = \"{host}:{peers}\"\nsecret.file = \"../cluster.secret\"\n\
                 etcd.endpoints = [\"http://{host}:{etcd}\"]\n"
            );
            std::fs::create_dir_all(self.file(node, ""))?;
            write(self.file(node, "weir.toml"), settings)?;
        }
        Ok(write(self.dir.join("cluster.secret"), weir_broker::unique_name() + "\n")?)
    }

    async fn serve(&self) -> Result<()> {
        let [clients, peers] = ETCD_PORTS.map(|port| format!("http://{}:{port}", self.host));
        let mut etcd = Command::new("etcd");
        etcd.arg("--data-dir").arg(self.dir.join("etcd")).args(["--initial-cluster", &format!("default={peers}")]);
        etcd.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
        etcd.args([
            "--listen-peer-urls",
            &peers,
            "--initial-advertise-peer-urls",
            &peers,
            "--auto-compaction-retention",
            "1",
        ]);
        let etcd = start(&mut etcd, &self.dir.join("etcd.log"));
        let mut etcd = Running(vec![etcd.context("cannot run etcd; install it, as with `apt install etcd-server`")?]);
        let mut brokers = Running(Vec::new());
        for node in BROKERS {
            let mut weir = Command::new(std::env::current_exe()?);
            // Those may be a real cluster's settings.
            for variable in crate::serve::environment().names() {
                weir.env_remove(variable);
            }
            brokers
                .0
                .push(start(weir.args(["serve", "-c"]).arg(self.file(node, "weir.toml")), &self.file(node, "log"))?);
        }

        let url = format!("http://{}:{}", self.host, PORTS[0]);
        let began = Instant::now();
        let is_whole = |status: Value| {
            let up = status["brokers"].as_array().into_iter().flatten().filter(|broker| broker["state"] == "up");
            up.count() >= BROKERS.len() && status["troubled"][0].is_null()
        };
        while !Client::plain(url.clone())?.get("/cluster").is_ok_and(is_whole) && began.elapsed() < STARTING {
            etcd.check().and_then(|()| brokers.check())?;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        let row = |(node, (child, _)): (u16, &(Child, PathBuf))| {
            let [http, kafka, _] = ports(node);
            let host = self.host;
            let file = self.file(node, "weir.toml").display().to_string();
            [node.to_string(), format!("http://{host}:{http}"), format!("{host}:{kafka}"), child.id().to_string(), file]
        };
        output::print(output::table(
            ["BROKER", "HTTP", "KAFKA", "PID", "FILE"],
            BROKERS.into_iter().zip(&brokers.0).map(row),
        ))?;
        let flag = if url == DEFAULT_URL { String::new() } else { format!(" --url {url}") };
        output::print(format_args!(
            "\nSee how they stand with `weir cluster status{flag}`. Kill one, and start it again with `weir serve -c FILE`.\n\
             Ctrl-C stops those that were started here."
        ))?;
        loop {
            tokio::time::sleep(Duration::from_millis(250)).await;
            for (_, log) in [&mut etcd, &mut brokers].into_iter().flat_map(Running::take_ended) {
                output::print(format_args!("a process has ended; its log is {}", log.display()))?;
            }
        }
    }
}

fn ports(node: u16) -> [u16; 3] {
    PORTS.map(|port| port + node - 1)
}

/// Starts `command` in a process group of its own, so that Ctrl-C does not stop etcd before the brokers.
fn start(command: &mut Command, log: &Path) -> Result<(Child, PathBuf)> {
    let file = File::options().append(true).create(true).open(log)?;
    Ok((command.process_group(0).stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn()?, log.into()))
}

impl Running {
    fn take_ended(&mut self) -> Vec<(Child, PathBuf)> {
        self.0.extract_if(.., |(child, _)| !matches!(child.try_wait(), Ok(None))).collect()
    }

    fn check(&mut self) -> Result<()> {
        let Some((_, log)) = self.take_ended().pop() else { return Ok(()) };
        let text = std::fs::read_to_string(&log).unwrap_or_default();
        bail!("{} ends with: {}", log.display(), text.lines().last().unwrap_or_default());
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.take_ended();
        for signal in [Signal::TERM, Signal::CONT] {
            self.0.iter().for_each(|(child, _)| _ = kill_process(Pid::from_child(child), signal));
        }
        self.0.iter_mut().for_each(|(child, _)| drop(child.wait()));
    }
}
