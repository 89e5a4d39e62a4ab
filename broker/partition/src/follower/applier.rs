//! Applies a leader's decisions. A follower judges nothing, and removes only what its leader has agreed.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::time::{sleep, timeout};
use weir_base::simulation::reach;
use weir_base::{ErrorKind, Result};
use weir_cleaner::{Decision, StoredClocks};
use weir_log::Offset;

use super::mender::Mender;
use super::mirror::Mirror;
use super::replica::{Heard, RETRY, Replica, is_leader_away};
use crate::journal::{DecisionId, Journal, Proposal};
use crate::messages::LeaderState;
use crate::state::State;
use crate::{ClocksRequest, ClocksResponse, CompareRequest, CompareResponse, Partition, PartitionError};

/// What brings a follower's journal nearer to its leader's.
enum Step {
    /// The stored decision is agreed.
    Apply(DecisionId),
    /// Stores a proposal after `done`, or drops one that the leader does not have.
    Store { done: DecisionId, next: Option<Arc<Proposal>> },
    /// It has missed decisions up to `as_of`, which show in the leader's log below `end`.
    CatchUp { as_of: DecisionId, end: Offset },
    /// The same for the records that it has, because it has no room for the rest until it does.
    MakeRoom { as_of: DecisionId, end: Offset },
    /// The leader has tombstone clocks with this checksum.
    CopyClocks { as_of: DecisionId, checksum: u32 },
    /// The leader keeps something else for an undo.
    CopySetAside { as_of: DecisionId },
}

/// The steps that leave nothing in the journal to show that they were taken.
#[derive(Default)]
struct Taken {
    room_made_as_of: Option<DecisionId>,
    clocks: Option<(DecisionId, u32)>,
    mirror: Mirror,
}

#[derive(Clone, Copy)]
pub struct Applier<'a>(pub &'a Replica);

impl Applier<'_> {
    pub async fn run(self) -> ! {
        let Replica { partition, heard, has_failed, config, .. } = self.0;
        let mut taken = Taken::default();
        loop {
            let find_step = |heard: &mut Heard| {
                let step = self.next_step(heard, &taken);
                if step.is_none() {
                    has_failed.store(false, Ordering::Relaxed);
                }
                step
            };
            let step = heard.wait_for(find_step).await;
            match self.take(step, &mut taken).await {
                Ok(()) => has_failed.store(false, Ordering::Relaxed),
                Err(error) if is_leader_away(&error) || error.kind() == ErrorKind::Interrupted => sleep(RETRY).await,
                Err(error) => {
                    if !has_failed.swap(true, Ordering::Relaxed) {
                        tracing::error!(
                            "{} falls out of sync, since it cannot be cleaned here: {error}",
                            partition.name()
                        );
                        partition.state.notify();
                    }
                    // A cut may have taken away what it failed on.
                    let truncations = partition.log().truncations();
                    let is_cut = |_: &State| partition.log().truncations() != truncations;
                    let _ = timeout(config.max_lag, partition.state.wait_until(is_cut)).await;
                }
            }
        }
    }

    fn next_step(self, heard: &Heard, taken: &Taken) -> Option<Step> {
        let LeaderState { decisions: leader, high_watermark, clocks, set_aside } = heard.leader?;
        let own = self.0.partition.journal().position();
        if own.next == Some(leader.done) {
            return Some(Step::Apply(leader.done));
        }
        if let Some(offer) = heard.offer.as_ref().filter(|offer| own.done == leader.done && own.next != Some(offer.id))
        {
            return Some(Step::Store { done: own.done, next: Some(offer.clone()) });
        }
        if !own.has_only_what_is_in(leader) {
            return Some(Step::Store { done: own.done, next: None });
        }
        let as_of = leader.done;
        if own.keeps_up_with(leader) {
            let differs = set_aside != self.0.partition.log().set_aside_digest();
            if differs && own == leader && own.next.is_none() && !taken.mirror.is_resting() {
                return Some(Step::CopySetAside { as_of });
            }
            let checksum = clocks.filter(|&checksum| own == leader && taken.clocks != Some((as_of, checksum)))?;
            return own.next.is_none().then_some(Step::CopyClocks { as_of, checksum });
        }
        let own_end = self.0.partition.high_watermark();
        match high_watermark? {
            end if end <= own_end => Some(Step::CatchUp { as_of, end }),
            _ if self.0.cannot_copy.load(Ordering::Relaxed) && taken.room_made_as_of != Some(as_of) => {
                Some(Step::MakeRoom { as_of, end: own_end })
            }
            _ => None,
        }
    }

    async fn take(self, step: Step, taken: &mut Taken) -> Result<()> {
        match step {
            Step::Apply(id) => self.in_turn(move |partition| partition.apply_decision(id)).await?,
            Step::Store { done, next } => self.store(done, next).await?,
            Step::CatchUp { as_of, end } => self.catch_up(as_of, end, &mut taken.mirror).await?,
            Step::CopySetAside { as_of } => drop(taken.mirror.step(self.0, as_of).await?),
            Step::MakeRoom { as_of, end } => {
                self.conform(as_of, end).await?;
                self.in_turn(|partition| partition.log().make_room()).await?;
                taken.room_made_as_of = Some(as_of);
            }
            Step::CopyClocks { as_of, checksum } => {
                // Clocks that are missing start over, which is no reason to fall out of sync or to hold up a decision.
                if let Err(error) = self.copy_clocks(as_of).await {
                    tracing::debug!("{} goes without its leader's tombstone clocks: {error}", self.0.partition.name());
                }
                taken.clocks = Some((as_of, checksum));
            }
        }
        Ok(())
    }

    async fn store(self, done: DecisionId, next: Option<Arc<Proposal>>) -> Result<()> {
        let store = move |partition: &Partition| {
            // A pass from its time as leader may have ended only now.
            let journal = partition.journal();
            if journal.done == done {
                partition.write_journal(journal.with_next(next.map(Arc::unwrap_or_clone)))?;
            }
            Ok(())
        };
        self.0.rewrite(store).await
    }

    async fn catch_up(self, as_of: DecisionId, end: Offset, mirror: &mut Mirror) -> Result<()> {
        let truncations = self.0.partition.log().truncations();
        let Some((trimmed_to, producers)) = self.conform(as_of, end).await? else {
            tracing::warn!("{} lacks records that its leader has", self.0.partition.name());
            return Mender(self.0).copy_again_from(Offset(0)).await;
        };
        // It may lead as soon as it is in sync, and an undo then goes by what it has.
        while !mirror.step(self.0, as_of).await? {}
        let finish = move |partition: &Partition| {
            // What was compared may have been cut off meanwhile, to be copied again.
            if partition.log().truncations() == truncations {
                partition.log().adopt_producers(&producers)?;
                // It may be a copy from before an erasure, which the other replicas have long reported complete.
                partition.unlink_removed()?;
                let start = partition.start_offset();
                partition.write_journal(Journal { trimmed_to, start, ..Journal::at(as_of) })?;
            }
            Ok(())
        };
        reach("catch-ups on missed decisions");
        self.0.rewrite(finish).await
    }

    /// Removes what decisions have removed from the leader's log below `end`. Until that is done, a record may be here
    /// without the tombstone that hid it, which is why such a replica is not in sync and serves nobody.
    ///
    /// Returns how far the leader is trimmed and what it knows of producers, unless it has records that this one lacks.
    async fn conform(self, as_of: DecisionId, end: Offset) -> Result<Option<(Offset, Vec<u8>)>> {
        let mut from = Offset(0);
        loop {
            let response = self.0.link.compare(CompareRequest { as_of, offsets: from..end }).await?;
            let CompareResponse { log_start, compared_to, missing, lost, trimmed_to, producers } = response;
            let conform = move |partition: &Partition| {
                let log = partition.log();
                // It has been cut meanwhile, to be copied again.
                if log.high_watermark() < end {
                    return Ok(None);
                }
                // From the first removal on, no decision describes the log.
                if partition.journal().done != DecisionId::MIXED {
                    partition.write_journal(Journal::at(DecisionId::MIXED))?;
                }
                Decision::conform(log, from..compared_to, log_start.min(end), &missing, &lost).map(Some)
            };
            let being_cut = || PartitionError::BeingCleaned { partition: self.0.partition.name().into() };
            if !self.in_turn(conform).await?.ok_or_else(being_cut)? {
                return Ok(None);
            }
            if compared_to >= end {
                return Ok(Some((trimmed_to, producers)));
            }
            from = compared_to;
        }
    }

    async fn copy_clocks(self, as_of: DecisionId) -> Result<()> {
        let own = self.0.partition.with_cleaner(|partition| StoredClocks::read(partition.log())).await?;
        let request = ClocksRequest { as_of, known: own.map(|clocks| clocks.checksum()) };
        let ClocksResponse { clocks } = self.0.link.clocks(request).await?;
        let store = move |partition: &Partition| {
            let journal = partition.journal();
            if journal.position() != Journal::at(as_of).position() {
                return Ok(());
            }
            if !clocks.is_empty() {
                StoredClocks::replace(partition.log(), &clocks)?;
            }
            if !journal.has_clocks {
                partition.write_journal(Journal { has_clocks: true, ..journal.with_next(None) })?;
            }
            Ok(())
        };
        self.0.rewrite(store).await
    }

    /// Does long work on the log, when it is this replica's turn among the broker's followers.
    async fn in_turn<T: Send + 'static>(
        self,
        work: impl FnOnce(&Partition) -> weir_log::Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = self.0.config.rewrites.clone().acquire_owned().await;
        let work = move |partition: &Partition| {
            let _turn = turn;
            work(partition)
        };
        Ok(self.0.partition.with_cleaner(work).await?)
    }
}
