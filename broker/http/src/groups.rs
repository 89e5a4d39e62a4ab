//! Routes for consumer groups' committed offsets.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weir_core::{Broker, GroupOffset};

use crate::error::{Failure, Result};
use crate::request::{Body, Empty, Path, Query};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Offsets {
    offsets: Vec<GroupOffset>,
}

pub async fn list(State(broker): State<Arc<Broker>>) -> Json<Value> {
    let groups: Vec<Value> =
        broker.group_offsets().into_iter().map(|(name, offsets)| json!({"name": name, "offsets": offsets})).collect();
    Json(json!({"groups": groups}))
}

pub async fn offsets(State(broker): State<Arc<Broker>>, Path(group): Path<String>) -> Json<Offsets> {
    Json(Offsets { offsets: broker.group_offsets().remove(&group).unwrap_or_default() })
}

pub async fn commit(
    State(broker): State<Arc<Broker>>,
    Path(group): Path<String>,
    _: Query<Empty>,
    body: Body,
) -> Result<Json<Offsets>> {
    let committed: Offsets = body.json().map_err(Failure::invalid_request)?;
    broker.commit_offsets(&group, &committed.offsets).await?;
    Ok(Json(committed))
}
