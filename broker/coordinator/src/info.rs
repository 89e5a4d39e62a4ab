//! Groups as they are shown.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_log::Offset;
use weir_topics::{PartitionId, Topics};

use crate::consumer::{Consumer, ConsumerGroup, Heartbeat, Subscription};
use crate::group::Group;
use crate::member::Member;
use crate::{Assignment, GroupState, Opaque};

/// The next offset that a group will read in one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GroupOffset {
    /// The topic.
    pub topic: String,
    /// The partition.
    pub partition: i64,
    /// The offset.
    pub offset: Offset,
}

/// A group as it stands.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GroupInfo {
    /// Where it stands.
    pub state: GroupState,
    /// Its kind, such as `consumer`; empty if it has only ever committed offsets.
    pub protocol_type: String,
    /// How its members share out the work, once they have.
    pub protocol: String,
    /// Its members.
    pub members: Vec<MemberInfo>,
    /// Its epoch, if it is under KIP-848.
    pub epoch: Option<i32>,
    /// Its offsets, in order of topic.
    pub offsets: Vec<GroupOffset>,
}

/// A member as it stands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberInfo {
    /// The id that the group gave it.
    pub id: String,
    /// Its `group.instance.id`.
    pub instance_id: Option<String>,
    /// The client's name for itself.
    pub client_id: String,
    /// Where it connects from.
    pub client_host: String,
    /// What it told the leader. Empty during a rebalance, as is its assignment.
    pub metadata: Opaque,
    /// Its share of the work.
    pub assignment: Assignment,
    /// What else there is to say of it under KIP-848.
    pub consumer: Option<ConsumerInfo>,
}

/// A member under KIP-848.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConsumerInfo {
    /// Its epoch.
    pub epoch: i32,
    /// What it wants to read.
    pub subscription: Subscription,
    /// The partitions that it is to end up with, by topic.
    pub target: BTreeMap<String, Vec<i32>>,
}

/// A group without its offsets.
pub fn describe(group: &Group) -> GroupInfo {
    let is_stable = group.state == GroupState::Stable;
    let member = |(id, Member { join, assignment, .. }): (&String, &Member)| MemberInfo {
        id: id.clone(),
        instance_id: join.instance_id.clone(),
        client_id: join.client_id.clone(),
        client_host: join.client_host.clone(),
        metadata: join.metadata(&group.protocol).filter(|_| is_stable).cloned().unwrap_or_default(),
        assignment: if is_stable { assignment.clone() } else { Assignment::default() },
        consumer: None,
    };
    GroupInfo {
        state: group.state,
        protocol_type: group.protocol_type.clone(),
        protocol: if is_stable { group.protocol.clone() } else { String::new() },
        members: group.members.iter().map(member).collect(),
        epoch: None,
        offsets: Vec::new(),
    }
}

/// The same under KIP-848.
pub fn describe_consumers(group: &ConsumerGroup, topics: &Topics) -> GroupInfo {
    let member = |(id, member): (&String, &Consumer)| MemberInfo {
        id: id.clone(),
        instance_id: member.instance_id.clone(),
        client_id: member.client_id.clone(),
        client_host: member.client_host.clone(),
        metadata: Opaque::default(),
        assignment: Assignment { bytes: Opaque::default(), partitions: by_topic(member.assigned.0.keys(), topics) },
        consumer: Some(ConsumerInfo {
            epoch: if member.is_away { Heartbeat::LEAVES_FOR_NOW } else { member.epoch },
            subscription: member.subscription.clone(),
            target: by_topic(member.target.iter(), topics),
        }),
    };
    let state = match group.is_settled() {
        _ if group.members.is_empty() => GroupState::Empty,
        true => GroupState::Stable,
        false => GroupState::Reconciling,
    };
    GroupInfo {
        state,
        protocol_type: "consumer".into(),
        protocol: group.assignor.name().into(),
        members: group.members.iter().map(member).collect(),
        epoch: Some(group.epoch),
        offsets: Vec::new(),
    }
}

fn by_topic<'a>(partitions: impl Iterator<Item = &'a PartitionId>, topics: &Topics) -> BTreeMap<String, Vec<i32>> {
    let mut all: BTreeMap<String, Vec<i32>> = BTreeMap::new();
    for (topic, index) in partitions.filter_map(|id| Some((topics.with_id(&id.topic)?, id.index))) {
        all.entry(topic.name().into()).or_default().push(index as i32);
    }
    all
}
