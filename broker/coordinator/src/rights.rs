//! What a caller may see of groups, and what it takes to commit for one.

use std::collections::BTreeMap;

use weir_access::{Caller, Need, Right};
use weir_base::Revision;
use weir_topics::{Topic, Topics};

use crate::consumer::{Resolver, Subscribed, Subscription};
use crate::{GroupInfo, MemberInfo, Opaque, Pattern};

/// Where a policy deletes what a group has read, a commit for that group is an order to delete.
pub fn need_to_commit<'a>(group: &'a str, topic: &'a Topic) -> Need<'a> {
    let rules = topic.rules();
    let slot = rules.policy.as_ref().filter(|_| rules.may_go_by_groups());
    // A policy that has yet to load may go by any group.
    let decides =
        slot.is_some_and(|slot| slot.last_loaded().map_or(true, |policy| policy.deciding_groups().may_include(group)));
    if decides { Need::DecidingGroup { group, topic: topic.name() } } else { Need::Group(group) }
}

/// Leaves the caller's groups, without the topics that they may not read.
pub fn hide_unreadable(mut groups: BTreeMap<String, GroupInfo>, caller: &Caller) -> BTreeMap<String, GroupInfo> {
    groups.retain(|name, _| caller.may(Need::Group(name)));
    groups.values_mut().for_each(|group| hide_unreadable_topics(group, caller));
    groups
}

fn hide_unreadable_topics(group: &mut GroupInfo, caller: &Caller) {
    let may_read = |topic: &str| caller.may(Need::Topic(Right::Read, topic));
    group.offsets.retain(|offset| may_read(&offset.topic));
    for consumer in group.members.iter_mut().filter_map(|member| member.consumer.as_mut()) {
        consumer.subscription.names.retain(|topic| may_read(topic));
        consumer.target.retain(|topic, _| may_read(topic));
    }
    let has_hidden = |member: &MemberInfo| member.assignment.partitions.keys().any(|topic| !may_read(topic));
    if !group.members.iter().any(has_hidden) {
        return;
    }
    for member in &mut group.members {
        member.assignment.partitions.retain(|topic, _| may_read(topic));
        // These bytes name the same topics.
        member.metadata = Opaque::default();
        member.assignment.bytes = Opaque::default();
    }
}

/// The topics that a caller may read.
pub struct Readable<'a> {
    pub topics: &'a Topics,
    pub caller: &'a Caller,
}

impl Resolver for Readable<'_> {
    fn revision(&self) -> Revision {
        self.topics.revision()
    }

    fn resolve(&self, Subscription { names, pattern }: &Subscription) -> Subscribed {
        let mut found = Vec::from_iter(names.iter().flat_map(|name| self.topics.get(name)));
        // It was checked when the member sent it.
        if let Some(pattern) = Pattern::new(pattern).ok().filter(|_| !pattern.is_empty()) {
            found.extend(self.topics.list().into_iter().filter(|topic| pattern.matches(topic.name())));
        }
        found.retain(|topic| self.caller.may(Need::Topic(Right::Read, topic.name())));
        found.iter().map(|topic| (topic.id().clone(), topic.partition_count() as u32)).collect()
    }
}
