//! Runs passes over a partition: when one is due, and what it covers.

mod apply;
mod backlog;
mod census;
mod groups;
mod inspect;
mod restore;
mod retention;
mod rounds;
mod scan;
mod shares;
mod trim;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_log::disk::Document;
use weir_log::segment::is_ahead_of;
use weir_log::{Decided, Initiative, Log, Offset, Segment, Size, Timestamp};

pub use backlog::Backlog;
pub use census::Fates;
pub use inspect::{Fate, Finding, Moment};
pub use retention::past_retention;

use crate::facts::{FactsCache, Purpose};
use crate::plan::TombstoneClocks;
use crate::replicas::SizeLimit;
use crate::{CleanerConfig, Fingerprint, Job, Orders, Report, Result};

const CHECKPOINT_FILE: &str = "weir-cleaner";

/// A pass that lacked room rests for this many times as long as it took. Free space shows neither a quota nor a lack
/// of inodes, so the next may fare no better.
const REST_FACTOR: u32 = 4;

/// What the cleaner keeps across restarts, besides the facts and the tombstone clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Checkpoint {
    /// Records below this are dead. It never falls.
    retention_offset: Offset,
    /// A request has deleted the records below this, which may lie within a segment.
    trimmed_to: Offset,
    /// No record that could go now was dead before this time.
    #[serde(rename = "spotless_at")]
    fully_cleaned_at: Option<Timestamp>,
    /// Segments below this offset that say they were closed in the future were closed by this time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    closed_by: Option<(Offset, Timestamp)>,
}

impl Document for Checkpoint {
    const VERSION: u32 = 1;
}

/// What the last pass knew, which tells when the next is worth running.
struct LastPass {
    rules: (CleanerConfig, Option<Fingerprint>, Orders),
    scope_end: Offset,
    next_change: Option<Timestamp>,
    left_removals: bool,
    awaited_room: Option<Size>,
    /// The uptime before which `awaited_room` starts no pass.
    rested_at: Duration,
}

/// How much a pass removes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Effort {
    /// Only from segments of which enough can go to pay for the rewrite.
    Thrifty,
    /// From every segment.
    Thorough,
    /// From every segment, for as many rounds as it takes.
    Exhaustive { keys_to_sample: usize },
    /// Nothing, but it reports as if exhaustive.
    DryRun { keys_to_sample: usize },
    /// All that the orders erase, whatever its age, and nothing that it need not.
    Erasure,
    /// Nothing: it plans as if exhaustive, to answer a question.
    Inspection,
}

impl Effort {
    fn is_dry_run(self) -> bool {
        matches!(self, Self::DryRun { .. })
    }

    fn purpose(self) -> Purpose {
        match self {
            Self::DryRun { .. } => Purpose::DryRun,
            Self::Inspection => Purpose::Inspection,
            _ => Purpose::Cleaning,
        }
    }
}

/// The log as a pass sees it, fixed at the pass's start.
struct Survey {
    now: Timestamp,
    /// Closed segments, and then the active one, or the part of one that comes before an open transaction.
    segments: Vec<Segment>,
    /// Where the whole log ends.
    log_end: Offset,
    /// An erasure is done only if the pass sees the log up to here, besides the records that it covers.
    erasures_need: Offset,
    retention_offset: Offset,
    /// A request has deleted the records below this.
    trimmed_to: Offset,
    /// The start of the first segment that is active, or younger than the minimum lag.
    scope_end: Offset,
    warning: Option<String>,
}

/// One partition's cleaner.
pub struct Cleaner {
    checkpoint: Checkpoint,
    last_pass: Option<LastPass>,
    decision_limit: SizeLimit,
}

impl Cleaner {
    /// Picks up where the cleaner of `log` left off.
    pub fn open(log: &Log) -> weir_log::Result<Self> {
        let mut checkpoint = Checkpoint::load_if_intact(log.folder(), CHECKPOINT_FILE)?.unwrap_or_default();
        if checkpoint.retention_offset.max(checkpoint.trimmed_to) > log.end_offset() {
            // The log was replaced by a shorter one, whose new records would be born dead.
            checkpoint = Checkpoint::default();
            checkpoint.store(log.folder(), CHECKPOINT_FILE)?;
        }
        Ok(Self { checkpoint, last_pass: None, decision_limit: SizeLimit::DEFAULT })
    }

    /// Sets the most that one decision takes as JSON, which is otherwise 1 MiB. Larger commits are split.
    /// Under any limit a decision holds one range of offsets, for which it needs up to 164 bytes.
    pub fn set_decision_limit(&mut self, limit: Size) {
        self.decision_limit = SizeLimit(limit);
    }

    /// Forgets what it knew of `log`, which another replica may have been cleaning. That was `trimmed_to` an offset,
    /// and may have passed on its clocks.
    pub fn take_over(&mut self, log: &Log, trimmed_to: Offset, has_clocks: bool) -> weir_log::Result<()> {
        if !has_clocks {
            // A tombstone may have hidden a record meanwhile, and then its clock has to start over.
            TombstoneClocks::discard(log.folder())?;
        }
        // A deposed leader may have gone by outdated settings or group offsets, so its retention offset is dropped.
        let checkpoint = Checkpoint { retention_offset: Offset(0), trimmed_to, ..self.checkpoint };
        if checkpoint != self.checkpoint {
            checkpoint.store(log.folder(), CHECKPOINT_FILE)?;
        }
        self.checkpoint = checkpoint;
        self.last_pass = None;
        Ok(())
    }

    /// Records below this offset are dead.
    pub fn retention_offset(&self) -> Offset {
        self.checkpoint.retention_offset
    }

    /// Records below this offset are dead, by retention or by request.
    pub fn dead_below(&self) -> Offset {
        self.checkpoint.retention_offset.max(self.checkpoint.trimmed_to)
    }

    /// Runs a background pass, if one is due, and tells `on_start` when it is.
    pub fn tend(&mut self, job: &Job<'_>, on_start: impl FnOnce()) -> Result<Option<Report>> {
        let announced = job.announce();
        self.note_misdated_segments(job)?;
        let mut survey = self.survey(job, job.log.decided()?, Initiative::Background)?;
        if retention::has_reached_active(job, &survey) {
            job.permit.commit(|| job.log.roll())?;
            survey = self.survey(job, job.log.decided()?, Initiative::Background)?;
        }
        let Some(effort) = self.effort_due(job, &survey) else {
            drop(announced);
            let closed = &survey.segments[..survey.segments.len() - 1];
            return FactsCache::new(job, Purpose::Inspection).store_readers_facts(closed).map(|()| None);
        };
        on_start();
        self.run_pass(job, survey, effort).map(Some)
    }

    /// Rolls the active segment, and removes all that may go. The report samples up to `keys_to_sample` keys.
    pub fn clean(&mut self, job: &Job<'_>, keys_to_sample: usize) -> Result<Report> {
        let _announced = job.announce();
        job.roll()?;
        self.note_misdated_segments(job)?;
        let survey = self.survey(job, job.log.decided()?, Initiative::Operator)?;
        self.run_pass(job, survey, Effort::Exhaustive { keys_to_sample })
    }

    /// The report that [`Cleaner::clean`] would give. Changes nothing.
    pub fn preview(&self, job: &Job<'_>, keys_to_sample: usize) -> Result<Report> {
        let survey = self.survey_as_if_rolled(job)?;
        Ok(rounds::run_pass(job, &survey, Effort::DryRun { keys_to_sample }, self.decision_limit, || Ok(()))?.report)
    }

    /// Carries out the job's erasures, without waiting for any lag.
    pub fn erase(&mut self, job: &Job<'_>) -> Result<Report> {
        let _announced = job.announce();
        let active = job.log.segments().last().map(|active| active.base_offset);
        if job.orders.erasures.iter().any(|erasure| Some(erasure.before) > active) {
            job.roll()?;
        }
        let erasures_need = job.erasures_need(job.log.end_offset());
        job.replicas.await_transactions(erasures_need, job.permit);
        let Decided { segments, log_end } = job.log.decided()?;
        let scope_end = segments.last().map_or(Offset(0), |active| active.base_offset);
        let now = job.log.clock().removal_time(Initiative::Background);
        let retention_offset = self.checkpoint.retention_offset;
        let survey = Survey {
            now,
            segments,
            log_end,
            erasures_need,
            retention_offset,
            trimmed_to: Offset(0),
            scope_end,
            warning: None,
        };
        let report = rounds::run_pass(job, &survey, Effort::Erasure, self.decision_limit, || Ok(()))
            .map(|outcome| outcome.report);
        // A removal can start a tombstone's clock or lift a pin, so the next background pass must not be skipped.
        if job.trace.has_removed() {
            self.last_pass = None;
        }
        report
    }

    fn survey_as_if_rolled(&self, job: &Job<'_>) -> Result<Survey> {
        let Decided { mut segments, log_end } = job.log.decided()?;
        if let Some(active) =
            segments.last_mut().filter(|active| active.size > Size(0) && active.next_offset == log_end)
        {
            active.closed_at = Some(job.log.clock().now());
            let end = active.next_offset;
            segments.push(Segment { base_offset: end, next_offset: end, ..Segment::default() });
        }
        self.survey(job, Decided { segments, log_end }, Initiative::Operator)
    }

    /// A segment that was closed while the clock was ahead would hold up retention until that time had come.
    fn note_misdated_segments(&mut self, job: &Job<'_>) -> Result<()> {
        let now = job.log.clock().now();
        let is_misdated = |segment: &&Segment| segment.closed_at.is_some_and(|time| is_ahead_of(time, now));
        let end = job.log.segments().iter().rfind(is_misdated).map(|segment| segment.next_offset);
        match end.filter(|&end| self.checkpoint.closed_by.is_none_or(|(noted, _)| noted < end)) {
            Some(end) => self.store(job, Checkpoint { closed_by: Some((end, now)), ..self.checkpoint }),
            None => Ok(()),
        }
    }

    fn survey(&self, job: &Job<'_>, decided: Decided, initiative: Initiative) -> Result<Survey> {
        let Decided { mut segments, log_end } = decided;
        job.permit.check()?;
        if let Some((end, closed_by)) = self.checkpoint.closed_by {
            let now = job.log.clock().now();
            for segment in segments.iter_mut().filter(|segment| segment.base_offset < end) {
                segment.closed_at = segment.closed_at.map(|time| if is_ahead_of(time, now) { closed_by } else { time });
            }
        }
        let now = job.log.clock().removal_time(initiative);
        let trimmed_to = self.checkpoint.trimmed_to.max(job.log.start_offset());
        let (retention_offset, warning) =
            retention::advance(job, &segments, self.checkpoint.retention_offset, trimmed_to, now)?;
        let min_lag = if job.needs_facts() { job.config.min_lag } else { Duration::ZERO };
        let is_young = |segment: &&Segment| segment.closed_at.is_none() || segment.age(now) < min_lag;
        let scope_end = segments.iter().find(is_young).map_or(Offset(0), |segment| segment.base_offset);
        let erasures_need = job.erasures_need(log_end);
        Ok(Survey { now, segments, log_end, erasures_need, retention_offset, trimmed_to, scope_end, warning })
    }

    fn effort_due(&self, job: &Job<'_>, survey: &Survey) -> Option<Effort> {
        let Survey { now, retention_offset, scope_end, .. } = *survey;
        let dirty_since =
            self.checkpoint.fully_cleaned_at.or_else(|| survey.segments.iter().find_map(|segment| segment.opened_at));
        let overdue = dirty_since.zip(job.config.max_lag).is_some_and(|(since, lag)| since + lag <= now);
        let effort = if overdue || job.config.min_dirty_ratio == 0.0 { Effort::Thorough } else { Effort::Thrifty };
        let Some(last) = self.last_pass.as_ref().filter(|last| last.rules == job.rules()) else { return Some(effort) };

        let size_from = |from: Offset| -> f64 {
            let sizes =
                survey.in_scope().iter().filter(|segment| segment.base_offset >= from).map(|segment| segment.size);
            sizes.sum::<Size>().0 as f64
        };
        let has_grown = job.needs_facts() && scope_end > last.scope_end;
        let has_room = |size: Size| last.rested_at <= job.log.clock().uptime() && job.log.check_room(size).is_ok();
        let due = retention_offset > self.checkpoint.retention_offset
            || last.next_change.is_some_and(|change| change <= now)
            || last.awaited_room.is_some_and(has_room)
            || overdue && (has_grown || last.left_removals)
            || has_grown && survey.dead_below() > last.scope_end
            || has_grown && size_from(last.scope_end) > job.config.min_dirty_ratio * size_from(Offset(0));
        due.then_some(effort)
    }

    fn run_pass(&mut self, job: &Job<'_>, survey: Survey, effort: Effort) -> Result<Report> {
        self.last_pass = None;
        let started = job.log.clock().uptime();
        let trimmed_to =
            if survey.trimmed_to > job.log.start_offset() { survey.trimmed_to } else { self.checkpoint.trimmed_to };
        let advanced = Checkpoint { retention_offset: survey.retention_offset, trimmed_to, ..self.checkpoint };
        let limit = self.decision_limit;
        let store = || {
            if trimmed_to > job.log.start_offset() {
                job.replicas.remember_trim(trimmed_to, job.permit)?;
            }
            self.store(job, advanced)
        };
        let outcome = rounds::run_pass(job, &survey, effort, limit, store)?;
        self.follow_trim(job)?;

        if job.needs_facts() && job.config.max_lag.is_some() && !outcome.left_removals {
            // A record in scope may have been dead ever since one beyond it was written.
            let later = survey.segments[survey.in_scope().len()..].iter().find_map(|segment| segment.opened_at);
            self.store(
                job,
                Checkpoint { fully_cleaned_at: Some(later.unwrap_or(survey.now).min(survey.now)), ..advanced },
            )?;
        }
        let finished = job.log.clock().uptime();
        self.last_pass = Some(LastPass {
            rules: job.rules(),
            scope_end: survey.scope_end,
            next_change: outcome.next_change,
            left_removals: outcome.left_removals,
            awaited_room: outcome.awaited_room,
            rested_at: finished + finished.saturating_sub(started) * REST_FACTOR,
        });
        Ok(outcome.report)
    }

    fn store(&mut self, job: &Job<'_>, checkpoint: Checkpoint) -> Result<()> {
        if checkpoint != self.checkpoint {
            job.permit.commit(|| checkpoint.store(job.log.folder(), CHECKPOINT_FILE))?;
            self.checkpoint = checkpoint;
        }
        Ok(())
    }
}

impl Job<'_> {
    /// Without compaction or a policy, whole segments go unread.
    fn needs_facts(&self) -> bool {
        self.config.compact || self.policy.is_some()
    }

    /// A marker anywhere below `log_end` may hold the key of an erased record.
    fn erasures_need(&self, log_end: Offset) -> Offset {
        if self.config.markers.any() { log_end } else { Offset(0) }
    }

    fn rules(&self) -> (CleanerConfig, Option<Fingerprint>, Orders) {
        (*self.config, self.policy.map(|policy| policy.fingerprint()), self.orders.clone())
    }
}

impl Survey {
    fn in_scope(&self) -> &[Segment] {
        &self.segments[..self.segments.partition_point(|segment| segment.base_offset < self.scope_end)]
    }

    /// Whether retention has passed over `segment`.
    fn is_retired(&self, segment: &Segment) -> bool {
        segment.base_offset < self.retention_offset
    }

    /// Records below this offset are dead.
    fn dead_below(&self) -> Offset {
        self.retention_offset.max(self.trimmed_to)
    }

    /// Where the first open transaction starts.
    fn open_transaction(&self) -> Option<Offset> {
        Some(self.end()).filter(|&end| end < self.log_end)
    }

    /// The end of the log, or else that offset.
    fn end(&self) -> Offset {
        self.segments.last().map_or(Offset(0), |active| active.next_offset)
    }
}
