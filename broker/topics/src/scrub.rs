//! Reads every replica's checksums in the background, so that damage is found while another copy is still good.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use weir_base::{blocking, random};
use weir_cleaner::Throttle;
use weir_log::{Offset, Scrub, Size};
use weir_partition::Partition;

use crate::Topics;

/// How much is read in one turn on a disk thread.
const STEP: Size = Size::mib(1);

/// What a turn counts as at least, so that thousands of empty partitions are paced too.
const LEAST_COST: Size = Size::kib(64);

/// The first round waits this long, so that a start has the disk to itself.
const FIRST_DELAY: Duration = Duration::from_mins(5);

/// How soon a change to the interval is noticed.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Scrubs all of `topics` once in each `log.scrub.interval.ms`, until dropped.
pub async fn keep_scrubbed(topics: &Topics) -> ! {
    let throttle = Throttle::default();
    let mut last_began = Instant::now();
    let mut longest_wait = FIRST_DELAY;
    loop {
        let is_due = |interval: Duration| last_began.elapsed() >= interval.min(longest_wait);
        while !topics.settings().scrub_interval.is_some_and(is_due) {
            sleep(POLL_INTERVAL).await;
        }
        last_began = Instant::now();
        longest_wait = Duration::MAX;
        let mut partitions = Vec::from_iter(topics.all().iter().flat_map(|topic| topic.open_partitions()));
        // A broker that is often restarted must not always read the same ones.
        let first = usize::from_ne_bytes(random()) % partitions.len().max(1);
        partitions.rotate_left(first);
        for partition in partitions {
            scrub(topics, &partition, &throttle).await;
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// The log remembers what is found, and whoever can mend it asks the log.
async fn scrub(topics: &Topics, partition: &Arc<Partition>, throttle: &Throttle) {
    let mut scrub = Scrub::starting_at(partition.log(), Offset(0));
    while !scrub.is_done() && partition.is_open() && topics.settings().scrub_interval.is_some() {
        let reading = partition.clone();
        let step = blocking(move || reading.log().scrub(&mut scrub, STEP).map(|size| (scrub, size))).await;
        let size;
        (scrub, size) = match step {
            Ok(step) => step,
            Err(weir_log::Error::Damaged(_)) => return,
            Err(error) => return tracing::error!("cannot scrub {}: {error}", partition.name()),
        };
        throttle.set(topics.settings().scrub_rate);
        throttle.pay_and_wait(size.max(LEAST_COST)).await;
    }
    // Its damaged file has been restored.
    if scrub.is_done() && partition.log().has_damage() {
        let _ = partition.with_cleaner(|partition| partition.log().recheck_damage()).await;
    }
}
