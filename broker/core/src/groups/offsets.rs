//! Committed offsets, which Kafka's clients, HTTP and `delete_segment` all see alike.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::RwLock;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use weir_log::{LeaderEpoch, Offset};

use super::store::{Key, OffsetKey};
use super::{Claim, Groups};
use crate::cluster::Request;
use crate::metadata::TopicId;
use crate::{Broker, Ends, Error, Result, Topic, blocking, joined, name};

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
    /// The next offset that it will read. A negative one says that it has none, and counts as nothing read.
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

/// Whether a topic's leaders have heard of every rewind. If not, a retry of one must not pass for no change.
#[derive(Default)]
pub struct Rewinds {
    /// Goes up before and after each is stored.
    counted: u64,
    bound: u64,
}

impl Rewinds {
    fn count(&mut self) -> u64 {
        self.counted += 1;
        self.counted
    }

    fn all_bind(&self) -> bool {
        self.bound == self.counted
    }
}

/// Each value, and the offset of the record that stored it.
#[derive(Default)]
pub struct Offsets(RwLock<BTreeMap<OffsetKey, (Value, Offset)>>);

impl Offsets {
    /// How far each group has read in one partition.
    fn of_partition(&self, id: &TopicId, index: u32) -> BTreeMap<String, Offset> {
        let first = |partition: u32| OffsetKey { topic_id: id.clone(), partition, group: String::new() };
        let committed = self.0.read();
        committed
            .range(first(index)..first(index + 1))
            .map(|(key, (value, _))| (key.group.clone(), value.read_to))
            .collect()
    }

    fn read_to(&self, key: &OffsetKey) -> Option<Offset> {
        self.0.read().get(key).map(|(value, _)| value.read_to)
    }

    pub(super) fn clear(&self) {
        self.0.write().clear();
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

pub(super) fn key(group: &str, topic: &Topic, partition: u32) -> OffsetKey {
    OffsetKey { topic_id: topic.id.clone(), partition, group: group.into() }
}

impl Broker {
    /// Commits offsets for a group that has no members, all or none.
    pub async fn commit_offsets(self: &Arc<Self>, group: &str, offsets: &[GroupOffset]) -> Result<()> {
        let resolve = |&GroupOffset { ref topic, partition, offset }: &GroupOffset| {
            // Someone who types -1 may well mean the end, so only Kafka's clients may commit it.
            if offset < Offset(0) {
                return Err(Error::InvalidOffset(offset));
            }
            let topic = self.topic(topic)?;
            Ok((topic.clone(), topic.check_index(partition)?, Commit { offset, ..Commit::default() }))
        };
        self.commit(group, None, offsets.iter().map(resolve).collect::<Result<_>>()?).await
    }

    /// Commits offsets, all or none, as a member of the group or for a group that has none.
    pub async fn commit(
        self: &Arc<Self>,
        group: &str,
        member: Option<Claim<'_>>,
        commits: Vec<(Arc<Topic>, u32, Commit)>,
    ) -> Result<()> {
        name::check_group(group).map_err(Error::InvalidName)?;
        self.check_groups_are_served()?;
        self.check_may_commit(group, member)?;
        let (mut changes, mut ends) = (Vec::new(), Ends::new());
        for (topic, index, commit) in commits {
            let key = key(group, &topic, index);
            let mut end = match self.cluster() {
                None => topic.partition(index.into())?.high_watermark(),
                Some(_) => topic.replica(index).map(|replica| replica.high_watermark()).unwrap_or_default(),
            };
            // Only its leader knows for certain how far a partition reaches. If that is away, no more counts as read.
            if end < commit.offset && self.cluster().is_some() {
                if !ends.contains_key(topic.name()) {
                    ends.extend(self.high_watermarks(std::slice::from_ref(&topic)).await);
                }
                let known = ends[topic.name()].get(index as usize).copied().flatten();
                end = end.max(known.or(self.groups.offsets.read_to(&key)).unwrap_or_default());
            }
            let read_to = commit.offset.min(end).max(Offset(0));
            changes.push((key, Some(Value { read_to, commit })));
        }
        self.change_offsets(changes).await
    }

    /// Once this returns, no pass removes a record as consumed by the offsets from before.
    pub(super) async fn change_offsets(self: &Arc<Self>, changes: Vec<(OffsetKey, Option<Value>)>) -> Result<()> {
        // A group that is new to a partition counts too, for a policy that waits for all groups.
        let is_rewound = |(key, new): &&(OffsetKey, Option<Value>)| {
            let is_in_doubt = self.cluster().is_some()
                && !self.groups.rewinds.lock().get(&key.topic_id).is_some_and(Rewinds::all_bind);
            is_in_doubt
                || self.groups.offsets.read_to(key).is_none_or(|old| new.as_ref().is_none_or(|new| new.read_to < old))
        };
        let rewound: BTreeSet<&TopicId> = changes.iter().filter(is_rewound).map(|(key, _)| &key.topic_id).collect();
        let rewound = rewound.into_iter().filter_map(|id| self.topic_with_id(id));
        let (mut rewound, broker): (Vec<Arc<Topic>>, _) = (rewound.collect(), self.clone());
        joined(tokio::spawn(async move {
            let count = |topic: &Arc<Topic>| broker.groups.rewinds.lock().entry(topic.id.clone()).or_default().count();
            rewound.iter().for_each(|topic| _ = count(topic));
            broker.groups.store_offsets(changes).await?;
            rewound.retain(|topic| topic.rules().may_go_by_groups());
            if rewound.is_empty() {
                return Ok(());
            }
            let counts = Vec::from_iter(rewound.iter().map(count));
            broker.bind(&rewound, true).await?;
            for (topic, count) in rewound.iter().zip(counts) {
                broker.groups.rewinds.lock().entry(topic.id.clone()).and_modify(|it| it.bound = it.bound.max(count));
            }
            blocking(move || rewound.iter().for_each(|topic| topic.forget_groups())).await;
            Ok(())
        }))
        .await
    }

    /// How far each group has read in a partition, from whichever broker knows.
    pub(crate) async fn groups_progress(&self, topic: &TopicId, index: u32) -> Result<BTreeMap<String, Offset>> {
        match self.cluster().zip(self.coordinator().filter(|&node| node != self.node())) {
            Some((cluster, node)) => cluster.ask_quickly(node, &Request::GroupOffsets(topic.clone(), index)).await,
            None => self.groups_progress_here(topic, index),
        }
    }

    pub(crate) fn groups_progress_here(&self, topic: &TopicId, index: u32) -> Result<BTreeMap<String, Offset>> {
        // Asked on both sides, since the offsets are forgotten when another broker takes over.
        self.check_groups_are_served()?;
        let progress = self.groups.offsets.of_partition(topic, index);
        self.check_groups_are_served().map(|()| progress)
    }

    pub(crate) async fn forget_offsets_of_deleted_topics(&self) {
        let mut stale = self.groups.offsets.keys_where(|_| true);
        // Looked up afterwards, so that a topic which has only just been made is known.
        let names = &self.registry.loaded().names;
        stale.retain(|key| !names.contains_key(&key.topic_id));
        if let Err(error) = self.groups.store_offsets(stale.into_iter().map(|key| (key, None)).collect()).await {
            tracing::warn!("groups' offsets in deleted topics stay on disk for now: {error}");
        }
    }

    /// What a group last committed in one partition, even if that is offline.
    pub fn committed(&self, group: &str, topic: &Topic, partition: u32) -> Option<Commit> {
        self.groups.offsets.0.read().get(&key(group, topic, partition)).map(|(value, _)| value.commit.clone())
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
