//! Committing appends: concurrent writers share one sync.

use std::ops::Deref;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Log;
use crate::disk::{Access, Document, File};
use crate::{Error, Folder, Offset, Result, Segment, Size, Timestamp};

const MARK_FILE: &str = "weir-synced";

impl Log {
    /// Makes the records below `end` readable, first syncing them if `flush.messages` says to.
    pub fn commit(&self, end: Offset) -> Result<()> {
        let unsynced = u64::try_from(end - self.synced_offset()).unwrap_or(0);
        if self.config().flush_records.is_some_and(|most| unsynced >= most) {
            self.sync_to(end)?;
        }
        self.high_watermark.fetch_max(end.0, Ordering::AcqRel);
        Ok(())
    }

    /// Makes the records below `end` durable and readable.
    pub fn sync_to(&self, end: Offset) -> Result<()> {
        let mark = self.mark.lock();
        if self.synced_offset() >= end {
            return Ok(());
        }
        let (file, segment) = {
            let mut active = self.active.lock();
            active.unsynced_since = None;
            (active.file.clone(), active.tracker.segment)
        };
        file.sync().map_err(|error| self.stop(error))?;
        mark.write(&segment);
        self.note_synced(segment.next_offset);
        Ok(())
    }

    fn synced_offset(&self) -> Offset {
        Offset(self.synced_offset.load(Ordering::Acquire))
    }

    pub(super) fn note_synced(&self, end: Offset) {
        self.high_watermark.fetch_max(end.0, Ordering::AcqRel);
        self.synced_offset.fetch_max(end.0, Ordering::AcqRel);
    }
}

/// A file on which a failed sync stays failed. The kernel reports lost writes once and then
/// forgets them, so a second try would succeed and lie.
pub struct SyncedFile {
    file: File,
    failure: Mutex<Option<String>>,
}

impl SyncedFile {
    pub fn new(file: File) -> Self {
        Self { file, failure: Mutex::new(None) }
    }

    pub fn sync(&self) -> Result<()> {
        let mut failure = self.failure.lock();
        if let Some(cause) = failure.clone() {
            return Err(Error::Stopped { path: self.file.path().to_owned(), cause });
        }
        self.file.sync().inspect_err(|error| *failure = Some(error.to_string()))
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
    pub fn read(folder: &Folder) -> Result<Option<Self>> {
        Self::load_if_intact(folder, MARK_FILE)
    }
}

/// The mark is written after each sync but not synced itself, so it may lag and never leads.
pub struct MarkFile(File);

impl MarkFile {
    pub fn open(folder: &Folder) -> Result<Self> {
        folder.open(MARK_FILE, Access::Write).map(Self)
    }

    pub fn write(&self, synced: &Segment) {
        let &Segment { base_offset, next_offset, size, opened_at, .. } = synced;
        let mut bytes = Mark { base_offset, next_offset, size, opened_at }.encode();
        // One length for every mark, within one sector: each overwrites the last, atomically.
        bytes.resize(255, b' ');
        bytes.push(b'\n');
        if let Err(error) = self.0.write_at(&bytes, Size(0)) {
            tracing::warn!("{error}");
        }
    }

    pub fn sync(&self) -> Result<()> {
        self.0.sync()
    }
}
