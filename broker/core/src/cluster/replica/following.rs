//! A follower's part: fetching from its leader for as long as their epoch lasts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::watch;
use tokio::time::sleep;
use weir_log::{LeaderEpoch, Log, Offset, Size};

use super::journal::{DecisionId, Journal, Proposal};
use super::messages::{Fetch, Fetched, News, Position};
use super::{Role, State};
use crate::cluster::{Cluster, NodeId, Request, TICK};
use crate::metadata::TopicId;
use crate::{Error, Partition, Result, blocking};

/// About the most that one fetch brings, and that all of a broker's do together. Each brings a batch at least.
const FETCH_SIZE: Size = Size::mib(4);
const IN_FLIGHT: Size = Size::mib(128);

/// The latest from the leader, which the follower's chores go by.
#[derive(Clone, Default)]
pub struct Word {
    pub news: Option<News>,
    pub offer: Option<Arc<Proposal>>,
}

pub struct Follower {
    pub(super) cluster: Arc<Cluster>,
    pub(super) topic: TopicId,
    pub(super) partition: Arc<Partition>,
    pub(super) leader: NodeId,
    pub(super) epoch: LeaderEpoch,
    pub(super) word: watch::Sender<Word>,
    pub(super) has_failed: AtomicBool,
}

impl Follower {
    pub fn new(
        cluster: &Arc<Cluster>,
        topic: &TopicId,
        partition: &Arc<Partition>,
        leader: NodeId,
        epoch: LeaderEpoch,
    ) -> Arc<Self> {
        let (word, has_failed) = Default::default();
        let (cluster, topic, partition) = (cluster.clone(), topic.clone(), partition.clone());
        Arc::new(Self { cluster, topic, partition, leader, epoch, word, has_failed })
    }

    /// Records keep coming while a decision is carried out, which may take long.
    pub async fn run(self: Arc<Self>) {
        let is_over = |state: &State| {
            let goes_on = state.epoch == self.epoch && matches!(state.role, Role::Follower(_));
            (!goes_on || !self.partition.is_open()).then_some(())
        };
        tokio::select! {
            () = self.partition.await_state(is_over) => {}
            never = self.fetch_for_ever() => never,
            never = self.do_chores() => never,
        }
    }

    async fn fetch_for_ever(self: &Arc<Self>) -> ! {
        let (mut last_cause, mut has_advised) = (None, false);
        loop {
            let Err(error) = self.fetch().await else {
                // Only now is it known that another broker has a copy.
                if self.partition.log.has_damage() && !std::mem::replace(&mut has_advised, true) {
                    let (path, leader) = (self.partition.path().display(), self.leader);
                    tracing::error!(
                        "{path} is damaged; to copy broker {leader}'s, stop this broker and move that folder out of log.dirs"
                    );
                }
                last_cause = None;
                continue;
            };
            // That a broker is away shows elsewhere, once and not for each partition.
            let is_routine = matches!(error, Error::NotLeader(_) | Error::Unreachable(_) | Error::InDoubt(_));
            if !is_routine && last_cause.replace(error.to_string()) != last_cause {
                tracing::error!("cannot copy {} from broker {}: {error}", self.partition.name(), self.leader);
            }
            sleep(if is_routine { TICK } else { TICK * 8 }).await;
        }
    }

    async fn fetch(self: &Arc<Self>) -> Result<()> {
        let (log, Word { news: heard, offer }) = (&self.partition.log, self.word.borrow().clone());
        let (standing, end) = (self.partition.journal().standing(), log.end_offset());
        if let Some(cause) = log.stopped() {
            return Err(Error::Blocked(cause.into()));
        }
        // What a leader had appended and not yet synced, when it was deposed.
        if log.synced_offset() < end {
            return self.write(move |log| Ok(log.sync_to(end)?)).await;
        }
        let (session, sequence) = (self.cluster.session, self.cluster.fetches.fetch_add(1, Ordering::Relaxed));
        let position = Position {
            session,
            sequence,
            end,
            standing,
            has_failed: self.has_failed.load(Ordering::Relaxed) || log.has_damage(),
        };
        let (last_epoch, wait) =
            ((end > log.start_offset()).then(|| log.epoch_at(end + -1)), self.cluster.settings.max_lag / 4);
        let size = Size(IN_FLIGHT.0 / self.cluster.replicas.load(Ordering::Relaxed).max(1)).min(FETCH_SIZE);
        let (stint, offered) = (self.cluster.member.borrow().stint, offer.map(|it| it.id));
        let fetch = Fetch { epoch: self.epoch, position, stint, last_epoch, heard, offered, wait, size };
        let request = Request::Fetch(self.topic.clone(), self.partition.index(), fetch);

        let (fetched, batches) = tokio::select! {
            answer = self.cluster.ask(self.leader, &request, Vec::new(), wait * 4) => answer?,
            // The leader is waiting to hear of this.
            () = self.partition.await_state(|state| (state.journal.standing() != standing).then_some(())) => return Ok(()),
        };
        match fetched {
            Fetched::Diverged(epoch, to) => self.truncate(epoch, to).await,
            Fetched::StartAt(start) => self.rewrite(move |log| Ok(log.restart_at(start)?)).await,
            Fetched::Next { news, layout, offer } => {
                if let Some(layout) = layout {
                    let own = self.partition.journal().standing();
                    if !own.keeps_up_with(news.decisions) && own.done != DecisionId::MIXED {
                        let partition = self.partition.clone();
                        self.rewrite(move |_| Ok(partition.write_journal(Journal::at(DecisionId::MIXED))?)).await?;
                    }
                    self.write(move |log| Ok(log.copy(&layout, &batches)?)).await?;
                }
                if news.high_watermark.is_some_and(|offset| log.raise_high_watermark(offset)) {
                    self.partition.wake();
                }
                self.word.send_modify(|word| {
                    let offer = offer.map(Arc::new).or(word.offer.take());
                    *word = Word { news: Some(news), offer: offer.filter(|it| news.decisions.next == Some(it.id)) };
                });
                Ok(())
            }
        }
    }

    async fn truncate(self: &Arc<Self>, epoch: LeaderEpoch, to: Offset) -> Result<()> {
        let (name, leader) = (self.partition.name().to_owned(), self.leader);
        self.rewrite(move |log| {
            let (to, end) = (log.end_of_epoch(epoch).map_or(to, |(_, own)| own.min(to)), log.end_offset());
            if to < log.high_watermark() {
                return Err(Error::Inconsistent(format!(
                    "it lacks committed records from offset {to}, which are kept here; to give them up, restart this broker"
                )));
            }
            tracing::info!("cutting offsets {to} to {end} off {name}, which broker {leader} leads without them");
            Ok(log.truncate(to)?)
        })
        .await
    }

    /// Does `work` on the log, unless the epoch is over.
    pub(super) async fn write(self: &Arc<Self>, work: impl FnOnce(&Log) -> Result<()> + Send + 'static) -> Result<()> {
        let (partition, epoch) = (self.partition.clone(), self.epoch);
        blocking(move || {
            partition
                .replica
                .act_in(epoch)
                .ok_or_else(|| partition.not_leader())
                .and_then(|_acting| work(&partition.log))
        })
        .await
    }

    /// The same, for work that no rewrite may run beside.
    pub(super) async fn rewrite(
        self: &Arc<Self>,
        work: impl FnOnce(&Log) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let cleaner = self.partition.cleaner.clone().lock_owned().await;
        let result = self.write(move |log| (work(log), drop(cleaner)).0).await;
        self.partition.wake();
        result
    }
}
