//! What a follower's two loops share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use weir_base::{Error, ErrorKind, NodeId, Result, Watched, blocking};
use weir_log::LeaderEpoch;

use super::link::{FollowerConfig, LeaderLink};
use crate::Partition;
use crate::journal::Proposal;
use crate::messages::LeaderState;

/// How soon a follower asks again after its leader could not answer.
pub const RETRY: Duration = Duration::from_millis(250);

/// The latest from the leader.
#[derive(Clone, Default)]
pub struct Heard {
    pub leader: Option<LeaderState>,
    pub offer: Option<Arc<Proposal>>,
}

/// A partition in one epoch as a follower.
pub struct Replica {
    pub partition: Arc<Partition>,
    pub link: Box<dyn LeaderLink>,
    pub config: Arc<FollowerConfig>,
    pub leader: NodeId,
    pub epoch: LeaderEpoch,
    pub heard: Watched<Heard>,
    /// It could not store or apply a decision.
    pub has_failed: AtomicBool,
    /// It could not store the last records that it was sent.
    pub cannot_copy: AtomicBool,
}

impl Replica {
    pub fn new(
        partition: Arc<Partition>,
        link: Box<dyn LeaderLink>,
        config: Arc<FollowerConfig>,
        leader: NodeId,
        epoch: LeaderEpoch,
    ) -> Self {
        config.add_follower();
        let (has_failed, cannot_copy) = Default::default();
        Self { partition, link, config, leader, epoch, heard: Watched::default(), has_failed, cannot_copy }
    }

    /// Does `work` on a disk thread, unless the epoch is over.
    pub async fn write(&self, work: impl FnOnce(&Partition) -> Result<()> + Send + 'static) -> Result<()> {
        let partition = self.partition.clone();
        let epoch = self.epoch;
        blocking(move || in_epoch(&partition, epoch, work)).await
    }

    /// Like [`Replica::write`], for work that no rewrite may run beside.
    pub async fn rewrite<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Partition) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let epoch = self.epoch;
        let result = self.partition.with_cleaner(move |partition| in_epoch(partition, epoch, work)).await;
        self.partition.state.notify();
        result
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.config.remove_follower();
    }
}

fn in_epoch<T>(partition: &Partition, epoch: LeaderEpoch, work: impl FnOnce(&Partition) -> Result<T>) -> Result<T> {
    let _role = partition.lock_role(epoch).ok_or_else(|| partition.not_leader())?;
    work(partition)
}

/// Whether it only says that the leader is away. That shows elsewhere, once and not for each partition.
pub fn is_leader_away(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::NotLeader | ErrorKind::Unreachable | ErrorKind::InDoubt)
}
