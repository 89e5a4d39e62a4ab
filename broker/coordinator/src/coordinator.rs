//! The groups of one partition of their topic, which the broker that leads it serves.

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_access::{Caller, Need, Right};
use weir_base::{NodeId, Result, name};
use weir_topics::{Leaders, Topic, Topics};

use crate::hand_over::Foreign;
use crate::rights::hide_unreadable;
use crate::store::{Key, Store, Stored};
use crate::{GroupError, GroupInfo, Members, Offsets};

/// Some of the consumer groups.
pub struct Coordinator {
    /// Who is in each.
    pub members: Arc<Members>,
    /// How far each has read.
    pub offsets: Arc<Offsets>,
    pub(crate) store: Arc<Store>,
    pub(crate) foreign: parking_lot::Mutex<Foreign>,
}

impl Coordinator {
    pub(crate) fn new(topics: &Arc<Topics>, leaders: &Arc<Leaders>, topic: &Arc<Topic>, index: u32) -> Self {
        let store = Arc::new(Store::new(topic, index));
        let members = Arc::new(Members::new(topics, &store));
        let offsets = Arc::new(Offsets::new(topics, leaders, &store, &members));
        Self { members, offsets, store, foreign: Default::default() }
    }

    /// The broker that serves them, if there is one.
    pub fn node(&self) -> Option<NodeId> {
        self.store.leader()
    }

    /// The topic and the partition that they are kept in.
    pub fn partition(&self) -> (&Topic, u32) {
        (&self.store.topic, self.store.index)
    }

    /// Fails unless this broker serves them, and has read them.
    pub fn check_is_served(&self) -> Result<()> {
        self.store.check_is_replayed().map(drop)
    }

    /// The groups that are `wanted`, of those that have members or offsets or lately had.
    pub fn list(&self, wanted: impl Fn(&str) -> bool) -> Result<BTreeMap<String, GroupInfo>> {
        let epoch = self.store.check_is_replayed()?;
        let mut groups = self.members.describe(&wanted);
        for (name, offsets) in self.offsets.of_groups(wanted) {
            groups.entry(name).or_default().offsets = offsets;
        }
        self.store.check_is_replayed_in(epoch)?;
        Ok(groups)
    }

    /// The caller's groups, of those that are `wanted`, without the topics that they may not read.
    pub fn list_for(&self, caller: &Caller, wanted: impl Fn(&str) -> bool) -> Result<BTreeMap<String, GroupInfo>> {
        Ok(hide_unreadable(self.list(wanted)?, caller))
    }

    /// One group.
    pub fn get(&self, name: &str) -> Result<GroupInfo> {
        self.list(|other| other == name)?.remove(name).ok_or_else(|| GroupError::Unknown { group: name.into() }.into())
    }

    /// Deleting a group can let records go that it has not read, so it takes admin on each of its topics.
    pub fn check_may_delete(&self, caller: &Caller, name: &str) -> Result<()> {
        caller.check(Need::Group(name))?;
        caller.check(Need::Somewhere(Right::Admin))?;
        self.check_is_served()?;
        let mut offsets = self.offsets.of_groups(|group| group == name).into_values().flatten();
        offsets.try_for_each(|offset| caller.check(Need::Topic(Right::Admin, &offset.topic)))
    }

    /// Deletes a group that has no members, with its offsets.
    pub async fn delete(&self, name: &str) -> Result<()> {
        name::check_group(name)?;
        self.get(name)?;
        self.members.delete(name).await?;
        self.offsets.delete_group(name).await
    }

    pub(crate) fn restore(&self, Stored { values, doubtful_below }: Stored) {
        self.members.restore(&values, doubtful_below);
        let mut in_order = Vec::from_iter(values);
        in_order.sort_by_key(|(_, (_, at))| *at);
        for (key, (value, at)) in in_order {
            match key {
                Key::Offset(key) => self.offsets.restore(key, &value, at, at < doubtful_below),
                Key::Pending(key) => self.offsets.restore_staged(key, &value),
                _ => {}
            }
        }
    }

    pub(crate) fn forget_all(&self) {
        *self.store.replayed.lock() = None;
        self.members.forget_all();
        self.offsets.forget_all();
        *self.foreign.lock() = Foreign::default();
    }

    pub(crate) async fn expire_unused(&self) {
        self.offsets.forget_deleted_topics().await;
        self.members.expire_groups(self.offsets.of_groups(|_| true).into_keys().collect()).await;
    }
}
