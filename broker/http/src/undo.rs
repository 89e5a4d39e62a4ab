//! Routes that take back a change of a topic's rules.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use weir_broker::access::Need;
use weir_broker::{Broker, UndoReport, UndoRights, quoted};

use crate::error::{Failure, Result};
use crate::reply::{Deleted, deleted};
use crate::request::{Body, By, Empty, Path, Query};

type Shared = State<Arc<Broker>>;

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
    _: Query<Empty>,
    body: Body<Empty>,
) -> Result<Json<UndoReport>> {
    body.json().map_err(Failure::invalid_request)?;
    caller.audit(format_args!("undo the last change of topic {}", quoted(&topic)));
    Ok(Json(broker.cleaning().undo.undo(&topic, caller.name(), rights_of(&caller)).await?))
}

pub async fn discard(
    State(broker): Shared,
    caller: By,
    Path(topic): Path<String>,
    _: Query<Empty>,
) -> Result<Json<Deleted>> {
    caller.audit(format_args!("discard the undo of topic {}", quoted(&topic)));
    broker.cleaning().undo.discard(&topic).await?;
    Ok(deleted(topic))
}
