//! What topics need to know of the brokers, be there one or many.

use std::time::Duration;

use async_trait::async_trait;
use weir_base::{NodeId, Result, Revision, TopicId};
use weir_log::LeaderEpoch;
use weir_partition::{Partition, Placement};

/// A request or an answer between brokers.
#[derive(Debug, Default)]
pub struct Message {
    /// JSON.
    pub head: Vec<u8>,
    /// Batches, or whatever else is too large for that.
    pub body: Vec<u8>,
}

/// How long the brokers wait for each other.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// How long a request looks for a partition's leader.
    pub failover: Duration,
    /// How long a question is put again to leaders that did not answer it.
    pub retry: Duration,
    /// How long a leader has to answer, which may mean dropping a follower first.
    pub answer: Duration,
    /// `replica.lag.time.max.ms`
    pub max_lag: Duration,
}

/// This broker and the others, as far as it knows. Its knowledge is called its view.
#[async_trait]
pub trait Brokers: Send + Sync {
    /// This broker's id.
    fn node(&self) -> NodeId;

    /// The other members.
    fn others(&self) -> Vec<NodeId>;

    /// Whether the others cannot have gone on without this broker, and so cannot have deleted a topic unknown to it.
    fn is_in_good_standing(&self) -> bool;

    /// How many brokers may be given new replicas.
    fn assignable(&self) -> usize;

    /// How long the brokers wait for each other.
    fn timeouts(&self) -> Timeouts;

    /// Where a partition's replicas are, given this broker's own. It has a leader only if that is up.
    fn placement(&self, topic: &TopicId, index: u32, replica: Option<&Partition>) -> Placement;

    /// The broker that answers for a partition.
    fn leader(&self, topic: &TopicId, index: u32) -> Option<NodeId>;

    /// The last commit to the catalog that another broker is known to have made.
    fn catalog_revision(&self) -> Revision;

    /// A number above the id of any cleaning run that another broker has begun.
    fn run_id_floor(&self) -> u64;

    /// Brings the view up to date with all that was stored before now, and returns its revision.
    async fn refresh(&self) -> Result<Revision>;

    /// Waits until this broker's replicas have their roles from a view of this revision or a later one.
    async fn await_roles(&self, view: Revision);

    /// Waits a while for each of a topic's partitions to be led, and to be in sync on all its brokers that are up.
    async fn await_placed(&self, topic: &TopicId, partitions: u32);

    /// Whether it is known that, as of now, this broker still leads the partition in `epoch`.
    async fn still_leads(&self, topic: &TopicId, index: u32, epoch: LeaderEpoch) -> bool;

    /// Another broker's answer. It is given up on after `limit`, or once it is no member.
    async fn send(&self, node: NodeId, request: Message, limit: Duration) -> Result<Message>;
}
