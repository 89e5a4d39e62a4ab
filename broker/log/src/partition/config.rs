//! The settings that a log goes by.

use std::time::Duration;

use crate::Size;

/// Whose time a record carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimestampType {
    /// The producer's.
    CreateTime,
    /// The broker's, as it appends the record.
    LogAppendTime,
}

/// A log's settings. Each field names the topic setting that it comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogConfig {
    /// `segment.bytes`
    pub segment_size: Size,
    /// `segment.ms`, by the records' time or the broker's.
    pub segment_age: Duration,
    /// `segment.jitter.ms`: each segment's `segment_age` is shorter by a random time below this.
    pub segment_jitter: Duration,
    /// How long a segment may stay open, by the broker's clock, for `max.compaction.lag.ms` to be met.
    pub cleaning_deadline: Option<Duration>,
    /// `segment.index.bytes`
    pub index_size: Size,
    /// `index.interval.bytes`
    pub index_interval: Size,
    /// `max.message.bytes`
    pub max_batch_size: Size,
    /// `message.timestamp.type`
    pub timestamp_type: TimestampType,
    /// `flush.messages`: sync once this many records are unsynced.
    pub flush_records: Option<u64>,
    /// `flush.ms`: sync once a record has been unsynced for this long.
    pub flush_interval: Option<Duration>,
    /// `file.delete.delay.ms`
    pub file_delete_delay: Duration,
    /// The broker's `producer.id.expiration.ms`
    pub producer_expiry: Duration,
    /// The broker's `log.min.free.bytes`; by default it goes by the disk's size.
    pub min_free: Option<Size>,
    /// Whether a last batch that the disk tore after syncing it is kept as damage, rather than cut off.
    pub keeps_torn_batch: bool,
    /// Whether records are committed only by `Log::raise_high_watermark`, and not by a flush or a sync.
    pub is_committed_by_caller: bool,
}

impl Default for LogConfig {
    fn default() -> Self {
        Self {
            segment_size: Size::mib(1024),
            segment_age: Duration::from_hours(168),
            segment_jitter: Duration::ZERO,
            cleaning_deadline: None,
            index_size: Size::mib(10),
            index_interval: Size::kib(4),
            max_batch_size: Size(1_048_588),
            timestamp_type: TimestampType::CreateTime,
            flush_records: Some(1),
            flush_interval: None,
            file_delete_delay: Duration::from_secs(60),
            producer_expiry: Duration::from_hours(24),
            min_free: None,
            keeps_torn_batch: false,
            is_committed_by_caller: false,
        }
    }
}

impl LogConfig {
    /// The largest batch that the log takes, and the setting that says so.
    pub fn batch_limit(&self) -> (Size, &'static str) {
        (self.max_batch_size, "max.message.bytes").min((self.segment_size, "segment.bytes"))
    }
}
