//! Consumer groups: who is in each, and how far each has read.

mod admin;
mod coordinator;
mod group;
mod lag;
mod member;
mod offsets;
mod store;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use weir_log::{LeaderEpoch, Timestamp};

pub use admin::{GroupInfo, MemberInfo};
pub use group::GroupState;
pub(crate) use lag::CommittedOffsets;
pub use lag::Lags;
pub use member::{Assignment, Claim, Join, Joined, MemberError, Opaque, Protocol, Synced};
pub use offsets::{Commit, GroupOffset};
pub(crate) use store::{TOPIC, TOPIC_CONFIG, note_repair};

use crate::metadata::TopicId;
use crate::{Broker, Error, Offline, Result, Topic, blocking};
use group::Group;
use offsets::{Offsets, Rewinds};
use store::{Key, Store, Stored};

pub(crate) struct Groups {
    store: Store,
    pub offsets: Offsets,
    /// The groups that have members, or had.
    members: Mutex<BTreeMap<String, Group>>,
    /// Held while groups' members are stored, so that the last record of each is the newest.
    saving: tokio::sync::Mutex<()>,
    /// The epoch of the store's leader in which it was read, or why that failed. Without it nothing here is known.
    loaded: Mutex<Option<(LeaderEpoch, Result<(), Offline>)>>,
    rewinds: Mutex<BTreeMap<TopicId, Rewinds>>,
}

impl Groups {
    pub fn new(topic: Arc<Topic>) -> Self {
        let (offsets, members, saving, loaded, rewinds) = Default::default();
        Self { store: Store::new(topic), offsets, members, saving, loaded, rewinds }
    }

    fn forget(&self) {
        *self.loaded.lock() = None;
        self.members.lock().clear();
        self.offsets.clear();
        self.rewinds.lock().clear();
    }

    fn load(&self, now: Timestamp) -> Result<()> {
        let (Stored { values, doubtful_below }, mut members) = (self.store.read()?, self.members.lock());
        for (key, (value, at)) in values {
            match key {
                Key::Offset(key) if at < doubtful_below => {
                    self.offsets.apply(key, serde_json::from_slice(&value).ok().map(offsets::Value::doubted), at);
                }
                Key::Offset(key) => self.offsets.apply(key, serde_json::from_slice(&value).ok(), at),
                Key::Repair => {}
                Key::Members { .. } if at < doubtful_below => {}
                Key::Members { group } => members.extend(Group::restore(&value, now).map(|restored| (group, restored))),
            }
        }
        Ok(())
    }
}

impl Broker {
    /// Reads the groups if this broker has come to serve their topic, and forgets them if it no longer does.
    pub(crate) async fn follow_groups_topic(self: &Arc<Self>) {
        let epoch = self.groups.store.epoch();
        if epoch == self.groups.loaded.lock().as_ref().map(|&(epoch, _)| epoch) {
            return;
        }
        self.groups.forget();
        // Offsets in a topic that this broker has not heard of would be taken for those of a deleted one.
        let is_current = self.cluster().is_none_or(|it| it.view().catalog <= *self.registry.revision.borrow());
        let (broker, Some(epoch)) = (self.clone(), epoch.filter(|_| is_current)) else { return };
        let loaded = match blocking(move || broker.groups.load(broker.clock.now())).await {
            Ok(()) => Ok(()),
            Err(Error::NotLeader(_)) => return,
            Err(error) => {
                tracing::error!("consumer groups are not served until a restart: {error}");
                Err(if let Error::Offline(offline) = error { offline } else { Offline::new(TOPIC, 0, &error) })
            }
        };
        *self.groups.loaded.lock() = Some((epoch, loaded));
        if self.cluster().is_none() {
            self.forget_offsets_of_deleted_topics().await;
        }
    }

    /// Fails if groups' offsets are unknown. To say that a group has none would send it to the wrong place.
    pub fn check_groups_are_served(&self) -> Result<()> {
        match self.groups.loaded.lock().clone() {
            Some((epoch, loaded)) if self.cluster().is_none() || Some(epoch) == self.groups.store.epoch() => {
                Ok(loaded?)
            }
            _ => Err(Error::NotLeader("this broker does not serve groups; try again".into())),
        }
    }
}
