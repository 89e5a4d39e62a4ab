//! Routes that manage topics and look at their partitions.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use serde_json::{Value, json};
use weir_core::access::Need;
use weir_core::{Broker, CleanerState, CleanerStatus, Error, NODE_ID, SegmentState, Topic, TopicChange, quoted};
use weir_log::{Size, Timestamp};

use crate::error::Result;
use crate::request::{Body, By, Empty, Path, Query, TopicPartition};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TopicBody {
    partitions: Option<i64>,
    replication_factor: Option<i64>,
    config: Option<BTreeMap<String, Value>>,
}

fn change(body: &Body) -> Result<TopicChange> {
    let TopicBody { partitions, replication_factor, config } = body.json().map_err(Error::InvalidConfig)?;
    let as_text = |(name, value): (String, Value)| match value {
        Value::Null => (name, None),
        Value::String(text) => (name, Some(text)),
        other => (name, Some(other.to_string())),
    };
    let config = config.into_iter().flatten().map(as_text).collect();
    Ok(TopicChange { partitions, replication_factor, config, resets_others: false })
}

async fn description(broker: &Broker, topic: &Topic) -> Value {
    let (settings, mut states) = (topic.settings(), Vec::new());
    for (index, slot) in topic.slots().into_iter().enumerate() {
        let partition = match slot {
            Ok(partition) => partition,
            Err(offline) => {
                let cleaner = CleanerStatus { state: CleanerState::Blocked, cause: Some(offline.to_string()) };
                states.push(json!({"partition": index, "leader": null, "replicas": [NODE_ID], "isr": [],
                    "log_start_offset": null, "high_watermark": null, "records": null, "bytes": null,
                    "cleaner": cleaner, "progress": null, "offline": cleaner.cause}));
                continue;
            }
        };
        let segments = partition.segments(&settings).await;
        states.push(json!({
            "partition": partition.index(),
            "leader": NODE_ID,
            "replicas": [NODE_ID],
            "isr": [NODE_ID],
            "log_start_offset": partition.start_offset(),
            "high_watermark": partition.high_watermark(),
            "records": segments.iter().map(|state| state.segment.records).sum::<u64>(),
            "bytes": segments.iter().map(|state| state.segment.size).sum::<Size>(),
            "cleaner": broker.cleaner_status(topic, &partition),
            "progress": partition.progress(),
            "offline": null,
        }));
    }
    json!({
        "name": topic.name(),
        "partitions": states.len(),
        "replication_factor": 1,
        "config": settings.own.to_text(),
        "effective_config": settings.effective.to_text(),
        "partition_states": states,
        "warnings": topic.warnings(),
    })
}

pub async fn list(State(broker): State<Arc<Broker>>, caller: By) -> Json<Value> {
    let mut topics = Vec::new();
    for topic in broker.topics().into_iter().filter(|topic| caller.may(Need::Describe(topic.name()))) {
        topics.push(description(&broker, &topic).await);
    }
    Json(json!({"topics": topics}))
}

pub async fn describe(State(broker): State<Arc<Broker>>, Path(name): Path<String>) -> Result<Json<Value>> {
    Ok(Json(description(&broker, &*broker.topic(&name)?).await))
}

pub async fn create(
    State(broker): State<Arc<Broker>>,
    caller: By,
    Path(name): Path<String>,
    _: Query<Empty>,
    body: Body,
) -> Result<Json<Value>> {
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
    body: Body,
) -> Result<Json<Value>> {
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
) -> Result<Json<Value>> {
    caller.audit(format_args!("delete topic {}", quoted(&name)));
    broker.delete_topic(broker.topic(&name)?).await?;
    Ok(Json(json!({"name": name, "deleted": true})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TimeQuery {
    timestamp: Timestamp,
}

pub async fn offset_for_time(at: TopicPartition, Query(query): Query<TimeQuery>) -> Result<Json<Value>> {
    let found = at.topic.first_since(at.partition, query.timestamp).await?;
    Ok(Json(json!({"offset": found.map(|found| found.offset)})))
}

pub async fn segments(at: TopicPartition) -> Json<Value> {
    let describe = |SegmentState { segment, past_retention }| {
        json!({
            "base_offset": segment.base_offset,
            "next_offset": segment.next_offset,
            "bytes": segment.size,
            "records": segment.records,
            "max_timestamp": segment.max_timestamp,
            "closed_at": segment.closed_at,
            "past_retention": past_retention,
            "active": segment.closed_at.is_none(),
        })
    };
    let segments: Vec<Value> = at.partition.segments(&at.topic.settings()).await.into_iter().map(describe).collect();
    Json(json!({"segments": segments}))
}
