//! Reads a log's records, for questions that its facts cannot answer.

use std::ops::ControlFlow;

use weir_log::{Record, Size};

use crate::{Job, Result};

const READ_SIZE: Size = Size::kib(256);

impl Job<'_> {
    /// Shows `visit` the committed records, a batch at a time and oldest first, until it breaks.
    pub fn scan(&self, mut visit: impl FnMut(&[Record<'_>]) -> ControlFlow<()>) -> Result<ControlFlow<()>> {
        let start = self.log.start_offset();
        let end = self.log.stable_offset();
        let mut next = start;
        let mut buffer = Vec::new();
        while next < end
            && let Some(range) = self.log.read_below(next, end, READ_SIZE)?
        {
            for batch in range.batches() {
                self.permit.check()?;
                self.pay_for(batch.size());
                let records = batch.records(&mut buffer).and_then(Iterator::collect::<Result<Vec<_>, _>>);
                let mut records = records.map_err(|flaw| range.damage_in(&batch, flaw))?;
                records.retain(|record| record.offset >= start && range.is_visible(&batch));
                if visit(&records).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
                next = batch.next_offset();
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}
