//! Deletes the records below an offset on request, as Kafka's DeleteRecords does.

use weir_log::Offset;

use super::{Cleaner, Effort, Job, Memo};
use crate::{Decision, Report, Result};

impl Cleaner {
    /// Kills the records below `offset`, and raises the log's start as far as that allows.
    ///
    /// Under Kafka's rules nothing is held, and no record hides a later one, so the start moves at
    /// once and a later pass frees the space. Under a policy it takes a pass to learn what must stay.
    pub fn trim(&mut self, job: &Job<'_>, offset: Offset) -> Result<Option<Report>> {
        if job.policy.is_none() || offset <= job.log.start_offset() || offset > job.log.high_watermark() {
            return raise_start(job, offset).map(|()| None);
        }
        if job.log.segments().last().is_some_and(|active| active.base_offset < offset) {
            job.permit.commit(|| job.log.roll())?;
        }
        // The pass stores the request once it knows that it is not blocked, so one that is refused is forgotten.
        let asked = Memo { trimmed_to: self.memo.trimmed_to.max(offset), ..self.memo };
        let survey = Self { memo: asked, outlook: None }.survey(job, job.log.segments())?;
        self.run(job, survey, Effort::Thrifty).map(Some)
    }

    /// Moves the log's start up to the first record that a trim has left.
    pub(super) fn follow_trim(&self, job: &Job<'_>) -> Result<()> {
        if self.memo.trimmed_to <= job.log.start_offset() {
            return Ok(());
        }
        let first = job.log.first_record()?.unwrap_or(self.memo.trimmed_to);
        raise_start(job, first.min(self.memo.trimmed_to))
    }
}

fn raise_start(job: &Job<'_>, offset: Offset) -> Result<()> {
    let committed = offset.min(job.log.high_watermark());
    job.commit_everywhere(|| Decision::to_trim(job.log, committed), || job.log.trim(offset))
}
