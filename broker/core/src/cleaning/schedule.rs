//! Runs passes, and keeps the record of how each went.

use std::sync::Arc;

use tokio::task::JoinSet;
use weir_cleaner::{Cleaner, Error, Job, PartitionName, Report};
use weir_log::Timestamp;

use crate::topic::Rules;
use crate::{Broker, CleanerState, Partition, Topic};

/// A blocked partition rests for this many times as long as its failed pass took, so that a
/// plugin that loops cannot take the cleaner's threads from other topics.
const REST_FACTOR: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Occasion {
    Background,
    Request,
    DryRun,
}

/// A pass that is about to run.
pub(super) struct Pass {
    pub topic: Arc<Topic>,
    pub partition: Arc<Partition>,
    pub rules: Rules,
    pub occasion: Occasion,
}

impl Broker {
    /// Starts a background pass on each partition that may have one and has none running.
    pub(crate) fn start_passes(self: &Arc<Self>, passes: &mut JoinSet<()>) {
        if !self.settings.cleaner_enabled {
            return;
        }
        for topic in self.all_topics() {
            let rules = topic.rules();
            let wanted = match rules.obstacle() {
                None => usize::MAX,
                // One partition's pass tries to load the policy again, on behalf of all.
                Some(obstacle) => usize::from(obstacle.state == CleanerState::Blocked),
            };
            for partition in topic.partitions().into_iter().take(wanted) {
                let mut activity = partition.activity.lock();
                if activity.is_queued || activity.is_running || self.clock.now() < activity.retry_at {
                    continue;
                }
                activity.is_queued = true;
                drop(activity);
                let (broker, occasion) = (self.clone(), Occasion::Background);
                let pass = Pass { topic: topic.clone(), partition: partition.clone(), rules: rules.clone(), occasion };
                passes.spawn(async move {
                    let _ = broker.run_pass(pass).await;
                    partition.activity.lock().is_queued = false;
                });
            }
        }
    }

    /// `None` if it was a background pass, and none was due.
    pub(super) async fn run_pass(self: &Arc<Self>, pass: Pass) -> Result<Option<Report>, Error> {
        let (broker, partition) = (self.clone(), pass.partition.clone());
        // In this order only a running pass holds the cleaner, and closing never waits on a queue.
        let turn = self.pool.turn().await;
        let mut cleaner = partition.cleaner.clone().lock_owned().await;
        let result = turn.run(move || broker.run_here(&pass, &mut cleaner)).await;
        result.unwrap_or_else(|| {
            let cause = "the cleaner panicked, which is a fault in weir; the broker's log has the details";
            let mut activity = partition.activity.lock();
            (activity.is_running, activity.blocked) = (false, Some(cause.into()));
            Err(Error::Policy(cause.into()))
        })
    }

    fn run_here(&self, pass: &Pass, cleaner: &mut Cleaner) -> Result<Option<Report>, Error> {
        let Pass { topic, partition, rules, occasion } = pass;
        let started = self.clock.now();
        let start = || partition.activity.lock().is_running = true;
        let policy = rules.policy.as_ref().map(|slot| slot.load()).transpose().map_err(Error::Policy);
        let result = policy.and_then(|policy| {
            let groups = self.groups.of_partition(&topic.id, partition.index()).into_iter();
            let job = Job {
                log: &partition.log,
                partition: PartitionName { topic: topic.name(), index: partition.index() },
                config: &rules.settings.cleaner,
                policy: policy.as_deref(),
                seed: self.seed,
                groups: &groups.map(|(group, committed)| (group, committed.read_to)).collect(),
                permit: &rules.permit,
            };
            match occasion {
                // A policy that has only now loaded may still need approval.
                Occasion::Background if rules.obstacle().is_some() => Ok(None),
                Occasion::Background => cleaner.tend(&job, start),
                Occasion::Request => {
                    start();
                    cleaner.clean(&job).map(Some)
                }
                Occasion::DryRun => cleaner.preview(&job).map(Some),
            }
        });
        if *occasion != Occasion::DryRun {
            self.record(pass, &result, started);
        }
        result
    }

    fn record(&self, pass: &Pass, result: &Result<Option<Report>, Error>, started: Timestamp) {
        let name = format_args!("{}-{}", pass.topic.name(), pass.partition.index());
        let (now, mut activity) = (self.clock.now(), pass.partition.activity.lock());
        activity.is_running = false;
        match result {
            Err(Error::Revoked) => {}
            Err(error) => {
                let cause = Some(error.to_string());
                if activity.blocked != cause {
                    tracing::error!("cleaning of {name} is blocked: {error}");
                }
                (activity.blocked, activity.retry_at) = (cause, now + now.since(started) * REST_FACTOR);
            }
            Ok(None) => activity.blocked = None,
            Ok(Some(report)) => {
                let warning = Some(report.warnings.join("; ")).filter(|text| !text.is_empty());
                if let Some(text) = warning.as_ref().filter(|_| activity.warning != warning) {
                    tracing::warn!("cleaning {name}: {text}");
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
