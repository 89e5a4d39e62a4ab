//! Routes about the brokers of a cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_broker::cluster::{ClusterStatus, Move};
use weir_broker::{Broker, NodeId};

use crate::error::{Failure, Result};
use crate::request::{Body, By};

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

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteOff {
    /// A broker that is down, and whose disks are wiped or gone.
    broker: NodeId,
}

pub async fn status(State(broker): State<Arc<Broker>>) -> Json<ClusterStatus> {
    Json(broker.cluster().status())
}

pub async fn reassign(State(broker): State<Arc<Broker>>, caller: By, body: Body<ReassignBody>) -> Result<Json<Moves>> {
    let ReassignBody { drain, dry_run } = body.json().map_err(Failure::invalid_request)?;
    if !dry_run {
        caller.audit(format_args!(
            "reassign replicas, draining brokers {:?}",
            Vec::from_iter(drain.iter().map(|it| it.0))
        ));
    }
    Ok(Json(Moves { moves: broker.cluster().reassign(drain, dry_run).await? }))
}

pub async fn write_off(State(broker): State<Arc<Broker>>, caller: By, body: Body<WriteOff>) -> Result<Json<WriteOff>> {
    let request = body.json().map_err(Failure::invalid_request)?;
    caller.audit(format_args!("write off broker {}", request.broker));
    broker.cluster().write_off(request.broker).await?;
    Ok(Json(request))
}
