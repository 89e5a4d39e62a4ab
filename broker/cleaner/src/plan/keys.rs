//! Competition within a key: who is live, who is superseded, and who must stay to keep it so.

use std::cmp::Reverse;

use super::Plan;
use super::marks::{Mark, Marks};
use super::merge::{Group, Rows, for_each_group};
use crate::Reason;
use crate::facts::KeyRow;

type Key<'g, 'a> = Group<'g, 'a, KeyRow>;

/// Orders a key's records; the greater wins.
///
/// A record without a version opens a new era, at its very bottom. So it outranks everything
/// before it, and everything after it outranks it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    era: usize,
    version: i64,
    number: usize,
}

impl Rank {
    const ABOVE_ALL: Self = Self { era: usize::MAX, version: i64::MAX, number: usize::MAX };
}

#[derive(Clone, Copy)]
struct Contender<'a> {
    rank: Rank,
    row: &'a KeyRow,
}

/// Where a key's live records end.
struct Cut {
    top_dead: Rank,
    live: u64,
    below_live_tombstone: bool,
}

#[derive(Default)]
struct Walker<'a> {
    /// The next contenders from the top. A key with more than fit is walked in pages.
    page: Vec<Contender<'a>>,
    tombstones_wait: bool,
}

/// Marks every key, and says whether a live tombstone still hides something.
pub fn mark(plan: &Plan<'_>) -> bool {
    let runs: Vec<_> = plan.runs.iter().map(|at| Rows { first: at.first, rows: at.run.keys }).collect();
    let walkers = for_each_group(&runs, |walker: &mut Walker<'_>, key| {
        let is_unopposed = key.only().is_some_and(|row| !row.is_tombstone());
        if !is_unopposed && let Some(cut) = walker.find_cut(plan, &key) {
            mark_dead(plan, &key, &cut);
        }
    });
    walkers.iter().any(|walker| walker.tombstones_wait)
}

/// Visits the key's records that are on disk, in offset order.
#[inline]
fn contenders<'a>(key: &Key<'_, 'a>, marks: Marks<'_>, mut visit: impl FnMut(Contender<'a>, Mark)) {
    let mut era = 0;
    key.on_disk(marks, |number, mark, row| {
        era += usize::from(row.version().is_none());
        visit(Contender { rank: Rank { era, version: row.version().unwrap_or(i64::MIN), number }, row }, mark);
    });
}

impl<'a> Walker<'a> {
    /// Walks the records in scope from the top, to the first that is dead.
    fn find_cut(&mut self, plan: &Plan<'_>, key: &Key<'_, 'a>) -> Option<Cut> {
        let (mut live, mut below_live_tombstone, mut ceiling) = (0, false, Rank::ABOVE_ALL);
        loop {
            let lowest = self.turn_page(plan, key, ceiling);
            for &Contender { rank, row } in &self.page {
                let mark = plan.marks.get(rank.number);
                let mut is_dead = mark.is_dead() || below_live_tombstone || live >= row.keep_versions();
                if !is_dead && row.is_tombstone() {
                    // By now only an eraser is pinned, and only while it hides its subject's records.
                    if rank == lowest && !mark.has(Mark::PINNED) {
                        is_dead = plan.is_spent(mark);
                        let mark = mark.with(Mark::HIDES_NOTHING);
                        plan.marks.set(rank.number, if is_dead { mark.dead(Reason::Spent) } else { mark });
                    } else {
                        plan.marks.set(rank.number, mark.without(Mark::CLOCK_RAN_OUT));
                        self.tombstones_wait = true;
                    }
                }
                if is_dead {
                    return Some(Cut { top_dead: rank, live, below_live_tombstone });
                }
                below_live_tombstone = row.is_tombstone();
                live += 1;
            }
            ceiling = self.page.last().map(|last| last.rank).filter(|&last| last != lowest)?;
        }
    }

    /// Fills the page with the best in scope below `ceiling`. Returns the lowest rank on disk.
    fn turn_page(&mut self, plan: &Plan<'_>, key: &Key<'_, 'a>, ceiling: Rank) -> Rank {
        let (page, page_len) = (&mut self.page, plan.page_len);
        let (mut lowest, mut floor) = (Rank::ABOVE_ALL, None);
        page.clear();
        contenders(key, plan.marks, |contender, _| {
            let rank = contender.rank;
            lowest = lowest.min(rank);
            if rank.number < plan.scope && rank < ceiling && floor < Some(rank) {
                page.push(contender);
                if page.len() > 2 * page_len {
                    floor = Some(page.select_nth_unstable_by_key(page_len, |it| Reverse(it.rank)).1.rank);
                    page.truncate(page_len);
                }
            }
        });
        page.sort_unstable_by_key(|it| Reverse(it.rank));
        lowest
    }
}

fn top_erased(plan: &Plan<'_>, key: &Key<'_, '_>) -> Option<Rank> {
    let mut top = None;
    contenders(key, plan.marks, |contender, mark| top = top.max(mark.is_dead().then_some(contender.rank)));
    top
}

fn mark_dead(plan: &Plan<'_>, key: &Key<'_, '_>, cut: &Cut) {
    let Some(top_to_go) = (if plan.given.only_erases { top_erased(plan, key) } else { Some(cut.top_dead) }) else {
        return;
    };
    let (mut lower_could_rise, mut previous_has_version) = (false, false);
    contenders(key, plan.marks, |Contender { rank, row }, mut mark| {
        let has_version = row.version().is_some();
        if rank <= top_to_go && rank.number < plan.scope {
            if !mark.is_dead() {
                mark = mark.dead(Reason::Superseded);
            }
            // Without this record, versions from before it would compete with those after it.
            if !has_version && previous_has_version {
                mark = mark.with(Mark::PINNED);
            }
            plan.marks.set(rank.number, mark);
        }
        lower_could_rise |= rank < cut.top_dead && row.keep_versions() > cut.live;
        previous_has_version = has_version;
    });
    if lower_could_rise && !cut.below_live_tombstone {
        plan.marks.add(cut.top_dead.number, Mark::PINNED);
    }
}
