//! The HTTP front end: a thin layer of JSON over [`weir_broker`]. `docs/http.md` is its manual.

mod clean;
mod cluster;
mod connection;
mod console;
mod error;
mod forward;
mod groups;
mod guard;
mod joint;
mod openapi;
mod orders;
mod partitions;
mod policies;
mod records;
mod registry;
mod reply;
mod request;
mod routes;
mod status;
mod topics;
mod transactions;
mod tunnels;
mod undo;
mod unread;
mod user;
mod visit;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::net::TcpListener;
use weir_net::{Connection, Gate};

pub use records::{Encoders, read_record};
pub use routes::routes;
use visit::PROTOCOL;

/// Serves the gate's broker until it is stopped and the requests in flight are answered.
pub async fn serve(socket: TcpListener, gate: Arc<Gate>) {
    let router = routes::router(gate.broker());
    let shared = gate.clone();
    let serve =
        move |client: Connection| connection::serve(shared.clone(), router.clone(), client, Some(Arc::default()));
    weir_net::listen(gate, socket, PROTOCOL, serve).await;
}

/// Serves a client whom another broker has let in and sent on.
pub fn serve_forwarded(gate: Arc<Gate>) -> impl Fn(Connection) -> BoxFuture<'static, ()> + Clone + Send {
    let router = routes::router(gate.broker());
    move |client: Connection| Box::pin(connection::serve(gate.clone(), router.clone(), client, None))
}
