//! weir, in a folder of its own.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::{Cost, Process};
use crate::workload::SEGMENT_SIZE;

/// A folder in which the broker can be started. Its addresses are those of the last start.
pub struct Weir {
    binary: PathBuf,
    folder: TempDir,
    pub url: String,
    pub address: String,
}

impl Weir {
    pub fn new(binary: &Path, scratch: &Path, settings: &str) -> Result<Self> {
        Self::at("127.0.0.1:0", binary, scratch, settings)
    }

    /// The same, with this address for Kafka clients.
    pub fn at(address: &str, binary: &Path, scratch: &Path, settings: &str) -> Result<Self> {
        let folder = tempfile::tempdir_in(scratch)?;
        let listeners = format!("listen = {{ http = '127.0.0.1:0', kafka = '{address}' }}");
        std::fs::write(folder.path().join("weir.toml"), format!("{listeners}\n{settings}"))?;
        Ok(Self { binary: binary.into(), folder, url: String::new(), address: String::new() })
    }

    /// Starts etcd, and makes the folders of this many brokers for it.
    pub fn cluster(binary: &Path, scratch: &Path, nodes: usize) -> Result<(Process, Vec<Self>)> {
        let free: Vec<TcpListener> =
            (0..2 + 2 * nodes).map(|_| TcpListener::bind("127.0.0.2:0")).collect::<Result<_, _>>()?;
        let free: Vec<String> = free.into_iter().map(|it| Ok(it.local_addr()?.to_string())).collect::<Result<_>>()?;
        let (clients, peers, secret) = (&free[0], &free[1], scratch.join("secret"));
        let arguments = format!(
            "--listen-client-urls http://{clients} --advertise-client-urls http://{clients} --listen-peer-urls http://{peers} \
             --initial-advertise-peer-urls http://{peers} --initial-cluster default=http://{peers}"
        );
        let etcd = Process::start(Command::new("etcd").args(arguments.split(' ')).current_dir(scratch))?;
        std::fs::write(&secret, "the benchmark's secret")?;
        let weir = |(node, own): (usize, &[String])| {
            let table = format!(
                "node.id = {node}\nlisten = '{}'\nsecret.file = {secret:?}\netcd.endpoints = ['http://{clients}']",
                own[0]
            );
            Self::at(&own[1], binary, scratch, &format!("[cluster]\n{table}"))
        };
        Ok((etcd, (1..).zip(free[2..].chunks(2)).map(weir).collect::<Result<_>>()?))
    }

    /// With `topics` that are compacted on request, under a policy's table if there is one.
    pub fn for_cleaning(binary: &Path, scratch: &Path, topics: &[String], policy: Option<&str>) -> Result<Self> {
        let (table, named) =
            policy.map(|table| (format!("policies.p = {table}\n"), ", weir.policy = 'p'")).unwrap_or_default();
        let topic = |name: &String| {
            format!("topics.{name} = {{ cleanup.policy = 'compact', segment.bytes = {SEGMENT_SIZE}{named} }}\n")
        };
        let settings = format!("log.cleaner.enable = false\n{table}{}", String::from_iter(topics.iter().map(topic)));
        let mut weir = Self::new(binary, scratch, &settings)?;
        weir.start()?.stop().map(|()| weir)
    }

    pub fn start(&mut self) -> Result<Process> {
        let broker = Process::start(
            Command::new(&self.binary).args(["serve", "-c", "weir.toml"]).current_dir(self.folder.path()),
        )?;
        let after = |text: &str| {
            Ok::<_, anyhow::Error>(broker.wait_for(text)?.rsplit(' ').next().context("no address")?.to_owned())
        };
        (self.address, self.url) = (after("Kafka clients connect to")?, after("listening on")?);
        Ok(broker)
    }

    pub fn partition(&self, topic: &str) -> PathBuf {
        self.folder.path().join(format!("data/{topic}-0"))
    }

    /// The pass is timed as its client sees it, from the request to the reply.
    pub fn clean(&self, broker: &Process, topic: &str) -> Result<Cost> {
        Ok(broker.measure(|| call(&format!("{}/v1/topics/{topic}/clean", self.url), Some("")))?.1)
    }
}

static AGENT: LazyLock<ureq::Agent> =
    LazyLock::new(|| ureq::Agent::config_builder().proxy(None).max_idle_connections_per_host(8).build().into());

/// A POST if there is a body, and otherwise a GET.
pub fn call(url: &str, body: Option<&str>) -> Result<Vec<u8>> {
    let reply = body.map_or_else(|| AGENT.get(url).call(), |body| AGENT.post(url).send(body));
    Ok(reply.with_context(|| url.to_owned())?.into_body().with_config().read_to_vec()?)
}

/// A request with any method, whose reply does not matter.
pub fn send(method: &str, url: &str, body: &str) -> Result<()> {
    let request = ureq::http::Request::builder().method(method).uri(url).body(body)?;
    let request = AGENT.configure_request(request).http_status_as_error(false).build();
    let mut reply = AGENT.run(request).with_context(|| url.to_owned())?;
    let body = reply.body_mut().read_to_string()?;
    ensure!(reply.status().is_success(), "{url}: {body}");
    Ok(())
}
