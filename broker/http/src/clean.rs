//! `POST /topics/{t}/clean`.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use serde_json::{Value, json};
use weir_core::settings::PolicySpec;
use weir_core::{Broker, CleanReport, Error, PolicyChoice};

use crate::error::{Failure, Result};
use crate::request::{Body, Empty, Path, Query};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CleanBody {
    #[serde(default)]
    dry_run: bool,
    #[serde(default)]
    policy: Value,
}

pub async fn clean(
    State(broker): State<Arc<Broker>>,
    Path(topic): Path<String>,
    _: Query<Empty>,
    body: Body,
) -> Result<Json<Value>> {
    let CleanBody { dry_run, policy } = body.json().map_err(Failure::invalid_request)?;
    let invalid = |cause: &str| Error::InvalidPolicy(cause.into());
    let choice = match policy {
        Value::Null => PolicyChoice::Current,
        _ if !dry_run => {
            return Err(invalid("policy is only for a dry run; to clean by it, set the topic's weir.policy").into());
        }
        Value::String(name) => PolicyChoice::Named(name),
        Value::Object(table) => PolicyChoice::Given(PolicySpec::from_request(&table).map_err(Error::InvalidPolicy)?),
        _ => return Err(invalid("policy must be a name or a table").into()),
    };
    let CleanReport { totals, samples, warnings } =
        if dry_run { broker.preview(&topic, choice).await? } else { broker.clean(&topic).await? };

    let mut reply = json!(totals);
    reply["samples"] = (samples.into_iter())
        .map(|(partition, removal)| json!({"partition": partition, "offset": removal.offset, "reason": removal.reason}))
        .collect();
    reply["warnings"] =
        warnings.into_iter().map(|(partition, message)| json!({"partition": partition, "message": message})).collect();
    Ok(Json(reply))
}
