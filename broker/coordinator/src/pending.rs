//! Offsets that are committed in a transaction, from when they are sent until that ends. It does no I/O.
//!
//! Of two commits for one partition, the one that was sent later counts. So one that takes effect ends all that were
//! pending before it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use serde::{Deserialize, Serialize};
use weir_log::TransactionNumber;
use weir_topics::PartitionId;

use crate::progress::StoredCommit;
use crate::store::{OffsetKey, PendingKey};

/// One transaction's offsets for one group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StagedId {
    pub group: String,
    pub producer_id: i64,
    pub number: TransactionNumber,
}

/// Held while a producer's offsets for a group are stored or ended. It has the last transaction that has ended since
/// anyone took hold of it.
pub type Turn = tokio::sync::Mutex<Option<TransactionNumber>>;

#[derive(Default)]
pub struct Pending {
    /// By group, in the order in which they were sent.
    groups: BTreeMap<String, BTreeMap<OffsetKey, Vec<(PendingKey, StoredCommit)>>>,
    turns: BTreeMap<(String, i64), Weak<Turn>>,
}

impl Pending {
    pub fn add(&mut self, key: PendingKey, commit: StoredCommit) {
        let queue = self.groups.entry(key.offset.group.clone()).or_default().entry(key.offset.clone()).or_default();
        queue.retain(|(other, _)| *other != key);
        queue.push((key, commit));
    }

    /// What a transaction has for a group.
    pub fn of(&self, id: &StagedId) -> Vec<(PendingKey, StoredCommit)> {
        let all = self.groups.get(&id.group).into_iter().flat_map(BTreeMap::values).flatten();
        all.filter(|(key, _)| (key.producer_id, key.number) == (id.producer_id, id.number)).cloned().collect()
    }

    /// Those that are pending for one offset, the earliest first.
    pub fn queue_for(&self, offset: &OffsetKey) -> impl Iterator<Item = &PendingKey> {
        let queue = self.groups.get(&offset.group).and_then(|group| group.get(offset));
        queue.into_iter().flatten().map(|(key, _)| key)
    }

    pub fn remove(&mut self, key: &PendingKey) {
        let Some(group) = self.groups.get_mut(&key.offset.group) else { return };
        let Some(queue) = group.get_mut(&key.offset) else { return };
        queue.retain(|(other, _)| other != key);
        if queue.is_empty() {
            group.remove(&key.offset);
        }
        if group.is_empty() {
            self.groups.remove(&key.offset.group);
        }
    }

    /// The partitions in which some transaction has an offset for a group.
    pub fn partitions_of(&self, group: &str) -> BTreeSet<PartitionId> {
        self.groups.get(group).into_iter().flat_map(BTreeMap::keys).map(OffsetKey::partition_id).collect()
    }

    pub fn list(&self) -> BTreeSet<StagedId> {
        let id = |(key, _): &(PendingKey, StoredCommit)| StagedId {
            group: key.offset.group.clone(),
            producer_id: key.producer_id,
            number: key.number,
        };
        self.groups.values().flat_map(BTreeMap::values).flatten().map(id).collect()
    }

    pub fn turn(&mut self, group: &str, producer_id: i64) -> Arc<Turn> {
        let known = self.turns.entry((group.into(), producer_id)).or_default();
        let turn = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&turn);
        turn
    }

    pub fn forget_unused_turns(&mut self) {
        self.turns.retain(|_, turn| turn.strong_count() > 0);
    }
}
