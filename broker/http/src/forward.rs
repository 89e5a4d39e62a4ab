//! Any broker serves any request: one about a partition goes on to its leader, and one about groups to their
//! coordinator.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::RequestExt;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use http_body_util::Full;
use tokio::time::{Instant, sleep};
use weir_broker::cluster::Owner;
use weir_broker::{Broker, Error, ErrorKind};

use crate::error::Result;
use crate::request::{self, Path, text};
use crate::visit::Visit;

/// How long to wait before forwarding a request again, after it failed to reach the leader.
const PAUSE: Duration = Duration::from_millis(50);

/// Has `request` answered where it belongs. A request that is forwarded only reads or sets a value, so it
/// may be sent twice.
pub async fn to_owner(route: &str, visit: &Visit, mut request: Request, next: Next) -> Result<Response> {
    if !route.contains("{group}") && !route.contains("{partition}") {
        return Ok(next.run(request).await);
    }
    let Path(names): Path<BTreeMap<String, String>> = request.extract_parts().await?;
    let broker = visit.gate.broker();
    if owner_of(broker, &names).await?.is_none() {
        return Ok(next.run(request).await);
    }

    let (parts, body) = request.into_parts();
    let body: request::Body<()> = Request::from_parts(parts.clone(), body).extract().await?;
    let mut deadline = None;
    loop {
        let Some(owner) = owner_of(broker, &names).await? else {
            return Ok(next.run(Request::from_parts(parts, body.bytes.into())).await);
        };
        let Some(tunnels) = &visit.tunnels else { return Ok(StatusCode::MISDIRECTED_REQUEST.into_response()) };
        let mut request = Request::from_parts(parts.clone(), Full::new(body.bytes.clone()));
        for own in [header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::CONNECTION, header::EXPECT] {
            request.headers_mut().remove(own);
        }
        let moved = || {
            Error::new(
                ErrorKind::NotLeader,
                format!("broker {} is no longer the leader; try again", owner.session.node),
            )
        };
        let failure = tokio::select! {
            answer = tunnels.send(broker, visit.peer, &owner, request) => match answer {
                Ok(response) if response.status() == StatusCode::MISDIRECTED_REQUEST => moved(),
                Ok(response) => return Ok(ending_with(owner, visit, response)),
                Err(error) => error,
            },
            () = broker.cluster().deposed(&owner) => moved(),
        };
        if Instant::now() >= *deadline.get_or_insert_with(|| Instant::now() + broker.cluster().failover_time()) {
            return Err(failure.into());
        }
        sleep(PAUSE).await;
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
            () = gate.broker().cluster().deposed(&owner) => {}
            () = gate.stopped() => {}
        }
    };
    response.map(|body| Body::from_stream(body.into_data_stream().take_until(end)))
}

/// The other broker that a request with these `names` in its path is for, if there is one.
async fn owner_of(broker: &Broker, names: &BTreeMap<String, String>) -> weir_broker::Result<Option<Owner>> {
    let index = names.get("partition").and_then(|index| index.parse().ok());
    match (names.get("group"), names.get("topic").zip(index)) {
        (Some(group), _) => broker.owner_of_group(group).await,
        (None, Some((topic, index))) => broker.owner_of_partition(topic, index).await,
        (None, None) => Ok(None),
    }
}
