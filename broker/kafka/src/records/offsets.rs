//! Offsets by time and by leader epoch, and moving a log's start.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use kafka_protocol::messages::{
    DeleteRecordsRequest, DeleteRecordsResponse, ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest,
    OffsetForLeaderEpochResponse,
};
use weir_broker::Isolation;
use weir_broker::access::Right;
use weir_log::{LeaderEpoch, Offset, Stamp, Timestamp};

use super::isolation_of;
use crate::call::{Call, NONE, Place};
use crate::fault::{Fault, Outcome, Result};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const LARGEST_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;

pub async fn list(call: &Call, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let mut response = ListOffsetsResponse::default();
    for topic in request.topics {
        let mut partitions = Vec::new();
        for asked in &topic.partitions {
            let found = find(call, &topic.name, asked, isolation_of(request.isolation_level)).await;
            let answer = ListOffsetsPartitionResponse::default().with_partition_index(asked.partition_index);
            partitions.push(match found {
                Ok(Some((Stamp { offset, timestamp }, epoch))) => {
                    let epoch = if call.version() >= 4 { epoch.0 } else { NONE.into() };
                    answer.with_offset(offset.0).with_timestamp(timestamp.0).with_leader_epoch(epoch)
                }
                _ => answer.with_error_code(found.code()),
            });
        }
        response.topics.push(ListOffsetsTopicResponse::default().with_name(topic.name).with_partitions(partitions));
    }
    response
}

async fn find(
    call: &Call,
    topic: &str,
    asked: &ListOffsetsPartition,
    isolation: Isolation,
) -> Result<Option<(Stamp, LeaderEpoch)>> {
    let Place { topic, partition } =
        call.place(topic, asked.partition_index, Right::Read)?.in_epoch(asked.current_leader_epoch)?;
    let timeless = |offset: Offset| Some(Stamp { offset, timestamp: Timestamp::NONE });
    let end = partition.end_for(isolation);
    let found = match asked.timestamp {
        LATEST => timeless(end),
        EARLIEST | EARLIEST_LOCAL => timeless(partition.start_offset()),
        LARGEST_TIMESTAMP => topic.newest(partition.clone()).await?,
        LATEST_TIERED => None,
        time @ 0.. => topic.first_since(partition.clone(), Timestamp(time)).await?,
        other => return Err(Fault::new(ResponseError::UnsupportedVersion, format!("{other} is not a time"))),
    };
    // As in Kafka, a record that the client could not read yet is not found.
    let is_readable = |found: &Stamp| {
        isolation == Isolation::ReadUncommitted || found.offset < end || found.timestamp == Timestamp::NONE
    };
    Ok(found.filter(is_readable).map(|found| (found, partition.epoch_at(found.offset))))
}

pub async fn for_leader_epoch(call: &Call, request: OffsetForLeaderEpochRequest) -> OffsetForLeaderEpochResponse {
    let mut response = OffsetForLeaderEpochResponse::default();
    for topic in request.topics {
        let mut partitions = Vec::new();
        for asked in &topic.partitions {
            let place = call
                .place(&topic.topic, asked.partition, Right::Read)
                .and_then(|it| it.in_epoch(asked.current_leader_epoch));
            let mut answer = EpochEndOffset::default().with_partition(asked.partition).with_error_code(place.code());
            if let Ok(Place { partition, .. }) = place
                && let Some((epoch, end)) = partition.end_of_epoch(LeaderEpoch(asked.leader_epoch)).await
            {
                answer = answer.with_leader_epoch(epoch.0).with_end_offset(end.0);
            }
            partitions.push(answer);
        }
        response.topics.push(OffsetForLeaderTopicResult::default().with_topic(topic.topic).with_partitions(partitions));
    }
    response
}

pub async fn delete_before(call: &Call, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let mut response = DeleteRecordsResponse::default();
    for topic in request.topics {
        let mut partitions = Vec::new();
        for asked in &topic.partitions {
            let start = trim(call, &topic.name, asked.partition_index, asked.offset).await;
            let answer = DeleteRecordsPartitionResult::default().with_partition_index(asked.partition_index);
            partitions
                .push(answer.with_error_code(start.code()).with_low_watermark(start.map_or(NONE.into(), |it| it.0)));
        }
        response.topics.push(DeleteRecordsTopicResult::default().with_name(topic.name).with_partitions(partitions));
    }
    response
}

async fn trim(call: &Call, topic: &str, index: i32, offset: i64) -> Result<Offset> {
    let Place { topic, partition } = call.place(topic, index, Right::Admin)?;
    let offset = if offset == LATEST { partition.high_watermark() } else { Offset(offset) };
    call.caller.audit(format_args!("delete the records of {}-{index} below offset {offset}", topic.name()));
    let start = call.broker().cleaning().requests.trim(&topic, &partition, offset).await;
    // The response has no room for a reason.
    let name = partition.path().file_name().unwrap_or_default().display();
    match &start {
        Ok(start) if *start < offset => {
            tracing::warn!(
                "{name} starts at {start} for now; `weir explain` says why, and all below {offset} goes once it may"
            )
        }
        Ok(_) => {}
        Err(error) => tracing::warn!("refused DeleteRecords for {name}: {error}"),
    }
    Ok(start?)
}
