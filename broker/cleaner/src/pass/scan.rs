//! Reads a log's records, for questions that its facts cannot answer.

use std::ops::{ControlFlow, Range};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rayon::prelude::*;
use weir_log::{Offset, Record, Size};

use crate::{Job, Result};

const READ_SIZE: Size = Size::kib(256);

/// Offsets are spread unevenly over a compacted log, so a thread that is done early needs more to take.
const PARTS_PER_THREAD: usize = 4;

impl Job<'_> {
    /// Shows visitors the committed records, a batch at a time and in no order, until one of them breaks.
    pub fn scan<Visitor: FnMut(&[Record<'_>]) -> ControlFlow<()>>(
        &self,
        new_visitor: impl Fn() -> Result<Visitor> + Sync,
    ) -> Result<ControlFlow<()>> {
        let start = self.log.start_offset();
        let end = self.log.stable_offset();
        let step = ((end - start) as usize).div_ceil(rayon::current_num_threads() * PARTS_PER_THREAD).max(1);
        let parts = Vec::from_iter((start.0..end.0).step_by(step).map(Offset));
        let has_broken = AtomicBool::new(false);
        parts.into_par_iter().with_max_len(1).try_for_each(|first| {
            if has_broken.load(Relaxed) {
                return Ok(());
            }
            self.scan_part(first..end.min(first + step as i64), &has_broken, new_visitor()?)
        })?;
        Ok(if has_broken.into_inner() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }

    /// A batch belongs to the part that has its last offset.
    fn scan_part(
        &self,
        part: Range<Offset>,
        has_broken: &AtomicBool,
        mut visit: impl FnMut(&[Record<'_>]) -> ControlFlow<()>,
    ) -> Result<()> {
        let start = self.log.start_offset();
        let mut next = part.start;
        let mut buffer = Vec::new();
        while next < part.end
            && !has_broken.load(Relaxed)
            && let Some(range) = self.log.read_below(next, part.end, READ_SIZE)?
        {
            for batch in range.batches() {
                let mut records = self.read_records(&batch, &mut buffer, |flaw| range.damage_in(&batch, flaw))?;
                records.retain(|record| record.offset >= start && range.is_visible(&batch));
                if visit(&records).is_break() {
                    has_broken.store(true, Relaxed);
                    return Ok(());
                }
                next = batch.next_offset();
            }
        }
        Ok(())
    }
}
