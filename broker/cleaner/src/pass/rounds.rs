//! One pass: gather the facts, then plan and remove until nothing more can go.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rayon::prelude::*;
use weir_log::disk::share;
use weir_log::{Offset, Segment, Size, Timestamp};

use super::apply::{Committed, Decider};
use super::groups::{Choice, Work};
use super::shares::clean_in_shares;
use super::{Effort, Survey};
use crate::facts::{FactsCache, Purpose, SegmentFacts, ask_again, sample_keys};
use crate::plan::{Plan, PlanInputs, Sight, TombstoneClocks, room_for_states};
use crate::replicas::SizeLimit;
use crate::undo::{Obstacles, forget_erased};
use crate::{Erasure, Error, Job, MarkedReasons, PendingRemoval, Reason, Report, Result, Tally, Warning};

/// Erasers can be chained so that each round lifts one pin. After this many, others get a turn.
const BACKGROUND_ROUNDS: u32 = 16;

const ERRORS_IN_A_DRY_RUN: usize = 3;

pub struct Outcome {
    pub report: Report,
    /// When something next dies or is released by the clock alone.
    pub next_change: Option<Timestamp>,
    /// Whether some records could have gone, but did not pay for a rewrite.
    pub left_removals: bool,
    /// The room that the facts or the clocks need, if tombstones or erasers had to wait for it.
    pub awaited_room: Option<Size>,
}

/// Runs a pass. `on_unblocked` is called once it is known that neither policy nor log is broken.
pub fn run_pass(
    job: &Job<'_>,
    survey: &Survey,
    effort: Effort,
    limit: SizeLimit,
    on_unblocked: impl FnOnce() -> Result<()>,
) -> Result<Outcome> {
    let mut report = Report::over(&survey.segments);
    report.warnings.extend(survey.warning.clone().map(Warning::from));
    let decider = Decider { job, end: survey.end(), limit };
    check_log(job, survey)?;
    let outcome = if job.needs_facts() {
        Pass {
            job,
            survey,
            effort,
            decider,
            report,
            on_unblocked: Some(Box::new(on_unblocked)),
            segments: survey.segments.clone(),
        }
        .run()?
    } else {
        on_unblocked()?;
        drop_whole_segments(decider, survey, effort, &mut report)?;
        Outcome { report, next_change: None, left_removals: false, awaited_room: None }
    };
    // The trace goes into the history, which holds no keys.
    *job.trace.report.lock() = Some(Report { placement: None, ..outcome.report.clone() });
    Ok(outcome)
}

/// A pass that goes by facts.
pub struct Pass<'a> {
    pub job: &'a Job<'a>,
    pub survey: &'a Survey,
    pub effort: Effort,
    /// What it has done before the current plan.
    pub report: Report,
    /// The survey's segments, as that has left them.
    segments: Vec<Segment>,
    decider: Decider<'a>,
    on_unblocked: Option<Box<dyn FnOnce() -> Result<()> + 'a>>,
}

impl Pass<'_> {
    fn run(mut self) -> Result<Outcome> {
        let Self { job, survey, effort, .. } = self;
        let cache = FactsCache::new(job, effort.purpose());
        let facts = match cache.facts_of(&self.segments_to_judge()) {
            Err(Error::Log(error)) if error.is_full() && effort.purpose() == Purpose::Cleaning => {
                return clean_in_shares(&mut self, error.into())?.map_or_else(|| self.run(), Ok);
            }
            facts => facts?,
        };
        lend_plan(job, survey, effort, &facts, Sight::All, |plan| {
            self.unblock()?;
            let mut placement = None;
            if let Effort::Exhaustive { keys_to_sample } | Effort::DryRun { keys_to_sample } = effort
                && keys_to_sample > 0
            {
                placement = Some(sample_keys(plan.facts(), keys_to_sample));
            }
            let mut outcome = Rounds::new(&self, effort, plan).run_on_all(&cache)?;
            outcome.report.placement = placement;
            Ok(outcome)
        })
    }

    /// To be called before anything is removed.
    pub fn unblock(&mut self) -> Result<()> {
        self.on_unblocked.take().map_or(Ok(()), |on_unblocked| on_unblocked())
    }

    pub fn segments_to_judge(&self) -> Vec<Segment> {
        to_judge(self.job, self.survey, &self.segments)
    }

    /// Takes up what the plan of a share has done.
    pub fn adopt(&mut self, report: Report) {
        let is_in_scope = |segment: &Segment| segment.base_offset < self.survey.scope_end;
        let beyond = &self.survey.segments[self.survey.in_scope().len()..];
        self.segments = self.job.log.segments().into_iter().filter(is_in_scope).chain(beyond.iter().copied()).collect();
        self.report = report;
    }
}

/// Under Kafka's rules a later record outranks all before it, so one beyond the scope has nothing to pin.
fn to_judge(job: &Job<'_>, survey: &Survey, segments: &[Segment]) -> Vec<Segment> {
    segments.iter().copied().filter(|segment| job.policy.is_some() || segment.base_offset < survey.scope_end).collect()
}

fn check_log(job: &Job<'_>, survey: &Survey) -> Result<()> {
    // A record that a power cut or a failover could still take away must not cause another's removal.
    job.log.sync_to(survey.log_end)?;
    job.replicas.await_records(survey.log_end, job.permit)?;
    Ok(job.log.recheck_damage()?)
}

/// Gathers the facts, and lends `work` a plan on which no round has run yet.
pub fn with_plan<T>(
    job: &Job<'_>,
    survey: &Survey,
    effort: Effort,
    work: impl FnOnce(&Plan<'_>) -> Result<T>,
) -> Result<T> {
    check_log(job, survey)?;
    let facts = FactsCache::new(job, effort.purpose()).facts_of(&to_judge(job, survey, &survey.segments))?;
    lend_plan(job, survey, effort, &facts, Sight::All, work)
}

/// The same for facts that have been gathered.
pub fn lend_plan<T>(
    job: &Job<'_>,
    survey: &Survey,
    effort: Effort,
    facts: &[SegmentFacts],
    sight: Sight,
    work: impl FnOnce(&Plan<'_>) -> Result<T>,
) -> Result<T> {
    let mut room = room_for_states(facts, job.config.memory, job.log, effort.purpose())?;
    // A pass that is asked for writes the markers first, so its dry run does not wait for them.
    let is_cleaning = effort.purpose() == Purpose::Cleaning && job.policy.is_some();
    let awaits_markers = if is_cleaning { job.config.markers } else { MarkedReasons::default() };
    let inputs = PlanInputs {
        config: job.config,
        on_error: job.policy.map(|policy| policy.on_error()).unwrap_or_default(),
        now: survey.now,
        retention_offset: survey.dead_below(),
        scope_end: survey.scope_end,
        orders: job.orders,
        only_erases: effort == Effort::Erasure,
        awaits_markers,
        sight,
    };
    let plan = Plan::new(facts, share(&mut room), inputs);
    match plan.trap_streak() {
        Some(offset) => Err(Error::Traps { last: offset, cause: ask_again(job, offset) }),
        None => work(&plan).and_then(|answer| Ok(job.log.folder().check_reads().map(|()| answer)?)),
    }
}

/// Tells `plan` which tombstones and which transactions' markers have done their work.
pub fn load_clocks<'a>(job: &Job<'a>, survey: &Survey, plan: &Plan<'_>) -> Result<TombstoneClocks<'a>> {
    let identity = job.policy.map(|policy| policy.identity()).unwrap_or_default();
    let clocks = TombstoneClocks::load(job.log.folder(), identity)?;
    clocks.inform(plan);
    // A replica that has missed a decision may still have a marker's records.
    let may_release =
        survey.in_scope().iter().any(|it| job.log.has_idle_markers(it)) && job.replicas.have_all_decisions();
    plan.release_idle_markers(job.log, if may_release { survey.in_scope() } else { &[] })?;
    Ok(clocks)
}

/// Takes erased records out of what is set aside. Once they have left the log, the `.deleted` files go without their delay.
pub fn clear_erasures(job: &Job<'_>, survey: &Survey) -> Result<()> {
    let is_held_up = |erasure: &Erasure| {
        survey.open_transaction().is_some()
            && (survey.scope_end < erasure.before || survey.end() < survey.erasures_need)
    };
    *job.trace.open_transaction.lock() =
        survey.open_transaction().filter(|_| job.orders.erasures.iter().any(is_held_up));
    let Obstacles { held, unjudged } = forget_erased(job)?;
    let mut tallies = job.trace.tallies.lock();
    for (tally, erasure) in tallies.iter_mut().zip(&job.orders.erasures) {
        let set_aside =
            held.get(&erasure.subject).map_or(0, |offsets| offsets.partition_point(|&it| it < erasure.before));
        tally.remaining += set_aside as u64;
        tally.held += set_aside as u64;
    }
    // One request may have thousands of subjects.
    let mut unjudged_below: BTreeMap<Offset, u64> = BTreeMap::new();
    for (tally, &Erasure { before, .. }) in tallies.iter_mut().zip(&job.orders.erasures) {
        let count = || unjudged.iter().map(|range| (range.end.min(before).0 - range.start.0).max(0) as u64).sum();
        tally.unjudged += *unjudged_below.entry(before).or_insert_with(count);
    }
    let is_done = |tally: &Tally| tally.remaining == 0 && tally.unjudged == 0 && tally.markers == 0;
    if tallies.iter().any(|tally| tally.remaining == 0 || tally.removed > 0) {
        job.permit.commit(|| job.log.purge_deleted())?;
        let is_all = !job.log.has_damaged_files()?;
        for (tally, erasure) in tallies.iter_mut().zip(&job.orders.erasures) {
            // A deposed leader may lack records that the erasure covers.
            let has_seen_all = survey.end() >= erasure.before || !job.replicas.can_depose();
            tally.is_clear = is_all && has_seen_all && !is_held_up(erasure) && is_done(tally);
        }
    }
    Ok(())
}

/// The rounds on one plan.
pub struct Rounds<'a> {
    job: &'a Job<'a>,
    survey: &'a Survey,
    effort: Effort,
    decider: Decider<'a>,
    plan: &'a Plan<'a>,
    report: Report,
    /// How many nulls the latest round kept because the policy gave their records other keys.
    stray_nulls: u64,
    /// The room that the tombstones' clocks lacked in the latest round.
    awaited_room: Option<Size>,
    /// The base offsets of the segments that this pass wrote.
    rewritten: BTreeSet<Offset>,
}

impl<'a> Rounds<'a> {
    pub fn new(pass: &Pass<'a>, effort: Effort, plan: &'a Plan<'a>) -> Self {
        let Pass { job, survey, decider, .. } = *pass;
        let report = pass.report.clone();
        Self {
            job,
            survey,
            effort,
            decider,
            plan,
            report,
            stray_nulls: 0,
            awaited_room: None,
            rewritten: BTreeSet::new(),
        }
    }

    /// Its figures for what stays are of that share alone.
    pub fn run_on_share(mut self) -> Result<Outcome> {
        let (next_change, left_removals) = self.run()?;
        self.report.unjudged = self.plan.unjudged().count() as u64;
        Ok(Outcome { report: self.report, next_change, left_removals, awaited_room: None })
    }

    fn run_on_all(mut self, cache: &FactsCache<'_>) -> Result<Outcome> {
        let job = self.job;
        let plan = self.plan;
        let (mut next_change, left_removals) = self.run()?;
        if !self.effort.is_dry_run() {
            clear_erasures(job, self.survey)?;
        }
        // A marker goes in the pass after its last record.
        let has_idle_markers = |it: &Segment| it.base_offset < self.survey.scope_end && job.log.has_idle_markers(it);
        if self.report.removed.total() > 0 && job.log.segments().iter().any(has_idle_markers) {
            next_change = Some(self.survey.now);
        }
        self.warn();

        let segments = job.log.segments();
        segments.par_iter().filter(|segment| self.rewritten.contains(&segment.base_offset)).for_each(|segment| {
            if let Err(error) = cache.carry_over(segment, plan.survivors(segment.offsets())) {
                tracing::warn!("the segment at offset {} will be judged again: {error}", segment.base_offset);
            }
        });
        Ok(Outcome { report: self.report, next_change, left_removals, awaited_room: self.awaited_room })
    }

    fn run(&mut self) -> Result<(Option<Timestamp>, bool)> {
        let Job { trace, orders, .. } = *self.job;
        let settled = self.until_settled();
        // A pass that fails may have removed records, so the trace gets its figures before the error is returned.
        *trace.report.lock() = Some(self.report.clone());
        let mut tallies = trace.tallies.lock();
        tallies.resize(orders.erasures.len(), Tally::default());
        for (tally, found) in tallies.iter_mut().zip(self.plan.tallies(&orders.erasures)) {
            *tally = Tally { removed: tally.removed + found.removed, ..found };
        }
        settled
    }

    fn warn(&mut self) {
        let job = self.job;
        let survey = self.survey;
        let report = &mut self.report;
        let young: u64 = survey.segments[survey.in_scope().len()..].iter().map(|segment| segment.records).sum();
        let was_asked_for = matches!(self.effort, Effort::Exhaustive { .. } | Effort::DryRun { .. });
        if young > 0 && was_asked_for && !job.config.min_lag.is_zero() {
            report.warnings.push(format!("{young} left alone as younger than min.compaction.lag.ms").into());
        }
        if let Some(first) = survey.open_transaction().filter(|_| was_asked_for) {
            let from = survey.segments.last().map_or(first, |segment| segment.base_offset);
            let summary =
                format!("records from offset {from} on wait for the transaction that is open at offset {first}");
            report.warnings.push(summary.into());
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
        let job = self.job;
        let plan = self.plan;
        let mut clocks = load_clocks(job, self.survey, plan)?;
        if !self.effort.is_dry_run() {
            job.readers.expect(Some(PendingRemoval {
                end: self.survey.end(),
                reach: self.survey.scope_end,
                now: self.survey.now,
                dead_below: self.survey.dead_below(),
                spent_below: clocks.spent_below(plan),
                has_erasures: !job.orders.erasures.is_empty(),
            }));
        }
        for rounds in 1.. {
            let round = plan.round();
            self.report.held = round.held;
            self.report.pinned = round.pinned;
            self.report.keys = round.keys;
            self.stray_nulls = round.stray_nulls;
            let removed_before = self.report.removed.total();
            let mut next_spent = None;
            let mut left_removals = false;
            if self.effort.is_dry_run() {
                plan.confirm(Offset(0)..self.survey.scope_end, |removal| self.report.count(removal));
            } else {
                if self.effort != Effort::Erasure {
                    job.permit.commit(|| -> Result<()> {
                        next_spent = clocks.update(plan, job.log.clock().now())?;
                        Ok(())
                    })?;
                    self.awaited_room = clocks.awaited_room();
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
        let scope = Offset(0)..self.survey.scope_end;
        let mut choice = self.choose(&scope);
        let mut has_split = false;
        for work in choice.groups.iter().flatten().filter(|work| work.is_chosen) {
            has_split |= self.clean_in_pieces(work.segment)?;
        }
        if has_split {
            choice = self.choose(&scope);
        }
        self.apply(&choice)?;
        Ok(self.plan.count_removals(scope) > 0)
    }

    /// What is to become of the segments that start among `offsets`.
    fn choose(&self, offsets: &Range<Offset>) -> Choice {
        let mut segments = self.job.log.segments();
        segments.retain(|segment| offsets.contains(&segment.base_offset));
        Choice::new(self.job, self.survey, self.effort, &segments, |segment| {
            self.plan.count_removals(segment.offsets())
        })
    }

    /// Cuts pieces off a segment and cleans them, until the disk has room to rewrite the rest. Says whether it may have.
    fn clean_in_pieces(&mut self, mut segment: Segment) -> Result<bool> {
        let mut has_split = false;
        loop {
            self.job.permit.check()?;
            let removals = self.plan.removals(segment.offsets()).map(|removal| removal.offset);
            let head = match self.job.log.split_to_fit(&segment, removals, self.survey.end()) {
                Ok(Some(head)) => head,
                Ok(None) => return Ok(has_split),
                // Segments that are dropped whole may yet make the room.
                Err(error) if error.is_full() => return Ok(true),
                Err(error) => return Err(error.into()),
            };
            self.apply(&self.choose(&(head.next_offset..segment.next_offset)))?;
            segment = head;
            has_split = true;
        }
    }

    fn apply(&mut self, choice: &Choice) -> Result<()> {
        let job = self.job;
        let plan = self.plan;
        let removals = |segment: &Segment| plan.removals(segment.offsets()).map(|removal| removal.offset);
        job.trace.expect(choice.groups.iter().flatten().map(|work| work.segment.size).sum());
        self.decider.apply(choice, removals, |Committed { offsets, old, new }| {
            let mut removals = job.trace.removals.lock();
            plan.confirm(offsets, |removal| {
                self.report.count(removal);
                removals.push(removal.offset..removal.offset + 1, removal.reason);
            });
            self.report.resize(old.iter().map(|segment| segment.size).sum(), Size(0));
            if let Some(new) = new {
                self.report.resize(Size(0), new.size);
                self.rewritten.insert(new.base_offset);
            }
        })
    }

    /// Sizes the result by doing the rewrites without writing them.
    fn predict_sizes(&mut self) -> Result<()> {
        let job = self.job;
        let survey = self.survey;
        let plan = self.plan;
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
fn drop_whole_segments(decider: Decider<'_>, survey: &Survey, effort: Effort, report: &mut Report) -> Result<()> {
    let in_scope = survey.in_scope();
    let dropped = &in_scope[..in_scope.partition_point(|segment| segment.next_offset <= survey.retention_offset)];
    report.count_unread(dropped);
    if !effort.is_dry_run() {
        decider.drop_segments(dropped, |committed| decider.job.trace.removed(committed.offsets, Reason::Retention))?;
    }
    Ok(())
}
