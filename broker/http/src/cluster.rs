//! Routes about the brokers of a cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::cluster::{ClusterStatus, Move};
use weir_core::{Broker, NodeId};

use crate::error::{Failure, Result};
use crate::request::{Body, By, Empty, Query};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReassignBody {
    /// The brokers that are to have no replicas, in place of any that were named before.
    #[serde(default)]
    drain: BTreeSet<NodeId>,
    /// Change nothing, and say what would move.
    #[serde(default)]
    dry_run: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Moves {
    moves: Vec<Move>,
}

pub async fn status(State(broker): State<Arc<Broker>>) -> Json<ClusterStatus> {
    Json(broker.cluster_status())
}

pub async fn reassign(
    State(broker): State<Arc<Broker>>,
    caller: By,
    _: Query<Empty>,
    body: Body<ReassignBody>,
) -> Result<Json<Moves>> {
    let ReassignBody { drain, dry_run } = body.json().map_err(Failure::invalid_request)?;
    if !dry_run {
        caller.audit(format_args!(
            "reassign replicas, draining brokers {:?}",
            Vec::from_iter(drain.iter().map(|it| it.0))
        ));
    }
    Ok(Json(Moves { moves: broker.reassign(drain, dry_run).await? }))
}
