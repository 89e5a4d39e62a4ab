//! `weir serve` and `weir check`: the wiring of real parts.

use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use weir_broker::Broker;
use weir_broker::access::AUDIT;
use weir_broker::settings::{ConfigFile, Environment};
use weir_log::{OsDisk, SystemClock};
use weir_net::Gate;

use crate::logging::Logging;

/// How long requests in flight get to finish once the broker is told to stop.
const GRACE: Duration = Duration::from_secs(3);

/// Room for every client to come back at once after a restart.
const BACKLOG: u32 = 4096;

/// How long a thread for disk work waits for more. Tokio wakes idle ones in turn, so at its
/// default of ten seconds light traffic keeps all the hundreds that one burst started.
const THREAD_IDLE: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Serve {
    /// The TOML file [default: none, which serves ./data on 127.0.0.1:8082 and :9092]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    logging: Logging,
}

#[derive(clap::Args)]
pub struct Check {
    /// The TOML file
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        self.logging.start();
        let result = self.serve();
        if let Some(error) = result.as_ref().err().filter(|_| self.logging.is_structured()) {
            tracing::error!("{error:#}");
            std::process::exit(1);
        }
        result
    }

    fn serve(&self) -> Result<()> {
        let file = ConfigFile::read_for_serving(self.config.as_deref(), &environment(), &OsDisk)?;
        run(file, async |Serving { broker, hangup, .. }| reload_on(hangup, &broker).await)
    }
}

/// A broker that is listening.
pub struct Serving {
    pub broker: Arc<Broker>,
    pub http: SocketAddr,
    pub kafka: Option<SocketAddr>,
    pub hangup: Signal,
}

/// Serves `file` until a signal says to stop, or `meanwhile` ends.
pub fn run(file: ConfigFile, meanwhile: impl AsyncFnOnce(Serving) -> Result<()>) -> Result<()> {
    raise_open_file_limit();
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_keep_alive(THREAD_IDLE).build()?;
    let result = runtime.block_on(serve(file, meanwhile));
    // The logs are closed, so what is still running has nothing to save.
    runtime.shutdown_background();
    result
}

impl Check {
    pub fn run(self) -> Result<()> {
        let file = ConfigFile::read_for_serving(Some(&self.config), &environment(), &OsDisk)?;
        file.broker.cluster.as_ref().map(weir_peers::links).transpose()?;
        tokio::runtime::Runtime::new()?.block_on(weir_broker::check_file(file.clone(), Arc::new(OsDisk)))?;
        for warning in file.warnings() {
            writeln!(std::io::stderr(), "warning: {warning}")?;
        }
        let (path, topics, policies) = (self.config.display(), file.topics.len(), file.policies.len());
        Ok(writeln!(std::io::stdout(), "{path} is valid (topics: {topics}, policies: {policies})")?)
    }
}

/// The settings among this process's variables.
pub fn environment() -> Environment {
    Environment::of(std::env::vars_os())
}

/// The settings of the broker whose folders a command is to work on.
pub fn read_or_default(path: Option<&Path>) -> Result<ConfigFile> {
    Ok(ConfigFile::read(path, &environment(), &OsDisk)?)
}

async fn serve(file: ConfigFile, meanwhile: impl AsyncFnOnce(Serving) -> Result<()>) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let hangup = signal(SignalKind::hangup())?;
    let mut signalled =
        std::pin::pin!(async { tokio::select!(_ = terminate.recv() => {}, _ = interrupt.recv() => {}) });
    let (disk, clock) = (Arc::new(OsDisk), Arc::new(SystemClock));
    let broker = match file.broker.cluster.as_ref().map(weir_peers::links).transpose()? {
        None => Broker::open(file, disk, clock).await?,
        Some(links) => tokio::select! {
            broker = Broker::join(file, disk, clock, links) => broker?,
            () = &mut signalled => return Ok(()),
        },
    };
    let settings = broker.settings();
    let http = listen(settings.http, "listen.http")?;
    let kafka = settings.kafka.map(|address| listen(address, "listen.kafka")).transpose()?;
    settings.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));

    let kafka_address = kafka.as_ref().map(TcpListener::local_addr).transpose()?;
    let serving = Serving { broker: broker.clone(), http: http.local_addr()?, kafka: kafka_address, hangup };
    let (gate, mut front_ends) = (Gate::new(broker.clone()), JoinSet::new());
    let mut cluster_work = JoinSet::new();
    if let Some(cluster) = settings.cluster.clone() {
        let (socket, broker) = (listen(cluster.listen, "cluster.listen")?, broker.clone());
        tracing::info!("this is broker {} of the cluster {}", cluster.node, broker.cluster_id());
        let peers = weir_peers::serve(socket, gate.clone(), cluster, weir_http::serve_forwarded(gate.clone()));
        cluster_work.spawn(async {
            peers.await;
            Ok(())
        });
        cluster_work.spawn(async move { broker.cluster().take_part().await });
    }
    match kafka {
        Some(kafka) => {
            tracing::info!("Kafka clients connect to {}", kafka.local_addr()?);
            front_ends.spawn(weir_kafka::serve(kafka, gate.clone()));
        }
        None => tracing::info!("Kafka clients are not served; set listen.kafka to serve them"),
    }
    let scheme = if settings.tls.is_some() { "https" } else { "http" };
    tracing::info!("weir {} is listening on {scheme}://{}", env!("CARGO_PKG_VERSION"), http.local_addr()?);
    front_ends.spawn(weir_http::serve(http, gate.clone()));
    let outcome = tokio::select! {
        () = signalled => Ok(()),
        // A broker that kept its lease and did nothing else would hold up the rest.
        Some(ended) = cluster_work.join_next() => return Ok(ended??),
        outcome = meanwhile(serving) => outcome,
        never = broker.run() => never,
    };

    tracing::info!("stopping");
    broker.cluster().hand_over().await;
    gate.stop();
    broker.drain();
    if tokio::time::timeout(GRACE, front_ends.join_all()).await.is_err() {
        tracing::warn!("dropping connections that did not finish within {GRACE:?}");
    }
    cluster_work.shutdown().await;
    broker.close().await?;
    tracing::info!("stopped");
    outcome
}

fn listen(address: SocketAddr, setting: &str) -> Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    let listener = socket.set_reuseaddr(true).and_then(|()| socket.bind(address)).and_then(|()| socket.listen(BACKLOG));
    listener.with_context(|| format!("cannot listen on {address} ({setting})"))
}

async fn reload_on(mut hangup: Signal, broker: &Arc<Broker>) -> Result<()> {
    while hangup.recv().await.is_some() {
        tracing::info!(target: AUDIT, user = "(SIGHUP)", "asks to reload the configuration");
        if let Err(error) = broker.reload().await {
            error.to_string().lines().for_each(|fault| tracing::error!("not reloaded: {fault}"));
        }
    }
    Ok(())
}

/// Each connection takes a file, and the usual soft limit is about a thousand.
fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::debug!("the limit on open files stays as it is: {error}");
    }
}
