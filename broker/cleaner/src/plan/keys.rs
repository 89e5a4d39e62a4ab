//! Competition within a key: who is live, who is superseded, and who must stay to keep it so.

use std::cell::LazyCell;
use std::cmp::Reverse;

use super::Plan;
use super::marks::Mark;
use super::merge::{Rows, for_each_group};
use super::rank::{Contender, Key, Rank, contenders, last_change_of_timeline};
use crate::Reason;

/// What marking all keys found.
#[derive(Clone, Copy, Default)]
pub struct Marked {
    /// How many keys the records had when the pass began.
    pub keys: u64,
    /// A live tombstone still hides something.
    pub tombstones_wait: bool,
    /// Nulls that stay because records that were written with their keys compete under others.
    pub stray_nulls: u64,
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
    found: Marked,
}

pub fn mark(plan: &Plan<'_>) -> Marked {
    let runs: Vec<_> = plan.runs.iter().map(|at| Rows { first: at.first, rows: at.run.keys }).collect();
    let walkers = for_each_group(&runs, |walker: &mut Walker<'_>, key| {
        walker.found.keys += u64::from(key.rows().any(|row| row.has_key()));
        let is_unopposed = key.only().is_some_and(|row| !row.is_tombstone());
        if !is_unopposed && let Some(cut) = walker.find_cut(plan, &key) {
            mark_dead(plan, &key, &cut);
        }
    });
    Marked {
        keys: walkers.iter().map(|walker| walker.found.keys).sum(),
        tombstones_wait: walkers.iter().any(|walker| walker.found.tombstones_wait),
        stray_nulls: walkers.iter().map(|walker| walker.found.stray_nulls).sum(),
    }
}

impl<'a> Walker<'a> {
    /// Whether a record that does not compete for this key was written with it before `tombstone`.
    /// Readers take that record for deleted, and so would see it come back.
    fn hides_a_bystander(&mut self, plan: &Plan<'_>, key: &Key<'_, '_>, tombstone: &Contender<'_>) -> bool {
        let (mut hides_unjudged, mut hides_rekeyed) = (false, false);
        key.on_disk(plan.marks, |number, _, row| {
            if number < tombstone.rank.number {
                hides_unjudged |= row.is_unjudged();
                hides_rekeyed |= row.is_rekeyed() && tombstone.row.is_null();
            }
        });
        self.found.stray_nulls += u64::from(hides_rekeyed);
        hides_unjudged || hides_rekeyed
    }

    /// Walks the records in scope from the top, to the first that is dead.
    fn find_cut(&mut self, plan: &Plan<'_>, key: &Key<'_, 'a>) -> Option<Cut> {
        let (mut live, mut below_live_tombstone, mut ceiling) = (0, false, Rank::ABOVE_ALL);
        loop {
            let lowest = self.turn_page(plan, key, ceiling);
            for index in 0..self.page.len() {
                let contender @ Contender { rank, row, .. } = self.page[index];
                let mark = plan.marks.get(rank.number);
                let mut is_dead = mark.is_dead() || below_live_tombstone || live >= row.keep_versions();
                if !is_dead && row.is_tombstone() {
                    // By now only an eraser is pinned, and only while it hides its subject's records.
                    if rank == lowest && !mark.has(Mark::PINNED) && !self.hides_a_bystander(plan, key, &contender) {
                        is_dead = plan.is_spent(mark);
                        let mark = mark.with(Mark::HIDES_NOTHING);
                        plan.marks.set(rank.number, if is_dead { mark.dead(Reason::Spent) } else { mark });
                    } else {
                        plan.marks.set(rank.number, mark.without(Mark::CLOCK_RAN_OUT));
                        self.found.tombstones_wait = true;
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
        contenders(plan, key, |contender, _| {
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
    contenders(plan, key, |contender, mark| top = top.max(mark.is_dead().then_some(contender.rank)));
    top
}

fn mark_dead(plan: &Plan<'_>, key: &Key<'_, '_>, cut: &Cut) {
    let Some(top_to_go) = (if plan.given.only_erases { top_erased(plan, key) } else { Some(cut.top_dead) }) else {
        return;
    };
    // Otherwise a key that goes back and forth between timelines would lose one record in each round.
    let first_needed = LazyCell::new(|| last_change_of_timeline(plan, key, top_to_go).unwrap_or(0));
    let mut lower_could_rise = false;
    contenders(plan, key, |Contender { rank, row, separates_versions }, mut mark| {
        if rank <= top_to_go && rank.number < plan.scope {
            if !mark.is_dead() {
                mark = mark.dead(Reason::Superseded);
            }
            if separates_versions && (row.version().is_none() || rank.number >= *first_needed) {
                mark = mark.with(Mark::PINNED);
            }
            plan.marks.set(rank.number, mark);
        }
        lower_could_rise |= rank < cut.top_dead && row.keep_versions() > cut.live;
    });
    if lower_could_rise && !cut.below_live_tombstone {
        plan.marks.add(cut.top_dead.number, Mark::PINNED);
    }
}
