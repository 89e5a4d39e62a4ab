//! Fetch: batches as they are stored, as soon as there are enough of them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tokio::time::{Instant, timeout_at};
use weir_core::access::Right;
use weir_core::{Fetched, Topic, blocking};
use weir_log::{Batch, Offset, Size};

use super::{check_has_no_zstd, gaps};
use crate::call::{Call, NONE, Place};
use crate::fault::{Outcome, Result};

const FIRST_WITH_ZSTD: i16 = 10;

/// Kafka's `fetch.max.bytes`.
const MAX_SIZE: Size = Size::mib(55);

/// A client that has gone is noticed only when it is answered.
const MAX_WAIT: Duration = Duration::from_mins(1);

/// One look at all the partitions of a request.
struct Look {
    version: i16,
    /// How much more the response may hold.
    room: Size,
    size: Size,
    /// Waiting would not add to the answer: there is an error, or more than fits.
    is_final: bool,
    /// The high watermarks that were seen.
    ends: Vec<(Place, Offset)>,
}

pub async fn fetch(call: &Call, request: FetchRequest) -> FetchResponse {
    // No session is ever granted, so clients name all their partitions each time.
    if request.session_id != 0 {
        return FetchResponse::default().with_error_code(ResponseError::FetchSessionIdNotFound.code());
    }
    let deadline = Instant::now() + Duration::from_millis(unsigned(request.max_wait_ms)).min(MAX_WAIT);
    let (request, version) = (Arc::new(request), call.version());
    loop {
        let topics = request.topics.iter().map(|asked| call.topic(&asked.topic, asked.topic_id, Right::Read)).collect();
        let (asked, room) = (request.clone(), call.share.claim(Size(unsigned(request.max_bytes)).min(MAX_SIZE)));
        let (response, look) = blocking(move || Look::take(&asked, topics, version, room)).await;
        call.share.settle(look.size);
        if look.is_final || look.size >= Size(unsigned(request.min_bytes)) || !look.grows_by(deadline).await {
            return response;
        }
    }
}

impl Look {
    fn take(
        request: &FetchRequest,
        topics: Vec<Result<Arc<Topic>>>,
        version: i16,
        room: Size,
    ) -> (FetchResponse, Self) {
        let mut look = Self { version, room, size: Size(0), is_final: false, ends: Vec::new() };
        let responses = request.topics.iter().zip(topics).map(|(asked, topic)| {
            let partitions = asked.partitions.iter().map(|asked| look.at(&topic, asked)).collect();
            let response = FetchableTopicResponse::default().with_topic(asked.topic.clone());
            response.with_topic_id(asked.topic_id).with_partitions(partitions)
        });
        (FetchResponse::default().with_responses(responses.collect()), look)
    }

    fn at(&mut self, topic: &Result<Arc<Topic>>, asked: &FetchPartition) -> PartitionData {
        let data = self.read(topic, asked);
        self.is_final |= data.is_err();
        let failed = PartitionData::default().with_error_code(data.code()).with_high_watermark(NONE.into());
        data.unwrap_or(failed).with_partition_index(asked.partition)
    }

    fn read(&mut self, topic: &Result<Arc<Topic>>, asked: &FetchPartition) -> Result<PartitionData> {
        let place = Place::of(topic, asked.partition)?.in_epoch(asked.current_leader_epoch)?;
        let (offset, limit) = (Offset(asked.fetch_offset), Size(unsigned(asked.partition_max_bytes)).min(self.room));
        let Fetched { batches, log } = place.topic.fetch(&place.partition, offset, limit)?;
        let records = match batches {
            Some(batches) => self.admit(Bytes::from_owner(batches), limit, log.end)?,
            // This does not count towards `min_bytes`, or a client that cannot cross a gap would fetch without pause.
            None => gaps::to_end(&place.partition, offset..log.end, self.version),
        };
        self.ends.push((place, log.end));
        Ok(PartitionData::default()
            .with_high_watermark(log.end.0)
            .with_last_stable_offset(log.end.0)
            .with_log_start_offset(log.start.0)
            .with_records(Some(records)))
    }

    /// What the response takes of `batches`, which are from a log whose high watermark is `end`.
    fn admit(&mut self, batches: Bytes, limit: Size, end: Offset) -> Result<Bytes> {
        if self.version < FIRST_WITH_ZSTD {
            check_has_no_zstd(&batches)?;
        }
        // The response's first batch is exempt, so that none is too large to be read.
        if Size::of(&batches) > limit && self.size > Size(0) {
            self.is_final = true;
            return Ok(Bytes::new());
        }
        self.is_final |= Batch::frames(&batches).last().is_some_and(|last| last.next_offset() < end);
        let batches = gaps::without_empty_batches(batches, end);
        self.size += Size::of(&batches);
        self.room = self.room - Size::of(&batches);
        Ok(batches)
    }

    /// Whether another look is worth taking before `deadline`.
    async fn grows_by(&self, deadline: Instant) -> bool {
        let mut waits: FuturesUnordered<_> =
            self.ends.iter().map(|(place, end)| place.topic.wait_beyond(&place.partition, *end)).collect();
        Instant::now() < deadline && matches!(timeout_at(deadline, waits.next()).await, Ok(Some(Ok(true) | Err(_))))
    }
}

fn unsigned(number: i32) -> u64 {
    number.try_into().unwrap_or(0)
}
