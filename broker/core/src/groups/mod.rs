//! Consumer groups: who is in each, and how far each has read.

mod admin;
mod coordinator;
mod group;
mod member;
mod offsets;
mod store;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use weir_log::Timestamp;

pub use admin::{GroupInfo, MemberInfo};
pub use group::GroupState;
pub use member::{Assignment, Claim, Join, Joined, MemberError, Opaque, Protocol, Synced};
pub use offsets::{Commit, GroupOffset};
pub(crate) use store::{TOPIC, TOPIC_CONFIG, note_repair};

use crate::{Broker, Error, Offline, Result, Topic};
use group::Group;
use offsets::Offsets;
use store::{Key, Store, Stored};

pub(crate) struct Groups {
    store: Store,
    pub offsets: Offsets,
    /// The groups that have members, or had.
    members: Mutex<BTreeMap<String, Group>>,
    /// Held while groups' members are stored, so that the last record of each is the newest.
    saving: tokio::sync::Mutex<()>,
    /// Why the store could not be read at start, after which nothing here is known.
    outage: Option<Offline>,
}

impl Groups {
    pub fn load(topic: Arc<Topic>, now: Timestamp) -> Self {
        let (store, offsets, mut members) = (Store::new(topic), Offsets::default(), BTreeMap::new());
        let (Stored { values, doubtful_below }, outage) = match store.read() {
            Ok(stored) => (stored, None),
            Err(error) => {
                tracing::error!("consumer groups are not served until a restart: {error}");
                let outage = if let Error::Offline(offline) = error { offline } else { Offline::new(TOPIC, 0, &error) };
                (Stored::default(), Some(outage))
            }
        };
        for (key, (value, at)) in values {
            match key {
                Key::Offset(key) if at < doubtful_below => {
                    offsets.apply(key, serde_json::from_slice(&value).ok().map(offsets::Value::doubted), at);
                }
                Key::Offset(key) => offsets.apply(key, serde_json::from_slice(&value).ok(), at),
                Key::Repair => {}
                Key::Members { .. } if at < doubtful_below => {}
                Key::Members { group } => members.extend(Group::restore(&value, now).map(|restored| (group, restored))),
            }
        }
        Self { store, offsets, members: Mutex::new(members), saving: tokio::sync::Mutex::default(), outage }
    }
}

impl Broker {
    /// Fails if groups' offsets are unknown. To say that a group has none would send it to the wrong place.
    pub fn check_groups_are_served(&self) -> Result<()> {
        self.groups.outage.clone().map_or(Ok(()), |offline| Err(offline.into()))
    }
}
