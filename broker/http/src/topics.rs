//! Routes that manage topics.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_core::access::Need;
use weir_core::{
    Broker, CleanerState, CleanerStatus, Error, NODE_ID, Offline, Partition, Progress, Topic, TopicChange, quoted,
};
use weir_log::{Offset, Size};

use crate::error::Result;
use crate::reply::{Deleted, deleted};
use crate::request::{Body, By, Empty, Path, Query};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TopicBody {
    partitions: Option<i64>,
    replication_factor: Option<i64>,
    /// Settings, as numbers or strings. They merge, and null resets one.
    config: Option<BTreeMap<String, Value>>,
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
    replication_factor: usize,
    /// What the topic itself sets.
    config: BTreeMap<String, String>,
    /// Every setting, in bytes and milliseconds.
    effective_config: BTreeMap<String, String>,
    partition_states: Vec<PartitionState>,
    warnings: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct PartitionState {
    partition: usize,
    leader: Option<i32>,
    replicas: Vec<i32>,
    isr: Vec<i32>,
    log_start_offset: Option<Offset>,
    high_watermark: Option<Offset>,
    /// An exact count, whatever the gaps.
    records: Option<u64>,
    bytes: Option<Size>,
    cleaner: CleanerStatus,
    progress: Option<Progress>,
    /// Why it is not served, in which case its leader and figures are null.
    offline: Option<String>,
}

fn change(body: &Body<TopicBody>) -> Result<TopicChange> {
    let TopicBody { partitions, replication_factor, config } = body.json().map_err(Error::InvalidConfig)?;
    let as_text = |(name, value): (String, Value)| match value {
        Value::Null => (name, None),
        Value::String(text) => (name, Some(text)),
        other => (name, Some(other.to_string())),
    };
    let config = config.into_iter().flatten().map(as_text).collect();
    Ok(TopicChange { partitions, replication_factor, config, resets_others: false })
}

impl PartitionState {
    async fn of(broker: &Broker, topic: &Topic, index: usize, partition: &Arc<Partition>) -> Self {
        let segments = partition.segments(&topic.settings()).await;
        Self {
            partition: index,
            leader: Some(NODE_ID),
            replicas: vec![NODE_ID],
            isr: vec![NODE_ID],
            log_start_offset: Some(partition.start_offset()),
            high_watermark: Some(partition.high_watermark()),
            records: Some(segments.iter().map(|state| state.segment.records).sum()),
            bytes: Some(segments.iter().map(|state| state.segment.size).sum()),
            cleaner: broker.cleaner_status(topic, partition),
            progress: partition.progress(),
            offline: None,
        }
    }

    fn offline(index: usize, cause: &Offline) -> Self {
        Self {
            partition: index,
            leader: None,
            replicas: vec![NODE_ID],
            isr: Vec::new(),
            log_start_offset: None,
            high_watermark: None,
            records: None,
            bytes: None,
            cleaner: CleanerStatus { state: CleanerState::Blocked, cause: Some(cause.to_string()) },
            progress: None,
            offline: Some(cause.to_string()),
        }
    }
}

async fn description(broker: &Broker, topic: &Topic) -> Description {
    let (settings, mut states) = (topic.settings(), Vec::new());
    for (index, slot) in topic.slots().into_iter().enumerate() {
        states.push(match slot {
            Ok(partition) => PartitionState::of(broker, topic, index, &partition).await,
            Err(cause) => PartitionState::offline(index, &cause),
        });
    }
    Description {
        name: topic.name().into(),
        partitions: states.len(),
        replication_factor: 1,
        config: settings.own.to_text(),
        effective_config: settings.effective.to_text(),
        partition_states: states,
        warnings: topic.warnings(),
    }
}

pub async fn list(State(broker): State<Arc<Broker>>, caller: By) -> Json<Topics> {
    let mut topics = Vec::new();
    for topic in broker.topics().into_iter().filter(|topic| caller.may(Need::Describe(topic.name()))) {
        topics.push(description(&broker, &topic).await);
    }
    Json(Topics { topics })
}

pub async fn describe(State(broker): State<Arc<Broker>>, Path(name): Path<String>) -> Result<Json<Description>> {
    Ok(Json(description(&broker, &*broker.topic(&name)?).await))
}

pub async fn create(
    State(broker): State<Arc<Broker>>,
    caller: By,
    Path(name): Path<String>,
    _: Query<Empty>,
    body: Body<TopicBody>,
) -> Result<Json<Description>> {
    let change = change(&body)?;
    caller.audit(format_args!("create topic {} with {change}", quoted(&name)));
    let topic = broker.create_topic(&name, change).await?;
    Ok(Json(description(&broker, &topic).await))
}

pub async fn alter(
    State(broker): State<Arc<Broker>>,
    caller: By,
    Path(name): Path<String>,
    _: Query<Empty>,
    body: Body<TopicBody>,
) -> Result<Json<Description>> {
    let change = change(&body)?;
    caller.audit(format_args!("alter topic {} with {change}", quoted(&name)));
    let topic = broker.alter_topic(&name, change).await?;
    Ok(Json(description(&broker, &topic).await))
}

pub async fn delete(
    State(broker): State<Arc<Broker>>,
    caller: By,
    Path(name): Path<String>,
    _: Query<Empty>,
) -> Result<Json<Deleted>> {
    caller.audit(format_args!("delete topic {}", quoted(&name)));
    broker.delete_topic(broker.topic(&name)?).await?;
    Ok(deleted(name))
}
