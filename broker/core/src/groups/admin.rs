//! Listing groups, and deleting them or their offsets.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::coordinator::check_has_no_members;
use super::group::Group;
use super::member::Member;
use super::store::Key;
use super::{Assignment, GroupOffset, GroupState, Opaque, offsets};
use crate::{Broker, Error, Result, Topic, name};

/// A group as it stands.
#[derive(Clone, Debug, Default)]
pub struct GroupInfo {
    /// Where it stands.
    pub state: GroupState,
    /// Its kind, such as `consumer`; empty if it has only ever committed offsets.
    pub protocol_type: String,
    /// How its members share out the work, once they have.
    pub protocol: String,
    /// Its members.
    pub members: Vec<MemberInfo>,
    /// Its offsets, in order of topic.
    pub offsets: Vec<GroupOffset>,
}

/// A member as it stands.
#[derive(Clone, Debug)]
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
}

fn describe(group: &Group) -> GroupInfo {
    let is_stable = group.state == GroupState::Stable;
    let member = |(id, Member { join, assignment, .. }): (&String, &Member)| MemberInfo {
        id: id.clone(),
        instance_id: join.instance_id.clone(),
        client_id: join.client_id.clone(),
        client_host: join.client_host.clone(),
        metadata: join.metadata(&group.protocol).filter(|_| is_stable).cloned().unwrap_or_default(),
        assignment: if is_stable { assignment.clone() } else { Assignment::default() },
    };
    GroupInfo {
        state: group.state,
        protocol_type: group.protocol_type.clone(),
        protocol: if is_stable { group.protocol.clone() } else { String::new() },
        members: group.members.iter().map(member).collect(),
        offsets: Vec::new(),
    }
}

impl Broker {
    /// The groups that are `wanted`, of those that have members or offsets or lately had.
    pub fn groups(&self, wanted: impl Fn(&str) -> bool) -> BTreeMap<String, GroupInfo> {
        let described = |(name, group): (&String, &Group)| wanted(name).then(|| (name.clone(), describe(group)));
        let mut groups: BTreeMap<String, GroupInfo> = self.groups.members.lock().iter().filter_map(described).collect();
        for (name, offsets) in self.group_offsets(wanted) {
            groups.entry(name).or_default().offsets = offsets;
        }
        groups
    }

    /// One group.
    pub fn group(&self, name: &str) -> Result<GroupInfo> {
        self.groups(|other| other == name).remove(name).ok_or_else(|| Error::UnknownGroup(name::quoted(name)))
    }

    /// Deletes a group that has no members, with its offsets.
    pub async fn delete_group(self: &Arc<Self>, name: &str) -> Result<()> {
        name::check_group(name).map_err(Error::InvalidName)?;
        self.group(name)?;
        let saving = self.groups.saving.lock().await;
        {
            let mut groups = self.groups.members.lock();
            groups.get(name).map_or(Ok(()), |group| check_has_no_members(name, group))?;
            groups.remove(name);
        }
        self.groups.store.write(vec![(Key::Members { group: name.into() }, None)]).await?;
        drop(saving);
        let keys = self.groups.offsets.keys_where(|key| key.group == name);
        self.change_offsets(keys.into_iter().map(|key| (key, None)).collect()).await
    }

    /// Deletes a group's offsets in some partitions of a topic that none of its members reads.
    pub async fn delete_offsets(self: &Arc<Self>, name: &str, topic: &Topic, partitions: &[u32]) -> Result<()> {
        let may_read = |member: &Member| member.join.topics.as_ref().is_none_or(|topics| topics.contains(topic.name()));
        if self.groups.members.lock().get(name).is_some_and(|group| group.members.values().any(may_read)) {
            let (name, topic) = (name::quoted(name), topic.name());
            return Err(Error::InUse(format!("group {name} is reading topic {topic}; stop its consumers first")));
        }
        self.change_offsets(partitions.iter().map(|&partition| (offsets::key(name, topic, partition), None)).collect())
            .await
    }
}
