//! The simulated disk's state: its tree of nodes, and the fault that lies in wait.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use fastrand::Rng;
use rustix::io::Errno;

use super::node::{Edit, FileNode, FolderNode, Inode, Luck, Node, Relink};
use super::{Fault, SyncCall, Trap};
use crate::Size;

const ROOT: Inode = 0;

pub struct Machine {
    pub nodes: Vec<Node>,
    pub rng: Rng,
    pub trap: Option<Trap>,
    /// The last fault that struck since the machine started.
    pub struck: Option<Fault>,
    pub capacity: Size,
    pub sync_calls: BTreeSet<SyncCall>,
    pub omitted: Option<SyncCall>,
    pub stalked: Option<SyncCall>,
    pub files_read: Option<BTreeSet<PathBuf>>,
}

/// What a call does, as far as faults care.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Look,
    Change,
    Allocate,
    Sync,
}

impl Machine {
    pub fn new(seed: u64) -> Self {
        Self {
            nodes: vec![Node::Folder(FolderNode::default())],
            rng: Rng::with_seed(seed),
            trap: None,
            struck: None,
            capacity: Size(u64::MAX),
            sync_calls: BTreeSet::new(),
            omitted: None,
            stalked: None,
            files_read: None,
        }
    }

    /// Lets a call on `path` go ahead, or fails it.
    pub fn step(&mut self, step: Step, path: &Path) -> io::Result<()> {
        let sprung = self.trap.as_mut().is_some_and(|trap| trap.springs(step, path));
        if sprung {
            self.struck = self.trap.take().map(|trap| trap.fault);
        }
        match self.struck {
            Some(Fault::Crash) => Err(io::Error::other("the machine is down")),
            Some(Fault::Error) if sprung => Err(Errno::IO.into()),
            Some(Fault::Full) if step == Step::Allocate => Err(Errno::NOSPC.into()),
            _ => Ok(()),
        }
    }

    pub fn find(&self, path: &Path) -> io::Result<Inode> {
        path.components().try_fold(ROOT, |folder, part| match (part, &self.nodes[folder]) {
            (Component::Normal(name), Node::Folder(folder)) => {
                folder.visible.get(&*name.to_string_lossy()).copied().ok_or(ErrorKind::NotFound.into())
            }
            (Component::Normal(_), Node::File(_)) => Err(ErrorKind::NotADirectory.into()),
            _ => Ok(folder),
        })
    }

    pub fn file(&mut self, inode: Inode) -> io::Result<&mut FileNode> {
        match &mut self.nodes[inode] {
            Node::File(file) => Ok(file),
            Node::Folder(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    pub fn folder(&mut self, path: &Path) -> io::Result<&mut FolderNode> {
        let inode = self.find(path)?;
        match &mut self.nodes[inode] {
            Node::Folder(folder) => Ok(folder),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    pub fn add(&mut self, node: Node) -> Inode {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// Both paths lie in one folder.
    pub fn relink(&mut self, inode: Inode, from: Option<&Path>, to: Option<&Path>) -> io::Result<()> {
        let name = |path: Option<&Path>| Some(path?.file_name()?.to_string_lossy().into_owned());
        let parent = from.or(to).and_then(Path::parent).ok_or(ErrorKind::InvalidInput)?;
        self.folder(parent).map(|folder| folder.relink(Relink { inode, from: name(from), to: name(to) }))
    }

    /// A write that fails may be done in part.
    pub fn write(&mut self, inode: Inode, path: &Path, mut bytes: &[u8], position: usize) -> io::Result<()> {
        let (was_down, len) = (self.struck == Some(Fault::Crash), self.file(inode)?.visible.len());
        let growth = Size((position + bytes.len()).saturating_sub(len) as u64);
        let mut result = self.step(if growth > Size(0) { Step::Allocate } else { Step::Change }, path);
        if growth > self.free_space() {
            result = Err(Errno::NOSPC.into());
        } else if result.is_err() && !was_down && growth > Size(0) {
            bytes = &bytes[..(self.rng.f64() * bytes.len() as f64) as usize];
            self.file(inode)?.edit(Edit::Write { position, bytes: bytes.to_vec() });
        }
        result?;
        self.file(inode).map(|file| file.edit(Edit::Write { position, bytes: bytes.to_vec() }))
    }

    pub fn sync(&mut self, inode: Inode, path: &Path, call: SyncCall) -> io::Result<()> {
        self.sync_calls.insert(call);
        let (result, luck) = (self.step(Step::Sync, path), Luck::draw(&mut self.rng));
        if self.stalked == Some(call) && self.struck.is_none() && self.rng.bool() {
            let reach = 4 << self.rng.u8(..4);
            self.trap =
                Some(Trap { fault: Fault::Crash, cue: None, after: self.rng.u32(..reach), counts_syncs: false });
        }
        match (&mut self.nodes[inode], &result) {
            // It still counts as a step, so that the seed takes the same course.
            _ if self.omitted == Some(call) => {}
            (Node::File(file), Ok(())) => file.sync(),
            (Node::File(file), Err(_)) if self.struck == Some(Fault::Error) => file.fail_to_sync(luck),
            (Node::Folder(folder), Ok(())) => folder.sync(),
            _ => {}
        }
        result
    }

    pub fn lose_power(&mut self) {
        for node in &mut self.nodes {
            let luck = Luck::draw(&mut self.rng);
            match node {
                Node::File(file) => file.lose_power(luck),
                Node::Folder(folder) => folder.lose_power(luck),
            }
        }
    }

    pub fn free_space(&self) -> Size {
        if self.capacity == Size(u64::MAX) { self.capacity } else { self.capacity - self.size_of(ROOT) }
    }

    pub fn size_of(&self, inode: Inode) -> Size {
        match &self.nodes[inode] {
            Node::File(file) => Size::of(&file.visible),
            Node::Folder(folder) => folder.visible.values().map(|&inode| self.size_of(inode)).sum(),
        }
    }
}

impl Trap {
    fn springs(&mut self, step: Step, path: &Path) -> bool {
        if let Some(cue) = self.cue {
            self.cue = Some(cue).filter(|cue| step == Step::Look || !path.to_string_lossy().contains(cue));
            if self.cue.is_some() {
                return false;
            }
        }
        // A crash between two changes is the same wherever it falls.
        if step == Step::Look && self.fault != Fault::Error || self.counts_syncs && step != Step::Sync {
            return false;
        }
        self.after.checked_sub(1).inspect(|&left| self.after = left).is_none()
    }
}
