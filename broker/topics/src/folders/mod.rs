//! The folders of `log.dirs`, and which of them holds each partition.

mod error;
mod ownership;

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use weir_base::{Error, Result, TopicId};
use weir_catalog::Catalog;
use weir_log::disk::{Lock, Space};
use weir_log::{Disk, Folder};

pub use error::FolderError;
pub use ownership::{check_partition_is_unused, is_of, owner, parse_folder_name};

use crate::GROUPS_TOPIC;
use ownership::{
    claim, destroy, has_lost_its_owner, is_being_removed, is_blank, is_unused, keep_claim, mark_for_removal,
};

/// Where an import writes a partition until it is whole.
const DRAFT: &str = "weir-importing";

/// A partition's folder: its topic, its number, and the index of its root.
type Place = (String, u32, usize);

/// The partitions' folders that are known.
#[derive(Default)]
struct Placed {
    /// A name may be there twice: a root that was out of use can come back with one that has been used again since.
    places: BTreeSet<Place>,
    /// How many each root has.
    counts: Vec<usize>,
}

impl Placed {
    fn insert(&mut self, topic: &str, index: u32, root: usize) {
        if self.places.insert((topic.into(), index, root)) {
            self.counts[root] += weight_of(topic, index);
        }
    }

    fn remove(&mut self, topic: &str, index: u32, root: usize) {
        if self.places.remove(&(topic.into(), index, root)) {
            self.counts[root] -= weight_of(topic, index);
        }
    }
}

/// The groups' partitions are small and lie together, so they count as one.
fn weight_of(topic: &str, index: u32) -> usize {
    usize::from(topic != GROUPS_TOPIC || index == 0)
}

/// The data folders that can be used, locked against other brokers.
pub struct DataFolders {
    roots: Vec<Folder>,
    /// Those that cannot, and why.
    failed: Vec<(PathBuf, String)>,
    placed: Mutex<Placed>,
    /// A partition has not been found, so a root without any may be a mount point without its disk.
    is_any_missing: AtomicBool,
    _locks: Vec<Lock>,
}

impl DataFolders {
    /// Locks each of `paths` that can be used, and lists its partitions.
    pub fn open(disk: &Arc<dyn Disk>, paths: &[PathBuf]) -> Result<Self> {
        let mut roots = Vec::new();
        let mut failed = Vec::new();
        let mut locks = Vec::new();
        let mut placed = Placed::default();
        for root in paths.iter().map(|path| Folder::new(disk.clone(), path)) {
            match take_up(&root) {
                Ok((lock, names)) => {
                    placed.counts.push(0);
                    for (topic, index) in names {
                        placed.insert(&topic, index, roots.len());
                    }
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
        let counts = self.placed.lock().counts.clone();
        let is_any_missing = self.is_any_missing.load(Ordering::Relaxed);
        let space = move |root: &Folder, count: usize| root.space().ok().filter(|_| count > 0 || !is_any_missing);
        self.roots.iter().zip(counts).map(move |(root, count)| (root.path(), space(root, count))).chain(failed)
    }

    /// Those that can be used.
    pub fn roots(&self) -> &[Folder] {
        &self.roots
    }

    /// The roots that have `file`.
    pub fn holders_of(&self, file: &str) -> Result<Vec<&Folder>> {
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
            [first, second, ..] => {
                let [first, second] = [first, second].map(|root| root.path().into());
                Err(FolderError::TwoBrokers { first, second, file: file.into() }.into())
            }
            _ => Ok(holders.pop().cloned()),
        }
    }

    /// The first root that can be used.
    pub fn first(&self) -> Result<&Folder> {
        let cause = || self.failed.first().map(|(_, cause)| cause.clone()).unwrap_or_default();
        self.roots.first().ok_or_else(|| FolderError::NoneUsable { cause: cause() }.into())
    }

    /// Refuses to begin afresh where a single broker's metadata may only be out of reach.
    pub fn check_are_new(&self) -> Result<()> {
        if let Some((_, cause)) = self.failed.first() {
            return Err(FolderError::MetadataOutOfReach { cause: cause.clone() }.into());
        }
        let mut partitions = self.all().into_iter().map(|(topic, index, root)| self.child(root, &topic, index));
        if let Some(folder) = partitions.find(|folder| !is_unused(folder)) {
            return Err(FolderError::LogWithoutMetadata { path: folder.path().into() }.into());
        }
        Ok(())
    }

    /// Whether some root has a folder that says that it is this partition's.
    pub fn has(&self, topic: &str, index: u32, id: &TopicId) -> Result<bool> {
        Ok(!self.roots_owned(topic, index, id)?.is_empty())
    }

    /// Takes the one folder of the partition's name for its own, if damage has left that nobody's. Says whether it did.
    pub fn reclaim(&self, topic: &str, index: u32, id: &TopicId) -> Result<bool> {
        let [root] = self.roots_with(topic, index)[..] else { return Ok(false) };
        let folder = self.child(root, topic, index);
        if is_of(&folder, id)? || !has_lost_its_owner(&folder)? {
            return Ok(false);
        }
        claim(&folder, id).map(|()| true)
    }

    /// Removes any such folder.
    pub fn remove(&self, topic: &str, index: u32, id: &TopicId) -> Result<()> {
        for root in self.roots_owned(topic, index, id)? {
            mark_for_removal(&self.child(root, topic, index), id)?;
        }
        self.finish_removing(topic, index, id)?;
        // A removal or a creation that was cut short may have left a folder that holds nothing, whatever it says.
        for root in self.roots_with(topic, index) {
            if is_blank(&self.child(root, topic, index))? {
                self.destroy(root, topic, index)?;
            }
        }
        Ok(())
    }

    /// Removes any whose removal has begun.
    pub fn finish_removing(&self, topic: &str, index: u32, id: &TopicId) -> Result<()> {
        for root in self.roots_owned(topic, index, id)? {
            if is_being_removed(&self.child(root, topic, index))? {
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
            Some(found) => {
                return Err(FolderError::OtherTopic { path: folder.path().into(), found, wanted: id.clone() }.into());
            }
        }
        keep_claim(&folder, id)?;
        Ok(folder)
    }

    fn root_of(&self, topic: &str, index: u32, id: &TopicId) -> Result<usize> {
        match self.candidates(topic, index, id)?[..] {
            [] => Err(self.missing(topic, index)),
            [root] => Ok(root),
            [first, second, ..] => {
                let [first, second] = [first, second].map(|root| self.child(root, topic, index).path().into());
                Err(FolderError::Twice { first, second }.into())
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
        match self.failed.first() {
            Some((_, cause)) => FolderError::OutOfReach { topic: topic.into(), index, cause: cause.clone() }.into(),
            None => FolderError::Missing { topic: topic.into(), index }.into(),
        }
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
                let contents =
                    if is_unused(&stray) { "files that are not this topic's" } else { "the log of another topic" };
                return Err(FolderError::Occupied { path: stray.path().into(), contents }.into());
            }
            self.destroy(root, topic, index)?;
        }
        let mut placed = self.placed.lock();
        let counts = &placed.counts;
        // While partitions are missing, an empty root may be the mount point of their disk.
        let may_be_unmounted = counts.contains(&0) && (placed.places.len() as u64) < expected;
        let emptiest = (0..counts.len()).min_by_key(|&at| (may_be_unmounted && counts[at] == 0, counts[at]));
        // Groups go beside the metadata, so that the broker depends on only one root.
        let root = emptiest.filter(|_| topic != GROUPS_TOPIC).unwrap_or(0);
        placed.insert(topic, index, root);
        drop(placed);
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
        let old = self.find(topic, index, id)?;
        let root = &self.roots[self.root_of(topic, index, id)?];
        check_partition_is_unused(root, topic, index)?;
        let draft = root.child(DRAFT);
        draft.create()?;
        write(&draft).inspect_err(|_| drop(draft.destroy()))?;
        claim(&draft, id)?;
        // An empty folder can be replaced in one step, so the partition is never without one.
        old.list()?.iter().try_for_each(|file| old.remove(file))?;
        root.rename(DRAFT, &format!("{topic}-{index}"))?;
        Ok(root.sync()?)
    }

    /// Removes the folders of deleted topics, and those that never took a record because their
    /// creation failed. Returns the other folders that no topic has, which are left alone.
    pub fn sweep(&self, catalog: &Catalog) -> Result<Vec<Folder>> {
        self.sweep_places(catalog, self.all())
    }

    /// Does that for the folders of topics with these `names`.
    pub fn sweep_named(&self, catalog: &Catalog, names: &BTreeSet<String>) -> Result<()> {
        let placed = self.placed.lock();
        let named = |name: &String| placed.places.range((name.clone(), 0, 0)..=(name.clone(), u32::MAX, usize::MAX));
        let places = names.iter().flat_map(named).cloned().collect();
        drop(placed);
        self.sweep_places(catalog, places).map(drop)
    }

    fn sweep_places(&self, catalog: &Catalog, places: BTreeSet<Place>) -> Result<Vec<Folder>> {
        let deleted_names: BTreeSet<&String> = catalog.deleted.values().map(|(name, _)| name).collect();
        let mut strays = Vec::new();
        for (topic, index, root) in places {
            let is_named_by_deleted = deleted_names.contains(&topic);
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
            let deleted = owner.as_ref().and_then(|owner| catalog.deleted.get(owner));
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
        self.placed.lock().remove(topic, index, root);
        Ok(())
    }

    fn all(&self) -> BTreeSet<Place> {
        self.placed.lock().places.clone()
    }

    fn roots_with(&self, topic: &str, index: u32) -> Vec<usize> {
        let [first, last] = [0, usize::MAX].map(|root| (topic.to_owned(), index, root));
        self.placed.lock().places.range(first..=last).map(|&(.., root)| root).collect()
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
