//! A simulated file or folder: what programs see, what the platter has, and what lies between.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;

/// The most that a disk writes in one piece.
const SECTOR: usize = 512;

/// A node's place in the disk's table.
pub type Inode = usize;

#[derive(Clone)]
pub enum Node {
    File(FileNode),
    Folder(FolderNode),
}

/// Decides which unsynced changes reached the platter. Each node has its own, so that one may be
/// saved whole while its neighbour loses everything.
pub struct Luck {
    rng: Rng,
    odds: f64,
}

impl Luck {
    pub fn draw(from: &mut Rng) -> Self {
        Self { odds: [0.0, 0.5, 0.5, 0.9, 1.0][from.usize(..5)], rng: from.fork() }
    }

    fn holds(&mut self) -> bool {
        self.rng.f64() < self.odds
    }
}

#[derive(Clone)]
pub enum Edit {
    Write { position: usize, bytes: Vec<u8> },
    Resize(usize),
}

#[derive(Clone, Default)]
pub struct FileNode {
    pub visible: Arc<Vec<u8>>,
    durable: Vec<u8>,
    unsynced: Vec<Edit>,
}

impl FileNode {
    pub fn edit(&mut self, edit: Edit) {
        edit.apply(Arc::make_mut(&mut self.visible));
        self.unsynced.push(edit);
    }

    /// Writes only what is unsynced, and so nothing that a failed sync gave up on.
    pub fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|edit| edit.apply(&mut self.durable));
        self.durable.resize(self.visible.len(), 0);
    }

    /// Some sectors are written, and the rest are forgotten. Programs still see them all, as on Linux.
    pub fn fail_to_sync(&mut self, mut luck: Luck) {
        for edit in self.unsynced.drain(..) {
            let Edit::Write { position, bytes } = edit else {
                if luck.holds() {
                    edit.apply(&mut self.durable);
                }
                continue;
            };
            let (first, rest) = bytes.split_at(bytes.len().min(SECTOR - position % SECTOR));
            let mut end = position;
            for piece in [first].into_iter().chain(rest.chunks(SECTOR)) {
                end += piece.len();
                if luck.holds() {
                    overwrite(&mut self.durable, end - piece.len(), piece);
                } else if luck.holds() {
                    // The length got there, and the bytes did not.
                    overwrite(&mut self.durable, end, &[]);
                }
            }
        }
    }

    pub fn lose_power(&mut self, luck: Luck) {
        self.fail_to_sync(luck);
        self.visible = Arc::new(self.durable.clone());
    }
}

impl Edit {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Write { position, bytes } => overwrite(file, *position, bytes),
            Self::Resize(len) => file.resize(*len, 0),
        }
    }
}

fn overwrite(file: &mut Vec<u8>, position: usize, bytes: &[u8]) {
    let end = position + bytes.len();
    file.resize(file.len().max(end), 0);
    file[position..end].copy_from_slice(bytes);
}

/// A node loses a name, gains one, or in a rename does both at once.
#[derive(Clone)]
pub struct Relink {
    pub inode: Inode,
    pub from: Option<String>,
    pub to: Option<String>,
}

#[derive(Clone, Default)]
pub struct FolderNode {
    pub visible: BTreeMap<String, Inode>,
    durable: BTreeMap<String, Inode>,
    unsynced: Vec<Relink>,
}

impl FolderNode {
    pub fn relink(&mut self, relink: Relink) {
        relink.apply(&mut self.visible);
        self.unsynced.push(relink);
    }

    pub fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|relink| relink.apply(&mut self.durable));
    }

    pub fn lose_power(&mut self, mut luck: Luck) {
        self.unsynced.retain(|_| luck.holds());
        self.sync();
        self.visible = self.durable.clone();
    }
}

impl Relink {
    fn apply(&self, entries: &mut BTreeMap<String, Inode>) {
        // Whichever earlier changes were lost, a node ends up with one name at most.
        if self.from.is_some() {
            entries.retain(|_, inode| *inode != self.inode);
        }
        entries.extend(self.to.clone().map(|name| (name, self.inode)));
    }
}
