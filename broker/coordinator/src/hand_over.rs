//! What the first partition of the groups' topic holds for the others, from when it was the only one. It does no I/O.
//!
//! The topic grows as a broker starts in a cluster, before that serves anything. So these records no longer change,
//! and each keeps its offset whichever replica leads.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_log::{Offset, Size};

use crate::store::{Key, Store, Stored};

/// A page ends with the record that takes it past this.
const PAGE: Size = Size::kib(256);

/// A record on its way to the partition that it belongs in.
#[derive(Clone, Serialize, Deserialize)]
pub struct Handed {
    pub key: Key,
    pub value: String,
    /// Its offset in the first partition.
    pub at: Offset,
    /// A record that is lost may have replaced it.
    pub is_doubtful: bool,
}

/// By the partition that they belong in.
#[derive(Default)]
pub struct Foreign(BTreeMap<u32, BTreeMap<Offset, Handed>>);

impl Foreign {
    /// Takes what is not that `store`'s own out of what it has `stored`.
    pub fn take_from(stored: &mut Stored, store: &Store) -> Self {
        let mut foreign = Self::default();
        for (key, (value, at)) in std::mem::take(&mut stored.values) {
            let index = key.owner().map_or(store.index, |name| store.partition_for(name));
            if index == store.index {
                stored.values.insert(key, (value, at));
                continue;
            }
            let value = String::from_utf8_lossy(&value).into_owned();
            let handed = Handed { key, value, at, is_doubtful: at < stored.doubtful_below };
            foreign.0.entry(index).or_default().insert(at, handed);
        }
        foreign
    }

    /// The partitions that it has records for.
    pub fn partitions(&self) -> Vec<u32> {
        self.0.keys().copied().collect()
    }

    /// The first of one partition's records that lie at `from` or later.
    pub fn page(&self, index: u32, from: Offset) -> Vec<Handed> {
        let mut page = Vec::new();
        let mut size = 0;
        for (_, handed) in self.0.get(&index).into_iter().flat_map(|records| records.range(from..)) {
            page.push(handed.clone());
            size += (handed.value.len() + handed.key.encode().len()) as u64;
            if size >= PAGE.0 {
                break;
            }
        }
        page
    }

    pub fn remove(&mut self, index: u32, page: &[Handed]) {
        let Some(records) = self.0.get_mut(&index) else { return };
        page.iter().for_each(|handed| drop(records.remove(&handed.at)));
        if records.is_empty() {
            self.0.remove(&index);
        }
    }
}
