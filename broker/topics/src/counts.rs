//! What is counted in a topic, and so goes when the topic does.

use std::sync::atomic::{AtomicU64, Ordering};

use weir_cleaner::Removed;

/// A number that only grows.
#[derive(Debug, Default)]
pub struct Count(AtomicU64);

impl Count {
    /// Adds to it.
    pub fn add(&self, more: u64) {
        self.0.fetch_add(more, Ordering::Relaxed);
    }

    /// Its value, as a metric has it.
    pub fn get(&self) -> f64 {
        self.0.load(Ordering::Relaxed) as f64
    }
}

/// A topic's figures since the broker started.
#[derive(Debug, Default)]
#[expect(missing_docs, reason = "the metrics that they become document them")]
pub struct TopicCounts {
    pub records_in: Count,
    pub bytes_in: Count,
    pub bytes_out: Count,
    pub markers: Count,
    pub passes: Count,
    pub pass_millis: Count,
    /// In the order of [`TopicCounts::REASONS`].
    pub removed: [Count; 6],
    pub policy_records: Count,
    pub policy_errors: Count,
    pub policy_nanos: Count,
}

impl TopicCounts {
    /// Why records are removed.
    pub const REASONS: [&str; 6] = ["superseded", "spent", "expired", "erased", "retention", "aborted"];

    /// Counts what a pass has removed.
    pub fn add_removed(&self, Removed { superseded, spent, expired, erased, retention, aborted }: Removed) {
        for (count, more) in self.removed.iter().zip([superseded, spent, expired, erased, retention, aborted]) {
            count.add(more);
        }
    }
}
