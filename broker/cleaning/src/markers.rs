//! Writes markers in the background, as keys expire or are erased.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until};
use weir_base::TopicId;
use weir_partition::Partition;
use weir_topics::{Rules, Topic, Topics};

use crate::passes::Passes;

/// How often a partition with markers is looked at.
const INTERVAL: Duration = Duration::from_millis(200);
/// How long one is left alone after a failure.
const REST: Duration = Duration::from_secs(1);

pub struct MarkerWriter {
    pub topics: Arc<Topics>,
    pub passes: Arc<Passes>,
}

impl MarkerWriter {
    pub async fn run(&self) -> ! {
        let changes = self.topics.subscribe();
        let mut marking: BTreeSet<TopicId> = BTreeSet::new();
        // One slow partition holds up no other.
        let mut writes = FuturesUnordered::new();
        let mut busy: BTreeMap<TopicId, BTreeSet<u32>> = BTreeMap::new();
        let mut next_look = Instant::now();
        loop {
            tokio::select! {
                biased;
                Some((id, index)) = writes.next() => {
                    busy.entry(id).or_default().remove(&index);
                }
                () = changes.ready() => {
                    marking.append(&mut changes.take());
                    marking.retain(|id| self.topics.any_with_id(id).is_some_and(|topic| topic.rules().has_markers()));
                }
                () = sleep_until(next_look), if !marking.is_empty() => {
                    next_look = Instant::now() + INTERVAL;
                    busy.retain(|_, indexes| !indexes.is_empty());
                    for topic in marking.iter().filter_map(|id| self.topics.any_with_id(id)) {
                        for (partition, rules) in due_partitions(&topic) {
                            if busy.entry(topic.id().clone()).or_default().insert(partition.index()) {
                                writes.push(self.write(topic.clone(), partition, rules));
                            }
                        }
                    }
                }
            }
        }
    }

    async fn write(&self, topic: Arc<Topic>, partition: Arc<Partition>, rules: Rules) -> (TopicId, u32) {
        if !self.passes.write_markers(&topic, &partition, rules).await {
            tokio::time::sleep(REST).await;
        }
        (topic.id().clone(), partition.index())
    }

    /// Writes those that are due, for those who move the clock by hand.
    pub async fn tick(&self) {
        for topic in self.topics.all() {
            for (partition, rules) in due_partitions(&topic) {
                self.passes.write_markers(&topic, &partition, rules).await;
            }
        }
    }
}

/// The partitions that this broker leads and that may be due a marker. A topic that may not be cleaned gets none.
fn due_partitions(topic: &Topic) -> Vec<(Arc<Partition>, Rules)> {
    let rules = topic.rules();
    if !rules.has_markers() || rules.obstacle().is_some() {
        return Vec::new();
    }
    let may_be_due = |partition: &Arc<Partition>| {
        let indexed = topic.indexed_under(partition, rules.clone());
        partition.serves() && indexed.is_ok_and(|indexed| indexed.index().may_have_due_markers(&indexed.source()))
    };
    topic.open_partitions().into_iter().filter(may_be_due).map(|partition| (partition, rules.clone())).collect()
}
