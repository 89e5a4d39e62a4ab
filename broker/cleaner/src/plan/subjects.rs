//! Erasers: the last one of each subject kills all that came before it.

use super::Plan;
use super::marks::Mark;
use super::merge::{Group, Rows, for_each_group};
use crate::Reason;
use crate::facts::SubjectRow;

pub fn mark(plan: &Plan<'_>) {
    let runs: Vec<_> = plan.runs.iter().map(|at| Rows { first: at.first, rows: at.run.subjects }).collect();
    if runs.iter().any(|run| run.rows.iter().any(|row| row.erases != 0)) {
        for_each_group(&runs, |(), subject| mark_subject(plan, &subject));
    }
}

fn mark_subject(plan: &Plan<'_>, subject: &Group<'_, '_, SubjectRow>) {
    let mut last_eraser = None;
    subject.on_disk(plan.marks, |number, _, row| {
        if row.erases != 0 && number < plan.scope {
            last_eraser = Some(number);
        }
    });
    let Some(eraser) = last_eraser else { return };
    subject.on_disk(plan.marks, |number, _, _| {
        if number < eraser {
            if !plan.given.only_erases {
                plan.marks.kill(number, Reason::Erased);
            }
            plan.marks.add(eraser, Mark::PINNED);
        }
    });
}
