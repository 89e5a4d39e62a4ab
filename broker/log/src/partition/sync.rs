//! Flushing appends: concurrent writers share one sync.

use std::ops::Deref;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};

use super::Log;
use super::sync_point::SyncPoint;
use crate::disk::File;
use crate::{Error, Offset, Result, Segment};

impl Log {
    /// Syncs the records below `end` if `flush.messages` says to, or a transaction is open. They are then committed, or with
    /// `is_committed_by_caller` they may be, by [`Log::raise_high_watermark`].
    pub fn flush(&self, end: Offset) -> Result<()> {
        let unsynced = u64::try_from(end - self.synced_offset()).unwrap_or(0);
        // A commit counts on its records, and to lose some would leave part of a transaction.
        let has_undecided = || self.transactions.lock().undecided_from().is_some();
        if self.config().flush_records.is_some_and(|most| unsynced >= most) || has_undecided() {
            self.sync_to(end)?;
        }
        self.note_flushed(end);
        Ok(())
    }

    /// Makes the records below `end` durable and readable.
    pub fn sync_to(&self, end: Offset) -> Result<()> {
        let _operation = self.begin_operation();
        let _syncing = self.syncing.lock();
        if self.synced_offset() >= end {
            return Ok(());
        }
        let (file, segment) = {
            let mut active = self.active.lock();
            active.unsynced_since = None;
            (active.file.clone(), active.tracker.segment)
        };
        // Without a file there has been a roll meanwhile, and that synced everything.
        let Some(file) = file else { return Ok(()) };
        let started = Instant::now();
        file.sync().map_err(|error| self.stop(error))?;
        if let Some(observe) = self.sync_observer.get() {
            observe(started.elapsed());
        }
        // The sync point is not synced itself, so it may lag and never leads.
        if let Err(error) = self.write_sync_point(&segment) {
            tracing::warn!("{error}");
        }
        self.note_synced(segment.next_offset);

        let mut active = self.active.lock();
        if active.tracker.segment.next_offset == segment.next_offset {
            active.file = None;
        }
        Ok(())
    }

    pub(super) fn write_sync_point(&self, synced: &Segment) -> Result<File> {
        let manifest = *self.manifest_version.lock();
        SyncPoint::write(&self.folder, synced, manifest)
    }

    /// Has `observe` told how long each sync of appended records takes.
    pub fn observe_syncs(&self, observe: impl Fn(Duration) + Send + Sync + 'static) {
        self.sync_observer.get_or_init(|| Box::new(observe));
    }

    /// The offset below which records are durable.
    pub fn synced_offset(&self) -> Offset {
        Offset(self.synced_offset.load(Ordering::Acquire))
    }

    pub(super) fn note_synced(&self, end: Offset) {
        self.note_flushed(end);
        self.synced_offset.fetch_max(end.0, Ordering::AcqRel);
    }

    fn note_flushed(&self, end: Offset) {
        // The caller's `end` may be from before a truncation.
        let end = end.min(self.end_offset());
        self.flushed_offset.fetch_max(end.0, Ordering::AcqRel);
        if !self.config().is_committed_by_caller {
            self.high_watermark.fetch_max(end.0, Ordering::AcqRel);
        }
    }
}

/// A file on which a failed sync stays failed. The kernel reports lost writes once and then
/// forgets them, so a second try would succeed and lie.
pub struct SyncedFile {
    file: File,
    failure: Mutex<Option<String>>,
}

/// How many [`SyncedFile`]s the process has open.
static OPEN: AtomicU64 = AtomicU64::new(0);

impl SyncedFile {
    pub fn new(file: File) -> Self {
        OPEN.fetch_add(1, Ordering::Relaxed);
        Self { file, failure: Mutex::new(None) }
    }

    /// Whether these have taken a quarter of the files that the process may open.
    pub fn are_too_many() -> bool {
        static MOST: LazyLock<u64> = LazyLock::new(|| getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4);
        OPEN.load(Ordering::Relaxed) > *MOST
    }

    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        let mut failure = self.failure.lock();
        if let Some(cause) = failure.clone() {
            return Err(Error::Stopped { path: self.file.path().to_owned(), cause });
        }
        self.file.sync().inspect_err(|error| *failure = Some(error.to_string()))
    }
}

impl Drop for SyncedFile {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Deref for SyncedFile {
    type Target = File;

    fn deref(&self) -> &File {
        &self.file
    }
}
