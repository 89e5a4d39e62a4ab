//! A leader's part in replication: it answers its followers, and works out who is in sync.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};
use weir_base::simulation::reach;
use weir_base::{Error, NodeId, Result, blocking};
use weir_cleaner::{Ranges, StoredClocks};
use weir_log::{LeaderEpoch, Offset, Size};

use crate::check::check_from;
use crate::journal::{DecisionId, Journal};
use crate::messages::{FetchOutcome, LeaderState};
use crate::state::{MoveCheck, State};
use crate::term::Term;
use crate::{
    CheckRequest, ClocksRequest, ClocksResponse, CompareRequest, CompareResponse, DiskEpoch, Extent, FetchRequest,
    FetchResponse, Membership, Partition, PartitionError, Placement, SetAsideRequest, SetAsideResponse,
};

/// A high watermark waits this long for records to go with, before a follower is told of it by itself.
const LINGER: Duration = Duration::from_millis(50);

/// How long a follower that has heard of an election first waits for its leader to hear too.
const HEAD_START: Duration = Duration::from_secs(1);

/// How much of a file that is set aside one answer brings.
const PIECE: Size = Size::mib(4);

/// A replica in its dealings with its followers. Each method allows for its not leading.
pub struct Leader<'a> {
    partition: &'a Arc<Partition>,
}

impl<'a> Leader<'a> {
    /// The replica as a leader.
    pub fn of(partition: &'a Arc<Partition>) -> Self {
        Self { partition }
    }

    /// Whether it leads, and [`Leader::review`] may have something to say. This is cheap.
    pub fn needs_review(&self, members: &dyn Membership, max_lag: Duration) -> bool {
        let mut state = self.partition.state.lock();
        let own = state.leader_position(self.partition.log());
        let is_troubled = state.journal.next.is_some() || !state.is_confirmed || self.partition.log().is_full();
        state.term_mut().is_some_and(|term| !term.is_settled(members, own, Instant::now(), max_lag) || is_troubled)
    }

    /// Brings the in-sync set of `placement` up to date, or has this replica give way to one that can serve. Returns
    /// true if the set has to be stored even where it is unchanged, since an earlier attempt is in doubt.
    pub fn review(&self, placement: &mut Placement, members: &dyn Membership, max_lag: Duration) -> bool {
        let log = self.partition.log();
        let now = Instant::now();
        let mut state = self.partition.state.lock();
        let own = state.leader_position(log);
        let is_confirmed = state.is_confirmed;
        let failed_decision = state.failed_decision();
        let Some(term) = state.term_mut() else { return false };
        if !is_confirmed {
            let successor = term.successor_of_unconfirmed(members, now, max_lag);
            self.give_way(placement, successor, "may be an earlier copy");
            return false;
        }
        let wanted = term.review(members, own, now, max_lag);
        let silent = term.silent_majority(members, wanted.as_ref().unwrap_or(&placement.in_sync), now, max_lag);
        let mut is_forced = false;
        if let Some(&successor) = silent.iter().find(|node| !placement.demoted.contains(node)) {
            self.give_way(placement, Some(successor), "is not reached by its followers");
            // A lone successor may be the one at fault, and the partition must outlive it.
            if let Some(leader) = placement.leading().filter(|_| silent.len() > 1) {
                placement.step_out(leader);
            }
        } else if let Some(wanted) = wanted {
            is_forced = true;
            placement.in_sync = wanted;
            term.note_committed(placement, own.high_watermark, |end| Extent::of(log, end, own.journal));
        } else if let Some(successor) = failed_decision.and_then(|id| term.successor_with(members, id)) {
            self.give_way(placement, Some(successor), "cannot be cleaned");
        } else if log.is_full() {
            self.give_way(placement, term.successor_of_full(members, own.high_watermark), "has a full disk");
        }
        drop(state);
        // A follower that is no longer awaited may be what a commit or a decision was waiting for.
        self.partition.advance_high_watermark();
        self.partition.state.notify();
        is_forced
    }

    fn give_way(&self, placement: &mut Placement, successor: Option<NodeId>, why: &str) {
        let Some((leader, successor)) = placement.leading().zip(successor) else { return };
        if !placement.demoted.contains(&leader) {
            tracing::warn!("{} {why} here, and gives way to broker {successor}", self.partition.name());
            reach("leaders that give way");
        }
        placement.demote(leader, successor);
    }

    /// Whether a follower is in sync, and has said that it has room and no trouble.
    pub fn could_be_led_by(&self, node: NodeId) -> bool {
        let high_watermark = self.partition.high_watermark();
        self.partition.state.lock().confirmed_term().is_some_and(|term| term.could_lead(node, high_watermark))
    }

    /// Whether this replica and these `followers` have read all their checksums for the move that is under way.
    pub fn are_checked(&self, mut followers: impl Iterator<Item = NodeId>) -> bool {
        let state = self.partition.state.lock();
        state.move_check == MoveCheck::Passed
            && state.term().is_some_and(|term| followers.all(|it| term.is_checked(it)))
    }

    /// The followers in sync that have shown, since they last started, that they have a sound log.
    pub fn sound_followers(&self, members: &dyn Membership) -> Option<BTreeSet<NodeId>> {
        self.partition.state.lock().confirmed_term().map(|term| term.sound_followers(members))
    }

    /// The last decision, and the replicas that have not said that they have applied it.
    pub fn replicas_behind(&self) -> Option<(DecisionId, Vec<NodeId>)> {
        replicas_behind(&self.partition.state.lock())
    }

    /// Waits until there are none, or it does not lead.
    pub async fn await_replicas(&self) {
        self.partition.state.wait_until(|state| replicas_behind(state).is_none_or(|(_, all)| all.is_empty())).await;
    }

    /// Waits until no replica that could be elected has a decision from before now that it has yet to apply.
    pub async fn await_earlier_decisions(&self) -> Result<()> {
        let earlier = self.partition.journal().position().next;
        let find = |state: &mut State| {
            let own = state.journal.position();
            let Some(term) = state.term() else { return Some(Err(self.partition.not_leader())) };
            let is_past = earlier.is_none() || own.next != earlier;
            (is_past && term.all_awaited(|it| it.journal.has_only_what_is_in(own))).then_some(Ok(()))
        };
        self.partition.state.wait_for(find).await
    }

    /// Answers a follower, once there is something to tell it or its wait is over. `registered` gives the disks that
    /// its broker is known to run on, and `ask_for_review` is called if the placement should change.
    pub async fn serve_fetch(
        &self,
        mut fetch: FetchRequest,
        registered: impl Fn() -> DiskEpoch,
        ask_for_review: impl FnOnce(),
    ) -> Result<FetchResponse> {
        let partition = self.partition;
        let deadline = Instant::now() + fetch.wait;
        let has_heard = |state: &State| state.epoch > fetch.epoch || leads(state, &fetch);
        let _ = timeout(HEAD_START, partition.state.wait_until(has_heard)).await;

        if !self.is_confirmed_by(&fetch, registered()) {
            ask_for_review();
            return Err(partition.not_leader());
        }
        if let Some(outcome) = self.correction_for(&fetch).await? {
            // It may be unable to make the correction, and has to be known as failed before it is copied again.
            if fetch.position.has_failed {
                fetch.position.end = Offset(0);
                self.note_position(&fetch, registered())?.then(ask_for_review);
            }
            partition.state.lock().term_in(fetch.epoch).ok_or_else(|| partition.not_leader())?;
            return Ok(FetchResponse { outcome, batches: Vec::new() });
        }
        if self.note_position(&fetch, registered())? {
            ask_for_review();
        }
        self.await_change(&fetch, deadline).await;

        let from = fetch.position.end;
        let mut excerpt = None;
        if partition.log().end_offset() > from {
            let partition = partition.clone();
            excerpt = blocking(move || partition.log().excerpt(from, fetch.size)).await?;
        }
        let state = partition.state.lock();
        // Asked after the read, so that the batches are from this term.
        if state.term_in(fetch.epoch).is_none() || !partition.is_open() {
            return Err(partition.not_leader());
        }
        let leader = self.leader_state(&state);
        let journal = has_offer_for(&fetch, &state).then(|| state.journal.clone());
        drop(state);
        let (layout, batches) = excerpt.unzip();
        let offer = journal.and_then(|journal| journal.next.clone()).map(Box::new);
        Ok(FetchResponse {
            outcome: FetchOutcome::Next { leader, layout, offer },
            batches: batches.unwrap_or_default(),
        })
    }

    /// Whether its log is confirmed, which it is once a follower in sync turns out to have no more. Of two replicas in
    /// sync, at most one has been put back to an earlier copy.
    fn is_confirmed_by(&self, fetch: &FetchRequest, registered: DiskEpoch) -> bool {
        let log = self.partition.log();
        let follower = fetch.follower().node;
        let mut state = self.partition.state.lock();
        if state.is_confirmed {
            return true;
        }
        let own = Extent::of(log, log.end_offset(), state.journal.position());
        let is_its_leader = leads(&state, fetch) && fetch.disk_epoch >= registered;
        let is_witness = |term: &&mut Term| is_its_leader && term.placement.in_sync.contains(&follower);
        let Some(term) = state.term_mut().filter(is_witness) else { return false };
        if fetch.extent().outdoes(&own) {
            term.outdone_by = Some(follower);
            return false;
        }
        state.is_confirmed = true;
        true
    }

    /// What a follower has to undo, skip or learn before it can go on from its end.
    async fn correction_for(&self, fetch: &FetchRequest) -> Result<Option<FetchOutcome>> {
        let log = self.partition.log();
        let from = fetch.position.end;
        let log_end = log.end_offset();
        // A log that was started afresh at an offset knows no epochs, so it cannot dispute what came before that.
        let knows_no_epochs = log.start_offset() == log_end && log.leader_epoch() == LeaderEpoch(0);
        let shared = match fetch.last_epoch {
            Some(last) if knows_no_epochs => Some((last, log_end)),
            last => last.and_then(|last| log.end_of_epoch(last.min(log.leader_epoch()))),
        };
        match shared {
            Some((epoch, end)) if Some(epoch) < fetch.last_epoch || end < from => {
                Ok(Some(FetchOutcome::Diverged { epoch, end }))
            }
            None if from > log_end => Ok(Some(FetchOutcome::Diverged { epoch: LeaderEpoch(-1), end: log_end })),
            _ if from >= log.start_offset() => Ok(self.epochs_unknown_to(fetch)),
            _ => {
                let partition = self.partition.clone();
                let first = blocking(move || partition.log().first_copyable()).await?;
                Ok(if from < first { Some(FetchOutcome::StartAt(first)) } else { self.epochs_unknown_to(fetch) })
            }
        }
    }

    /// An undo may put records below a follower's start, and without their epochs no log could be compared with its own.
    fn epochs_unknown_to(&self, fetch: &FetchRequest) -> Option<FetchOutcome> {
        let epochs = self.partition.log().epochs_before(fetch.epochs_known_from);
        (!epochs.is_empty()).then_some(FetchOutcome::EarlierEpochs(epochs))
    }

    /// Returns true if the follower should join the in-sync set, or leave it.
    fn note_position(&self, fetch: &FetchRequest, registered: DiskEpoch) -> Result<bool> {
        let follower = fetch.follower().node;
        let mut state = self.partition.state.lock();
        let own = state.leader_position(self.partition.log());
        let is_its_leader = leads(&state, fetch);
        let term = state.term_mut().filter(|_| is_its_leader).ok_or_else(|| self.partition.not_leader())?;
        // A broker that has been replaced may not know it yet, and must not answer for its successor.
        if fetch.disk_epoch < registered.max(term.placement.disk_epoch_of(follower)) {
            return Err(PartitionError::ReplacedFollower { follower }.into());
        }
        let has_to_leave = fetch.position.has_failed && term.placement.in_sync.contains(&follower);
        let has_caught_up = term.hear(fetch.position, fetch.idle_wait, own, Instant::now());
        drop(state);
        self.partition.advance_high_watermark();
        self.partition.state.notify();
        Ok(has_caught_up || has_to_leave)
    }

    async fn await_change(&self, fetch: &FetchRequest, deadline: Instant) {
        let partition = self.partition;
        let is_urgent = |state: &State| {
            state.term_in(fetch.epoch).is_none()
                || !partition.is_open()
                || partition.log().end_offset() > fetch.position.end
                || fetch.known.is_none_or(|known| known.decisions != state.decisions())
                || has_offer_for(fetch, state)
        };
        let has_changed = |state: &State| is_urgent(state) || Some(self.leader_state(state)) != fetch.known;
        if timeout_at(deadline, partition.state.wait_until(has_changed)).await.is_ok() {
            let _ = timeout_at(deadline.min(Instant::now() + LINGER), partition.state.wait_until(is_urgent)).await;
            return;
        }
        // A follower that is out of sync has to be heard from often, or it would not get back in.
        let is_out =
            |state: &State| state.term().is_none_or(|it| !it.placement.in_sync.contains(&fetch.follower().node));
        let is_over = |state: &State| has_changed(state) || is_out(state);
        let _ = timeout_at(deadline + fetch.idle_wait, partition.state.wait_until(is_over)).await;
    }

    fn leader_state(&self, state: &State) -> LeaderState {
        let high_watermark = self.partition.high_watermark();
        let is_known = state.term().is_some_and(|term| high_watermark >= term.began_at);
        LeaderState {
            decisions: state.decisions(),
            high_watermark: is_known.then_some(high_watermark),
            clocks: state.clocks,
            set_aside: self.partition.log().set_aside_digest(),
        }
    }

    /// Tells a follower which offsets decisions have removed here. This blocks on the disk.
    pub fn serve_compare(&self, CompareRequest { as_of, offsets }: CompareRequest) -> Result<CompareResponse> {
        self.check_is_at(as_of, offsets.end)?;
        let log = self.partition.log();
        let lost = log.losses();
        // A successor can say what decisions have removed there, and this one is about to give way to it.
        let has_successor = self.partition.state.lock().term().is_some_and(|term| term.placement.in_sync.len() > 1);
        if has_successor && !lost.is_empty() {
            return Err(self.being_cleaned());
        }
        let log_start = lost.iter().map(|lost| lost.start).fold(log.start_offset(), Ord::min);
        let segment_ends = log.segments().into_iter().map(|segment| segment.next_offset);
        let compared_to = segment_ends.filter(|&end| end > offsets.start).fold(offsets.end, Ord::min);
        let missing = Ranges::missing_from(log, offsets.start..compared_to)?.without(&lost);
        let producers = if compared_to == offsets.end { log.export_producers() } else { Vec::new() };
        let trimmed_to = self.partition.journal().trimmed_to;
        self.check_is_at(as_of, offsets.end)?;
        Ok(CompareResponse { log_start, compared_to, missing, lost, trimmed_to, producers })
    }

    /// Gives a follower the tombstone clocks. This blocks on the disk.
    pub fn serve_clocks(&self, ClocksRequest { as_of, known }: ClocksRequest) -> Result<ClocksResponse> {
        self.check_is_at(as_of, Offset(0))?;
        let is_offered = self.partition.state.lock().clocks.is_some();
        let stored =
            StoredClocks::read(self.partition.log())?.filter(|_| is_offered).ok_or_else(|| self.being_cleaned())?;
        let clocks = if Some(stored.checksum()) == known { Vec::new() } else { stored.bytes().to_vec() };
        self.check_is_at(as_of, Offset(0))?;
        Ok(ClocksResponse { clocks })
    }

    /// Gives a follower what is kept for an undo. This blocks on the disk.
    pub fn serve_set_aside(&self, SetAsideRequest { as_of, piece }: SetAsideRequest) -> Result<SetAsideResponse> {
        self.check_is_at(as_of, Offset(0))?;
        let log = self.partition.log();
        let list = log.set_aside();
        let response = match piece {
            None => SetAsideResponse { list: list.map(Arc::unwrap_or_clone), bytes: Vec::new() },
            Some((segment, _)) if list.is_none_or(|list| !list.segments.contains(&segment)) => {
                return Err(self.being_cleaned());
            }
            Some((segment, position)) => {
                let file = log.map_set_aside(&segment)?;
                let rest = file.bytes().get(position.as_usize()..).unwrap_or_default();
                SetAsideResponse { list: None, bytes: rest[..rest.len().min(PIECE.as_usize())].to_vec() }
            }
        };
        self.check_is_at(as_of, Offset(0))?;
        Ok(response)
    }

    /// Fails unless it serves the records below `end`, and has no later decision than `as_of`.
    fn check_is_at(&self, as_of: DecisionId, end: Offset) -> Result<()> {
        let partition = self.partition;
        partition.log().folder().check_reads()?;
        let is_idle = partition.serves() && partition.journal().position() == Journal::at(as_of).position();
        if is_idle && end <= partition.high_watermark() { Ok(()) } else { Err(self.being_cleaned()) }
    }

    fn being_cleaned(&self) -> Error {
        PartitionError::BeingCleaned { partition: self.partition.name().into() }.into()
    }

    /// Lets a follower give up its copy from an offset on, if this one is sound and nothing counts on that one.
    pub async fn serve_check(&self, CheckRequest { epoch, follower, from }: CheckRequest) -> Result<()> {
        let check_is_out = || {
            let state = self.partition.state.lock();
            let term =
                state.term_in(epoch).filter(|_| state.is_confirmed).ok_or_else(|| self.partition.not_leader())?;
            if term.keeps_out(follower, state.decisions()) {
                Ok(())
            } else {
                Err(Error::from(PartitionError::StillInSync))
            }
        };
        check_is_out()?;
        check_from(self.partition, from).await?;
        check_is_out()
    }
}

/// Whether it leads in the fetch's epoch, and knows the follower for a replica.
fn leads(state: &State, fetch: &FetchRequest) -> bool {
    state.term_in(fetch.epoch).is_some_and(|term| term.placement.holders().contains(&fetch.follower().node))
}

fn replicas_behind(state: &State) -> Option<(DecisionId, Vec<NodeId>)> {
    let done = state.journal.done;
    Some((done, state.term()?.behind(Journal::at(done).position())))
}

/// Whether the journal has a proposal that the follower is ready for. A follower must have had the records
/// before they were cleaned, or it might not know their producers.
fn has_offer_for(FetchRequest { position, offered, .. }: &FetchRequest, state: &State) -> bool {
    let Some(next) = state.journal.next.as_ref().filter(|_| state.decisions().next.is_some()) else { return false };
    let is_ready = position.journal.done == state.journal.done && position.end >= next.decision.end;
    is_ready && !position.journal.has(next.id) && *offered != Some(next.id)
}
