//! The front end for Kafka's protocol: a thin layer over [`weir_broker`]. `docs/kafka.md` is its manual.

mod acls;
mod api;
mod call;
mod cluster;
mod connection;
mod fault;
mod groups;
mod login;
mod records;
mod replicas;
mod topics;
mod transactions;
mod wire;

use std::sync::Arc;

use tokio::net::TcpListener;
use weir_net::Gate;

use connection::PROTOCOL;
pub use connection::Server;

/// Serves the gate's broker until it is stopped and the requests in flight are answered.
pub async fn serve(socket: TcpListener, gate: Arc<Gate>) {
    let server = Server::new(gate.clone());
    weir_net::listen(gate, socket, PROTOCOL, move |client| server.clone().serve(client)).await;
}
