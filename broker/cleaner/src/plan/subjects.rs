//! Erasers: the last one of each subject kills all that came before it.

use super::merge::{Group, Rows, for_each_group};
use super::states::PackedState;
use super::{Plan, Sight};
use crate::Reason;
use crate::facts::SubjectRow;

pub fn mark(plan: &Plan<'_>) {
    let runs: Vec<_> = plan.runs.iter().map(|at| Rows { first: at.first, rows: at.run.subjects }).collect();
    if plan.has_erasers() {
        for_each_group(&runs, |(), subject| mark_subject(plan, &subject));
    }
}

impl Plan<'_> {
    pub fn has_erasers(&self) -> bool {
        self.runs.iter().any(|at| at.run.subjects.iter().any(|row| row.erases != 0))
    }
}

fn mark_subject(plan: &Plan<'_>, subject: &Group<'_, '_, SubjectRow>) {
    let mut last_eraser = None;
    subject.on_disk(plan.states, |number, _, row| {
        if row.erases != 0 && number < plan.scope {
            last_eraser = Some(number);
        }
    });
    let Some(eraser) = last_eraser else { return };
    if plan.inputs.sight != Sight::All {
        plan.states.add(eraser, PackedState::PINNED);
    }
    subject.on_disk(plan.states, |number, _, _| {
        if number < eraser {
            if !plan.inputs.only_erases {
                plan.states.kill(number, Reason::Erased);
            }
            plan.states.add(eraser, PackedState::PINNED);
        }
    });
}
