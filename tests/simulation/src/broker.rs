//! Starts and stops a broker as `weir serve` does, and connects it to the others.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use weir_broker::Broker;
use weir_broker::cluster::{LinkError, Links, Message, Peers, Stream};
use weir_broker::settings::{Advertised, ConfigFile};
use weir_log::Clock;

use crate::calls::{Call, call};
use crate::etcd::EtcdClient;
use crate::ledger::{RETENTION, TOMBSTONE_RETENTION};
use crate::network::{Endpoint, Node};
use crate::process::Process;
use crate::world::Shared;

pub const DATA_FOLDER: &str = "/data";

/// A broker's port is this plus its id.
const FIRST_PORT: Node = 9000;

pub const MOST_BROKERS: Node = 4;

fn config_file(node: Node) -> ConfigFile {
    static PARSED: [OnceLock<ConfigFile>; MOST_BROKERS as usize] = [const { OnceLock::new() }; _];
    PARSED[node as usize].get_or_init(|| parse_config_file(node)).clone()
}

/// A script's `timeout` goes by the real clock, so it is set beyond any delay on a busy machine.
fn parse_config_file(node: Node) -> ConfigFile {
    let port = FIRST_PORT + node;
    let retention = RETENTION.as_millis();
    let tombstone_retention = TOMBSTONE_RETENTION.as_millis();
    let text = format!(
        "weir.undo.ms = '1000d'

        [log]
        dirs = ['{DATA_FOLDER}']
        segment.bytes = 1024
        segment.delete.delay.ms = '1h'
        roll.ms = '3s'
        scrub.interval.ms = '3s'
        retention.ms = {retention}

        [log.cleaner]
        threads = 1
        backoff.ms = '1500'
        min.cleanable.ratio = 0
        delete.retention.ms = {tombstone_retention}

        [cluster]
        node.id = {node}
        listen = '127.0.0.1:{port}'
        secret.file = 'unread'
        etcd.endpoints = ['http://127.0.0.1:2379']
        session.timeout.ms = '2s'
        replica.lag.time.max.ms = '3s'

        [policies.subjects]
        subject = 'key'
        timeout = '1h'

        [policies.versions]
        subject = 'key'
        version = 'int(headers.version)'
        timeout = '1h'"
    );
    ConfigFile::parse(&text, Path::new("/weir.toml")).expect("the file is sound")
}

/// The life of a broker's process.
pub async fn main(shared: Arc<Shared>, process: Arc<Process>, clock: Arc<dyn Clock>) {
    match serve(&shared, &process, clock).await {
        Ok(()) => shared.trace.count("graceful stops"),
        Err(error) => {
            tracing::error!("exiting: {error}");
            shared.trace.count("exits with an error");
        }
    }
    process.exit();
}

async fn serve(shared: &Arc<Shared>, process: &Arc<Process>, clock: Arc<dyn Clock>) -> weir_broker::Result<()> {
    let caller = Endpoint::Process(process.clone());
    let etcd = Arc::new(EtcdClient { shared: shared.clone(), caller: caller.clone() });
    let peers = Arc::new(PeerClient { shared: shared.clone(), caller });
    let disk = Arc::new(process.disk.clone());
    let broker = tokio::select! {
        biased;
        () = process.sigterm.notified() => return Ok(()),
        broker = Broker::join(config_file(process.node), disk, clock, Links { etcd, peers }) => broker?,
    };

    *process.broker.lock() = Some(broker.clone());
    let member = broker.clone();
    let mut cluster_work = tokio::spawn(async move { member.cluster().take_part().await });
    tokio::select! {
        biased;
        () = process.sigterm.notified() => {}
        Ok(ended) = &mut cluster_work => return ended,
        never = broker.run() => never,
    }

    broker.cluster().hand_over().await;
    broker.drain();
    *process.broker.lock() = None;
    cluster_work.abort();
    let _ = cluster_work.await;
    broker.close().await
}

/// One process's connections to the other brokers. Messages are opaque here.
struct PeerClient {
    shared: Arc<Shared>,
    caller: Endpoint,
}

#[async_trait]
impl Peers for PeerClient {
    async fn call(&self, address: &Advertised, request: Message) -> Result<Message, LinkError> {
        let node = Node::from(address.port) - FIRST_PORT;
        let callee = self.shared.network.lock().processes[&node].clone();
        if callee.broker.lock().is_none() {
            return Err(LinkError::Unreachable(format!("broker {node} refuses connections")));
        }
        let endpoint = Endpoint::Process(callee.clone());
        call(&self.shared, self.caller.clone(), endpoint, |call| drop(tokio::spawn(answer(callee, request, call))))
            .await
    }

    async fn tunnel(&self, address: &Advertised, _: SocketAddr) -> Result<Box<dyn Stream>, LinkError> {
        Err(LinkError::Refused(format!("{address} runs without its HTTP front end")))
    }
}

async fn answer(callee: Arc<Process>, request: Message, call: Arc<Call<Message>>) {
    let Some(broker) = callee.broker.lock().clone() else { return };
    tokio::select! {
        biased;
        answer = broker.answer(request) => call.reply(answer),
        () = call.broken() => {}
    }
}
