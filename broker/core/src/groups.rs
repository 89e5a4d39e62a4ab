//! Consumer groups' committed offsets, kept in a compacted topic of weir's own.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use serde_json::json;
use weir_log::{Offset, Record, Size};

use crate::metadata::TopicId;
use crate::{Broker, Error, Position, ReadLimits, Result, Submitted, Topic, name};

pub const TOPIC: &str = "__weir_groups";

/// Spelled out, so that no broker-wide default applies where it would do harm.
pub const TOPIC_CONFIG: [(&str, &str); 7] = [
    ("cleanup.policy", "compact"),
    ("flush.messages", "1"),
    ("max.compaction.lag.ms", "9223372036854775807"),
    ("max.message.bytes", "1048588"),
    ("min.compaction.lag.ms", "0"),
    ("segment.bytes", "16777216"),
    ("weir.cleaner.mode", "auto"),
];

/// The next offset that a group will read in one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GroupOffset {
    /// The topic.
    pub topic: String,
    /// The partition.
    pub partition: i64,
    /// The offset.
    pub offset: Offset,
}

/// A record's key, as JSON. The tag is the format's version. Topics go by id, so that one which
/// is deleted and created again does not inherit offsets, and have its records taken as consumed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Key {
    #[serde(rename = "offset.v1")]
    Offset { topic_id: TopicId, partition: u32, group: String },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Value {
    pub offset: Offset,
    /// The same, but no further than the log reached at the time. Later records cannot have been read.
    pub read_to: Offset,
}

pub struct Groups {
    topic: Arc<Topic>,
    /// Each value, and the offset of the record that stored it.
    committed: RwLock<BTreeMap<Key, (Value, Offset)>>,
}

impl Groups {
    pub fn load(topic: Arc<Topic>) -> Result<Self> {
        let (partition, mut committed) = (topic.partition(0)?, BTreeMap::new());
        let (mut from, all) = (partition.start_offset(), ReadLimits { records: usize::MAX, size: Size(u64::MAX) });
        while from < partition.high_watermark() {
            let replay = |record: &Record<'_>| {
                let Ok(key) = serde_json::from_slice(record.key.unwrap_or_default()) else { return };
                match record.value.map(serde_json::from_slice) {
                    Some(Ok(value)) => committed.insert(key, (value, record.offset)),
                    _ => committed.remove(&key),
                };
            };
            match topic.read(&partition, Position::At(from), all, replay) {
                Ok(page) if page.next_offset == from => break,
                Ok(page) => from = page.next_offset,
                Err(Error::Log(weir_log::Error::Damaged(damage))) => {
                    // A group may have rewound there, and records must not be deleted as consumed.
                    tracing::error!("forgetting the offsets that groups committed before the damage in {TOPIC}");
                    committed.clear();
                    from = damage.offsets.end;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Self { topic, committed: RwLock::new(committed) })
    }

    /// Each group's offset in one partition.
    pub fn of_partition(&self, id: &TopicId, index: u32) -> BTreeMap<String, Value> {
        let first = |partition: u32| Key::Offset { topic_id: id.clone(), partition, group: String::new() };
        let committed = self.committed.read();
        let within = committed.range(first(index)..first(index + 1));
        within.map(|(Key::Offset { group, .. }, (value, _))| (group.clone(), *value)).collect()
    }

    /// Drops the offsets of topics that no longer exist.
    pub async fn retain(&self, exists: impl Fn(&TopicId) -> bool) -> Result<()> {
        let is_stale = |Key::Offset { topic_id, .. }: &&Key| !exists(topic_id);
        let stale = self.committed.read().keys().filter(is_stale).map(|key| (key.clone(), None)).collect();
        self.store(stale).await
    }

    async fn store(&self, changes: Vec<(Key, Option<Value>)>) -> Result<()> {
        let mut prepared = self.topic.prepare();
        for (key, value) in &changes {
            // Not by way of a JSON value, whose order of fields is not this code's to keep.
            let key = serde_json::to_vec(key).map_err(|error| Error::InvalidRecord(error.to_string()))?;
            let value = value.map(|value| json!(value).to_string());
            prepared.push(Submitted {
                key: Some(&key),
                value: value.as_ref().map(String::as_bytes),
                ..Submitted::default()
            })?;
        }
        let stored = prepared.produce().await?;

        let mut committed = self.committed.write();
        for ((key, value), (_, at)) in changes.into_iter().zip(stored) {
            // Concurrent commits may get here in another order than they reached the log.
            if committed.get(&key).is_none_or(|&(_, earlier)| earlier < at) {
                committed.remove(&key);
                committed.extend(value.map(|value| (key, (value, at))));
            }
        }
        Ok(())
    }
}

impl Broker {
    /// Commits a group's offsets, all or none.
    pub async fn commit_offsets(self: &Arc<Self>, group: &str, offsets: &[GroupOffset]) -> Result<()> {
        name::check_group(group).map_err(Error::InvalidName)?;
        let (mut changes, mut rewound) = (Vec::new(), Vec::new());
        for &GroupOffset { ref topic, partition, offset } in offsets {
            let topic = self.topic(topic)?;
            let partition = topic.partition(partition)?;
            if offset.0 < 0 {
                return Err(Error::InvalidOffset(offset));
            }
            let key = Key::Offset { topic_id: topic.id.clone(), partition: partition.index(), group: group.into() };
            // A group that is new to the partition counts too, for a policy that waits for all groups.
            if self.groups.committed.read().get(&key).is_none_or(|(old, _)| offset < old.read_to) {
                rewound.push(topic);
            }
            changes.push((key, Some(Value { offset, read_to: offset.min(partition.high_watermark()) })));
        }
        let broker = self.clone();
        crate::joined(tokio::spawn(async move {
            broker.groups.store(changes).await?;
            crate::blocking(move || rewound.iter().for_each(|topic| topic.forget_groups())).await;
            Ok(())
        }))
        .await
    }

    /// Every group's offsets, by the group's name.
    pub fn group_offsets(&self) -> BTreeMap<String, Vec<GroupOffset>> {
        let mut groups: BTreeMap<String, Vec<GroupOffset>> = BTreeMap::new();
        for topic in self.topics() {
            for partition in topic.partitions() {
                for (group, Value { offset, .. }) in self.groups.of_partition(&topic.id, partition.index()) {
                    let offset =
                        GroupOffset { topic: topic.name().into(), partition: partition.index().into(), offset };
                    groups.entry(group).or_default().push(offset);
                }
            }
        }
        groups
    }
}
