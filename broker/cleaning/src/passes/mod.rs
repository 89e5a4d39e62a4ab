//! Runs passes: each waits for its place in its partition's queue, then for a thread, and then for the cleaner.

mod pass;
mod queue;

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::{MutexGuard, OwnedMutexGuard};
use weir_base::{ErrorKind, Result, TopicId, Waiter, detached};
use weir_catalog::UndoRecord;
use weir_cleaner::{Cleaner, EarlierRanking, Job, PartitionName, Policy, Report, Seed, Throttle, UndoWindow};
use weir_coordinator::Groups;
use weir_log::{Offset, Timestamp};
use weir_partition::{BlockingDecider, Decider, Partition};
use weir_policy::LoadedPolicy;
use weir_settings::View;
use weir_topics::{Library, Metered, Rules, Topic, TopicError, Topics, write_markers};

pub use pass::Pass;

use crate::error::PassError;
use crate::pool::{Pool, Turn};
use crate::receipts::{TallyWriter, awaiting_transaction, confirm_erased};
use crate::schedule::{PassKind, Schedule};
use queue::Queues;

pub struct Passes {
    topics: Arc<Topics>,
    groups: Arc<Groups>,
    library: Library,
    seed: Seed,
    queues: Queues,
    tally_writer: Arc<TallyWriter>,
    pool: Pool,
    /// For passes that read no log.
    retention_pool: Pool,
    pub throttle: Throttle,
}

/// What a pass has to have before it goes to its thread.
struct Ready {
    cleaner: OwnedMutexGuard<Cleaner>,
    decider: Decider,
    groups: BTreeMap<String, Offset>,
    /// The policy from before a change that can be undone, and the one since, if an erasure needs them.
    undo_policies: [Option<Arc<dyn LoadedPolicy>>; 2],
}

/// Is told how a job went and when it began.
type Record<T> = fn(&Pass, Result<&T, &PassError>, Timestamp);

impl Passes {
    pub fn new(topics: &Arc<Topics>, groups: &Arc<Groups>, library: &Library) -> Result<Arc<Self>> {
        let settings = topics.settings();
        let throttle = Throttle::default();
        throttle.set(settings.cleaner_rate);
        Ok(Arc::new(Self {
            topics: topics.clone(),
            groups: groups.clone(),
            library: library.clone(),
            seed: topics.catalog().seed,
            queues: Queues::default(),
            tally_writer: Arc::default(),
            pool: Pool::new(settings.cleaner_threads)?,
            retention_pool: Pool::new(1)?,
            throttle,
        }))
    }

    pub fn pass(&self, topic: &Arc<Topic>, partition: &Arc<Partition>, rules: Rules, kind: PassKind) -> Pass {
        let queue = self.queues.of(topic, partition);
        Pass {
            topic: topic.clone(),
            partition: partition.clone(),
            rules,
            kind,
            keys_to_sample: 0,
            trace: Arc::default(),
            queue,
        }
    }

    pub fn with_schedule<T>(
        &self,
        topic: &Topic,
        partition: &Arc<Partition>,
        look: impl FnOnce(&mut Schedule) -> T,
    ) -> T {
        look(&mut self.queues.of(topic, partition).schedule(topic, partition))
    }

    pub fn forget(&self, topic: &TopicId) {
        self.queues.forget(topic);
    }

    /// Runs a pass that somebody has asked for. It is recorded even if they hang up.
    pub async fn run_requested(self: &Arc<Self>, pass: Pass) -> Result<Option<Report>> {
        let passes = self.clone();
        detached(async move { passes.run(&pass).await.map_err(|error| error.in_partition(pass.partition.name())) })
            .await
    }

    /// Runs a pass, and brings the erasures' receipts up to date. `None` if it was a background pass, and none was due.
    pub async fn run(self: &Arc<Self>, pass: &Pass) -> Result<Option<Report>, PassError> {
        let is_for_erasures = matches!(pass.kind, PassKind::Erasure | PassKind::Preview);
        if is_for_erasures {
            pass.schedule().attempt_erasures(pass.rules.version);
        }
        if pass.needs_markers_first() {
            self.write_markers(&pass.topic, &pass.partition, pass.rules.clone()).await;
        }
        let running = pass.clone();
        let result = self.with_job(pass, move |cleaner, job| running.run(cleaner, job), Pass::record).await;
        if pass.kind == PassKind::Routine {
            keep_index_warm(pass);
        }
        if pass.kind != PassKind::Inquiry {
            self.update_receipts(pass).await?;
        }
        if is_for_erasures && result.is_ok() {
            pass.schedule().note_receipts(pass.rules.version);
        }
        result
    }

    /// Writes the markers that are due, and says whether it could. If not, their records stay and the status says why.
    pub async fn write_markers(&self, topic: &Arc<Topic>, partition: &Arc<Partition>, rules: Rules) -> bool {
        let written = match topic.indexed_under(partition, rules) {
            Ok(indexed) => write_markers(topic, indexed, self.topics.revision()).await,
            Err(error) => Err(error),
        };
        let is_lasting = |error: &&weir_base::Error| error.kind() != ErrorKind::NotLeader && partition.is_open();
        let failure = written.as_ref().err().filter(is_lasting);
        let cause = failure.map(|error| {
            format!("dead records stay until their markers can be written, or weir.markers is unset: {error}")
        });
        let has_written = written.as_ref().is_ok_and(|&has_written| has_written);
        let is_new = self.with_schedule(topic, partition, |schedule| schedule.note_markers(has_written, cause));
        if let Some(error) = failure.filter(|_| is_new) {
            tracing::warn!("markers cannot be written to {}: {}", partition.name(), TopicError::for_log(error));
        }
        written.is_ok()
    }

    async fn update_receipts(&self, pass: &Pass) -> Result<(), PassError> {
        let mut tallies = pass.tallies();
        if tallies.is_empty() {
            return Ok(());
        }
        if pass.kind == PassKind::Erasure {
            pass.schedule().set_unconfirmed(None);
        }
        if tallies.iter().any(|(_, tally)| tally.is_clear) {
            let unconfirmed = confirm_erased(&self.topics, &pass.topic, &pass.partition).await.err();
            tallies.iter_mut().for_each(|(_, tally)| tally.is_clear &= unconfirmed.is_none());
            pass.schedule().set_unconfirmed(unconfirmed);
        }
        if let Some(first) = pass.trace.open_transaction() {
            pass.schedule().set_unconfirmed(Some(awaiting_transaction(&pass.partition, first)));
        }
        let stored = self.tally_writer.store(&self.topics, &pass.topic, pass.partition.index(), tallies).await;
        let Err(error) = stored.map_err(PassError::ReceiptsNotStored) else { return Ok(()) };
        // The next routine look tries again.
        pass.record_failure(&error, Timestamp::default());
        Err(error)
    }

    /// Lends `work` a partition's cleaner to answer a question with.
    pub async fn inquire<T: Send + 'static>(
        self: &Arc<Self>,
        topic: &Arc<Topic>,
        partition: &Arc<Partition>,
        rules: Rules,
        work: impl FnOnce(&mut Cleaner, &Job<'_>) -> weir_cleaner::Result<T> + Send + 'static,
    ) -> Result<T> {
        let pass = self.pass(topic, partition, rules, PassKind::Inquiry);
        self.with_job(&pass, work, |_, _, _| ()).await.map_err(|error| error.in_partition(partition.name()))
    }

    /// Lends `work` the partition's cleaner on one of the cleaner's threads. `record` is called before any other pass
    /// over the partition can start.
    async fn with_job<T: Send + 'static>(
        self: &Arc<Self>,
        pass: &Pass,
        work: impl FnOnce(&mut Cleaner, &Job<'_>) -> weir_cleaner::Result<T> + Send + 'static,
        record: Record<T>,
    ) -> Result<T, PassError> {
        // The cleaner comes last, so that only a running pass holds it and closing never waits on a queue.
        let (_front, turn) = self.await_turn(pass).await;
        let started = pass.partition.log().clock().now();
        let mut ready = self.prepare(pass).await.inspect_err(|error| record(pass, Err(error), started))?;

        let passes = self.clone();
        let running = pass.clone();
        let on_thread = move |waiter: &Waiter| {
            running.schedule().begin_job(running.trace.clone());
            let result = passes.run_job(&running, &mut ready, waiter, work);
            if let Err(error) = ready.decider.offer_clocks() {
                tracing::warn!("{error}");
            }
            record(&running, result.as_ref(), started);
            running.tend_index(&ready.cleaner);
            running.schedule().end_job(Some(ready.cleaner.backlog()));
            result
        };
        turn.run(on_thread).await.unwrap_or_else(|| {
            pass.schedule().end_job(None);
            pass.record_failure(&PassError::Panicked, Timestamp::default());
            Err(PassError::Panicked)
        })
    }

    async fn await_turn<'a>(&'a self, pass: &'a Pass) -> (Option<MutexGuard<'a, ()>>, Turn<'a>) {
        if pass.reads_no_log() {
            // It goes ahead of passes that have no thread yet, and waits out one that has before it takes its own.
            drop(pass.partition.lock_cleaner().await);
            return (None, self.retention_pool.turn().await);
        }
        let front = pass.queue.front.lock().await;
        (Some(front), self.pool.turn().await)
    }

    async fn prepare(&self, pass: &Pass) -> Result<Ready, PassError> {
        let cleaner = pass.partition.lock_cleaner().await;
        let decider = Decider::new(&pass.partition, self.topics.brokers().timeouts().max_lag);
        let mut groups = BTreeMap::new();
        if pass.rules.may_go_by_groups() {
            let progress = self.groups.progress_in(pass.topic.id(), pass.partition.index()).await;
            groups = progress.map_err(PassError::GroupsUnknown)?;
        }
        let cleaner = decider.prepare_pass(cleaner, self.topics.revision()).await?;
        let mut undo_policies = [None, None];
        if let Some(undo) = pass.rules.undo.open.as_ref().filter(|_| pass.rules.orders.erasure_count() > 0) {
            undo_policies[0] = self.library.load_former(&undo.before).await;
            if let Some(undone) = &undo.undone {
                undo_policies[1] = self.library.load_former(undone).await;
            }
        }
        Ok(Ready { cleaner, decider, groups, undo_policies })
    }

    fn run_job<T>(
        &self,
        Pass { topic, partition, rules, trace, .. }: &Pass,
        ready: &mut Ready,
        waiter: &Waiter,
        work: impl FnOnce(&mut Cleaner, &Job<'_>) -> weir_cleaner::Result<T>,
    ) -> Result<T, PassError> {
        let policy = rules.policy.as_ref().map(|slot| slot.load()).transpose().map_err(weir_cleaner::Error::Policy)?;
        let policy = policy.map(|policy| Metered::new(policy as Arc<dyn Policy>, topic.counts()));
        let policy = policy.as_ref().map(|policy| policy as &dyn Policy);
        let [earlier_policy, undone_policy] =
            ready.undo_policies.each_ref().map(|it| it.as_deref().map(|it| it as &dyn Policy));
        let window = |undo: &Arc<UndoRecord>| UndoWindow {
            id: undo.id,
            earlier_policy,
            earlier_ranking: match undo.before.policy() {
                _ if !undo.before.compacts() => EarlierRanking::None,
                Some(_) => EarlierRanking::ByPolicy,
                None => EarlierRanking::ByRecordKey,
            },
            later_policy: if undo.is_under_way() { undone_policy } else { policy },
        };
        let job = Job {
            log: partition.log(),
            partition: PartitionName { topic: topic.name(), index: partition.index() },
            config: &rules.settings.cleaner,
            policy,
            seed: self.seed,
            groups: &ready.groups,
            permit: &rules.permit,
            orders: &rules.orders.for_partition(partition.index()),
            trace,
            throttle: &self.throttle,
            replicas: &BlockingDecider { decider: ready.decider.clone(), permit: rules.permit.clone(), waiter },
            readers: &partition.indexer().index,
            undo: rules.undo.open.as_ref().map(window),
        };
        Ok(work(&mut ready.cleaner, &job)?)
    }
}

/// Has what was written since the last interval judged, so that a first reader does not have to wait for it.
fn keep_index_warm(Pass { topic, partition, rules, .. }: &Pass) {
    if rules.settings.view == View::Current
        && rules.filters_reads()
        && let Ok(indexed) = topic.indexed_under(partition, rules.clone())
    {
        indexed.start_catching_up();
    }
}
