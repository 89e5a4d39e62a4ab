//! Routes for holds and erasures.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_broker::{Broker, Hold, Receipt, quoted};

use crate::error::{Failure, Result};
use crate::request::{Body, By, Path};

type Shared = State<Arc<Broker>>;

#[derive(Serialize, JsonSchema)]
pub struct Holds {
    holds: Vec<Hold>,
}

#[derive(Serialize, JsonSchema)]
pub struct Erasures {
    erasures: Vec<Receipt>,
}

pub async fn holds(State(broker): Shared, Path(topic): Path<String>) -> Result<Json<Holds>> {
    Ok(Json(Holds { holds: broker.cleaning().holds.list(&topic).await? }))
}

pub async fn hold(
    State(broker): Shared,
    caller: By,
    Path((topic, subject)): Path<(String, String)>,
) -> Result<Json<Hold>> {
    caller.audit(format_args!("hold {} in topic {}", quoted(&subject), quoted(&topic)));
    Ok(Json(broker.cleaning().holds.place(&topic, &subject).await?))
}

pub async fn release(
    State(broker): Shared,
    caller: By,
    Path((topic, subject)): Path<(String, String)>,
) -> Result<Json<Hold>> {
    caller.audit(format_args!("release {} in topic {}", quoted(&subject), quoted(&topic)));
    Ok(Json(broker.cleaning().holds.release(&topic, &subject).await?))
}

pub async fn erasures(State(broker): Shared, Path(topic): Path<String>) -> Result<Json<Erasures>> {
    Ok(Json(Erasures { erasures: broker.cleaning().erasures.list(&topic).await? }))
}

pub async fn erasure(State(broker): Shared, Path((topic, id)): Path<(String, String)>) -> Result<Json<Receipt>> {
    Ok(Json(broker.cleaning().erasures.get(&topic, &id).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ErasureBody {
    pub subject: Subject,
}

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Subject(#[schemars(extend("type" = ["string", "integer"]))] Value);

impl Subject {
    pub fn into_text(self) -> Result<String> {
        match self.0 {
            Value::String(text) => Ok(text),
            Value::Number(number) if !number.is_f64() => Ok(number.to_string()),
            _ => Err(Failure::invalid_request("subject must be a string or a whole number")),
        }
    }
}

pub async fn erase(
    State(broker): Shared,
    caller: By,
    Path(topic): Path<String>,
    body: Body<ErasureBody>,
) -> Result<Json<Receipt>> {
    let subject = body.json().map_err(Failure::invalid_request)?.subject.into_text()?;
    // A subject who is to be forgotten must not live on in the log.
    caller.audit(format_args!("erase a subject in topic {}", quoted(&topic)));
    Ok(Json(broker.cleaning().erasures.order(&topic, &subject).await?))
}
