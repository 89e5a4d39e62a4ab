//! The HTTP front end: a thin layer of JSON over [`weir_core`]. `docs/http.md` is its manual.

mod clean;
mod error;
mod groups;
mod orders;
mod policies;
mod records;
mod request;
mod topics;

use std::sync::Arc;

use axum::http::{Method, StatusCode, Uri};
use axum::routing::{get, post, put};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use weir_core::Broker;

pub use records::read_record;

use error::Failure;

/// Serves `broker` until `stop` resolves and the requests in flight are answered.
pub async fn serve(
    listener: TcpListener,
    broker: Arc<Broker>,
    stop: impl Future<Output = ()> + Send + 'static,
) -> std::io::Result<()> {
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    axum::serve(listener, routes().with_state(broker)).with_graceful_shutdown(stop).await
}

fn routes() -> Router<Arc<Broker>> {
    Router::new()
        .route("/healthz", get(health))
        .route("/readyz", get(health))
        .route("/v1/topics", get(topics::list))
        .route(
            "/v1/topics/{topic}",
            get(topics::describe).put(topics::create).patch(topics::alter).delete(topics::delete),
        )
        .route("/v1/topics/{topic}/clean", post(clean::clean))
        .route("/v1/topics/{topic}/records", post(records::produce))
        .route("/v1/topics/{topic}/partitions/{partition}/records", get(records::fetch))
        .route("/v1/topics/{topic}/partitions/{partition}/offsets", get(topics::offset_for_time))
        .route("/v1/topics/{topic}/partitions/{partition}/segments", get(topics::segments))
        .route("/v1/topics/{topic}/partitions/{partition}/explain", get(clean::explain))
        .route("/v1/topics/{topic}/runs", get(clean::runs))
        .route("/v1/topics/{topic}/holds", get(orders::holds))
        .route("/v1/topics/{topic}/holds/{subject}", put(orders::hold).delete(orders::release))
        .route("/v1/topics/{topic}/erasures", get(orders::erasures).post(orders::erase))
        .route("/v1/topics/{topic}/erasures/{id}", get(orders::erasure))
        .route("/v1/policies", get(policies::list))
        .route("/v1/policies/{name}", get(policies::get).put(policies::put).delete(policies::delete))
        .route("/v1/plugins", get(policies::list_plugins))
        .route(
            "/v1/plugins/{name}",
            get(policies::get_plugin).put(policies::put_plugin).delete(policies::delete_plugin),
        )
        .route("/v1/config/reload", post(policies::reload))
        .route("/v1/groups", get(groups::list))
        .route("/v1/groups/{group}", get(groups::describe).delete(groups::delete))
        .route("/v1/groups/{group}/offsets", get(groups::offsets).put(groups::commit))
        .method_not_allowed_fallback(wrong_method)
        .fallback(unknown_route)
}

/// The listener opens only once every log is recovered, so to answer is to be ready.
async fn health() -> Json<Value> {
    Json(json!({"status": "ok"}))
}

async fn unknown_route(uri: Uri) -> Failure {
    Failure::new(
        StatusCode::NOT_FOUND,
        "unknown_route",
        format!("there is nothing at {}; start from /v1/topics", uri.path()),
    )
}

async fn wrong_method(method: Method, uri: Uri) -> Failure {
    let message = format!("{} does not take {method}; the Allow header says what it takes", uri.path());
    Failure::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message)
}
