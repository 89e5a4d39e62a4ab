//! Deletes the records below an offset on request, as Kafka's DeleteRecords does.

use weir_log::{Initiative, Offset};

use super::{Checkpoint, Cleaner, Effort};
use crate::{Decision, Job, Report, Result};

impl Cleaner {
    /// Kills the records below `offset`, and raises the log's start as far as that allows.
    ///
    /// Under Kafka's rules nothing is held, and no record hides a later one, so the start moves at
    /// once and a later pass frees the space. Under a policy it takes a pass to learn what must stay.
    pub fn trim(&mut self, job: &Job<'_>, offset: Offset) -> Result<Option<Report>> {
        let _announced = job.announce();
        if job.policy.is_none() || offset <= job.log.start_offset() || offset > job.log.high_watermark() {
            if job.undo.is_some() && offset <= job.log.high_watermark() {
                // The log's start cannot stand for the request, since an undo moves that back.
                job.replicas.remember_trim(offset, job.permit)?;
                self.store(job, Checkpoint { trimmed_to: self.checkpoint.trimmed_to.max(offset), ..self.checkpoint })?;
            }
            return self.raise_start(job, offset).map(|()| None);
        }
        if job.log.segments().last().is_some_and(|active| active.base_offset < offset) {
            job.roll()?;
        }
        // The pass stores the request once it knows that it is not blocked, so one that is refused is forgotten.
        let asked = Checkpoint { trimmed_to: self.checkpoint.trimmed_to.max(offset), ..self.checkpoint };
        let survey = Self { checkpoint: asked, last_pass: None, ..*self }.survey(
            job,
            job.log.decided()?,
            Initiative::Background,
        )?;
        self.run_pass(job, survey, Effort::Thrifty).map(Some)
    }

    /// Moves the log's start up to the first record that a trim has left.
    pub(super) fn follow_trim(&self, job: &Job<'_>) -> Result<()> {
        if self.checkpoint.trimmed_to <= job.log.start_offset() {
            return Ok(());
        }
        let first = job.log.first_record()?.unwrap_or(self.checkpoint.trimmed_to);
        self.raise_start(job, first.min(self.checkpoint.trimmed_to))
    }

    fn raise_start(&self, job: &Job<'_>, offset: Offset) -> Result<()> {
        let log = job.log.start_offset()..job.log.high_watermark();
        // A decision may be carried out once it is proposed, so a request has to be refused before that.
        if offset > log.end {
            return Err(weir_log::Error::OutOfRange { offset, log }.into());
        }
        job.commit(Decision::to_trim(job.log, offset), Vec::new(), self.decision_limit)
    }
}
