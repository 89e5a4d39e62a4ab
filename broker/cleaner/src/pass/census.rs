//! Counts each segment's records by what becomes of them.

use schemars::JsonSchema;
use serde::Serialize;
use weir_log::{Offset, Segment};

use super::{Cleaner, Effort, Survey, rounds};
use crate::plan::RecordState;
use crate::{Job, Result};

/// How many of a segment's records have each fate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[expect(missing_docs, reason = "one count for each fate")]
pub struct Fates {
    pub live: u64,
    pub dead: u64,
    pub held: u64,
    pub pinned: u64,
    pub unjudged: u64,
}

impl Cleaner {
    /// The fates that [`Cleaner::inspect`] would find now, without asking the policy twice.
    pub fn census(&self, job: &Job<'_>) -> Result<Vec<(Segment, Fates)>> {
        let segments = job.log.segments();
        let survey = self.survey_as_if_rolled(job)?;
        if !job.needs_facts() {
            return Ok(segments.into_iter().map(|segment| (segment, unread(&segment, survey.dead_below()))).collect());
        }
        let survey = Survey { scope_end: survey.end(), ..survey };
        rounds::with_plan(job, &survey, Effort::Inspection, |plan| {
            rounds::load_clocks(job, &survey, plan)?;
            plan.round();
            let mut unjudged = plan.unjudged().filter(|&offset| plan.record_state(offset).reason.is_none()).peekable();
            let count = |segment: Segment| {
                let mut fates = Fates::default();
                plan.record_states(segment.offsets()).for_each(|record_state| *fates.of(record_state) += 1);
                while unjudged.next_if(|&offset| offset < segment.next_offset).is_some() {
                    fates.live -= 1;
                    fates.unjudged += 1;
                }
                // Those from an open transaction on are not in the plan, and stay.
                if survey.open_transaction().is_some() {
                    fates.live =
                        segment.records.saturating_sub(fates.dead + fates.held + fates.pinned + fates.unjudged);
                }
                (segment, fates)
            };
            Ok(segments.into_iter().map(count).collect())
        })
    }
}

impl Fates {
    fn of(&mut self, record_state: RecordState) -> &mut u64 {
        match record_state {
            RecordState { reason: None, .. } => &mut self.live,
            RecordState { is_held: true, .. } => &mut self.held,
            RecordState { is_pinned: true, .. } => &mut self.pinned,
            _ => &mut self.dead,
        }
    }
}

/// If a segment has gaps, only those of its records count as dead that cannot fit above the line.
fn unread(segment: &Segment, dead_below: Offset) -> Fates {
    let live = segment.records.min((segment.next_offset - dead_below).max(0).unsigned_abs());
    Fates { live, dead: segment.records - live, ..Fates::default() }
}
