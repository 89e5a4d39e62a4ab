//! From facts to removals: the cleaning rules, and nothing about files.
//!
//! Records are numbered in offset order, and each has one byte of [`marks`]. A *round* marks the
//! dead, the held and the pinned. Any subset of the rest may then go; once some has, the next
//! round may find pins lifted.

mod clocks;
mod keys;
mod marks;
mod merge;
mod orders;
mod rank;
mod subjects;

use std::ops::Range;
use std::sync::atomic::AtomicU8;
use std::time::Duration;

use weir_log::{Offset, Timestamp};

pub use clocks::TombstoneClocks;
pub use marks::room_for_marks;

use crate::facts::{MAX_TRAPS_IN_A_ROW, Run, SegmentFacts, TimelineRow};
use crate::{CleanerConfig, OnError, Orders, Reason, Removal};
use marks::{Mark, Marks};

/// What the rules depend on, besides the facts.
#[derive(Clone, Copy, Debug)]
pub struct Circumstances<'a> {
    pub config: &'a CleanerConfig,
    pub on_error: OnError,
    pub now: Timestamp,
    pub retention_offset: Offset,
    /// Records from here on can pin earlier ones, but neither die nor kill.
    pub scope_end: Offset,
    pub orders: &'a Orders,
    /// Nothing dies but what the orders erase, and what would come back without it.
    pub only_erases: bool,
}

/// What the last round found of one record.
#[derive(Clone, Copy, Debug, Default)]
pub struct Standing {
    pub reason: Option<Reason>,
    pub is_held: bool,
    pub is_pinned: bool,
    pub hides_nothing: bool,
}

/// A run, and the number of its first record.
struct NumberedRun<'a> {
    first: usize,
    run: Run<'a>,
}

/// The state of a pass's reasoning about every record.
pub struct Plan<'a> {
    given: Circumstances<'a>,
    facts: &'a [SegmentFacts],
    runs: Vec<NumberedRun<'a>>,
    marks: Marks<'a>,
    /// How many records are in scope.
    scope: usize,
    /// How many of one key's records to rank at a time.
    page_len: usize,
}

/// What a round left standing.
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
    /// `room` comes from [`room_for_marks`].
    pub fn new(facts: &'a [SegmentFacts], room: &'a [AtomicU8], given: Circumstances<'a>) -> Self {
        let mut total = 0;
        let number = |run: Run<'a>| {
            total += run.len();
            NumberedRun { first: total - run.len(), run }
        };
        let runs = facts.iter().flat_map(SegmentFacts::runs).map(number).collect();
        let page_len = given.config.sort_capacity().div_ceil(2);
        let mut plan = Self { given, facts, runs, marks: Marks(room), scope: 0, page_len };
        plan.scope = plan.count_below(given.scope_end);
        plan
    }

    pub fn facts(&self) -> &'a [SegmentFacts] {
        self.facts
    }

    /// Applies the rules to the records that are not yet gone.
    pub fn round(&self) -> Round {
        let retained = if self.given.only_erases { 0 } else { self.count_below(self.given.retention_offset) };
        for (number, mark) in (0..self.scope).map(|number| (number, self.marks.get(number))) {
            if !mark.has(Mark::GONE) {
                let mark = mark.for_next_round();
                self.marks.set(number, if number < retained { mark.dead(Reason::Retention) } else { mark });
            }
        }
        let next_change = self.mark_times();
        // Under a hold, an unjudged record could be the subject's.
        if self.given.on_error == OnError::Hold || !self.given.orders.holds.is_empty() {
            for number in self.unjudged_numbers().take_while(|&number| number < self.scope) {
                self.marks.set(number, Mark::default());
            }
        }
        subjects::mark(self);
        orders::mark(self);
        let marked = self.given.config.compact.then(|| keys::mark(self));
        let tombstones_wait = marked.is_some_and(|marked| marked.tombstones_wait);

        let (mut held, mut pinned) = (0, 0);
        for mark in (0..self.scope).map(|number| self.marks.get(number)).filter(|mark| mark.is_dead_on_disk()) {
            held += u64::from(mark.has(Mark::HELD));
            pinned += u64::from(mark.has(Mark::PINNED) && !mark.has(Mark::HELD));
        }
        let keys = marked.map(|marked| marked.keys);
        let stray_nulls = marked.map_or(0, |marked| marked.stray_nulls);
        Round { held, pinned, keys, stray_nulls, provisional: pinned > 0 || tombstones_wait, next_change }
    }

    fn mark_times(&self) -> Option<Timestamp> {
        let (now, mut next_change) = (self.given.now, Timestamp::FOREVER);
        for NumberedRun { first, run } in &self.runs {
            for (number, row) in run.times.iter().map(|row| (first + row.index as usize, row)) {
                // An erasure reaches beyond the scope, and waits for holds there.
                let in_scope = number < self.scope;
                if !in_scope && self.given.orders.erasures.is_empty() || self.marks.get(number).has(Mark::GONE) {
                    continue;
                }
                let (keep_until, expire_at) = (Timestamp(row.keep_until), Timestamp(row.expire_at));
                if now < keep_until {
                    self.marks.add(number, Mark::HELD);
                    next_change = next_change.min(keep_until);
                }
                if !in_scope || self.given.only_erases {
                    continue;
                }
                if expire_at <= now {
                    self.marks.kill(number, Reason::Expired);
                } else {
                    next_change = next_change.min(expire_at);
                }
            }
        }
        (next_change < Timestamp::FOREVER).then_some(next_change)
    }

    /// What the last round allows to go among `offsets`, in order.
    pub fn removals(&self, offsets: Range<Offset>) -> impl Iterator<Item = Removal> {
        self.records(offsets, Mark::removal).map(|(_, offset, reason)| Removal { offset, reason })
    }

    /// How many [`Plan::removals`] there are.
    pub fn count_removals(&self, offsets: Range<Offset>) -> u64 {
        self.numbers(offsets).filter(|&number| self.marks.get(number).removal().is_some()).count() as u64
    }

    /// Notes that the removals among `offsets` were made, and shows each to `note`.
    pub fn confirm(&self, offsets: Range<Offset>, mut note: impl FnMut(Removal)) {
        for (number, offset, reason) in self.records(offsets, Mark::removal) {
            self.marks.set(number, Mark::GONE.dead(reason));
            note(Removal { offset, reason });
        }
    }

    pub fn standing(&self, offset: Offset) -> Standing {
        self.standings(offset..offset + 1).next().unwrap_or_default()
    }

    /// That of each record among `offsets`.
    pub fn standings(&self, offsets: Range<Offset>) -> impl Iterator<Item = Standing> {
        self.numbers(offsets).map(|number| self.marks.get(number)).map(|mark| {
            let [is_held, is_pinned, hides_nothing] =
                [Mark::HELD, Mark::PINNED, Mark::HIDES_NOTHING].map(|flag| mark.has(flag));
            Standing { reason: mark.reason(), is_held, is_pinned, hides_nothing }
        })
    }

    /// The confirmed removals among `offsets`, in order.
    pub fn gone(&self, offsets: Range<Offset>) -> impl Iterator<Item = Offset> {
        self.records(offsets, |mark| mark.has(Mark::GONE).then_some(())).map(|(_, offset, ())| offset)
    }

    /// The runs within `offsets`, each with a test of which of its records are left.
    pub fn survivors(&self, offsets: Range<Offset>) -> impl Iterator<Item = (&Run<'a>, impl Fn(usize) -> bool)> {
        let runs = self.runs_with(self.numbers(offsets));
        runs.map(move |NumberedRun { first, run }| (run, move |index| !self.marks.get(first + index).has(Mark::GONE)))
    }

    /// The offsets of the unjudged records that are left.
    pub fn unjudged(&self) -> impl Iterator<Item = Offset> {
        let left = self.unjudged_numbers().filter(|&number| !self.marks.get(number).has(Mark::GONE));
        left.filter_map(|number| self.offset_of(number))
    }

    /// The last of the first [`MAX_TRAPS_IN_A_ROW`] traps in a row, which may span segments.
    pub fn trap_streak(&self) -> Option<Offset> {
        let mut streak = 0..0;
        for NumberedRun { first, run } in &self.runs {
            for row in run.unjudged.iter().filter(|row| row.trapped != 0) {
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
    fn is_spent(&self, mark: Mark) -> bool {
        !self.given.only_erases
            && (mark.has(Mark::CLOCK_RAN_OUT) || self.given.config.tombstone_retention == Duration::ZERO)
    }

    /// The number, offset and finding of each record among `offsets` for which `find` has one.
    fn records<T>(
        &self,
        offsets: Range<Offset>,
        find: impl Fn(Mark) -> Option<T> + Copy,
    ) -> impl Iterator<Item = (usize, Offset, T)> {
        let Range { start, end } = self.numbers(offsets);
        self.runs_with(start..end).flat_map(move |&NumberedRun { first, ref run }| {
            (start.max(first)..end.min(first + run.len())).filter_map(move |number| {
                find(self.marks.get(number)).map(|found| (number, run.offset(number - first), found))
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
