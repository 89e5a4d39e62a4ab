//! Routes that manage topics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_broker::access::Need;
use weir_broker::{
    Broker, CleanerState, CleanerStatus, Error, ErrorKind, Figures, NodeId, Placement, Progress, Topic, TopicChange,
    UndoStatus, quoted,
};
use weir_log::{Offset, Size};

use crate::error::Result;
use crate::reply::{Deleted, deleted};
use crate::request::{Body, By, Path};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TopicBody {
    partitions: Option<i64>,
    replication_factor: Option<i64>,
    /// Settings, as numbers or strings. They merge, and null resets one.
    config: Option<BTreeMap<String, Value>>,
    /// The topic's `config` as it was read. If that has changed, the request is refused.
    if_config: Option<BTreeMap<String, String>>,
    /// The revision that the topic's policy has to be at, once the change is made.
    if_policy_revision: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub struct Topics {
    topics: Vec<Description>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Topic")]
pub struct Description {
    name: String,
    partitions: usize,
    replication_factor: u32,
    /// What the topic itself sets.
    config: BTreeMap<String, String>,
    /// For each setting that a `[topics."PATTERN"]` section gives it, that pattern.
    patterns: BTreeMap<String, String>,
    /// What the configuration file sets for it, and no request can change. Null if the file has no section for it.
    set_by_file: Option<BTreeSet<String>>,
    /// Every setting, in bytes and milliseconds.
    effective_config: BTreeMap<String, String>,
    policy_revision: Option<u64>,
    partition_states: Vec<PartitionState>,
    /// Set while a change to its policy or its cleaning settings can be undone.
    undo: Option<UndoStatus>,
    warnings: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct PartitionState {
    partition: u32,
    leader: Option<NodeId>,
    replicas: Vec<NodeId>,
    isr: Vec<NodeId>,
    log_start_offset: Option<Offset>,
    high_watermark: Option<Offset>,
    /// Where the first open transaction starts, or else the high watermark.
    last_stable_offset: Option<Offset>,
    /// An exact count, whatever the gaps.
    records: Option<u64>,
    bytes: Option<Size>,
    /// How many records the last pass left because the policy failed on them.
    unjudged: Option<u64>,
    cleaner: CleanerStatus,
    progress: Option<Progress>,
    /// Why it is not served, in which case its figures are null.
    offline: Option<String>,
}

fn change(body: &Body<TopicBody>) -> Result<TopicChange> {
    let TopicBody { partitions, replication_factor, config, if_config, if_policy_revision } =
        body.json().map_err(|cause| Error::new(ErrorKind::InvalidConfig, cause))?;
    let config = settings_as_text(config.unwrap_or_default());
    Ok(TopicChange {
        partitions,
        replication_factor,
        config,
        resets_others: false,
        expected_config: if_config,
        expected_policy_revision: if_policy_revision,
    })
}

pub fn settings_as_text(config: BTreeMap<String, Value>) -> BTreeMap<String, Option<String>> {
    let as_text = |(name, value): (String, Value)| match value {
        Value::Null => (name, None),
        Value::String(text) => (name, Some(text)),
        other => (name, Some(other.to_string())),
    };
    config.into_iter().map(as_text).collect()
}

impl PartitionState {
    fn of(partition: u32, placement: Placement, figures: weir_broker::Result<Figures>) -> Self {
        let (offline, figures) = (figures.as_ref().err().map(Error::to_string), figures.ok());
        let blocked = || CleanerStatus { state: CleanerState::Blocked, cause: offline.clone() };
        Self {
            partition,
            leader: placement.leading(),
            replicas: placement.holders(),
            isr: placement.in_sync.into_iter().collect(),
            log_start_offset: figures.as_ref().map(|it| it.start_offset),
            high_watermark: figures.as_ref().map(|it| it.high_watermark),
            last_stable_offset: figures.as_ref().map(|it| it.stable_offset),
            records: figures.as_ref().map(|it| it.records),
            bytes: figures.as_ref().map(|it| it.size),
            unjudged: figures.as_ref().map(|it| it.unjudged),
            progress: figures.as_ref().and_then(|it| it.progress),
            cleaner: figures.map_or_else(blocked, |it| it.cleaner),
            offline,
        }
    }
}

impl Description {
    fn of(topic: &Topic, set_by_file: Option<BTreeSet<String>>, figures: Vec<weir_broker::Result<Figures>>) -> Self {
        let (settings, state) =
            (topic.settings(), |(index, figures)| PartitionState::of(index, topic.placement(index), figures));
        Self {
            name: topic.name().into(),
            partitions: figures.len(),
            replication_factor: topic.replication_factor(),
            config: settings.own.to_text(),
            patterns: settings.patterns.clone(),
            set_by_file,
            policy_revision: topic.rules().policy_revision,
            undo: UndoStatus::of(&topic.rules(), &figures),
            effective_config: settings.effective.to_text(),
            partition_states: (0..).zip(figures).map(state).collect(),
            warnings: topic.warnings(),
        }
    }
}

/// Says what the file sets for a topic. It copies the catalog once, however many topics are asked about.
fn set_by_file(broker: &Broker) -> impl Fn(&Topic) -> Option<BTreeSet<String>> {
    let records = broker.topics().catalog().topics;
    move |topic| records.get(topic.name())?.set_by_file.clone()
}

async fn description(broker: &Arc<Broker>, topic: &Arc<Topic>) -> Description {
    let figures = broker.cleaning().monitor.figures_of(topic).await;
    Description::of(topic, set_by_file(broker)(topic), figures)
}

pub async fn list(State(broker): State<Arc<Broker>>, caller: By) -> Json<Topics> {
    let topics =
        Vec::from_iter(broker.topics().list().into_iter().filter(|topic| caller.may(Need::Describe(topic.name()))));
    let set_by_file = set_by_file(&broker);
    let described = topics
        .iter()
        .zip(broker.cleaning().monitor.figures(&topics).await)
        .map(|(topic, figures)| Description::of(topic, set_by_file(topic), figures));
    Json(Topics { topics: described.collect() })
}

pub async fn describe(State(broker): State<Arc<Broker>>, Path(name): Path<String>) -> Result<Json<Description>> {
    Ok(Json(description(&broker, &broker.topics().get(&name)?).await))
}

pub async fn create(
    State(broker): State<Arc<Broker>>,
    caller: By,
    Path(name): Path<String>,
    body: Body<TopicBody>,
) -> Result<Json<Description>> {
    let change = change(&body)?;
    caller.audit(format_args!("create topic {} with {change}", quoted(&name)));
    let topic = broker.admin().create(&name, change).await?;
    Ok(Json(description(&broker, &topic).await))
}

pub async fn alter(
    State(broker): State<Arc<Broker>>,
    caller: By,
    Path(name): Path<String>,
    body: Body<TopicBody>,
) -> Result<Json<Description>> {
    let change = change(&body)?;
    caller.audit(format_args!("alter topic {} with {change}", quoted(&name)));
    let topic = broker.admin().alter(&name, change).await?;
    Ok(Json(description(&broker, &topic).await))
}

pub async fn delete(State(broker): State<Arc<Broker>>, caller: By, Path(name): Path<String>) -> Result<Json<Deleted>> {
    caller.audit(format_args!("delete topic {}", quoted(&name)));
    broker.admin().delete(broker.topics().get(&name)?).await?;
    Ok(deleted(name))
}
