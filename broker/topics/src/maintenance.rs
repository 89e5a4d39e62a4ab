//! Has replicas do what is due by the clock: roll segments, sync by `flush.ms`, and unlink old files.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::sleep;
use weir_base::{TopicId, blocking};

use crate::Topics;

/// How often a topic with `flush.ms` is looked at, and any other on a broker with few partitions.
const INTERVAL: Duration = Duration::from_millis(250);

/// For each so many partitions, the others wait one interval more. That keeps an idle broker's CPU from growing.
const PARTITIONS_PER_INTERVAL: u64 = 250;
const MAX_INTERVALS: u64 = 16;

/// Maintains all of `topics`, until dropped.
pub async fn keep_maintained(topics: &Topics) -> ! {
    let changes = topics.subscribe();
    let has_flush_interval =
        |id: &TopicId| topics.any_with_id(id).is_some_and(|topic| topic.settings().log.flush_interval.is_some());
    let mut timed: BTreeSet<TopicId> = BTreeSet::new();
    let mut intervals_to_wait = 0;
    loop {
        timed.append(&mut changes.take());
        timed.retain(has_flush_interval);
        if intervals_to_wait == 0 {
            topics.maintain().await;
            intervals_to_wait = (topics.partition_count() / PARTITIONS_PER_INTERVAL).clamp(1, MAX_INTERVALS);
        } else if !timed.is_empty() {
            let due = Vec::from_iter(timed.iter().filter_map(|id| topics.any_with_id(id)));
            blocking(move || due.iter().for_each(|topic| topic.maintain())).await;
        }
        sleep(INTERVAL).await;
        intervals_to_wait -= 1;
    }
}
