//! Appending batches, and rolling to a new segment.

use std::ops::Range;
use std::sync::atomic::Ordering;

use super::active::Active;
use super::sync::SyncedFile;
use super::{Log, LogConfig, TimestampType};
use crate::batch::{BatchMut, Flaw};
use crate::disk::Document;
use crate::segment::{FileKind, Stage, Tracker};
use crate::{Batch, Error, LeaderEpoch, Offset, Result, Size, Timestamp};

/// Where an append went.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Appended {
    /// The records' offsets.
    pub offsets: Range<Offset>,
    /// Their timestamp, under `LogAppendTime`.
    pub time: Option<Timestamp>,
    /// The log's [`Log::truncations`] at the time.
    pub truncations: u64,
}

impl Log {
    /// Checks that [`Log::append`] would take `batches`, which lie back to back.
    pub fn validate(&self, mut batches: &[u8]) -> Result<()> {
        self.check_writable()?;
        let (limit, setting) = self.config().batch_limit();
        while !batches.is_empty() {
            let batch = Batch::parse(batches)?;
            if batch.size() > limit {
                return Err(Error::TooLarge { size: batch.size(), setting, limit });
            }
            if batch.next_offset() - batch.base_offset() != i64::from(batch.record_count()) {
                return Err(Flaw::Offsets.into());
            }
            batches = &batches[batch.bytes().len()..];
        }
        Ok(())
    }

    /// Gives `batches` the next offsets and writes them. If one is invalid, none is written.
    ///
    /// They may be neither durable nor readable until [`Log::commit`]. A batch of an idempotent
    /// producer must come alone, and if it is a retry, the answer is the one that it got before.
    pub fn append(&self, mut batches: &mut [u8], epoch: LeaderEpoch) -> Result<Appended> {
        self.validate(batches)?;
        let config = self.config();
        let mut active = self.active.lock();
        self.check_writable()?;
        let (first, now) = (active.tracker.segment.next_offset, self.clock.now());
        let (stamps, truncations) = (config.timestamp_type == TimestampType::LogAppendTime, self.truncations());
        if let Ok(batch) = Batch::frame(batches)
            && let Some(written) = self.producers.lock().check(&batch)?
        {
            return Ok(Appended {
                offsets: written.offsets,
                time: stamps.then_some(written.max_timestamp),
                truncations,
            });
        }
        self.check_room(Size::of(batches))?;
        self.epochs.lock().begin(&self.folder, epoch, first)?;

        while !batches.is_empty() {
            let len = Batch::frame(batches)?.bytes().len();
            let (bytes, rest) = batches.split_at_mut(len);
            batches = rest;
            BatchMut(bytes).place(active.tracker.segment.next_offset, epoch);
            if stamps {
                BatchMut(bytes).stamp_append_time(now);
            }
            let batch = Batch::frame(bytes)?;
            if !active.admits(&batch, &config, now) {
                self.roll_locked(&mut active)?;
            }
            self.write(&mut active, &batch, &config, now)?;
        }
        let end = active.tracker.segment.next_offset;
        drop(active);
        // A file is not closed before its sync, or the kernel might forget that a write failed.
        if SyncedFile::are_too_many() {
            self.sync_to(end)?;
        }
        Ok(Appended { offsets: first..end, time: stamps.then_some(now), truncations })
    }

    pub(super) fn write(
        &self,
        active: &mut Active,
        batch: &Batch<'_>,
        config: &LogConfig,
        now: Timestamp,
    ) -> Result<()> {
        let (file, end) = (active.writer(&self.folder)?, active.tracker.segment.size);
        if let Err(error) = file.write_at(batch.bytes(), end) {
            // A full disk is no reason to stop for good, as long as no half batch stays behind.
            file.truncate(end).map_err(|error| self.stop(error))?;
            return Err(error);
        }
        active.tracker.add(batch, config.index_interval);
        self.end_offset.store(batch.next_offset().0, Ordering::Release);
        self.producers.lock().note(batch, now);
        active.tracker.segment.opened_at.get_or_insert(now);
        active.unsynced_since.get_or_insert(now);
        Ok(())
    }

    /// Closes the active segment, unless it is empty.
    pub fn roll(&self) -> Result<()> {
        let mut active = self.active.lock();
        self.check_writable()?;
        if active.is_empty() { Ok(()) } else { self.roll_locked(&mut active) }
    }

    pub(super) fn roll_locked(&self, active: &mut Active) -> Result<()> {
        if let Some(file) = &active.file {
            file.sync().map_err(|error| self.stop(error))?;
        }
        let mut summary = active.tracker.finish(&self.folder, Stage::Live)?;
        summary.segment.closed_at = Some(self.clock.now());
        let closed = summary.segment;
        self.producers.lock().save(&self.folder, closed.next_offset)?;

        // A summary closes the segment in the eyes of recovery, so no write may follow one.
        let name = FileKind::Summary.name(closed.base_offset);
        let draft = FileKind::Summary.staged(closed.base_offset, Stage::Cleaned);
        self.folder.write(&draft, &summary.encode())?.sync()?;
        *active = (self.folder.rename(&draft, &name))
            .and_then(|()| Active::open(&self.folder, Tracker::new(closed.next_offset)))
            .map_err(|error| self.stop(error))?;
        self.closed.write().push(closed);
        self.note_synced(closed.next_offset);
        Ok(())
    }
}
