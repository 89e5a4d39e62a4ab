//! Operators' holds and erasures, found by searching each run for their subjects.

use weir_log::Offset;

use super::states::PackedState;
use super::{Plan, keys};
use crate::facts::Hashed;
use crate::{Erasure, Reason, SubjectHash, Tally};

pub fn mark(plan: &Plan<'_>) {
    for &subject in plan.inputs.orders.holds.iter() {
        records_of(plan, subject).for_each(|number| plan.states.add(number, PackedState::HELD));
    }
    for erasure in &plan.inputs.orders.erasures {
        let on_disk = |&number: &usize| number < plan.scope && !plan.states.get(number).has(PackedState::GONE);
        records_to_erase(plan, erasure).filter(on_disk).for_each(|number| plan.states.kill(number, Reason::Erased));
    }
}

impl Plan<'_> {
    /// How each of `erasures` stands, as far as the log itself goes.
    pub fn tallies(&self, erasures: &[Erasure]) -> impl Iterator<Item = Tally> {
        // One request may have thousands of subjects.
        erasures.chunk_by(|one, other| one.before == other.before).flat_map(move |request| {
            let unjudged = self.unjudged().take_while(|&at| at < request[0].before).count() as u64;
            request.iter().map(move |erasure| Tally { unjudged, ..self.tally(erasure) })
        })
    }

    /// The offsets of a subject's records, in order.
    pub fn offsets_of(&self, subject: SubjectHash) -> impl Iterator<Item = Offset> {
        records_of(self, subject).filter_map(|number| self.offset_of(number))
    }

    /// The offsets of the records that compete for the key with this `hash`, or were written with it and are unjudged.
    pub fn offsets_of_key(&self, hash: u128) -> impl DoubleEndedIterator<Item = Offset> {
        let mut numbers = Vec::new();
        for at in &self.runs {
            let rows = with_hash(at.run.keys, hash).filter(|row| row.has_key() || row.is_unjudged());
            numbers.extend(rows.map(|row| at.first + row.index() as usize));
        }
        numbers.into_iter().filter_map(|number| self.offset_of(number))
    }

    /// The offsets of the records that one of a subject's outranks, and that are not its own. They go if it is erased.
    pub fn offsets_outranked_by(&self, subject: SubjectHash) -> impl Iterator<Item = Offset> {
        let own = Vec::from_iter(records_of(self, subject));
        let competes = self.inputs.config.compact && !own.is_empty();
        let outranked = if competes { keys::outranked_by(self, &own) } else { Vec::new() };
        outranked.into_iter().filter_map(|number| self.offset_of(number))
    }

    fn tally(&self, erasure: &Erasure) -> Tally {
        let mut tally = Tally::default();
        for state in records_to_erase(self, erasure).map(|number| self.states.get(number)) {
            if state.has(PackedState::GONE) {
                tally.removed += 1;
            } else {
                tally.remaining += 1;
                tally.held += u64::from(state.has(PackedState::HELD));
            }
        }
        tally.markers = self.markers_for(erasure).count() as u64;
        tally
    }

    /// The numbers of the markers that are left for the records that `erasure` covers.
    fn markers_for(&self, erasure: &Erasure) -> impl Iterator<Item = usize> {
        let numbers = self.runs.iter().flat_map(move |at| {
            let rows = with_hash(at.run.markers, erasure.subject.as_number())
                .filter(|row| Offset(row.stands_for) < erasure.before);
            rows.map(|row| at.first + row.index() as usize)
        });
        numbers.filter(|&number| !self.states.get(number).has(PackedState::GONE))
    }
}

fn records_to_erase(plan: &Plan<'_>, erasure: &Erasure) -> impl Iterator<Item = usize> {
    let end = plan.count_below(erasure.before);
    records_of(plan, erasure.subject).take_while(move |&number| number < end)
}

/// The numbers of a subject's records, in order.
fn records_of(plan: &Plan<'_>, subject: SubjectHash) -> impl Iterator<Item = usize> {
    plan.runs
        .iter()
        .flat_map(move |at| with_hash(at.run.subjects, subject.as_number()).map(|row| at.first + row.index() as usize))
}

fn with_hash<Row: Hashed>(rows: &[Row], hash: u128) -> impl Iterator<Item = &Row> {
    rows[rows.partition_point(|row| row.hash() < hash)..].iter().take_while(move |row| row.hash() == hash)
}
