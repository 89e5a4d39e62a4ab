//! The operating system's file system.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::ops::{Deref, DerefMut};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use memmap2::{Mmap, MmapMut};

use super::guard::Guard;
use super::{Access, Disk, DiskFile, Lock, Map, ReadAlarm, Scratch, Space};
use crate::Size;

/// Files up to this size are read: a map would take a page anyway, and a process gets few maps.
const PAGE: Size = Size::kib(4);

/// The real disk.
#[derive(Debug)]
pub struct OsDisk;

impl Disk for OsDisk {
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(open(path, access)?))
    }

    fn temporary(&self, folder: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(tempfile::tempfile_in(folder)?))
    }

    #[expect(unsafe_code, reason = "memory map")]
    fn scratch(&self, folder: &Path, len: usize, alarm: &ReadAlarm) -> io::Result<Scratch> {
        // Real zeros, not a hole: a full disk must fail here, and not as a signal later.
        let mut file = tempfile::tempfile_in(folder)?;
        io::copy(&mut io::repeat(0).take(len as u64), &mut file)?;
        // SAFETY: the file has no name, so this map is the only way to reach it.
        let map = unsafe { MmapMut::map_mut(&file)? };
        Ok(Box::new(WritableMap { _guard: Guard::new(map.as_ptr_range(), alarm)?, map }))
    }

    fn lock(&self, path: &Path) -> io::Result<Option<Lock>> {
        let file = open(path, Access::Write)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Box::new(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let identity = |path: &Path| fs::symlink_metadata(path).ok().map(|file| (file.dev(), file.ino()));
        // The system leaves both names in place if they are links to one file.
        if identity(to).is_some_and(|replaced| Some(replaced) == identity(from) && from != to) {
            return fs::remove_file(from);
        }
        fs::rename(from, to)
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::hard_link(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir_all(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        File::open(path)?.sync_all()
    }

    fn space(&self, path: &Path) -> io::Result<Space> {
        let stats = rustix::fs::statvfs(path)?;
        let size = |blocks: u64| Size(blocks.saturating_mul(stats.f_frsize));
        Ok(Space { free: size(stats.f_bavail), total: size(stats.f_blocks) })
    }
}

fn open(path: &Path, access: Access) -> io::Result<File> {
    let write = access != Access::Read;
    File::options().read(true).write(write).create(write).truncate(access == Access::Truncate).open(path)
}

impl DiskFile for File {
    fn size(&self) -> io::Result<Size> {
        Ok(Size(self.metadata()?.len()))
    }

    fn read_up_to(&self, most: Size) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.size()?.min(most).as_usize()];
        self.read_exact_at(&mut bytes, 0).map(|()| bytes)
    }

    fn write_at(&self, bytes: &[u8], position: Size) -> io::Result<()> {
        self.write_all_at(bytes, position.0)
    }

    fn truncate(&self, size: Size) -> io::Result<()> {
        self.set_len(size.0)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    #[expect(unsafe_code, reason = "memory map")]
    fn map(&self, alarm: &ReadAlarm) -> io::Result<Map> {
        let size = self.size()?;
        if size <= PAGE {
            return Ok(Arc::new(self.read_up_to(size)?));
        }
        // SAFETY: mapped bytes never change, as files only grow or are replaced by renaming, and the
        // data folder is locked against other brokers. Recovery drops its map before it cuts a torn tail.
        let map = unsafe { Mmap::map(self)? };
        Ok(Arc::new(FileMap { _guard: Guard::new(map.as_ptr_range(), alarm)?, map }))
    }
}

struct FileMap {
    _guard: Guard,
    map: Mmap,
}

impl Deref for FileMap {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map
    }
}

struct WritableMap {
    _guard: Guard,
    map: MmapMut,
}

impl Deref for WritableMap {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map
    }
}

impl DerefMut for WritableMap {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.map
    }
}
