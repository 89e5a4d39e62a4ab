//! Competition within a key: who is live, who is superseded, and who must stay to keep it so.

use std::cell::LazyCell;
use std::cmp::Reverse;

use super::merge::{Rows, for_each_group};
use super::rank::{Contender, Key, contenders, last_change_of_timeline};
use super::states::PackedState;
use super::{Plan, Sight};
use crate::Reason;
use crate::ranking::{LiveAbove, Rank};

/// What marking all keys found.
#[derive(Clone, Copy, Default)]
pub struct KeyCounts {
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
    above: LiveAbove,
}

#[derive(Default)]
struct Walker<'a> {
    /// The next contenders from the top. A key with more than fit is walked in pages.
    page: Vec<Contender<'a>>,
    found: KeyCounts,
}

pub fn mark(plan: &Plan<'_>) -> KeyCounts {
    let runs: Vec<_> = plan.runs.iter().map(|at| Rows { first: at.first, rows: at.run.keys }).collect();
    let walkers = for_each_group(&runs, |walker: &mut Walker<'_>, key| {
        walker.found.keys += u64::from(key.rows().any(|row| row.has_key()));
        let is_unopposed =
            key.only().is_some_and(|row| !row.is_tombstone()) && plan.inputs.sight != Sight::StartOfShare;
        if !is_unopposed && let Some(cut) = walker.find_cut(plan, &key) {
            mark_dead(plan, &key, &cut);
        }
        if plan.inputs.awaits_markers.any() {
            pin_until_marked(plan, &key);
        }
    });
    KeyCounts {
        keys: walkers.iter().map(|walker| walker.found.keys).sum(),
        tombstones_wait: walkers.iter().any(|walker| walker.found.tombstones_wait),
        stray_nulls: walkers.iter().map(|walker| walker.found.stray_nulls).sum(),
    }
}

/// The numbers of the other records that one of `numbers` outranks. Both lists ascend.
pub fn outranked_by(plan: &Plan<'_>, numbers: &[usize]) -> Vec<usize> {
    let runs: Vec<_> = plan.runs.iter().map(|at| Rows { first: at.first, rows: at.run.keys }).collect();
    let is_among = |rank: Rank| numbers.binary_search(&rank.number).is_ok();
    let found = for_each_group(&runs, |outranked: &mut Vec<usize>, key| {
        let mut top = None;
        contenders(plan, &key, |Contender { rank, .. }, _| top = top.max(is_among(rank).then_some(rank)));
        contenders(plan, &key, |Contender { rank, .. }, _| {
            if Some(rank) < top && !is_among(rank) {
                outranked.push(rank.number);
            }
        });
    });
    let mut outranked = found.concat();
    outranked.sort_unstable();
    outranked
}

impl<'a> Walker<'a> {
    /// Whether a record that does not compete for this key was written with it before `tombstone`.
    /// Readers take that record for deleted, and so would see it come back.
    fn hides_a_non_competitor(&mut self, plan: &Plan<'_>, key: &Key<'_, '_>, tombstone: &Contender<'_>) -> bool {
        let mut hides_unjudged = plan.first_unknown_key.is_some_and(|number| number < tombstone.rank.number);
        let mut hides_rekeyed = false;
        key.on_disk(plan.states, |number, _, row| {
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
        let mut above = LiveAbove::default();
        let mut ceiling = Rank::ABOVE_ALL;
        loop {
            let lowest = self.fill_page(plan, key, ceiling);
            for index in 0..self.page.len() {
                let contender @ Contender { rank, row, .. } = self.page[index];
                let state = plan.states.get(rank.number);
                let mut is_dead = state.is_dead() || above.supersede(row.keep_versions());
                if !is_dead && row.is_tombstone() {
                    // By now only an eraser is pinned, and only while it hides its subject's records.
                    if rank == lowest
                        && plan.inputs.sight == Sight::All
                        && !state.has(PackedState::PINNED)
                        && !self.hides_a_non_competitor(plan, key, &contender)
                    {
                        is_dead = plan.is_spent(state);
                        let state = state.with(PackedState::HIDES_NOTHING);
                        plan.states.set(rank.number, if is_dead { state.dead(Reason::Spent) } else { state });
                    } else {
                        plan.states.set(rank.number, state.without(PackedState::CLOCK_RAN_OUT));
                        self.found.tombstones_wait = true;
                    }
                }
                if is_dead {
                    return Some(Cut { top_dead: rank, above });
                }
                above.add(row.is_tombstone());
            }
            ceiling = self.page.last().map(|last| last.rank).filter(|&last| last != lowest)?;
        }
    }

    /// Fills the page with the best in scope below `ceiling`. Returns the lowest rank on disk.
    fn fill_page(&mut self, plan: &Plan<'_>, key: &Key<'_, 'a>, ceiling: Rank) -> Rank {
        let page = &mut self.page;
        let page_len = plan.page_len;
        let mut lowest = Rank::ABOVE_ALL;
        let mut floor = None;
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
        // Later records mostly rank higher, and the sort is quickest on what is nearly in order.
        page.reverse();
        page.sort_unstable_by_key(|it| Reverse(it.rank));
        lowest
    }
}

/// A key's top record stays until its marker outranks it, since nothing else would say that the marker is due.
fn pin_until_marked(plan: &Plan<'_>, key: &Key<'_, '_>) {
    let mut top = None;
    contenders(plan, key, |Contender { rank, row, .. }, _| top = top.max(row.has_key().then_some(rank)));
    let Some(Rank { number: top, .. }) = top else { return };
    let mut needs_marker = plan.states.get(top).reason().is_some_and(|reason| plan.inputs.awaits_markers.has(reason));
    // Readers take a later record that is unjudged for the key's newest, so it gets no marker.
    key.on_disk(plan.states, |number, _, row| needs_marker &= number <= top || !row.is_unjudged());
    if needs_marker {
        plan.states.add(top, PackedState::PINNED);
    }
}

fn top_erased(plan: &Plan<'_>, key: &Key<'_, '_>) -> Option<Rank> {
    let mut top = None;
    contenders(plan, key, |contender, state| top = top.max(state.is_dead().then_some(contender.rank)));
    top
}

fn mark_dead(plan: &Plan<'_>, key: &Key<'_, '_>, cut: &Cut) {
    let Some(top_to_go) = (if plan.inputs.only_erases { top_erased(plan, key) } else { Some(cut.top_dead) }) else {
        return;
    };
    // Only the last change of timeline is pinned, or a key that alternates would lose just one record in each round.
    let first_needed = LazyCell::new(|| last_change_of_timeline(plan, key, top_to_go).unwrap_or(0));
    let mut lower_could_rise = plan.inputs.sight == Sight::StartOfShare;
    contenders(plan, key, |Contender { rank, row, separates_versions }, mut state| {
        if rank <= top_to_go && rank.number < plan.scope {
            if !state.is_dead() {
                state = state.dead(Reason::Superseded);
            }
            if separates_versions && (row.version().is_none() || rank.number >= *first_needed) {
                state = state.with(PackedState::PINNED);
            }
            plan.states.set(rank.number, state);
        }
        lower_could_rise |= rank < cut.top_dead && !cut.above.supersede(row.keep_versions());
    });
    if lower_could_rise && !cut.above.has_tombstone {
        plan.states.add(cut.top_dead.number, PackedState::PINNED);
    }
}
