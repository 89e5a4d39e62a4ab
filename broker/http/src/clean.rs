//! Routes about cleaning: doing it, what it has done, and why.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use serde_json::{Value, json};
use weir_core::settings::PolicySpec;
use weir_core::{Broker, CleanReport, Error, Explanation, PolicyChoice, RunReport, quoted};
use weir_log::Offset;

use crate::error::{Failure, Result};
use crate::request::{Body, By, Empty, Path, Query, TopicPartition};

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
    caller: By,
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
        Value::Object(table) => PolicyChoice::Given(PolicySpec::from_json(&table, None).map_err(Error::InvalidPolicy)?),
        _ => return Err(invalid("policy must be a name or a table").into()),
    };
    caller.audit(format_args!("{} topic {}", if dry_run { "preview cleaning" } else { "clean" }, quoted(&topic)));
    let report = if dry_run { broker.preview(&topic, choice).await? } else { broker.clean(&topic).await? };
    let mut reply = figures(&report);
    reply["warnings"] = report
        .warnings
        .iter()
        .map(|(partition, message)| json!({"partition": partition, "message": message}))
        .collect();
    Ok(Json(reply))
}

fn figures(report: &CleanReport) -> Value {
    let mut figures = json!(report.totals);
    figures["samples"] = (report.samples.iter())
        .map(|(partition, removal)| json!({"partition": partition, "offset": removal.offset, "reason": removal.reason}))
        .collect();
    figures
}

pub async fn runs(State(broker): State<Arc<Broker>>, Path(topic): Path<String>) -> Result<Json<Value>> {
    let describe = |RunReport { header, partitions, report }| {
        let parts = [json!(header), json!({"partitions": partitions}), figures(&report)];
        Value::from_iter(parts.iter().filter_map(Value::as_object).flatten().map(|(name, value)| (name, value.clone())))
    };
    Ok(Json(json!({"runs": Vec::from_iter(broker.runs(&topic).await?.into_iter().map(describe))})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExplainQuery {
    offset: Offset,
}

pub async fn explain(
    State(broker): State<Arc<Broker>>,
    at: TopicPartition,
    Query(query): Query<ExplainQuery>,
) -> Result<Json<Explanation>> {
    Ok(Json(broker.explain(&at.topic, &at.partition, query.offset).await?))
}
