//! Fetch: the batches of each topic's view, as soon as there are enough of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::{AbortedTransaction, FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tokio::time::{Instant, timeout_at};
use weir_broker::access::Right;
use weir_broker::{Error, ErrorKind, Fetched, Isolation, Topic, await_index, blocking};
use weir_log::{Abort, Batch, Offset, Size};

use super::session::{Session, SessionSlot};
use super::{check_has_no_zstd, gaps, isolation_of};
use crate::call::{Call, NONE, Place};
use crate::fault::{Fault, Outcome, Result};

const FIRST_WITH_ZSTD: i16 = 10;

/// Kafka's `fetch.max.bytes`.
const MAX_SIZE: Size = Size::mib(55);

/// A client that has gone is noticed only when it is answered.
const MAX_WAIT: Duration = Duration::from_mins(1);

/// How a partition stood.
struct Seen {
    place: Place,
    /// `None` if it was held back.
    end: Option<(Offset, Isolation)>,
    /// The client asked for nothing below that.
    is_exhausted: bool,
}

/// One look at all the partitions of a request.
struct Look {
    version: i16,
    isolation: Isolation,
    /// How much more the response may hold.
    room: Size,
    size: Size,
    /// Waiting would not add to the answer: there is an error, or more than fits.
    is_final: bool,
    /// The partitions that could be read, by their place in the request.
    seen: BTreeMap<usize, Seen>,
    /// How many partitions have been looked at.
    count: usize,
    /// Errors that may have to be worded otherwise once the leader is confirmed, by the partition's place in the request.
    unconfirmed: BTreeMap<usize, (Arc<Topic>, Error)>,
}

pub async fn fetch(call: &Call, mut request: FetchRequest, slot: &SessionSlot) -> FetchResponse {
    let mut session = slot.lock().await;
    let version = call.version();
    let partitions = call.broker().topics().partition_count() as usize;
    if let Err(code) = Session::follow(&mut session, &request, version, partitions) {
        return FetchResponse::default().with_error_code(code.code());
    }
    let deadline = Instant::now() + Duration::from_millis(unsigned(request.max_wait_ms)).min(MAX_WAIT);
    let min_size = Size(unsigned(request.min_bytes));
    let isolation = isolation_of(request.isolation_level);
    let named = Arc::new(std::mem::take(&mut request.topics));
    loop {
        let asked = session.as_mut().map_or_else(|| named.clone(), |session| Arc::new(session.due()));
        let topics = asked.iter().map(|asked| call.topic(&asked.topic, asked.topic_id, Right::Read)).collect();
        let room = call.share.claim(Size(unsigned(request.max_bytes)).min(MAX_SIZE));
        let (mut response, mut look) = blocking(move || Look::take(&asked, topics, version, isolation, room)).await;
        call.share.settle(look.size);
        look.confirm_errors(&mut response).await;
        if look.is_final || look.size >= min_size || !look.grows_by(deadline, session.as_mut()).await {
            if let Some(session) = session.as_mut() {
                session.answer(&mut response, |place| look.wait_at(place));
            }
            return response;
        }
    }
}

impl Look {
    fn take(
        asked: &[FetchTopic],
        topics: Vec<Result<Arc<Topic>>>,
        version: i16,
        isolation: Isolation,
        room: Size,
    ) -> (FetchResponse, Self) {
        let mut look = Self {
            version,
            isolation,
            room,
            size: Size(0),
            is_final: false,
            seen: BTreeMap::new(),
            count: 0,
            unconfirmed: BTreeMap::new(),
        };
        let responses = asked.iter().zip(topics).map(|(asked, topic)| {
            let partitions = asked.partitions.iter().map(|asked| look.at(&topic, asked)).collect();
            let response = FetchableTopicResponse::default().with_topic(asked.topic.clone());
            response.with_topic_id(asked.topic_id).with_partitions(partitions)
        });
        (FetchResponse::default().with_responses(responses.collect()), look)
    }

    fn at(&mut self, topic: &Result<Arc<Topic>>, asked: &FetchPartition) -> PartitionData {
        let data = self.read(topic, asked);
        self.count += 1;
        self.is_final |= data.is_err();
        let failed = PartitionData::default().with_error_code(data.code()).with_high_watermark(NONE.into());
        data.unwrap_or(failed).with_partition_index(asked.partition)
    }

    fn read(&mut self, topic: &Result<Arc<Topic>>, asked: &FetchPartition) -> Result<PartitionData> {
        let place = Place::of(topic, asked.partition)?.in_epoch(asked.current_leader_epoch)?;
        let (offset, limit) = (Offset(asked.fetch_offset), Size(unsigned(asked.partition_max_bytes)).min(self.room));
        let fetched = place.topic.fetch(&place.partition, offset, limit, self.isolation);
        if let Some(error) = fetched.as_ref().err().filter(|error| error.kind() == ErrorKind::NotLeader) {
            self.unconfirmed.insert(self.count, (place.topic.clone(), error.clone()));
        }
        let Fetched { batches, aborts, log, isolation, is_held_back } = fetched?;
        let records = match batches {
            Some(batches) => self.admit(Bytes::from_owner(batches), limit, log.end)?,
            None if is_held_back => Bytes::new(),
            // This does not count towards `min_bytes`, or a client that cannot cross a gap would fetch without pause.
            None => gaps::to_end(&place.partition, offset..log.end, self.version),
        };
        // A client takes one of these for the end, by its own isolation level, and must be able to reach it.
        let (stable_offset, high_watermark) = match self.isolation {
            Isolation::ReadCommitted => (log.end, place.partition.high_watermark().max(log.end)),
            Isolation::ReadUncommitted => (place.partition.stable_offset().min(log.end), log.end),
        };
        let listed = |abort: Abort| {
            AbortedTransaction::default().with_producer_id(abort.producer_id.into()).with_first_offset(abort.first.0)
        };
        let aborts = (self.isolation == Isolation::ReadCommitted).then(|| aborts.into_iter().map(listed).collect());
        let end = Some((log.end, isolation)).filter(|_| !is_held_back);
        self.seen.insert(self.count, Seen { place, end, is_exhausted: !is_held_back && offset >= log.end });
        Ok(PartitionData::default()
            .with_high_watermark(high_watermark.0)
            .with_last_stable_offset(stable_offset.0)
            .with_aborted_transactions(aborts)
            .with_log_start_offset(log.start.0)
            .with_records(Some(records)))
    }

    /// What the response takes of `batches`, which are from a log that the client sees up to `end`.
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

    async fn confirm_errors(&mut self, response: &mut FetchResponse) {
        let partitions = response.responses.iter_mut().flat_map(|topic| &mut topic.partitions);
        let mut confirmations = Vec::new();
        for (nth, data) in partitions.enumerate() {
            if let Some((topic, error)) = self.unconfirmed.remove(&nth) {
                confirmations
                    .push(async move { data.error_code = Fault::from(topic.confirm(error).await).code.code() });
            }
        }
        join_all(confirmations).await;
    }

    /// Whether another look is worth taking before `deadline`.
    async fn grows_by(&self, deadline: Instant, session: Option<&mut Session>) -> bool {
        let mut waits: FuturesUnordered<_> = self.seen.values().map(|seen| has_more(&seen.place, seen.end)).collect();
        let idle_wakes = async { if let Some(session) = session { session.await_due().await } else { false } };
        let grows = async {
            tokio::select! {
                biased;
                Some(has_more) = waits.next() => has_more.unwrap_or(true),
                true = idle_wakes => true,
                else => false,
            }
        };
        Instant::now() < deadline && timeout_at(deadline, grows).await.unwrap_or(false)
    }

    /// What waits for more in the partition at this `place` in the request, if the client has all that it had.
    fn wait_at(&mut self, place: usize) -> Option<BoxFuture<'static, ()>> {
        let Seen { place, end, .. } = self.seen.remove(&place).filter(|seen| seen.is_exhausted)?;
        Some(async move { drop(has_more(&place, end).await) }.boxed())
    }
}

/// Waits until a partition may have more than it had up to `end`. False if it is no longer served.
async fn has_more(place: &Place, end: Option<(Offset, Isolation)>) -> weir_broker::Result<bool> {
    let Some((end, isolation)) = end else {
        await_index(&place.partition).await;
        return Ok(place.partition.is_open());
    };
    place.topic.wait_beyond(&place.partition, end, isolation).await
}

fn unsigned(number: i32) -> u64 {
    number.try_into().unwrap_or(0)
}
