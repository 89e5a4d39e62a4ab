//! What a leader knows of its followers, and what follows from that. It touches neither disk nor network.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;
use weir_base::{NodeId, Revision};
use weir_log::Offset;

use crate::journal::{DecisionId, JournalPosition};
use crate::messages::FollowerPosition;
use crate::{Extent, Membership, Placement, Session};

/// One broker's time as a partition's leader.
pub struct Term {
    node: NodeId,
    /// Earlier leaders may have acknowledged all below this offset.
    pub began_at: Offset,
    began: Instant,
    /// The catalog as of the election, which it has to go by before it removes anything.
    pub catalog: Revision,
    pub placement: Placement,
    revision: Option<Revision>,
    /// When the partition last gained or lost a replica in this term.
    holders_changed_at: Revision,
    /// `min.insync.replicas`
    quorum: usize,
    followers: BTreeMap<NodeId, Follower>,
    /// Those that etcd has been asked to add to this revision of the in-sync set, and so may be in it.
    asked: BTreeSet<NodeId>,
    /// The offset at which etcd has been asked to freeze this revision, and so may have.
    asked_to_freeze_at: Option<Offset>,
    /// A replica in sync that may have more than this one, whose own log is not confirmed.
    pub outdone_by: Option<NodeId>,
}

struct Follower {
    position: FollowerPosition,
    heard_at: Instant,
    /// Where the leader's log ended then.
    leader_end: Offset,
    /// When the leader last had no record that this one has not by now.
    level_at: Option<Instant>,
    /// When it last had all of the leader's records and decisions.
    fit_at: Option<Instant>,
    /// Until then its fetch may be waiting at the leader, so that silence does not count against it.
    quiet_until: Instant,
    /// It is not in sync yet. Commits wait for it all the same, or under load it would never get there.
    is_awaited: bool,
}

impl Follower {
    fn has_all_of(&self, leader: LeaderPosition) -> bool {
        let FollowerPosition { end, journal, has_failed, .. } = self.position;
        end >= leader.end && journal == leader.journal && !has_failed
    }
}

/// How far the leader itself has come.
#[derive(Clone, Copy)]
pub struct LeaderPosition {
    pub end: Offset,
    pub high_watermark: Offset,
    /// Its `done` is the last decision that is agreed.
    pub journal: JournalPosition,
}

impl Term {
    pub fn new(node: NodeId, began_at: Offset, catalog: Revision, now: Instant) -> Self {
        Self {
            node,
            began_at,
            began: now,
            catalog,
            placement: Placement::default(),
            revision: None,
            holders_changed_at: Revision(0),
            quorum: 0,
            followers: BTreeMap::new(),
            asked: BTreeSet::new(),
            asked_to_freeze_at: None,
            outdone_by: None,
        }
    }

    pub fn observe(&mut self, placement: &Placement, revision: Revision, min_in_sync: usize) {
        if Some(revision) > self.revision {
            let holders = placement.holders();
            if self.revision.is_some() && holders != self.placement.holders() {
                self.holders_changed_at = revision;
            }
            self.followers.retain(|node, _| holders.contains(node));
            self.placement = placement.clone();
            self.revision = Some(revision);
            self.asked.clear();
            self.asked_to_freeze_at = None;
        }
        self.quorum = min_in_sync.min(placement.replicas.len());
    }

    /// Notes where a follower stands, which may say no more for an `idle_wait` if nothing changes. Returns true if it
    /// is not in sync, and could be.
    pub fn hear(&mut self, position: FollowerPosition, idle_wait: Duration, own: LeaderPosition, now: Instant) -> bool {
        let node = position.session.node;
        let last = self.followers.get(&node).filter(|last| last.position.session == position.session);
        if last.is_some_and(|last| last.position.sequence > position.sequence) {
            return false;
        }
        let is_out = !self.placement.in_sync.contains(&node);
        // It may be a late fetch of a replica that has been removed, and made again empty.
        if is_out && last.is_none() && position.revision < self.holders_changed_at {
            return false;
        }
        let was_level = last.filter(|last| position.end >= last.leader_end).map(|last| last.heard_at);
        let level_at = if position.end >= own.end { Some(now) } else { was_level };
        let fit_at = level_at.filter(|_| !position.has_failed && position.journal.keeps_up_with(own.journal));
        let follower = Follower {
            position,
            heard_at: now,
            leader_end: own.end,
            quiet_until: now + idle_wait,
            level_at: level_at.or(last.and_then(|last| last.level_at)),
            fit_at: fit_at.or(last.and_then(|last| last.fit_at)),
            is_awaited: last.is_some_and(|last| last.is_awaited),
        };
        self.followers.insert(node, follower);
        is_out && fit_at.is_some()
    }

    pub fn has_followers(&self) -> bool {
        !self.followers.is_empty()
    }

    /// The followers that could be elected, or are about to be fit for that. `None` for one not yet heard from.
    fn awaited(&self) -> impl Iterator<Item = Option<&FollowerPosition>> {
        let joining = self.followers.iter().filter(|(_, follower)| follower.is_awaited).map(|(node, _)| node);
        let all = self.placement.in_sync.iter().chain(&self.asked).chain(joining).filter(|&&node| node != self.node);
        all.map(|node| self.followers.get(node).map(|follower| &follower.position))
    }

    pub fn all_awaited(&self, holds: impl Fn(&FollowerPosition) -> bool) -> bool {
        self.awaited().all(|position| position.is_some_and(&holds))
    }

    /// How far records are committed, as far as the followers go.
    pub fn committed_to(&self) -> Offset {
        let ends = self.awaited().map(|position| position.map_or(Offset(0), |position| position.end));
        let limits = [self.shortfall().map(|_| self.began_at), self.frozen_at(), self.asked_to_freeze_at];
        ends.chain(limits.into_iter().flatten()).min().unwrap_or(Offset(i64::MAX))
    }

    fn frozen_at(&self) -> Option<Offset> {
        self.placement.is_frozen.then(|| self.placement.committed.unwrap_or_default().end)
    }

    /// Whether a replica that is out of sync could be taken to have everything.
    pub fn may_be_frozen(&self) -> bool {
        self.placement.is_frozen || self.asked_to_freeze_at.is_some()
    }

    /// Whether etcd would tell such a replica that it needs this decision.
    pub fn is_on_record(&self, id: DecisionId) -> bool {
        let committed = self.placement.committed.unwrap_or_default();
        self.asked_to_freeze_at.is_none() && (!self.placement.is_frozen || committed.journal.has(id))
    }

    /// Whether the placement says wrongly whether it is frozen, or at what.
    fn is_frozen_wrongly(&self, own: LeaderPosition) -> bool {
        let committed = self.placement.committed.unwrap_or_default();
        let is_current = committed.end == self.began_at.max(own.high_watermark)
            && committed.journal.latest() == own.journal.latest();
        self.asked_to_freeze_at.is_some()
            || self.placement.is_frozen != self.shortfall().is_some()
            || self.placement.is_frozen && !is_current
    }

    /// Gives `placement`, whose in-sync set is about to be stored, what has been committed up to now. `extent_at` is
    /// that of the leader's log up to an offset.
    pub fn note_committed(
        &mut self,
        placement: &mut Placement,
        high_watermark: Offset,
        extent_at: impl Fn(Offset) -> Extent,
    ) {
        placement.is_frozen = placement.in_sync.len() < self.quorum;
        let mut end = high_watermark;
        if placement.is_frozen {
            end = end.max(self.began_at);
            self.asked_to_freeze_at = Some(self.asked_to_freeze_at.map_or(end, |earlier| earlier.min(end)));
        } else if let Some(earlier) = placement.committed {
            // A new leader may not have heard yet how far records are committed.
            end = end.max(earlier.end.min(self.began_at));
        }
        placement.committed = Some(extent_at(end)).filter(|extent| *extent != Extent::default());
    }

    /// Whether too few in sync would have room for another record.
    pub fn are_followers_full(&self) -> bool {
        let is_full = |node: &&NodeId| self.followers.get(node).is_some_and(|follower| follower.position.is_full);
        self.placement.in_sync.len() - self.placement.in_sync.iter().filter(is_full).count() < self.quorum
    }

    /// Whether `follower` is known to be unfit to join the in-sync set, and no attempt to add it is in doubt.
    pub fn keeps_out(&self, follower: Session, own: JournalPosition) -> bool {
        let is_unfit =
            |it: &FollowerPosition| it.session == follower && (it.has_failed || !it.journal.keeps_up_with(own));
        let node = &follower.node;
        let is_out = !self.placement.in_sync.contains(node) && !self.asked.contains(node);
        is_out && self.followers.get(node).is_some_and(|it| is_unfit(&it.position))
    }

    /// The followers that are in sync and up.
    fn candidates(&self, members: &dyn Membership) -> Vec<NodeId> {
        self.placement.in_sync.iter().copied().filter(|&node| node != self.node && members.is_up(node)).collect()
    }

    /// Whether a follower is in sync, and has said that it has room and no trouble.
    pub fn could_lead(&self, node: NodeId, high_watermark: Offset) -> bool {
        let is_well = |it: &FollowerPosition| !it.has_failed && !it.is_full && it.end >= high_watermark;
        self.placement.in_sync.contains(&node) && self.followers.get(&node).is_some_and(|it| is_well(&it.position))
    }

    /// Who should lead in the place of one whose log is not confirmed.
    pub fn successor_of_unconfirmed(
        &self,
        members: &dyn Membership,
        now: Instant,
        max_lag: Duration,
    ) -> Option<NodeId> {
        let candidates = self.candidates(members);
        // One that does not reach this broker may be reached by it.
        let silent = candidates.first().copied().filter(|_| now - self.began >= max_lag);
        self.outdone_by.filter(|node| candidates.contains(node)).or(silent)
    }

    /// Who should lead in the place of one whose disk is full.
    pub fn successor_of_full(&self, members: &dyn Membership, high_watermark: Offset) -> Option<NodeId> {
        let is_better =
            |&node: &NodeId| self.could_lead(node, high_watermark) && !self.placement.demoted.contains(&node);
        self.candidates(members).into_iter().find(is_better)
    }

    /// Who should lead in the place of one that cannot apply the decision `id`.
    pub fn successor_with(&self, members: &dyn Membership, id: DecisionId) -> Option<NodeId> {
        let has_applied = |it: &Follower| it.position.journal.done == id && !it.position.has_failed;
        self.candidates(members).into_iter().find(|node| self.followers.get(node).is_some_and(has_applied))
    }

    /// Whether every other replica has said that it has yet to apply that.
    pub fn none_has_applied(&self, id: DecisionId) -> bool {
        let has_not = |node: &NodeId| self.followers.get(node).is_some_and(|it| it.position.journal.done < id);
        self.placement.holders().iter().filter(|&&node| node != self.node).all(has_not)
    }

    /// The followers that are up and in sync and have fallen silent, if they should go on without this leader rather
    /// than it without them. `staying` is the in-sync set that it would go on with.
    pub fn silent_majority(
        &self,
        members: &dyn Membership,
        staying: &BTreeSet<NodeId>,
        now: Instant,
        max_lag: Duration,
    ) -> Vec<NodeId> {
        let quiet_until = |node: &NodeId| self.followers.get(node).map_or(self.began, |it| it.quiet_until);
        let is_silent = |node: &NodeId| now > quiet_until(node) + max_lag / 2;
        let (silent, heard): (Vec<NodeId>, Vec<NodeId>) = self.candidates(members).into_iter().partition(is_silent);
        let in_touch = heard.len() + 1;
        let is_outnumbered = in_touch < self.quorum || in_touch < silent.len();
        let drops_one = silent.iter().any(|node| !staying.contains(node));
        // Two that cannot reach each other at all must not pass the partition back and forth.
        let has_successor = silent.iter().any(|node| !self.placement.demoted.contains(node));
        if is_outnumbered && drops_one && has_successor { silent } else { Vec::new() }
    }

    /// Whether a follower has read all its checksums for the move that is under way.
    pub fn is_checked(&self, node: NodeId) -> bool {
        self.followers.get(&node).is_some_and(|follower| follower.position.is_checked)
    }

    /// How many are in sync and how many must be, if they are too few.
    pub fn shortfall(&self) -> Option<(usize, usize)> {
        Some((self.placement.in_sync.len(), self.quorum)).filter(|(has, needs)| has < needs)
    }

    /// Whether a follower is making up for missed decisions, which another would have it start again.
    pub fn is_anyone_catching_up(&self, own: JournalPosition, now: Instant, max_lag: Duration) -> bool {
        let is_busy = |it: &Follower| !it.position.has_failed && it.position.journal.done != own.done;
        self.followers.values().any(|it| is_busy(it) && it.level_at.is_some_and(|at| now - at < max_lag / 2))
    }

    /// The replicas, in sync or not, that have not said that they have applied all that this one has.
    pub fn behind(&self, own: JournalPosition) -> Vec<NodeId> {
        let has_all = |node: &NodeId| self.followers.get(node).is_some_and(|it| it.position.journal == own);
        self.placement.holders().into_iter().filter(|node| *node != self.node && !has_all(node)).collect()
    }

    /// The followers in sync that have shown, since they last started, that they have a log and no trouble with it.
    pub fn sound_followers(&self, members: &dyn Membership) -> BTreeSet<NodeId> {
        let is_sound = |node: &NodeId| {
            let position = self.followers.get(node).map(|follower| follower.position);
            members.is_up(*node) && position.is_some_and(|it| members.has(it.session) && !it.has_failed)
        };
        self.placement.in_sync.iter().copied().filter(is_sound).collect()
    }

    /// Whether a review would change nothing, because each follower is either in sync and fit, or down and out.
    pub fn is_settled(
        &mut self,
        members: &dyn Membership,
        own: LeaderPosition,
        now: Instant,
        max_lag: Duration,
    ) -> bool {
        self.credit_idle_followers(members, own, now);
        let is_fit =
            |follower: &Follower| follower.has_all_of(own) && follower.fit_at.is_some_and(|at| now - at < max_lag);
        let is_settled = |node: &NodeId| {
            let follower = self.followers.get(node);
            match self.placement.in_sync.contains(node) {
                true => *node == self.node || members.is_up(*node) && follower.is_some_and(is_fit),
                false => !members.is_up(*node) && follower.is_none_or(|follower| !follower.is_awaited),
            }
        };
        let has_demoted = self.placement.demoted.iter().any(|node| self.placement.in_sync.contains(node));
        let is_changing = self.placement.target.is_some() || !self.asked.is_empty() || has_demoted;
        !is_changing && !self.is_frozen_wrongly(own) && self.placement.replicas.iter().all(is_settled)
    }

    /// A follower that has everything, and whose fetch is waiting here, is not falling behind.
    fn credit_idle_followers(&mut self, members: &dyn Membership, own: LeaderPosition, now: Instant) {
        for follower in self.followers.values_mut() {
            if follower.has_all_of(own) && members.has(follower.position.session) {
                follower.fit_at = follower.fit_at.max(Some(now.min(follower.quiet_until)));
            }
        }
    }

    /// The in-sync set to store, if it or what goes with it should change, or an earlier attempt is in doubt.
    pub fn review(
        &mut self,
        members: &dyn Membership,
        leader: LeaderPosition,
        now: Instant,
        max_lag: Duration,
    ) -> Option<BTreeSet<NodeId>> {
        let LeaderPosition { journal: own, high_watermark, .. } = leader;
        self.credit_idle_followers(members, leader, now);
        let mut wanted = BTreeSet::from([self.node]);
        for node in self.placement.holders().into_iter().filter(|&node| node != self.node) {
            let is_in = self.placement.in_sync.contains(&node);
            let Some(follower) = self.followers.get_mut(&node) else {
                wanted.extend((is_in && members.is_up(node) && now - self.began < max_lag).then_some(node));
                continue;
            };
            let FollowerPosition { session, end, journal, has_failed, .. } = follower.position;
            let is_sound = members.is_up(node) && journal.keeps_up_with(own) && !has_failed;
            // It takes more to get in than to stay, so that one on the edge does not go in and out.
            let is_recent = follower.fit_at.is_some_and(|at| now - at < max_lag / 2);
            follower.is_awaited = !is_in && is_sound && is_recent && members.has(session);
            let stays = is_in && is_sound && now - follower.fit_at.unwrap_or(self.began) < max_lag;
            // A proposal that this leader has inherited may have been applied elsewhere.
            let has_the_same = journal.has_only_what_is_in(own) && own.next.is_none_or(|id| journal.has(id));
            let joins = follower.is_awaited && end >= self.began_at && has_the_same;
            wanted.extend(((stays || joins) && end >= high_watermark).then_some(node));
        }
        self.asked.extend(wanted.difference(&self.placement.in_sync));
        (wanted != self.placement.in_sync || !self.asked.is_empty() || self.is_frozen_wrongly(leader)).then_some(wanted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{members, nodes, placed, session};

    const LAG: Duration = Duration::from_secs(10);

    struct Leader {
        term: Term,
        own: JournalPosition,
        now: Instant,
        end: Offset,
        idle_wait: Duration,
        fetches: u64,
        heard_revision: Revision,
    }

    impl Leader {
        /// Broker 1 of three, elected with ten records.
        fn with(in_sync: &[i32]) -> Self {
            let now = Instant::now();
            let mut term = Term::new(NodeId(1), Offset(10), Revision(1), now);
            term.observe(&placed(&[1, 2, 3], in_sync, 1), Revision(1), 2);
            Self {
                term,
                own: JournalPosition::default(),
                now,
                end: Offset(10),
                idle_wait: Duration::ZERO,
                fetches: 0,
                heard_revision: Revision(1),
            }
        }

        fn hears(&mut self, node: i32, end: i64, own_end: i64, journal: JournalPosition) {
            self.fetches += 1;
            let position = FollowerPosition {
                set_aside: None,
                session: session(node),
                sequence: self.fetches,
                revision: self.heard_revision,
                end: Offset(end),
                journal,
                has_failed: false,
                is_full: false,
                is_checked: false,
            };
            self.end = Offset(own_end);
            self.term.hear(position, self.idle_wait, self.position(0), self.now);
        }

        fn position(&self, high_watermark: i64) -> LeaderPosition {
            LeaderPosition { end: self.end, high_watermark: Offset(high_watermark), journal: self.own }
        }

        fn review(&mut self, high_watermark: i64) -> Option<BTreeSet<NodeId>> {
            self.term.review(&members(&[1, 2, 3]), self.position(high_watermark), self.now, LAG)
        }
    }

    fn after(number: u64) -> JournalPosition {
        JournalPosition { done: DecisionId { number, ..DecisionId::default() }, next: None }
    }

    #[test]
    fn records_are_committed_as_far_as_the_slowest_in_sync_has_them() {
        let mut leader = Leader::with(&[1, 2, 3]);
        leader.hears(2, 20, 20, after(0));
        assert_eq!(leader.term.committed_to(), Offset(0));
        leader.hears(3, 15, 20, after(0));
        assert_eq!(leader.term.committed_to(), Offset(15));
    }

    #[test]
    fn too_few_replicas_commit_only_what_earlier_leaders_may_have_acknowledged() {
        assert_eq!(Leader::with(&[1]).term.committed_to(), Offset(10));
    }

    #[test]
    fn a_follower_that_is_always_one_fetch_behind_stays_and_a_silent_one_goes() {
        let mut leader = Leader::with(&[1, 2, 3]);
        for end in 10..30 {
            leader.now += LAG / 10;
            leader.hears(2, end, end + 1, after(0));
        }
        assert_eq!(leader.review(10), Some(nodes(&[1, 2])));
    }

    #[test]
    fn an_idle_follower_stays_while_its_fetch_waits_and_lags_only_from_the_next_record() {
        let mut leader = Leader { idle_wait: LAG * 5, ..Leader::with(&[1, 2, 3]) };
        leader.hears(2, 10, 10, after(0));
        leader.hears(3, 10, 10, after(0));
        leader.now += LAG * 4;
        assert!(leader.term.is_settled(&members(&[1, 2, 3]), leader.position(10), leader.now, LAG));
        leader.now += LAG / 2;
        leader.hears(2, 11, 11, after(0));
        assert_eq!(leader.review(10), None);
        leader.now += LAG / 2;
        assert_eq!(leader.review(10), Some(nodes(&[1, 2])));
    }

    #[test]
    fn a_follower_is_sound_only_if_it_is_in_sync_and_has_been_heard_since_it_started() {
        let (mut leader, mut view) = (Leader::with(&[1, 2]), members(&[1, 2, 3]));
        leader.hears(3, 10, 10, after(0));
        assert_eq!(leader.term.sound_followers(&view), nodes(&[]));
        leader.hears(2, 10, 10, after(0));
        assert_eq!(leader.term.sound_followers(&view), nodes(&[2]));
        view.0[1].run += 1;
        assert_eq!(leader.term.sound_followers(&view), nodes(&[]));
    }

    #[test]
    fn a_late_fetch_from_before_a_replica_was_removed_does_not_bring_its_successor_into_sync() {
        let mut leader = Leader::with(&[1, 2]);
        leader.hears(2, 10, 10, after(0));
        leader.term.observe(&placed(&[1, 2], &[1, 2], 1), Revision(2), 2);
        leader.term.observe(&placed(&[1, 2, 3], &[1, 2], 1), Revision(3), 2);
        leader.hears(3, 10, 10, after(0));
        assert_eq!(leader.review(10), None);
        leader.heard_revision = Revision(3);
        leader.hears(3, 10, 10, after(0));
        assert_eq!(leader.review(10), Some(nodes(&[1, 2, 3])));
    }

    #[test]
    fn a_follower_that_has_lost_committed_records_goes_at_once() {
        let mut leader = Leader::with(&[1, 2, 3]);
        leader.hears(2, 0, 10, after(0));
        assert_eq!(leader.review(10), Some(nodes(&[1, 3])));
    }

    #[test]
    fn a_follower_with_every_record_stays_out_until_it_has_every_decision() {
        let mut leader = Leader { own: after(2), ..Leader::with(&[1, 2]) };
        leader.hears(3, 10, 10, after(1));
        assert_eq!(leader.review(10), None);
        assert!(leader.term.is_anyone_catching_up(leader.own, leader.now, LAG));
        leader.hears(3, 10, 10, JournalPosition { next: Some(after(9).done), ..after(2) });
        assert_eq!(leader.review(10), None);
        leader.hears(3, 10, 10, after(2));
        assert_eq!(leader.review(10), Some(nodes(&[1, 2, 3])));
    }

    #[test]
    fn a_follower_stays_out_until_it_has_a_decision_that_is_only_proposed() {
        let proposing = JournalPosition { next: Some(after(3).done), ..after(2) };
        let mut leader = Leader { own: proposing, ..Leader::with(&[1, 2]) };
        leader.hears(3, 10, 10, after(2));
        assert_eq!(leader.review(10), None);
        leader.hears(3, 10, 10, proposing);
        assert_eq!(leader.review(10), Some(nodes(&[1, 2, 3])));
    }

    #[test]
    fn one_that_etcd_may_have_added_is_waited_for_until_that_is_known() {
        let mut leader = Leader::with(&[1, 2]);
        leader.hears(3, 10, 10, after(0));
        assert_eq!(leader.review(10), Some(nodes(&[1, 2, 3])));
        leader.now += LAG;
        leader.hears(2, 20, 20, after(0));
        assert_eq!((leader.review(10), leader.term.committed_to()), (Some(nodes(&[1, 2])), Offset(10)));
        leader.term.observe(&placed(&[1, 2, 3], &[1, 2], 1), Revision(2), 2);
        assert_eq!((leader.review(10), leader.term.committed_to()), (None, Offset(20)));
    }
}
