//! What a leader knows of its followers, and what follows from that. It touches neither disk nor network.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;
use weir_log::Offset;

use super::journal::Standing;
use super::messages::Position;
use crate::cluster::{NodeId, Placement, View};
use crate::metadata::Revision;

/// One broker's time as a partition's leader.
pub struct Term {
    node: NodeId,
    /// Where its log ended at the start. Earlier leaders may have acknowledged all of that.
    pub began_at: Offset,
    began: Instant,
    /// The catalog as of the election, which it has to go by before it removes anything.
    pub catalog: Revision,
    pub placement: Placement,
    revision: Revision,
    /// `min.insync.replicas`
    quorum: usize,
    followers: BTreeMap<NodeId, Follower>,
    /// Those that etcd has been asked to add to this revision of the in-sync set, and so may be in it.
    asked: BTreeSet<NodeId>,
}

struct Follower {
    position: Position,
    heard_at: Instant,
    /// Where the leader's log ended then.
    leader_end: Offset,
    /// When the leader last had no record that this one has not by now.
    level_at: Option<Instant>,
    /// The same, of decisions too.
    fit_at: Option<Instant>,
    /// It is not in sync yet. Commits wait for it all the same, or under load it would never get there.
    is_awaited: bool,
}

impl Term {
    pub fn new(node: NodeId, began_at: Offset, catalog: Revision, now: Instant) -> Self {
        let (placement, revision, quorum, followers, asked) = Default::default();
        Self { node, began_at, began: now, catalog, placement, revision, quorum, followers, asked }
    }

    pub fn observe(&mut self, placement: &Placement, revision: Revision, min_in_sync: usize) {
        if revision > self.revision {
            let holders = placement.holders();
            self.followers.retain(|node, _| holders.contains(node));
            (self.placement, self.revision, self.asked) = (placement.clone(), revision, BTreeSet::new());
        }
        self.quorum = min_in_sync.min(placement.replicas.len());
    }

    /// Notes where a follower stands. Returns true if it is not in sync, and could be.
    pub fn hear(&mut self, position: Position, own: Standing, own_end: Offset, now: Instant) -> bool {
        let node = position.session.node;
        let last = self.followers.get(&node).filter(|last| last.position.session == position.session);
        if last.is_some_and(|last| last.position.sequence > position.sequence) {
            return false;
        }
        let was_level = last.filter(|last| position.end >= last.leader_end).map(|last| last.heard_at);
        let level_at = if position.end >= own_end { Some(now) } else { was_level };
        let fit_at = level_at.filter(|_| !position.has_failed && position.standing.keeps_up_with(own));
        let is_out = !self.placement.in_sync.contains(&node);
        let follower = Follower {
            position,
            heard_at: now,
            leader_end: own_end,
            level_at: level_at.or(last.and_then(|last| last.level_at)),
            fit_at: fit_at.or(last.and_then(|last| last.fit_at)),
            is_awaited: last.is_some_and(|last| last.is_awaited),
        };
        self.followers.insert(node, follower);
        is_out && fit_at.is_some()
    }

    /// The followers that could be elected, or are about to be fit for that. `None` for one not yet heard from.
    fn awaited(&self) -> impl Iterator<Item = Option<&Position>> {
        let joining = self.followers.iter().filter(|(_, follower)| follower.is_awaited).map(|(node, _)| node);
        let all = self.placement.in_sync.iter().chain(&self.asked).chain(joining).filter(|&&node| node != self.node);
        all.map(|node| self.followers.get(node).map(|follower| &follower.position))
    }

    pub fn all_awaited(&self, holds: impl Fn(&Position) -> bool) -> bool {
        self.awaited().all(|position| position.is_some_and(&holds))
    }

    /// How far records are committed, as far as the followers go.
    pub fn committed_to(&self) -> Offset {
        let ends = self.awaited().map(|position| position.map_or(Offset(0), |position| position.end));
        ends.chain(self.shortfall().map(|_| self.began_at)).min().unwrap_or(Offset(i64::MAX))
    }

    /// How many are in sync and how many must be, if they are too few.
    pub fn shortfall(&self) -> Option<(usize, usize)> {
        Some((self.placement.in_sync.len(), self.quorum)).filter(|(has, needs)| has < needs)
    }

    /// Whether a follower is making up for missed decisions, which another would have it start again.
    pub fn is_anyone_catching_up(&self, own: Standing, now: Instant, max_lag: Duration) -> bool {
        let is_busy = |it: &Follower| !it.position.has_failed && it.position.standing.done != own.done;
        self.followers.values().any(|it| is_busy(it) && it.level_at.is_some_and(|at| now - at < max_lag / 2))
    }

    /// The replicas, in sync or not, that have not said that they have carried out all that this one has.
    pub fn behind(&self, own: Standing) -> Vec<NodeId> {
        let has_all = |node: &NodeId| self.followers.get(node).is_some_and(|it| it.position.standing == own);
        self.placement.holders().into_iter().filter(|node| *node != self.node && !has_all(node)).collect()
    }

    /// The followers in sync that have shown, since they last started, that they have a log and no trouble with it.
    pub fn sound_followers(&self, view: &View) -> BTreeSet<NodeId> {
        let is_sound = |node: &NodeId| {
            let position = self.followers.get(node).map(|follower| follower.position);
            view.is_up(*node) && position.is_some_and(|it| view.has(it.session) && !it.has_failed)
        };
        self.placement.in_sync.iter().copied().filter(is_sound).collect()
    }

    /// The in-sync set to store, if it should change or an earlier attempt is in doubt.
    pub fn review(
        &mut self,
        view: &View,
        (own, high_watermark): (Standing, Offset),
        (now, max_lag): (Instant, Duration),
    ) -> Option<BTreeSet<NodeId>> {
        let mut wanted = BTreeSet::from([self.node]);
        for node in self.placement.holders().into_iter().filter(|&node| node != self.node) {
            let is_in = self.placement.in_sync.contains(&node);
            let Some(follower) = self.followers.get_mut(&node) else {
                wanted.extend((is_in && view.is_up(node) && now - self.began < max_lag).then_some(node));
                continue;
            };
            let Position { session, end, standing, .. } = follower.position;
            let is_sound = view.is_up(node) && standing.keeps_up_with(own);
            // It takes more to get in than to stay, so that one on the edge does not go in and out.
            let is_recent = !follower.position.has_failed && follower.fit_at.is_some_and(|at| now - at < max_lag / 2);
            follower.is_awaited = !is_in && is_sound && is_recent && view.has(session);
            let stays = is_in && is_sound && now - follower.fit_at.unwrap_or(self.began) < max_lag;
            // A proposal that this leader has inherited may have been carried out elsewhere.
            let has_the_same = standing.has_only_what_is_in(own) && own.next.is_none_or(|id| standing.has(id));
            let joins = follower.is_awaited && end >= self.began_at && has_the_same;
            wanted.extend(((stays || joins) && end >= high_watermark).then_some(node));
        }
        self.asked.extend(wanted.difference(&self.placement.in_sync));
        (wanted != self.placement.in_sync || !self.asked.is_empty()).then_some(wanted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::replica::journal::DecisionId;
    use crate::cluster::tests::{nodes, placed, session, view_of};

    const LAG: Duration = Duration::from_secs(10);

    struct Leader {
        term: Term,
        own: Standing,
        now: Instant,
        fetches: u64,
    }

    impl Leader {
        /// Broker 1 of three, elected with ten records.
        fn with(in_sync: &[i32]) -> Self {
            let now = Instant::now();
            let mut term = Term::new(NodeId(1), Offset(10), Revision(1), now);
            term.observe(&placed(&[1, 2, 3], in_sync, 1), Revision(1), 2);
            Self { term, own: Standing::default(), now, fetches: 0 }
        }

        fn hears(&mut self, node: i32, end: i64, own_end: i64, standing: Standing) {
            self.fetches += 1;
            let position = Position {
                session: session(node),
                sequence: self.fetches,
                end: Offset(end),
                standing,
                has_failed: false,
            };
            self.term.hear(position, self.own, Offset(own_end), self.now);
        }

        fn review(&mut self, high_watermark: i64) -> Option<BTreeSet<NodeId>> {
            self.term.review(&view_of(&[1, 2, 3]), (self.own, Offset(high_watermark)), (self.now, LAG))
        }
    }

    fn after(number: u64) -> Standing {
        Standing { done: DecisionId { number, ..DecisionId::default() }, next: None }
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
    fn a_follower_is_sound_only_if_it_is_in_sync_and_has_been_heard_since_it_started() {
        let (mut leader, mut view) = (Leader::with(&[1, 2]), view_of(&[1, 2, 3]));
        leader.hears(3, 10, 10, after(0));
        assert_eq!(leader.term.sound_followers(&view), nodes(&[]));
        leader.hears(2, 10, 10, after(0));
        assert_eq!(leader.term.sound_followers(&view), nodes(&[2]));
        view.members.get_mut(&NodeId(2)).unwrap().value.session.run += 1;
        assert_eq!(leader.term.sound_followers(&view), nodes(&[]));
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
        leader.hears(3, 10, 10, Standing { next: Some(after(9).done), ..after(2) });
        assert_eq!(leader.review(10), None);
        leader.hears(3, 10, 10, after(2));
        assert_eq!(leader.review(10), Some(nodes(&[1, 2, 3])));
    }

    #[test]
    fn a_follower_stays_out_until_it_has_a_decision_that_is_only_proposed() {
        let proposing = Standing { next: Some(after(3).done), ..after(2) };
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
