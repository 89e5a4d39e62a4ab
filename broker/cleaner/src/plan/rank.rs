//! The order of one key's records.
//!
//! They fall into *eras*. A later era outranks an earlier one, and within an era the version decides.
//! A record opens an era if it has no version, or if its version cannot be compared with the era's top one.

use super::Plan;
use super::marks::Mark;
use super::merge::Group;
use crate::facts::{KeyRow, TimelineRow};

pub type Key<'g, 'a> = Group<'g, 'a, KeyRow>;

/// The greater wins. A record without a version is at the very bottom of the era that it opens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    era: usize,
    version: i64,
    pub number: usize,
}

impl Rank {
    pub const ABOVE_ALL: Self = Self { era: usize::MAX, version: i64::MAX, number: usize::MAX };
}

#[derive(Clone, Copy)]
pub struct Contender<'a> {
    pub rank: Rank,
    pub row: &'a KeyRow,
    /// Without this record, versions from before it would compete with those after it.
    pub separates_versions: bool,
}

/// A version, with what says whether it can be compared with another.
#[derive(Clone, Copy)]
struct Version {
    number: i64,
    timeline: u64,
    cross_check: i64,
}

impl Version {
    #[inline]
    fn of(plan: &Plan<'_>, record: usize, row: &KeyRow) -> Option<Self> {
        let number = row.version()?;
        let TimelineRow { timeline, cross_check, .. } =
            if row.is_on_timeline() { plan.timeline_of(record) } else { TimelineRow::default() };
        Some(Self { number, timeline, cross_check })
    }

    #[inline]
    fn is_comparable_to(&self, top: &Self) -> bool {
        let numbers_agree = match self.number < top.number {
            true => self.cross_check <= top.cross_check,
            false => self.cross_check >= top.cross_check,
        };
        self.timeline == top.timeline && numbers_agree
    }
}

/// Visits the records on disk that compete for the key, in offset order.
#[inline]
pub fn contenders<'a>(plan: &Plan<'_>, key: &Key<'_, 'a>, mut visit: impl FnMut(Contender<'a>, Mark)) {
    let mut era = 0;
    // The highest version in the current era.
    let mut top: Option<Version> = None;
    key.on_disk(plan.marks, |number, mark, row| {
        if !row.competes() {
            return;
        }
        let version = Version::of(plan, number, row);
        let (opens_era, is_top) = match (&version, &top) {
            (None, _) => (true, true),
            (Some(_), None) => (false, true),
            (Some(version), Some(top)) if version.is_comparable_to(top) => (false, version.number >= top.number),
            (Some(_), Some(_)) => (true, true),
        };
        let separates_versions = opens_era && top.is_some();
        era += usize::from(opens_era);
        if is_top {
            top = version;
        }
        let rank = Rank { era, version: row.version().unwrap_or(i64::MIN), number };
        visit(Contender { rank, row, separates_versions }, mark);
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
        let version = Version::of(plan, rank.number, row);
        if let Some(((opener, before), after)) = previous.zip(version)
            && before.timeline != after.timeline
        {
            found = Some(opener);
        }
        previous = version.map(|version| (rank.number, version));
    });
    found
}
