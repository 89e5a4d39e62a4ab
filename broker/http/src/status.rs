//! Routes for supervisors and Prometheus.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::header;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};
use weir_broker::Broker;

use crate::error::Result;
use crate::openapi::{Form, Schemas};
use crate::reply::Encoded;

#[derive(Serialize, JsonSchema)]
pub struct Health {
    status: &'static str,
}

pub async fn health() -> Json<Health> {
    Json(Health { status: "ok" })
}

/// A single broker listens only once every log is recovered, so for that to answer is to be ready.
pub async fn readiness(State(broker): State<Arc<Broker>>) -> Result<Json<Health>> {
    broker.cluster().check_is_ready()?;
    Ok(health().await)
}

pub struct Metrics;

impl Form for Metrics {
    fn content(_: &mut Schemas) -> Value {
        json!({"text/plain": {"schema": {"type": "string"}}})
    }
}

pub async fn metrics(State(broker): State<Arc<Broker>>) -> Encoded<Metrics> {
    Encoded::new(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], broker.scrape().await))
}
