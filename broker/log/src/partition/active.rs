//! The segment that takes writes.

use std::sync::Arc;
use std::time::Duration;

use super::LogConfig;
use super::sync::SyncedFile;
use crate::batch::Flaw;
use crate::disk::Access;
use crate::segment::{FileKind, MAX_SPAN, Stage, Tracker, is_ahead_of};
use crate::{Batch, Damage, Folder, Result, Size, Timestamp};

pub struct Active {
    /// Open only while it has unsynced writes, so that idle partitions hold no files.
    pub file: Option<Arc<SyncedFile>>,
    pub tracker: Tracker,
    pub unsynced_since: Option<Timestamp>,
    /// How much of `segment.jitter.ms` this segment takes, from 0 to 1.
    jitter_share: f64,
}

impl Active {
    /// Takes up the segment that `tracker` describes, creating its files if need be.
    pub fn open(folder: &Folder, mut tracker: Tracker) -> Result<Self> {
        folder.open(&FileKind::Log.name(tracker.segment.base_offset), Access::Write)?;
        // The entries stay in memory until they are written, so a full disk need not keep readers out.
        if let Err(error) = tracker.write_indexes(folder, Stage::Live) {
            tracing::warn!("{error}");
        }
        sync_names(folder)?;
        Ok(Self { file: None, tracker, unsynced_since: None, jitter_share: fastrand::f64() })
    }

    /// The file, to append to.
    pub fn writer(&mut self, folder: &Folder) -> Result<Arc<SyncedFile>> {
        if let Some(file) = &self.file {
            return Ok(file.clone());
        }
        let file = folder.open(&FileKind::Log.name(self.tracker.segment.base_offset), Access::Write)?;
        let segment = &self.tracker.segment;
        // Something else has cut it short or removed it.
        let bytes = file.size()?.as_usize()..segment.size.as_usize();
        if !bytes.is_empty() {
            let path = file.path().to_owned();
            return Err(Damage { path, bytes, offsets: segment.offsets(), flaw: Flaw::Incomplete }.into());
        }
        Ok(self.file.insert(Arc::new(SyncedFile::new(file))).clone())
    }

    pub fn is_empty(&self) -> bool {
        self.tracker.segment.size == Size(0)
    }

    /// `segment.ms`, less this segment's jitter.
    fn max_age(&self, config: &LogConfig) -> Duration {
        let jitter = config.segment_jitter.min(config.segment_age).mul_f64(self.jitter_share);
        config.segment_age.saturating_sub(jitter)
    }

    /// Whether the broker's clock says to roll.
    pub fn is_due(&self, config: &LogConfig, now: Timestamp) -> bool {
        let most = self.max_age(config).min(config.cleaning_deadline.unwrap_or(Duration::MAX));
        // One that was opened while the clock was ahead would otherwise stay open until that time had come.
        self.tracker.segment.opened_at.is_some_and(|opened_at| opened_at + most <= now || is_ahead_of(opened_at, now))
    }

    /// Whether `batch` may go here, or has to start a new segment.
    pub fn admits(&self, batch: &Batch<'_>, config: &LogConfig, now: Timestamp) -> bool {
        let is_late = |first: Timestamp| batch.max_timestamp().since(first) > self.max_age(config);
        let old = self.is_due(config, now) || self.tracker.first_timestamp.is_some_and(is_late);
        self.has_room_for(batch, config) && (self.is_empty() || !old)
    }

    /// Whether `batch` fits here, whatever the time.
    pub fn has_room_for(&self, batch: &Batch<'_>, config: &LogConfig) -> bool {
        let tracker = &self.tracker;
        let segment = &tracker.segment;
        let full = segment.size + batch.size() > config.segment_size
            || batch.last_offset() - segment.base_offset > MAX_SPAN
            || tracker.index_is_full(config.index_size);
        self.is_empty() || !full
    }
}

/// Makes the names in `folder` durable, before the manifest or the sync point comes to rely on them.
pub fn sync_names(folder: &Folder) -> Result<()> {
    folder.sync()
}
