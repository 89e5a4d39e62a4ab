//! How the cluster stands, as this broker sees it.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;
use weir_base::NodeId;
use weir_partition::Placement;
use weir_topics::{GROUPS_TOPIC, Topic, Topics};

use crate::etcd::{Metadata, View};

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
    /// Why etcd cannot be read or changed, in which case all else is as it last was.
    pub etcd_error: Option<String>,
    /// Those that are up, or have replicas or the files of former ones.
    pub brokers: Vec<BrokerStatus>,
    /// How many partitions there are, with those that groups are kept in.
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
    /// Whether nothing waits for it, until it starts again.
    pub written_off: bool,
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
    /// Its disk does not answer, so others lead where they can.
    Stalled,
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
    /// Its leader has just started, and waits for another that is in sync to confirm that its log is no earlier copy.
    Unconfirmed,
    /// Fewer are in sync than `min.insync.replicas`, so it takes no writes.
    BelowMinimum,
    /// Fewer are in sync than it is to have.
    UnderReplicated,
    /// It is being copied to other brokers.
    Moving,
}

impl Trouble {
    fn of(topic: &Topic, placement: &Placement, is_member: impl Fn(&NodeId) -> bool) -> Option<Self> {
        let Placement { replicas, in_sync, target, .. } = placement;
        // Groups make do with the brokers that there are.
        let is_short = placement.intended().len() < topic.replication_factor() as usize && topic.name() != GROUPS_TOPIC;
        let troubles = [
            (replicas.is_empty(), Self::Unplaced),
            (placement.leading().is_none(), Self::Leaderless),
            (placement.is_offline, Self::Offline),
            // A leader that is confirmed drops the others at once.
            (in_sync.len() > 1 && in_sync.iter().filter(|node| is_member(node)).count() == 1, Self::Unconfirmed),
            (in_sync.len() < topic.settings().min_in_sync.min(replicas.len()), Self::BelowMinimum),
            (is_short || replicas.iter().any(|node| !in_sync.contains(node)), Self::UnderReplicated),
            (target.is_some(), Self::Moving),
        ];
        troubles.into_iter().find_map(|(is_so, trouble)| is_so.then_some(trouble))
    }
}

impl ClusterStatus {
    /// Without `metadata`, it describes a single broker as a cluster of one.
    pub(crate) fn of(topics: &Topics, metadata: Option<&Metadata>) -> Self {
        let own = topics.brokers().node();
        let members = BTreeSet::from_iter(topics.brokers().others().into_iter().chain([own]));
        let mut placements = Vec::new();
        let mut troubled = Vec::new();
        for topic in topics.all() {
            for partition in 0..topic.partition_count() as u32 {
                let placement = topic.placement(partition);
                troubled.extend(Trouble::of(&topic, &placement, |node| members.contains(node)).map(|trouble| {
                    PartitionStatus {
                        topic: topic.name().into(),
                        partition,
                        trouble,
                        leader: placement.leading(),
                        replicas: placement.replicas.clone(),
                        isr: placement.in_sync.clone(),
                        target: placement.target.clone(),
                    }
                }));
                placements.push(placement);
            }
        }

        let view = metadata.map(Metadata::view);
        let describe = |id: NodeId| match &view {
            Some(view) => BrokerStatus::with_replicas(id, &placements).as_member(view),
            None => BrokerStatus {
                state: BrokerState::Up,
                kafka: topics.settings().kafka_address().map(|address| address.to_string()),
                version: Some(env!("CARGO_PKG_VERSION").into()),
                ..BrokerStatus::with_replicas(id, &placements)
            },
        };
        let holders =
            placements.iter().flat_map(|placement| placement.holders().into_iter().chain(placement.departed.clone()));
        let known: BTreeSet<NodeId> = holders.chain(members).collect();
        Self {
            id: topics.catalog().cluster_id,
            clustered: view.is_some(),
            broker: own,
            controller: view.as_ref().map_or(Some(own), |view| view.controller.as_ref().map(|it| it.node)),
            etcd_error: metadata.and_then(Metadata::trouble),
            brokers: known.into_iter().map(describe).collect(),
            partitions: placements.len(),
            troubled,
        }
    }
}

impl BrokerStatus {
    /// A broker of which only its replicas are known.
    fn with_replicas(id: NodeId, placements: &[Placement]) -> Self {
        Self {
            id,
            state: BrokerState::Down,
            address: None,
            kafka: None,
            version: None,
            leaders: placements.iter().filter(|placement| placement.leading() == Some(id)).count(),
            replicas: placements.iter().filter(|placement| placement.holders().contains(&id)).count(),
            in_sync: placements.iter().filter(|placement| placement.in_sync.contains(&id)).count(),
            drained: false,
            written_off: false,
            file_differs: false,
        }
    }

    fn as_member(&self, view: &View) -> Self {
        let known = Self {
            drained: view.drained.contains(&self.id),
            written_off: view.written_off.contains(&self.id),
            ..self.clone()
        };
        let Some(member) = view.members.get(&self.id).filter(|it| !it.is_of_earlier_release()) else { return known };
        Self {
            state: match (member.is_stopping, member.is_stalled) {
                (true, _) => BrokerState::Stopping,
                (false, true) => BrokerState::Stalled,
                (false, false) => BrokerState::Up,
            },
            address: Some(member.address.to_string()),
            kafka: member.kafka.as_ref().map(ToString::to_string),
            version: Some(member.version.clone()),
            file_differs: Some(&member.file) != view.catalog.file.as_ref(),
            ..known
        }
    }
}
