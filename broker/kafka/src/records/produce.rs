//! Produce, in two steps: the append, and the commit that several requests may share.

use std::sync::Arc;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::PartitionProduceData;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use weir_broker::access::Right;
use weir_broker::{ErrorKind, TopicError};
use weir_log::{Appended, Timestamp};

use super::admission::Admission;
use super::check_has_no_zstd;
use crate::call::{Call, NONE, Place};
use crate::fault::{Fault, Outcome, Result};
use crate::wire::{Frame, Hangup, Header, text};

const FIRST_WITH_ZSTD: i16 = 7;

/// A batch's partition, and what came of appending it there.
type Attempt = (Place, weir_broker::Result<Appended>);

/// A topic's part of the response, and what became of the batch for each of its partitions.
type TopicPart = (TopicProduceResponse, Vec<(i32, Result<Attempt>)>);

/// A request whose batches have been appended, and may not be committed yet.
pub struct Written {
    header: Header,
    acks: i16,
    topics: Vec<TopicPart>,
}

impl Written {
    /// This blocks on the disk.
    pub fn append(call: Call, request: ProduceRequest, admission: &Admission) -> Self {
        Self { acks: request.acks, topics: append_all(&call, request, admission), header: call.header }
    }

    /// Syncs requests on this thread, if one sync does for all. A failure shows when they are answered.
    pub fn flush_if_one_partition<'a>(requests: impl Iterator<Item = &'a Self> + Clone) {
        let parts = requests.flat_map(|request| &request.topics).flat_map(|(_, partitions)| partitions);
        let attempts = parts.filter_map(|(_, attempt)| attempt.as_ref().ok());
        let mut appends = attempts.filter_map(|(place, appended)| Some((place, appended.as_ref().ok()?)));
        if let Some((Place { partition, .. }, last)) = appends.clone().max_by_key(|(_, appended)| appended.offsets.end)
            && appends.all(|(other, _)| Arc::ptr_eq(&other.partition, partition))
        {
            let _ = partition.flush(last.offsets.end);
        }
    }

    /// Commits what is not committed yet, and then answers.
    pub async fn answer(self) -> Result<Frame, Hangup> {
        let response =
            ProduceResponse::default().with_responses(join_all(self.topics.into_iter().map(commit_topic)).await);
        if self.acks != 0 {
            return self.header.answer(&response);
        }
        let mut partitions = response.responses.iter().flat_map(|topic| &topic.partition_responses);
        match partitions.find_map(|partition| partition.error_message.as_ref()) {
            Some(cause) => Err(Hangup::Unheard(cause.to_string())),
            None => Ok(Frame::new()),
        }
    }
}

fn append_all(call: &Call, request: ProduceRequest, admission: &Admission) -> Vec<TopicPart> {
    let allowed = match request.acks {
        -1..=1 => Ok(()),
        acks => Err(Fault::new(ResponseError::InvalidRequiredAcks, format!("acks is {acks}; use 0, 1 or all"))),
    };
    let mut written = Vec::new();
    for data in request.topic_data {
        let topic = allowed.clone().and_then(|()| call.topic(&data.name, data.topic_id, Right::Write));
        let append = |data: &PartitionProduceData| {
            let place = Place::of(&topic, data.index)?;
            let batch = data.records.as_deref().unwrap_or_default();
            if call.version() < FIRST_WITH_ZSTD {
                check_has_no_zstd(batch)?;
            }
            let enrolled = admission.check(&place, batch)?;
            let appended = place.topic.append_enrolled(&place.partition, batch.to_vec(), enrolled);
            // librdkafka shows its user only the error's code.
            if let Err(refusal) = &appended
                && refusal.kind() == ErrorKind::InvalidRecord
            {
                let cause = format_args!("topic {}: {}", place.topic.name(), TopicError::for_log(refusal));
                call.gate.note_refusal("record", call.peer, cause);
            }
            Ok((place, appended))
        };
        // A copy of the name, which would otherwise keep the whole frame in memory.
        let response = TopicProduceResponse::default().with_name(text(data.name.as_str()));
        let partitions = data.partition_data.iter().map(|data| (data.index, append(data))).collect();
        written.push((response.with_topic_id(data.topic_id), partitions));
    }
    written
}

/// All partitions sync at once, so that the file system can make one commit of them.
async fn commit_topic((response, partitions): TopicPart) -> TopicProduceResponse {
    response.with_partition_responses(join_all(partitions.into_iter().map(commit_partition)).await)
}

async fn commit_partition((index, appended): (i32, Result<Attempt>)) -> PartitionProduceResponse {
    let committed = commit(appended).await;
    let code = committed.code();
    let message = committed.message();
    let response = committed.unwrap_or(PartitionProduceResponse::default().with_base_offset(NONE.into()));
    response.with_index(index).with_error_code(code).with_error_message(message)
}

async fn commit(appended: Result<Attempt>) -> Result<PartitionProduceResponse> {
    let (Place { topic, partition }, appended) = appended?;
    let appended = match appended {
        Ok(appended) => appended,
        Err(error) => return Err(topic.confirm(error).await.into()),
    };
    topic.commit(&partition, &appended).await?;
    Ok(PartitionProduceResponse::default()
        .with_base_offset(appended.offsets.start.0)
        .with_log_append_time_ms(appended.time.unwrap_or(Timestamp::NONE).0)
        .with_log_start_offset(partition.start_offset().0))
}
