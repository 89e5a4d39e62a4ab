//! This broker's replicas on its disks, and who decides which it has.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use weir_base::{Result, TopicId};
use weir_catalog::{Catalog, TopicRecord};
use weir_log::{CheckedClock, LogConfig, StallWatch};
use weir_partition::Partition;

use crate::folders::DataFolders;
use crate::{Indexing, Offline};

/// This broker's replica of a partition, or why it has none open.
pub type Slot = Result<Arc<Partition>, Offline>;

/// Some of a topic's slots, by the partition's number.
pub type Opened = BTreeMap<u32, Slot>;

/// Opens replicas in the data folders.
pub struct ReplicaStore {
    /// Where they are.
    pub folders: DataFolders,
    /// What their logs go by.
    pub clock: Arc<CheckedClock>,
    /// Is told how long each sync of appended records takes.
    pub on_sync: Arc<dyn Fn(Duration) + Send + Sync>,
    /// Counts what their clients wait for.
    pub stalls: Arc<StallWatch>,
    /// What their key indexes share.
    pub indexing: Arc<Indexing>,
}

impl ReplicaStore {
    /// Opens a replica whose folder exists. This blocks on the disk.
    pub fn open(&self, topic: &str, index: u32, id: &TopicId, config: LogConfig) -> Result<Arc<Partition>> {
        let partition = Partition::open(index, self.folders.find(topic, index, id)?, self.clock.clone(), config)?;
        let on_sync = self.on_sync.clone();
        partition.log().observe_syncs(move |took| on_sync(took));
        partition.log().watch_for_stalls(self.stalls.clone());
        Ok(Arc::new(partition))
    }
}

/// A topic that a change of the catalog touches, before that change can be seen.
pub struct NewReplicas<'a> {
    /// Its name.
    pub name: &'a str,
    /// What it is to be.
    pub record: &'a TopicRecord,
    /// How many of its partitions the catalog had before.
    pub existing: u32,
    /// How many the catalog had over all topics.
    pub existing_in_all: u64,
    /// Its slots so far.
    pub slots: &'a [Slot],
    /// Its logs' settings.
    pub config: LogConfig,
}

/// Decides which replicas this broker keeps.
pub trait Placer: Send + Sync {
    /// Gives a slot for each partition that has none, and for any that it has opened after all. A failure refuses
    /// the change. This may block on the disk.
    fn fill_slots(&self, store: &ReplicaStore, topic: &NewReplicas<'_>) -> Result<Opened>;

    /// Refuses to delete a topic whose records could turn up once the deletion has been forgotten.
    fn check_can_delete(&self, folders: &DataFolders, topic: &str, partitions: u32) -> Result<()>;

    /// Drops the deletions that nobody needs to hear of any more, now that this broker has none of their folders.
    fn forget_deletions(&self, catalog: &mut Catalog);
}
