//! Which disks a broker has run on. To be in sync is true of one disk, and a broker can come back with another.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use weir_log::Folder;
use weir_log::disk::Document;

use super::view::{decode, put};
use super::{Cluster, NodeId};
use crate::metadata::unique_name;
use crate::topic::DataFolders;
use crate::{Error, Result};

/// Says that a data folder is of a cluster.
pub const NODE_FILE: &str = "weir-node";

/// Tells a folder of `log.dirs` from any other that has been at its path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct DiskId(String);

/// A broker's time on one set of disks, numbered from 0. Going back to an earlier set begins a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Stint(usize);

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

struct Mounted {
    root: Folder,
    id: DiskId,
    /// What it said of itself when the broker started.
    found: Option<Identity>,
}

/// The folders that a broker has now, and the ones that it had in each stint.
#[derive(Default)]
pub struct Disks {
    mounted: Vec<Mounted>,
    stints: Vec<BTreeSet<DiskId>>,
}

impl Disks {
    /// Refuses another broker's folders, and gives ids to new ones.
    pub fn survey(folders: &DataFolders, node: NodeId) -> Result<Self> {
        folders.first()?;
        let identify = |root: &Folder| match Identity::load(root, NODE_FILE)? {
            None => Ok(Mounted { root: root.clone(), id: DiskId(unique_name()?), found: None }),
            Some(found) if found.node == node => {
                Ok(Mounted { root: root.clone(), id: found.disk.clone(), found: Some(found) })
            }
            Some(Identity { node: other, .. }) => Err(Error::InvalidConfig(format!(
                "{} has the data of broker {other}, and cluster.node.id is {node}; correct that or log.dirs",
                root.path().display()
            ))),
        };
        Ok(Self { mounted: folders.roots().iter().map(identify).collect::<Result<_>>()?, stints: Vec::new() })
    }

    pub fn ids(&self) -> BTreeSet<DiskId> {
        self.mounted.iter().map(|disk| disk.id.clone()).collect()
    }

    /// Refuses the folders of any cluster but this one.
    pub fn check_are_of(&self, cluster: &str) -> Result<()> {
        let mut found = self.mounted.iter().filter_map(|disk| Some((&disk.root, disk.found.as_ref()?)));
        match found.find(|(_, identity)| identity.cluster != cluster) {
            None => Ok(()),
            Some((root, Identity { cluster, .. })) => Err(Error::Inconsistent(format!(
                "{} has data of the cluster {cluster}, and etcd does not; check cluster.etcd.endpoints and \
                 cluster.etcd.prefix, or restore etcd",
                root.path().display()
            ))),
        }
    }

    /// Whether a single broker's metadata has been copied to etcd from `root`, or was about to be.
    pub fn is_origin(&self, root: &Folder) -> bool {
        let mut at_root = self.mounted.iter().filter(|disk| disk.root.path() == root.path());
        at_root.any(|disk| disk.found.as_ref().is_some_and(|identity| identity.is_origin))
    }

    /// The root of a partition's `folder`, if a replica on some other disk was in sync after it, in `stint`.
    pub fn outdated_root(&self, folder: &Folder, stint: Stint) -> Option<Folder> {
        let disk = self.mounted.iter().find(|disk| folder.path().parent() == Some(disk.root.path()))?;
        was_left_by(&self.stints, stint, &disk.id).then(|| disk.root.clone())
    }
}

/// A disk that is newer than `stint` has that stint's partitions only if an operator has put them there.
fn was_left_by(stints: &[BTreeSet<DiskId>], Stint(stint): Stint, disk: &DiskId) -> bool {
    let has_disk = |disks: &BTreeSet<DiskId>| disks.contains(disk);
    !stints.get(stint).is_some_and(has_disk) && stints.iter().take(stint).any(has_disk)
}

impl Cluster {
    /// Marks each folder as this broker's in the cluster with this id, and one perhaps as its `origin`.
    pub fn claim(&self, cluster: &str, origin: Option<&Folder>) -> Result<()> {
        for Mounted { root, id, found } in &mut self.disks.lock().mounted {
            let is_origin = found.as_ref().is_some_and(|identity| identity.is_origin)
                || origin.is_some_and(|origin| origin.path() == root.path());
            let identity = Identity { cluster: cluster.into(), node: self.node(), disk: id.clone(), is_origin };
            if found.as_ref() != Some(&identity) {
                identity.store(root, NODE_FILE)?;
                *found = Some(identity);
            }
        }
        Ok(())
    }

    /// Stores which disks this run is on.
    pub(super) async fn begin_stint(&self) -> Result<()> {
        let (key, present) = (format!("disks/{}", self.node()), self.disks.lock().ids());
        let stored = self.links.etcd.read(&key).await?.1.into_iter().find(|stored| stored.key == key);
        let known = stored.as_ref().map(decode::<Vec<BTreeSet<DiskId>>>).transpose()?;
        let (mut stints, revision) = known.map(|it| (it.value, it.revision)).unwrap_or_default();
        if stints.last() != Some(&present) {
            stints.push(present);
            let stored = self.links.etcd.transact(vec![(key.clone(), revision)], vec![put(key, &stints, None)]).await?;
            stored.ok_or_else(|| {
                let node = self.node();
                Error::InvalidConfig(format!("another broker has cluster.node.id {node} too; give each broker its own"))
            })?;
        }
        self.member.send_modify(|member| member.stint = Stint(stints.len() - 1));
        self.disks.lock().stints = stints;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_is_outdated_only_by_what_came_into_sync_without_it_after_it_was_first_used() {
        let outdating_a = |stints: &str| {
            let stints = Vec::from_iter(stints.split(' ').map(|it| it.chars().map(|id| DiskId(id.into())).collect()));
            Vec::from_iter((0..stints.len()).filter(|&stint| was_left_by(&stints, Stint(stint), &DiskId("a".into()))))
        };
        for (stints, outdating) in [
            ("a", vec![]),
            ("b a", vec![]),
            ("a b a", vec![1]),
            ("b a b a", vec![2]),
            ("ab ac ab", vec![]),
            ("ab cb b ab", vec![1, 2]),
        ] {
            assert_eq!(outdating_a(stints), outdating, "{stints}");
        }
    }
}
