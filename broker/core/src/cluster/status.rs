//! How the cluster stands, as this broker sees it.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use schemars::JsonSchema;
use serde::Serialize;

use super::{NodeId, Placement};
use crate::{Broker, Error, Result, Topic};

/// The brokers, and the partitions that are not as they should be.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ClusterStatus {
    /// What tells its data from any other cluster's.
    pub id: String,
    /// False for a single broker.
    pub clustered: bool,
    /// The broker that says so.
    pub broker: NodeId,
    /// The broker that elects leaders.
    pub controller: Option<NodeId>,
    /// Why etcd cannot be read, in which case all else is as it last was.
    pub etcd_error: Option<String>,
    /// Those that are up, or have replicas.
    pub brokers: Vec<BrokerStatus>,
    /// How many partitions there are, with the one that groups are kept in.
    pub partitions: usize,
    /// Those that are not as they should be.
    pub troubled: Vec<PartitionStatus>,
}

/// One broker.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct BrokerStatus {
    /// Its `cluster.node.id`.
    pub id: NodeId,
    /// Whether it is there.
    pub state: BrokerState,
    /// Where other brokers reach it.
    pub address: Option<String>,
    /// Where Kafka clients do.
    pub kafka: Option<String>,
    /// The weir that it runs.
    pub version: Option<String>,
    /// How many partitions it leads.
    pub leaders: usize,
    /// How many it has a copy of.
    pub replicas: usize,
    /// How many of those are in sync.
    pub in_sync: usize,
    /// Whether it is given no replicas.
    pub drained: bool,
    /// Whether the topics, topic defaults or policies in its file are not those that the cluster goes by.
    pub file_differs: bool,
}

/// Whether a broker is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BrokerState {
    /// It renews its lease.
    Up,
    /// It is handing over what it leads.
    Stopping,
    /// Its lease has ended.
    Down,
}

/// A partition that is not as it should be.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PartitionStatus {
    /// Its topic.
    pub topic: String,
    /// Its number.
    pub partition: u32,
    /// The worst that is so of it.
    pub trouble: Trouble,
    /// Its leader.
    pub leader: Option<NodeId>,
    /// Its replicas, the preferred leader first.
    pub replicas: Vec<NodeId>,
    /// Those that are in sync.
    pub isr: BTreeSet<NodeId>,
    /// The replicas that it is moving to.
    pub target: Option<Vec<NodeId>>,
}

/// What is amiss with a partition, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Trouble {
    /// Fewer brokers are up than its `replication_factor`, so it has no replicas yet.
    Unplaced,
    /// No replica that is in sync is up, so it is neither written nor read.
    Leaderless,
    /// Its one replica in sync cannot be opened, or its disk has failed.
    Offline,
    /// Fewer are in sync than `min.insync.replicas`, so it takes no writes.
    BelowMinimum,
    /// Not all its replicas are in sync.
    UnderReplicated,
    /// It is being copied to other brokers.
    Moving,
}

impl Trouble {
    fn of(topic: &Topic, placement: &Placement) -> Option<Self> {
        let Placement { replicas, in_sync, target, .. } = placement;
        let troubles = [
            (replicas.is_empty(), Self::Unplaced),
            (placement.leading().is_none(), Self::Leaderless),
            (placement.is_offline, Self::Offline),
            (in_sync.len() < topic.settings().min_in_sync.min(replicas.len()), Self::BelowMinimum),
            (replicas.iter().any(|node| !in_sync.contains(node)), Self::UnderReplicated),
            (target.is_some(), Self::Moving),
        ];
        troubles.into_iter().find_map(|(is_so, trouble)| is_so.then_some(trouble))
    }
}

impl Broker {
    /// How the cluster stands. A single broker is described as a cluster of one.
    pub fn cluster_status(&self) -> ClusterStatus {
        let (mut placements, mut troubled) = (Vec::new(), Vec::new());
        for topic in self.all_topics() {
            for (partition, placement) in
                (0..topic.partition_count() as u32).map(|index| (index, topic.placement(index)))
            {
                troubled.extend(Trouble::of(&topic, &placement).map(|trouble| PartitionStatus {
                    topic: topic.name().into(),
                    partition,
                    trouble,
                    leader: placement.leading(),
                    replicas: placement.replicas.clone(),
                    isr: placement.in_sync.clone(),
                    target: placement.target.clone(),
                }));
                placements.push(placement);
            }
        }

        let (cluster, loaded) = (self.cluster(), self.registry.loaded());
        let view = cluster.map(|cluster| cluster.view()).unwrap_or_default();
        let describe = |id: NodeId| {
            let (member, is_alone) = (view.members.get(&id), cluster.is_none());
            let count = |is_so: &dyn Fn(&Placement) -> bool| placements.iter().filter(|it| is_so(it)).count();
            BrokerStatus {
                id,
                state: match member.map(|member| member.is_stopping) {
                    Some(true) => BrokerState::Stopping,
                    None if !is_alone => BrokerState::Down,
                    _ => BrokerState::Up,
                },
                address: member.map(|member| member.address.to_string()),
                kafka: (if is_alone {
                    loaded.settings.kafka_address()
                } else {
                    member.and_then(|it| it.kafka.clone())
                })
                .map(|address| address.to_string()),
                version: member.map(|it| it.version.clone()).or(is_alone.then(|| env!("CARGO_PKG_VERSION").into())),
                leaders: count(&|it| it.leading() == Some(id)),
                replicas: count(&|it| it.holders().contains(&id)),
                in_sync: count(&|it| it.in_sync.contains(&id)),
                drained: view.drained.contains(&id),
                file_differs: member.is_some_and(|member| Some(&member.file) != loaded.file.as_ref()),
            }
        };
        let known =
            placements.iter().flat_map(Placement::holders).chain(view.members.keys().copied()).chain([self.node()]);
        ClusterStatus {
            id: self.cluster_id().into(),
            clustered: cluster.is_some(),
            broker: self.node(),
            controller: view.controller.as_ref().map(|it| it.node).or(cluster.is_none().then(|| self.node())),
            etcd_error: cluster.and_then(|cluster| cluster.outage.lock().clone()),
            brokers: BTreeSet::from_iter(known).into_iter().map(describe).collect(),
            partitions: placements.len(),
            troubled,
        }
    }

    /// Fails until this broker has joined its cluster and opened its replicas, and again once it is stopping.
    pub fn check_is_ready(&self) -> Result<()> {
        let is_ready =
            self.cluster().is_none_or(|it| it.is_housed.load(Ordering::Relaxed) && !it.member.borrow().is_stopping);
        if is_ready {
            Ok(())
        } else {
            Err(Error::Unreachable("this broker is joining its cluster, or leaving it".into()))
        }
    }
}
