//! Groups' lag: how many records each has yet to read, as the partitions' leaders count them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_base::{Result, blocking};
use weir_log::{Offset, Size};
use weir_partition::Partition;
use weir_topics::{LeaderHandler, LeaderRequest, Leaders, Pace, Topic, Topics};

use crate::{GroupInfo, GroupOffset};

/// How much log is read to count all groups' lag, however many there are. Every scrape counts it.
const MAX_READ: Size = Size::mib(64);

/// How many records are left from each of these offsets on?
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CountLag {
    /// By topic and partition.
    offsets: BTreeMap<String, BTreeMap<i64, BTreeSet<Offset>>>,
    /// Each offset's share of [`MAX_READ`].
    max_read: Size,
}

/// A leader's answer for one partition.
#[derive(Serialize, Deserialize)]
pub struct PartitionLag {
    high_watermark: Offset,
    /// For each committed offset, the records from there to the high watermark.
    records_from: Vec<(Offset, u64)>,
}

/// The lag of some groups, in each partition whose leader answered.
pub struct Lags(BTreeMap<String, Vec<Result<PartitionLag>>>);

impl Lags {
    /// The lag of `groups`, in the topics that they have offsets in or are assigned.
    pub(crate) async fn count(topics: &Topics, leaders: &Leaders, groups: Vec<&GroupInfo>) -> Self {
        let request = CountLag::of(groups);
        let topics = Vec::from_iter(request.offsets.keys().flat_map(|name| topics.get(name)));
        let answers = leaders.ask(&Arc::new(LagCounter), &topics, request).await;
        Self(topics.iter().map(|topic| topic.name().into()).zip(answers).collect())
    }

    /// Whether there is such a partition, be its leader up or not.
    pub fn has_partition(&self, topic: &str, partition: i64) -> bool {
        self.0.get(topic).is_some_and(|all| (0..all.len() as i64).contains(&partition))
    }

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

impl CountLag {
    /// A topic that is assigned and has no offsets yet is there too, for its high watermarks.
    fn of(groups: Vec<&GroupInfo>) -> Self {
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
}

impl LeaderRequest for CountLag {
    const NAME: &'static str = "count_lag";
    const PACE: Pace = Pace::Quick;
    type Response = PartitionLag;
}

pub struct LagCounter;

impl LeaderHandler<CountLag> for LagCounter {
    async fn answer(
        self: Arc<Self>,
        topic: Arc<Topic>,
        partition: Arc<Partition>,
        request: Arc<CountLag>,
    ) -> Result<PartitionLag> {
        blocking(move || {
            let offsets = request.offsets.get(topic.name()).and_then(|all| all.get(&partition.index().into()));
            let high_watermark = partition.high_watermark();
            let count =
                |&offset: &Offset| (offset, topic.count_records(&partition, offset..high_watermark, request.max_read));
            Ok(PartitionLag { high_watermark, records_from: offsets.into_iter().flatten().map(count).collect() })
        })
        .await
    }
}
