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
pub(crate) use store::{TOPIC, TOPIC_CONFIG};

use crate::{Result, Topic};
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
}

impl Groups {
    pub fn load(topic: Arc<Topic>, now: Timestamp) -> Result<Self> {
        let (store, offsets, mut members) = (Store::new(topic), Offsets::default(), BTreeMap::new());
        let Stored { values, doubtful_below } = store.read()?;
        for (key, (value, at)) in values {
            match key {
                Key::Offset(key) if at < doubtful_below => {
                    offsets.apply(key, serde_json::from_slice(&value).ok().map(offsets::Value::doubted), at);
                }
                Key::Offset(key) => offsets.apply(key, serde_json::from_slice(&value).ok(), at),
                Key::Members { .. } if at < doubtful_below => {}
                Key::Members { group } => members.extend(Group::restore(&value, now).map(|restored| (group, restored))),
            }
        }
        Ok(Self { store, offsets, members: Mutex::new(members), saving: tokio::sync::Mutex::default() })
    }
}
