//! Committed offsets, which Kafka's clients, HTTP and `delete_segment` all see alike.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use weir_log::{LeaderEpoch, Offset};

use super::store::{Key, OffsetKey};
use super::{Claim, Groups};
use crate::metadata::TopicId;
use crate::{Broker, Error, Partition, Result, Topic, blocking, joined, name};

/// The next offset that a group will read in one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GroupOffset {
    /// The topic.
    pub topic: String,
    /// The partition.
    pub partition: i64,
    /// The offset.
    pub offset: Offset,
}

/// What a consumer commits for one partition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    /// The next offset that it will read.
    pub offset: Offset,
    /// The epoch of the last record that it read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leader_epoch: Option<LeaderEpoch>,
    /// Text of its own.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub metadata: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Value {
    #[serde(flatten)]
    commit: Commit,
    /// The offset, but no further than the log reached at the time. Later records cannot have been read.
    read_to: Offset,
}

impl Value {
    /// The group may have rewound since, so nothing counts as read until it commits again.
    pub fn doubted(self) -> Self {
        Self { read_to: Offset(0), ..self }
    }
}

/// Each value, and the offset of the record that stored it.
#[derive(Default)]
pub struct Offsets(RwLock<BTreeMap<OffsetKey, (Value, Offset)>>);

impl Offsets {
    /// How far each group has read in one partition.
    pub fn of_partition(&self, id: &TopicId, index: u32) -> BTreeMap<String, Offset> {
        let first = |partition: u32| OffsetKey { topic_id: id.clone(), partition, group: String::new() };
        let committed = self.0.read();
        committed
            .range(first(index)..first(index + 1))
            .map(|(key, (value, _))| (key.group.clone(), value.read_to))
            .collect()
    }

    pub(super) fn keys_where(&self, wanted: impl Fn(&OffsetKey) -> bool) -> Vec<OffsetKey> {
        self.0.read().keys().filter(|key| wanted(key)).cloned().collect()
    }

    pub(super) fn apply(&self, key: OffsetKey, value: Option<Value>, at: Offset) {
        let mut committed = self.0.write();
        // Concurrent commits may get here in another order than they reached the log.
        if committed.get(&key).is_none_or(|&(_, earlier)| earlier < at) {
            committed.remove(&key);
            committed.extend(value.map(|value| (key, (value, at))));
        }
    }
}

impl Groups {
    /// Drops the offsets of topics that no longer exist.
    pub async fn retain(&self, exists: impl Fn(&TopicId) -> bool) -> Result<()> {
        let stale = self.offsets.keys_where(|key| !exists(&key.topic_id));
        self.store_offsets(stale.into_iter().map(|key| (key, None)).collect()).await
    }

    async fn store_offsets(&self, changes: Vec<(OffsetKey, Option<Value>)>) -> Result<()> {
        let record = |(key, value): &(OffsetKey, Option<Value>)| {
            (Key::Offset(key.clone()), value.as_ref().map(|value| json!(value).to_string()))
        };
        let stored = self.store.write(changes.iter().map(record).collect()).await?;
        for ((key, value), at) in changes.into_iter().zip(stored) {
            self.offsets.apply(key, value, at);
        }
        Ok(())
    }
}

pub(super) fn key(group: &str, topic: &Topic, partition: &Partition) -> OffsetKey {
    OffsetKey { topic_id: topic.id.clone(), partition: partition.index(), group: group.into() }
}

impl Broker {
    /// Commits offsets for a group that has no members, all or none.
    pub async fn commit_offsets(self: &Arc<Self>, group: &str, offsets: &[GroupOffset]) -> Result<()> {
        let resolve = |&GroupOffset { ref topic, partition, offset }: &GroupOffset| {
            let topic = self.topic(topic)?;
            Ok((topic.clone(), topic.partition(partition)?, Commit { offset, ..Commit::default() }))
        };
        self.commit(group, None, offsets.iter().map(resolve).collect::<Result<_>>()?).await
    }

    /// Commits offsets, all or none, as a member of the group or for a group that has none.
    pub async fn commit(
        self: &Arc<Self>,
        group: &str,
        member: Option<Claim<'_>>,
        commits: Vec<(Arc<Topic>, Arc<Partition>, Commit)>,
    ) -> Result<()> {
        name::check_group(group).map_err(Error::InvalidName)?;
        self.check_groups_are_served()?;
        self.check_may_commit(group, member)?;
        let change = |(topic, partition, commit): (Arc<Topic>, Arc<Partition>, Commit)| {
            if commit.offset.0 < 0 {
                return Err(Error::InvalidOffset(commit.offset));
            }
            let read_to = commit.offset.min(partition.high_watermark());
            Ok((key(group, &topic, &partition), Some(Value { commit, read_to })))
        };
        self.change_offsets(commits.into_iter().map(change).collect::<Result<_>>()?).await
    }

    /// Once this returns, no pass removes a record as consumed by the offsets from before.
    pub(super) async fn change_offsets(self: &Arc<Self>, changes: Vec<(OffsetKey, Option<Value>)>) -> Result<()> {
        let read_to = |key: &OffsetKey| self.groups.offsets.0.read().get(key).map(|(old, _)| old.read_to);
        // A group that is new to a partition counts too, for a policy that waits for all groups.
        let is_rewound = |(key, new): &&(OffsetKey, Option<Value>)| {
            read_to(key).is_none_or(|old| new.as_ref().is_none_or(|new| new.read_to < old))
        };
        let rewound = changes.iter().filter(is_rewound).filter_map(|(key, _)| self.topic_with_id(&key.topic_id));
        let (rewound, broker): (Vec<Arc<Topic>>, _) = (rewound.collect(), self.clone());
        joined(tokio::spawn(async move {
            broker.groups.store_offsets(changes).await?;
            if !rewound.is_empty() {
                blocking(move || rewound.iter().for_each(|topic| topic.forget_groups())).await;
            }
            Ok(())
        }))
        .await
    }

    /// What a group last committed in one partition, even if that is offline.
    pub fn committed(&self, group: &str, topic: &Topic, partition: u32) -> Option<Commit> {
        let key = OffsetKey { topic_id: topic.id.clone(), partition, group: group.into() };
        self.groups.offsets.0.read().get(&key).map(|(value, _)| value.commit.clone())
    }

    /// The offsets of the groups that are `wanted`, by the group's name and in order of topic.
    pub fn group_offsets(&self, wanted: impl Fn(&str) -> bool) -> BTreeMap<String, Vec<GroupOffset>> {
        let mut groups: BTreeMap<String, Vec<GroupOffset>> = BTreeMap::new();
        for (key, (value, _)) in self.groups.offsets.0.read().iter().filter(|(key, _)| wanted(&key.group)) {
            let Some(topic) = self.topic_with_id(&key.topic_id) else { continue };
            let offset = GroupOffset {
                topic: topic.name().into(),
                partition: key.partition.into(),
                offset: value.commit.offset,
            };
            groups.entry(key.group.clone()).or_default().push(offset);
        }
        groups.values_mut().for_each(|offsets| offsets.sort_by(|a, b| a.topic.cmp(&b.topic)));
        groups
    }
}
