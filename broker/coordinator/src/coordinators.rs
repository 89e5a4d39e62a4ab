//! Has each coordinator serve for as long as this broker leads its partition, and does their background work.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use weir_base::{ErrorKind, Result, blocking, every};
use weir_log::LeaderEpoch;
use weir_topics::calls::Router;
use weir_topics::{GROUPS_TOPIC, Leaders, Offline, Topics};

use crate::hand_over::Foreign;
use crate::migration::{self, has_yet_to_take_over, release_what_was_taken_over, take_over};
use crate::store::Stored;
use crate::{Coordinator, GroupError, Groups, Transactions};

/// How often sessions and rebalances are checked against the clock.
const SESSIONS_INTERVAL: Duration = Duration::from_millis(250);

/// How often groups and offsets that are no longer used are looked for.
const EXPIRY_INTERVAL: Duration = Duration::from_mins(1);

/// How soon a replay is tried again that had to wait for the replica, the catalog or another coordinator.
const REPLAY_RETRY: Duration = Duration::from_millis(100);

/// The broker's consumer groups and transactions.
pub struct Coordinators {
    /// The groups.
    pub groups: Arc<Groups>,
    /// The transactions.
    pub transactions: Arc<Transactions>,
    topics: Arc<Topics>,
}

impl Coordinators {
    /// They serve nothing until [`Coordinators::replay_what_is_due`].
    pub fn new(topics: &Arc<Topics>, leaders: &Arc<Leaders>) -> Result<Self> {
        let groups = Arc::new(Groups::new(topics, leaders)?);
        let transactions = Arc::new(Transactions::new(topics, &groups));
        Ok(Self { groups, transactions, topics: topics.clone() })
    }

    /// Answers the other brokers' requests.
    pub fn serve(&self, router: &mut Router) {
        self.groups.serve(router);
        migration::serve(&self.groups, router);
        self.transactions.serve(router);
    }

    /// Does the background work until dropped.
    pub async fn run(&self) -> ! {
        let each = Vec::from_iter(self.groups.coordinators.iter().map(|coordinator| self.run_one(coordinator)));
        tokio::select! {
            biased;
            _ = join_all(each) => unreachable!("there is a coordinator, and it never ends"),
            never = self.transactions.run() => never,
            never = every(EXPIRY_INTERVAL, || self.release_what_was_taken_over()) => never,
        }
    }

    async fn run_one(&self, coordinator: &Arc<Coordinator>) {
        tokio::select! {
            biased;
            never = self.follow_leadership(coordinator) => never,
            never = every(SESSIONS_INTERVAL, || coordinator.members.expire_sessions()) => never,
            never = every(EXPIRY_INTERVAL, || self.expire_unused(coordinator)) => never,
        }
    }

    /// Does one turn of it, for those who move the clock by hand.
    pub async fn tick(&self) {
        self.replay_what_is_due().await;
        self.transactions.tick().await;
        for coordinator in &self.groups.coordinators {
            coordinator.members.expire_sessions().await;
            self.expire_unused(coordinator).await;
        }
        self.release_what_was_taken_over().await;
    }

    /// Reads the partitions that this broker has come to lead, and forgets those that it no longer does.
    pub async fn replay_what_is_due(&self) {
        for coordinator in &self.groups.coordinators {
            self.replay_if_due(coordinator).await;
        }
    }

    async fn follow_leadership(&self, coordinator: &Arc<Coordinator>) -> ! {
        let store = &coordinator.store;
        loop {
            self.replay_if_due(coordinator).await;
            let replayed_in = store.replayed.lock().as_ref().map(|&(epoch, _)| epoch);
            match store.topic.replica(store.index).filter(|replica| replica.serving_epoch() == replayed_in) {
                // The limit is for a replica that is closed, and opened again as another.
                Some(replica) => drop(timeout(SESSIONS_INTERVAL, replica.await_other_epoch(replayed_in)).await),
                None => sleep(REPLAY_RETRY).await,
            }
        }
    }

    async fn replay_if_due(&self, coordinator: &Arc<Coordinator>) {
        let store = &coordinator.store;
        let epoch = store.epoch();
        if epoch == store.replayed.lock().as_ref().map(|&(epoch, _)| epoch) {
            return;
        }
        coordinator.forget_all();
        self.transactions.forget_all(store.index);
        // Offsets in a topic that this broker has not heard of would be taken for those of a deleted one.
        let knows_all_topics = self.topics.brokers().catalog_revision() <= self.topics.revision();
        let Some(epoch) = epoch.filter(|_| knows_all_topics && store.is_settled()) else { return };

        let outcome = match self.replay(coordinator, epoch).await {
            Ok(()) => Ok(()),
            Err(error) if error.kind() == ErrorKind::NotLeader => return,
            Err(error) => {
                let index = store.index;
                tracing::error!(
                    "the groups and transactions of {GROUPS_TOPIC}-{index} are not served until a restart: {error}"
                );
                Err(Offline::because(GROUPS_TOPIC, index, &error).into())
            }
        };
        *store.replayed.lock() = Some((epoch, outcome));
    }

    async fn replay(&self, coordinator: &Arc<Coordinator>, epoch: LeaderEpoch) -> Result<()> {
        let mut stored = read(coordinator).await?;
        if has_yet_to_take_over(&coordinator.store, &stored) {
            if let Err(error) = take_over(&self.groups, &coordinator.store, epoch, &stored).await {
                tracing::debug!("{GROUPS_TOPIC}-{} has yet to take over its groups: {error}", coordinator.store.index);
                return Err(GroupError::NotCoordinator.into());
            }
            stored = read(coordinator).await?;
        }
        let coordinator = coordinator.clone();
        let transactions = self.transactions.clone();
        blocking(move || {
            *coordinator.foreign.lock() = Foreign::take_from(&mut stored, &coordinator.store);
            transactions.restore(&coordinator.store, epoch, &stored);
            coordinator.restore(stored);
            Ok(())
        })
        .await
    }

    async fn expire_unused(&self, coordinator: &Coordinator) {
        if coordinator.check_is_served().is_ok() {
            coordinator.expire_unused().await;
            self.transactions.expire_unused(coordinator.store.index).await;
        }
    }

    async fn release_what_was_taken_over(&self) {
        if let Err(error) = release_what_was_taken_over(&self.groups).await {
            tracing::debug!("{GROUPS_TOPIC}-0 keeps other partitions' groups for now: {error}");
        }
    }
}

async fn read(coordinator: &Coordinator) -> Result<Stored> {
    let store = coordinator.store.clone();
    blocking(move || store.read()).await
}
