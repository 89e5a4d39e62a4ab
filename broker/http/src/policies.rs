//! Routes that change what the broker runs: policies, plugins and its configuration file.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::header;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use weir_broker::settings::PolicySpec;
use weir_broker::{Broker, PluginInfo, PolicyInfo, PolicyRevision, blocking, quoted};
use weir_log::Timestamp;

use crate::error::{Failure, Result};
use crate::openapi::{Form, Schemas};
use crate::reply::{Deleted, Encoded, deleted};
use crate::request::{Body, By, Path, Precondition};

type Shared = State<Arc<Broker>>;

/// A CEL expression for any fact and for `delete_segment`, or a `plugin` and its `config`. Either
/// may have `on_error`, `memory` and `timeout`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(rename = "PolicyTable")]
pub struct Table(pub Map<String, Value>);

impl Table {
    fn of(spec: &PolicySpec) -> Self {
        Self(spec.to_json().as_object().cloned().unwrap_or_default())
    }

    fn tagged(spec: &PolicySpec, revision: u64) -> Encoded<Self> {
        Encoded::new(([(header::ETAG, format!("\"{revision}\""))], Json(Self::of(spec))))
    }
}

#[derive(Serialize, JsonSchema)]
pub struct PolicyHistory {
    /// Newest first.
    revisions: Vec<Revision>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "PolicyRevision")]
struct Revision {
    revision: u64,
    policy: Table,
    /// The hash of the uploaded plugin that it named.
    plugin_sha256: Option<String>,
    /// Null if the configuration file made it, or a release that kept no history.
    user: Option<String>,
    created_at: Option<Timestamp>,
}

#[derive(Serialize, JsonSchema)]
pub struct Policies {
    policies: Vec<Policy>,
}

#[derive(Serialize, JsonSchema)]
struct Policy {
    name: String,
    policy: Table,
    /// Counts up with each change. It is the policy's `ETag` too.
    revision: u64,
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
    let describe = |(name, PolicyInfo { spec, set_by_file, revision, topics })| Policy {
        revision,
        name,
        policy: Table::of(&spec),
        set_by_file,
        topics,
    };
    Ok(Json(Policies { policies: broker.library().policies().await?.into_iter().map(describe).collect() }))
}

pub async fn get(State(broker): Shared, Path(name): Path<String>) -> Result<Encoded<Table>> {
    let PolicyInfo { spec, revision, .. } = broker.library().policy(&name).await?;
    Ok(Table::tagged(&spec, revision))
}

pub async fn history(State(broker): Shared, Path(name): Path<String>) -> Result<Json<PolicyHistory>> {
    let describe = |PolicyRevision { policy, plugin }| Revision {
        revision: policy.stamp.revision,
        policy: Table::of(&policy.spec),
        plugin_sha256: plugin.map(|plugin| plugin.sha256),
        user: policy.stamp.user,
        created_at: policy.stamp.at,
    };
    Ok(Json(PolicyHistory {
        revisions: broker.library().history(&name).await?.into_iter().rev().map(describe).collect(),
    }))
}

pub async fn put(
    State(broker): Shared,
    caller: By,
    Path(name): Path<String>,
    Precondition(expected): Precondition,
    body: Body<Table>,
) -> Result<Encoded<Table>> {
    let spec = blocking(move || PolicySpec::from_json(&body.json()?.0, None)).await.map_err(Failure::invalid_policy)?;
    caller.audit(format_args!("put policy {}", quoted(&name)));
    let revision = broker.library().put_policy(&name, spec.clone(), caller.name(), expected).await?;
    Ok(Table::tagged(&spec, revision))
}

pub async fn delete(
    State(broker): Shared,
    caller: By,
    Path(name): Path<String>,
    Precondition(expected): Precondition,
) -> Result<Json<Deleted>> {
    caller.audit(format_args!("delete policy {}", quoted(&name)));
    broker.library().delete_policy(&name, expected).await?;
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
    wasm: Body<Wasm>,
) -> Result<Json<PluginInfo>> {
    caller.audit(format_args!("put plugin {}", quoted(&name)));
    Ok(Json(broker.library().put_plugin(&name, wasm.bytes[..].into(), caller.name()).await?))
}

pub async fn delete_plugin(State(broker): Shared, caller: By, Path(name): Path<String>) -> Result<Json<Deleted>> {
    caller.audit(format_args!("delete plugin {}", quoted(&name)));
    broker.library().delete_plugin(&name).await?;
    Ok(deleted(name))
}

pub async fn reload(State(broker): Shared, caller: By) -> Result<Json<Reloaded>> {
    caller.audit("reload the configuration");
    Ok(Json(Reloaded { warnings: broker.reload().await? }))
}
