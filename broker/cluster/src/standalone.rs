//! A single broker as a cluster of one: it has every partition's one replica, and leads it for good.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use weir_base::{NodeId, Result, Revision, TopicId};
use weir_catalog::{Catalog, LocalStore};
use weir_log::{Folder, LeaderEpoch};
use weir_partition::{Assignment, Partition, Placement, Session};
use weir_topics::calls::Message;
use weir_topics::folders::DataFolders;
use weir_topics::{Brokers, NewReplicas, Offline, Opened, Placer, ReplicaStore, Timeouts};

use crate::{ClusterError, NODE_FILE};

const SESSION: Session = Session { node: NodeId::ALONE, run: 0 };

/// With no follower to give up on, a leader takes as long as its disk does.
const NO_LIMIT: Duration = Duration::from_hours(24 * 365);

pub struct Standalone;

/// The root that has a single broker's metadata, or else the first.
pub fn metadata_folder(folders: &DataFolders) -> Result<Folder> {
    if let Some(root) = folders.holders_of(NODE_FILE)?.first() {
        return Err(ClusterError::FolderOfCluster { root: root.path().into() }.into());
    }
    let file = LocalStore::FILE;
    if let Some(holder) = folders.holder_of(file)? {
        return Ok(holder);
    }
    folders.check_are_new()?;
    let first = folders.first()?;
    let path = first.path().display();
    tracing::warn!("{path} has no {file}, so this is a new, empty broker; if it should not be, is its disk mounted?");
    Ok(first.clone())
}

#[async_trait]
impl Brokers for Standalone {
    fn node(&self) -> NodeId {
        SESSION.node
    }

    fn others(&self) -> Vec<NodeId> {
        Vec::new()
    }

    fn is_in_good_standing(&self) -> bool {
        true
    }

    fn assignable(&self) -> usize {
        1
    }

    fn timeouts(&self) -> Timeouts {
        Timeouts { failover: Duration::ZERO, retry: Duration::ZERO, answer: NO_LIMIT, max_lag: NO_LIMIT }
    }

    fn placement(&self, _: &TopicId, _: u32, replica: Option<&Partition>) -> Placement {
        match replica {
            Some(replica) => Placement::fixed(SESSION, replica.leader_epoch()),
            None => Placement { replicas: vec![SESSION.node], is_fixed: true, ..Placement::default() },
        }
    }

    fn leader(&self, _: &TopicId, _: u32) -> Option<NodeId> {
        Some(SESSION.node)
    }

    fn catalog_revision(&self) -> Revision {
        Revision(0)
    }

    fn run_id_floor(&self) -> u64 {
        0
    }

    async fn refresh(&self) -> Result<Revision> {
        Ok(Revision(0))
    }

    async fn await_roles(&self, _: Revision) {}

    async fn await_placed(&self, _: &TopicId, _: u32) {}

    async fn still_leads(&self, _: &TopicId, _: u32, _: LeaderEpoch) -> bool {
        true
    }

    async fn send(&self, node: NodeId, _: Message, _: Duration) -> Result<Message> {
        Err(ClusterError::Down { node }.into())
    }
}

impl Placer for Standalone {
    /// Folders are made before the catalog's commit, and removed after it. So a partition in the catalog always had a
    /// folder, and one that is missing is never made again empty.
    fn fill_slots(&self, store: &ReplicaStore, topic: &NewReplicas<'_>) -> Result<Opened> {
        let NewReplicas { name, record, existing, slots, .. } = *topic;
        for index in existing..record.partitions {
            store.folders.create(name, index, &record.id, topic.existing_in_all)?;
        }
        let mut opened = Opened::new();
        for index in 0..record.partitions {
            let before = match slots.get(index as usize) {
                None => None,
                Some(Err(offline)) if offline.may_pass() => Some(offline),
                Some(_) => continue,
            };
            // One of the existing partitions that fails is offline, and spoils nothing else.
            let slot = match open(store, topic, index) {
                Ok(partition) => Ok(partition),
                Err(error) if index >= existing => return Err(error),
                Err(error) if before.is_none() && matches!(error.log(), Some(weir_log::Error::NewerFormat { .. })) => {
                    return Err(error);
                }
                Err(error) => Err(Offline::because(name, index, &error)),
            };
            match &slot {
                Err(offline) if before == Some(offline) => continue,
                Err(offline) => tracing::error!("{offline}"),
                Ok(_) if before.is_some() => tracing::info!("{name}-{index} is back"),
                Ok(_) => {}
            }
            opened.insert(index, slot);
        }
        Ok(opened)
    }

    fn check_can_delete(&self, folders: &DataFolders, topic: &str, partitions: u32) -> Result<()> {
        folders.check_has_all(topic, partitions)
    }

    fn forget_deletions(&self, catalog: &mut Catalog) {
        catalog.deleted.clear();
    }
}

fn open(store: &ReplicaStore, topic: &NewReplicas<'_>, index: u32) -> Result<Arc<Partition>> {
    let partition = store.open(topic.name, index, &topic.record.id, topic.config)?;
    // An imported log goes on in its last epoch.
    let placement = &Placement::fixed(SESSION, partition.log().leader_epoch());
    let revision = Revision(0);
    partition.assume_role(&Assignment { session: SESSION, placement, revision, catalog: revision, min_in_sync: 1 });
    Ok(partition)
}
