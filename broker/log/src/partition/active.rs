//! The segment that takes writes.

use std::sync::Arc;

use super::LogConfig;
use super::sync::SyncedFile;
use crate::disk::Access;
use crate::segment::{FileKind, MAX_SPAN, Stage, Tracker};
use crate::{Batch, Folder, Result, Size, Timestamp};

pub struct Active {
    pub file: Arc<SyncedFile>,
    pub tracker: Tracker,
    pub unsynced_since: Option<Timestamp>,
}

impl Active {
    /// Opens the segment that `tracker` describes, creating its files if need be.
    pub fn open(folder: &Folder, mut tracker: Tracker) -> Result<Self> {
        let file = folder.open(&FileKind::Log.name(tracker.segment.base_offset), Access::Write)?;
        tracker.write_indexes(folder, Stage::Live)?;
        folder.sync()?;
        Ok(Self { file: Arc::new(SyncedFile::new(file)), tracker, unsynced_since: None })
    }

    pub fn is_empty(&self) -> bool {
        self.tracker.segment.size == Size(0)
    }

    /// Whether the broker's clock says to roll.
    pub fn is_due(&self, config: &LogConfig, now: Timestamp) -> bool {
        let most = config.segment_age.min(config.cleaning_deadline.unwrap_or(config.segment_age));
        self.tracker.segment.opened_at.is_some_and(|opened_at| opened_at + most <= now)
    }

    /// Whether `batch` may go here, or has to start a new segment.
    pub fn admits(&self, batch: &Batch<'_>, config: &LogConfig, now: Timestamp) -> bool {
        let (tracker, segment) = (&self.tracker, &self.tracker.segment);
        let full = segment.size + batch.size() > config.segment_size
            || batch.last_offset() - segment.base_offset > MAX_SPAN
            || tracker.index_is_full(config.index_size);
        let old = self.is_due(config, now)
            || tracker.first_timestamp.is_some_and(|first| batch.max_timestamp().since(first) > config.segment_age);
        self.is_empty() || !(full || old)
    }
}
