//! Works out a segment's summary and indexes from its batches, whether they are being appended,
//! recovered or rewritten.

use serde::{Deserialize, Serialize};

use super::index::{OffsetEntry, TimeEntry};
use super::{FileKind, Segment, Stage};
use crate::disk::{Access, Document};
use crate::{Batch, Folder, Offset, Result, Size, Timestamp, crc};

/// Tells a segment from every other that its partition has had, even at the same base offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SegmentId(pub u64);

impl SegmentId {
    /// Of a segment that no manifest has named yet.
    pub const NONE: Self = Self(0);
}

/// What the manifest has of a closed segment. The `.summary` file is a copy, from which a lost manifest is rebuilt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    #[serde(default)]
    pub id: SegmentId,
    #[serde(flatten)]
    pub segment: Segment,
    /// Indexes are never synced: one that does not match its checksum is rebuilt.
    pub index_crc: u32,
    pub time_index_crc: u32,
    /// It was worked out from a damaged file, and so is worked out again at each start.
    pub provisional: bool,
}

impl Document for Summary {
    const VERSION: u32 = 2;
}

impl Summary {
    /// Writes the `.summary` file. The manifest has the same, so neither a crash nor a failure here loses anything.
    pub fn write_copy(&self, folder: &Folder) {
        if let Err(error) = folder.write(&FileKind::Summary.name(self.segment.base_offset), &self.encode()) {
            tracing::warn!("{error}");
        }
    }

    /// Whether `file` says the same. One of format 1 has no id.
    pub fn is_copied_in(&self, file: Option<Self>) -> bool {
        file == Some(*self) || file == Some(Self { id: SegmentId::NONE, ..*self })
    }

    pub fn indexes_are_intact(&self, folder: &Folder) -> Result<bool> {
        let crc = |kind: FileKind| -> Result<Option<u32>> {
            Ok(folder.map(&kind.name(self.segment.base_offset))?.map(|index| crc::of(&index)))
        };
        Ok(crc(FileKind::Index)? == Some(self.index_crc) && crc(FileKind::TimeIndex)? == Some(self.time_index_crc))
    }
}

/// An index that is being written: a part on disk, and the newest entries in memory.
#[derive(Clone, Debug, Default)]
pub struct GrowingIndex {
    pub unwritten: Vec<u8>,
    written: Option<Size>,
    crc: u32,
}

impl GrowingIndex {
    /// Whether it has been written. Until then, a file of its name is left over from before a crash.
    pub fn has_file(&self) -> bool {
        self.written.is_some()
    }

    fn size(&self) -> Size {
        self.written.unwrap_or_default() + Size::of(&self.unwritten)
    }

    fn write(&mut self, folder: &Folder, name: impl FnOnce() -> String) -> Result<()> {
        let access = match self.written {
            None => Access::Truncate,
            Some(_) if self.unwritten.is_empty() => return Ok(()),
            Some(_) => Access::Write,
        };
        folder.open(&name(), access)?.write_at(&self.unwritten, self.written.unwrap_or_default())?;
        self.written = Some(self.size());
        self.crc = crc::extended(self.crc, &std::mem::take(&mut self.unwritten));
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub struct Tracker {
    pub segment: Segment,
    pub index: GrowingIndex,
    pub time_index: GrowingIndex,
    /// Kafka rolls by record time, counted from here.
    pub first_timestamp: Option<Timestamp>,
    unindexed: Size,
    newest: Option<TimeEntry>,
    newest_indexed: Option<TimeEntry>,
}

impl Tracker {
    pub fn new(base_offset: Offset) -> Self {
        Self {
            segment: Segment::empty(base_offset),
            index: GrowingIndex::default(),
            time_index: GrowingIndex::default(),
            first_timestamp: None,
            unindexed: Size(0),
            newest: None,
            newest_indexed: None,
        }
    }

    /// Notes that `batch` follows those seen so far.
    pub fn add(&mut self, batch: &Batch<'_>, index_interval: Size) {
        let offset = batch.last_offset();
        let timestamp = batch.max_timestamp();
        if timestamp > self.segment.max_timestamp.unwrap_or(Timestamp::NONE) {
            self.segment.max_timestamp = Some(timestamp);
            self.first_timestamp.get_or_insert(timestamp);
            self.newest = Some(TimeEntry { timestamp, offset });
        }
        if self.unindexed > index_interval {
            let entry = OffsetEntry { offset, position: self.segment.size };
            entry.encode(self.segment.base_offset, &mut self.index.unwritten);
            self.index_newest();
            self.unindexed = Size(0);
        }
        self.unindexed += batch.size();
        self.segment.size += batch.size();
        self.segment.next_offset = batch.next_offset();
        self.segment.records += u64::from(batch.record_count());
        self.segment.empty_batches += u64::from(batch.record_count() == 0);
        self.segment.digest = self.segment.digest.with(batch);
        self.segment.has_transactions |= batch.is_transactional() || batch.is_control();
    }

    /// Whether another batch might take an index past `limit`, counting the closing time entry.
    pub fn index_is_full(&self, limit: Size) -> bool {
        self.index.size() + Size(8) > limit || self.time_index.size() + Size(2 * 12) > limit
    }

    fn index_newest(&mut self) {
        if let Some(entry) = self.newest.filter(|_| self.newest != self.newest_indexed) {
            entry.encode(self.segment.base_offset, &mut self.time_index.unwritten);
            self.newest_indexed = self.newest;
        }
    }

    pub fn write_indexes(&mut self, folder: &Folder, stage: Stage) -> Result<()> {
        let base = self.segment.base_offset;
        self.index.write(folder, || FileKind::Index.staged(base, stage))?;
        self.time_index.write(folder, || FileKind::TimeIndex.staged(base, stage))
    }

    /// Completes the indexes of a segment that gets no more batches.
    pub fn finish(&mut self, folder: &Folder, stage: Stage) -> Result<Summary> {
        self.index_newest();
        self.write_indexes(folder, stage)?;
        Ok(Summary {
            id: SegmentId::NONE,
            segment: self.segment,
            index_crc: self.index.crc,
            time_index_crc: self.time_index.crc,
            provisional: false,
        })
    }
}
