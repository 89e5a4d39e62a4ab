//! Folders and files whose errors say which path failed, and at what.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Access, Disk, DiskFile, Lock, Map, ReadAlarm, Scratch, Space};
use crate::{Error, Result, Size};

/// A folder on a [`Disk`]. Once a read through one of its maps has failed, it and its clones rename nothing more, so
/// no file is put in place that was worked out from that read.
#[derive(Clone)]
pub struct Folder {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    alarm: ReadAlarm,
}

/// An open file in a [`Folder`].
pub struct File {
    inner: Box<dyn DiskFile>,
    path: PathBuf,
    alarm: ReadAlarm,
}

fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Io { action, path: path.to_owned(), cause }
}

fn if_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

impl Folder {
    /// The file that [`Folder::lock`] locks.
    pub const LOCK_FILE: &str = ".lock";

    /// Names a folder, which need not exist yet.
    pub fn new(disk: Arc<dyn Disk>, path: impl Into<PathBuf>) -> Self {
        Self { disk, path: path.into(), alarm: ReadAlarm::default() }
    }

    /// The same folder, as if no read had failed.
    pub fn afresh(&self) -> Self {
        Self::new(self.disk.clone(), &self.path)
    }

    /// Fails if the disk has failed a read through one of its maps, which then showed zeros.
    pub fn check_reads(&self) -> Result<()> {
        if self.alarm.is_raised() { Err(Error::ReadFailed { path: self.path.clone() }) } else { Ok(()) }
    }

    /// Where the folder is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The folder called `name` inside this one.
    pub fn child(&self, name: &str) -> Self {
        Self::new(self.disk.clone(), self.path.join(name))
    }

    /// Creates the folder and any missing parents, durably.
    pub fn create(&self) -> Result<()> {
        let Some(parent) = self.path.parent() else { return Ok(()) };
        let parent = Self::new(self.disk.clone(), Path::new(".").join(parent));
        let mut created = self.disk.create_folder(&self.path);
        if matches!(&created, Err(error) if error.kind() == io::ErrorKind::NotFound) && parent.path != self.path {
            parent.create()?;
            created = self.disk.create_folder(&self.path);
        }
        match created {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(failed("create", &self.path)(error)),
            // A folder that has been used was made durable first, and its parent may not be ours to open.
            Err(_) if !self.list()?.is_empty() => Ok(()),
            _ => parent.sync(),
        }
    }

    /// Removes the folder and all that it holds.
    pub fn destroy(&self) -> Result<()> {
        if_found(self.disk.remove_folder(&self.path).map_err(failed("remove", &self.path))).map(drop)
    }

    /// The names in the folder, sorted.
    pub fn list(&self) -> Result<Vec<String>> {
        let mut names = self.disk.list(&self.path).map_err(failed("list", &self.path))?;
        names.sort();
        Ok(names)
    }

    /// Makes the folder's entries durable.
    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        self.disk.sync_folder(&self.path).map_err(failed("sync", &self.path))
    }

    /// The room on its file system.
    pub fn space(&self) -> Result<Space> {
        self.disk.space(&self.path).map_err(failed("measure", &self.path))
    }

    /// Keeps other brokers out until the lock is dropped.
    pub fn lock(&self) -> Result<Lock> {
        let lock = self.disk.lock(&self.path.join(Self::LOCK_FILE)).map_err(failed("lock", &self.path))?;
        lock.ok_or_else(|| Error::Locked { path: self.path.clone() })
    }

    /// Opens a file.
    pub fn open(&self, name: &str, access: Access) -> Result<File> {
        let path = self.path.join(name);
        let inner = self.disk.open(&path, access).map_err(failed("open", &path))?;
        Ok(File { inner, path, alarm: self.alarm.clone() })
    }

    /// Creates a file without a name.
    pub fn temporary(&self) -> Result<File> {
        let inner = self.disk.temporary(&self.path).map_err(failed("make a working file in", &self.path))?;
        Ok(File { inner, path: self.path.clone(), alarm: self.alarm.clone() })
    }

    /// Zeroed working space that the system may page out to this folder.
    pub fn scratch(&self, len: usize) -> Result<Scratch> {
        self.disk.scratch(&self.path, len, &self.alarm).map_err(failed("make a working file in", &self.path))
    }

    /// Maps a file, if it exists.
    pub fn map(&self, name: &str) -> Result<Option<Map>> {
        if_found(self.open(name, Access::Read))?.map(|file| file.map()).transpose()
    }

    /// A file's length, if it exists.
    pub fn size_of(&self, name: &str) -> Result<Option<Size>> {
        if_found(self.open(name, Access::Read))?.map(|file| file.size()).transpose()
    }

    /// Writes a whole file, without syncing it.
    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<File> {
        let file = self.open(name, Access::Truncate)?;
        file.write_at(bytes, Size(0))?;
        Ok(file)
    }

    /// Replaces a file durably: after a crash it holds the old bytes or the new.
    pub fn replace(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let draft = format!("{name}.tmp");
        self.promote(&self.write(&draft, bytes)?, &draft, name)
    }

    /// Makes a `file` that is called `draft` durable under another `name`.
    pub fn promote(&self, file: &File, draft: &str, name: &str) -> Result<()> {
        file.sync()?;
        self.rename(draft, name)?;
        self.sync()
    }

    /// Renames a file or folder.
    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.check_reads()?;
        let from = self.path.join(from);
        self.disk.rename(&from, &self.path.join(to)).map_err(failed("rename", &from))
    }

    /// Gives a file the second name `to`, in the place of any file of that name.
    pub fn link(&self, from: &str, to: &str) -> Result<()> {
        self.remove(to)?;
        let from = self.path.join(from);
        self.disk.link(&from, &self.path.join(to)).map_err(failed("make a hard link to", &from))
    }

    /// Renames a file if it exists, and says whether it did.
    pub fn rename_if_found(&self, from: &str, to: &str) -> Result<bool> {
        Ok(if_found(self.rename(from, to))?.is_some())
    }

    /// Unlinks a file if it exists.
    pub fn remove(&self, name: &str) -> Result<()> {
        let path = self.path.join(name);
        if_found(self.disk.remove_file(&path).map_err(failed("remove", &path))).map(drop)
    }
}

impl File {
    /// Where the file is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The file's length.
    pub fn size(&self) -> Result<Size> {
        self.inner.size().map_err(failed("measure", &self.path))
    }

    /// Writes all of `bytes` at `position`.
    pub fn write_at(&self, bytes: &[u8], position: Size) -> Result<()> {
        self.inner.write_at(bytes, position).map_err(failed("write", &self.path))
    }

    /// Cuts the file to `size`.
    pub fn truncate(&self, size: Size) -> Result<()> {
        self.inner.truncate(size).map_err(failed("truncate", &self.path))
    }

    /// Makes the file's bytes durable.
    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        self.inner.sync().map_err(failed("sync", &self.path))
    }

    /// Maps the file as it stands.
    pub fn map(&self) -> Result<Map> {
        self.inner.map(&self.alarm).map_err(failed("read", &self.path))
    }
}
