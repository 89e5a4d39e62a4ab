//! Whether a broker may take writes. One that has lost etcd while others have not may be serving a deleted topic.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use weir_base::NodeId;

/// How one broker stands in another's view.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Regard {
    Member,
    /// It was a member when the other lost etcd, so neither can have missed a change that the other has made.
    MemberWhenEtcdWasLost,
    Expelled,
}

/// What the other brokers have answered.
#[derive(Default)]
pub struct Standing(BTreeMap<NodeId, Answers>);

/// The times are those at which the questions were sent.
#[derive(Default)]
struct Answers {
    last_at: Option<Instant>,
    vouched_at: Option<Instant>,
    has_expelled: bool,
}

impl Standing {
    pub fn hear(&mut self, peer: NodeId, regard: Regard, asked_at: Instant) {
        let answers = self.0.entry(peer).or_default();
        answers.last_at = Some(asked_at);
        answers.has_expelled = regard == Regard::Expelled;
        if regard == Regard::MemberWhenEtcdWasLost {
            answers.vouched_at = Some(asked_at);
        }
    }

    pub fn has_reached(&self, peer: NodeId, within: Duration) -> bool {
        self.0.get(&peer).and_then(|answers| answers.last_at).is_some_and(|at| at.elapsed() < within)
    }

    /// Whether this broker and those that have lately said that they have lost etcd too are most of the `members`.
    pub fn is_vouched_for(&self, members: usize, within: Duration) -> bool {
        let is_recent = |at: Option<Instant>| at.is_some_and(|at| at.elapsed() < within);
        let is_expelled = self.0.values().any(|answers| answers.has_expelled && is_recent(answers.last_at));
        let vouchers = self.0.values().filter(|answers| is_recent(answers.vouched_at)).count();
        !is_expelled && 2 * (vouchers + 1) > members
    }
}
