//! A fetch session: the broker remembers a client's partitions, so that neither side mentions those that are idle.
//!
//! A partition is *due* or *idle*. A fetch looks only at those that are due, and an idle one has a wait that outlasts
//! the fetch and makes it due again. So a fetch costs what has changed, however many partitions there are.
//!
//! A session belongs to its connection and ends with it, so none is ever evicted. A client that reconnects starts anew.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::{AbortHandle, Abortable, BoxFuture, abortable};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse, TopicName};
use uuid::Uuid;

use crate::wire::text;

/// The epochs with which a client asks for a session, and for none.
const FIRST_EPOCH: i32 = 0;
const NO_SESSION: i32 = -1;
/// A session may have so many more partitions than there are.
const SPARE_PARTITIONS: usize = 1000;
const LONGEST_NAME: usize = 249;

/// A connection's session, if it has one.
pub type SessionSlot = Arc<tokio::sync::Mutex<Option<Session>>>;

/// A topic's name or else its id, and a partition's number.
type Key = (TopicName, Uuid, i32);

pub struct Session {
    id: i32,
    /// That of the next request.
    epoch: i32,
    /// Topics go by name or by id, depending on this.
    version: i16,
    /// The request in hand began the session, and so is answered in full.
    is_new: bool,
    partitions: BTreeMap<Key, Entry>,
    due: BTreeSet<Key>,
    waits: FuturesUnordered<Abortable<BoxFuture<'static, Key>>>,
    turns: u64,
}

struct Entry {
    asked: FetchPartition,
    /// Those that have had records most lately are looked at last, so that none is starved.
    turn: u64,
    /// The offsets that the client was last told.
    told: Option<[i64; 3]>,
    wait: Option<Wait>,
}

struct Wait(AbortHandle);

impl Drop for Wait {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Session {
    /// Has `slot` begin, go on with or end a session, as `request` asks, on a broker with so many `partitions`.
    pub fn follow(
        slot: &mut Option<Self>,
        request: &FetchRequest,
        version: i16,
        partitions: usize,
    ) -> Result<(), ResponseError> {
        let mut session = match (request.session_epoch, slot.take()) {
            (NO_SESSION, _) => return Ok(()),
            (FIRST_EPOCH, earlier) => Self::new(earlier.map_or(1, |it| after(it.id)), version),
            (_, Some(session)) if session.id != request.session_id || session.version != version => {
                return Err(ResponseError::FetchSessionIdNotFound);
            }
            (epoch, Some(session)) if epoch == session.epoch => Self { is_new: false, ..session },
            (_, Some(_)) => return Err(ResponseError::InvalidFetchSessionEpoch),
            (_, None) => return Err(ResponseError::FetchSessionIdNotFound),
        };
        let has_sound_names = request.topics.iter().all(|topic| topic.topic.len() <= LONGEST_NAME);
        if has_sound_names {
            session.update(request);
        }
        if has_sound_names && session.partitions.len() <= partitions + SPARE_PARTITIONS {
            *slot = Some(session);
        } else if !session.is_new {
            return Err(ResponseError::FetchSessionIdNotFound);
        }
        Ok(())
    }

    fn new(id: i32, version: i16) -> Self {
        let (partitions, due, waits) = Default::default();
        Self { id, epoch: FIRST_EPOCH, version, is_new: true, partitions, due, waits, turns: 0 }
    }

    fn update(&mut self, request: &FetchRequest) {
        self.epoch = after(self.epoch);
        for topic in &request.topics {
            // A copy, since the name would otherwise keep the whole frame in memory.
            let name: TopicName = text(topic.topic.as_str());
            for asked in &topic.partitions {
                let key = (name.clone(), topic.topic_id, asked.partition);
                let asked = asked.clone().with_unknown_tagged_fields(BTreeMap::new());
                self.turns += 1;
                let (turn, told) = self.partitions.get(&key).map_or((self.turns, None), |old| (old.turn, old.told));
                self.partitions.insert(key.clone(), Entry { asked, turn, told, wait: None });
                self.due.insert(key);
            }
        }
        for topic in &request.forgotten_topics_data {
            for key in topic.partitions.iter().map(|&index| (topic.topic.clone(), topic.topic_id, index)) {
                self.partitions.remove(&key);
                self.due.remove(&key);
            }
        }
    }

    /// The partitions that are due, as a request would name them.
    pub fn due(&mut self) -> Vec<FetchTopic> {
        // Outside the task's budget, which would make a wait that is over look as if it were not.
        while let Some(Some(ended)) = tokio::task::unconstrained(self.waits.next()).now_or_never() {
            ended.into_iter().for_each(|key| self.make_due(key));
        }
        let mut due = Vec::from_iter(self.due.iter().filter_map(|key| self.partitions.get_key_value(key)));
        due.sort_by_key(|(_, entry)| entry.turn);
        let of_topic = |chunk: &[(&Key, &Entry)]| {
            let (name, id, _) = chunk[0].0;
            let partitions = chunk.iter().map(|(_, entry)| entry.asked.clone()).collect();
            FetchTopic::default().with_topic(name.clone()).with_topic_id(*id).with_partitions(partitions)
        };
        due.chunk_by(|(one, _), (next, _)| one.0 == next.0 && one.1 == next.1).map(of_topic).collect()
    }

    fn make_due(&mut self, key: Key) {
        if let Some(entry) = self.partitions.get_mut(&key) {
            entry.wait = None;
            self.due.insert(key);
        }
    }

    /// Waits until an idle partition becomes due. Returns false if none is idle.
    pub async fn await_due(&mut self) -> bool {
        while let Some(ended) = self.waits.next().await {
            if let Ok(key) = ended {
                self.make_due(key);
                return true;
            }
        }
        false
    }

    /// Makes `response`, which has the partitions that were due, the session's answer. `wait_at` gives the wait for
    /// the partition at a place in it, if that has been read to its end.
    pub fn answer(
        &mut self,
        response: &mut FetchResponse,
        mut wait_at: impl FnMut(usize) -> Option<BoxFuture<'static, ()>>,
    ) {
        response.session_id = self.id;
        let mut places = 0..;
        for topic in &mut response.responses {
            topic.partitions.retain(|data| {
                let key = (topic.topic.clone(), topic.topic_id, data.partition_index);
                self.note(key, data, places.next().and_then(&mut wait_at))
            });
        }
        response.responses.retain(|topic| !topic.partitions.is_empty());
    }

    /// Says whether the client has to be told of the partition.
    fn note(&mut self, key: Key, data: &PartitionData, wait: Option<BoxFuture<'static, ()>>) -> bool {
        let Some(entry) = self.partitions.get_mut(&key) else { return false };
        let has_records = data.records.as_ref().is_some_and(|records| !records.is_empty());
        let offsets = [data.log_start_offset, data.last_stable_offset, data.high_watermark];
        let is_news = entry.told.replace(offsets) != Some(offsets);
        if has_records {
            self.turns += 1;
            entry.turn = self.turns;
        } else if let Some(wait) = wait.filter(|_| data.error_code == 0) {
            self.due.remove(&key);
            let (wait, handle) = abortable(wait.map(|()| key).boxed());
            entry.wait = Some(Wait(handle));
            self.waits.push(wait);
        }
        is_news || has_records || data.error_code != 0
    }
}

/// Ids and epochs wrap around to 1.
fn after(number: i32) -> i32 {
    number.checked_add(1).unwrap_or(1)
}
