//! Counting the records that a reader has yet to read.

use std::ops::Range;

use super::Log;
use crate::{Batch, Offset, Segment, Size};

impl Log {
    /// How many records are left in `offsets`, other than markers and those of aborted transactions.
    ///
    /// It may be too high if that takes reading a segment which is damaged, or more than `max_read` in all.
    pub fn count_records(&self, offsets: Range<Offset>, mut max_read: Size) -> u64 {
        let start = offsets.start.max(self.start_offset());
        let mut count = 0;
        for segment in self.segments() {
            let part = start.max(segment.base_offset)..offsets.end.min(segment.next_offset);
            if part.is_empty() {
                continue;
            }
            count += if !segment.has_transactions && (segment.is_dense() || part == segment.offsets()) {
                length(&part).min(segment.records)
            } else {
                self.count_by_reading(&segment, part, &mut max_read)
            };
        }
        count
    }

    fn count_by_reading(&self, segment: &Segment, mut part: Range<Offset>, max_read: &mut Size) -> u64 {
        let mut count = 0;
        while *max_read > Size(0) {
            let range = match self.read_between(part.clone(), *max_read) {
                Ok(Some(range)) => range,
                Ok(None) => return count,
                Err(_) => break,
            };
            for batch in range.batches() {
                count += if range.is_visible(&batch) { count_in_batch(&batch, part.start) } else { 0 };
                part.start = batch.next_offset();
            }
            *max_read = *max_read - Size::of(range.bytes());
        }
        count + length(&part).min(segment.records.saturating_sub(count))
    }
}

fn length(offsets: &Range<Offset>) -> u64 {
    u64::try_from(offsets.end - offsets.start).unwrap_or(0)
}

/// How many of the batch's records are at `from` or later.
pub(super) fn count_in_batch(batch: &Batch<'_>, from: Offset) -> u64 {
    let all = u64::from(batch.record_count());
    if from <= batch.base_offset() {
        return all;
    }
    if all == length(&(batch.base_offset()..batch.next_offset())) {
        return length(&(from..batch.next_offset()));
    }
    match batch.records(&mut Vec::new()) {
        Ok(records) => records.flatten().filter(|record| record.offset >= from).count() as u64,
        Err(_) => all,
    }
}
