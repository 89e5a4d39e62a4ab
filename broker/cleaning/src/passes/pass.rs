//! One pass over one partition, and every record of how it went.

use std::sync::Arc;

use parking_lot::MutexGuard;
use weir_cleaner::{Cleaner, History, Job, Report, RunHeader, Tally, Trace, Trigger};
use weir_log::Timestamp;
use weir_partition::Partition;
use weir_topics::{Rules, Topic};

use super::queue::Queue;
use crate::error::PassError;
use crate::schedule::{Outcome, PassKind, Schedule};

/// A blocked partition rests for this many times as long as its failed pass took, so that a
/// plugin that loops cannot take the cleaner's threads from other topics.
const REST_FACTOR: u32 = 4;

/// A pass that is about to run.
#[derive(Clone)]
pub struct Pass {
    pub topic: Arc<Topic>,
    pub partition: Arc<Partition>,
    pub rules: Rules,
    pub kind: PassKind,
    /// How many of its keys the report samples.
    pub keys_to_sample: usize,
    pub trace: Arc<Trace>,
    pub(super) queue: Arc<Queue>,
}

impl Pass {
    pub fn schedule(&self) -> MutexGuard<'_, Schedule> {
        self.queue.schedule(&self.topic, &self.partition)
    }

    /// Plain retention, which must not wait behind long passes while the disk fills.
    pub(super) fn reads_no_log(&self) -> bool {
        self.kind == PassKind::Routine && self.rules.policy.is_none() && !self.rules.settings.cleaner.compact
    }

    /// A key's last record goes only after its marker. Routine passes leave that to the background, unless they
    /// could complete an erasure.
    pub(super) fn needs_markers_first(&self) -> bool {
        let may_remove = match self.kind {
            PassKind::Requested { .. } => true,
            PassKind::Preview | PassKind::Inquiry => false,
            _ => self.rules.orders.erasure_count() > 0 && self.rules.obstacle().is_none(),
        };
        may_remove && self.rules.has_markers()
    }

    /// Tells the partition's key index what the pass has left. For the holder of the `cleaner`.
    pub(super) fn tend_index(&self, cleaner: &Cleaner) {
        self.partition.indexer().index.set_dead_below(cleaner.dead_below());
        if self.kind != PassKind::Inquiry
            && self.trace.has_removed()
            && let Ok(indexed) = self.topic.indexed_under(&self.partition, self.rules.clone())
            && let Err(error) = indexed.index().shrink(&indexed.source())
        {
            tracing::debug!("the key index of {} keeps its size: {}", self.partition.name(), error.for_log());
        }
    }

    /// `None` if it was a background pass, and none was due.
    pub(super) fn run(&self, cleaner: &mut Cleaner, job: &Job<'_>) -> weir_cleaner::Result<Option<Report>> {
        match self.kind {
            PassKind::Preview | PassKind::Inquiry => cleaner.preview(job, self.keys_to_sample).map(Some),
            // A policy that has only now loaded may still need approval.
            PassKind::Routine | PassKind::Erasure if self.rules.obstacle().is_some() => Ok(None),
            PassKind::Trim { offset, .. } => cleaner.trim(job, offset),
            PassKind::Routine => cleaner.tend(job, || self.schedule().begin_removing()),
            PassKind::Erasure => {
                self.schedule().begin_removing();
                cleaner.erase(job).map(Some)
            }
            PassKind::Requested { .. } => {
                self.schedule().begin_removing();
                cleaner.clean(job, self.keys_to_sample).map(Some)
            }
        }
    }

    /// How each of the partition's erasures stands after it, by id.
    pub(super) fn tallies(&self) -> Vec<(u64, Tally)> {
        let as_it_stands = |tally: Tally| match self.kind {
            PassKind::Preview => Tally { removed: 0, remaining: tally.remaining + tally.removed, ..tally },
            _ => tally,
        };
        let ids = self.rules.orders.erasures_in(self.partition.index()).map(|(id, _)| id);
        let by_subject = Vec::from_iter(ids.zip(self.trace.tallies().into_iter().map(as_it_stands)));
        let sum =
            |subjects: &[(u64, Tally)]| subjects.iter().copied().reduce(|(id, sum), (_, tally)| (id, sum.and(tally)));
        by_subject.chunk_by(|one, other| one.0 == other.0).filter_map(sum).collect()
    }

    /// Writes how it went to the metrics, the history, the schedule and the log. This may block on the disk.
    pub(super) fn record(&self, result: Result<&Option<Report>, &PassError>, started: Timestamp) {
        if self.kind == PassKind::Inquiry {
            return;
        }
        let now = self.partition.log().clock().now();
        if self.kind != PassKind::Preview {
            let counts = self.topic.counts();
            counts.add_removed(self.trace.totals());
            if let Ok(Some(_)) = result {
                counts.passes.add(1);
                counts.pass_millis.add(now.since(started).as_millis() as u64);
            }
        }
        self.record_history(result.is_err(), started, now);
        match result {
            Err(error) => self.record_failure(error, now + now.since(started) * REST_FACTOR),
            Ok(None) => drop(self.schedule().end_pass(Outcome::NothingDue, self.kind)),
            Ok(Some(report)) if self.kind == PassKind::Preview => self.record_preview(report),
            Ok(Some(report)) => self.record_cleaning(report, now.since(started)),
        }
    }

    fn record_history(&self, interrupted: bool, started_at: Timestamp, finished_at: Timestamp) {
        let has_removed = self.trace.has_removed();
        let (id, trigger) = match self.kind {
            PassKind::Requested { id } if !interrupted || has_removed => (id, Trigger::Request),
            PassKind::Trim { id, .. } if has_removed => (id, Trigger::Request),
            PassKind::Routine if has_removed => (self.topic.next_run_id(), Trigger::Background),
            PassKind::Erasure if has_removed => (self.topic.next_run_id(), Trigger::Erasure),
            _ => return,
        };
        let policy = self.rules.policy.as_ref().map(|slot| slot.name().into());
        let header = RunHeader {
            id,
            trigger,
            policy,
            policy_revision: self.rules.policy_revision,
            started_at,
            finished_at,
            interrupted,
        };
        if let Err(error) = History::record(self.partition.log().folder(), header, &self.trace) {
            tracing::warn!("run {id} of {} is missing from its history: {error}", self.topic.name());
        }
    }

    pub(super) fn record_failure(&self, error: &PassError, retry_at: Timestamp) {
        let is_deposed = error.is_of_replicas() && !self.partition.serves();
        let is_interrupted = error.is_revoked() || error.is_not_ready() || is_deposed;
        let outcome =
            if is_interrupted { Outcome::Interrupted } else { Outcome::Failed { cause: error.to_string(), retry_at } };
        if self.schedule().end_pass(outcome, self.kind) {
            tracing::error!("cleaning of {} is blocked: {}", self.partition.name(), error.for_log());
        }
    }

    fn record_preview(&self, report: &Report) {
        let summary = format!("it would remove {} of {} records", report.removed.total(), report.records_before);
        tracing::warn!("{} is not being cleaned: {summary}", self.partition.name());
        self.schedule().end_pass(Outcome::Previewed { summary }, self.kind);
    }

    fn record_cleaning(&self, report: &Report, took: std::time::Duration) {
        let name = self.partition.name();
        let warnings = Vec::from_iter(report.warnings.iter().map(ToString::to_string));
        let warning = (!warnings.is_empty()).then(|| warnings.join("; "));
        if self.schedule().end_pass(Outcome::Cleaned { warning, unjudged: report.unjudged }, self.kind) {
            // The policy's own errors may quote a record, and no erasure reaches the broker's log.
            let summaries = Vec::from_iter(report.warnings.iter().map(|warning| warning.summary.as_str()));
            let hint = if report.unjudged > 0 { "; `weir explain` shows the policy's error" } else { "" };
            tracing::warn!("cleaning {name}: {}{hint}", summaries.join("; "));
        }
        let Report { records_before, bytes_before, bytes_after, .. } = report;
        let removed = report.removed.total();
        if removed > 0 {
            tracing::info!(
                "cleaned {name} in {took:?}: {removed} of {records_before} records went, {bytes_before} bytes became {bytes_after}"
            );
        }
    }
}
