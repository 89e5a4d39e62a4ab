//! Any broker serves any request: one about a partition goes on to its leader, and one about groups to theirs.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::RequestExt;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use http_body_util::Full;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use weir_core::cluster::{Owner, Session};
use weir_core::{Error, NodeId};

use crate::connection::Visit;
use crate::error::Result;
use crate::request::{self, Path, text};

/// How soon a request is sent again that found no leader there.
const PAUSE: Duration = Duration::from_millis(50);

/// A client's own connections to other brokers.
#[derive(Default)]
pub struct Tunnels(Mutex<BTreeMap<NodeId, Tunnel>>);

/// The run of the broker that it leads to, and the way in.
type Tunnel = (Session, SendRequest<Full<Bytes>>);

/// Has `request` answered where it belongs. Those that go elsewhere only read, or set a value, so they may be sent twice.
pub async fn to_owner(route: &str, visit: &Visit, mut request: Request, next: Next) -> Result<Response> {
    let (broker, is_about_groups) = (visit.gate.broker(), route.contains("/v1/groups"));
    if broker.settings().cluster.is_none() && is_about_groups {
        broker.check_groups_are_served()?;
    }
    if broker.settings().cluster.is_none() || !is_about_groups && !route.contains("{partition}") {
        return Ok(next.run(request).await);
    }
    let Path(names): Path<BTreeMap<String, String>> = request.extract_parts().await?;
    let partition = names.get("topic").zip(names.get("partition").and_then(|index| index.parse().ok()));
    if partition.is_none() && !is_about_groups {
        return Ok(next.run(request).await);
    }

    let (parts, body) = request.into_parts();
    let body: request::Body<()> = Request::from_parts(parts.clone(), body).extract().await?;
    let mut deadline = None;
    loop {
        let Some(owner) = broker.owner_of(partition.map(|(topic, index)| (topic.as_str(), index))).await? else {
            return Ok(next.run(Request::from_parts(parts, body.bytes.into())).await);
        };
        let Some(tunnels) = &visit.tunnels else { return Ok(StatusCode::MISDIRECTED_REQUEST.into_response()) };
        let mut request = Request::from_parts(parts.clone(), Full::new(body.bytes.clone()));
        for own in [header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::CONNECTION, header::EXPECT] {
            request.headers_mut().remove(own);
        }
        let moved = || Error::NotLeader(format!("broker {} is no longer the leader; try again", owner.session.node));
        let failure = tokio::select! {
            answer = tunnels.send(visit, &owner, request) => match answer {
                Ok(response) if response.status() == StatusCode::MISDIRECTED_REQUEST => moved(),
                Ok(response) => return Ok(ending_with(owner, visit, response)),
                Err(error) => error,
            },
            () = broker.deposed(&owner) => moved(),
        };
        if Instant::now() >= *deadline.get_or_insert_with(|| Instant::now() + broker.failover_time()) {
            return Err(failure.into());
        }
        sleep(PAUSE).await;
    }
}

impl Tunnels {
    async fn send(&self, visit: &Visit, owner: &Owner, request: Request<Full<Bytes>>) -> Result<Response, Error> {
        let Session { node, .. } = owner.session;
        let lost = |error: hyper::Error| Error::Unreachable(format!("broker {node} did not answer: {error}"));
        let kept =
            self.0.lock().remove(&node).filter(|(session, sender)| *session == owner.session && !sender.is_closed());
        let mut sender = match kept {
            Some((_, sender)) => sender,
            None => {
                let stream = visit.gate.broker().tunnel_to(owner, visit.peer).await?;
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

/// Ends a live stream when its source is deposed or this broker stops. The client then resumes it.
fn ending_with(owner: Owner, visit: &Visit, response: Response) -> Response {
    if text(response.headers(), header::CONTENT_TYPE) != "text/event-stream" {
        return response;
    }
    let gate = visit.gate.clone();
    let end = async move {
        tokio::select! {
            () = gate.broker().deposed(&owner) => {}
            () = gate.stopped() => {}
        }
    };
    response.map(|body| Body::from_stream(body.into_data_stream().take_until(end)))
}
