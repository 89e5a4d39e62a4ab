//! From facts to removals: the cleaning rules, and nothing about files.
//!
//! Records are numbered in offset order, and each has one byte of state, in [`states`]. A *round* marks the
//! dead, the held and the pinned. Any subset of the rest may then go; once some has, the next
//! round may find pins lifted.

mod clocks;
mod keys;
mod merge;
mod orders;
mod rank;
mod states;
mod subjects;
mod transactions;

use std::ops::Range;
use std::sync::atomic::AtomicU8;
use std::time::Duration;

use weir_log::{Offset, Timestamp};

pub use clocks::{StoredClocks, TombstoneClocks};
pub use states::room_for_states;

use crate::facts::{SegmentFacts, SortedRun, TimelineRow, UnjudgedRow};
use crate::policy::MAX_TRAPS_IN_A_ROW;
use crate::{CleanerConfig, MarkedReasons, OnError, Orders, Reason, Removal};
use states::{PackedState, PackedStates};

/// What the rules depend on, besides the facts.
#[derive(Clone, Copy, Debug)]
pub struct PlanInputs<'a> {
    pub config: &'a CleanerConfig,
    pub on_error: OnError,
    pub now: Timestamp,
    pub retention_offset: Offset,
    /// Records from here on can pin earlier ones, but neither die nor kill.
    pub scope_end: Offset,
    pub orders: &'a Orders,
    /// Nothing dies but what the orders erase, and what would come back without it.
    pub only_erases: bool,
    /// A key that ends for one of these reasons keeps its top record until that has a marker.
    pub awaits_markers: MarkedReasons,
    pub sight: Sight,
}

/// Which records the facts are of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sight {
    All,
    /// Those of some keys. Tombstones and erasers stay, since they may hide records of others.
    Share,
    /// Only the first of those. Each key's best dead record stays too, since it may keep later ones dead.
    StartOfShare,
}

/// What the last round found of one record.
#[derive(Clone, Copy, Debug, Default)]
pub struct RecordState {
    pub reason: Option<Reason>,
    pub is_held: bool,
    pub is_pinned: bool,
    pub hides_nothing: bool,
}

/// A run, and the number of its first record.
struct NumberedRun<'a> {
    first: usize,
    run: SortedRun<'a>,
}

/// The state of a pass's reasoning about every record.
pub struct Plan<'a> {
    inputs: PlanInputs<'a>,
    facts: &'a [SegmentFacts],
    runs: Vec<NumberedRun<'a>>,
    states: PackedStates<'a>,
    /// How many records are in scope.
    scope: usize,
    /// How many of one key's records to rank at a time.
    page_len: usize,
    /// The number of the first record whose key could not be decoded.
    first_unknown_key: Option<usize>,
}

/// What a round found that must stay, and when to look again.
#[derive(Clone, Copy, Debug, Default)]
pub struct Round {
    pub held: u64,
    pub pinned: u64,
    /// How many keys there are, if keys compete.
    pub keys: Option<u64>,
    /// Nulls that stay because records that were written with their keys compete under others.
    pub stray_nulls: u64,
    /// Whether removals could change what the next round finds.
    pub provisional: bool,
    /// When a record next expires, or a hold ends.
    pub next_change: Option<Timestamp>,
}

impl<'a> Plan<'a> {
    /// `room` has a byte for each record.
    pub fn new(facts: &'a [SegmentFacts], room: &'a [AtomicU8], inputs: PlanInputs<'a>) -> Self {
        let mut total = 0;
        let number = |run: SortedRun<'a>| {
            total += run.len();
            NumberedRun { first: total - run.len(), run }
        };
        let runs: Vec<NumberedRun<'a>> = facts.iter().flat_map(SegmentFacts::runs).map(number).collect();
        let first_unknown_key = runs.iter().find_map(|at| {
            at.run.unjudged.iter().find(|row| row.is(UnjudgedRow::UNKNOWN_KEY)).map(|row| at.first + row.index as usize)
        });
        let page_len = inputs.config.sort_capacity().div_ceil(2);
        let mut plan = Self { inputs, facts, runs, states: PackedStates(room), scope: 0, page_len, first_unknown_key };
        plan.scope = plan.count_below(inputs.scope_end);
        plan
    }

    pub fn facts(&self) -> &'a [SegmentFacts] {
        self.facts
    }

    pub fn record_count(&self) -> u64 {
        self.runs.last().map_or(0, |at| at.first + at.run.len()) as u64
    }

    /// Applies the rules to the records that are not yet gone.
    pub fn round(&self) -> Round {
        let retained = if self.inputs.only_erases { 0 } else { self.count_below(self.inputs.retention_offset) };
        for (number, state) in (0..self.scope).map(|number| (number, self.states.get(number))) {
            if !state.has(PackedState::GONE) {
                let state = state.for_next_round();
                self.states.set(number, if number < retained { state.dead(Reason::Retention) } else { state });
            }
        }
        let next_change = self.mark_times();
        // Under a hold, an unjudged record could be the subject's.
        if self.inputs.on_error != OnError::Skip || !self.inputs.orders.holds.is_empty() {
            for number in self.unjudged_numbers().take_while(|&number| number < self.scope) {
                self.states.set(number, PackedState::default());
            }
        }
        subjects::mark(self);
        orders::mark(self);
        transactions::mark(self);
        let counts = self.inputs.config.compact.then(|| keys::mark(self));
        let tombstones_wait = counts.is_some_and(|counts| counts.tombstones_wait);

        let mut held = 0;
        let mut pinned = 0;
        for state in (0..self.scope).map(|number| self.states.get(number)).filter(|state| state.is_dead_on_disk()) {
            held += u64::from(state.has(PackedState::HELD));
            pinned += u64::from(state.has(PackedState::PINNED) && !state.has(PackedState::HELD));
        }
        let keys = counts.map(|counts| counts.keys);
        let stray_nulls = counts.map_or(0, |counts| counts.stray_nulls);
        Round { held, pinned, keys, stray_nulls, provisional: pinned > 0 || tombstones_wait, next_change }
    }

    fn mark_times(&self) -> Option<Timestamp> {
        let now = self.inputs.now;
        let mut next_change = Timestamp::FOREVER;
        for NumberedRun { first, run } in &self.runs {
            for (number, row) in run.times.iter().map(|row| (first + row.index as usize, row)) {
                // An erasure reaches beyond the scope, and waits for holds there.
                let in_scope = number < self.scope;
                if !in_scope && self.inputs.orders.erasures.is_empty() || self.states.get(number).has(PackedState::GONE)
                {
                    continue;
                }
                let keep_until = Timestamp(row.keep_until);
                let expire_at = Timestamp(row.expire_at);
                if now < keep_until {
                    self.states.add(number, PackedState::HELD);
                    next_change = next_change.min(keep_until);
                }
                if !in_scope || self.inputs.only_erases {
                    continue;
                }
                if expire_at <= now {
                    self.states.kill(number, Reason::Expired);
                } else {
                    next_change = next_change.min(expire_at);
                }
            }
        }
        (next_change < Timestamp::FOREVER).then_some(next_change)
    }

    /// What the last round allows to go among `offsets`, in order.
    pub fn removals(&self, offsets: Range<Offset>) -> impl Iterator<Item = Removal> {
        self.records(offsets, PackedState::removal).map(|(_, offset, reason)| Removal { offset, reason })
    }

    /// How many [`Plan::removals`] there are.
    pub fn count_removals(&self, offsets: Range<Offset>) -> u64 {
        self.numbers(offsets).filter(|&number| self.states.get(number).removal().is_some()).count() as u64
    }

    /// Notes that the removals among `offsets` were made, and shows each to `note`.
    pub fn confirm(&self, offsets: Range<Offset>, mut note: impl FnMut(Removal)) {
        for (number, offset, reason) in self.records(offsets, PackedState::removal) {
            self.states.set(number, PackedState::GONE.dead(reason));
            note(Removal { offset, reason });
        }
    }

    pub fn record_state(&self, offset: Offset) -> RecordState {
        self.record_states(offset..offset + 1).next().unwrap_or_default()
    }

    /// What the last round found of each record among `offsets`.
    pub fn record_states(&self, offsets: Range<Offset>) -> impl Iterator<Item = RecordState> {
        self.numbers(offsets).map(|number| self.states.get(number)).map(|state| {
            let [is_held, is_pinned, hides_nothing] =
                [PackedState::HELD, PackedState::PINNED, PackedState::HIDES_NOTHING].map(|flag| state.has(flag));
            RecordState { reason: state.reason(), is_held, is_pinned, hides_nothing }
        })
    }

    /// The confirmed removals among `offsets`, in order.
    pub fn gone(&self, offsets: Range<Offset>) -> impl Iterator<Item = Offset> {
        self.records(offsets, |state| state.has(PackedState::GONE).then_some(())).map(|(_, offset, ())| offset)
    }

    /// The runs that reach into `offsets`, each with a test of which of its records are left there.
    pub fn survivors(&self, offsets: Range<Offset>) -> impl Iterator<Item = (&SortedRun<'a>, impl Fn(usize) -> bool)> {
        // A segment that has been split may end in the middle of a run.
        let Range { start, end } = self.numbers(offsets);
        let is_left =
            move |number: usize| (start..end).contains(&number) && !self.states.get(number).has(PackedState::GONE);
        self.runs_with(start..end).map(move |NumberedRun { first, run }| (run, move |index| is_left(first + index)))
    }

    /// The offsets of the unjudged records that are left.
    pub fn unjudged(&self) -> impl Iterator<Item = Offset> {
        let left = self.unjudged_numbers().filter(|&number| !self.states.get(number).has(PackedState::GONE));
        left.filter_map(|number| self.offset_of(number))
    }

    /// The last of the first [`MAX_TRAPS_IN_A_ROW`] traps in a row, which may span segments.
    pub fn trap_streak(&self) -> Option<Offset> {
        let mut streak = 0..0;
        for NumberedRun { first, run } in &self.runs {
            for row in run.unjudged.iter().filter(|row| row.is(UnjudgedRow::TRAPPED)) {
                let number = first + row.index as usize;
                streak = if number == streak.end { streak.start } else { number }..number + 1;
                if streak.len() >= MAX_TRAPS_IN_A_ROW {
                    return self.offset_of(number);
                }
            }
        }
        None
    }

    fn unjudged_numbers(&self) -> impl Iterator<Item = usize> {
        self.runs.iter().flat_map(|at| at.run.unjudged.iter().map(|row| at.first + row.index as usize))
    }

    /// A tombstone that hides nothing is spent when its clock has run, or at once if it needs none.
    fn is_spent(&self, state: PackedState) -> bool {
        !self.inputs.only_erases
            && (state.has(PackedState::CLOCK_RAN_OUT) || self.inputs.config.tombstone_retention == Duration::ZERO)
    }

    /// The number, offset and finding of each record among `offsets` for which `find` has one.
    fn records<T>(
        &self,
        offsets: Range<Offset>,
        find: impl Fn(PackedState) -> Option<T> + Copy,
    ) -> impl Iterator<Item = (usize, Offset, T)> {
        let Range { start, end } = self.numbers(offsets);
        self.runs_with(start..end).flat_map(move |&NumberedRun { first, ref run }| {
            (start.max(first)..end.min(first + run.len())).filter_map(move |number| {
                find(self.states.get(number)).map(|found| (number, run.offset(number - first), found))
            })
        })
    }

    fn runs_with(&self, numbers: Range<usize>) -> impl Iterator<Item = &NumberedRun<'a>> {
        let skipped = self.runs.partition_point(|at| at.first + at.run.len() <= numbers.start);
        self.runs[skipped..].iter().take_while(move |at| at.first < numbers.end)
    }

    fn timeline_of(&self, number: usize) -> TimelineRow {
        let row = self.runs_with(number..number + 1).next().and_then(|at| at.run.timeline(number - at.first));
        row.unwrap_or_default()
    }

    fn offset_of(&self, number: usize) -> Option<Offset> {
        self.runs_with(number..number + 1).next().map(|at| at.run.offset(number - at.first))
    }

    fn numbers(&self, offsets: Range<Offset>) -> Range<usize> {
        self.count_below(offsets.start)..self.count_below(offsets.end)
    }

    fn count_below(&self, offset: Offset) -> usize {
        let begun = self.runs.partition_point(|at| at.run.offset(0) < offset);
        self.runs[..begun].last().map_or(0, |at| at.first + at.run.count_below(offset))
    }
}
