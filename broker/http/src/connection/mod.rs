//! One client's connection.

mod pace;

use std::convert::Infallible;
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
use weir_net::{Connection, Gate};

use crate::error::Failure;
use crate::guard::origin;
use crate::tunnels::Tunnels;
use crate::visit::Visit;
use pace::{Pace, Paced};

/// The most that a request's line and headers may take.
const MAX_HEAD: Size = Size::kib(128);

/// Serves one client until it hangs up. A client that another broker forwarded has no `tunnels`.
pub async fn serve(gate: Arc<Gate>, router: Router, client: Connection, tunnels: Option<Arc<Tunnels>>) {
    let Connection { stream, local, peer, refusal } = client;
    let pace = Arc::new(Pace::new());
    let router = TowerToHyperService::new(router);
    let answer = |mut request: Request<Incoming>| {
        let busy = pace.begin_request();
        let visit = Visit { gate: gate.clone(), peer, share: Arc::new(gate.share()), tunnels: tunnels.clone() };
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
