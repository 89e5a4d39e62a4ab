//! One partition of the compacted topic of weir's own in which groups and transactions are kept, as JSON.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use weir_base::{ErrorKind, NodeId, Result, TopicId, blocking};
use weir_log::{Appended, BatchBuilder, Codec, LeaderEpoch, Log, NewRecord, Offset, Record, Size, TransactionNumber};
use weir_topics::{
    PartitionId, Position, Prepared, ReadLimits, Submitted, Topic, confirm_leadership, partition_for_key,
};

use crate::GroupError;

/// A record's key. The tag is the format's version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Key {
    #[serde(rename = "offset.v1")]
    Offset(OffsetKey),
    #[serde(rename = "members.v1")]
    Members { group: String },
    /// The same under KIP-848. Of the two, the later record counts.
    #[serde(rename = "consumers.v1")]
    Consumers { group: String },
    #[serde(rename = "pending.v1")]
    Pending(PendingKey),
    #[serde(rename = "transaction.v1")]
    Transaction { id: String },
    /// What became of a request with an `Idempotency-Key`, by a hash of that.
    #[serde(rename = "receipt.v1")]
    Receipt { key: String },
    /// It says that this partition has its share of what the first one held.
    #[serde(rename = "taken_over.v1")]
    TakenOver,
    /// Its value is an offset of this topic, below which a repair has taken records out.
    #[serde(rename = "repair.v1")]
    Repair,
}

/// Topics go by id, so that one which is deleted and created again does not inherit offsets, and
/// have its records taken as consumed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OffsetKey {
    pub topic_id: TopicId,
    pub partition: u32,
    pub group: String,
}

/// An offset that a transaction is to commit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PendingKey {
    pub producer_id: i64,
    pub number: TransactionNumber,
    pub offset: OffsetKey,
}

impl Key {
    /// The name that decides which partition it belongs in, unless each has its own.
    pub fn owner(&self) -> Option<&str> {
        match self {
            Self::Offset(offset) | Self::Pending(PendingKey { offset, .. }) => Some(&offset.group),
            Self::Members { group } | Self::Consumers { group } => Some(group),
            Self::Transaction { id } => Some(id),
            Self::Receipt { key } => Some(key),
            Self::TakenOver | Self::Repair => None,
        }
    }

    /// Not by way of a JSON value, whose order of fields is not this code's to keep.
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a key is made of text and numbers")
    }
}

impl OffsetKey {
    pub fn new(group: &str, topic: &Topic, partition: u32) -> Self {
        Self { topic_id: topic.id().clone(), partition, group: group.into() }
    }

    pub fn partition_id(&self) -> PartitionId {
        PartitionId { topic: self.topic_id.clone(), index: self.partition }
    }
}

#[derive(Default)]
pub struct Stored {
    /// Each key's value, and the offset of the record that stored it.
    pub values: BTreeMap<Key, (Vec<u8>, Offset)>,
    /// What was stored below this offset may have been replaced by a record that is lost.
    pub doubtful_below: Offset,
}

/// What space a write may take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Room {
    Free,
    /// Part of the disk's reserve too, since cleaning may be waiting for it.
    Reserve,
}

pub struct Store {
    pub topic: Arc<Topic>,
    pub index: u32,
    /// The epoch of the partition's leader in which it was replayed, and how that went. Without it nothing is known.
    pub replayed: Mutex<Option<(LeaderEpoch, Result<()>)>>,
}

impl Store {
    pub fn new(topic: &Arc<Topic>, index: u32) -> Self {
        Self { topic: topic.clone(), index, replayed: Mutex::default() }
    }

    /// The partition that a group, a transactional id or a receipt belongs in.
    pub fn partition_for(&self, name: &str) -> u32 {
        partition_for_key(name.as_bytes(), self.topic.partition_count()) as u32
    }

    /// The broker that leads it, if there is one.
    pub fn leader(&self) -> Option<NodeId> {
        self.topic.placement(self.index).leading()
    }

    /// The epoch in which this broker serves it, if it does.
    pub fn epoch(&self) -> Option<LeaderEpoch> {
        self.topic.replica(self.index)?.serving_epoch()
    }

    /// Whether all that it holds is committed. A leader with too few replicas serves without its last records, and
    /// commits them later, so a replay would miss a decision that the next coordinator finds.
    pub fn is_settled(&self) -> bool {
        self.topic.replica(self.index).is_some_and(|it| it.log().end_offset() <= it.high_watermark())
    }

    /// That epoch, once the partition has been replayed in it. Until then groups' offsets are unknown, and to say that
    /// a group has none would send it to the wrong place.
    pub fn check_is_replayed(&self) -> Result<LeaderEpoch> {
        let replayed = self.replayed.lock().clone();
        if let Some((epoch, outcome)) = replayed.filter(|(epoch, _)| Some(*epoch) == self.epoch()) {
            return outcome.map(|()| epoch);
        }
        match self.topic.partition(self.index.into()) {
            Err(error) if error.kind() == ErrorKind::Offline => Err(error),
            _ => Err(GroupError::NotCoordinator.into()),
        }
    }

    /// Fails unless what this broker has known since `epoch` was given out still stands.
    pub fn check_is_replayed_in(&self, epoch: LeaderEpoch) -> Result<()> {
        if self.check_is_replayed()? != epoch {
            return Err(GroupError::NotCoordinator.into());
        }
        Ok(())
    }

    /// Reads the whole partition. This blocks on the disk.
    pub fn read(&self) -> Result<Stored> {
        let partition = self.topic.partition(self.index.into())?;
        let name = partition.name();
        let all = ReadLimits { records: usize::MAX, size: Size(u64::MAX) };
        let mut values = BTreeMap::new();
        let mut doubtful_below = Offset(0);
        let mut from = partition.start_offset();
        while from < partition.high_watermark() {
            let replay = |record: &Record<'_>| {
                let Ok(key) = serde_json::from_slice(record.key.unwrap_or_default()) else {
                    let at = record.offset;
                    tracing::error!("cannot read offset {at} of {name}, which may have replaced any earlier one");
                    doubtful_below = at;
                    return;
                };
                match record.value {
                    Some(value) => values.insert(key, (value.to_vec(), record.offset)),
                    None => values.remove(&key),
                };
            };
            match self.topic.read(&partition, Position::At(from), all, replay) {
                Ok(page) if page.next_offset == from => break,
                Ok(page) => from = page.next_offset,
                Err(error) => {
                    let Some(weir_log::Error::Damaged(damage)) = error.log() else { return Err(error) };
                    tracing::error!("{name} is damaged, so groups may be given an earlier commit than their last");
                    from = damage.offsets.end;
                    doubtful_below = from;
                }
            }
        }
        let repaired_below = values.get(&Key::Repair).and_then(|(value, _)| serde_json::from_slice(value).ok());
        Ok(Stored { values, doubtful_below: doubtful_below.max(repaired_below.unwrap_or_default()) })
    }

    /// Durably sets or removes keys, and returns the offset of each change.
    pub async fn write(&self, changes: Vec<(Key, Option<String>)>) -> Result<Vec<Offset>> {
        if changes.is_empty() {
            return Ok(Vec::new());
        }
        let mut prepared = Prepared::new(&self.topic);
        for (key, value) in &changes {
            let key = key.encode();
            let value = value.as_ref().map(String::as_bytes);
            prepared.push(Submitted {
                partition: Some(self.index.into()),
                key: Some(&key),
                value,
                ..Submitted::default()
            })?;
        }
        Ok(prepared.produce_here().await?.into_iter().map(|(_, offset)| offset).collect())
    }

    /// Makes all of `changes` or none, and only while this broker leads in `epoch`. Returns their offsets.
    pub async fn write_in(
        &self,
        epoch: LeaderEpoch,
        changes: Vec<(Key, Option<String>)>,
        room: Room,
    ) -> Result<Range<Offset>> {
        let partition = self.topic.partition(self.index.into())?;
        let timestamp = partition.log().clock().now();
        let mut builder = match room {
            Room::Free => BatchBuilder::new(Codec::None, Size(u64::MAX)),
            Room::Reserve => BatchBuilder::for_the_broker(Size(u64::MAX)),
        };
        for (key, value) in &changes {
            let value = value.as_ref().map(String::as_bytes);
            builder.push(NewRecord { timestamp, key: Some(&key.encode()), value, headers: &[] });
        }
        let appending = partition.clone();
        let append_and_flush = move || -> Result<Appended> {
            let appended = appending.append_in(epoch, &mut builder.finish())?;
            appending.flush(appended.offsets.end).map(|()| appended)
        };
        let appended = blocking(append_and_flush).await?;
        self.topic.commit(&partition, &appended).await?;
        Ok(appended.offsets)
    }

    /// Fails unless no other broker had taken over from `epoch` when this was called, and so none knows more than this one.
    pub async fn confirm_in(&self, epoch: LeaderEpoch) -> Result<()> {
        confirm_leadership(&self.topic, &[(self.index, epoch)]).await?;
        self.check_is_replayed_in(epoch)
    }
}

/// Leaves word in the topic's `log` that there was damage below `offset`, which a repair is about to hide.
pub fn note_repair(log: &Log, offset: Offset) -> weir_log::Result<()> {
    let key = json!(Key::Repair).to_string();
    let value = offset.to_string();
    let mut batch = BatchBuilder::new(Codec::None, log.config().max_batch_size);
    batch.push(NewRecord {
        timestamp: log.clock().now(),
        key: Some(key.as_bytes()),
        value: Some(value.as_bytes()),
        headers: &[],
    });
    log.sync_to(log.append(&mut batch.finish(), log.leader_epoch())?.offsets.end)
}
