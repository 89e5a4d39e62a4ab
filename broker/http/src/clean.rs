//! Routes about cleaning: doing it, what it has done, and why.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_broker::settings::PolicySpec;
use weir_broker::{
    Broker, CleanReport, Explanation, PolicyChoice, Proposal, Reason, Removed, RunHeader, RunReport, UndoStatus,
    blocking, quoted,
};
use weir_log::{Offset, Size};

use crate::error::{Failure, Result};
use crate::policies::Table;
use crate::request::{Body, By, Path, Query, TopicPartition};
use crate::topics::settings_as_text;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CleanBody {
    /// Change nothing, and say what would go.
    #[serde(default)]
    dry_run: bool,
    /// For a dry run, another policy's name or table.
    #[serde(default)]
    policy: Value,
    /// For a dry run, settings to try. They merge, and null resets one.
    #[serde(default)]
    config: BTreeMap<String, Value>,
    /// A dry run's. If the policy, settings or holds have changed since, the request is refused.
    basis: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Report {
    #[serde(flatten)]
    figures: Figures,
    /// How many keys the records have, if keys compete.
    keys: Option<u64>,
    /// How many of those are in several partitions.
    split_keys: Option<u64>,
    warnings: Vec<Warning>,
    /// Stands for the policy, settings and holds that it went by.
    basis: String,
    /// The revision of the topic's policy, unless a dry run was given another.
    policy_revision: Option<u64>,
    /// For a dry run, whether the background cleaner would wait for approval before it went by these rules.
    needs_approval: bool,
    /// Set while what has been removed can be brought back.
    undo: Option<UndoStatus>,
}

#[derive(Serialize, JsonSchema)]
struct Warning {
    partition: u32,
    /// It is about all partitions together, and `partition` is 0.
    whole_topic: bool,
    message: String,
}

#[derive(Serialize, JsonSchema)]
struct Figures {
    records_before: u64,
    records_after: u64,
    bytes_before: Size,
    bytes_after: Size,
    removed: Removed,
    /// Dead records that stay for their `keep_until`, or a hold.
    held: u64,
    /// Dead records that stay so that what they hide does not come back.
    pinned: u64,
    /// Records that the policy failed on.
    unjudged: u64,
    /// The first few removals of each reason.
    samples: Vec<Sample>,
}

#[derive(Serialize, JsonSchema)]
struct Sample {
    partition: u32,
    offset: Offset,
    reason: Reason,
}

#[derive(Serialize, JsonSchema)]
pub struct Runs {
    /// Newest first.
    runs: Vec<Run>,
}

#[derive(Serialize, JsonSchema)]
struct Run {
    #[serde(flatten)]
    header: RunHeader,
    partitions: Vec<u32>,
    #[serde(flatten)]
    figures: Figures,
}

pub async fn clean(
    State(broker): State<Arc<Broker>>,
    caller: By,
    Path(topic): Path<String>,
    body: Body<CleanBody>,
) -> Result<Json<Report>> {
    let CleanBody { dry_run, policy, config, basis } = body.json().map_err(Failure::invalid_request)?;
    if dry_run && basis.is_some() {
        return Err(Failure::invalid_request("basis is for the pass that follows a dry run; leave it out of this one"));
    }
    if !dry_run && !config.is_empty() {
        return Err(Failure::invalid_request("config is only for a dry run; to clean by it, alter the topic"));
    }
    let invalid = |cause: &str| Failure::invalid_policy(cause);
    let choice = match policy {
        Value::Null => PolicyChoice::Current,
        _ if !dry_run => {
            return Err(invalid("policy is only for a dry run; to clean by it, set the topic's weir.policy"));
        }
        Value::String(name) => PolicyChoice::Named(name),
        Value::Object(table) => {
            PolicyChoice::Given(PolicySpec::from_json(&table, None).map_err(Failure::invalid_policy)?)
        }
        _ => return Err(invalid("policy must be a name or a table")),
    };
    caller.audit(format_args!("{} topic {}", if dry_run { "preview cleaning" } else { "clean" }, quoted(&topic)));
    let report = if dry_run {
        broker
            .cleaning()
            .requests
            .preview(&topic, Proposal { policy: choice, config: settings_as_text(config) })
            .await?
    } else {
        broker.cleaning().requests.clean(&topic, basis.as_deref()).await?
    };
    let figures = figures(&report);
    let CleanReport { totals, split_keys, topic_warnings, warnings, basis, policy_revision, needs_approval, .. } =
        report;
    let of_partitions =
        warnings.into_iter().map(|(partition, message)| Warning { partition, whole_topic: false, message });
    let of_topic = topic_warnings.into_iter().map(|message| Warning { partition: 0, whole_topic: true, message });
    let warnings = of_partitions.chain(of_topic).collect();
    let undo = broker.cleaning().monitor.undo_status(&broker.topics().get(&topic)?).await;
    Ok(Json(Report { figures, keys: totals.keys, split_keys, warnings, basis, policy_revision, needs_approval, undo }))
}

fn figures(CleanReport { totals, samples, .. }: &CleanReport) -> Figures {
    let samples = samples.iter().map(|&(partition, it)| Sample { partition, offset: it.offset, reason: it.reason });
    Figures {
        records_before: totals.records_before,
        records_after: totals.records_after,
        bytes_before: totals.bytes_before,
        bytes_after: totals.bytes_after,
        removed: totals.removed,
        held: totals.held,
        pinned: totals.pinned,
        unjudged: totals.unjudged,
        samples: samples.collect(),
    }
}

pub async fn runs(State(broker): State<Arc<Broker>>, Path(topic): Path<String>) -> Result<Json<Runs>> {
    let describe = |RunReport { header, partitions, report }| Run { header, partitions, figures: figures(&report) };
    Ok(Json(Runs { runs: broker.cleaning().explainer.runs(&topic).await?.into_iter().map(describe).collect() }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExplainQuery {
    offset: Offset,
}

pub async fn explain(
    State(broker): State<Arc<Broker>>,
    at: TopicPartition,
    Query(query): Query<ExplainQuery>,
) -> Result<Json<Explanation>> {
    Ok(Json(broker.cleaning().explainer.explain(&at.topic, &at.partition, query.offset).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FactsBody {
    policy: Table,
    /// Up to ten records are judged, from this offset on.
    offset: Offset,
}

#[derive(Serialize, JsonSchema)]
pub struct JudgedRecords {
    records: Vec<weir_broker::Sample>,
}

pub async fn facts(
    State(broker): State<Arc<Broker>>,
    caller: By,
    at: TopicPartition,
    body: Body<FactsBody>,
) -> Result<Json<JudgedRecords>> {
    caller.audit(format_args!("try a policy on records of topic {}", quoted(at.topic.name())));
    let FactsBody { policy, offset } = body.json().map_err(Failure::invalid_request)?;
    let spec = blocking(move || PolicySpec::from_json(&policy.0, None)).await.map_err(Failure::invalid_policy)?;
    Ok(Json(JudgedRecords { records: broker.cleaning().sampler.judge(at.topic, at.partition, spec, offset).await? }))
}
