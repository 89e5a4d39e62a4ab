//! Routes that look into one partition's log.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_broker::{Broker, Fates, SegmentState};
use weir_log::{Offset, Size, Timestamp};

use crate::error::Result;
use crate::request::{Query, TopicPartition};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TimeQuery {
    timestamp: Timestamp,
}

#[derive(Serialize, JsonSchema)]
pub struct FoundOffset {
    /// That of the first record that is stamped so late, if there is one.
    offset: Option<Offset>,
}

pub async fn offset_for_time(at: TopicPartition, Query(query): Query<TimeQuery>) -> Result<Json<FoundOffset>> {
    let found = at.topic.first_since(at.partition, query.timestamp).await?;
    Ok(Json(FoundOffset { offset: found.map(|found| found.offset) }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SegmentsQuery {
    /// Count each segment's records by fate, which takes about as long as a dry run.
    #[serde(default)]
    fates: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Segments {
    segments: Vec<Segment>,
}

#[derive(Serialize, JsonSchema)]
struct Segment {
    base_offset: Offset,
    next_offset: Offset,
    bytes: Size,
    records: u64,
    max_timestamp: Option<Timestamp>,
    closed_at: Option<Timestamp>,
    /// Whether `retention.ms` or `retention.bytes` would delete it.
    past_retention: bool,
    active: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    fates: Option<Fates>,
}

pub async fn segments(
    State(broker): State<Arc<Broker>>,
    TopicPartition { topic, partition }: TopicPartition,
    Query(query): Query<SegmentsQuery>,
) -> Result<Json<Segments>> {
    let states = if query.fates {
        broker.cleaning().explainer.census(&topic, &partition).await?
    } else {
        partition.segments(topic.settings().cleaner.retention).await
    };
    let describe = |SegmentState { segment, past_retention, fates }| Segment {
        base_offset: segment.base_offset,
        next_offset: segment.next_offset,
        bytes: segment.size,
        records: segment.records,
        max_timestamp: segment.max_timestamp,
        closed_at: segment.closed_at,
        past_retention,
        active: segment.closed_at.is_none(),
        fates,
    };
    Ok(Json(Segments { segments: states.into_iter().map(describe).collect() }))
}
