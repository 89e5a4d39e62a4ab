//! A real disk that fails on cue, for tests.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use super::{Access, Disk, DiskFile, Lock, Map, OsDisk, ReadAlarm, Scratch, Space};
use crate::Size;

/// Refuses every change after a given number, which leaves the files as a kill would have.
/// Syncs are counted and then skipped, since a kill loses nothing that was written.
#[derive(Clone, Debug)]
pub struct FailingDisk {
    changes_left: Arc<AtomicI64>,
    syncs: Arc<AtomicU64>,
}

impl Default for FailingDisk {
    fn default() -> Self {
        Self { changes_left: Arc::new(AtomicI64::new(i64::MAX)), syncs: Arc::default() }
    }
}

impl FailingDisk {
    /// Allows this many more changes. A write that fails is half done.
    pub fn fail_after(&self, changes: u32) {
        self.changes_left.store(changes.into(), Ordering::SeqCst);
    }

    /// Stops failing, and says whether anything failed.
    pub fn heal(&self) -> bool {
        self.changes_left.swap(i64::MAX, Ordering::SeqCst) < 0
    }

    /// How many times a file was synced.
    pub fn syncs(&self) -> u64 {
        self.syncs.load(Ordering::SeqCst)
    }

    fn change(&self) -> io::Result<()> {
        match self.changes_left.fetch_sub(1, Ordering::SeqCst) {
            1.. => Ok(()),
            _ => Err(io::Error::other("the disk failed on cue")),
        }
    }
}

impl Disk for FailingDisk {
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn DiskFile>> {
        if access != Access::Read {
            self.change()?;
        }
        Ok(Box::new(FailingFile { disk: self.clone(), file: OsDisk.open(path, access)? }))
    }

    fn temporary(&self, folder: &Path) -> io::Result<Box<dyn DiskFile>> {
        self.change().and_then(|()| OsDisk.temporary(folder))
    }

    fn scratch(&self, folder: &Path, len: usize, alarm: &ReadAlarm) -> io::Result<Scratch> {
        self.change().and_then(|()| OsDisk.scratch(folder, len, alarm))
    }

    fn lock(&self, path: &Path) -> io::Result<Option<Lock>> {
        OsDisk.lock(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.change().and_then(|()| OsDisk.rename(from, to))
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.change().and_then(|()| OsDisk.link(from, to))
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.change().and_then(|()| OsDisk.remove_file(path))
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.change().and_then(|()| OsDisk.create_folder(path))
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        self.change().and_then(|()| OsDisk.remove_folder(path))
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        OsDisk.list(path)
    }

    fn sync_folder(&self, _: &Path) -> io::Result<()> {
        self.change()
    }

    fn space(&self, path: &Path) -> io::Result<Space> {
        OsDisk.space(path)
    }
}

struct FailingFile {
    disk: FailingDisk,
    file: Box<dyn DiskFile>,
}

impl DiskFile for FailingFile {
    fn size(&self) -> io::Result<Size> {
        self.file.size()
    }

    fn read_up_to(&self, most: Size) -> io::Result<Vec<u8>> {
        self.file.read_up_to(most)
    }

    fn write_at(&self, bytes: &[u8], position: Size) -> io::Result<()> {
        let allowed = self.disk.change();
        self.file.write_at(if allowed.is_ok() { bytes } else { &bytes[..bytes.len() / 2] }, position)?;
        allowed
    }

    fn truncate(&self, size: Size) -> io::Result<()> {
        self.disk.change().and_then(|()| self.file.truncate(size))
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.syncs.fetch_add(1, Ordering::SeqCst);
        self.disk.change()
    }

    fn map(&self, alarm: &ReadAlarm) -> io::Result<Map> {
        self.file.map(alarm)
    }
}
