//! Routes that take back a change of a topic's rules.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_broker::access::Need;
use weir_broker::{Broker, UndoReport, UndoRights, quoted};

use crate::error::{Failure, Result};
use crate::reply::{Deleted, deleted};
use crate::request::{Body, By, Path, Query};

type Shared = State<Arc<Broker>>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Condition {
    /// A preview's. If the topic's rules have changed again since, the request is refused.
    basis: Option<String>,
}

fn rights_of(caller: &By) -> UndoRights {
    if caller.may(Need::Broker) { UndoRights::Broker } else { UndoRights::Topic }
}

pub async fn preview(State(broker): Shared, caller: By, Path(topic): Path<String>) -> Result<Json<UndoReport>> {
    Ok(Json(broker.cleaning().undo.preview(&topic, rights_of(&caller)).await?))
}

pub async fn undo(
    State(broker): Shared,
    caller: By,
    Path(topic): Path<String>,
    body: Body<Condition>,
) -> Result<Json<UndoReport>> {
    let Condition { basis } = body.json().map_err(Failure::invalid_request)?;
    caller.audit(format_args!("undo the last change of topic {}", quoted(&topic)));
    Ok(Json(broker.cleaning().undo.undo(&topic, caller.name(), rights_of(&caller), basis.as_deref()).await?))
}

pub async fn discard(
    State(broker): Shared,
    caller: By,
    Path(topic): Path<String>,
    Query(Condition { basis }): Query<Condition>,
) -> Result<Json<Deleted>> {
    caller.audit(format_args!("discard the undo of topic {}", quoted(&topic)));
    broker.cleaning().undo.discard(&topic, basis.as_deref()).await?;
    Ok(deleted(topic))
}
