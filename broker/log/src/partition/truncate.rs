//! Cuts off what a follower has and its leader has not.
//!
//! The cut is committed in the manifest, and then made by opening the log again. So a crash changes
//! nothing about how it is done.

use std::sync::atomic::Ordering;

use super::Log;
use super::manifest::Truncation;
use crate::segment::SegmentBytes;
use crate::{Batch, Offset, Result, Segment};

impl Log {
    /// Removes every batch that reaches `offset`. For the thread that may rewrite.
    pub fn truncate(&self, offset: Offset) -> Result<()> {
        let Some(&segment) = self.segments().iter().rfind(|segment| segment.base_offset <= offset) else {
            return self.restart_at(offset);
        };
        let mut last = Segment { opened_at: segment.opened_at, ..Segment::empty(segment.base_offset) };
        // A segment that goes whole is not read, since it may be going for its damage.
        let file = (offset > segment.base_offset).then(|| self.map(&segment)).transpose()?;
        for batch in file.iter().flat_map(SegmentBytes::scan) {
            let batch: Batch<'_> = batch.map_err(|damage| self.found(damage))?;
            if batch.next_offset() > offset {
                break;
            }
            last.size += batch.size();
            last.next_offset = batch.next_offset();
        }
        drop(file);
        self.cut(&last, true)
    }

    /// Removes everything, and goes on from `offset`. For the thread that may rewrite.
    pub fn restart_at(&self, offset: Offset) -> Result<()> {
        self.cut(&Segment::empty(offset), false)
    }

    /// How often the log has been cut since it was opened. Until that changes, an offset means the same record.
    pub fn truncations(&self) -> u64 {
        self.truncations.load(Ordering::SeqCst)
    }

    /// Makes the log end in `last`, which is what stays of a segment.
    fn cut(&self, last: &Segment, keeps_earlier: bool) -> Result<()> {
        self.sync_to(self.end_offset())?;
        let _setting_aside = self.setting_aside.lock();
        let _reading = self.reading.write();
        let _syncing = self.syncing.lock();
        let mut active = self.active.lock();
        let mut manifest = self.manifest.lock();
        self.check_writable()?;
        self.truncations.fetch_add(1, Ordering::SeqCst);
        self.close_segments();
        let &Segment { base_offset, next_offset, size, opened_at, .. } = last;
        // Opening reads it back, so what the disk failed to take earlier is tried again.
        if self.sound_below().is_some() {
            self.damage.lock().write(&self.folder)?;
        }
        let mut producers = self.producers.lock();
        producers.forget_from(if keeps_earlier { next_offset } else { Offset(0) });
        let open = self.transactions.lock().open().clone();
        let fresh = (producers.save(&self.folder, next_offset, &open))
            .and_then(|()| manifest.truncate(base_offset, Truncation { next_offset, size, opened_at, keeps_earlier }))
            .and_then(|()| Self::open(self.folder.clone(), self.clock.clone(), self.config()))
            .map_err(|error| self.stop(error))?;

        let start = fresh.start_offset();
        let synced = fresh.synced_offset();
        *self.transactions.lock() = fresh.transactions.into_inner();
        self.high_watermark.store(self.high_watermark().min(synced).max(start).0, Ordering::SeqCst);
        self.start_offset.store(start.0, Ordering::SeqCst);
        self.end_offset.store(synced.0, Ordering::SeqCst);
        self.synced_offset.store(synced.0, Ordering::SeqCst);
        self.flushed_offset.store(synced.0, Ordering::SeqCst);
        *active = fresh.active.into_inner();
        *manifest = fresh.manifest.into_inner();
        *self.manifest_version.lock() = manifest.version();
        *producers = fresh.producers.into_inner();
        *self.epochs.lock() = fresh.epochs.into_inner();
        *self.closed.write() = fresh.closed.into_inner();
        *self.damage.lock() = fresh.damage.into_inner();
        self.trash.lock().clear();
        Ok(())
    }
}
