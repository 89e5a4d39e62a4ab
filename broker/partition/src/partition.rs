//! One replica of a partition: its log, its role, and who is waiting on it.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::{Instant, timeout};
use weir_base::simulation::reach;
use weir_base::{Error, NodeId, Result, Revision, Watched, blocking};
use weir_cleaner::{Backlog, Cleaner, Fates, History, Readers, Retention, past_retention};
use weir_log::{
    Appended, Batch, Clock, FileRange, Folder, LeaderEpoch, Log, LogConfig, Offset, OpenTransaction, Segment, Size,
    TransactionMarker, TransactionNumber,
};

use crate::journal::{DecisionId, Journal};
use crate::state::{Role, State};
use crate::term::Term;
use crate::{Assignment, Extent, Indexer, PartitionError, Placement};

/// This broker's replica of one partition.
///
/// Locks are taken in the order of the fields, except that the log's own come before `state`.
pub struct Partition {
    index: u32,
    name: String,
    /// Held for the length of a pass, and by a follower that rewrites.
    cleaner: Arc<Mutex<Cleaner>>,
    /// Shared by whoever writes in a role, so that the role cannot change meanwhile.
    role_lock: RwLock<()>,
    /// Its waiters are also woken when the log changes.
    pub(crate) state: Watched<State>,
    log: Log,
    indexer: Arc<Indexer>,
    is_open: AtomicBool,
    maintenance_fails: AtomicBool,
    /// The decision that it had stored and not applied when it was opened.
    first_decision: Option<DecisionId>,
    last_run_id_at_open: u64,
    backlog_at_open: Backlog,
}

/// How far a reader sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// To the high watermark.
    ReadUncommitted,
    /// To the last stable offset.
    ReadCommitted,
}

/// What space an append may take.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Room {
    Free,
    /// Part of the reserve too, since cleaning waits for it.
    Reserve,
}

/// A segment, and how it stands with retention.
#[derive(Clone, Copy, Debug)]
pub struct SegmentState {
    /// The segment.
    pub segment: Segment,
    /// Whether `retention.ms` or `retention.bytes` would delete it.
    pub past_retention: bool,
    /// What becomes of its records, if they were counted.
    pub fates: Option<Fates>,
}

impl Partition {
    /// Recovers the log in `folder`. It has no role yet. This blocks on the disk.
    pub fn open(index: u32, folder: Folder, clock: Arc<dyn Clock>, config: LogConfig) -> Result<Self> {
        assert!(config.is_committed_by_caller, "only the partition commits its log");
        let log = Log::open(folder, clock, config)?;
        let journal = Journal::read(log.folder())?;
        if log.start_offset() < journal.start && journal.start <= log.end_offset() {
            log.raise_high_watermark(journal.start);
            log.trim(journal.start)?;
        }
        let cleaner = Cleaner::open(&log)?;
        let history = History::read(log.folder())?;
        history.tidy(log.folder())?;
        let indexer = Arc::new(Indexer::default());
        indexer.index.set_dead_below(cleaner.dead_below());
        indexer.index.set_pending_decision(journal.next.as_ref().map(|next| next.decision.end));
        Ok(Self {
            index,
            name: log.folder().path().file_name().unwrap_or_default().display().to_string(),
            last_run_id_at_open: history.runs.iter().map(|run| run.header.id).max().unwrap_or(0),
            first_decision: journal.position().next,
            backlog_at_open: cleaner.backlog(),
            cleaner: Arc::new(Mutex::new(cleaner)),
            role_lock: RwLock::default(),
            state: Watched::new(State::new(journal)),
            log,
            indexer,
            is_open: AtomicBool::new(true),
            maintenance_fails: AtomicBool::new(false),
        })
    }

    /// Its topic and its number, as in `orders-0`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its number.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// Its log.
    pub fn log(&self) -> &Log {
        &self.log
    }

    /// Its key index.
    pub fn indexer(&self) -> &Arc<Indexer> {
        &self.indexer
    }

    /// Its folder.
    pub fn path(&self) -> &Path {
        self.log.folder().path()
    }

    /// The first offset that can be asked for.
    pub fn start_offset(&self) -> Offset {
        self.log.start_offset()
    }

    /// The offset after the last record that can be read.
    pub fn high_watermark(&self) -> Offset {
        self.log.high_watermark()
    }

    /// The offset below which every transaction is known to have ended, and no higher than that.
    pub fn stable_offset(&self) -> Offset {
        self.log.stable_offset()
    }

    /// One of those two.
    pub fn end_for(&self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::ReadUncommitted => self.high_watermark(),
            Isolation::ReadCommitted => self.stable_offset(),
        }
    }

    /// Whether it has no records.
    pub fn is_empty(&self) -> bool {
        self.log.segments().iter().all(|segment| segment.records == 0)
    }

    /// The last run in its history when it was opened.
    pub fn last_run_id_at_open(&self) -> u64 {
        self.last_run_id_at_open
    }

    /// What its cleaner had left to do then.
    pub fn backlog_at_open(&self) -> Backlog {
        self.backlog_at_open
    }

    /// Its segments, oldest first. The last is the active one.
    pub async fn segments(self: &Arc<Self>, retention: Option<Retention>) -> Vec<SegmentState> {
        let partition = self.clone();
        self.segment_states(blocking(move || partition.log.segments()).await, retention)
    }

    /// How each of its `segments` stands with `retention`.
    pub fn segment_states(&self, segments: Vec<Segment>, retention: Option<Retention>) -> Vec<SegmentState> {
        let now = self.log.clock().now();
        let mut size_left: Size = segments.iter().map(|segment| segment.size).sum();
        let state = |segment: Segment| {
            let limits = retention.filter(|_| segment.size > Size(0));
            let past_retention = limits.is_some_and(|limits| past_retention(limits, &segment, size_left, now));
            size_left = size_left - segment.size;
            SegmentState { segment, past_retention, fates: None }
        };
        segments.into_iter().map(state).collect()
    }

    /// The epoch of its role.
    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.state.lock().epoch
    }

    /// The epoch in which `offset` was written.
    pub fn epoch_at(&self, offset: Offset) -> LeaderEpoch {
        self.log.epoch_at(offset)
    }

    /// The latest epoch up to `epoch`, and the offset after its last. `None` if `epoch` is yet to come.
    pub async fn end_of_epoch(self: Arc<Self>, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let current = self.leader_epoch();
        if epoch > current {
            return None;
        }
        // A leader that has not written yet is not in the log's list.
        let written = self.log.leader_epoch();
        let (found, end) = blocking(move || self.log.end_of_epoch(epoch.min(written))).await?;
        Some((if epoch == current && current > written { current } else { found }, end))
    }

    /// Leads or follows as `assignment` says, and returns whether that is a new role. This may wait for a write in
    /// the old one.
    pub fn assume_role(&self, assignment: &Assignment<'_>) -> bool {
        let &Assignment { session, placement, .. } = assignment;
        // An earlier run of this broker may have led with records that this one does not have.
        let leader = placement.leading().filter(|&leader| leader != session.node || placement.leader == Some(session));
        let leader = leader.filter(|_| self.is_open() && placement.holders().contains(&session.node));
        let is_new = {
            let mut state = self.state.lock();
            state.revision = assignment.revision;
            state.epoch != placement.epoch || matches!(state.role, Role::Idle) != leader.is_none()
        };
        if is_new {
            self.change_role(leader, assignment);
        } else if let Some(term) = self.state.lock().term_mut() {
            let count = placement.in_sync.len();
            let before = term.placement.in_sync.len();
            if count < before || count > before && count == placement.holders().len() {
                let ids = Vec::from_iter(placement.in_sync.iter().map(|node| node.0));
                tracing::info!("in sync for {}: brokers {ids:?}", self.name);
            }
            term.observe(placement, assignment.revision, assignment.min_in_sync);
        }
        // One that is out of sync gets in only by a leader's word. The last in sync has nobody to ask.
        if !placement.in_sync.contains(&session.node) || placement.in_sync.len() == 1 {
            self.state.lock().is_confirmed = true;
        }
        if placement.holders() == [session.node] {
            self.log.accept_losses();
        }
        self.advance_high_watermark();
        self.state.notify();
        is_new
    }

    fn change_role(&self, leader: Option<NodeId>, assignment: &Assignment<'_>) {
        let &Assignment { session, placement, revision, catalog, min_in_sync } = assignment;
        let _no_writes = self.role_lock.write();
        let mut state = self.state.lock();
        state.epoch = placement.epoch;
        state.agreed = None;
        state.decision_failure = None;
        state.clocks = None;
        // A follower's log changes without its index being told.
        self.indexer.index.lose_track();
        state.role = match leader {
            None => Role::Idle,
            Some(leader) if leader != session.node => Role::Follower(leader),
            Some(leader) => {
                if state.journal.next.is_some() {
                    reach("elections with a decision pending");
                }
                let end = self.log.end_offset();
                let began_at =
                    if placement.is_frozen { placement.committed.unwrap_or_default().end.min(end) } else { end };
                let mut term = Term::new(leader, began_at, catalog, Instant::now());
                term.observe(placement, revision, min_in_sync);
                Role::Leader(Box::new(term))
            }
        };
        if placement.is_fixed {
            // No other replica can have cleaned it, so what its cleaner remembers still holds.
            state.cleaned_in = Some(placement.epoch);
        } else {
            self.indexer.index.set_dead_below(state.journal.trimmed_to);
        }
    }

    /// Keeps its role from changing, if it still has the one of `epoch`.
    pub(crate) fn lock_role(&self, epoch: LeaderEpoch) -> Option<RwLockReadGuard<'_, ()>> {
        let guard = self.role_lock.read();
        let state = self.state.lock();
        (state.epoch == epoch && !matches!(state.role, Role::Idle)).then_some(guard)
    }

    /// Whether it has all that `placement` says was committed, as a replica in sync must.
    pub fn has_what_was_committed(&self, placement: &Placement) -> bool {
        let Some(committed) = placement.committed else { return true };
        // Among several, a decision that was only proposed may since have been dropped.
        let is_alone = placement.is_frozen && placement.in_sync.len() == 1;
        let needed = if is_alone { committed.journal.latest() } else { committed.journal.done };
        committed.is_within(&self.log) && self.journal().position().latest() >= needed
    }

    /// Whether it could lead a partition that has been frozen since just that was `committed`.
    pub fn can_take_over(&self, committed: Option<Extent>) -> bool {
        let committed = committed.unwrap_or_default();
        let is_sound = self.log.sound_below().is_none() && self.failure().is_none();
        is_sound && committed.is_within(&self.log) && self.journal().position().latest() == committed.journal.latest()
    }

    /// The broker that it follows, if any.
    pub fn followed(&self) -> Option<NodeId> {
        if let Role::Follower(leader) = self.state.lock().role { Some(leader) } else { None }
    }

    /// Whether it leads, and no other replica ever could.
    pub fn leads_for_good(&self) -> bool {
        self.state.lock().term().is_some_and(|term| term.placement.is_fixed)
    }

    /// Whether clients may use it: it leads, and knows that all that was ever acknowledged is committed.
    pub fn serves(&self) -> bool {
        self.serving_epoch().is_some()
    }

    /// Fails unless they may.
    pub fn check_serves(&self) -> Result<()> {
        if self.serves() { Ok(()) } else { Err(self.not_leader()) }
    }

    /// Whether it leads, and this commit of the `catalog` has all that its predecessor may have gone by.
    pub fn has_catalog_of_election(&self, catalog: Revision) -> bool {
        self.state.lock().term().is_some_and(|term| term.catalog <= catalog)
    }

    /// The epoch in which it serves.
    pub fn serving_epoch(&self) -> Option<LeaderEpoch> {
        self.serving_epoch_in(&self.state.lock())
    }

    fn serving_epoch_in(&self, state: &State) -> Option<LeaderEpoch> {
        state.confirmed_term().filter(|term| self.high_watermark() >= term.began_at).map(|_| state.epoch)
    }

    /// Waits until [`Partition::serving_epoch`] is no longer `epoch`.
    pub async fn await_other_epoch(&self, epoch: Option<LeaderEpoch>) {
        self.state.wait_until(|state| self.serving_epoch_in(state) != epoch).await;
    }

    pub(crate) fn not_leader(&self) -> Error {
        PartitionError::NotLeader { partition: self.name.clone() }.into()
    }

    /// Appends `batches` as the leader. They cannot be read until [`Partition::commit`]. They may open a transaction
    /// that the partition is `enrolled` in. This blocks on the disk.
    pub fn append(&self, batches: &mut [u8], enrolled: Option<TransactionNumber>) -> Result<Appended> {
        let _role = self.role_lock.read();
        self.append_in_role(Room::Free, |log, epoch| log.append_enrolled(batches, enrolled, epoch))
    }

    /// The same, but only while it leads in `epoch`.
    pub fn append_in(&self, epoch: LeaderEpoch, batches: &mut [u8]) -> Result<Appended> {
        let _role = self.lock_role(epoch).ok_or_else(|| self.not_leader())?;
        let is_own = Batch::frame(batches).is_ok_and(|batch| batch.is_brokers_own());
        self.append_in_role(if is_own { Room::Reserve } else { Room::Free }, |log, epoch| log.append(batches, epoch))
    }

    /// Appends the broker's own batches, if `make` gives any. Nothing else is appended while it runs.
    pub fn append_own(&self, make: impl FnOnce() -> Result<Vec<u8>>) -> Result<Option<Appended>> {
        let _no_writes = self.role_lock.write();
        self.check_serves()?;
        let mut batches = make()?;
        let has_any = !batches.is_empty();
        has_any.then(|| self.append_in_role(Room::Reserve, |log, epoch| log.append(&mut batches, epoch))).transpose()
    }

    /// Appends a transaction's marker, unless the log has had it.
    pub fn end_transaction(&self, marker: &TransactionMarker) -> Result<Appended> {
        let _role = self.role_lock.read();
        self.append_in_role(Room::Reserve, |log, epoch| log.end_transaction(marker, epoch))
    }

    /// Aborts a transaction that its coordinator does not know.
    pub fn abort_orphan(&self, orphan: OpenTransaction) -> Result<Appended> {
        let _role = self.role_lock.read();
        self.append_in_role(Room::Reserve, |log, epoch| log.abort_orphan(orphan, epoch))
    }

    fn append_in_role(
        &self,
        room: Room,
        append: impl FnOnce(&Log, LeaderEpoch) -> weir_log::Result<Appended>,
    ) -> Result<Appended> {
        let state = self.state.lock();
        let term = state.confirmed_term().ok_or_else(|| self.not_leader())?;
        self.check_enough_replicas(term, false)?;
        // A record that they cannot take would put them out of sync, and then nothing could be cleaned.
        if room == Room::Free && term.are_followers_full() {
            return Err(PartitionError::FollowersAreFull { partition: self.name.clone() }.into());
        }
        let has_followers = term.has_followers();
        let epoch = state.epoch;
        drop(state);
        let appended = append(&self.log, epoch)?;
        if has_followers {
            // They sync while the leader does.
            self.state.notify();
        }
        Ok(appended)
    }

    fn check_enough_replicas(&self, term: &Term, is_appended: bool) -> Result<()> {
        let Some((in_sync, needed)) = term.shortfall() else { return Ok(()) };
        Err(PartitionError::TooFewReplicas { partition: self.name.clone(), in_sync, needed, is_appended }.into())
    }

    /// Does this replica's part of a commit ahead of it, for a caller that is on a disk thread anyway. It syncs the
    /// records below `end`, if `flush.messages` says to.
    pub fn flush(&self, end: Offset) -> Result<()> {
        self.log.flush(end)?;
        self.advance_high_watermark();
        Ok(())
    }

    /// Waits until what was `appended` is on every replica in sync, be it under the next leader. Those who wait
    /// together share a sync.
    pub async fn commit(self: &Arc<Self>, appended: &Appended, limit: Duration) -> Result<()> {
        let end = appended.offsets.end;
        if self.high_watermark().max(self.log.synced_offset()) < end {
            let partition = self.clone();
            blocking(move || partition.flush(end)).await?;
        }
        // A sync by a roll or by the cleaner raises no watermark.
        self.advance_high_watermark();

        let outcome = self.state.wait_for(|state| {
            // Read before the count of truncations, so that it is known to be about these very records.
            let is_committed = self.high_watermark() >= end;
            if self.log.truncations() != appended.truncations {
                return Some(Err(PartitionError::DeposedBeforeCommit { partition: self.name.clone() }.into()));
            }
            if is_committed {
                return Some(Ok(()));
            }
            self.check_enough_replicas(state.term()?, true).err().map(Err)
        });
        let timed_out = |_| PartitionError::CommitTimedOut { partition: self.name.clone() };
        timeout(limit, outcome).await.map_err(timed_out)?
    }

    /// As the leader, raises the high watermark as far as its own flushes and its followers allow.
    pub(crate) fn advance_high_watermark(&self) {
        let has_risen = self.state.lock().term().is_some_and(|term| self.log.raise_high_watermark(term.committed_to()));
        if has_risen {
            self.state.notify();
        }
    }

    /// Committed batches among `offsets`: up to `max` bytes of them, and at least one that has records. `None` if
    /// no such record is left. This blocks on the disk.
    pub fn read(&self, offsets: Range<Offset>, max: Size) -> Result<Option<FileRange>> {
        let offset = offsets.start;
        if self.state.lock().is_behind_predecessor_at(offset) {
            return Err(self.not_leader());
        }
        let committed = self.high_watermark();
        let batches = match self.log.read_records(offset, offsets.end, max) {
            // The reader may have come from a leader that had heard of a later commit.
            Err(weir_log::Error::OutOfRange { .. }) if (committed..=self.log.end_offset()).contains(&offset) => {
                Ok(None)
            }
            other => other,
        };
        self.log.folder().check_reads()?;
        // Asked after the read: a follower that is catching up on decisions may have a record without its tombstone.
        self.check_serves()?;
        Ok(batches?)
    }

    /// Whether it has yet to apply a decision that its predecessor may have applied.
    pub fn is_behind_predecessor(&self) -> bool {
        self.state.lock().is_behind_predecessor_at(Offset(0))
    }

    /// Waits until a new leader has applied the decision that it inherited, if that keeps `offset` from being read.
    pub async fn await_readable(&self, offset: Offset) {
        let is_over = |state: &State| !self.is_open() || state.term().is_none();
        self.state.wait_until(|state| is_over(state) || !state.is_behind_predecessor_at(offset)).await;
    }

    /// Waits until it has grown past `offset`. Returns false if it is being closed, or no longer leads.
    pub async fn wait_beyond(&self, offset: Offset, isolation: Isolation) -> bool {
        let find = |state: &mut State| {
            let is_served = self.is_open() && self.serving_epoch_in(state).is_some();
            (!is_served || self.end_for(isolation) > offset).then_some(is_served)
        };
        self.state.wait_for(find).await
    }

    /// Waits for the partition's cleaner. Only its holder may rewrite the log.
    pub async fn lock_cleaner(&self) -> OwnedMutexGuard<Cleaner> {
        self.cleaner.clone().lock_owned().await
    }

    /// Whether that would have to wait.
    pub fn is_being_cleaned(&self) -> bool {
        self.cleaner.try_lock().is_err()
    }

    pub(crate) fn try_lock_cleaner(&self) -> Option<OwnedMutexGuard<Cleaner>> {
        self.cleaner.clone().try_lock_owned().ok()
    }

    /// Does `work` on a disk thread, while no pass runs.
    pub async fn with_cleaner<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let cleaner = self.lock_cleaner().await;
        let partition = self.clone();
        blocking(move || {
            let _cleaner = cleaner;
            work(&partition)
        })
        .await
    }

    pub(crate) fn journal(&self) -> Arc<Journal> {
        self.state.lock().journal.clone()
    }

    /// For the holder of the cleaner.
    pub(crate) fn write_journal(&self, journal: Journal) -> weir_log::Result<()> {
        journal.write(self.log.folder())?;
        self.indexer.index.set_pending_decision(journal.next.as_ref().map(|next| next.decision.end));
        self.state.update(|state| state.journal = Arc::new(journal));
        Ok(())
    }

    /// Applies the journal's next decision, if that is `id`. For the holder of the cleaner, once it is agreed.
    pub(crate) fn apply_decision(&self, id: DecisionId) -> weir_log::Result<()> {
        let journal = self.journal();
        let Some(next) = journal.next.as_ref().filter(|next| next.id == id) else { return Ok(()) };
        let outcome = next.decision.carry_out(&self.log);
        self.indexer.index.lose_track();
        outcome?;
        if self.first_decision == Some(id) {
            // This may be a copy from before an erasure, which the other replicas have long reported complete.
            self.unlink_removed()?;
        }
        // What it has removed may be what a tombstone was hiding, whose clock would have to start over.
        self.write_journal(Journal { has_clocks: false, ..journal.concluded() })
    }

    /// Whether it has stored a decision that it has yet to apply.
    pub fn has_pending_decision(&self) -> bool {
        self.state.lock().journal.next.is_some()
    }

    /// Why this leader cannot apply a decision that it has inherited, if so.
    pub fn decision_failure(&self) -> Option<String> {
        let state = self.state.lock();
        state.decision_failure.clone().filter(|_| state.journal.next.is_some())
    }

    /// Does what is due by the clock. A failure is logged once, however often it recurs. This blocks on the disk.
    pub fn maintain(&self) {
        let leads = self.state.lock().term().is_some();
        self.indexer.index.maintain();
        let was_full = self.log.is_full();
        let was_set_aside = self.log.set_aside_digest();
        let result = if leads { self.log.maintain() } else { self.log.maintain_copy() };
        // The other replicas have to hear of each of these.
        if self.log.is_full() != was_full
            || self.log.set_aside_digest() != was_set_aside
            || self.log.sound_below().is_some()
        {
            self.state.notify();
        }
        let was_failing = self.maintenance_fails.swap(result.is_err(), Ordering::Relaxed);
        if let (Err(error), false) = (result, was_failing) {
            tracing::error!("{error}");
        }
        if self.log.synced_offset() > self.high_watermark() {
            self.advance_high_watermark();
        }
    }

    /// Why it has to be closed and opened again before it is of use, if so.
    pub fn failure(&self) -> Option<String> {
        let failed_read = self.log.folder().check_reads().err().map(|error| error.to_string());
        failed_read.or_else(|| self.log.stopped().filter(|_| self.is_open()).map(String::from))
    }

    /// False once the topic is deleted, the replica has moved, or the broker is stopping.
    pub fn is_open(&self) -> bool {
        self.is_open.load(Ordering::SeqCst)
    }

    /// Ends every wait for records, now and from now on.
    pub fn end_waits(&self) {
        self.is_open.store(false, Ordering::SeqCst);
        self.state.notify();
    }

    /// Stops all writing, and syncs the log. It waits for a pass, which has its drafts to remove even if it is revoked.
    pub async fn close(self: &Arc<Self>) -> Result<()> {
        self.end_waits();
        Ok(self.with_cleaner(|partition| partition.log.close()).await?)
    }
}
