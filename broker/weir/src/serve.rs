//! `weir serve` and `weir check`: the wiring of real parts.

use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::level_filters::LevelFilter;
use weir_core::Broker;
use weir_core::settings::ConfigFile;
use weir_log::{OsDisk, SystemClock};

/// How long requests in flight get to finish once the broker is told to stop.
const GRACE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Serve {
    /// The TOML file [default: none, which serves ./data on 127.0.0.1:8082 and :9092]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The least that is logged: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", env = "WEIR_LOG", default_value = "info")]
    log_level: LevelFilter,
}

#[derive(clap::Args)]
pub struct Check {
    /// The TOML file
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let file = read_or_default(self.config.as_deref())?;
        let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
        log.with_max_level(self.log_level).init();
        raise_open_file_limit();
        let runtime = tokio::runtime::Runtime::new()?;
        let result = runtime.block_on(serve(file));
        // The logs are closed, so what is still running has nothing to save.
        runtime.shutdown_background();
        result
    }
}

impl Check {
    pub fn run(self) -> Result<()> {
        let file = read(&self.config)?;
        tokio::runtime::Runtime::new()?.block_on(weir_core::check_policies(file.clone(), Arc::new(OsDisk)))?;
        for warning in file.warnings() {
            writeln!(std::io::stderr(), "warning: {warning}")?;
        }
        let (path, topics, policies) = (self.config.display(), file.topics.len(), file.policies.len());
        Ok(writeln!(std::io::stdout(), "{path} is valid (topics: {topics}, policies: {policies})")?)
    }
}

fn read(path: &Path) -> Result<ConfigFile> {
    Ok(ConfigFile::read(path, &OsDisk)?)
}

pub fn read_or_default(path: Option<&Path>) -> Result<ConfigFile> {
    path.map_or_else(|| Ok(ConfigFile::parse("", Path::new(""))?), read)
}

async fn serve(file: ConfigFile) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let hangup = signal(SignalKind::hangup())?;
    let broker = Broker::open(file, Arc::new(OsDisk), Arc::new(SystemClock)).await?;
    let settings = broker.settings();
    let http = listen(settings.http, "listen.http").await?;
    let kafka = match settings.kafka {
        Some(address) => Some(listen(address, "listen.kafka").await?),
        None => None,
    };

    let (stop, mut front_ends) = (watch::Sender::new(()), JoinSet::new());
    let stopped = |mut stop: watch::Receiver<()>| async move { drop(stop.changed().await) };
    match kafka {
        Some(kafka) => {
            tracing::info!("Kafka clients connect to {}", kafka.local_addr()?);
            front_ends.spawn(weir_kafka::serve(kafka, broker.clone(), stopped(stop.subscribe())));
        }
        None => tracing::info!("Kafka clients are not served; set listen.kafka to serve them"),
    }
    tracing::info!("weir {} is listening on http://{}", env!("CARGO_PKG_VERSION"), http.local_addr()?);
    let http = weir_http::serve(http, broker.clone(), stopped(stop.subscribe()));
    front_ends.spawn(async { drop(http.await) });
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        () = reload_on(hangup, &broker) => {}
        never = broker.run() => never,
    }

    tracing::info!("stopping");
    drop(stop);
    broker.drain().await;
    if tokio::time::timeout(GRACE, front_ends.join_all()).await.is_err() {
        tracing::warn!("dropping connections that did not finish within {GRACE:?}");
    }
    broker.close().await?;
    tracing::info!("stopped");
    Ok(())
}

async fn listen(address: SocketAddr, setting: &str) -> Result<TcpListener> {
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} ({setting})"))?;
    if !address.ip().is_loopback() {
        tracing::warn!("anyone who can reach {address} can read and delete every topic");
    }
    Ok(listener)
}

async fn reload_on(mut hangup: Signal, broker: &Arc<Broker>) {
    while hangup.recv().await.is_some() {
        if let Err(error) = broker.reload().await {
            error.to_string().lines().for_each(|fault| tracing::error!("not reloaded: {fault}"));
        }
    }
}

/// Each partition keeps two files open, and the usual soft limit is about a thousand.
pub fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::debug!("the limit on open files stays as it is: {error}");
    }
}
