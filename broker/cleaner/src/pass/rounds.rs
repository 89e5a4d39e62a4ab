//! One pass: gather the facts, then plan and remove until nothing more can go.

use std::collections::BTreeSet;

use rayon::prelude::*;
use weir_log::{Offset, Segment, Size, Timestamp};

use super::groups::{Choice, Work};
use super::{Effort, Survey, apply};
use crate::facts::{FactsCache, ask_again};
use crate::plan::{Circumstances, Plan, TombstoneClocks, room_for_marks};
use crate::{Decision, Error, Job, Placement, Reason, Report, Result, Tally, Warning};

/// Erasers can be chained so that each round lifts one pin. After this many, others get a turn.
const BACKGROUND_ROUNDS: u32 = 16;

const ERRORS_IN_A_DRY_RUN: usize = 3;

pub struct Outcome {
    pub report: Report,
    /// When something next dies or is released by the clock alone.
    pub next_change: Option<Timestamp>,
    /// Whether some records could have gone, but did not pay for a rewrite.
    pub left_removals: bool,
}

/// Runs a pass. `on_unblocked` is called once it is known that neither policy nor log is broken.
pub fn run(
    job: &Job<'_>,
    survey: &Survey,
    effort: Effort,
    on_unblocked: impl FnOnce() -> Result<()>,
) -> Result<Outcome> {
    let mut report = Report::over(&survey.segments);
    report.warnings.extend(survey.warning.clone().map(Warning::from));
    let mut placement = None;
    let mut outcome = if job.needs_facts() {
        with_plan(job, survey, effort, |plan, cache| {
            on_unblocked()?;
            if let Effort::Exhaustive { keys_to_sample } | Effort::DryRun { keys_to_sample } = effort
                && keys_to_sample > 0
            {
                placement = Some(Placement::of(plan.facts(), keys_to_sample));
            }
            Rounds { job, survey, effort, plan, report, stray_nulls: 0, rewritten: BTreeSet::new() }.run(cache)
        })?
    } else {
        check_log(job, survey)?;
        on_unblocked()?;
        drop_whole_segments(job, survey, effort, &mut report)?;
        Outcome { report, next_change: None, left_removals: false }
    };
    *job.trace.report.lock() = Some(outcome.report.clone());
    // Only now, since the trace goes into the history, which holds no keys.
    outcome.report.placement = placement;
    Ok(outcome)
}

fn check_log(job: &Job<'_>, survey: &Survey) -> Result<()> {
    // A record that a power cut or a failover could still take away must not cause another's removal.
    job.log.sync_to(survey.end())?;
    job.replicas.map_or(Ok(()), |replicas| replicas.await_records(survey.end(), job.permit))?;
    Ok(job.log.recheck_damage()?)
}

/// Gathers the facts, and lends `work` a plan on which no round has run yet.
pub fn with_plan<T>(
    job: &Job<'_>,
    survey: &Survey,
    effort: Effort,
    work: impl FnOnce(&Plan<'_>, &FactsCache<'_>) -> Result<T>,
) -> Result<T> {
    check_log(job, survey)?;
    let cache = FactsCache::new(job, effort.is_dry_run());
    // Under Kafka's rules a later record outranks all before it, so it has nothing to pin.
    let facts = cache.facts_of(if job.policy.is_some() { &survey.segments } else { survey.in_scope() })?;
    let room = room_for_marks(&facts, job.config.memory, job.log.folder())?;
    let given = Circumstances {
        config: job.config,
        on_error: job.policy.map(|policy| policy.on_error()).unwrap_or_default(),
        now: survey.now,
        retention_offset: survey.dead_below(),
        scope_end: survey.scope_end,
        orders: job.orders,
        only_erases: effort == Effort::Erasure,
    };
    let plan = Plan::new(&facts, &room, given);
    match plan.trap_streak() {
        Some(offset) => Err(Error::Traps { last: offset, cause: ask_again(job, offset) }),
        None => work(&plan, &cache),
    }
}

pub fn load_clocks<'a>(job: &Job<'a>, plan: &Plan<'_>) -> Result<TombstoneClocks<'a>> {
    let identity = job.policy.map(|policy| policy.identity()).unwrap_or_default();
    Ok(TombstoneClocks::load(job.log.folder(), identity).inspect(|clocks| clocks.inform(plan))?)
}

struct Rounds<'a> {
    job: &'a Job<'a>,
    survey: &'a Survey,
    effort: Effort,
    plan: &'a Plan<'a>,
    report: Report,
    /// The latest round's count.
    stray_nulls: u64,
    /// The base offsets of the segments that this pass wrote.
    rewritten: BTreeSet<Offset>,
}

impl Rounds<'_> {
    fn run(mut self, cache: &FactsCache<'_>) -> Result<Outcome> {
        let (job, plan) = (self.job, self.plan);
        let settled = self.until_settled();
        // Whatever stopped the pass, what it removed is removed.
        *job.trace.report.lock() = Some(self.report.clone());
        *job.trace.tallies.lock() = job.orders.erasures.iter().map(|erasure| plan.tally(erasure)).collect();
        let (next_change, left_removals) = settled?;
        if !self.effort.is_dry_run() {
            self.clear_erasures()?;
        }
        self.warn();

        let segments = job.log.segments();
        segments.par_iter().filter(|segment| self.rewritten.contains(&segment.base_offset)).for_each(|segment| {
            if let Err(error) = cache.carry_over(segment, plan.survivors(segment.offsets())) {
                tracing::warn!("the segment at offset {} will be judged again: {error}", segment.base_offset);
            }
        });
        Ok(Outcome { report: self.report, next_change, left_removals })
    }

    /// Once an erasure's records have left the log, the `.deleted` files go without their delay.
    fn clear_erasures(&self) -> Result<()> {
        let mut tallies = self.job.trace.tallies.lock();
        let is_done = |tally: &Tally| tally.remaining == 0 && tally.unjudged == 0;
        if tallies.iter().any(|tally| tally.remaining == 0 || tally.removed > 0) {
            self.job.permit.commit(|| self.job.log.purge_deleted())?;
            let is_all = !self.job.log.has_bytes_set_aside()?;
            for (tally, erasure) in tallies.iter_mut().zip(&self.job.orders.erasures) {
                // A leader that has been deposed may not have all the records that are meant.
                let has_seen_all = self.job.replicas.is_none() || self.survey.end() >= erasure.before;
                tally.is_clear = is_all && has_seen_all && is_done(tally);
            }
        }
        Ok(())
    }

    fn warn(&mut self) {
        let (job, survey, report) = (self.job, self.survey, &mut self.report);
        let young: u64 = survey.segments[survey.in_scope().len()..].iter().map(|segment| segment.records).sum();
        let was_asked_for = matches!(self.effort, Effort::Exhaustive { .. } | Effort::DryRun { .. });
        if young > 0 && was_asked_for && !job.config.min_lag.is_zero() {
            report.warnings.push(format!("{young} left alone as younger than min.compaction.lag.ms").into());
        }
        if self.stray_nulls > 0 && was_asked_for {
            let summary = format!(
                "{} kept as nulls that cannot delete the records written with their keys, since the policy gives \
                 those other keys; write each null with the policy's key",
                self.stray_nulls
            );
            report.warnings.push(summary.into());
        }
        report.unjudged = self.plan.unjudged().count() as u64;
        let shown = if self.effort.is_dry_run() { ERRORS_IN_A_DRY_RUN } else { 1 };
        for (index, offset) in self.plan.unjudged().take(shown).enumerate() {
            let which = if index == 0 { format!("{} unjudged, the first", report.unjudged) } else { "another".into() };
            let summary = format!("{which} at offset {offset}");
            report.warnings.push(Warning { summary, policy_error: Some(ask_again(job, offset)) });
        }
    }

    fn until_settled(&mut self) -> Result<(Option<Timestamp>, bool)> {
        let (job, plan) = (self.job, self.plan);
        let mut clocks = load_clocks(job, plan)?;
        for rounds in 1.. {
            let round = plan.round();
            (self.report.held, self.report.pinned) = (round.held, round.pinned);
            self.report.keys = round.keys;
            self.stray_nulls = round.stray_nulls;
            let removed_before = self.report.removed.total();
            let (mut next_spent, mut left_removals) = (None, false);
            if self.effort.is_dry_run() {
                plan.confirm(Offset(0)..self.survey.scope_end, |removal| self.report.count(removal));
            } else {
                if self.effort != Effort::Erasure {
                    job.permit.commit(|| clocks.update(plan, job.log.clock().now()).map(|next| next_spent = next))?;
                }
                left_removals = self.remove()?;
            }
            if !round.provisional || self.report.removed.total() == removed_before {
                if self.effort.is_dry_run() {
                    self.predict_sizes()?;
                }
                return Ok((round.next_change.into_iter().chain(next_spent).min(), left_removals));
            }
            if rounds == BACKGROUND_ROUNDS && matches!(self.effort, Effort::Thrifty | Effort::Thorough) {
                break;
            }
        }
        Ok((Some(self.survey.now), true))
    }

    /// Carries out the round, and says whether it left anything that could have gone.
    fn remove(&mut self) -> Result<bool> {
        let (job, plan) = (self.job, self.plan);
        let mut segments = job.log.segments();
        segments.retain(|segment| segment.base_offset < self.survey.scope_end);
        let choice =
            Choice::new(job, self.survey, self.effort, &segments, |segment| plan.count_removals(segment.offsets()));

        let removals = |segment: &Segment| plan.removals(segment.offsets()).map(|removal| removal.offset);
        job.trace.expect(choice.groups.iter().flatten().map(|work| work.segment.size).sum());
        apply::apply(job, &choice, self.survey.end(), removals, |old, new| {
            let mut removals = job.trace.removals.lock();
            for segment in old {
                plan.confirm(segment.offsets(), |removal| {
                    self.report.count(removal);
                    removals.push(removal.offset..removal.offset + 1, removal.reason);
                });
                self.report.resize(segment.size, Size(0));
            }
            if let Some(new) = new {
                self.report.resize(Size(0), new.size);
                self.rewritten.insert(new.base_offset);
            }
        })?;
        Ok(plan.count_removals(Offset(0)..self.survey.scope_end) > 0)
    }

    /// Sizes the result by doing the rewrites without writing them.
    fn predict_sizes(&mut self) -> Result<()> {
        let (job, survey, plan) = (self.job, self.survey, self.plan);
        let gone = |segment: &Segment| plan.gone(segment.offsets());
        let choice = Choice::new(job, survey, self.effort, survey.in_scope(), |segment| gone(segment).count() as u64);
        let changed: Vec<&Work> = choice.groups.iter().flatten().filter(|work| work.is_chosen).collect();
        let size_left = |work: &&Work| -> Result<Size> {
            job.permit.check()?;
            Ok(job.log.size_without(&work.segment, gone(&work.segment), survey.end())?)
        };
        let new: Size = changed.par_iter().map(size_left).sum::<Result<_>>()?;
        let old = choice.dropped.iter().chain(changed.iter().map(|work| &work.segment)).map(|segment| segment.size);
        self.report.resize(old.sum(), new);
        Ok(())
    }
}

/// Retention without facts.
fn drop_whole_segments(job: &Job<'_>, survey: &Survey, effort: Effort, report: &mut Report) -> Result<()> {
    let in_scope = survey.in_scope();
    let dropped = &in_scope[..in_scope.partition_point(|segment| segment.next_offset <= survey.retention_offset)];
    report.count_unread(dropped);
    if !effort.is_dry_run() {
        job.commit_everywhere(|| Decision::to_drop(job.log, dropped, survey.end()), || job.log.remove(dropped))?;
        dropped.iter().for_each(|segment| job.trace.removed(segment.offsets(), Reason::Retention));
    }
    Ok(())
}
