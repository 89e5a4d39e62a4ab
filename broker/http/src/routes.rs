//! Every route, with the right that it takes. There is no way to add one without saying which.

use std::sync::Arc;

use axum::handler::Handler;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, on};
use axum::{Json, Router};
use serde_json::Value;
use weir_broker::Broker;
use weir_broker::access::Right::{Admin, Read, Write};

use crate::error::Failure;
use crate::guard::{self, Rule};
use crate::openapi::{self, Entry, Signature};
use crate::registry::{self, apicurio, schemas, settings, subjects};
use crate::{
    clean, cluster, console, groups, joint, orders, partitions, policies, records, status, topics, transactions, undo,
    unread, user,
};

struct Route {
    /// The method and the path.
    name: &'static str,
    rule: Rule,
    handler: MethodRouter<Arc<Broker>>,
    entry: Option<Entry>,
}

fn route<T: 'static>(name: &'static str, rule: Rule, handler: impl Handler<T, Arc<Broker>>) -> Route {
    let method = name.split(' ').next().and_then(|method| MethodFilter::try_from(method.parse::<Method>().ok()?).ok());
    Route { name, rule, handler: on(method.expect("a route's name starts with its method"), handler), entry: None }
}

/// A route that the OpenAPI document describes.
fn api<T: 'static, Arguments, H>(name: &'static str, summary: &'static str, rule: Rule, handler: H) -> Route
where
    H: Handler<T, Arc<Broker>> + Signature<Arguments>,
{
    let mut route = route(name, rule, handler);
    route.entry = Some(Entry { summary, describe: H::describe });
    if !name.starts_with("GET ") {
        route.handler = route.handler.route_layer(from_fn_with_state(H::READS, unread::refuse));
    }
    route
}

#[rustfmt::skip]
fn table() -> Vec<Route> {
    vec![
        route("GET /", Rule::Open, console::page),
        route("GET /console/{*file}", Rule::Open, console::file),
        route("GET /openapi.json", Rule::Open, document),
        api("GET /healthz", "Check health", Rule::Open, status::health),
        api("GET /readyz", "Check readiness", Rule::Open, status::readiness),
        api("GET /metrics", "Get metrics", Rule::Metrics, status::metrics),
        api("GET /v1/user", "Describe own rights", Rule::Login, user::describe),
        api("GET /v1/topics", "List topics", Rule::Any, topics::list),
        api("GET /v1/topics/{topic}", "Describe topic", Rule::Describe, topics::describe),
        api("PUT /v1/topics/{topic}", "Create topic", Rule::Topic(Admin), topics::create),
        api("PATCH /v1/topics/{topic}", "Alter topic", Rule::Topic(Admin), topics::alter),
        api("DELETE /v1/topics/{topic}", "Delete topic", Rule::Topic(Admin), topics::delete),
        api("POST /v1/topics/{topic}/records", "Produce", Rule::Topic(Write), records::produce),
        api("GET /v1/topics/{topic}/partitions/{partition}/records", "Fetch", Rule::Topic(Read), records::fetch),
        api("GET /v1/topics/{topic}/keys/{key}", "Get key", Rule::Topic(Read), records::get_by_text),
        api("GET /v1/topics/{topic}/keys", "Get binary key", Rule::Topic(Read), records::get_by_bytes),
        api("GET /v1/topics/{topic}/versions", "List versions of key", Rule::Topic(Read), records::versions),
        api("GET /v1/topics/{topic}/table", "Read table", Rule::Topic(Read), records::table),
        api("GET /v1/topics/{topic}/partitions/{partition}/offsets", "Find offset for time", Rule::Topic(Read), partitions::offset_for_time),
        api("GET /v1/topics/{topic}/partitions/{partition}/segments", "List segments", Rule::Topic(Read), partitions::segments),
        api("GET /v1/topics/{topic}/partitions/{partition}/explain", "Explain offset", Rule::Topic(Read), clean::explain),
        api("POST /v1/topics/{topic}/partitions/{partition}/facts", "Try policy on records", Rule::Topic(Admin), clean::facts),
        api("GET /v1/topics/{topic}/runs", "List runs", Rule::Topic(Read), clean::runs),
        api("POST /v1/topics/{topic}/clean", "Clean topic", Rule::Topic(Admin), clean::clean),
        api("GET /v1/topics/{topic}/undo", "Preview undo", Rule::Topic(Admin), undo::preview),
        api("POST /v1/topics/{topic}/undo", "Undo change", Rule::Topic(Admin), undo::undo),
        api("DELETE /v1/topics/{topic}/undo", "Discard undo", Rule::Topic(Admin), undo::discard),
        api("GET /v1/topics/{topic}/holds", "List holds", Rule::Topic(Admin), orders::holds),
        api("PUT /v1/topics/{topic}/holds/{subject}", "Place hold", Rule::Topic(Admin), orders::hold),
        api("DELETE /v1/topics/{topic}/holds/{subject}", "Release hold", Rule::Topic(Admin), orders::release),
        api("GET /v1/topics/{topic}/erasures", "List erasures", Rule::Topic(Admin), orders::erasures),
        api("POST /v1/topics/{topic}/erasures", "Erase subject", Rule::Topic(Admin), orders::erase),
        api("GET /v1/topics/{topic}/erasures/{id}", "Get erasure", Rule::Topic(Admin), orders::erasure),
        api("GET /v1/erasures", "List joint erasures", Rule::Each(Admin), joint::erasures),
        api("POST /v1/erasures", "Erase across topics", Rule::Each(Admin), joint::erase),
        api("GET /v1/erasures/{id}", "Get joint erasure", Rule::Each(Admin), joint::erasure),
        api("POST /v1/holds", "Hold across topics", Rule::Each(Admin), joint::hold),
        api("POST /v1/holds/release", "Release across topics", Rule::Each(Admin), joint::release),
        api("POST /v1/subject/erasures", "Find erasures of subject", Rule::Each(Admin), joint::erasures_of),
        api("POST /v1/subject/records", "Find records of subject", Rule::Each(Read), joint::records_of),
        api("GET /v1/policies", "List policies", Rule::Broker, policies::list),
        api("GET /v1/policies/{name}", "Get policy", Rule::Broker, policies::get),
        api("GET /v1/policies/{name}/history", "Get policy history", Rule::Broker, policies::history),
        api("PUT /v1/policies/{name}", "Put policy", Rule::Broker, policies::put),
        api("DELETE /v1/policies/{name}", "Delete policy", Rule::Broker, policies::delete),
        api("GET /v1/plugins", "List plugins", Rule::Broker, policies::list_plugins),
        api("GET /v1/plugins/{name}", "Get plugin", Rule::Broker, policies::get_plugin),
        api("PUT /v1/plugins/{name}", "Put plugin", Rule::Broker, policies::put_plugin),
        api("DELETE /v1/plugins/{name}", "Delete plugin", Rule::Broker, policies::delete_plugin),
        api("POST /v1/config/reload", "Reload configuration", Rule::Broker, policies::reload),
        api("GET /v1/cluster", "Describe cluster", Rule::Metrics, cluster::status),
        api("POST /v1/cluster/reassign", "Reassign replicas", Rule::Broker, cluster::reassign),
        api("POST /v1/cluster/write-off", "Write off broker", Rule::Broker, cluster::write_off),
        api("GET /v1/transactions", "List open transactions", Rule::Any, transactions::list),
        api("GET /v1/groups", "List groups", Rule::Somewhere(Read), groups::list),
        api("GET /v1/groups/{group}", "Describe group", Rule::Group, groups::describe),
        api("DELETE /v1/groups/{group}", "Delete group", Rule::Group, groups::delete),
        api("GET /v1/groups/{group}/offsets", "Get group offsets", Rule::Group, groups::offsets),
        api("PUT /v1/groups/{group}/offsets", "Commit group offsets", Rule::Group, groups::commit),
    ]
}

/// The schema registry's, which others have documented. Each handler also asks for a right to its subject.
#[rustfmt::skip]
fn registry_table() -> Vec<Route> {
    vec![
        route("GET /registry", Rule::Any, async || Json(serde_json::json!({}))),
        route("GET /registry/contexts", Rule::Any, schemas::contexts),
        route("GET /registry/associations/resources/{namespace}/{name}", Rule::Any, subjects::associations),
        route("GET /registry/schemas", Rule::Any, schemas::list),
        route("GET /registry/schemas/types", Rule::Any, schemas::types),
        route("GET /registry/schemas/ids/{id}", Rule::Any, schemas::get),
        route("GET /registry/schemas/ids/{id}/schema", Rule::Any, schemas::text),
        route("GET /registry/schemas/ids/{id}/subjects", Rule::Any, schemas::subjects),
        route("GET /registry/schemas/ids/{id}/versions", Rule::Any, schemas::versions),
        route("GET /registry/schemas/guids/{id}", Rule::Any, schemas::get),
        route("GET /registry/subjects", Rule::Any, subjects::list),
        route("POST /registry/subjects/{subject}", Rule::Any, subjects::look_up),
        route("DELETE /registry/subjects/{subject}", Rule::Any, subjects::delete),
        route("GET /registry/subjects/{subject}/versions", Rule::Any, subjects::versions),
        route("POST /registry/subjects/{subject}/versions", Rule::Any, subjects::register),
        route("GET /registry/subjects/{subject}/versions/{version}", Rule::Any, subjects::version),
        route("DELETE /registry/subjects/{subject}/versions/{version}", Rule::Any, subjects::delete),
        route("GET /registry/subjects/{subject}/versions/{version}/schema", Rule::Any, schemas::text_of_version),
        route("GET /registry/subjects/{subject}/versions/{version}/referencedby", Rule::Any, subjects::referrers),
        route("POST /registry/compatibility/subjects/{subject}/versions", Rule::Any, subjects::check),
        route("POST /registry/compatibility/subjects/{subject}/versions/{version}", Rule::Any, subjects::check),
        route("GET /registry/config", Rule::Any, settings::compatibility),
        route("PUT /registry/config", Rule::Any, settings::set_compatibility),
        route("DELETE /registry/config", Rule::Any, settings::reset_compatibility),
        route("GET /registry/config/{subject}", Rule::Any, settings::compatibility),
        route("PUT /registry/config/{subject}", Rule::Any, settings::set_compatibility),
        route("DELETE /registry/config/{subject}", Rule::Any, settings::reset_compatibility),
        route("GET /registry/mode", Rule::Any, settings::mode),
        route("PUT /registry/mode", Rule::Any, settings::set_mode),
        route("GET /registry/mode/{subject}", Rule::Any, settings::mode),
        route("PUT /registry/mode/{subject}", Rule::Any, settings::set_mode),
        route("DELETE /registry/mode/{subject}", Rule::Any, settings::reset_mode),

        route("POST /registry/apis/registry/v3/search/versions", Rule::Any, apicurio::search_v3),
        route("POST /registry/apis/registry/v3/groups/{group_id}/artifacts", Rule::Any, apicurio::create_v3),
        route("GET /registry/apis/registry/v3/groups/{group_id}/artifacts/{artifact_id}/versions/{version}", Rule::Any, apicurio::metadata),
        route("GET /registry/apis/registry/v3/groups/{group_id}/artifacts/{artifact_id}/versions/{version}/content", Rule::Any, apicurio::content),
        route("GET /registry/apis/registry/v3/groups/{group_id}/artifacts/{artifact_id}/versions/{version}/references", Rule::Any, apicurio::references),
        route("GET /registry/apis/registry/v3/ids/{kind}/{id}", Rule::Any, apicurio::content_by_id),
        route("GET /registry/apis/registry/v3/ids/{kind}/{id}/references", Rule::Any, apicurio::references_by_id),
        route("POST /registry/apis/registry/v2/groups/{group_id}/artifacts", Rule::Any, apicurio::create_v2),
        route("GET /registry/apis/registry/v2/groups/{group_id}/artifacts/{artifact_id}/meta", Rule::Any, apicurio::metadata),
        route("POST /registry/apis/registry/v2/groups/{group_id}/artifacts/{artifact_id}/meta", Rule::Any, apicurio::search_v2),
        route("GET /registry/apis/registry/v2/groups/{group_id}/artifacts/{artifact_id}/versions/{version}", Rule::Any, apicurio::content),
        route("GET /registry/apis/registry/v2/groups/{group_id}/artifacts/{artifact_id}/versions/{version}/meta", Rule::Any, apicurio::metadata),
        route("GET /registry/apis/registry/v2/groups/{group_id}/artifacts/{artifact_id}/versions/{version}/references", Rule::Any, apicurio::references),
        route("GET /registry/apis/registry/v2/ids/{kind}/{id}", Rule::Any, apicurio::content_by_id),
        route("GET /registry/apis/registry/v2/ids/{kind}/{id}/references", Rule::Any, apicurio::references_by_id),
    ]
}

/// Each route's method and path, as in `GET /v1/topics/{topic}`.
pub fn routes() -> Vec<&'static str> {
    table().iter().chain(&registry_table()).map(|route| route.name).collect()
}

pub fn router(broker: &Arc<Broker>) -> Router {
    let add = |router: Router<Arc<Broker>>, Route { name, rule, handler, .. }: Route| {
        let path = name.rsplit(' ').next().unwrap_or(name);
        let handler = handler.route_layer(from_fn_with_state((name, rule), guard::by_rule));
        // The registry's clients end some paths with a slash.
        let router =
            if path.starts_with("/registry") { router.route(&format!("{path}/"), handler.clone()) } else { router };
        router.route(path, handler)
    };
    let router = table().into_iter().chain(registry_table()).fold(Router::new(), add);
    router.method_not_allowed_fallback(wrong_method).fallback(unknown_route).with_state(broker.clone())
}

async fn document() -> Json<Value> {
    Json(openapi::document(table().into_iter().filter_map(|route| Some((route.name, route.rule, route.entry?)))))
}

async fn unknown_route(uri: Uri) -> Response {
    let failure = Failure::unknown_route(&uri);
    if uri.path().starts_with("/registry") {
        registry::refusal(failure.with_code(Some(404)))
    } else {
        failure.into_response()
    }
}

async fn wrong_method(method: Method, uri: Uri) -> Failure {
    let message = format!("{} does not take {method}; the Allow header says what it takes", uri.path());
    Failure::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message)
}
