//! Where a partition's replicas are, which of them are in sync, and which leads.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_log::LeaderEpoch;

use super::disks::Stint;

/// A broker's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct NodeId(pub i32);

impl NodeId {
    /// That of a broker that is in no cluster.
    pub const ALONE: Self = Self(1);
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One run of one broker. The next may have another disk, so it inherits nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    /// Which broker.
    pub node: NodeId,
    pub(super) run: u64,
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
    pub(super) is_offline: bool,
    /// When each broker last came into sync, unless that was on its first disks.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) stints: BTreeMap<NodeId, Stint>,
}

impl Placement {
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
    pub(super) fn intended(&self) -> &[NodeId] {
        self.target.as_ref().unwrap_or(&self.replicas)
    }

    pub(super) fn aim_at(&mut self, replicas: Vec<NodeId>) {
        // What an abandoned move has copied may be all that is in sync, so it stays until the new one is done.
        self.replicas =
            self.holders().into_iter().filter(|it| self.replicas.contains(it) || self.in_sync.contains(it)).collect();
        self.target = Some(replicas).filter(|target| *target != self.replicas);
    }

    /// Lets the old replicas go, if each that is to stay is the `leader` or one of its `sound` followers.
    pub(super) fn end_move(&mut self, leader: NodeId, sound: &BTreeSet<NodeId>) -> bool {
        let has_arrived = |target: &mut Vec<NodeId>| {
            target.contains(&leader) && target.iter().all(|node| *node == leader || sound.contains(node))
        };
        let Some(replicas) = self.target.take_if(has_arrived) else { return false };
        self.in_sync.retain(|node| replicas.contains(node));
        self.replicas = replicas;
        true
    }

    /// Whether a replica with a log is to be the first in sync: the leader's, or any once one could not be made.
    pub(super) fn may_begin_with(&self, session: Session) -> bool {
        let stands_in = self.is_offline && self.holders().contains(&session.node);
        self.in_sync.is_empty() && (self.leader == Some(session) || stands_in)
    }

    pub(super) fn stint_of(&self, node: NodeId) -> Stint {
        self.stints.get(&node).copied().unwrap_or_default()
    }

    /// Notes which of a broker's disks is in sync.
    pub(super) fn vouch_for(&mut self, node: NodeId, stint: Stint) {
        if stint != self.stint_of(node) {
            self.stints.insert(node, stint);
        }
    }

    pub(super) fn hand_to(&mut self, leader: Option<Session>) {
        if leader != self.leader {
            (self.leader, self.epoch) = (leader, LeaderEpoch(self.epoch.0.saturating_add(1)));
        }
    }

    /// Takes a broker that has lost its copy out of the in-sync set, unless nobody else has one.
    pub(super) fn step_out(&mut self, node: NodeId) {
        if self.in_sync.iter().all(|&other| other == node) {
            self.is_offline = true;
        } else if self.in_sync.remove(&node) {
            self.hand_to(self.leader.filter(|leader| leader.node != node));
        }
    }
}
