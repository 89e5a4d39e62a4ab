//! Which disks a broker has run on. To be in sync is true of one disk, and a broker can come back with another.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use weir_base::{NodeId, Result, Revision, unique_name};
use weir_log::Folder;
use weir_log::disk::Document;
use weir_partition::DiskEpoch;
use weir_topics::folders::DataFolders;

use crate::etcd::{DiskId, keys};
use crate::{ClusterError, Condition, Etcd};

/// Says that a data folder is of a cluster.
pub const NODE_FILE: &str = "weir-node";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Identity {
    cluster: String,
    node: NodeId,
    disk: DiskId,
    /// A single broker's metadata went from this folder to etcd.
    is_origin: bool,
}

impl Document for Identity {
    const VERSION: u32 = 1;
}

#[derive(Clone)]
struct Disk {
    root: Folder,
    id: DiskId,
    /// What its `weir-node` says.
    identity: Option<Identity>,
}

/// The folders that a broker has now.
#[derive(Clone)]
pub struct Disks {
    node: NodeId,
    disks: Vec<Disk>,
}

impl Disks {
    /// Refuses another broker's folders and copies of its own, and gives ids to new ones and to those that have lost theirs.
    pub fn survey(folders: &DataFolders, node: NodeId) -> Result<Self> {
        folders.first()?;
        let mut disks = Vec::new();
        let mut roots_by_id = BTreeMap::new();
        for root in folders.roots() {
            let identity = Identity::load_if_intact(root, NODE_FILE)?;
            if let Some(found) = identity.as_ref().map(|identity| identity.node).filter(|&found| found != node) {
                return Err(ClusterError::FolderOfOtherBroker { root: root.path().into(), found, node }.into());
            }
            let id = identity.as_ref().map_or_else(|| DiskId(unique_name()), |identity| identity.disk.clone());
            if let Some(first) = roots_by_id.insert(id.clone(), root) {
                return Err(
                    ClusterError::CopiedFolder { first: first.path().into(), second: root.path().into() }.into()
                );
            }
            disks.push(Disk { root: root.clone(), id, identity });
        }
        Ok(Self { node, disks })
    }

    pub fn ids(&self) -> BTreeSet<DiskId> {
        self.disks.iter().map(|disk| disk.id.clone()).collect()
    }

    /// Refuses the folders of any cluster but this one.
    pub fn check_are_of(&self, cluster: &str) -> Result<()> {
        for Disk { root, identity, .. } in &self.disks {
            if let Some(other) = identity.as_ref().filter(|identity| identity.cluster != cluster) {
                let cluster = other.cluster.clone();
                return Err(ClusterError::FolderOfOtherCluster { root: root.path().into(), cluster }.into());
            }
        }
        Ok(())
    }

    /// Whether a single broker's metadata has been copied to etcd from `root`, or was about to be.
    pub fn is_origin(&self, root: &Folder) -> bool {
        let mut at_root = self.disks.iter().filter(|disk| disk.root.path() == root.path());
        at_root.any(|disk| disk.identity.as_ref().is_some_and(|identity| identity.is_origin))
    }

    /// Marks each folder as this broker's in the cluster with this id, and one perhaps as its `origin`.
    pub fn claim(&mut self, cluster: &str, origin: Option<&Folder>) -> Result<()> {
        for Disk { root, id, identity } in &mut self.disks {
            let is_origin = identity.as_ref().is_some_and(|identity| identity.is_origin)
                || origin.is_some_and(|origin| origin.path() == root.path());
            let wanted = Identity { cluster: cluster.into(), node: self.node, disk: id.clone(), is_origin };
            if identity.as_ref() != Some(&wanted) {
                wanted.store(root, NODE_FILE)?;
                *identity = Some(wanted);
            }
        }
        Ok(())
    }
}

/// The disks that a broker has now, and the ones that it had in each disk epoch.
pub struct DiskHistory {
    present: Disks,
    epochs: Vec<BTreeSet<DiskId>>,
    /// When etcd last took those.
    revision: Revision,
}

impl DiskHistory {
    /// Stores which disks this run is on.
    pub async fn record(present: &Disks, etcd: &dyn Etcd) -> Result<Self> {
        let key = keys::disks(present.node);
        let (_, stored) = etcd.get(&key).await?;
        let mut epochs: Vec<BTreeSet<DiskId>> = stored.as_ref().map(keys::decode).transpose()?.unwrap_or_default();
        let mut revision = stored.map(|stored| stored.revision).unwrap_or_default();
        if epochs.last() != Some(&present.ids()) {
            epochs.push(present.ids());
            let stored = etcd.transact(vec![(key.clone(), revision)], vec![keys::put(key, &epochs, None)]).await?;
            revision = stored.ok_or(ClusterError::Replaced { node: present.node })?;
        }
        Ok(Self { present: present.clone(), epochs, revision })
    }

    pub fn epoch(&self) -> DiskEpoch {
        DiskEpoch(self.epochs.len() - 1)
    }

    /// Holds until a broker with other disks starts under this one's id.
    pub fn if_epoch_lasts(&self) -> Condition {
        (keys::disks(self.present.node), self.revision)
    }

    /// Whether etcd says that one has.
    pub async fn has_epoch_ended(&self, etcd: &dyn Etcd) -> bool {
        let stored = etcd.get(&keys::disks(self.present.node)).await;
        stored.is_ok_and(|(_, stored)| stored.is_none_or(|stored| stored.revision != self.revision))
    }

    /// How the disk that has a partition's `folder` stands to the ones on which that came into sync, in `epoch`.
    pub fn age_of(&self, folder: &Folder, epoch: DiskEpoch) -> Age {
        let disk = self.present.disks.iter().find(|disk| folder.path().parent() == Some(disk.root.path()));
        disk.map_or(Age::Older, |disk| Age::of(&disk.id, epoch, &self.epochs))
    }
}

/// How a disk stands to those of a disk epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Age {
    /// It had been used, and was left out.
    Older,
    Same,
    /// It has that epoch's partitions only if an operator has put them there.
    Newer,
}

impl Age {
    fn of(disk: &DiskId, DiskEpoch(epoch): DiskEpoch, epochs: &[BTreeSet<DiskId>]) -> Self {
        let has_disk = |disks: &BTreeSet<DiskId>| disks.contains(disk);
        if epochs.get(epoch).is_some_and(has_disk) {
            Self::Same
        } else if epochs.iter().take(epoch).any(has_disk) {
            Self::Older
        } else {
            Self::Newer
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_is_older_than_the_epochs_that_lack_it_once_it_has_been_used() {
        use Age::*;
        let ages_of_a = |epochs: &str| {
            let epochs = Vec::from_iter(epochs.split(' ').map(|it| it.chars().map(|id| DiskId(id.into())).collect()));
            Vec::from_iter((0..epochs.len()).map(|epoch| Age::of(&DiskId("a".into()), DiskEpoch(epoch), &epochs)))
        };
        assert_eq!(ages_of_a("b a b a"), [Newer, Same, Older, Same]);
        assert_eq!(ages_of_a("ab ac cb ab"), [Same, Same, Older, Same]);
    }
}
