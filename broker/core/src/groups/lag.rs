//! Groups' lag: how many records each has yet to read, as the partitions' leaders count them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_log::{Offset, Size};

use super::{GroupInfo, GroupOffset};
use crate::cluster::Question;
use crate::{Broker, Partition, Result, Topic, blocking};

/// How much log is read to count all groups' lag, however many there are. Every scrape counts it.
const MAX_READ: Size = Size::mib(64);

/// The offsets that groups have committed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CommittedOffsets {
    /// By topic and partition.
    offsets: BTreeMap<String, BTreeMap<i64, BTreeSet<Offset>>>,
    /// Each offset's share of [`MAX_READ`].
    max_read: Size,
}

/// A leader's answer for one partition.
#[derive(Serialize, Deserialize)]
pub(crate) struct PartitionLag {
    high_watermark: Offset,
    /// For each committed offset, the records from there to the high watermark.
    records_from: Vec<(Offset, u64)>,
}

/// The lag of some groups, in each partition whose leader answered.
pub struct Lags(BTreeMap<String, Vec<Result<PartitionLag>>>);

impl Lags {
    /// The high watermark that the lag was counted up to.
    pub fn high_watermark(&self, topic: &str, partition: i64) -> Option<Offset> {
        Some(self.partition(topic, partition)?.high_watermark)
    }

    /// How many records are left from a group's offset on. Removed records do not count.
    pub fn of(&self, committed: &GroupOffset) -> Option<u64> {
        let counts = &self.partition(&committed.topic, committed.partition)?.records_from;
        counts.iter().find(|(offset, _)| *offset == committed.offset).map(|&(_, records)| records)
    }

    fn partition(&self, topic: &str, partition: i64) -> Option<&PartitionLag> {
        self.0.get(topic)?.get(usize::try_from(partition).ok()?)?.as_ref().ok()
    }
}

impl CommittedOffsets {
    /// A topic that is assigned and has no offsets yet is there too, for its high watermarks.
    fn of<'a>(groups: impl IntoIterator<Item = &'a GroupInfo>) -> Self {
        let mut all = Self::default();
        for group in groups {
            for topic in group.members.iter().flat_map(|member| member.assignment.partitions.keys()) {
                all.offsets.entry(topic.clone()).or_default();
            }
            for GroupOffset { topic, partition, offset } in &group.offsets {
                all.offsets.entry(topic.clone()).or_default().entry(*partition).or_default().insert(*offset);
            }
        }
        let count: usize = all.offsets.values().flat_map(BTreeMap::values).map(BTreeSet::len).sum();
        all.max_read = Size(MAX_READ.0.div_ceil(count.max(1) as u64));
        all
    }

    /// Counts in a partition that this broker leads.
    pub(crate) async fn lag_in(&self, topic: &Topic, partition: Arc<Partition>) -> PartitionLag {
        let offsets = self.offsets.get(topic.name()).and_then(|partitions| partitions.get(&partition.index().into()));
        let offsets = offsets.cloned().unwrap_or_default();
        let max_read = self.max_read;
        blocking(move || {
            let high_watermark = partition.high_watermark();
            let count = |offset: Offset| (offset, partition.log.count_records(offset..high_watermark, max_read));
            PartitionLag { high_watermark, records_from: offsets.into_iter().map(count).collect() }
        })
        .await
    }
}

impl Broker {
    /// The lag of `groups`, in the topics that they have offsets in or are assigned.
    pub async fn lags<'a>(self: &Arc<Self>, groups: impl IntoIterator<Item = &'a GroupInfo>) -> Lags {
        let committed = CommittedOffsets::of(groups);
        let topics = Vec::from_iter(committed.offsets.keys().flat_map(|name| self.topic(name)));
        let answers = match self.cluster() {
            Some(cluster) => self.ask_leaders(cluster, &topics, Question::Lag(committed), None).await,
            None => count_here(&topics, &committed).await,
        };
        Lags(topics.iter().map(|topic| topic.name().into()).zip(answers).collect())
    }
}

async fn count_here(topics: &[Arc<Topic>], committed: &CommittedOffsets) -> Vec<Vec<Result<PartitionLag>>> {
    let mut all = Vec::new();
    for topic in topics {
        let mut lags = Vec::new();
        for slot in topic.slots() {
            lags.push(match slot {
                Ok(partition) => Ok(committed.lag_in(topic, partition).await),
                Err(offline) => Err(offline.into()),
            });
        }
        all.push(lags);
    }
    all
}
