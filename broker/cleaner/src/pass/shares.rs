//! Cleans a share of the keys at a time, where the facts of all fit neither the disk nor the buffer.
//!
//! Keys compete only with themselves, so a share's plan is right for its keys. [`Sight`] says what it has to leave.

use weir_log::Size;

use super::Effort;
use super::rounds::{Outcome, Pass, Rounds, clear_erasures, lend_plan};
use crate::facts::{FactsCache, MOST_BYTES_PER_RECORD, Share};
use crate::plan::Sight;
use crate::{Error, Report, Result, Tally};

const WARNING: &str =
    "the disk had no room for the facts, so keys were cleaned a share at a time, and tombstones and erasers wait";

/// What stays in the shares that are done.
#[derive(Default)]
struct Kept {
    held: u64,
    pinned: u64,
    unjudged: u64,
    tallies: Vec<Tally>,
}

impl Kept {
    fn add(&mut self, report: &Report, tallies: &[Tally]) {
        self.held += report.held;
        self.pinned += report.pinned;
        self.unjudged += report.unjudged;
        self.tallies.resize(tallies.len(), Tally::default());
        for (sum, tally) in self.tallies.iter_mut().zip(tallies) {
            sum.remaining += tally.remaining;
            sum.held += tally.held;
            sum.unjudged += tally.unjudged;
            sum.markers += tally.markers;
        }
    }
}

/// Returns `None` as soon as it has made room for an ordinary pass. It fails with `no_room` if one key's records do not
/// fit by themselves, once it has cleaned the others.
pub fn clean_in_shares(pass: &mut Pass<'_>, no_room: Error) -> Result<Option<Outcome>> {
    let job = pass.job;
    // One share's removals would seldom pay for a rewrite.
    let effort = if pass.effort == Effort::Thrifty { Effort::Thorough } else { pass.effort };
    let cache = FactsCache::new(job, effort.purpose());
    let removed_at_start = pass.report.removed.total();
    let mut kept = Kept::default();
    let mut next_change = None;
    let mut has_seen_all = true;
    // An eraser does not reach the records of its subject in other shares.
    let mut left_removals = false;
    let mut next = Some(Share::ALL);
    while let Some(share) = next {
        let gathered = cache.facts_of_share(&pass.segments_to_judge(), &share)?;
        let sight = if gathered.reaches_end { Sight::Share } else { Sight::StartOfShare };
        let removed_before = pass.report.removed.total();
        pass.unblock()?;
        let (outcome, seen) = lend_plan(job, pass.survey, effort, &gathered.facts, sight, |plan| {
            left_removals |= plan.has_erasers();
            Ok((Rounds::new(pass, effort, plan).run_on_share()?, plan.record_count()))
        })?;
        pass.adopt(outcome.report);
        next_change = next_change.into_iter().chain(outcome.next_change).min();

        let removed = pass.report.removed.total() - removed_before;
        if removed > 0 && job.log.check_room(room_for_facts(&pass.report)).is_ok() {
            return Ok(None);
        }
        next = if gathered.reaches_end {
            kept.add(&pass.report, &job.trace.tallies.lock());
            share.next(if gathered.is_small { 2 } else { 1 })
        } else if removed > seen / 2 {
            // What is left of it takes less room, so the next try gets further.
            Some(share)
        } else {
            has_seen_all &= share.halved().is_some();
            share.halved().or_else(|| share.next(1))
        };
    }
    if !has_seen_all {
        return Err(no_room);
    }

    for (tally, sum) in job.trace.tallies.lock().iter_mut().zip(kept.tallies) {
        *tally = Tally { removed: tally.removed, ..sum };
    }
    clear_erasures(job, pass.survey)?;
    let Kept { held, pinned, unjudged, .. } = kept;
    let mut report = Report { held, pinned, unjudged, keys: None, ..pass.report.clone() };
    report.warnings.push(WARNING.to_owned().into());
    if report.removed.total() > removed_at_start {
        // The facts of what is left may fit.
        next_change = Some(pass.survey.now);
    }
    let awaited_room = Some(room_for_facts(&report));
    Ok(Some(Outcome { report, next_change, left_removals, awaited_room }))
}

/// The most that the facts of the records that are left can take.
fn room_for_facts(report: &Report) -> Size {
    Size(report.records_after * MOST_BYTES_PER_RECORD)
}
