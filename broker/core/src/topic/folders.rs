//! The folders of `log.dirs`, and which of them holds each partition.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use weir_log::disk::{Lock, Space};
use weir_log::{Disk, Folder};

use super::ownership::{
    check_partition_is_unused, claim, condemn, destroy, is_blank, is_condemned, is_of, is_unused, owner,
    parse_folder_name,
};
use crate::cluster::NODE_FILE;
use crate::metadata::{Catalog, LocalStore, TopicId};
use crate::{Error, Result, groups};

/// Where an import writes a partition until it is whole.
const DRAFT: &str = "weir-importing";

/// A partition's folder: its topic, its number, and the index of its root.
type Place = (String, u32, usize);

/// The data folders that can be used, locked against other brokers.
pub struct DataFolders {
    roots: Vec<Folder>,
    /// Those that cannot, and why.
    failed: Vec<(PathBuf, String)>,
    /// A name may be there twice: a root that was out of use can come back with one that has been used again since.
    placed: Mutex<BTreeSet<Place>>,
    /// If so, a root without partitions may be a mount point without its disk.
    is_any_missing: AtomicBool,
    _locks: Vec<Lock>,
}

impl DataFolders {
    pub fn open(disk: &Arc<dyn Disk>, paths: &[PathBuf]) -> Result<Self> {
        let (mut roots, mut failed, mut locks) = (Vec::new(), Vec::new(), Vec::new());
        let mut placed = BTreeSet::new();
        for root in paths.iter().map(|path| Folder::new(disk.clone(), path)) {
            match take_up(&root) {
                Ok((lock, names)) => {
                    placed.extend(names.into_iter().map(|(topic, index)| (topic, index, roots.len())));
                    locks.push(lock);
                    roots.push(root);
                }
                Err(error @ weir_log::Error::Locked { .. }) => return Err(error.into()),
                Err(error) => {
                    tracing::error!("going on without {}: {error}", root.path().display());
                    failed.push((root.path().to_owned(), error.to_string()));
                }
            }
        }
        Ok(Self { roots, failed, placed: Mutex::new(placed), is_any_missing: AtomicBool::new(false), _locks: locks })
    }

    /// Each folder, and its room unless it cannot be used.
    pub fn spaces(&self) -> impl Iterator<Item = (&Path, Option<Space>)> {
        let failed = self.failed.iter().map(|(path, _)| (path.as_path(), None));
        let (counts, is_any_missing) = (self.counts(&self.placed.lock()), self.is_any_missing.load(Ordering::Relaxed));
        let space = move |root: &Folder, count: usize| root.space().ok().filter(|_| count > 0 || !is_any_missing);
        self.roots.iter().zip(counts).map(move |(root, count)| (root.path(), space(root, count))).chain(failed)
    }

    /// How many partitions each root has.
    fn counts(&self, placed: &BTreeSet<Place>) -> Vec<usize> {
        let mut counts = vec![0; self.roots.len()];
        placed.iter().for_each(|&(.., root)| counts[root] += 1);
        counts
    }

    /// Those that can be used.
    pub fn roots(&self) -> &[Folder] {
        &self.roots
    }

    fn holders_of(&self, file: &str) -> Result<Vec<&Folder>> {
        let mut holders = Vec::new();
        for root in &self.roots {
            holders.extend(root.size_of(file)?.map(|_| root));
        }
        Ok(holders)
    }

    /// The root that has `file`, of which a broker has only one.
    pub fn holder_of(&self, file: &str) -> Result<Option<Folder>> {
        let mut holders = self.holders_of(file)?;
        match holders[..] {
            [first, second, ..] => Err(Error::Inconsistent(format!(
                "{} and {} each have a {file}, so they belong to different brokers; take one out of log.dirs",
                first.path().display(),
                second.path().display()
            ))),
            _ => Ok(holders.pop().cloned()),
        }
    }

    /// The first root that can be used.
    pub fn first(&self) -> Result<&Folder> {
        let cause = || self.failed.first().map(|(_, cause)| cause.clone()).unwrap_or_default();
        self.roots.first().ok_or_else(|| Error::Inconsistent(format!("{}; log.dirs has no other folder", cause())))
    }

    /// The root that has a single broker's metadata, or else the first.
    pub fn metadata_folder(&self) -> Result<Folder> {
        let file = LocalStore::FILE;
        if let Some(root) = self.holders_of(NODE_FILE)?.first() {
            return Err(Error::InvalidConfig(format!(
                "{} has the data of a broker in a cluster; give the file its [cluster] table, or choose other log.dirs",
                root.path().display()
            )));
        }
        if let Some(holder) = self.holder_of(file)? {
            return Ok(holder);
        }
        self.check_are_new()?;
        let path = self.first()?.path().display();
        tracing::warn!(
            "{path} has no {file}, so this is a new, empty broker; if it should not be, is its disk mounted?"
        );
        self.first().cloned()
    }

    /// Refuses to begin afresh where a single broker's metadata may only be out of reach.
    pub fn check_are_new(&self) -> Result<()> {
        let file = LocalStore::FILE;
        if let Some((_, cause)) = self.failed.first() {
            return Err(Error::Inconsistent(format!("{cause}; no other folder of log.dirs has {file}")));
        }
        let mut partitions = self.all().into_iter().map(|(topic, index, root)| self.child(root, &topic, index));
        if let Some(folder) = partitions.find(|folder| !is_unused(folder)) {
            return Err(Error::Inconsistent(format!(
                "{} holds a log, but no folder of log.dirs has {file}; restore that file, or list the folder that has it",
                folder.path().display()
            )));
        }
        Ok(())
    }

    /// Whether some root has a folder that says that it is this partition's.
    pub fn has(&self, topic: &str, index: u32, id: &TopicId) -> Result<bool> {
        Ok(!self.roots_owned(topic, index, id)?.is_empty())
    }

    /// Removes any such folder.
    pub fn remove(&self, topic: &str, index: u32, id: &TopicId) -> Result<()> {
        for root in self.roots_owned(topic, index, id)? {
            condemn(&self.child(root, topic, index), id)?;
        }
        self.finish_removing(topic, index, id)
    }

    /// Removes any whose removal has begun.
    pub fn finish_removing(&self, topic: &str, index: u32, id: &TopicId) -> Result<()> {
        for root in self.roots_owned(topic, index, id)? {
            if is_condemned(&self.child(root, topic, index))? {
                self.destroy(root, topic, index)?;
            }
        }
        Ok(())
    }

    fn roots_owned(&self, topic: &str, index: u32, id: &TopicId) -> Result<Vec<usize>> {
        let mut owned = Vec::new();
        for root in self.roots_with(topic, index) {
            owned.extend(is_of(&self.child(root, topic, index), id)?.then_some(root));
        }
        Ok(owned)
    }

    /// The folder of a partition that the metadata says exists.
    pub fn find(&self, topic: &str, index: u32, id: &TopicId) -> Result<Folder> {
        let folder = self.child(self.root_of(topic, index, id)?, topic, index);
        match owner(&folder)? {
            // It may be what a failed creation left, while the real one is out of reach.
            None if !self.is_whole() && is_unused(&folder) => return Err(self.missing(topic, index)),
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

    fn root_of(&self, topic: &str, index: u32, id: &TopicId) -> Result<usize> {
        match self.candidates(topic, index, id)?[..] {
            [] => Err(self.missing(topic, index)),
            [root] => Ok(root),
            [first, second, ..] => {
                let [first, second] = [first, second].map(|root| self.child(root, topic, index));
                let (first, second) = (first.path().display(), second.path().display());
                Err(Error::Inconsistent(format!("there are both {first} and {second}; move the stale one away")))
            }
        }
    }

    /// The roots that may have the partition: those that say so, or else all that have its name.
    fn candidates(&self, topic: &str, index: u32, id: &TopicId) -> Result<Vec<usize>> {
        let named = self.roots_with(topic, index);
        let owned = if named.len() > 1 { self.roots_owned(topic, index, id)? } else { Vec::new() };
        Ok(if owned.is_empty() { named } else { owned })
    }

    /// Whether every folder of `log.dirs` is in use.
    pub fn is_whole(&self) -> bool {
        self.failed.is_empty()
    }

    fn missing(&self, topic: &str, index: u32) -> Error {
        self.is_any_missing.store(true, Ordering::Relaxed);
        Error::Inconsistent(match self.failed.first() {
            Some((_, cause)) => {
                format!("no usable folder of log.dirs has {topic}-{index} ({cause}); mend that, and restart")
            }
            None => format!(
                "no folder of log.dirs has {topic}-{index}; mount its disk or restore it, or to go on without its records, create it empty; then restart"
            ),
        })
    }

    /// Refuses to let go of a topic whose records may yet turn up.
    pub fn check_has_all(&self, topic: &str, partitions: u32) -> Result<()> {
        (0..partitions)
            .find(|&index| self.roots_with(topic, index).is_empty())
            .map_or(Ok(()), |it| Err(self.missing(topic, it)))
    }

    /// Makes a partition's folder in the root that has the fewest. `expected` is how many there should be so far.
    pub fn create(&self, topic: &str, index: u32, id: &TopicId, expected: u64) -> Result<()> {
        for root in self.roots_with(topic, index) {
            let stray = self.child(root, topic, index);
            if !is_blank(&stray)? {
                let what =
                    if is_unused(&stray) { "files that are not this topic's" } else { "the log of another topic" };
                return Err(Error::TopicExists(format!("{} holds {what}; move it away", stray.path().display())));
            }
            self.destroy(root, topic, index)?;
        }
        let mut placed = self.placed.lock();
        let counts = self.counts(&placed);
        // While partitions are missing, an empty root may be the mount point of their disk.
        let may_be_unmounted = counts.contains(&0) && (placed.len() as u64) < expected;
        let emptiest = (0..counts.len()).min_by_key(|&at| (may_be_unmounted && counts[at] == 0, counts[at]));
        // Groups go beside the metadata, so that the broker depends on only one root.
        let root = emptiest.filter(|_| topic != groups::TOPIC).unwrap_or(0);
        placed.insert((topic.into(), index, root));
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
        let root = &self.roots[self.root_of(topic, index, id)?];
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
        for (topic, index, root) in self.all() {
            let is_named_by_deleted = catalog.deleted.values().any(|(name, _)| *name == topic);
            let is_current = match catalog.topics.get(&topic).filter(|record| index < record.partitions) {
                Some(record) => self.candidates(&topic, index, &record.id)?.contains(&root),
                None => false,
            };
            // In a cluster the name may have been given to a new topic while this broker was away.
            if is_current && !is_named_by_deleted {
                continue;
            }
            let folder = self.child(root, &topic, index);
            let owner = owner(&folder)?;
            let deleted = owner.as_ref().and_then(|owner| catalog.deleted.get(&owner.0));
            let was_deleted = deleted.is_some_and(|(name, partitions)| *name == topic && index < *partitions);
            if is_current && !was_deleted {
                continue;
            }
            // A removal that was cut short may have left an empty folder.
            let is_ours = owner.is_some() || is_named_by_deleted;
            if was_deleted || is_ours && is_blank(&folder)? {
                self.destroy(root, &topic, index)?;
            } else {
                strays.push(folder);
            }
        }
        Ok(strays)
    }

    fn destroy(&self, root: usize, topic: &str, index: u32) -> Result<()> {
        destroy(&self.child(root, topic, index))?;
        self.roots[root].sync()?;
        self.placed.lock().remove(&(topic.into(), index, root));
        Ok(())
    }

    fn all(&self) -> BTreeSet<Place> {
        self.placed.lock().clone()
    }

    fn roots_with(&self, topic: &str, index: u32) -> Vec<usize> {
        let [first, last] = [0, usize::MAX].map(|root| (topic.to_owned(), index, root));
        self.placed.lock().range(first..=last).map(|&(.., root)| root).collect()
    }

    fn child(&self, root: usize, topic: &str, index: u32) -> Folder {
        self.roots[root].child(&format!("{topic}-{index}"))
    }
}

/// Locks a root, and finds its partitions.
fn take_up(root: &Folder) -> weir_log::Result<(Lock, Vec<(String, u32)>)> {
    root.create()?;
    let lock = root.lock()?;
    root.child(DRAFT).destroy()?;
    // A killed process may have left its last changes here visible, but not yet durable.
    root.sync()?;
    let is_file = |name: &String| matches!(root.child(name).list(), Err(weir_log::Error::Io { cause, .. }) if cause.kind() == ErrorKind::NotADirectory);
    Ok((lock, root.list()?.iter().filter_map(|name| parse_folder_name(name).filter(|_| !is_file(name))).collect()))
}
