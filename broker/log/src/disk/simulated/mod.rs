//! A disk in memory that keeps only the promises of POSIX, and fails as its seed decides.
//!
//! When its power is cut, each unsynced sector and folder entry is kept or lost by itself, so writes
//! are dropped, torn and reordered. A sync that fails forgets its bytes, and a second try succeeds
//! without them.

mod machine;
mod node;

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::{Access, Disk, DiskFile, Lock, Map, ReadAlarm, Scratch, Space};
use crate::Size;
use machine::{Machine, Step};
use node::{Edit, FileNode, FolderNode, Inode, Node};

/// What can go wrong with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// It fails, and so do all others until [`SimulatedDisk::restart`].
    Crash,
    /// It fails with `EIO`.
    Error,
    /// From then on, whatever needs space fails with `ENOSPC`.
    Full,
}

/// A fault that lies in wait.
#[derive(Clone, Copy, Debug)]
pub struct Trap {
    /// What happens.
    pub fault: Fault,
    /// Counting starts at the first change to a path that has this text.
    pub cue: Option<&'static str>,
    /// How many calls go well first.
    pub after: u32,
    /// Only syncs count as calls. To fail at one leaves the most in doubt.
    pub counts_syncs: bool,
}

/// A place in the source that syncs a file or a folder.
pub type SyncCall = &'static Location<'static>;

/// The disk. Its clones are the same disk.
#[derive(Clone)]
pub struct SimulatedDisk(Arc<Mutex<Machine>>);

impl SimulatedDisk {
    /// An empty disk without a limit.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Machine::new(seed))))
    }

    /// Sets the one trap, or takes it away.
    pub fn set_trap(&self, trap: Option<Trap>) {
        self.0.lock().trap = trap;
    }

    /// The last fault that has struck since the disk was restarted.
    pub fn struck(&self) -> Option<Fault> {
        self.0.lock().struck
    }

    /// Ends all faults. Unsynced changes stay unsynced, as when a process is killed.
    pub fn restart(&self) {
        let mut machine = self.0.lock();
        (machine.trap, machine.struck) = (None, None);
    }

    /// Loses some of what is unsynced, and restarts.
    pub fn cut_power(&self) {
        self.0.lock().lose_power();
        self.restart();
    }

    /// Another disk, with what a power cut would leave of this one.
    pub fn snapshot(&self) -> Self {
        let mut machine = self.0.lock();
        let copy = Self::new(machine.rng.u64(..));
        copy.0.lock().nodes.clone_from(&machine.nodes);
        copy.cut_power();
        copy
    }

    /// Resizes the disk so that this much is free.
    pub fn leave_free(&self, free: Size) {
        let mut machine = self.0.lock();
        machine.capacity = machine.size_of(0) + free;
    }

    /// The files whose bytes have been read since the last call.
    pub fn take_files_read(&self) -> BTreeSet<PathBuf> {
        self.0.lock().files_read.replace(BTreeSet::new()).unwrap_or_default()
    }

    /// Every place that has synced something.
    pub fn sync_calls(&self) -> BTreeSet<SyncCall> {
        self.0.lock().sync_calls.clone()
    }

    /// Behaves as if this call had been taken out of the source.
    pub fn omit(&self, call: SyncCall) {
        self.0.lock().omitted = Some(call);
    }

    /// Often crashes soon after this call, where its absence would show.
    pub fn stalk(&self, call: SyncCall) {
        self.0.lock().stalked = Some(call);
    }

    fn step(&self, step: Step, path: &Path) -> io::Result<MutexGuard<'_, Machine>> {
        let mut machine = self.0.lock();
        machine.step(step, path).map(|()| machine)
    }

    fn create(&self, path: &Path, node: Node) -> io::Result<Inode> {
        let mut machine = self.step(Step::Allocate, path)?;
        let inode = machine.add(node);
        machine.relink(inode, None, Some(path)).map(|()| inode)
    }

    fn handle(&self, inode: Inode, path: &Path) -> Box<dyn DiskFile> {
        Box::new(SimulatedFile { disk: self.clone(), inode, path: path.into() })
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn DiskFile>> {
        let found = self.step(Step::Look, path)?.find(path);
        let file = match found {
            Err(_) if access != Access::Read => {
                return Ok(self.handle(self.create(path, Node::File(FileNode::default()))?, path));
            }
            found => self.handle(found?, path),
        };
        if access == Access::Truncate {
            file.truncate(Size(0))?;
        }
        Ok(file)
    }

    fn temporary(&self, folder: &Path) -> io::Result<Box<dyn DiskFile>> {
        let inode = self.step(Step::Allocate, folder)?.add(Node::File(FileNode::default()));
        Ok(self.handle(inode, folder))
    }

    fn scratch(&self, folder: &Path, len: usize, _: &ReadAlarm) -> io::Result<Scratch> {
        drop(self.step(Step::Allocate, folder)?);
        Ok(Box::new(vec![0; len]))
    }

    fn lock(&self, path: &Path) -> io::Result<Option<Lock>> {
        self.open(path, Access::Write).map(|_| Some(Box::new(()) as Lock))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut machine = self.step(Step::Change, to)?;
        let inode = machine.find(from)?;
        if machine.folder(to).is_ok_and(|replaced| !replaced.visible.is_empty()) {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        machine.relink(inode, Some(from), Some(to))
    }

    /// The second name gets a copy. Linked files are never changed, so only the room that they take differs.
    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut machine = self.step(Step::Look, from)?;
        let inode = machine.find(from)?;
        let copy = machine.file(inode)?.clone();
        if machine.find(to).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        drop(machine);
        self.create(to, Node::File(copy)).map(drop)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        let mut machine = self.step(Step::Change, path)?;
        let inode = machine.find(path)?;
        machine.relink(inode, Some(path), None)
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        if self.step(Step::Look, path)?.find(path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.create(path, Node::Folder(FolderNode::default())).map(drop)
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        self.list(path)?.iter().try_for_each(|name| self.remove_file(&path.join(name)))?;
        self.remove_file(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        Ok(self.step(Step::Look, path)?.folder(path)?.visible.keys().cloned().collect())
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        let mut machine = self.0.lock();
        let inode = machine.find(path)?;
        machine.sync(inode, path, Location::caller())
    }

    fn space(&self, path: &Path) -> io::Result<Space> {
        self.step(Step::Look, path).map(|machine| Space { free: machine.free_space(), total: machine.capacity })
    }
}

struct SimulatedFile {
    disk: SimulatedDisk,
    inode: Inode,
    path: PathBuf,
}

impl DiskFile for SimulatedFile {
    fn size(&self) -> io::Result<Size> {
        Ok(self.disk.0.lock().size_of(self.inode))
    }

    fn read_up_to(&self, most: Size) -> io::Result<Vec<u8>> {
        Ok(self.map(&ReadAlarm::default())?.iter().copied().take(most.as_usize()).collect())
    }

    fn write_at(&self, bytes: &[u8], position: Size) -> io::Result<()> {
        self.disk.0.lock().write(self.inode, &self.path, bytes, position.as_usize())
    }

    fn truncate(&self, size: Size) -> io::Result<()> {
        self.disk.step(Step::Change, &self.path)?.file(self.inode).map(|file| file.edit(Edit::Resize(size.as_usize())))
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.0.lock().sync(self.inode, &self.path, Location::caller())
    }

    fn map(&self, _: &ReadAlarm) -> io::Result<Map> {
        let mut machine = self.disk.0.lock();
        if let Some(paths) = &mut machine.files_read {
            paths.insert(self.path.clone());
        }
        Ok(machine.file(self.inode)?.visible.clone())
    }
}
