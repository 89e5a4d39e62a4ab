//! Routes that change what the broker runs: policies, plugins and its configuration file.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::header;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use weir_broker::settings::PolicySpec;
use weir_broker::{Broker, PluginInfo, PolicyInfo, blocking, quoted};

use crate::error::{Failure, Result};
use crate::openapi::{Form, Schemas};
use crate::reply::{Deleted, Encoded, deleted};
use crate::request::{Body, By, Empty, Path, Query};

type Shared = State<Arc<Broker>>;

/// A CEL expression for any fact and for `delete_segment`, or a `plugin` and its `config`. Either
/// may have `on_error`, `memory` and `timeout`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(rename = "PolicyTable")]
pub struct Table(Map<String, Value>);

impl Table {
    fn of(spec: &PolicySpec) -> Self {
        Self(spec.to_json().as_object().cloned().unwrap_or_default())
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Policies {
    policies: Vec<Policy>,
}

#[derive(Serialize, JsonSchema)]
struct Policy {
    name: String,
    policy: Table,
    /// If so, no request can change it.
    set_by_file: bool,
    /// Those that name it.
    topics: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Plugins {
    plugins: Vec<PluginInfo>,
}

pub struct Wasm;

impl Form for Wasm {
    fn content(_: &mut Schemas) -> Value {
        json!({"application/wasm": {}})
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Reloaded {
    warnings: Vec<String>,
}

pub async fn list(State(broker): Shared) -> Result<Json<Policies>> {
    let describe = |(name, PolicyInfo { spec, set_by_file, topics })| Policy {
        name,
        policy: Table::of(&spec),
        set_by_file,
        topics,
    };
    Ok(Json(Policies { policies: broker.library().policies().await?.into_iter().map(describe).collect() }))
}

pub async fn get(State(broker): Shared, Path(name): Path<String>) -> Result<Json<Table>> {
    Ok(Json(Table::of(&broker.library().policy(&name).await?.spec)))
}

pub async fn put(
    State(broker): Shared,
    caller: By,
    Path(name): Path<String>,
    _: Query<Empty>,
    body: Body<Table>,
) -> Result<Json<Table>> {
    let spec = blocking(move || PolicySpec::from_json(&body.json()?.0, None)).await.map_err(Failure::invalid_policy)?;
    caller.audit(format_args!("put policy {}", quoted(&name)));
    broker.library().put_policy(&name, spec.clone()).await?;
    Ok(Json(Table::of(&spec)))
}

pub async fn delete(
    State(broker): Shared,
    caller: By,
    Path(name): Path<String>,
    _: Query<Empty>,
) -> Result<Json<Deleted>> {
    caller.audit(format_args!("delete policy {}", quoted(&name)));
    broker.library().delete_policy(&name).await?;
    Ok(deleted(name))
}

pub async fn list_plugins(State(broker): Shared) -> Json<Plugins> {
    Json(Plugins { plugins: blocking(move || broker.library().plugins()).await })
}

pub async fn get_plugin(State(broker): Shared, Path(name): Path<String>) -> Result<Encoded<Wasm>> {
    Ok(Encoded::new(([(header::CONTENT_TYPE, "application/wasm")], broker.library().plugin(&name)?.to_vec())))
}

pub async fn put_plugin(
    State(broker): Shared,
    caller: By,
    Path(name): Path<String>,
    _: Query<Empty>,
    wasm: Body<Wasm>,
) -> Result<Json<PluginInfo>> {
    caller.audit(format_args!("put plugin {}", quoted(&name)));
    Ok(Json(broker.library().put_plugin(&name, wasm.bytes[..].into()).await?))
}

pub async fn delete_plugin(
    State(broker): Shared,
    caller: By,
    Path(name): Path<String>,
    _: Query<Empty>,
) -> Result<Json<Deleted>> {
    caller.audit(format_args!("delete plugin {}", quoted(&name)));
    broker.library().delete_plugin(&name).await?;
    Ok(deleted(name))
}

pub async fn reload(State(broker): Shared, caller: By, _: Query<Empty>) -> Result<Json<Reloaded>> {
    caller.audit("reload the configuration");
    Ok(Json(Reloaded { warnings: broker.reload().await? }))
}
