//! The connections over which a client's requests are forwarded to other brokers.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::header;
use axum::response::Response;
use http_body_util::Full;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use weir_broker::cluster::Owner;
use weir_broker::{Broker, Error, ErrorKind, NodeId, Session};

/// A client's own connections to other brokers.
#[derive(Default)]
pub struct Tunnels(Mutex<BTreeMap<NodeId, Tunnel>>);

/// The session of the broker at the other end, and the connection to it.
type Tunnel = (Session, SendRequest<Full<Bytes>>);

impl Tunnels {
    /// Sends `request` to `owner` for the client at `peer`, over the tunnel that is open or a new one.
    pub async fn send(
        &self,
        broker: &Broker,
        peer: SocketAddr,
        owner: &Owner,
        request: Request<Full<Bytes>>,
    ) -> Result<Response, Error> {
        let Session { node, .. } = owner.session;
        let lost =
            |error: hyper::Error| Error::new(ErrorKind::Unreachable, format!("broker {node} did not answer: {error}"));
        let kept =
            self.0.lock().remove(&node).filter(|(session, sender)| *session == owner.session && !sender.is_closed());
        let mut sender = match kept {
            Some((_, sender)) => sender,
            None => {
                let stream = broker.cluster().tunnel_to(owner, peer).await?;
                let (sender, connection) = handshake(TokioIo::new(stream)).await.map_err(lost)?;
                tokio::spawn(connection);
                sender
            }
        };
        sender.ready().await.map_err(lost)?;
        let mut response = sender.send_request(request).await.map_err(lost)?;
        self.0.lock().insert(node, (owner.session, sender));
        response.headers_mut().remove(header::CONNECTION);
        Ok(response.map(Body::new))
    }
}
