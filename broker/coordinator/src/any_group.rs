//! A group under either protocol. It changes from one to the other only while it has no members.

use std::time::Duration;

use serde_json::json;
use weir_log::Timestamp;
use weir_topics::{PartitionId, Topic, Topics};

use crate::consumer::ConsumerGroup;
use crate::group::Group;
use crate::info::{describe, describe_consumers};
use crate::store::Key;
use crate::{Claim, GroupInfo, MemberError};

pub enum AnyGroup {
    Classic(Group),
    Consumer(ConsumerGroup),
}

/// How offsets are committed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Committing {
    AtOnce,
    InTransaction,
}

impl Default for AnyGroup {
    fn default() -> Self {
        Self::Classic(Group::default())
    }
}

impl AnyGroup {
    /// The records that remove a group.
    pub fn removal(name: &str) -> [(Key, Option<String>); 2] {
        [(Key::Members { group: name.into() }, None), (Key::Consumers { group: name.into() }, None)]
    }

    /// The group, for a member that wants to join it under the classic protocol.
    pub fn for_classic(&mut self) -> Result<&mut Group, MemberError> {
        if matches!(self, Self::Consumer(_)) && !self.has_members() {
            *self = Self::default();
        }
        if let Self::Classic(group) = self { Ok(group) } else { Err(MemberError::NoCommonProtocol) }
    }

    /// The same under KIP-848.
    pub fn for_consumer(&mut self) -> Result<&mut ConsumerGroup, MemberError> {
        if matches!(self, Self::Classic(_)) && !self.has_members() {
            *self = Self::Consumer(ConsumerGroup::default());
        }
        if let Self::Consumer(group) = self { Ok(group) } else { Err(MemberError::IsClassic) }
    }

    pub fn has_members(&self) -> bool {
        match self {
            Self::Classic(group) => !group.members.is_empty(),
            Self::Consumer(group) => !group.members.is_empty(),
        }
    }

    pub fn deserted_since(&self) -> Option<Timestamp> {
        match self {
            Self::Classic(group) => group.is_deserted().then_some(group.since),
            Self::Consumer(group) => group.members.is_empty().then_some(group.since),
        }
    }

    /// Whether a member subscribes to the topic, or has not said what it reads.
    pub fn may_read(&self, topic: &Topic) -> bool {
        match self {
            Self::Classic(group) => {
                group.members.values().any(|it| it.join.topics.as_ref().is_none_or(|all| all.contains(topic.name())))
            }
            Self::Consumer(group) => group.members.values().any(|member| member.topics.contains_key(topic.id())),
        }
    }

    pub fn check_may_commit(
        &mut self,
        claim: Claim<'_>,
        partitions: &[PartitionId],
        how: Committing,
        now: Timestamp,
    ) -> Result<(), MemberError> {
        match self {
            Self::Classic(group) if how == Committing::AtOnce => group.check_may_commit(claim, now),
            Self::Classic(group) => group.check_is_current(claim, now),
            Self::Consumer(group) => group.check_may_commit(claim, partitions),
        }
    }

    pub fn leave(&mut self, id: &str, instance: Option<&str>, now: Timestamp) -> Result<(), MemberError> {
        match self {
            Self::Classic(group) => group.leave(id, instance, now),
            Self::Consumer(group) => group.remove(id, instance, now),
        }
    }

    /// Does what is due by the clock. Under KIP-848 the broker sets the `session_timeout`.
    pub fn advance(&mut self, session_timeout: Duration, now: Timestamp) {
        match self {
            Self::Classic(group) => group.advance(now),
            Self::Consumer(group) => group.advance(session_timeout, now),
        }
    }

    pub fn describe(&self, topics: &Topics) -> GroupInfo {
        match self {
            Self::Classic(group) => describe(group),
            Self::Consumer(group) => describe_consumers(group, topics),
        }
    }

    /// The record that stores it, if it has changed since the last call.
    pub fn take_unsaved(&mut self, name: &str) -> Option<(Key, String)> {
        let group = name.into();
        match self {
            Self::Classic(classic) => Some((Key::Members { group }, classic.unsaved.take()?)),
            Self::Consumer(consumers) => std::mem::take(&mut consumers.is_unsaved)
                .then(|| (Key::Consumers { group }, json!(consumers).to_string())),
        }
    }
}
