//! Every route, with the right that it takes. There is no way to add one without saying which.

use std::sync::Arc;

use axum::extract::State;
use axum::handler::Handler;
use axum::http::{Method, StatusCode, Uri, header};
use axum::middleware::from_fn_with_state;
use axum::response::IntoResponse;
use axum::routing::{MethodFilter, MethodRouter, on};
use axum::{Json, Router};
use serde_json::{Value, json};
use weir_core::Broker;
use weir_core::access::Right::{Admin, Read, Write};

use crate::error::Failure;
use crate::guard::{self, Rule};
use crate::{clean, groups, orders, policies, records, topics};

struct Route {
    /// The method and the path.
    name: &'static str,
    rule: Rule,
    handler: MethodRouter<Arc<Broker>>,
}

fn route<T: 'static>(name: &'static str, rule: Rule, handler: impl Handler<T, Arc<Broker>>) -> Route {
    let method = name.split(' ').next().and_then(|method| MethodFilter::try_from(method.parse::<Method>().ok()?).ok());
    Route { name, rule, handler: on(method.expect("a route's name starts with its method"), handler) }
}

fn table() -> Vec<Route> {
    vec![
        route("GET /healthz", Rule::Open, health),
        route("GET /readyz", Rule::Open, health),
        route("GET /metrics", Rule::Metrics, metrics),
        route("GET /v1/topics", Rule::Any, topics::list),
        route("GET /v1/topics/{topic}", Rule::Describe, topics::describe),
        route("PUT /v1/topics/{topic}", Rule::Topic(Admin), topics::create),
        route("PATCH /v1/topics/{topic}", Rule::Topic(Admin), topics::alter),
        route("DELETE /v1/topics/{topic}", Rule::Topic(Admin), topics::delete),
        route("POST /v1/topics/{topic}/records", Rule::Topic(Write), records::produce),
        route("GET /v1/topics/{topic}/partitions/{partition}/records", Rule::Topic(Read), records::fetch),
        route("GET /v1/topics/{topic}/partitions/{partition}/offsets", Rule::Topic(Read), topics::offset_for_time),
        route("GET /v1/topics/{topic}/partitions/{partition}/segments", Rule::Topic(Read), topics::segments),
        route("GET /v1/topics/{topic}/partitions/{partition}/explain", Rule::Topic(Read), clean::explain),
        route("GET /v1/topics/{topic}/runs", Rule::Topic(Read), clean::runs),
        route("POST /v1/topics/{topic}/clean", Rule::Topic(Admin), clean::clean),
        route("GET /v1/topics/{topic}/holds", Rule::Topic(Admin), orders::holds),
        route("PUT /v1/topics/{topic}/holds/{subject}", Rule::Topic(Admin), orders::hold),
        route("DELETE /v1/topics/{topic}/holds/{subject}", Rule::Topic(Admin), orders::release),
        route("GET /v1/topics/{topic}/erasures", Rule::Topic(Admin), orders::erasures),
        route("POST /v1/topics/{topic}/erasures", Rule::Topic(Admin), orders::erase),
        route("GET /v1/topics/{topic}/erasures/{id}", Rule::Topic(Admin), orders::erasure),
        route("GET /v1/policies", Rule::Broker, policies::list),
        route("GET /v1/policies/{name}", Rule::Broker, policies::get),
        route("PUT /v1/policies/{name}", Rule::Broker, policies::put),
        route("DELETE /v1/policies/{name}", Rule::Broker, policies::delete),
        route("GET /v1/plugins", Rule::Broker, policies::list_plugins),
        route("GET /v1/plugins/{name}", Rule::Broker, policies::get_plugin),
        route("PUT /v1/plugins/{name}", Rule::Broker, policies::put_plugin),
        route("DELETE /v1/plugins/{name}", Rule::Broker, policies::delete_plugin),
        route("POST /v1/config/reload", Rule::Broker, policies::reload),
        route("GET /v1/groups", Rule::Somewhere(Read), groups::list),
        route("GET /v1/groups/{group}", Rule::Group, groups::describe),
        route("DELETE /v1/groups/{group}", Rule::Group, groups::delete),
        route("GET /v1/groups/{group}/offsets", Rule::Group, groups::offsets),
        route("PUT /v1/groups/{group}/offsets", Rule::Group, groups::commit),
    ]
}

/// Each route's method and path, as in `GET /v1/topics/{topic}`.
pub fn routes() -> Vec<&'static str> {
    table().iter().map(|route| route.name).collect()
}

pub fn router(broker: &Arc<Broker>) -> Router {
    let add = |router: Router<Arc<Broker>>, Route { name, rule, handler }: Route| {
        let path = name.rsplit(' ').next().unwrap_or(name);
        router.route(path, handler.route_layer(from_fn_with_state((name, rule), guard::by_rule)))
    };
    let router = table().into_iter().fold(Router::new(), add);
    router.method_not_allowed_fallback(wrong_method).fallback(unknown_route).with_state(broker.clone())
}

/// The listener opens only once every log is recovered, so to answer is to be ready.
async fn health() -> Json<Value> {
    Json(json!({"status": "ok"}))
}

async fn metrics(State(broker): State<Arc<Broker>>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], broker.scrape().await)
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
