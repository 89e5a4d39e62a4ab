//! Aborted records, which are dead from the start, and markers, which stay for as long as any of their records does.

use weir_log::{Log, Result, Segment};

use super::Plan;
use super::states::PackedState;
use crate::Reason;

impl Plan<'_> {
    /// Lets the markers in `segments` go that have no record left in `log`. To be called before the first round,
    /// and after the clocks have had their say.
    pub fn release_idle_markers(&self, log: &Log, segments: &[Segment]) -> Result<()> {
        // A tombstone's clock from another replica or an earlier log may name a marker's offset.
        for at in &self.runs {
            at.run
                .transactions
                .iter()
                .for_each(|row| self.states.set(at.first + row.index as usize, PackedState::default()));
        }
        let release =
            |offset| self.numbers(offset..offset + 1).for_each(|it| self.states.add(it, PackedState::CLOCK_RAN_OUT));
        segments.iter().try_for_each(|segment| log.visit_idle_markers(segment, release))
    }
}

pub fn mark(plan: &Plan<'_>) {
    let has_holds = !plan.inputs.orders.holds.is_empty();
    for at in &plan.runs {
        for row in at.run.transactions {
            let number = at.first + row.index as usize;
            let state = plan.states.get(number);
            if number >= plan.scope || state.has(PackedState::GONE) {
                continue;
            }
            // Under a hold, an unjudged record could be the subject's.
            let is_unjudged = || at.run.unjudged.binary_search_by_key(&{ row.index }, |it| it.index).is_ok();
            let state = match row.is_aborted != 0 {
                true if has_holds && is_unjudged() => state.dead(Reason::Aborted).with(PackedState::HELD),
                true => state.dead(Reason::Aborted),
                false if state.has(PackedState::CLOCK_RAN_OUT) && !plan.inputs.only_erases => state.dead(Reason::Spent),
                // Not even retention takes it, or its records would go by the next marker.
                false => state.for_next_round(),
            };
            plan.states.set(number, state);
        }
    }
}
