//! Counts each segment's records by what becomes of them.

use schemars::JsonSchema;
use serde::Serialize;
use weir_log::{Offset, Segment};

use super::{Cleaner, Effort, Survey, rounds};
use crate::plan::Standing;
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
        let survey = self.survey_as_if_rolled(job, segments.clone())?;
        if !job.needs_facts() {
            return Ok(segments.into_iter().map(|segment| (segment, unread(&segment, survey.dead_below()))).collect());
        }
        let survey = Survey { scope_end: survey.end(), ..survey };
        rounds::with_plan(job, &survey, Effort::Exhaustive { keys_to_sample: 0 }, |plan, _| {
            rounds::load_clocks(job, plan)?;
            plan.round();
            let mut unjudged = plan.unjudged().filter(|&offset| plan.standing(offset).reason.is_none()).peekable();
            let count = |segment: Segment| {
                let mut fates = Fates::default();
                plan.standings(segment.offsets()).for_each(|standing| *fates.of(standing) += 1);
                while unjudged.next_if(|&offset| offset < segment.next_offset).is_some() {
                    (fates.live, fates.unjudged) = (fates.live - 1, fates.unjudged + 1);
                }
                (segment, fates)
            };
            Ok(segments.into_iter().map(count).collect())
        })
    }
}

impl Fates {
    fn of(&mut self, standing: Standing) -> &mut u64 {
        match standing {
            Standing { reason: None, .. } => &mut self.live,
            Standing { is_held: true, .. } => &mut self.held,
            Standing { is_pinned: true, .. } => &mut self.pinned,
            _ => &mut self.dead,
        }
    }
}

/// If a segment has gaps, only those of its records count as dead that cannot fit above the line.
fn unread(segment: &Segment, dead_below: Offset) -> Fates {
    let live = segment.records.min((segment.next_offset - dead_below).max(0).unsigned_abs());
    Fates { live, dead: segment.records - live, ..Fates::default() }
}
