//! Finding records by time.

use std::cmp::Reverse;
use std::ops::{ControlFlow, Range};

use super::Log;
use crate::batch::Flaw;
use crate::segment::FileKind;
use crate::segment::index::TimeEntry;
use crate::{Offset, Result, Size, Timestamp};

/// A record's place and time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// Its offset.
    pub offset: Offset,
    /// Its timestamp.
    pub timestamp: Timestamp,
}

impl Log {
    /// The first record, in offset order, stamped `time` or later.
    pub fn first_since(&self, time: Timestamp) -> Result<Option<Stamp>> {
        let start = self.start_offset();
        let end = self.high_watermark();
        let segments = self.segments();
        let Some(segment) = segments.iter().find(|it| it.next_offset > start && it.max_timestamp >= Some(time)) else {
            return Ok(None);
        };
        let opened = self.open_segment(segment.base_offset, FileKind::TimeIndex)?;
        let earlier = opened.last_where(|entry: TimeEntry| entry.timestamp < time).filter(|&it| self.agrees_with(it));
        let from = earlier.map_or(opened.segment.base_offset, |entry| entry.offset + 1);
        self.search(from.max(start)..end, time, |_| ControlFlow::Break(()))
    }

    /// An entry is believed only if its batch says the same.
    fn agrees_with(&self, TimeEntry { timestamp, offset }: TimeEntry) -> bool {
        let range = self.read_between(offset..self.high_watermark(), Size(0)).ok().flatten();
        range.is_some_and(|range| {
            range.batches().any(|it| (it.last_offset(), it.max_timestamp()) == (offset, timestamp))
        })
    }

    /// The offset of the first record that can be read, other than a marker.
    pub fn first_record(&self) -> Result<Option<Offset>> {
        let mut rest = self.start_offset()..self.high_watermark();
        while let Some(Stamp { offset, .. }) =
            self.search(rest.clone(), Timestamp(i64::MIN), |_| ControlFlow::Break(()))?
        {
            if !self.read_batch(offset)?.is_some_and(|range| range.batches().any(|batch| batch.is_control())) {
                return Ok(Some(offset));
            }
            rest.start = offset + 1;
        }
        Ok(None)
    }

    /// The first of the records with the largest timestamp.
    pub fn newest(&self) -> Result<Option<Stamp>> {
        let mut segments = self.segments();
        self.flush(segments.last().map_or(Offset(0), |active| active.next_offset))?;
        if let Some(largest) = segments.iter().filter_map(|segment| segment.max_timestamp).max()
            && let Some(found) = self.first_since(largest)?
        {
            return Ok(Some(found));
        }

        // That record has been removed, and segments remember only the largest that they ever had.
        segments.sort_by_key(|segment| Reverse(segment.max_timestamp));
        let mut best: Option<Stamp> = None;
        for segment in segments {
            let least = best.map_or(Timestamp(0), |best| best.timestamp);
            if segment.max_timestamp < Some(least) {
                break;
            }
            let offsets = segment.base_offset.max(self.start_offset())..segment.next_offset.min(self.high_watermark());
            let later = |found: Stamp| ControlFlow::Continue(Timestamp(found.timestamp.0.saturating_add(1)));
            let found = self.search(offsets, least, later)?;
            best = best.into_iter().chain(found).max_by_key(|it| (it.timestamp, Reverse(it.offset)));
        }
        Ok(best)
    }

    /// Finds a record stamped `time` or later, for as long as `next` gives another time to go on
    /// with. Returns the last that it found.
    fn search(
        &self,
        mut offsets: Range<Offset>,
        mut time: Timestamp,
        next: impl Fn(Stamp) -> ControlFlow<(), Timestamp>,
    ) -> Result<Option<Stamp>> {
        let mut buffer = Vec::new();
        let mut found = None;
        while let Some(range) = self.read_between(offsets.clone(), Size::kib(256))? {
            for batch in range.batches() {
                let from = std::mem::replace(&mut offsets.start, batch.next_offset());
                if batch.max_timestamp() < time {
                    continue;
                }
                let damaged = |flaw: Flaw| self.found(range.damage_in(&batch, flaw));
                for record in batch.records(&mut buffer).map_err(damaged)? {
                    let stamp =
                        record.map(|it| Stamp { offset: it.offset, timestamp: it.timestamp }).map_err(damaged)?;
                    if stamp.offset >= from && stamp.timestamp >= time {
                        found = Some(stamp);
                        let ControlFlow::Continue(later) = next(stamp) else { return Ok(found) };
                        time = later;
                    }
                }
            }
        }
        Ok(found)
    }
}
