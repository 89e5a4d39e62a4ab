//! A member of a group under KIP-848, and what passes between it and the group.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_base::Revision;
use weir_log::Timestamp;
use weir_topics::PartitionId;

use super::assignors::{Assignor, Share, Subscribed};

/// What a member wants to read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subscription {
    /// Topics by name.
    pub names: BTreeSet<String>,
    /// A regular expression for more, or nothing.
    pub pattern: String,
}

/// A member's heartbeat. What it leaves out is as it was.
#[derive(Clone, Debug, Default)]
#[expect(missing_docs, reason = "the fields are those of Kafka's ConsumerGroupHeartbeat")]
pub struct Heartbeat {
    pub member_id: String,
    pub member_epoch: i32,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub rebalance_timeout: Option<Duration>,
    pub names: Option<BTreeSet<String>>,
    pub pattern: Option<String>,
    pub assignor: Option<Assignor>,
    pub owned: Option<BTreeSet<PartitionId>>,
}

impl Heartbeat {
    /// The epoch with which a member joins.
    pub const JOINS: i32 = 0;
    /// That with which it leaves.
    pub const LEAVES: i32 = -1;
    /// That with which a static member leaves, and keeps its place.
    pub const LEAVES_FOR_NOW: i32 = -2;
}

/// The answer to one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    /// The member's epoch.
    pub epoch: i32,
    /// The partitions that it may read, if it may not know them.
    pub assignment: Option<BTreeSet<PartitionId>>,
}

/// Partitions, each with the member's epoch from which on it has had it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Vec<(PartitionId, i32)>", from = "Vec<(PartitionId, i32)>")]
pub struct Holding(pub BTreeMap<PartitionId, i32>);

impl From<Holding> for Vec<(PartitionId, i32)> {
    fn from(holding: Holding) -> Self {
        holding.0.into_iter().collect()
    }
}

impl From<Vec<(PartitionId, i32)>> for Holding {
    fn from(list: Vec<(PartitionId, i32)>) -> Self {
        Self(list.into_iter().collect())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Consumer {
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub rebalance_timeout: Duration,
    pub subscription: Subscription,
    /// What that comes to among the topics that its user may read.
    pub topics: Subscribed,
    pub assignor: Option<Assignor>,
    pub epoch: i32,
    /// It may have missed the answer with its present epoch.
    pub previous_epoch: i32,
    /// What it is to end up with.
    pub target: Share,
    pub assigned: Holding,
    /// It has been told to give these up, and nobody else gets them until it has.
    pub revoking: Holding,
    /// It is static, and has left for now.
    pub is_away: bool,
    /// The commit to the catalog that its `topics` are as of.
    #[serde(skip)]
    pub resolved_at: Option<Revision>,
    #[serde(skip)]
    pub seen_at: Timestamp,
    #[serde(skip)]
    pub revoking_since: Timestamp,
}

impl Consumer {
    pub fn holds(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.0.keys().chain(self.revoking.0.keys())
    }

    /// Whether it has had `partition` ever since `epoch`.
    pub fn has_had(&self, partition: &PartitionId, epoch: i32) -> bool {
        self.assigned.0.get(partition).or(self.revoking.0.get(partition)).is_some_and(|&since| since <= epoch)
    }

    pub fn is_settled_in(&self, epoch: i32) -> bool {
        self.epoch == epoch && self.revoking.0.is_empty() && self.assigned.0.keys().eq(&self.target)
    }

    pub fn has_expired(&self, session_timeout: Duration, now: Timestamp) -> bool {
        let is_slow = !self.revoking.0.is_empty() && self.revoking_since + self.rebalance_timeout <= now;
        is_slow || self.seen_at + session_timeout <= now
    }
}
