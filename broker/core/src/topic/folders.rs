//! The folders of `log.dirs`, and which of them holds each partition.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use weir_log::disk::Lock;
use weir_log::segment::{FileKind, FileName};
use weir_log::{Disk, Folder, Offset, Size};

use crate::metadata::{Catalog, LocalStore, TopicId};
use crate::{Error, Result};

/// Kafka's file that ties a partition's folder to its topic.
const ID_FILE: &str = "partition.metadata";
const ID_PREFIX: &str = "version: 0\ntopic_id: ";

/// Where an import writes a partition until it is whole.
const DRAFT: &str = "weir-importing";

/// The data folders, locked against other brokers.
pub struct DataFolders {
    roots: Vec<Folder>,
    /// For each topic and partition that has a folder, the index of its root.
    placed: Mutex<BTreeMap<(String, u32), usize>>,
    _locks: Vec<Lock>,
}

impl DataFolders {
    pub fn open(disk: &Arc<dyn Disk>, paths: &[PathBuf]) -> Result<Self> {
        let roots: Vec<Folder> = paths.iter().map(|path| Folder::new(disk.clone(), path)).collect();
        let (mut placed, mut locks) = (BTreeMap::new(), Vec::new());
        for (at, root) in roots.iter().enumerate() {
            root.create()?;
            locks.push(root.lock()?);
            root.child(DRAFT).destroy()?;
            for name in root.list()? {
                let Some(partition) = parse_folder_name(&name).filter(|_| root.child(&name).list().is_ok()) else {
                    continue;
                };
                if let Some(other) = placed.insert(partition, at) {
                    let (first, second) = (roots[other].path().display(), root.path().display());
                    return Err(Error::Inconsistent(format!(
                        "{name} is in both {first} and {second}; move the stale one away"
                    )));
                }
            }
        }
        Ok(Self { roots, placed: Mutex::new(placed), _locks: locks })
    }

    /// The root that has the metadata, or else the first.
    pub fn metadata_folder(&self) -> Result<Folder> {
        let mut holders = Vec::new();
        for root in &self.roots {
            holders.extend(root.size_of(LocalStore::FILE)?.map(|_| root));
        }
        let file = LocalStore::FILE;
        match (holders.as_slice(), self.all().into_iter().find(|(.., folder)| !is_unused(folder))) {
            ([holder], _) => Ok((*holder).clone()),
            ([], None) => Ok(self.roots[0].clone()),
            ([], Some((.., folder))) => Err(Error::Inconsistent(format!(
                "{} holds a log, but no folder of log.dirs has {file}; restore that file, or list the folder that has it",
                folder.path().display()
            ))),
            ([first, second, ..], _) => Err(Error::Inconsistent(format!(
                "{} and {} each have a {file}, so they belong to different brokers; take one out of log.dirs",
                first.path().display(),
                second.path().display()
            ))),
        }
    }

    /// The folder of a partition that the metadata says exists.
    pub fn find(&self, topic: &str, index: u32, id: &TopicId) -> Result<Folder> {
        let Some(folder) = self.get(topic, index) else {
            return Err(Error::Inconsistent(format!(
                "no folder of log.dirs has {topic}-{index}; restore it, or to go on without its records, create it empty"
            )));
        };
        match owner(&folder)? {
            None => claim(&folder, id)?,
            Some(owner) if owner == *id => {}
            Some(owner) => {
                let path = folder.path().display();
                return Err(Error::Inconsistent(format!(
                    "{path} belongs to topic id {owner}, not {id}; restore the right one"
                )));
            }
        }
        Ok(folder)
    }

    /// Makes a partition's folder in the root that has the fewest.
    pub fn create(&self, topic: &str, index: u32, id: &TopicId) -> Result<()> {
        if let Some(stray) = self.get(topic, index).filter(|folder| !is_unused(folder)) {
            return Err(Error::TopicExists(format!(
                "{} holds the log of another topic; move it away",
                stray.path().display()
            )));
        }
        let mut placed = self.placed.lock();
        let emptiest = (0..self.roots.len()).min_by_key(|&at| placed.values().filter(|&&root| root == at).count());
        let root = *placed.entry((topic.into(), index)).or_insert(emptiest.unwrap_or(0));
        let folder = self.child(root, topic, index);
        folder.create()?;
        claim(&folder, id)
    }

    /// Puts what `write` makes in the place of a closed partition that never took a record.
    pub fn fill(
        &self,
        topic: &str,
        index: u32,
        id: &TopicId,
        write: impl FnOnce(&Folder) -> weir_log::Result<()>,
    ) -> Result<()> {
        let (old, name) = (self.find(topic, index, id)?, format!("{topic}-{index}"));
        let root = &self.roots[self.placed.lock()[&(topic.into(), index)]];
        check_partition_is_unused(root, topic, index)?;
        let draft = root.child(DRAFT);
        draft.create()?;
        write(&draft).inspect_err(|_| drop(draft.destroy()))?;
        claim(&draft, id)?;
        // An empty folder can be replaced in one step, so the partition is never without one.
        old.list()?.iter().try_for_each(|file| old.remove(file))?;
        root.rename(DRAFT, &name)?;
        Ok(root.sync()?)
    }

    /// Removes the folders of deleted topics, and those that never took a record because their
    /// creation failed. Returns the other folders that no topic has, which are left alone.
    pub fn sweep(&self, catalog: &Catalog) -> Result<Vec<Folder>> {
        let mut strays = Vec::new();
        for (topic, index, folder) in self.all() {
            if catalog.topics.get(&topic).is_some_and(|record| index < record.partitions) {
                continue;
            }
            // A removal that was cut short may have taken the file with the id.
            let owner = owner(&folder)?;
            let is_its = |(id, (name, partitions)): (&String, &(String, u32))| {
                *name == topic && index < *partitions && owner.as_ref().is_none_or(|owner| owner.0 == *id)
            };
            if catalog.deleted.iter().any(is_its) || owner.is_some() && is_unused(&folder) {
                folder.destroy()?;
                let root = self.placed.lock().remove(&(topic, index));
                root.map_or(Ok(()), |root| self.roots[root].sync())?;
            } else {
                strays.push(folder);
            }
        }
        Ok(strays)
    }

    fn all(&self) -> Vec<(String, u32, Folder)> {
        let placed = self.placed.lock();
        placed.iter().map(|((topic, index), &root)| (topic.clone(), *index, self.child(root, topic, *index))).collect()
    }

    fn get(&self, topic: &str, index: u32) -> Option<Folder> {
        self.placed.lock().get(&(topic.into(), index)).map(|&root| self.child(root, topic, index))
    }

    fn child(&self, root: usize, topic: &str, index: u32) -> Folder {
        self.roots[root].child(&format!("{topic}-{index}"))
    }
}

/// The topic and the number of the partition whose folder has this name.
pub fn parse_folder_name(name: &str) -> Option<(String, u32)> {
    let (topic, digits) = name.rsplit_once('-')?;
    let index: u32 = digits.parse().ok()?;
    (index.to_string() == digits).then(|| (topic.into(), index))
}

fn owner(folder: &Folder) -> Result<Option<TopicId>> {
    let text = folder.map(ID_FILE)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ok(text.and_then(|text| Some(TopicId(text.strip_prefix(ID_PREFIX)?.trim().into()))))
}

fn claim(folder: &Folder, id: &TopicId) -> Result<()> {
    Ok(folder.replace(ID_FILE, format!("{ID_PREFIX}{id}").as_bytes())?)
}

/// Refuses to import over a partition that has ever had a record in `root`.
pub fn check_partition_is_unused(root: &Folder, topic: &str, index: u32) -> Result<()> {
    let folder = root.child(&format!("{topic}-{index}"));
    if is_unused(&folder) || folder.list().is_err_and(|error| error.is_not_found()) {
        return Ok(());
    }
    Err(Error::TopicExists(format!(
        "{} already holds a log; leave that partition out of the import, or delete its topic first",
        folder.path().display()
    )))
}

/// Whether the folder is known never to have held a record.
fn is_unused(folder: &Folder) -> bool {
    let is_blank = |name: &String| match FileName::parse(name) {
        Some(file) if file.kind == FileKind::Log => {
            file.base == Offset(0) && matches!(folder.size_of(name), Ok(Some(Size(0))))
        }
        _ => true,
    };
    folder.list().is_ok_and(|names| names.iter().all(is_blank))
}
