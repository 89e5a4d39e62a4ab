//! A follower's part, for as long as its leader's epoch lasts: one loop fetches, one applies decisions, and one mends.

mod applier;
mod fetcher;
mod link;
mod mender;
mod mirror;
mod replica;

use std::sync::Arc;

pub use link::{FollowerConfig, LeaderLink};

use crate::Partition;
use crate::state::{Role, State};
use applier::Applier;
use fetcher::Fetcher;
use mender::Mender;
use replica::Replica;

/// Follows the partition's present leader, until it has another or is closed.
pub fn follow(
    partition: Arc<Partition>,
    link: impl LeaderLink + 'static,
    config: Arc<FollowerConfig>,
) -> impl Future<Output = ()> {
    let epoch = partition.leader_epoch();
    let leader = partition.followed();
    async move {
        let Some(leader) = leader else { return };
        let replica = Replica::new(partition.clone(), Box::new(link), config, leader, epoch);
        let is_over = |state: &State| {
            let goes_on = state.epoch == epoch && matches!(state.role, Role::Follower(_));
            !goes_on || !partition.is_open()
        };
        // Records keep coming while a decision is applied, which may take long.
        tokio::select! {
            biased;
            () = partition.state.wait_until(is_over) => {}
            never = Fetcher(&replica).run() => never,
            never = Applier(&replica).run() => never,
            never = Mender(&replica).run() => never,
        }
    }
}
