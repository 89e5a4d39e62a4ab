//! A leader's cleaner and its followers: no removal is made here until all that are in sync have it.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::{Instant, timeout};
use weir_cleaner::{Cleaner, Decision, Error, Permit, Replicas, Result};
use weir_log::{LeaderEpoch, Offset};

use super::State;
use super::journal::{DecisionId, Journal, Proposal};
use super::term::Term;
use crate::cluster::{Cluster, NodeId, TICK};
use crate::metadata::Revision;
use crate::{Broker, Partition, Topic};

/// A pass's hold on one term of a partition's leader. It is used off the async runtime, under the cleaner.
pub struct Lead {
    partition: Arc<Partition>,
    epoch: LeaderEpoch,
    max_lag: Duration,
    runtime: Handle,
}

impl Lead {
    pub fn new(cluster: &Cluster, partition: &Arc<Partition>) -> Self {
        let epoch = partition.replica.state.lock().epoch;
        Self { partition: partition.clone(), epoch, max_lag: cluster.settings.max_lag, runtime: Handle::current() }
    }

    /// Readies the partition's `cleaner` for a pass on a broker that goes by this commit of the `catalog`.
    pub fn begin(&self, cleaner: &mut Cleaner, catalog: Revision) -> Result<()> {
        // A hold that the last leader confirmed may be news to this broker.
        if self.wait(None, Some(Duration::ZERO), |_, term| term.catalog <= catalog).is_err() {
            return Err(Error::Replicas(format!("this broker is not ready to clean {}", self.partition.name())));
        }
        self.finish_inherited()?;
        if self.partition.replica.state.lock().cleaned_in != Some(self.epoch) {
            cleaner.take_over(&self.partition.log)?;
            self.partition.replica.state.lock().cleaned_in = Some(self.epoch);
        }
        Ok(())
    }

    /// Carries out a decision that an earlier leader or pass has left, since some replica may have done so.
    fn finish_inherited(&self) -> Result<()> {
        let journal = self.partition.journal();
        let Some(Proposal { id, decision }) = &journal.next else { return Ok(()) };
        self.agree_on(*id)?;
        decision.carry_out(&self.partition.log)?;
        self.conclude()
    }

    fn agree_on(&self, id: DecisionId) -> Result<()> {
        let all_have_it =
            |state: &State, term: &Term| term.all_awaited(|it| it.standing.has(id)) && state.journal.next.is_some();
        let deadline = Instant::now() + self.patience();
        loop {
            self.wait(None, Some(deadline - Instant::now()), all_have_it)?;
            // Asked again under the lock that lets followers join.
            let mut state = self.partition.replica.state.lock();
            if state.epoch == self.epoch && state.term().is_some_and(|term| all_have_it(&state, term)) {
                state.agreed = Some(id);
                drop(state);
                self.partition.wake();
                return Ok(());
            }
        }
    }

    /// Long enough for a follower that does not answer to be dropped.
    fn patience(&self) -> Duration {
        self.max_lag * 3 / 2
    }

    fn wait(
        &self,
        permit: Option<&Permit>,
        limit: Option<Duration>,
        holds: impl Fn(&State, &Term) -> bool,
    ) -> Result<()> {
        let (partition, began) = (&self.partition, Instant::now());
        let failed = |cause: &str| Err(Error::Replicas(format!("{} {cause}", partition.name())));
        let find = |state: &State| match state.term().filter(|_| state.epoch == self.epoch) {
            _ if !partition.is_open() => Some(Err(Error::Revoked)),
            None => Some(failed("has another leader")),
            Some(term) => holds(state, term).then_some(Ok(())),
        };
        loop {
            permit.map_or(Ok(()), Permit::check)?;
            let slice = limit.map_or(TICK, |limit| limit.saturating_sub(began.elapsed()).min(TICK));
            if let Ok(found) = self.runtime.block_on(async { timeout(slice, partition.await_state(find)).await }) {
                return found;
            }
            if limit.is_some_and(|limit| began.elapsed() >= limit) {
                return failed("has replicas that do not keep up; see `weir cluster status`");
            }
        }
    }
}

impl Replicas for Lead {
    fn await_records(&self, end: Offset, permit: &Permit) -> Result<()> {
        self.partition.advance();
        let is_committed = || self.partition.high_watermark() >= end;
        self.wait(Some(permit), Some(self.patience()), |_, term| is_committed() || term.shortfall().is_some())?;
        self.wait(Some(permit), Some(Duration::ZERO), |_, _| is_committed())
    }

    /// There is no limit, since a rewrite takes as long as it takes.
    fn await_turn(&self, permit: &Permit) -> Result<()> {
        self.wait(Some(permit), None, |state, term| {
            let own = state.journal.standing();
            term.all_awaited(|it| it.standing.done == own.done)
                && !term.is_anyone_catching_up(own, Instant::now(), self.max_lag)
        })
    }

    fn propose(&self, decision: Decision) -> Result<()> {
        let done = self.partition.journal().done;
        let id = DecisionId { epoch: self.epoch, number: done.number + 1 };
        let deposed = || Error::Replicas(format!("{} has another leader", self.partition.name()));
        let acting = self.partition.replica.act_in(self.epoch).ok_or_else(deposed)?;
        self.partition.write_journal(Journal { done, next: Some(Proposal { id, decision }) })?;
        drop(acting);
        self.agree_on(id)
    }

    fn conclude(&self) -> Result<()> {
        let standing = self.partition.journal().standing();
        Ok(self.partition.write_journal(Journal::at(standing.next.unwrap_or(standing.done)))?)
    }
}

impl Partition {
    /// Waits until no replica that could be elected has a decision from before now that it has yet to act on.
    pub(in crate::cluster) async fn await_earlier_decisions(&self) -> crate::Result<()> {
        let earlier = self.journal().standing().next;
        self.await_state(|state| {
            let (own, Some(term)) = (state.journal.standing(), state.term()) else {
                return Some(Err(self.not_leader()));
            };
            let is_past = earlier.is_none() || own.next != earlier;
            (is_past && term.all_awaited(|it| it.standing.has_only_what_is_in(own))).then_some(Ok(()))
        })
        .await
    }

    /// The last decision, and the replicas that have not said that they have carried it out.
    pub(crate) fn replicas_behind(&self) -> Option<(DecisionId, Vec<NodeId>)> {
        let state = self.replica.state.lock();
        Some((state.journal.done, state.term()?.behind(Journal::at(state.journal.done).standing())))
    }
}

impl Broker {
    /// Starts what a leader has to do without being asked, if anything.
    pub(in crate::cluster) fn see_to_leaders_work(self: &Arc<Self>, topic: &Topic, partition: &Arc<Partition>) {
        let Some(cluster) = self.cluster().filter(|_| partition.serves()) else { return };
        self.see_to_erasures(topic, partition);
        let may_retry = partition.activity.lock().retry_at <= self.clock.now();
        let unfinished =
            (partition.journal().next.is_some() && may_retry).then(|| partition.cleaner.clone().try_lock_owned());
        if let Some(Ok(cleaner)) = unfinished {
            let (lead, clock) = (Lead::new(cluster, partition), self.clock.clone());
            tokio::task::spawn_blocking(move || {
                if let Err(error @ Error::Log(_)) = lead.finish_inherited() {
                    tracing::error!("cannot finish cleaning {}: {error}", lead.partition.name());
                    let mut activity = lead.partition.activity.lock();
                    (activity.blocked, activity.retry_at) = (Some(error.to_string()), clock.now() + lead.max_lag);
                }
                drop(cleaner);
            });
        }
    }
}
