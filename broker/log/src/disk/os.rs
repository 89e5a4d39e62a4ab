//! The operating system's file system.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::ops::Deref;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use memmap2::{Mmap, MmapRaw};

use super::{Access, Disk, DiskFile, Lock, Map, Scratch, Space};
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

    fn scratch(&self, folder: &Path, len: usize) -> io::Result<Scratch> {
        // Real zeros, not a hole: a full disk must fail here, and not as a signal later.
        let mut file = tempfile::tempfile_in(folder)?;
        io::copy(&mut io::repeat(0).take(len as u64), &mut file)?;
        Ok(Box::new(SharedMap(MmapRaw::map_raw(&file)?)))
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
        fs::rename(from, to)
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
    fn map(&self) -> io::Result<Map> {
        let size = self.size()?;
        if size <= PAGE {
            return Ok(Arc::new(self.read_up_to(size)?));
        }
        // SAFETY: mapped bytes never change, as files only grow or are replaced by renaming, and the
        // data folder is locked against other brokers. Recovery drops its map before it cuts a torn tail.
        Ok(Arc::new(unsafe { Mmap::map(self)? }))
    }
}

struct SharedMap(MmapRaw);

impl Deref for SharedMap {
    type Target = [AtomicU8];

    #[expect(unsafe_code, reason = "memory map")]
    fn deref(&self) -> &[AtomicU8] {
        // SAFETY: the map is writable and lives as long as `self`; its file has no name, so these
        // atomics, which have the layout of bytes, are the only way to reach it.
        unsafe { std::slice::from_raw_parts(self.0.as_mut_ptr().cast(), self.0.len()) }
    }
}
