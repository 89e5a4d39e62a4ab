//! The settings that a pass goes by.

use std::time::Duration;

use weir_log::Size;

use crate::MarkedReasons;

/// A partition's cleaning settings. Each field names the setting that it comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CleanerConfig {
    /// `cleanup.policy` has `compact`: keys compete and tombstones count.
    pub compact: bool,
    /// Set if `cleanup.policy` has `delete`.
    pub retention: Option<Retention>,
    /// `delete.retention.ms`
    pub tombstone_retention: Duration,
    /// `min.compaction.lag.ms`
    pub min_lag: Duration,
    /// `max.compaction.lag.ms`, less the time that it takes to notice and act.
    pub max_lag: Option<Duration>,
    /// `min.cleanable.dirty.ratio`
    pub min_dirty_ratio: f64,
    /// `weir.markers`
    pub markers: MarkedReasons,
    /// One thread's share of `log.cleaner.dedupe.buffer.size`.
    pub memory: Size,
    /// The share that all partitions' key indexes have between them.
    pub index_memory: Size,
}

/// Kafka's two limits on what a partition keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    /// `retention.ms`
    pub age: Option<Duration>,
    /// `retention.bytes`
    pub size: Option<Size>,
}

impl CleanerConfig {
    /// All threads' shares of `log.cleaner.dedupe.buffer.size`.
    pub(crate) fn buffer(&self) -> Size {
        Size(self.memory.0.saturating_mul(rayon::current_num_threads() as u64))
    }

    /// How many records a thread may sort at once.
    pub(crate) fn sort_capacity(&self) -> usize {
        // A record with every fact takes 97 bytes; the rest is for its state in the plan.
        const BYTES_PER_RECORD: usize = 112;
        (self.memory.as_usize() / BYTES_PER_RECORD).clamp(1, u32::MAX as usize)
    }
}
