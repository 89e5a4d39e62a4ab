//! Runs passes over a partition: when one is due, and what it covers.

mod apply;
mod backlog;
mod census;
mod groups;
mod inspect;
mod retention;
mod rounds;
mod scan;
mod trim;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_log::disk::Document;
use weir_log::{Log, Offset, Segment, Size, Timestamp};

pub use backlog::Backlog;
pub use census::Fates;
pub use inspect::{Fate, Finding, Moment};
pub use retention::past_retention;

use crate::plan::TombstoneClocks;
use crate::{
    CleanerConfig, Fingerprint, Orders, PartitionName, Permit, Policy, Replicas, Report, Result, Seed, Throttle, Trace,
};

const MEMO_FILE: &str = "weir-cleaner";

/// All that a pass needs from the broker.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    /// The log to clean.
    pub log: &'a Log,
    /// Its name, which the policy is told.
    pub partition: PartitionName<'a>,
    /// The topic's settings.
    pub config: &'a CleanerConfig,
    /// `None` for Kafka's rules.
    pub policy: Option<&'a dyn Policy>,
    /// The secret under which keys are hashed.
    pub seed: Seed,
    /// Each consumer group's committed offset in this partition.
    pub groups: &'a BTreeMap<String, Offset>,
    /// Stops the pass when revoked.
    pub permit: &'a Permit,
    /// The operators' holds and erasures.
    pub orders: &'a Orders,
    /// Takes the pass's account of itself.
    pub trace: &'a Trace,
    /// Holds the pass to a rate.
    pub throttle: &'a Throttle,
    /// The log's other copies, in a cluster.
    pub replicas: Option<&'a dyn Replicas>,
}

/// What must outlast the cache of facts, apart from the tombstone clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Memo {
    /// Records below this are dead. It never falls.
    retention_offset: Offset,
    /// The same, but by a request, which may point into a segment.
    trimmed_to: Offset,
    /// Nothing that could go now was dead before this time.
    spotless_at: Option<Timestamp>,
}

impl Document for Memo {
    const VERSION: u32 = 1;
}

/// What the last pass knew, which tells when the next is worth running.
struct Outlook {
    rules: (CleanerConfig, Option<Fingerprint>, Orders),
    scope_end: Offset,
    next_change: Option<Timestamp>,
    left_removals: bool,
}

/// How much a pass removes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Effort {
    /// Only from segments where that pays.
    Thrifty,
    /// From every segment.
    Thorough,
    /// The same, for as many rounds as it takes.
    Exhaustive { keys_to_sample: usize },
    /// Nothing, but it reports as if exhaustive.
    DryRun { keys_to_sample: usize },
    /// All that the orders erase, whatever its age, and nothing that it need not.
    Erasure,
}

impl Effort {
    fn is_dry_run(self) -> bool {
        matches!(self, Self::DryRun { .. })
    }
}

/// The log as a pass sees it, fixed at the pass's start.
struct Survey {
    now: Timestamp,
    /// Closed segments, and then the active one.
    segments: Vec<Segment>,
    retention_offset: Offset,
    /// A request has deleted the records below this.
    trimmed_to: Offset,
    /// The start of the first segment that is active, or younger than the minimum lag.
    scope_end: Offset,
    warning: Option<String>,
}

/// One partition's cleaner.
pub struct Cleaner {
    memo: Memo,
    outlook: Option<Outlook>,
}

impl Cleaner {
    /// Picks up where the cleaner of `log` left off.
    pub fn open(log: &Log) -> weir_log::Result<Self> {
        let mut memo = Memo::load_if_intact(log.folder(), MEMO_FILE)?.unwrap_or_default();
        if memo.retention_offset.max(memo.trimmed_to) > log.end_offset() {
            // The log was replaced by a shorter one, whose new records would be born dead.
            memo = Memo::default();
            memo.store(log.folder(), MEMO_FILE)?;
        }
        Ok(Self { memo, outlook: None })
    }

    /// Forgets what it knew of `log`, which another replica has been cleaning.
    pub fn take_over(&mut self, log: &Log) -> weir_log::Result<()> {
        // A tombstone may have hidden a record meanwhile, and then its clock has to start over.
        TombstoneClocks::discard(log.folder())?;
        // As a leader that had been deposed, it may have gone by settings or offsets that had since been changed.
        let memo = Memo { spotless_at: self.memo.spotless_at, ..Memo::default() };
        if memo != self.memo {
            memo.store(log.folder(), MEMO_FILE)?;
        }
        *self = Self { memo, outlook: None };
        Ok(())
    }

    /// Records below this offset are dead.
    pub fn retention_offset(&self) -> Offset {
        self.memo.retention_offset
    }

    /// Runs a background pass, if one is due, and tells `on_start` when it is.
    pub fn tend(&mut self, job: &Job<'_>, on_start: impl FnOnce()) -> Result<Option<Report>> {
        let mut survey = self.survey(job, job.log.segments())?;
        if retention::has_reached_active(job, &survey) {
            job.permit.commit(|| job.log.roll())?;
            survey = self.survey(job, job.log.segments())?;
        }
        self.effort_due(job, &survey).inspect(|_| on_start()).map(|effort| self.run(job, survey, effort)).transpose()
    }

    /// Rolls the active segment, and removes all that may go. The report samples up to `keys_to_sample` keys.
    pub fn clean(&mut self, job: &Job<'_>, keys_to_sample: usize) -> Result<Report> {
        job.permit.commit(|| job.log.roll())?;
        self.run(job, self.survey(job, job.log.segments())?, Effort::Exhaustive { keys_to_sample })
    }

    /// The report that [`Cleaner::clean`] would give. Changes nothing.
    pub fn preview(&self, job: &Job<'_>, keys_to_sample: usize) -> Result<Report> {
        let survey = self.survey_as_if_rolled(job, job.log.segments())?;
        Ok(rounds::run(job, &survey, Effort::DryRun { keys_to_sample }, || Ok(()))?.report)
    }

    /// Carries out the job's erasures, without waiting for any lag.
    pub fn erase(&mut self, job: &Job<'_>) -> Result<Report> {
        let active = job.log.segments().last().map(|active| active.base_offset);
        if job.orders.erasures.iter().any(|erasure| Some(erasure.before) > active) {
            job.permit.commit(|| job.log.roll())?;
        }
        let segments = job.log.segments();
        let scope_end = segments.last().map_or(Offset(0), |active| active.base_offset);
        let (now, retention_offset) = (job.log.clock().now(), self.memo.retention_offset);
        let survey = Survey { now, segments, retention_offset, trimmed_to: Offset(0), scope_end, warning: None };
        let report = rounds::run(job, &survey, Effort::Erasure, || Ok(())).map(|outcome| outcome.report);
        // What went may have been hiding a tombstone's last rival, or pinning others.
        if job.trace.has_removed() {
            self.outlook = None;
        }
        report
    }

    fn survey_as_if_rolled(&self, job: &Job<'_>, mut segments: Vec<Segment>) -> Result<Survey> {
        if let Some(active) = segments.last_mut().filter(|active| active.size > Size(0)) {
            active.closed_at = Some(job.log.clock().now());
            let end = active.next_offset;
            segments.push(Segment { base_offset: end, next_offset: end, ..Segment::default() });
        }
        self.survey(job, segments)
    }

    fn survey(&self, job: &Job<'_>, segments: Vec<Segment>) -> Result<Survey> {
        job.permit.check()?;
        let now = job.log.clock().now();
        let trimmed_to = self.memo.trimmed_to.max(job.log.start_offset());
        let (retention_offset, warning) =
            retention::advance(job, &segments, self.memo.retention_offset, trimmed_to, now)?;
        let min_lag = if job.needs_facts() { job.config.min_lag } else { Duration::ZERO };
        let is_young = |segment: &&Segment| segment.closed_at.is_none() || segment.age(now) < min_lag;
        let scope_end = segments.iter().find(is_young).map_or(Offset(0), |segment| segment.base_offset);
        Ok(Survey { now, segments, retention_offset, trimmed_to, scope_end, warning })
    }

    fn effort_due(&self, job: &Job<'_>, survey: &Survey) -> Option<Effort> {
        let Survey { now, retention_offset, scope_end, .. } = *survey;
        let dirty_since =
            self.memo.spotless_at.or_else(|| survey.segments.iter().find_map(|segment| segment.opened_at));
        let overdue = dirty_since.zip(job.config.max_lag).is_some_and(|(since, lag)| since + lag <= now);
        let effort = if overdue || job.config.min_dirty_ratio == 0.0 { Effort::Thorough } else { Effort::Thrifty };
        let Some(last) = self.outlook.as_ref().filter(|last| last.rules == job.rules()) else { return Some(effort) };

        let size_from = |from: Offset| -> f64 {
            let sizes =
                survey.in_scope().iter().filter(|segment| segment.base_offset >= from).map(|segment| segment.size);
            sizes.sum::<Size>().0 as f64
        };
        let has_grown = job.needs_facts() && scope_end > last.scope_end;
        let due = retention_offset > self.memo.retention_offset
            || last.next_change.is_some_and(|change| change <= now)
            || overdue && (has_grown || last.left_removals)
            || has_grown && survey.dead_below() > last.scope_end
            || has_grown && size_from(last.scope_end) > job.config.min_dirty_ratio * size_from(Offset(0));
        due.then_some(effort)
    }

    fn run(&mut self, job: &Job<'_>, survey: Survey, effort: Effort) -> Result<Report> {
        self.outlook = None;
        let trimmed_to =
            if survey.trimmed_to > job.log.start_offset() { survey.trimmed_to } else { self.memo.trimmed_to };
        let advanced = Memo { retention_offset: survey.retention_offset, trimmed_to, ..self.memo };
        let outcome = rounds::run(job, &survey, effort, || self.store(job, advanced))?;
        self.follow_trim(job)?;

        if job.needs_facts() && job.config.max_lag.is_some() && !outcome.left_removals {
            // A record in scope may have been dead ever since one beyond it was written.
            let later = survey.segments[survey.in_scope().len()..].iter().find_map(|segment| segment.opened_at);
            self.store(job, Memo { spotless_at: Some(later.unwrap_or(survey.now).min(survey.now)), ..advanced })?;
        }
        self.outlook = Some(Outlook {
            rules: job.rules(),
            scope_end: survey.scope_end,
            next_change: outcome.next_change,
            left_removals: outcome.left_removals,
        });
        Ok(outcome.report)
    }

    fn store(&mut self, job: &Job<'_>, memo: Memo) -> Result<()> {
        if memo != self.memo {
            job.permit.commit(|| memo.store(job.log.folder(), MEMO_FILE))?;
            self.memo = memo;
        }
        Ok(())
    }
}

impl Job<'_> {
    /// Notes bytes of log that have been read or written, and waits if they came too fast.
    pub(crate) fn pay_for(&self, size: Size) {
        self.throttle.pay(size, self.permit);
    }

    /// Without compaction or a policy, whole segments go unread.
    fn needs_facts(&self) -> bool {
        self.config.compact || self.policy.is_some()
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

    /// The end of the log.
    fn end(&self) -> Offset {
        self.segments.last().map_or(Offset(0), |active| active.next_offset)
    }
}
