//! Runs one pass over one partition, and keeps every record of how it went.

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_cleaner::{
    Cleaner, Error, History, Job, PartitionName, Policy, Replicas, Report, RunHeader, Tally, Trace, Trigger,
};
use weir_log::{Offset, Timestamp};

use crate::cluster::Lead;
use crate::metrics::Metered;
use crate::topic::Rules;
use crate::{Broker, Partition, Topic};

/// A blocked partition rests for this many times as long as its failed pass took, so that a
/// plugin that loops cannot take the cleaner's threads from other topics.
const REST_FACTOR: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Occasion {
    Background,
    Erasure,
    /// `weir clean`, with the id that its partitions share.
    Request(u64),
    /// DeleteRecords, which is a run of its own if it takes a pass.
    Trim {
        id: u64,
        offset: Offset,
    },
    /// The background cleaner may not act, but says what it would do.
    Preview,
    /// A question, whose answer is not kept.
    Inquiry,
}

/// A pass that is about to run.
#[derive(Clone)]
pub(super) struct Pass {
    topic: Arc<Topic>,
    partition: Arc<Partition>,
    rules: Rules,
    occasion: Occasion,
    /// How many of its keys the report samples.
    keys_to_sample: usize,
    trace: Arc<Trace>,
}

impl Pass {
    pub fn new(topic: &Arc<Topic>, partition: &Arc<Partition>, rules: Rules, occasion: Occasion) -> Self {
        let trace = Arc::default();
        Self { topic: topic.clone(), partition: partition.clone(), rules, occasion, keys_to_sample: 0, trace }
    }

    pub fn sampling_keys(self, keys_to_sample: usize) -> Self {
        Self { keys_to_sample, ..self }
    }

    /// Plain retention, which must not wait behind long passes while the disk fills.
    fn reads_no_log(&self) -> bool {
        self.occasion == Occasion::Background && self.rules.policy.is_none() && !self.rules.settings.cleaner.compact
    }

    fn start(&self) {
        self.partition.activity.lock().is_running = true;
    }
}

impl Broker {
    /// `None` if it was a background pass, and none was due.
    pub(super) async fn run_pass(self: &Arc<Self>, pass: Pass) -> Result<Option<Report>, Error> {
        let this = pass.clone();
        let work = move |cleaner: &mut Cleaner, job: &Job<'_>| match this.occasion {
            Occasion::Preview | Occasion::Inquiry => cleaner.preview(job, this.keys_to_sample).map(Some),
            // A policy that has only now loaded may still need approval.
            Occasion::Background | Occasion::Erasure if this.rules.obstacle().is_some() => Ok(None),
            Occasion::Trim { offset, .. } => cleaner.trim(job, offset),
            Occasion::Background => cleaner.tend(job, || this.start()),
            Occasion::Erasure | Occasion::Request(_) => {
                this.start();
                if this.occasion == Occasion::Erasure {
                    cleaner.erase(job).map(Some)
                } else {
                    cleaner.clean(job, this.keys_to_sample).map(Some)
                }
            }
        };
        if matches!(pass.occasion, Occasion::Erasure | Occasion::Preview) {
            pass.topic.note_if_current(&pass.partition, &pass.rules, |activity| &mut activity.has_seen_to_erasures);
        }
        let result = self.with_job(&pass, work, Self::record_pass).await;

        let as_it_stands = |tally: Tally| match pass.occasion {
            Occasion::Preview => Tally { removed: 0, remaining: tally.remaining + tally.removed, ..tally },
            _ => tally,
        };
        let (_, ids) = pass.rules.orders.for_partition(pass.partition.index());
        let mut tallies: Vec<_> = ids.into_iter().zip(pass.trace.tallies().into_iter().map(as_it_stands)).collect();
        if !tallies.is_empty() && pass.occasion != Occasion::Inquiry {
            if tallies.iter().any(|(_, tally)| tally.is_clear)
                && !self.confirm_erased(&pass.topic, &pass.partition).await
            {
                tallies.iter_mut().for_each(|(_, tally)| tally.is_clear = false);
            }
            let stored = self.tally(&pass.topic, pass.partition.index(), tallies).await;
            if let Err(error) = &stored {
                tracing::warn!("cannot update the erasures of {}: {error}", pass.topic.name());
                // The next routine look tries again.
                let mut activity = pass.partition.activity.lock();
                (activity.has_seen_to_erasures, activity.blocked) = (false, Some(error.to_string()));
                return Err(Error::Policy(error.to_string()));
            }
        }
        if result.is_ok() && matches!(pass.occasion, Occasion::Erasure | Occasion::Preview) {
            pass.topic.note_if_current(&pass.partition, &pass.rules, |activity| &mut activity.has_tallied);
        }
        result
    }

    /// Lends `work` the partition's cleaner on one of the cleaner's threads. `after` is told how
    /// it went and when it began, before any other pass can start.
    pub(super) async fn with_job<T: Send + 'static>(
        self: &Arc<Self>,
        pass: &Pass,
        work: impl FnOnce(&mut Cleaner, &Job<'_>) -> Result<T, Error> + Send + 'static,
        after: fn(&Self, &Pass, &Result<T, Error>, Timestamp),
    ) -> Result<T, Error> {
        let (broker, pass, partition) = (self.clone(), pass.clone(), pass.partition.clone());
        // In this order only a running pass holds the cleaner, and closing never waits on a queue.
        let turn = if pass.reads_no_log() { &self.retention_pool } else { &self.pool }.turn().await;
        let mut cleaner = partition.cleaner.clone().lock_owned().await;
        let lead = self.cluster().map(|cluster| Lead::new(cluster, &partition));
        // Without groups' offsets, every record would look as if nobody had yet to read it.
        let groups = match pass.rules.may_go_by_groups() {
            true => self.groups_progress(pass.topic.id(), partition.index()).await,
            false => Ok(BTreeMap::new()),
        };
        let result = turn.run(move || {
            let (Pass { topic, partition, rules, trace, .. }, started) = (&pass, broker.clock.now());
            partition.activity.lock().trace = Some(trace.clone());
            let policy = rules.policy.as_ref().map(|slot| slot.load()).transpose().map_err(Error::Policy);
            let result = policy.and_then(|policy| {
                let (groups, catalog) =
                    (groups.map_err(|error| Error::Policy(error.to_string()))?, *broker.registry.revision.borrow());
                lead.iter().try_for_each(|lead| lead.begin(&mut cleaner, catalog))?;
                let policy = policy.map(|policy| Metered(policy as Arc<dyn Policy>, topic.counts.clone()));
                let job = Job {
                    log: &partition.log,
                    partition: PartitionName { topic: topic.name(), index: partition.index() },
                    config: &rules.settings.cleaner,
                    policy: policy.as_ref().map(|policy| policy as &dyn Policy),
                    seed: broker.seed,
                    groups: &groups,
                    permit: &rules.permit,
                    orders: &rules.orders.for_partition(partition.index()).0,
                    trace,
                    throttle: &broker.registry.throttle,
                    replicas: lead.as_ref().map(|lead| lead as &dyn Replicas),
                };
                work(&mut cleaner, &job)
            });
            let mut activity = partition.activity.lock();
            (activity.trace, activity.backlog) = (None, cleaner.backlog());
            drop(activity);
            after(&broker, &pass, &result, started);
            result
        });
        result.await.unwrap_or_else(|| {
            let cause = "the cleaner panicked, which is a fault in weir; the broker's log has the details";
            let mut activity = partition.activity.lock();
            (activity.is_running, activity.trace, activity.blocked) = (false, None, Some(cause.into()));
            Err(Error::Policy(cause.into()))
        })
    }

    fn record_pass(&self, pass: &Pass, result: &Result<Option<Report>, Error>, started: Timestamp) {
        if !matches!(pass.occasion, Occasion::Inquiry | Occasion::Preview) {
            pass.topic.counts.add_removed(pass.trace.totals());
            if let Ok(Some(_)) = result {
                pass.topic.counts.passes.add(1);
                pass.topic.counts.pass_millis.add(self.clock.now().since(started).as_millis() as u64);
            }
        }
        if pass.occasion != Occasion::Inquiry {
            self.record_history(pass, result.is_err(), started);
            self.record_activity(pass, result, started);
        }
    }

    fn record_history(&self, pass: &Pass, interrupted: bool, started_at: Timestamp) {
        let (id, trigger) = match pass.occasion {
            Occasion::Request(id) if !interrupted || pass.trace.has_removed() => (id, Trigger::Request),
            Occasion::Trim { id, .. } if pass.trace.has_removed() => (id, Trigger::Request),
            Occasion::Background if pass.trace.has_removed() => (pass.topic.next_run_id(), Trigger::Background),
            Occasion::Erasure if pass.trace.has_removed() => (pass.topic.next_run_id(), Trigger::Erasure),
            _ => return,
        };
        let policy = pass.rules.policy.as_ref().map(|slot| slot.name().into());
        let header = RunHeader { id, trigger, policy, started_at, finished_at: self.clock.now(), interrupted };
        if let Err(error) = History::record(pass.partition.log.folder(), header, &pass.trace) {
            tracing::warn!("run {id} of {} is missing from its history: {error}", pass.topic.name());
        }
    }

    fn record_activity(&self, pass: &Pass, result: &Result<Option<Report>, Error>, started: Timestamp) {
        let name = format_args!("{}-{}", pass.topic.name(), pass.partition.index());
        let (now, is_served, mut activity) =
            (self.clock.now(), pass.partition.serves(), pass.partition.activity.lock());
        activity.is_running = false;
        // An ordinary pass may have lifted a pin, or found that a hold has run out.
        if result.is_err()
            || matches!(
                (result, pass.occasion),
                (Ok(Some(_)), Occasion::Background | Occasion::Request(_) | Occasion::Trim { .. })
            )
        {
            activity.has_seen_to_erasures = false;
        }
        match result {
            Err(Error::Revoked) => {}
            Err(Error::Replicas(_)) if !is_served => {}
            Err(error) => {
                let cause = Some(error.to_string());
                if activity.blocked != cause {
                    tracing::error!("cleaning of {name} is blocked: {}", error.for_log());
                }
                (activity.blocked, activity.retry_at) = (cause, now + now.since(started) * REST_FACTOR);
            }
            Ok(None) => activity.blocked = None,
            Ok(Some(report)) if pass.occasion == Occasion::Preview => {
                let preview =
                    format!("it would remove {} of {} records", report.removed.total(), report.records_before);
                tracing::warn!("{name} is not being cleaned: {preview}");
                (activity.blocked, activity.preview) = (None, Some(preview));
            }
            Ok(Some(report)) => {
                let warnings = Vec::from_iter(report.warnings.iter().map(ToString::to_string));
                let warning = Some(warnings.join("; ")).filter(|text| !text.is_empty());
                if warning.is_some() && activity.warning != warning {
                    let summaries = Vec::from_iter(report.warnings.iter().map(|warning| warning.summary.as_str()));
                    let hint = if report.unjudged > 0 { "; `weir explain` shows the policy's error" } else { "" };
                    tracing::warn!("cleaning {name}: {}{hint}", summaries.join("; "));
                }
                (activity.blocked, activity.warning) = (None, warning);
                let Report { records_before, bytes_before, bytes_after, removed, .. } = report;
                if removed.total() > 0 {
                    let (removed, took) = (removed.total(), now.since(started));
                    tracing::info!(
                        "cleaned {name} in {took:?}: {removed} of {records_before} records went, {bytes_before} bytes became {bytes_after}"
                    );
                }
            }
        }
    }
}
