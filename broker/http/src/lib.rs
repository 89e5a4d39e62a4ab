//! The HTTP front end: a thin layer of JSON over [`weir_core`]. `docs/http.md` is its manual.

mod clean;
mod connection;
mod console;
mod error;
mod groups;
mod guard;
mod openapi;
mod orders;
mod partitions;
mod policies;
mod records;
mod reply;
mod request;
mod routes;
mod status;
mod topics;

use std::sync::Arc;

use tokio::net::TcpListener;
use weir_net::Gate;

pub use records::read_record;
pub use routes::routes;

const PROTOCOL: &str = "http";

/// Serves the gate's broker until it is stopped and the requests in flight are answered.
pub async fn serve(socket: TcpListener, gate: Arc<Gate>) {
    let (router, shared) = (routes::router(gate.broker()), gate.clone());
    weir_net::listen(gate, socket, PROTOCOL, move |client| connection::serve(shared.clone(), router.clone(), client))
        .await;
}
