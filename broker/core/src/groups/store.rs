//! The compacted topic of weir's own in which groups are kept, as JSON.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;
use weir_log::{BatchBuilder, Codec, LeaderEpoch, Log, NewRecord, Offset, Record, Size};

use crate::metadata::TopicId;
use crate::{Error, Position, ReadLimits, Result, Submitted, Topic};

pub const TOPIC: &str = "__weir_groups";

/// Spelled out, so that no broker-wide default applies where it would do harm.
pub const TOPIC_CONFIG: [(&str, &str); 7] = [
    ("cleanup.policy", "compact"),
    ("flush.messages", "1"),
    ("max.compaction.lag.ms", "9223372036854775807"),
    ("max.message.bytes", "16777216"),
    ("min.compaction.lag.ms", "0"),
    ("segment.bytes", "16777216"),
    ("weir.cleaner.mode", "auto"),
];

/// A record's key. The tag is the format's version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Key {
    #[serde(rename = "offset.v1")]
    Offset(OffsetKey),
    #[serde(rename = "members.v1")]
    Members { group: String },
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

#[derive(Default)]
pub struct Stored {
    /// Each key's value, and the offset of the record that stored it.
    pub values: BTreeMap<Key, (Vec<u8>, Offset)>,
    /// What was stored below this offset may have been replaced by a record that is lost.
    pub doubtful_below: Offset,
}

pub struct Store {
    topic: Arc<Topic>,
}

impl Store {
    pub fn new(topic: Arc<Topic>) -> Self {
        Self { topic }
    }

    /// The epoch in which this broker serves it, if it does. A single broker does even if it is offline.
    pub fn epoch(&self) -> Option<LeaderEpoch> {
        let served = self.topic.partition(0).map(|partition| partition.leader_epoch());
        if self.topic.cluster.is_some() { served.ok() } else { Some(LeaderEpoch(0)) }
    }

    pub fn read(&self) -> Result<Stored> {
        let (partition, mut values, mut doubtful_below) = (self.topic.partition(0)?, BTreeMap::new(), Offset(0));
        let (mut from, all) = (partition.start_offset(), ReadLimits { records: usize::MAX, size: Size(u64::MAX) });
        while from < partition.high_watermark() {
            let replay = |record: &Record<'_>| {
                let Ok(key) = serde_json::from_slice(record.key.unwrap_or_default()) else { return };
                match record.value {
                    Some(value) => values.insert(key, (value.to_vec(), record.offset)),
                    None => values.remove(&key),
                };
            };
            match self.topic.read(&partition, Position::At(from), all, replay) {
                Ok(page) if page.next_offset == from => break,
                Ok(page) => from = page.next_offset,
                Err(Error::Log(weir_log::Error::Damaged(damage))) => {
                    tracing::error!("{TOPIC} is damaged, so groups may be given an earlier commit than their last");
                    (from, doubtful_below) = (damage.offsets.end, damage.offsets.end);
                }
                Err(error) => return Err(error),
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
        let mut prepared = self.topic.prepare()?;
        for (key, value) in &changes {
            // Not by way of a JSON value, whose order of fields is not this code's to keep.
            let key = serde_json::to_vec(key).map_err(|error| Error::InvalidRecord(error.to_string()))?;
            let value = value.as_ref().map(String::as_bytes);
            prepared.push(Submitted { key: Some(&key), value, ..Submitted::default() })?;
        }
        Ok(prepared.produce_here().await?.into_iter().map(|(_, offset)| offset).collect())
    }
}

/// Leaves word in the topic's `log` that there was damage below `offset`, which a repair is about to hide.
pub fn note_repair(log: &Log, offset: Offset) -> weir_log::Result<()> {
    let (key, value) = (json!(Key::Repair).to_string(), offset.to_string());
    let (key, value, timestamp) = (Some(key.as_bytes()), Some(value.as_bytes()), log.clock().now());
    let mut batch = BatchBuilder::new(Codec::None, log.config().max_batch_size);
    batch.push(NewRecord { timestamp, key, value, headers: &[] });
    log.sync_to(log.append(&mut batch.finish(), log.leader_epoch())?.offsets.end)
}
