//! Shows the view to the topics, and carries their calls to the other brokers.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::timeout;
use weir_base::{NodeId, Result, Revision, TopicId, Watched};
use weir_catalog::Catalog;
use weir_log::{CheckedClock, Clock, LeaderEpoch};
use weir_partition::{Membership, Partition, Placement, Session};
use weir_settings::ClusterSettings;
use weir_topics::calls::Message;
use weir_topics::folders::DataFolders;
use weir_topics::{Brokers, NewReplicas, Offline, Opened, Placer, ReplicaStore, Timeouts};

use crate::etcd::{Metadata, View};
use crate::member::Member;
use crate::{ClusterError, Peers};

pub struct ClusterBrokers {
    pub session: Session,
    pub metadata: Arc<Metadata>,
    pub peers: Arc<dyn Peers>,
    /// The `latest` of the view that this broker's replicas have taken their roles from.
    pub roles_view: Watched<Revision>,
    pub member: Arc<Member>,
    pub clock: Arc<CheckedClock>,
    timeouts: Timeouts,
}

impl ClusterBrokers {
    pub fn new(
        member: &Arc<Member>,
        settings: &ClusterSettings,
        metadata: &Arc<Metadata>,
        peers: Arc<dyn Peers>,
        clock: Arc<CheckedClock>,
    ) -> Arc<Self> {
        let failover = settings.session_timeout * 2;
        // Long enough for a leader that has died to be replaced, or a follower that has died to be dropped.
        let answer = (settings.max_lag * 3 / 2).max(failover);
        let timeouts = Timeouts { failover, retry: answer, answer, max_lag: settings.max_lag };
        clock.await_peers(true);
        Arc::new(Self {
            session: member.session,
            metadata: metadata.clone(),
            peers,
            roles_view: Watched::default(),
            member: member.clone(),
            clock,
            timeouts,
        })
    }
}

#[async_trait]
impl Brokers for ClusterBrokers {
    fn node(&self) -> NodeId {
        self.session.node
    }

    fn others(&self) -> Vec<NodeId> {
        self.metadata.view().members.keys().copied().filter(|&node| node != self.node()).collect()
    }

    fn is_in_good_standing(&self) -> bool {
        self.member.is_in_good_standing()
    }

    fn assignable(&self) -> usize {
        self.metadata.view().assignable().len()
    }

    fn timeouts(&self) -> Timeouts {
        self.timeouts
    }

    fn placement(&self, topic: &TopicId, index: u32, _: Option<&Partition>) -> Placement {
        let view = self.metadata.view();
        let placement = view.placement(topic, index).cloned().unwrap_or_default();
        Placement { leader: placement.leader.filter(|_| view.leader(topic, index).is_some()), ..placement }
    }

    fn leader(&self, topic: &TopicId, index: u32) -> Option<NodeId> {
        self.metadata.view().leader(topic, index)
    }

    fn catalog_revision(&self) -> Revision {
        self.metadata.view().catalog.revision
    }

    /// Brokers number their runs without asking each other, so the time keeps them apart.
    fn run_id_floor(&self) -> u64 {
        self.clock.now().0.unsigned_abs()
    }

    async fn refresh(&self) -> Result<Revision> {
        Ok(self.metadata.refresh().await?.latest)
    }

    async fn await_roles(&self, view: Revision) {
        self.roles_view.wait_until(|&assumed| assumed >= view).await;
    }

    async fn await_placed(&self, topic: &TopicId, partitions: u32) {
        let is_ready = |view: &View, index: u32| {
            let is_full =
                |it: &Placement| it.replicas.iter().all(|&node| it.in_sync.contains(&node) || !view.is_up(node));
            view.leader(topic, index).is_some() && view.placement(topic, index).is_some_and(is_full)
        };
        let are_ready = |view: &View| (0..partitions).all(|index| is_ready(view, index));
        let _ = timeout(self.timeouts.answer, self.metadata.await_view(are_ready)).await;
    }

    async fn still_leads(&self, topic: &TopicId, index: u32, epoch: LeaderEpoch) -> bool {
        if self.metadata.outage().is_some() {
            return false;
        }
        let Ok(Ok(view)) = timeout(self.timeouts.answer, self.metadata.refresh()).await else { return false };
        view.placement(topic, index).is_some_and(|it| it.epoch == epoch && it.leader == Some(self.session))
    }

    async fn send(&self, node: NodeId, request: Message, limit: Duration) -> Result<Message> {
        // Not the view itself, which a call that waits for long would keep in memory.
        let members = self.metadata.view().members.clone();
        let member = members.get(&node).ok_or(ClusterError::Down { node })?;
        tokio::select! {
            biased;
            answer = timeout(limit, self.peers.call(&member.address, request)) => {
                Ok(answer.map_err(|_| ClusterError::NoAnswer { node })??)
            }
            () = self.metadata.await_departure(member.session) => Err(ClusterError::NoAnswer { node }.into()),
        }
    }
}

/// Leaves it to the controller to say where partitions go.
pub struct ControllerPlaces;

impl Placer for ControllerPlaces {
    fn fill_slots(&self, _: &ReplicaStore, topic: &NewReplicas<'_>) -> Result<Opened> {
        let new = topic.slots.len() as u32..topic.record.partitions;
        Ok(new.map(|index| (index, Err(Offline::elsewhere(topic.name, index)))).collect())
    }

    fn check_can_delete(&self, _: &DataFolders, _: &str, _: u32) -> Result<()> {
        Ok(())
    }

    /// They are kept for good, since any broker that ever had a replica may yet come back.
    fn forget_deletions(&self, _: &mut Catalog) {}
}
