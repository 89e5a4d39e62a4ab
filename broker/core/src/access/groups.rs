//! What a caller may see of groups, and do to them.

use std::collections::BTreeMap;

use super::{Caller, Need, Right};
use crate::{Broker, GroupInfo, MemberInfo, Result, Topic};

impl<'a> Need<'a> {
    /// Where a policy deletes what a group has read, a commit for that group is an order to delete.
    pub fn to_commit(group: &'a str, topic: &'a Topic) -> Self {
        let rules = topic.rules();
        let slot = rules.policy.as_ref().filter(|_| rules.may_go_by_groups());
        // A policy that has yet to load may go by any group.
        let decides = slot
            .is_some_and(|slot| slot.last_loaded().map_or(true, |policy| policy.deciding_groups().may_include(group)));
        if decides { Self::DecidingGroup { group, topic: topic.name() } } else { Self::Group(group) }
    }
}

impl Broker {
    /// The caller's groups, of those that are `wanted`, without the topics that they may not read.
    pub fn groups_of(&self, caller: &Caller, wanted: impl Fn(&str) -> bool) -> Result<BTreeMap<String, GroupInfo>> {
        self.check_groups_are_served()?;
        let may_read = |topic: &str| caller.may(Need::Topic(Right::Read, topic));
        let mut groups = self.groups(|name| wanted(name) && caller.may(Need::Group(name)));
        for group in groups.values_mut() {
            group.offsets.retain(|offset| may_read(&offset.topic));
            let is_hidden = |member: &MemberInfo| member.assignment.partitions.keys().any(|topic| !may_read(topic));
            if group.members.iter().any(is_hidden) {
                for MemberInfo { metadata, assignment, .. } in &mut group.members {
                    assignment.partitions.retain(|topic, _| may_read(topic));
                    // These name the same topics.
                    (*metadata, assignment.bytes) = Default::default();
                }
            }
        }
        Ok(groups)
    }

    /// Deleting a group can let records go that it has not read, so it takes admin on each of its topics.
    pub fn check_may_delete_group(&self, caller: &Caller, name: &str) -> Result<()> {
        caller.check(Need::Group(name))?;
        caller.check(Need::Somewhere(Right::Admin))?;
        self.check_groups_are_served()?;
        let mut offsets = self.group_offsets(|group| group == name).into_values().flatten();
        offsets.try_for_each(|offset| caller.check(Need::Topic(Right::Admin, &offset.topic)))
    }
}
