//! Operators' holds and erasures, found by searching each run for their subjects.

use super::Plan;
use super::marks::Mark;
use crate::facts::Hashed;
use crate::{Erasure, Reason, SubjectHash, Tally};

pub fn mark(plan: &Plan<'_>) {
    for &subject in &plan.given.orders.holds {
        records_of(plan, subject).for_each(|number| plan.marks.add(number, Mark::HELD));
    }
    for erasure in &plan.given.orders.erasures {
        let on_disk = |&number: &usize| number < plan.scope && !plan.marks.get(number).has(Mark::GONE);
        victims(plan, erasure).filter(on_disk).for_each(|number| plan.marks.kill(number, Reason::Erased));
    }
}

impl Plan<'_> {
    /// How `erasure` stands, as far as the log itself goes.
    pub fn tally(&self, erasure: &Erasure) -> Tally {
        let mut tally = Tally {
            unjudged: self.unjudged().take_while(|&at| at < erasure.before).count() as u64,
            ..Tally::default()
        };
        for mark in victims(self, erasure).map(|number| self.marks.get(number)) {
            if mark.has(Mark::GONE) {
                tally.removed += 1;
            } else {
                tally.remaining += 1;
                tally.held += u64::from(mark.has(Mark::HELD));
            }
        }
        tally
    }
}

fn victims(plan: &Plan<'_>, erasure: &Erasure) -> impl Iterator<Item = usize> {
    let end = plan.count_below(erasure.before);
    records_of(plan, erasure.subject).take_while(move |&number| number < end)
}

/// The numbers of a subject's records, in order.
fn records_of(plan: &Plan<'_>, subject: SubjectHash) -> impl Iterator<Item = usize> {
    let hash = subject.as_number();
    plan.runs.iter().flat_map(move |at| {
        let rows = &at.run.subjects[at.run.subjects.partition_point(|row| row.hash() < hash)..];
        rows.iter().take_while(move |row| row.hash() == hash).map(|row| at.first + row.index() as usize)
    })
}
