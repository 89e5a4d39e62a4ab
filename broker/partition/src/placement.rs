//! Where a partition's replicas are, which of them are in sync, and which leads.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use weir_base::{NodeId, Revision};
use weir_log::LeaderEpoch;

use crate::Extent;

/// One run of one broker. The next may have another disk, so it inherits nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    /// Which broker.
    pub node: NodeId,
    /// A random number for each start.
    pub run: u64,
}

/// A broker's time on one set of disks, numbered from 0. Going back to an earlier set begins a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct DiskEpoch(pub usize);

/// Which brokers are members, as of one moment.
pub trait Membership {
    /// Whether this very run of a broker is one.
    fn has(&self, session: Session) -> bool;

    /// Whether the broker is one, and means to stay.
    fn is_up(&self, node: NodeId) -> bool;
}

/// How one partition is replicated.
///
/// The controller chooses replicas and leaders. The leader keeps the in-sync set and ends moves, and any
/// broker may take itself out of that set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// The first is preferred as leader.
    pub replicas: Vec<NodeId>,
    /// What `replicas` becomes once all of these are in sync.
    pub target: Option<Vec<NodeId>>,
    /// Those that have every committed record and decision. Empty only until its first leader has made a log.
    pub in_sync: BTreeSet<NodeId>,
    /// Who leads.
    pub leader: Option<Session>,
    /// Goes up with each change of that.
    pub epoch: LeaderEpoch,
    /// A replica cannot be opened or its disk has failed, and no other is in sync.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_offline: bool,
    /// When each broker last came into sync, unless that was on its first disks.
    #[serde(default, rename = "stints", skip_serializing_if = "BTreeMap::is_empty")]
    pub disk_epochs: BTreeMap<NodeId, DiskEpoch>,
    /// What had been committed when the leader last changed the in-sync set. A replica with less is an earlier copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub committed: Option<Extent>,
    /// Too few have been in sync since then to commit more, so any replica that has that much has everything.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_frozen: bool,
    /// Those that could not serve as leader. They lead only if no other can, until a leader has found them fit.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub demoted: BTreeSet<NodeId>,
    /// Brokers that had a replica, and have not yet said that its files are gone.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub departed: BTreeSet<NodeId>,
    /// It never changes. So no other replica has led, and none will have to be told of decisions.
    #[serde(skip)]
    pub is_fixed: bool,
}

impl Placement {
    /// One replica, which leads for good.
    pub fn fixed(leader: Session, epoch: LeaderEpoch) -> Self {
        Self {
            replicas: vec![leader.node],
            in_sync: [leader.node].into(),
            leader: Some(leader),
            epoch,
            is_fixed: true,
            ..Self::default()
        }
    }

    /// The leader, once it may take writes.
    pub fn leading(&self) -> Option<NodeId> {
        self.leader.map(|leader| leader.node).filter(|node| self.in_sync.contains(node))
    }

    /// Every broker that keeps a copy, or is making one.
    pub fn holders(&self) -> Vec<NodeId> {
        let newcomers = self.target.iter().flatten().filter(|node| !self.replicas.contains(node));
        self.replicas.iter().chain(newcomers).copied().collect()
    }

    /// The replicas that it is to end up with.
    pub fn intended(&self) -> &[NodeId] {
        self.target.as_ref().unwrap_or(&self.replicas)
    }

    /// Starts a move to these replicas, in place of any that is under way.
    pub fn start_move(&mut self, replicas: Vec<NodeId>) {
        let before = self.holders();
        // What an abandoned move has copied may be all that is in sync, so it stays until the new one is done.
        let stays = |node: &NodeId| self.replicas.contains(node) || self.in_sync.contains(node);
        self.replicas = self.holders().into_iter().filter(stays).collect();
        self.target = Some(replicas).filter(|target| *target != self.replicas);
        self.note_departures(before);
    }

    fn note_departures(&mut self, earlier_holders: Vec<NodeId>) {
        let holders = self.holders();
        self.departed.extend(earlier_holders);
        self.departed.retain(|node| !holders.contains(node));
        self.demoted.retain(|node| holders.contains(node));
    }

    /// Whether a move is under way that keeps `node`'s replica and gives up another.
    pub fn is_moving_to(&self, node: NodeId) -> bool {
        let drops_one = |target: &[NodeId]| self.replicas.iter().any(|node| !target.contains(node));
        self.target.as_ref().is_some_and(|target| target.contains(&node) && drops_one(target))
    }

    /// Lets the old replicas go, if each that is to stay is the `leader` or one of its `sound` followers.
    pub fn end_move(&mut self, leader: NodeId, sound: &BTreeSet<NodeId>) -> bool {
        let has_arrived = |target: &mut Vec<NodeId>| {
            target.contains(&leader) && target.iter().all(|node| *node == leader || sound.contains(node))
        };
        let Some(replicas) = self.target.take_if(has_arrived) else { return false };
        self.in_sync.retain(|node| replicas.contains(node));
        let before = std::mem::replace(&mut self.replicas, replicas);
        self.note_departures(before);
        true
    }

    /// Whether a replica with a log is to be the first in sync: the leader's, or any once one could not be made.
    pub fn may_begin_with(&self, session: Session) -> bool {
        let stands_in = self.is_offline && self.holders().contains(&session.node);
        self.in_sync.is_empty() && (self.leader == Some(session) || stands_in)
    }

    /// The disks on which a broker came into sync.
    pub fn disk_epoch_of(&self, node: NodeId) -> DiskEpoch {
        self.disk_epochs.get(&node).copied().unwrap_or_default()
    }

    /// Notes which of a broker's disks are in sync.
    pub fn set_disk_epoch(&mut self, node: NodeId, epoch: DiskEpoch) {
        if epoch != self.disk_epoch_of(node) {
            self.disk_epochs.insert(node, epoch);
        }
    }

    /// Begins a new epoch, if `leader` is another.
    pub fn set_leader(&mut self, leader: Option<Session>) {
        if leader == self.leader {
            return;
        }
        let is_fit = |leader: Session| self.in_sync.is_empty() || self.in_sync.contains(&leader.node);
        assert!(leader.is_none_or(is_fit), "only a replica that is in sync is elected");
        self.leader = leader;
        self.epoch = LeaderEpoch(self.epoch.0.saturating_add(1));
    }

    /// Takes a broker that has lost its copy out of the in-sync set, unless nobody else has one.
    pub fn step_out(&mut self, node: NodeId) {
        if self.in_sync.iter().all(|&other| other == node) {
            // It may be opened again with less than it had, and must not go on in the same epoch then.
            if !std::mem::replace(&mut self.is_offline, true) {
                self.set_leader(None);
            }
        } else if self.in_sync.remove(&node) {
            self.set_leader(self.leader.filter(|leader| leader.node != node));
        }
    }

    /// Has a leader give way to `successor`, and not get the partition back until it has been found fit.
    pub fn demote(&mut self, leader: NodeId, successor: NodeId) {
        self.demoted.insert(leader);
        self.demoted.remove(&successor);
    }

    /// Whether a replica that is out of sync should lead in the place of the last one in sync, if it has all that is
    /// committed.
    pub fn wants_takeover_by(&self, node: NodeId) -> bool {
        let is_demoted = self.in_sync.len() == 1 && self.in_sync.is_subset(&self.demoted);
        let is_unfit = self.is_offline || is_demoted && !self.demoted.contains(&node);
        let is_candidate = self.holders().contains(&node) && !self.in_sync.contains(&node);
        self.is_frozen && is_unfit && is_candidate
    }

    /// Has it do so.
    pub fn take_over(&mut self, node: NodeId) {
        assert!(self.is_frozen, "a replica out of sync may lack committed records");
        self.in_sync = [node].into();
        self.is_offline = false;
        self.set_leader(None);
    }

    /// Goes on without a broker that an operator says is gone for good.
    pub fn write_off(&mut self, node: NodeId) {
        if self.in_sync.contains(&node) {
            self.step_out(node);
        }
        // Without a replica in sync, any copy that turns up may be the best there is.
        if !self.is_offline && !self.in_sync.is_empty() && self.holders().contains(&node) {
            let without = |nodes: &[NodeId]| Vec::from_iter(nodes.iter().copied().filter(|&other| other != node));
            let target = without(self.intended());
            // This keeps the new replicas of a move that are in sync, which may be all that are.
            self.start_move(target.clone());
            self.replicas = without(&self.replicas);
            self.target = Some(target).filter(|target| !target.is_empty() && *target != self.replicas);
            self.demoted.remove(&node);
        }
        self.departed.remove(&node);
    }
}

/// What a replica takes its role from.
pub struct Assignment<'a> {
    /// This run of this broker.
    pub session: Session,
    /// The partition's placement.
    pub placement: &'a Placement,
    /// When that last changed.
    pub revision: Revision,
    /// The catalog's last commit as of then, or later.
    pub catalog: Revision,
    /// `min.insync.replicas`
    pub min_in_sync: usize,
}
