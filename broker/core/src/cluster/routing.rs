//! Which broker a request is for, and getting it there.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};
use weir_log::{Misorder, Offset};

use super::{Cluster, NodeId, Placement, Request, Session, Stream, View};
use crate::metadata::TopicId;
use crate::settings::Advertised;
use crate::{Broker, Error, Partition, Result, Topic, groups};

/// How soon a request that found no leader looks again.
const PAUSE: Duration = Duration::from_millis(20);

/// Another broker, for as long as it leads a partition.
#[derive(Clone, Debug)]
pub struct Owner {
    /// Which run of which broker.
    pub session: Session,
    address: Advertised,
    partition: (TopicId, u32),
}

impl Cluster {
    /// How long a request waits for a partition to have a leader.
    pub fn failover(&self) -> Duration {
        self.settings.session_timeout * 2
    }

    /// Has a partition's leader append and commit `batches`. They are sent again only where nothing was done.
    pub async fn deliver(&self, topic: &Arc<Topic>, index: u32, batches: Vec<u8>) -> Result<Range<Offset>> {
        let (deadline, request) = (Instant::now() + self.failover(), Request::Produce(topic.id().clone(), index));
        loop {
            let outcome = match self.view().leader(topic.id(), index) {
                None => Err(topic.no_leader(index)),
                Some(node) if node == self.node() => topic.produce_here(index, batches.clone()).await,
                Some(node) => {
                    self.ask(node, &request, batches.clone(), self.patience() * 2).await.map(|(offsets, _)| offsets)
                }
            };
            match outcome {
                Err(Error::NotLeader(_) | Error::Unreachable(_)) if Instant::now() < deadline => sleep(PAUSE).await,
                outcome => return outcome,
            }
        }
    }

    /// Waits for a while until each of a topic's partitions is led, and is in sync on all its brokers that are up.
    pub async fn await_placed(&self, topic: &Topic) {
        let is_ready = |view: &View, index: u32| {
            let is_full =
                |it: &Placement| it.replicas.iter().all(|&node| it.in_sync.contains(&node) || !view.is_up(node));
            view.leader(topic.id(), index).is_some() && view.placement(topic.id(), index).is_some_and(is_full)
        };
        let are_ready =
            |view: &View| (0..topic.partition_count() as u32).all(|index| is_ready(view, index)).then_some(());
        let _ = timeout(self.patience(), self.await_view(are_ready)).await;
    }
}

impl Topic {
    /// Where a partition's replicas are. It has a leader only if that is up.
    pub fn placement(&self, index: u32) -> Placement {
        let Some(cluster) = &self.cluster else {
            let (node, open) = (NodeId::ALONE, self.replica(index));
            let (leader, in_sync) =
                (open.as_ref().map(|_| Session { node, run: 0 }), open.iter().map(|_| node).collect());
            let epoch = open.map(|partition| partition.leader_epoch()).unwrap_or_default();
            return Placement { replicas: vec![node], in_sync, leader, epoch, ..Placement::default() };
        };
        let view = cluster.view();
        let placement = view.placement(self.id(), index).cloned().unwrap_or_default();
        Placement { leader: placement.leader.filter(|_| view.leader(self.id(), index).is_some()), ..placement }
    }

    /// Blames a client for being ahead of the log only once etcd confirms that this broker still leads, since
    /// the client may have come from its successor. This blocks.
    pub(crate) fn unless_deposed<T>(&self, partition: &Partition, result: Result<T>) -> Result<T> {
        let is_ahead = match &result {
            Err(Error::Log(weir_log::Error::Misorder(Misorder::Sequence { .. }))) => true,
            Err(Error::Log(weir_log::Error::OutOfRange { offset, log })) => *offset > log.end,
            _ => false,
        };
        let Some(cluster) = self.cluster.as_ref().filter(|_| is_ahead) else { return result };
        let (epoch, is_cut_off) = (partition.leader_epoch(), cluster.outage.lock().is_some());
        let leads = async {
            let view = timeout(cluster.patience(), cluster.refresh()).await.ok()?.ok()?;
            let placement = view.placement(self.id(), partition.index())?;
            Some(placement.epoch == epoch && placement.leader == Some(cluster.session))
        };
        if !is_cut_off && Handle::current().block_on(leads) == Some(true) {
            return result;
        }
        Err(Error::NotLeader(format!("this broker may no longer lead {}; try again", partition.name())))
    }

    pub(crate) fn no_leader(&self, index: u32) -> Error {
        let (name, placement) = (self.name(), self.placement(index));
        Error::NotLeader(match (placement.leading(), Vec::from_iter(placement.in_sync.iter().map(|node| node.0))) {
            (Some(node), _) => format!("{name}-{index} is led by broker {node}, which is not ready; try again"),
            _ if placement.replicas.is_empty() => {
                format!(
                    "{name}-{index} is waiting for {} brokers to be up, which is its replication_factor",
                    self.replication_factor()
                )
            }
            (None, in_sync) => {
                format!("{name}-{index} has no leader, and needs one of the brokers {in_sync:?}; try again")
            }
        })
    }
}

impl Broker {
    /// This broker's id.
    pub fn node(&self) -> NodeId {
        self.cluster().map_or(NodeId::ALONE, |cluster| cluster.node())
    }

    /// The other brokers that are up, and where Kafka clients reach them.
    pub fn other_brokers(&self) -> BTreeMap<NodeId, Advertised> {
        let view = self.cluster().map(|cluster| cluster.view()).unwrap_or_default();
        let others = view.members.iter().filter(|(node, _)| **node != self.node());
        others.filter_map(|(&node, member)| Some((node, member.kafka.clone()?))).collect()
    }

    /// The broker that serves every group, if there is one.
    pub fn coordinator(&self) -> Option<NodeId> {
        self.registry.get(groups::TOPIC)?.placement(0).leading()
    }

    /// Who is to answer a request about a partition, or without one about groups, unless it is this broker.
    /// This waits out an election.
    pub async fn owner_of(&self, partition: Option<(&str, u32)>) -> Result<Option<Owner>> {
        let (name, index) = partition.unwrap_or((groups::TOPIC, 0));
        let topic = if partition.is_some() { self.topic(name).ok() } else { self.registry.get(name) };
        let topic = topic.filter(|topic| (index as usize) < topic.partition_count());
        let Some((cluster, topic)) = self.cluster().zip(topic) else { return Ok(None) };
        let deadline = Instant::now() + cluster.failover();
        loop {
            let view = cluster.view();
            let served = match view.leader(topic.id(), index).and_then(|node| view.members.get(&node)) {
                Some(leader) if leader.session != cluster.session => {
                    let (session, address) = (leader.session, leader.address.clone());
                    return Ok(Some(Owner { session, address, partition: (topic.id().clone(), index) }));
                }
                Some(_) if partition.is_none() => self.check_groups_are_served(),
                Some(_) => topic.partition(index.into()).map(drop),
                None => Err(topic.no_leader(index)),
            };
            match served {
                Err(Error::NotLeader(_)) if Instant::now() < deadline => sleep(PAUSE).await,
                served => return served.map(|()| None),
            }
        }
    }

    /// Opens a connection to the owner's HTTP front end on behalf of `client`.
    pub async fn tunnel_to(&self, owner: &Owner, client: SocketAddr) -> Result<Box<dyn Stream>> {
        let cluster = self.cluster().ok_or_else(|| Error::Unreachable("this broker is in no cluster".into()))?;
        cluster.links.peers.tunnel(&owner.address, client).await
    }

    /// Waits until it no longer is the owner.
    pub async fn deposed(&self, Owner { session, partition: (topic, index), .. }: &Owner) {
        let is_deposed =
            |view: &View| (view.leader(topic, *index) != Some(session.node) || !view.has(*session)).then_some(());
        if let Some(cluster) = self.cluster() {
            cluster.await_view(is_deposed).await;
        }
    }

    /// How long a request may go on looking for its owner.
    pub fn failover_time(&self) -> Duration {
        self.cluster().map_or(Duration::ZERO, |cluster| cluster.failover())
    }
}
