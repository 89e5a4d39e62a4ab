//! What a follower does about cleaning. It judges nothing, and removes only what its leader has agreed.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::sleep;
use weir_cleaner::Decision;
use weir_log::Offset;

use super::following::{Follower, Word};
use super::journal::{DecisionId, Journal, Proposal};
use super::messages::{Compare, Compared, News};
use crate::cluster::{Cluster, Request, TICK};
use crate::{Error, Partition, Result, blocking};

/// The leader may have to read a whole segment.
const COMPARING: Duration = Duration::from_mins(5);

impl Follower {
    pub(super) async fn do_chores(self: &Arc<Self>) -> ! {
        let mut words = self.word.subscribe();
        loop {
            let word = words.borrow_and_update().clone();
            match self.do_chore(word).await {
                Ok(has_done_some) => {
                    self.has_failed.store(false, Ordering::Relaxed);
                    if !has_done_some {
                        let _ = words.changed().await;
                    }
                }
                Err(Error::Interrupted(_) | Error::NotLeader(_) | Error::Unreachable(_) | Error::InDoubt(_)) => {
                    sleep(TICK).await
                }
                Err(error) => {
                    if !self.has_failed.swap(true, Ordering::Relaxed) {
                        tracing::error!(
                            "{} falls out of sync, since it cannot be cleaned here: {error}",
                            self.partition.name()
                        );
                    }
                    sleep(self.cluster.settings.max_lag).await;
                }
            }
        }
    }

    /// Takes the next step toward the leader's journal, if there is one to take.
    async fn do_chore(self: &Arc<Self>, Word { news, offer }: Word) -> Result<bool> {
        let Some(News { decisions: leader, high_watermark }) = news else { return Ok(false) };
        let own = self.partition.journal().standing();
        if own.next == Some(leader.done) {
            self.partition.with_cleaner(&self.cluster, move |partition| partition.carry_out(leader.done)).await?;
        } else if let Some(offer) = offer.filter(|offer| own.done == leader.done && own.next != Some(offer.id)) {
            self.store(own.done, Some(offer)).await?;
        } else if !own.has_only_what_is_in(leader) {
            self.store(own.done, None).await?;
        } else if let Some(end) =
            high_watermark.filter(|&end| !own.keeps_up_with(leader) && end <= self.partition.high_watermark())
        {
            self.make_up_for_missed(leader.done, end).await?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    async fn store(self: &Arc<Self>, done: DecisionId, next: Option<Arc<Proposal>>) -> Result<()> {
        let partition = self.partition.clone();
        // A pass from its time as leader may have ended only now.
        self.rewrite(move |_| match partition.journal().done == done {
            true => Ok(partition.write_journal(Journal { done, next: next.map(Arc::unwrap_or_clone) })?),
            false => Ok(()),
        })
        .await
    }

    /// Removes what the leader no longer has below `end`. Until that is done, a record may be here without the
    /// tombstone that hid it, which is why such a replica is not in sync and serves nobody.
    async fn make_up_for_missed(self: &Arc<Self>, as_of: DecisionId, end: Offset) -> Result<()> {
        let mut from = Offset(0);
        loop {
            let request =
                Request::Compare(self.topic.clone(), self.partition.index(), Compare { as_of, offsets: from..end });
            let (compared, producers): (Compared, _) =
                self.cluster.ask(self.leader, &request, Vec::new(), COMPARING).await?;
            let Compared { start, to, missing } = compared;
            let conform =
                move |partition: &Partition| Ok(Decision::conform(&partition.log, from..to, start, &missing)?);
            if !self.partition.with_cleaner(&self.cluster, conform).await? {
                return self.start_afresh().await;
            }
            if to >= end {
                let partition = self.partition.clone();
                let finish = move |log: &weir_log::Log| {
                    log.adopt_producers(&producers)?;
                    Ok(partition.write_journal(Journal::at(as_of))?)
                };
                return self.rewrite(finish).await;
            }
            from = to;
        }
    }

    /// For a replica that lacks records which its leader has.
    async fn start_afresh(self: &Arc<Self>) -> Result<()> {
        let view = self.cluster.refresh().await?;
        let placement = view.placement(&self.topic, self.partition.index());
        if placement.is_none_or(|it| it.epoch != self.epoch || it.in_sync.contains(&self.cluster.node())) {
            return Err(Error::Interrupted("it still counts as in sync".into()));
        }
        tracing::warn!("{} lacks records that its leader has, and is copied again", self.partition.name());
        self.word.send_replace(Word::default());
        self.rewrite(|log| Ok(log.restart_at(Offset(0))?)).await
    }
}

impl Partition {
    /// Does `work` on a thread of its own, and not the cleaner's, which may all be waiting for other followers.
    async fn with_cleaner<T: Send + 'static>(
        self: &Arc<Self>,
        cluster: &Cluster,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (cleaner, partition) = (self.cleaner.clone().lock_owned().await, self.clone());
        let turn = cluster.rewriting.clone().acquire_owned().await;
        blocking(move || (work(&partition), drop((cleaner, turn))).0).await
    }

    fn carry_out(&self, id: DecisionId) -> Result<()> {
        if let Some(next) = self.journal().next.as_ref().filter(|next| next.id == id) {
            next.decision.carry_out(&self.log)?;
            self.write_journal(Journal::at(id))?;
        }
        Ok(())
    }

    /// Unlinks all that it has removed, if it has carried out the decision `id`. Says whether no file has any of that.
    pub(in crate::cluster) async fn purge(self: &Arc<Self>, cluster: &Cluster, id: DecisionId) -> Result<bool> {
        self.with_cleaner(cluster, move |partition| {
            let (log, start) = (&partition.log, partition.start_offset());
            if partition.journal().done != id {
                return Err(Error::Interrupted(format!("{} is being cleaned", partition.name())));
            }
            // The leader may never have had the records that are only hidden here.
            if log.segments().first().is_some_and(|first| first.base_offset < start) {
                let gone = std::iter::once(Offset(0)..start).collect();
                Decision { end: start, start, gone, merged: Vec::new() }.carry_out(log)?;
            }
            log.purge_deleted()?;
            Ok(!log.has_bytes_set_aside()?)
        })
        .await
    }
}
