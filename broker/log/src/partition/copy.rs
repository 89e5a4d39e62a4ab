//! A log as one of several replicas: what a leader hands out, and how a follower takes it in.

use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use super::Log;
use crate::batch::{Flaw, gap};
use crate::segment::MAX_SPAN;
use crate::{Batch, LeaderEpoch, Offset, Result, Size};

/// What a follower needs besides the batches, for its log to come out like the leader's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    /// Where the follower's log ended.
    from: Offset,
    /// The base of the segment that they are from.
    segment: Offset,
    /// Where epochs begin. Cleaning may have left one without any batch to show for it.
    epochs: Vec<(LeaderEpoch, Offset)>,
}

impl Log {
    /// Where an empty follower starts, which is before the log's start if that lies within a batch.
    pub fn first_copyable(&self) -> Result<Offset> {
        let _reading = self.reading.read();
        let start = self.start_offset();
        let range = self.find_range(start..self.end_offset(), Size(0))?;
        Ok(range.and_then(|range| Some(range.batches().next()?.base_offset())).map_or(start, |base| base.min(start)))
    }

    /// About `max` bytes of what follows `from`, committed or not, unless the log ends there.
    pub fn excerpt(&self, from: Offset, max: Size) -> Result<Option<(Layout, Vec<u8>)>> {
        let _reading = self.reading.read();
        let end = self.end_offset();
        if from >= end {
            return Ok(None);
        }
        let range = self.find_range(from.max(self.start_offset())..end, max)?;
        let bridge = |to: Offset| gap(from..to, self.epoch_at(from));
        let batches = match range.as_ref().and_then(|range| Some((range, range.batches().next()?))) {
            None => bridge(end),
            Some((_, first)) if first.base_offset() < from && first.record_count() == 0 => bridge(first.next_offset()),
            Some((_, first)) if first.base_offset() > from && first.last_offset() - from > MAX_SPAN => {
                bridge(first.base_offset())
            }
            // Copied, since what is not committed may yet be cut off.
            Some((range, _)) => range.bytes().to_vec(),
        };
        let to = Batch::frames(&batches).last().map_or(from, |last| last.next_offset());
        let layout = Layout {
            from,
            segment: range.map_or(Offset(0), |range| range.segment_base()),
            epochs: [(self.epoch_at(from), from)].into_iter().chain(self.epochs.lock().within(from + 1..to)).collect(),
        };
        Ok(Some((layout, batches)))
    }

    /// Appends and syncs a leader's [`Log::excerpt`], unless the log has been cut since that was asked for.
    pub fn copy(&self, layout: &Layout, mut batches: &[u8]) -> Result<()> {
        let config = self.config();
        let now = self.clock.now();
        let mut active = self.active.lock();
        self.check_writable()?;
        if layout.from != active.tracker.segment.next_offset {
            return Ok(());
        }
        self.check_room_to_copy(Size::of(batches))?;
        self.epochs.lock().extend(&self.folder, &layout.epochs)?;
        if layout.segment >= active.tracker.segment.next_offset && !active.is_empty() {
            self.roll_locked(&mut active)?;
        }
        while !batches.is_empty() {
            let batch = Batch::parse(batches)?;
            if batch.base_offset() < active.tracker.segment.next_offset {
                return Err(Flaw::Offsets.into());
            }
            if !active.has_room_for(&batch, &config) {
                self.roll_locked(&mut active)?;
            }
            self.write(&mut active, &batch, &config, now)?;
            batches = &batches[batch.bytes().len()..];
        }
        let end = active.tracker.segment.next_offset;
        drop(active);
        self.sync_to(end)
    }

    /// Takes the records below `offset` as committed, as far as they are synced or have been through
    /// [`Log::flush`]. Says whether the high watermark rose.
    pub fn raise_high_watermark(&self, offset: Offset) -> bool {
        let flushed = Offset(self.flushed_offset.load(Ordering::Acquire));
        let offset = offset.min(flushed).min(self.end_offset());
        self.high_watermark.fetch_max(offset.0, Ordering::AcqRel) < offset.0
    }

    /// What it remembers of idempotent producers, for a follower that came too late for their batches.
    pub fn export_producers(&self) -> Vec<u8> {
        self.producers.lock().export()
    }

    /// Durably adds a leader's [`Log::export_producers`] to what this log remembers. For the thread that may rewrite.
    pub fn adopt_producers(&self, exported: &[u8]) -> Result<()> {
        // It may have copied a marker that was not the next of its producer on the leader, until the same batches went here.
        self.refresh_transactions()?;
        let active = self.active.lock();
        let end = active.tracker.segment.next_offset;
        let open = self.transactions.lock().open().clone();
        self.producers.lock().adopt(&self.folder, exported, end, &open)?;
        drop(active);
        self.sync_to(end)
    }
}
