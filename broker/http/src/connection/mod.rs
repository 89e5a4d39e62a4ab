//! One client's connection.

mod pace;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderValue, Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use weir_log::Size;
use weir_net::{Connection, Gate, Share};

use crate::error::Failure;
use crate::forward::Tunnels;
use crate::guard::origin;
pub use pace::too_slow;
use pace::{Pace, Paced};

/// The most that a request's line and headers may take.
const MAX_HEAD: Size = Size::kib(128);

/// A request's surroundings.
#[derive(Clone)]
pub struct Visit {
    pub gate: Arc<Gate>,
    pub peer: SocketAddr,
    /// Stands for its body, until it is answered.
    pub share: Arc<Share>,
    /// `None` if it came through one, and so goes no further.
    pub tunnels: Option<Arc<Tunnels>>,
}

pub async fn serve(gate: Arc<Gate>, router: Router, client: Connection, tunnels: Option<Arc<Tunnels>>) {
    let Connection { stream, local, peer, refusal } = client;
    let (pace, router) = (Arc::new(Pace::new()), TowerToHyperService::new(router));
    let answer = |mut request: Request<Incoming>| {
        let (busy, visit) = (
            pace.begin_request(),
            Visit { gate: gate.clone(), peer, share: Arc::new(gate.share()), tunnels: tunnels.clone() },
        );
        request.extensions_mut().insert(visit.clone());
        let admitted = match &refusal {
            Some(cause) => Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, "too_many_connections", cause)),
            None if tunnels.is_none() => Ok(()),
            None => origin::check(request.headers(), local, &gate.broker().settings().allowed_hosts)
                .inspect_err(|failure| gate.note_refusal("origin", peer, &failure.message)),
        };
        let routed = admitted.map(|()| router.call(request));
        async move {
            let mut response = match routed {
                Ok(routed) => routed.await.into_response(),
                Err(failure) => failure.into_response(),
            };
            if !response.status().is_success() {
                visit.gate.broker().metrics().count_failure(response.status().as_str());
            }
            response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
            // A live stream keeps the connection busy for as long as its body lasts.
            Ok::<Response, Infallible>(response.map(|body| Body::new(body.map_err(move |error| (&busy, error).1))))
        }
    };

    let mut http = http1::Builder::new();
    http.max_buf_size(MAX_HEAD.as_usize()).keep_alive(refusal.is_none());
    let mut served =
        std::pin::pin!(http.serve_connection(TokioIo::new(Paced(stream, pace.clone())), service_fn(answer)));
    tokio::select! {
        _ = &mut served => {}
        cause = pace.lapse(&gate) => cause.into_iter().for_each(|cause| gate.note_refusal("slow", peer, cause)),
        () = gate.stopped() => {
            served.as_mut().graceful_shutdown();
            let _ = served.await;
        }
    }
}
