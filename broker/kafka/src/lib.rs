//! The front end for Kafka's protocol: a thin layer over [`weir_core`]. `docs/kafka.md` is its manual.

mod api;
mod call;
mod cluster;
mod connection;
mod fault;
mod groups;
mod login;
mod records;
mod topics;
mod wire;

use std::num::NonZero;
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use weir_net::Gate;

const PROTOCOL: &str = "kafka";

/// What all connections share.
pub struct Server {
    gate: Arc<Gate>,
    /// Bounds the memory of batches that are being expanded to check them.
    appending: Semaphore,
}

impl Server {
    /// A server of the gate's broker.
    pub fn new(gate: Arc<Gate>) -> Arc<Self> {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        Arc::new(Self { gate, appending: Semaphore::new(2 * cores) })
    }
}

/// Serves the gate's broker until it is stopped and the requests in flight are answered.
pub async fn serve(socket: TcpListener, gate: Arc<Gate>) {
    let server = Server::new(gate.clone());
    weir_net::listen(gate, socket, PROTOCOL, move |client| server.clone().serve(client)).await;
}
