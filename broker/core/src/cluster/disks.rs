//! Which disks a broker has run on. To be in sync is true of one disk, and a broker can come back with another.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use weir_log::Folder;
use weir_log::disk::Document;

use super::links::Condition;
use super::view::{decode, put};
use super::{Cluster, NodeId};
use crate::metadata::{Revision, unique_name};
use crate::topic::DataFolders;
use crate::{Error, Result};

/// Says that a data folder is of a cluster.
pub const NODE_FILE: &str = "weir-node";

/// Tells a folder of `log.dirs` from any other that has been at its path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct DiskId(String);

/// A broker's time on one set of disks, numbered from 0. Going back to an earlier set begins a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
    /// When etcd last took those.
    revision: Revision,
}

impl Disks {
    /// Refuses another broker's folders and copies of its own, and gives ids to new ones.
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
        let (mounted, mut seen): (Vec<Mounted>, _) =
            (folders.roots().iter().map(identify).collect::<Result<_>>()?, BTreeMap::new());
        for Mounted { root, id, .. } in &mounted {
            if let Some(twin) = seen.insert(id, root) {
                let (twin, root) = (twin.path().display(), root.path().display());
                return Err(Error::Inconsistent(format!(
                    "{twin} and {root} have the same {NODE_FILE}; delete it from the one that is a copy"
                )));
            }
        }
        Ok(Self { mounted, ..Self::default() })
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

    /// How the disk that has a partition's `folder` stands to the ones on which that came into sync, in `stint`.
    pub fn age_of(&self, folder: &Folder, stint: Stint) -> Age {
        let disk = self.mounted.iter().find(|disk| folder.path().parent() == Some(disk.root.path()));
        disk.map_or(Age::Older, |disk| Age::of(&disk.id, stint, &self.stints))
    }
}

/// How a disk stands to those of a stint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Age {
    /// It had been used, and was left out.
    Older,
    Same,
    /// It has that stint's partitions only if an operator has put them there.
    Newer,
}

impl Age {
    fn of(disk: &DiskId, Stint(stint): Stint, stints: &[BTreeSet<DiskId>]) -> Self {
        let has_disk = |disks: &BTreeSet<DiskId>| disks.contains(disk);
        match (stints.get(stint).is_some_and(has_disk), stints.iter().take(stint).any(has_disk)) {
            (true, _) => Self::Same,
            (false, true) => Self::Older,
            (false, false) => Self::Newer,
        }
    }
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
        let (mut stints, mut revision) = self.read_stints().await?;
        let present = self.disks.lock().ids();
        if stints.last() != Some(&present) {
            stints.push(present);
            let key = disks_key(self.node());
            let stored = self.links.etcd.transact(vec![(key.clone(), revision)], vec![put(key, &stints, None)]).await?;
            revision = stored.ok_or_else(|| self.replaced())?;
        }
        self.member.send_modify(|member| member.stint = Stint(stints.len() - 1));
        let mut disks = self.disks.lock();
        (disks.stints, disks.revision) = (stints, revision);
        Ok(())
    }

    /// Holds until a broker with other disks starts under this one's id.
    pub(super) fn if_stint_lasts(&self) -> Condition {
        (disks_key(self.node()), self.disks.lock().revision)
    }

    /// Whether etcd says that one has.
    pub(super) async fn has_stint_ended(&self) -> bool {
        self.read_stints().await.is_ok_and(|(_, revision)| revision != self.disks.lock().revision)
    }

    async fn read_stints(&self) -> Result<(Vec<BTreeSet<DiskId>>, Revision)> {
        let key = disks_key(self.node());
        let stored = self.links.etcd.read(&key).await?.1.into_iter().find(|stored| stored.key == key);
        Ok(stored.as_ref().map(decode).transpose()?.map(|it| (it.value, it.revision)).unwrap_or_default())
    }

    pub(super) fn replaced(&self) -> Error {
        let node = self.node();
        Error::InvalidConfig(format!("another broker has taken cluster.node.id {node}; give each broker its own"))
    }
}

fn disks_key(node: NodeId) -> String {
    format!("disks/{node}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_is_older_than_the_stints_that_lack_it_once_it_has_been_used() {
        use Age::*;
        let ages_of_a = |stints: &str| {
            let stints = Vec::from_iter(stints.split(' ').map(|it| it.chars().map(|id| DiskId(id.into())).collect()));
            Vec::from_iter((0..stints.len()).map(|stint| Age::of(&DiskId("a".into()), Stint(stint), &stints)))
        };
        assert_eq!(ages_of_a("b a b a"), [Newer, Same, Older, Same]);
        assert_eq!(ages_of_a("ab ac cb ab"), [Same, Same, Older, Same]);
    }
}
