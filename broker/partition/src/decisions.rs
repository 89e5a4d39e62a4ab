//! A leader's cleaner and its followers: no removal is made here until all that are in sync have stored it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;
use tokio::time::{Instant, sleep, timeout};
use weir_base::{Abandoned, Revision, Waiter, blocking};
use weir_cleaner::{Cleaner, Decision, Error, Permit, Replicas, Result, StoredClocks};
use weir_log::segment::Digest;
use weir_log::{LeaderEpoch, Offset, Size};

use crate::Partition;
use crate::journal::{DecisionId, Journal, Proposal};
use crate::state::State;
use crate::term::Term;

/// How soon a wait notices that its permit is revoked, or that time has passed for a follower.
const RECHECK: Duration = Duration::from_millis(250);

/// How long a pass waits for open transactions. Most end within a fraction of this.
const TRANSACTION_PATIENCE: Duration = Duration::from_secs(2);

/// Takes decisions to the followers of one term. It fails once that term is over.
#[derive(Clone)]
pub struct Decider {
    partition: Arc<Partition>,
    epoch: LeaderEpoch,
    /// `replica.lag.time.max.ms`
    max_lag: Duration,
}

impl Decider {
    /// One for the partition's present term.
    pub fn new(partition: &Arc<Partition>, max_lag: Duration) -> Self {
        Self { partition: partition.clone(), epoch: partition.leader_epoch(), max_lag }
    }

    /// Readies the partition's `cleaner` for a pass on a broker that goes by this commit of the `catalog`.
    pub async fn prepare_pass(
        &self,
        cleaner: OwnedMutexGuard<Cleaner>,
        catalog: Revision,
    ) -> Result<OwnedMutexGuard<Cleaner>> {
        // A hold that the last leader confirmed may be news to this broker.
        let is_ready = self.partition.state.lock().term_in(self.epoch).is_some_and(|term| term.catalog <= catalog);
        if !self.partition.is_open() {
            return Err(Error::Revoked);
        }
        if !is_ready {
            return Err(Error::NotReady { partition: self.partition.name().into() });
        }
        if let Some(lost) = self.partition.log().losses().first() {
            return Err(Error::HasLosses { from: lost.start });
        }
        let mut cleaner = self.finish_inherited(cleaner).await?;
        if self.partition.leads_for_good() {
            // Its decisions are neither stored nor sent, and to split one would rewrite a segment twice.
            cleaner.set_decision_limit(Size(u64::MAX));
        }
        if self.partition.state.lock().cleaned_in == Some(self.epoch) {
            return Ok(cleaner);
        }
        let Self { partition, epoch, .. } = self.clone();
        blocking(move || {
            let journal = partition.journal();
            cleaner.take_over(partition.log(), journal.trimmed_to, journal.has_clocks)?;
            partition.state.lock().cleaned_in = Some(epoch);
            Ok(cleaner)
        })
        .await
    }

    /// Offers followers the tombstone clocks as a pass has left them. For the holder of the cleaner; it blocks on the disk.
    pub fn offer_clocks(&self) -> Result<()> {
        let partition = &self.partition;
        let journal = partition.journal();
        if partition.leads_for_good() || journal.next.is_some() {
            return Ok(());
        }
        let checksum = StoredClocks::read(partition.log())?.map(|clocks| clocks.checksum());
        if checksum.is_some() && !journal.has_clocks {
            partition.write_journal(Journal { has_clocks: true, ..journal.with_next(None) })?;
        }
        let mut state = partition.state.lock();
        if state.term_in(self.epoch).is_some() && std::mem::replace(&mut state.clocks, checksum) != checksum {
            drop(state);
            partition.state.notify();
        }
        Ok(())
    }

    /// Starts to finish a decision that the partition has inherited, unless its cleaner is busy.
    pub fn start_inherited(self) {
        if !self.partition.serves() || !self.partition.has_pending_decision() {
            return;
        }
        let Some(cleaner) = self.partition.try_lock_cleaner() else { return };
        tokio::spawn(async move {
            if self.partition.decision_failure().is_some() {
                // A disk that fails is not asked again at once.
                sleep(RECHECK * 8).await;
            }
            if let Err(error @ Error::Log(_)) = self.finish_inherited(cleaner).await {
                let cause = Some(error.to_string());
                let earlier = std::mem::replace(&mut self.partition.state.lock().decision_failure, cause.clone());
                self.partition.state.notify();
                if earlier != cause {
                    tracing::error!("cannot finish cleaning {}: {error}", self.partition.name());
                }
            }
        });
    }

    /// Applies a decision that an earlier leader or pass has left, since some replica may have done so.
    async fn finish_inherited(&self, cleaner: OwnedMutexGuard<Cleaner>) -> Result<OwnedMutexGuard<Cleaner>> {
        let Some(id) = self.partition.journal().position().next else { return Ok(cleaner) };
        self.agree_on(id).await?;
        let partition = self.partition.clone();
        blocking(move || {
            partition.apply_decision(id)?;
            partition.state.lock().decision_failure = None;
            Ok(cleaner)
        })
        .await
    }

    /// Waits until all in sync have stored the journal's next decision, and then tells them that it is agreed.
    async fn agree_on(&self, id: DecisionId) -> Result<()> {
        // Checked and noted under one lock, so that no follower can join in between.
        let agree = |state: &mut State| {
            assert_eq!(state.journal.position().next, Some(id), "the journal changes only under the cleaner");
            let all_have_it = (state.confirmed_term())
                .is_some_and(|term| term.all_awaited(|it| it.journal.has(id)) && term.is_on_record(id));
            if all_have_it {
                state.agreed = Some(id);
            }
            all_have_it
        };
        self.wait(None, Some(self.patience()), agree).await?;
        self.partition.state.notify();
        Ok(())
    }

    async fn await_records(&self, end: Offset, permit: &Permit) -> Result<()> {
        self.partition.advance_high_watermark();
        let is_committed = || self.partition.high_watermark() >= end;
        let is_settled = |state: &mut State| is_committed() || state.term().and_then(Term::shortfall).is_some();
        self.wait(Some(permit), Some(self.patience()), is_settled).await?;
        if is_committed() { Ok(()) } else { Err(self.lagging()) }
    }

    /// There is no limit, since a rewrite takes as long as it takes. It fails if too few are in sync, because one that
    /// is out can take over only as long as it has missed nothing.
    async fn await_turn(&self, permit: &Permit) -> Result<()> {
        let mut are_too_few = false;
        let is_settled = |state: &mut State| {
            let own = state.journal.position();
            let Some(term) = state.confirmed_term() else { return false };
            are_too_few = term.shortfall().is_some();
            let all_are_done = term.all_awaited(|it| it.journal.done == own.done)
                && !term.is_anyone_catching_up(own, Instant::now(), self.max_lag);
            are_too_few || all_are_done && !term.may_be_frozen()
        };
        self.wait(Some(permit), None, is_settled).await?;
        if are_too_few { Err(self.lagging()) } else { Ok(()) }
    }

    async fn await_set_aside(&self, digest: Digest, permit: &Permit) -> Result<()> {
        self.await_turn(permit).await?;
        let all_have_it =
            |state: &mut State| state.term().is_some_and(|term| term.all_awaited(|it| it.set_aside == Some(digest)));
        self.wait(Some(permit), Some(self.patience()), all_have_it).await.map_err(|error| match error {
            Error::Replicas(_) if self.partition.serves() => Error::Replicas(format!(
                "{} has a replica that has yet to copy what is set aside; it may be short of room",
                self.partition.name()
            )),
            error => error,
        })
    }

    /// Stores `decision` as the journal's next. This blocks on the disk.
    fn store(&self, decision: Decision, trimmed_to: Offset) -> Result<DecisionId> {
        let journal = self.partition.journal();
        assert!(journal.next.is_none(), "a decision is proposed only once the last has been applied");
        let id = DecisionId { epoch: self.epoch, number: journal.done.number + 1 };
        let _role = self.partition.lock_role(self.epoch).ok_or_else(|| self.deposed())?;
        let trimmed_to = trimmed_to.max(journal.trimmed_to);
        self.partition.write_journal(journal.with_next(Some(Proposal { id, decision, trimmed_to })))?;
        Ok(id)
    }

    /// Long enough for a follower that does not answer to be dropped.
    fn patience(&self) -> Duration {
        self.max_lag * 3 / 2
    }

    async fn wait(
        &self,
        permit: Option<&Permit>,
        limit: Option<Duration>,
        mut holds: impl FnMut(&mut State) -> bool,
    ) -> Result<()> {
        let began = Instant::now();
        let mut find = |state: &mut State| match state.term_in(self.epoch) {
            _ if !self.partition.is_open() => Some(Err(Error::Revoked)),
            None => Some(Err(self.deposed())),
            Some(_) => holds(state).then_some(Ok(())),
        };
        while limit.is_none_or(|limit| began.elapsed() <= limit) {
            permit.map_or(Ok(()), Permit::check)?;
            if let Ok(found) = timeout(RECHECK, self.partition.state.wait_for(&mut find)).await {
                return found;
            }
        }
        Err(self.lagging())
    }

    fn deposed(&self) -> Error {
        Error::Replicas(format!("{} has another leader", self.partition.name()))
    }

    fn lagging(&self) -> Error {
        Error::Replicas(format!(
            "{} has replicas that do not keep up; see `weir cluster status`",
            self.partition.name()
        ))
    }
}

/// A [`Decider`] for a pass, which runs on a thread of its own.
pub struct BlockingDecider<'a> {
    /// For the pass's term.
    pub decider: Decider,
    /// The pass's own.
    pub permit: Arc<Permit>,
    /// Its thread's.
    pub waiter: &'a Waiter,
}

impl BlockingDecider<'_> {
    fn wait<Wait: Future<Output = Result<()>> + Send + 'static>(
        &self,
        wait: impl FnOnce(Decider, Arc<Permit>) -> Wait,
    ) -> Result<()> {
        self.waiter.wait(wait(self.decider.clone(), self.permit.clone())).map_err(|Abandoned| Error::Revoked)?
    }
}

impl Replicas for BlockingDecider<'_> {
    fn can_depose(&self) -> bool {
        !self.decider.partition.leads_for_good()
    }

    fn await_records(&self, end: Offset, _: &Permit) -> Result<()> {
        self.wait(|decider, permit| async move { decider.await_records(end, &permit).await })
    }

    fn await_transactions(&self, end: Offset, _: &Permit) {
        if self.decider.partition.log().decided_offset() >= end {
            return;
        }
        // A pass that they outlast stops at the first of them.
        let _ = self.wait(|decider, permit| async move {
            let have_ended = |_: &mut State| decider.partition.log().decided_offset() >= end;
            decider.wait(Some(&permit), Some(TRANSACTION_PATIENCE), have_ended).await
        });
    }

    fn have_all_decisions(&self) -> bool {
        let state = self.decider.partition.state.lock();
        state.term_in(self.decider.epoch).is_some_and(|term| term.behind(state.journal.position()).is_empty())
    }

    fn await_turn(&self, _: &Permit) -> Result<()> {
        self.wait(|decider, permit| async move { decider.await_turn(&permit).await })
    }

    fn propose(&self, decision: Decision) -> Result<()> {
        // The journal is for other replicas' sake. The log keeps each of its own changes whole without it.
        if self.decider.partition.leads_for_good() {
            return Ok(());
        }
        let id = self.decider.store(decision, Offset(0))?;
        self.wait(|decider, _| async move { decider.agree_on(id).await })
    }

    fn conclude(&self) -> Result<()> {
        let partition = &self.decider.partition;
        let journal = partition.journal();
        if journal.next.is_none() {
            return Ok(());
        }
        Ok(partition.write_journal(journal.concluded())?)
    }

    fn await_set_aside(&self, digest: Digest, _: &Permit) -> Result<()> {
        self.wait(|decider, permit| async move { decider.await_set_aside(digest, &permit).await })
    }

    fn remember_trim(&self, offset: Offset, permit: &Permit) -> Result<()> {
        let partition = &self.decider.partition;
        if partition.leads_for_good() || offset <= partition.journal().trimmed_to {
            return Ok(());
        }
        self.await_turn(permit)?;
        let id = self.decider.store(Decision::to_keep(partition.log()), offset)?;
        self.wait(|decider, _| async move { decider.agree_on(id).await })?;
        self.conclude()
    }
}
