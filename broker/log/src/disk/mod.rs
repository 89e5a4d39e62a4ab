//! The file system, passed in so that tests can fail it or cut its power.
//!
//! [`Disk`] and [`DiskFile`] are the system calls. Everything else goes through a [`Folder`],
//! which adds the path to each error. Syncs track their callers, so that a simulation can leave out
//! each in turn and show that it is needed.

mod document;
mod failing;
mod folder;
mod guard;
mod os;
mod simulated;

use std::any::Any;
use std::io;
use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;

pub use document::Document;
pub use failing::FailingDisk;
pub use folder::{File, Folder};
pub use guard::ReadAlarm;
pub use os::OsDisk;
pub use simulated::{Fault, SimulatedDisk, SyncCall, Trap};

use crate::Size;

/// A file's bytes, in memory for as long as this lives, whatever happens to the file's name.
pub type Map = Arc<dyn Deref<Target = [u8]> + Send + Sync>;

/// Working space that starts as zeros.
pub type Scratch = Box<dyn DerefMut<Target = [u8]> + Send + Sync>;

/// Lets threads share `scratch`.
#[expect(unsafe_code, reason = "memory map")]
pub fn share(scratch: &mut Scratch) -> &[AtomicU8] {
    let bytes: &mut [u8] = scratch;
    // SAFETY: atomics have the layout of bytes, and nothing else reaches these while they are borrowed.
    unsafe { std::slice::from_raw_parts(bytes.as_mut_ptr().cast(), bytes.len()) }
}

/// Holds a lock on a file until dropped.
pub type Lock = Box<dyn Any + Send + Sync>;

/// How to open a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Read a file that exists.
    Read,
    /// Read and write a file, creating it if need be.
    Write,
    /// Read and write a file that starts empty.
    Truncate,
}

/// How much room a file system has.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    /// What an ordinary user can still write.
    pub free: Size,
    /// Its size.
    pub total: Size,
}

/// A file system. A change to a folder's entries may be lost until [`Disk::sync_folder`].
pub trait Disk: Send + Sync {
    /// Opens a file.
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn DiskFile>>;
    /// Creates a file without a name, which vanishes with its last handle or map.
    fn temporary(&self, folder: &Path) -> io::Result<Box<dyn DiskFile>>;
    /// Working space that the system may page out to `folder`.
    fn scratch(&self, folder: &Path, len: usize, alarm: &ReadAlarm) -> io::Result<Scratch>;
    /// Locks a file against other processes; `None` if one holds it.
    fn lock(&self, path: &Path) -> io::Result<Option<Lock>>;
    /// Renames a file or folder, atomically replacing any file at `to`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Gives a file a second name.
    fn link(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Unlinks a file.
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    /// Creates a folder whose parent exists.
    fn create_folder(&self, path: &Path) -> io::Result<()>;
    /// Removes a folder and all that it holds.
    fn remove_folder(&self, path: &Path) -> io::Result<()>;
    /// The names in a folder.
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;
    /// Makes a folder's entries durable.
    #[track_caller]
    fn sync_folder(&self, path: &Path) -> io::Result<()>;
    /// The room on the file system that holds `path`.
    fn space(&self, path: &Path) -> io::Result<Space>;
}

/// An open file. A write may be lost until [`DiskFile::sync`].
pub trait DiskFile: Send + Sync {
    /// The file's length.
    fn size(&self) -> io::Result<Size>;
    /// A copy of the file's bytes, up to `most` of them.
    fn read_up_to(&self, most: Size) -> io::Result<Vec<u8>>;
    /// Writes all of `bytes` at `position`.
    fn write_at(&self, bytes: &[u8], position: Size) -> io::Result<()>;
    /// Cuts the file to `size`.
    fn truncate(&self, size: Size) -> io::Result<()>;
    /// Makes the file's bytes and length durable.
    #[track_caller]
    fn sync(&self) -> io::Result<()>;
    /// Maps the file as it stands. Bytes that are read through the map must not be changed or
    /// cut off while it lives. Any that the disk fails to give read as zeros, and raise `alarm`.
    fn map(&self, alarm: &ReadAlarm) -> io::Result<Map>;
}
