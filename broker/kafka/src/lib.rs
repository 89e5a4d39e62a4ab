//! The front end for Kafka's protocol: a thin layer over [`weir_core`]. `docs/kafka.md` is its manual.

mod api;
mod call;
mod cluster;
mod connection;
mod fault;
mod groups;
mod records;
mod topics;
mod wire;

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use weir_core::Broker;

/// How long to wait after a failed `accept`, which mostly means that too many files are open.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// What all connections share.
struct Server {
    broker: Arc<Broker>,
    /// Bounds the memory of batches that are being expanded to check them.
    appending: Semaphore,
    stopping: watch::Sender<bool>,
}

impl Server {
    async fn stopped(&self) {
        let _ = self.stopping.subscribe().wait_for(|&is_stopping| is_stopping).await;
    }
}

/// Serves `broker` until `stop` resolves and the requests in flight are answered.
pub async fn serve(listener: TcpListener, broker: Arc<Broker>, stop: impl Future<Output = ()>) {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    let server = Arc::new(Server { broker, appending: Semaphore::new(2 * cores), stopping: watch::Sender::new(false) });
    let (mut connections, mut stop) = (JoinSet::new(), std::pin::pin!(stop));
    loop {
        tokio::select! {
            () = &mut stop => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, peer)) => drop(connections.spawn(connection::serve(server.clone(), stream, peer))),
                Err(error) => {
                    tracing::warn!("cannot accept a Kafka client: {error}");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            },
        }
    }
    drop(listener);
    server.stopping.send_replace(true);
    while connections.join_next().await.is_some() {}
}
