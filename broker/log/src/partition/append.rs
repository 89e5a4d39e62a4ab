//! Appending batches, and rolling to a new segment.

use std::ops::Range;
use std::sync::atomic::Ordering;

use super::active::Active;
use super::sync::SyncedFile;
use super::{Log, LogConfig, TimestampType};
use crate::batch::{BatchMut, Flaw};
use crate::disk::Access;
use crate::producers::{Producers, Written};
use crate::segment::{FileKind, Stage, Tracker};
use crate::{
    Batch, Error, LeaderEpoch, Misorder, Offset, OpenTransaction, Outcome, ProducerIdAndEpoch, Result, Size, Timestamp,
    TransactionMarker, TransactionNumber,
};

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
            if batch.size() > limit && !is_brokers(&batch) {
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
    /// They may be neither durable nor readable until [`Log::flush`]. A batch of an idempotent
    /// producer must come alone, and if it is a retry, the answer is the one that it got before.
    pub fn append(&self, batches: &mut [u8], epoch: LeaderEpoch) -> Result<Appended> {
        self.append_enrolled(batches, None, epoch)
    }

    /// The same for batches that may open a transaction here, if its coordinator has `enrolled` the partition in that.
    pub fn append_enrolled(
        &self,
        batches: &mut [u8],
        enrolled: Option<TransactionNumber>,
        epoch: LeaderEpoch,
    ) -> Result<Appended> {
        self.append_unless_written(batches, epoch, |batch, producers| {
            let written = producers.check(batch)?;
            if written.is_none() {
                producers.check_transaction(batch, self.open_transaction_of(batch.producer_id()), enrolled)?;
            }
            Ok(written)
        })
    }

    /// Whether it could tell that a producer's next batch is out of order.
    pub fn knows_sequence_of(&self, producer: ProducerIdAndEpoch) -> bool {
        self.producers.lock().knows_sequence_of(producer)
    }

    /// Appends a marker, unless the log has had it. One that is sent again must not end its producer's next transaction.
    pub fn end_transaction(&self, marker: &TransactionMarker, epoch: LeaderEpoch) -> Result<Appended> {
        let mut batch = marker.to_batch(self.clock.now());
        self.append_unless_written(&mut batch, epoch, |_, producers| Ok(producers.check_marker(marker)))
    }

    /// Aborts a transaction that its coordinator does not know, if that very one is still open.
    pub fn abort_orphan(&self, orphan: OpenTransaction, epoch: LeaderEpoch) -> Result<Appended> {
        let producer = orphan.producer;
        // With a later number, it would pass for the marker of a transaction that has yet to come.
        let number = self.producers.lock().last_marker_of(producer.id).unwrap_or_default();
        let mut batch = TransactionMarker { producer, outcome: Outcome::Abort, number }.to_batch(self.clock.now());
        self.append_unless_written(&mut batch, epoch, |_, _| match self.open_transaction_of(producer.id) {
            Some(open) if open == orphan => Ok(None),
            _ => Err(Misorder::Ended { id: producer.id }),
        })
    }

    /// `check` is shown the first batch while nothing else is appended.
    fn append_unless_written(
        &self,
        mut batches: &mut [u8],
        epoch: LeaderEpoch,
        check: impl FnOnce(&Batch<'_>, &Producers) -> Result<Option<Written>, Misorder>,
    ) -> Result<Appended> {
        self.validate(batches)?;
        let _operation = self.begin_operation();
        let config = self.config();
        let mut active = self.active.lock();
        self.check_writable()?;
        let first = active.tracker.segment.next_offset;
        let now = self.clock.now();
        let stamps = config.timestamp_type == TimestampType::LogAppendTime;
        let truncations = self.truncations();
        if let Ok(batch) = Batch::frame(batches)
            && let Some(written) = check(&batch, &self.producers.lock())?
        {
            return Ok(Appended {
                offsets: written.offsets,
                time: stamps.then_some(written.max_timestamp),
                truncations,
            });
        }
        if Batch::frame(batches).is_ok_and(|batch| is_brokers(&batch)) {
            self.check_room_for_own_batches(Size::of(batches))?;
        } else {
            self.check_room_to_append(Size::of(batches))?;
        }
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
        let file = active.writer(&self.folder).map_err(|error| match error {
            Error::Damaged(damage) => self.found(damage),
            other => other,
        })?;
        let end = active.tracker.segment.size;
        if let Err(error) = file.write_at(batch.bytes(), end) {
            // A full disk is no reason to stop for good, as long as no half batch stays behind.
            file.truncate(end).map_err(|error| self.stop(error))?;
            return Err(error);
        }
        active.tracker.add(batch, config.index_interval);
        if batch.is_transactional() || batch.is_control() {
            self.transactions.lock().note(active.tracker.segment.base_offset, batch, self.high_watermark());
        }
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
        let open = self.transactions.lock().open().clone();
        self.producers.lock().save_changes(&self.folder, closed.next_offset, &open)?;

        // What needs room comes first, so that a full disk fails the roll and leaves the log running.
        let mut manifest = self.manifest.lock();
        self.reserve_lines(&mut manifest, 1)?;
        self.folder.open(&FileKind::Log.name(closed.next_offset), Access::Write)?;

        let next = Active::open(&self.folder, Tracker::new(closed.next_offset)).map_err(|error| self.stop(error))?;
        let summary = self.change_manifest(&mut manifest, |manifest| manifest.roll(summary))?;
        summary.write_copy(&self.folder);
        self.transactions.lock().close(&closed);
        self.write_transaction_files(&closed);
        *active = next;
        self.closed.write().push(closed);
        self.note_synced(closed.next_offset);
        Ok(())
    }
}

/// Cleaning waits for such a batch, so neither a limit on size nor a full disk may keep it out.
fn is_brokers(batch: &Batch<'_>) -> bool {
    batch.is_brokers_own() || batch.is_control()
}
