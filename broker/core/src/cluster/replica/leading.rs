//! A leader's part: taking writes, answering its followers, and committing what they all have.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};
use weir_cleaner::Ranges;
use weir_log::{Appended, LeaderEpoch, Offset};

use super::journal::Journal;
use super::messages::{Compare, Compared, Fetch, Fetched, News};
use super::{Role, State};
use crate::cluster::{Cluster, NodeId, View};
use crate::{Error, Partition, Result, blocking};

/// A high watermark waits this long for records to go with, before a follower is told of it by itself.
const LINGER: Duration = Duration::from_millis(50);

/// How long a follower that has heard of an election first waits for its leader to hear too.
const HEAD_START: Duration = Duration::from_secs(1);

impl Partition {
    /// Appends `batches` as the leader. This blocks on the disk.
    pub(crate) fn append(&self, batches: &mut [u8]) -> Result<Appended> {
        let _acting = self.replica.acting.read();
        let epoch = {
            let state = self.replica.state.lock();
            match &state.role {
                Role::Alone => None,
                Role::Leader(term) => Some(self.check_quorum(term.shortfall(), false).map(|()| state.epoch)?),
                Role::Idle | Role::Follower(_) => return Err(self.not_leader()),
            }
        };
        let appended = self.log.append(batches, epoch.unwrap_or_else(|| self.log.leader_epoch()))?;
        // Followers sync while the leader does.
        epoch.inspect(|_| self.wake());
        Ok(appended)
    }

    fn check_quorum(&self, shortfall: Option<(usize, usize)>, is_written: bool) -> Result<()> {
        let Some((has, needs)) = shortfall else { return Ok(()) };
        let name = self.name();
        let cause =
            format!("{name} has {has} in sync, and min.insync.replicas asks for {needs}; see `weir cluster status`");
        Err(Error::TooFewReplicas { cause, is_written })
    }

    /// Raises the high watermark as far as the followers allow.
    pub(crate) fn advance(&self) {
        let state = self.replica.state.lock();
        if state.term().is_some_and(|term| self.log.raise_high_watermark(term.committed_to())) {
            drop(state);
            self.wake();
        }
    }

    /// Waits until what was `appended` is committed, be it under the next leader.
    pub(crate) async fn await_commit(&self, appended: &Appended, patience: Duration) -> Result<()> {
        let in_doubt =
            |cause: &str| Error::InDoubt(format!("{} {cause}, and the records may or may not be in it", self.name()));
        let outcome = self.await_state(|state| {
            let is_committed = self.high_watermark() >= appended.offsets.end;
            if self.log.truncations() != appended.truncations {
                return Some(Err(in_doubt("has another leader")));
            }
            let shortfall = state.term().and_then(|term| term.shortfall());
            (is_committed.then_some(Ok(()))).or_else(|| self.check_quorum(shortfall, true).err().map(Err))
        });
        timeout(patience, outcome).await.unwrap_or_else(|_| Err(in_doubt("has followers that do not answer")))
    }

    pub(in crate::cluster) fn review_followers(&self, view: &View, max_lag: Duration) -> Option<BTreeSet<NodeId>> {
        let mut state = self.replica.state.lock();
        let own = (state.decisions(), self.high_watermark());
        let Role::Leader(term) = &mut state.role else { return None };
        let wanted = term.review(view, own, (Instant::now(), max_lag));
        let has_waiters = state.journal.next.is_some();
        drop(state);
        self.advance();
        has_waiters.then(|| self.wake());
        wanted
    }

    /// `None` unless this replica leads.
    pub(in crate::cluster) fn sound_followers(&self, view: &View) -> Option<BTreeSet<NodeId>> {
        self.replica.state.lock().term().map(|term| term.sound_followers(view))
    }

    fn news(&self, state: &State) -> News {
        let high_watermark =
            Some(self.high_watermark()).filter(|&it| state.term().is_some_and(|term| it >= term.began_at));
        News { decisions: state.decisions(), high_watermark }
    }

    /// Answers a follower, once there is something to tell it or its wait is over.
    pub(in crate::cluster) async fn serve_fetch(
        self: Arc<Self>,
        cluster: &Cluster,
        fetch: Fetch,
    ) -> Result<(Fetched, Vec<u8>)> {
        let (epoch, from, deadline) = (fetch.epoch, fetch.position.end, Instant::now() + fetch.wait);
        let node = fetch.position.session.node;
        let leads = move |state: &State| state.epoch == epoch && state.term().is_some();
        let has_heard = |state: &State| state.term().is_some_and(|term| term.placement.holders().contains(&node));
        let _ = timeout(
            HEAD_START,
            self.await_state(|state| (state.epoch > epoch || has_heard(state) && leads(state)).then_some(())),
        )
        .await;

        if let Some(correction) = self.check_follower(&fetch).await? {
            return leads(&self.replica.state.lock())
                .then(|| (correction, Vec::new()))
                .ok_or_else(|| self.not_leader());
        }
        let is_ready = {
            let mut state = self.replica.state.lock();
            let (own, is_known) = (state.decisions(), leads(&state) && has_heard(&state));
            let (Role::Leader(term), true) = (&mut state.role, is_known) else { return Err(self.not_leader()) };
            // A broker that has been replaced may not know it yet, and must not answer for its successor.
            let registered = cluster.view().members.get(&node).map(|member| member.stint).unwrap_or_default();
            if fetch.stint < registered.max(term.placement.stint_of(node)) {
                return Err(Error::NotLeader(format!("broker {node} has since been started on other disks")));
            }
            term.hear(fetch.position, own, self.log.end_offset(), Instant::now())
        };
        is_ready.then(|| cluster.review.notify_one());
        self.advance();
        self.wake();

        let heard = fetch.heard;
        let is_due = |state: &State| {
            let is_news = heard.is_none_or(|heard| heard.decisions != state.decisions());
            !leads(state)
                || !self.is_open()
                || self.log.end_offset() > from
                || is_news
                || offer_for(&fetch, state).is_some()
        };
        let has_risen = |state: &State| Some(self.news(state)) != heard;
        let _ = timeout_at(deadline, self.await_state(|state| (is_due(state) || has_risen(state)).then_some(()))).await;
        let _ =
            timeout_at(deadline.min(Instant::now() + LINGER), self.await_state(|state| is_due(state).then_some(())))
                .await;

        let (partition, size, has_more) = (self.clone(), fetch.size, self.log.end_offset() > from);
        let excerpt = if has_more { blocking(move || partition.log.excerpt(from, size)).await? } else { None };
        let (news, journal) = {
            let state = self.replica.state.lock();
            // Asked after the read, so that the batches are from this term.
            if !leads(&state) || !self.is_open() {
                return Err(self.not_leader());
            }
            (self.news(&state), offer_for(&fetch, &state))
        };
        let (layout, batches) = excerpt.unzip();
        let offer = journal.and_then(|journal| journal.next.clone());
        Ok((Fetched::Next { news, layout, offer }, batches.unwrap_or_default()))
    }

    /// What a follower has to undo or skip before it can go on from its end.
    async fn check_follower(self: &Arc<Self>, fetch: &Fetch) -> Result<Option<Fetched>> {
        let (from, end) = (fetch.position.end, self.log.end_offset());
        let shared = fetch.last_epoch.and_then(|last| self.log.end_of_epoch(last.min(self.log.leader_epoch())));
        match shared {
            Some((epoch, to)) if Some(epoch) < fetch.last_epoch || to < from => Ok(Some(Fetched::Diverged(epoch, to))),
            None if from > end => Ok(Some(Fetched::Diverged(LeaderEpoch(-1), end))),
            _ if from >= self.start_offset() => Ok(None),
            _ => {
                let partition = self.clone();
                let first: Offset = blocking(move || partition.log.first_copyable()).await?;
                Ok((from < first).then_some(Fetched::StartAt(first)))
            }
        }
    }

    /// Tells a follower which offsets have no record here. This blocks on the disk.
    pub(in crate::cluster) fn serve_compare(&self, Compare { as_of, offsets }: Compare) -> Result<(Compared, Vec<u8>)> {
        let check = || {
            let is_unchanged = self.serves() && self.journal().standing() == Journal::at(as_of).standing();
            let changed = || Error::Interrupted(format!("{} is being cleaned", self.name()));
            (is_unchanged && offsets.end <= self.high_watermark()).then_some(()).ok_or_else(changed)
        };
        check()?;
        let (start, segments) = (self.start_offset(), self.log.segments());
        let ends = segments.iter().map(|segment| segment.next_offset);
        let to = ends.filter(|&end| end > offsets.start).chain([offsets.end]).min().unwrap_or(offsets.end);
        let missing = Ranges::missing_from(&self.log, offsets.start..to)?;
        let producers = if to == offsets.end { self.log.export_producers() } else { Vec::new() };
        check().map(|()| (Compared { start, to, missing }, producers))
    }
}

/// The journal, if it has a proposal that the follower is ready for. A follower must have had the records
/// before they were cleaned, or it might not know their producers.
fn offer_for(Fetch { position, offered, .. }: &Fetch, state: &State) -> Option<Arc<Journal>> {
    let next = state.journal.next.as_ref().filter(|_| state.decisions().next.is_some())?;
    let is_ready = position.standing.done == state.journal.done && position.end >= next.decision.end;
    (is_ready && !position.standing.has(next.id) && *offered != Some(next.id)).then(|| state.journal.clone())
}
