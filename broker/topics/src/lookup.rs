//! A key's live records. A producer may have put a key in any partition, so each is asked.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use weir_base::{NodeId, Result, TopicId, blocking};
use weir_cleaner::KeyOffsets;
use weir_log::{Batch, Log, Offset, Record, Size};
use weir_partition::Partition;
use weir_policy::as_decoded_key;

use crate::asking::{
    ANSWER_LIMIT, INDEX_PATIENCE, await_index_until, check_is_compacted, leader_of, outlasting_elections,
};
use crate::calls::{Request, Router, call};
use crate::leadership::confirm_leadership;
use crate::topic::{Indexed, Readiness};
use crate::{Topic, TopicError, Topics};

/// The most that one partition answers with.
const MAX_SIZE: Size = Size::mib(64);

/// Records of several partitions.
#[derive(Default, Serialize, Deserialize)]
pub struct KeyRecords {
    /// Each partition that has any, and the length of its batches.
    parts: Vec<(u32, usize)>,
    /// Records that were written with the key after its top one, and that the policy failed on.
    pub unjudged: Vec<(u32, Offset)>,
    /// The partitions' batches, back to back. They are not compressed.
    #[serde(skip)]
    batches: Vec<u8>,
}

impl KeyRecords {
    /// Each record with its partition: by partition, and then from the top.
    pub fn iter(&self) -> impl Iterator<Item = (u32, Record<'_>)> {
        let mut rest = self.batches.as_slice();
        let mut parts =
            Vec::from_iter(self.parts.iter().filter_map(|&(index, len)| Some((index, rest.split_off(..len)?))));
        parts.sort_by_key(|&(index, _)| index);
        parts.into_iter().flat_map(|(index, batches)| plain_records(batches).map(move |record| (index, record)))
    }

    fn append(&mut self, mut other: Self) {
        self.parts.append(&mut other.parts);
        self.unjudged.append(&mut other.unjudged);
        self.batches.append(&mut other.batches);
    }
}

/// The records of batches that a broker has copied out of its log.
pub(crate) fn plain_records(batches: &[u8]) -> impl Iterator<Item = Record<'_>> {
    Batch::frames(batches).filter_map(|batch| batch.plain_records()).flatten().flatten()
}

/// The live records that the topic's policy gives this `key`, as of now. It fails if there are none.
pub async fn look_up(topic: &Arc<Topic>, key: &[u8]) -> Result<KeyRecords> {
    check_is_compacted(topic)?;
    let mut found = outlasting_elections(topic, || ask_leaders(topic, key)).await?;
    if found.parts.is_empty()
        && found.unjudged.is_empty()
        && let Some(key) = respelt_key(topic, key)
    {
        found = outlasting_elections(topic, || ask_leaders(topic, &key)).await?;
    }
    if found.parts.is_empty() {
        let topic = topic.name().into();
        return Err(match found.unjudged.first() {
            Some(&(index, offset)) => TopicError::UnjudgedKey { topic, index, offset }.into(),
            None => TopicError::UnknownKey { topic }.into(),
        });
    }
    topic.counts().bytes_out.add(Size::of(&found.batches).0);
    Ok(found)
}

/// The spelling that a decoded key is compared in, if `key` is another of the same JSON.
pub fn respelt_key(topic: &Topic, key: &[u8]) -> Option<Vec<u8>> {
    let policy = topic.rules().policy.as_ref()?.last_loaded().ok()?;
    as_decoded_key(key).filter(|respelt| policy.decodes_keys() && respelt != key)
}

async fn ask_leaders(topic: &Arc<Topic>, key: &[u8]) -> Result<KeyRecords> {
    let mut by_leader: BTreeMap<NodeId, Vec<u32>> = BTreeMap::new();
    for index in 0..topic.partition_count() as u32 {
        by_leader.entry(leader_of(topic, index)).or_default().push(index);
    }
    let ask = |(leader, indexes): (NodeId, Vec<u32>)| async move {
        let request = FindKey { topic: topic.id().clone(), indexes, key: key.into() };
        if leader == topic.brokers.node() {
            return find_here(topic, request).await;
        }
        call(&*topic.brokers, leader, request, ANSWER_LIMIT).await
    };
    let mut all = KeyRecords::default();
    for found in try_join_all(Vec::from_iter(by_leader.into_iter().map(ask))).await? {
        all.append(found);
    }
    Ok(all)
}

async fn find_here(topic: &Arc<Topic>, FindKey { indexes, key, .. }: FindKey) -> Result<KeyRecords> {
    let deadline = Instant::now() + INDEX_PATIENCE;
    let mut search = Search { topic: topic.clone(), key, pending: Vec::new(), found: KeyRecords::default() };
    let mut led = Vec::new();
    for index in indexes {
        let partition = topic.partition(index.into())?;
        led.push((index, partition.leader_epoch()));
        let end = partition.stable_offset();
        search.pending.push((partition, end));
    }
    loop {
        search = blocking(move || search.go_on()).await?;
        let Some((partition, _)) = search.pending.first() else { break };
        await_index_until(partition, deadline).await?;
    }
    confirm_leadership(topic, &led).await?;
    Ok(search.found)
}

/// One broker's search, which may have to wait between partitions.
struct Search {
    topic: Arc<Topic>,
    key: Vec<u8>,
    /// The partitions that have yet to answer, each with its last stable offset from after the request came.
    pending: Vec<(Arc<Partition>, Offset)>,
    found: KeyRecords,
}

impl Search {
    /// This blocks on the disk.
    fn go_on(mut self) -> Result<Self> {
        for (partition, end) in std::mem::take(&mut self.pending) {
            let found = find_in(&self.topic.indexed(&partition)?, &self.key, end)?;
            partition.check_serves()?;
            match found {
                Some(found) => self.found.append(found),
                None => self.pending.push((partition, end)),
            }
        }
        Ok(self)
    }
}

/// One partition's answer. `None` if it has to wait.
fn find_in(indexed: &Indexed, key: &[u8], end: Offset) -> Result<Option<KeyRecords>> {
    let partition = &indexed.partition;
    partition.log().check_outcomes_are_known()?;
    match indexed.reach(end) {
        // The last leader may have removed what still outranks a record here.
        Readiness::Ready if !partition.is_behind_predecessor() => {}
        Readiness::Ready | Readiness::Behind => return Ok(None),
        Readiness::Blocked(cause) => return Err(indexed.blocked_by(cause)),
    }
    let found = indexed.index().find(&indexed.source(), key, end).map_err(|error| indexed.failed(error))?;
    let Some(KeyOffsets { live, unjudged }) = found else { return Ok(None) };
    let Some(batches) = copy_records(partition.log(), &live)? else { return Ok(None) };
    Ok(Some(KeyRecords {
        parts: Vec::from_iter((!batches.is_empty()).then_some((partition.index(), batches.len()))),
        unjudged: Vec::from_iter(unjudged.map(|offset| (partition.index(), offset))),
        batches,
    }))
}

/// A batch for the record at each of `offsets`. `None` if a pass has just removed one.
fn copy_records(log: &Log, offsets: &[Offset]) -> Result<Option<Vec<u8>>> {
    let mut batches = Vec::new();
    let mut buffer = Vec::new();
    for &offset in offsets {
        let range = match log.read_batch(offset) {
            Ok(Some(range)) => range,
            Ok(None) | Err(weir_log::Error::OutOfRange { .. }) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        let Some(batch) = range.batches().next() else { return Ok(None) };
        let copied = batch.extract(&[offset], &mut buffer, &mut batches);
        if copied.map_err(|flaw| weir_log::Error::from(range.damage_in(&batch, flaw)))? == 0 {
            return Ok(None);
        }
        if Size::of(&batches) > MAX_SIZE {
            return Err(TopicError::TooManyVersions { limit: MAX_SIZE }.into());
        }
    }
    log.folder().check_reads()?;
    Ok(Some(batches))
}

/// Which live records of this key do these partitions have?
#[derive(Serialize, Deserialize)]
struct FindKey {
    topic: TopicId,
    indexes: Vec<u32>,
    #[serde(skip)]
    key: Vec<u8>,
}

impl Request for FindKey {
    const NAME: &'static str = "find_key";
    type Response = KeyRecords;

    fn body(&mut self) -> Option<&mut Vec<u8>> {
        Some(&mut self.key)
    }

    fn response_body(found: &mut KeyRecords) -> Option<&mut Vec<u8>> {
        Some(&mut found.batches)
    }
}

/// Answers the lookups that other brokers send on.
pub fn serve_lookups(router: &mut Router, topics: &Arc<Topics>) {
    router.serve(topics, |topics, request: FindKey| async move {
        find_here(&topics.known_to_leader(&request.topic)?, request).await
    });
}
