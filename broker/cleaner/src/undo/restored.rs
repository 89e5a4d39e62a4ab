//! Reads a log as an undo would leave it, without restoring anything.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use weir_log::{Batch, Offset, Outcome, Record, Segment, SetAside, Size};

use crate::{Job, Ranges, Result};

const READ_SIZE: Size = Size::kib(256);

/// A log together with what it has set aside.
#[derive(Clone, Copy)]
pub struct RestoredLog<'a> {
    pub job: &'a Job<'a>,
    pub list: &'a SetAside,
}

/// A batch's records, in two parts that each keep their order.
pub struct Contents<'a> {
    /// Those that are only set aside.
    pub removed: Vec<Record<'a>>,
    /// Those that the log still has.
    pub present: Vec<Record<'a>>,
}

impl RestoredLog<'_> {
    /// Shows `visit` the batches that are set aside, in order.
    pub fn visit_set_aside(&self, mut visit: impl FnMut(&Batch<'_>, Contents<'_>) -> Result<()>) -> Result<()> {
        self.list.segments.iter().try_for_each(|segment| self.visit_file(segment, &mut visit))?;
        Ok(self.job.log.folder().check_reads()?)
    }

    /// Shows `visit` those and the log's other batches, in order.
    pub fn visit_all(&self, mut visit: impl FnMut(&Batch<'_>, Contents<'_>) -> Result<()>) -> Result<()> {
        let mut next = Offset(0);
        for segment in &self.list.segments {
            self.visit_log(next..segment.base_offset, &mut visit)?;
            self.visit_file(segment, &mut visit)?;
            next = segment.next_offset;
        }
        self.visit_log(next..self.job.log.high_watermark(), &mut visit)?;
        Ok(self.job.log.folder().check_reads()?)
    }

    /// The base offsets of the batches whose transactions have not been committed. The log itself forgets an abort
    /// with its last batch, so it cannot say.
    pub fn uncommitted_batches(&self) -> Result<HashSet<Offset>> {
        let mut open: HashMap<i64, Vec<Offset>> = HashMap::new();
        let mut aborted = HashSet::new();
        self.visit_all(|batch, _| {
            if batch.awaits_marker() {
                open.entry(batch.producer_id()).or_default().push(batch.base_offset());
            } else if let Some(marker) = batch.transaction_marker() {
                let batches = open.remove(&batch.producer_id()).unwrap_or_default();
                if marker.outcome == Outcome::Abort {
                    aborted.extend(batches);
                }
            }
            Ok(())
        })?;
        aborted.extend(open.into_values().flatten());
        Ok(aborted)
    }

    fn visit_file(
        &self,
        segment: &Segment,
        mut visit: impl FnMut(&Batch<'_>, Contents<'_>) -> Result<()>,
    ) -> Result<()> {
        let missing = Ranges::missing_from(self.job.log, segment.offsets())?;
        let mut missing = missing.iter().peekable();
        let file = self.job.log.map_set_aside(segment)?;
        let mut buffer = Vec::new();
        for batch in file.scan() {
            let batch = batch?;
            let records = self.job.read_records(&batch, &mut buffer, |flaw| file.damage_in(&batch, flaw))?;
            let (removed, present) = records.into_iter().partition(|record| {
                while missing.next_if(|range| range.end <= record.offset).is_some() {}
                missing.peek().is_some_and(|range| range.start <= record.offset)
            });
            visit(&batch, Contents { removed, present })?;
        }
        Ok(())
    }

    fn visit_log(
        &self,
        offsets: Range<Offset>,
        mut visit: impl FnMut(&Batch<'_>, Contents<'_>) -> Result<()>,
    ) -> Result<()> {
        let start = offsets.start.max(self.job.log.start_offset());
        let mut next = start;
        let mut buffer = Vec::new();
        while next < offsets.end
            && let Some(range) = self.job.log.read_below(next, offsets.end, READ_SIZE)?
        {
            for batch in range.batches() {
                let mut present = self.job.read_records(&batch, &mut buffer, |flaw| range.damage_in(&batch, flaw))?;
                present.retain(|record| record.offset >= start);
                visit(&batch, Contents { removed: Vec::new(), present })?;
                next = batch.next_offset();
            }
        }
        Ok(())
    }
}
