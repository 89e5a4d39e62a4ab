//! Routes that change what the broker runs: policies, plugins and its configuration file.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use serde_json::{Value, json};
use weir_core::settings::PolicySpec;
use weir_core::{Broker, Error, PluginInfo, PolicyInfo, blocking, quoted};

use crate::error::Result;
use crate::request::{Body, By, Empty, Path, Query};

type Shared = State<Arc<Broker>>;

pub async fn list(State(broker): Shared) -> Result<Json<Value>> {
    let describe = |(name, PolicyInfo { spec, set_by_file, topics })| json!({"name": name, "policy": PolicySpec::to_json(&spec), "set_by_file": set_by_file, "topics": topics});
    Ok(Json(json!({"policies": Vec::from_iter(broker.policies().await?.into_iter().map(describe))})))
}

pub async fn get(State(broker): Shared, Path(name): Path<String>) -> Result<Json<Value>> {
    Ok(Json(broker.policy(&name).await?.spec.to_json()))
}

pub async fn put(
    State(broker): Shared,
    caller: By,
    Path(name): Path<String>,
    _: Query<Empty>,
    body: Body,
) -> Result<Json<Value>> {
    let spec = blocking(move || PolicySpec::from_json(&body.json()?, None)).await.map_err(Error::InvalidPolicy)?;
    caller.audit(format_args!("put policy {}", quoted(&name)));
    broker.put_policy(&name, spec.clone()).await?;
    Ok(Json(spec.to_json()))
}

pub async fn delete(
    State(broker): Shared,
    caller: By,
    Path(name): Path<String>,
    _: Query<Empty>,
) -> Result<Json<Value>> {
    caller.audit(format_args!("delete policy {}", quoted(&name)));
    broker.delete_policy(&name).await?;
    Ok(Json(json!({"name": name, "deleted": true})))
}

pub async fn list_plugins(State(broker): Shared) -> Json<Value> {
    Json(json!({"plugins": blocking(move || broker.plugins()).await}))
}

pub async fn get_plugin(State(broker): Shared, Path(name): Path<String>) -> Result<impl IntoResponse> {
    Ok(([(header::CONTENT_TYPE, "application/wasm")], broker.plugin(&name)?.to_vec()))
}

pub async fn put_plugin(
    State(broker): Shared,
    caller: By,
    Path(name): Path<String>,
    _: Query<Empty>,
    wasm: Body,
) -> Result<Json<PluginInfo>> {
    caller.audit(format_args!("put plugin {}", quoted(&name)));
    Ok(Json(broker.put_plugin(&name, wasm.bytes[..].into()).await?))
}

pub async fn delete_plugin(
    State(broker): Shared,
    caller: By,
    Path(name): Path<String>,
    _: Query<Empty>,
) -> Result<Json<Value>> {
    caller.audit(format_args!("delete plugin {}", quoted(&name)));
    broker.delete_plugin(&name).await?;
    Ok(Json(json!({"name": name, "deleted": true})))
}

pub async fn reload(State(broker): Shared, caller: By, _: Query<Empty>) -> Result<Json<Value>> {
    caller.audit("reload the configuration");
    Ok(Json(json!({"warnings": broker.reload().await?})))
}
