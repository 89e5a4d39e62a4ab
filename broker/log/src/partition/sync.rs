//! Committing appends: concurrent writers share one sync.

use std::ops::Deref;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use super::Log;
use crate::disk::{Access, Document, File};
use crate::{Error, Folder, Offset, Result, Segment, Size, Timestamp};

impl Log {
    /// Makes the records below `end` readable, first syncing them if `flush.messages` says to.
    pub fn commit(&self, end: Offset) -> Result<()> {
        let unsynced = u64::try_from(end - self.synced_offset()).unwrap_or(0);
        if self.config().flush_records.is_some_and(|most| unsynced >= most) {
            self.sync_to(end)?;
        }
        self.note_committed(end);
        Ok(())
    }

    /// Makes the records below `end` durable and readable.
    pub fn sync_to(&self, end: Offset) -> Result<()> {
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
        self.sync_observer.get().inspect(|observe| observe(started.elapsed()));
        // The mark is not synced itself, so it may lag and never leads.
        if let Err(error) = Mark::write(&self.folder, &segment) {
            tracing::warn!("{error}");
        }
        self.note_synced(segment.next_offset);

        let mut active = self.active.lock();
        if active.tracker.segment.next_offset == segment.next_offset {
            active.file = None;
        }
        Ok(())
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
        self.note_committed(end);
        self.synced_offset.fetch_max(end.0, Ordering::AcqRel);
    }

    fn note_committed(&self, end: Offset) {
        if !self.config().is_replica {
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

/// How many there are in the process.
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

/// How much of the active segment is known to be synced: bad bytes before this point are damage,
/// and after it a torn write.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Mark {
    pub base_offset: Offset,
    pub next_offset: Offset,
    pub size: Size,
    pub opened_at: Option<Timestamp>,
}

impl Document for Mark {
    const VERSION: u32 = 1;
}

impl Mark {
    pub const FILE: &str = "weir-synced";

    pub fn read(folder: &Folder) -> Result<Option<Self>> {
        Self::load_if_intact(folder, Self::FILE)
    }

    pub fn write(folder: &Folder, synced: &Segment) -> Result<File> {
        let &Segment { base_offset, next_offset, size, opened_at, .. } = synced;
        let mut bytes = Self { base_offset, next_offset, size, opened_at }.encode();
        // One length for every mark, within one sector: each overwrites the last, atomically.
        bytes.resize(255, b' ');
        bytes.push(b'\n');
        let file = folder.open(Self::FILE, Access::Write)?;
        file.write_at(&bytes, Size(0)).map(|()| file)
    }
}
