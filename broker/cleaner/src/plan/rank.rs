//! One key's records in a plan, with their ranks.

use super::Plan;
use super::merge::Group;
use super::states::PackedState;
use crate::facts::{KeyRow, TimelineRow};
use crate::ranking::{Rank, Ranked, Ranker, Version};

pub type Key<'g, 'a> = Group<'g, 'a, KeyRow>;

#[derive(Clone, Copy)]
pub struct Contender<'a> {
    pub rank: Rank,
    pub row: &'a KeyRow,
    /// Without this record, versions from before it would compete with those after it.
    pub separates_versions: bool,
}

#[inline]
fn version_of(plan: &Plan<'_>, record: usize, row: &KeyRow) -> Option<Version> {
    let number = row.version()?;
    let TimelineRow { timeline, cross_check, .. } =
        if row.is_on_timeline() { plan.timeline_of(record) } else { TimelineRow::default() };
    Some(Version { number, timeline, cross_check })
}

/// Visits the records on disk that compete for the key, in offset order.
#[inline]
pub fn contenders<'a>(plan: &Plan<'_>, key: &Key<'_, 'a>, mut visit: impl FnMut(Contender<'a>, PackedState)) {
    let mut ranker = Ranker::default();
    key.on_disk(plan.states, |number, state, row| {
        if row.competes() {
            let Ranked { rank, separates_versions, .. } = ranker.rank(number, version_of(plan, number, row));
            visit(Contender { rank, row, separates_versions }, state);
        }
    });
}

/// The last record that opens an era on one timeline, where one that is in scope and no higher than `ceiling`
/// opens the next on another. While those two stay, no earlier record can outrank a later one.
pub fn last_change_of_timeline(plan: &Plan<'_>, key: &Key<'_, '_>, ceiling: Rank) -> Option<usize> {
    let mut found = None;
    let mut previous: Option<(usize, Version)> = None;
    contenders(plan, key, |Contender { rank, row, separates_versions }, _| {
        if !separates_versions || rank > ceiling || rank.number >= plan.scope {
            return;
        }
        let version = version_of(plan, rank.number, row);
        if let Some(((opener, before), after)) = previous.zip(version)
            && before.timeline != after.timeline
        {
            found = Some(opener);
        }
        previous = version.map(|version| (rank.number, version));
    });
    found
}
