//! Which disks a broker has run on. To be in sync is true of one disk, and a broker can come back with another.

use serde::{Deserialize, Serialize};

use super::Cluster;
use super::view::{decode, put};
use crate::{Error, Result};

/// A broker's time on one disk, numbered from 0. Going back to an earlier disk begins a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Stint(usize);

/// The disk of each stint, ending with the present one.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Disks(Vec<String>);

impl Disks {
    /// Whether what the present disk holds is older than a replica that was in sync in `stint`.
    /// A disk that is newer than that has the partition only if an operator has put it there.
    pub fn is_outdated_by(&self, Stint(stint): Stint) -> bool {
        self.0.get(stint) != self.0.last() && self.0.iter().take(stint).any(|disk| Some(disk) == self.0.last())
    }
}

impl Cluster {
    /// Stores which disk this run is on.
    pub(super) async fn note_disk(&self) -> Result<()> {
        let (key, disk) = (format!("disks/{}", self.node()), self.member.borrow().disk.clone());
        let stored = self.links.etcd.read(&key).await?.1.into_iter().find(|stored| stored.key == key);
        let known = stored.as_ref().map(decode::<Disks>).transpose()?;
        let (mut disks, revision) = known.map(|it| (it.value, it.revision)).unwrap_or_default();
        if disks.0.last() != Some(&disk) {
            disks.0.push(disk);
            let stored = self.links.etcd.transact(vec![(key.clone(), revision)], vec![put(key, &disks, None)]).await?;
            stored.ok_or_else(|| {
                let node = self.node();
                Error::InvalidConfig(format!("another broker has cluster.node.id {node} too; give each broker its own"))
            })?;
        }
        self.member.send_modify(|member| member.stint = Stint(disks.0.len() - 1));
        *self.disks.lock() = disks;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_is_outdated_only_by_what_came_into_sync_on_another_after_it_was_first_used() {
        let outdating = |disks: &str| {
            let disks = Disks(disks.chars().map(String::from).collect());
            Vec::from_iter((0..disks.0.len()).filter(|&stint| disks.is_outdated_by(Stint(stint))))
        };
        assert_eq!(["a", "ab", "aba", "abab", "abac"].map(outdating), [vec![], vec![], vec![1], vec![2], vec![]]);
    }
}
