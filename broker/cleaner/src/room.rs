//! Where indexes keep their bytes: in memory up to a limit that all partitions share, and beyond that in files without
//! names, which the system pages in and out.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use weir_log::disk::Scratch;
use weir_log::{Folder, Log, Reserve, Result, Size};

use crate::CleanerConfig;

/// How much memory a broker's indexes hold between them.
#[derive(Clone, Debug, Default)]
pub struct IndexMemory(Arc<AtomicU64>);

impl IndexMemory {
    /// How much that is.
    pub fn used(&self) -> Size {
        Size(self.0.load(Relaxed))
    }

    fn take(&self, size: Size, limit: Size) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |used| Some(used + size.0).filter(|&sum| sum <= limit.0)).is_ok()
    }
}

/// Gives one partition's index its blocks.
#[derive(Clone)]
pub struct Room {
    memory: IndexMemory,
    limit: Size,
    folder: Folder,
    reserve: Reserve,
}

impl Room {
    pub fn new(memory: &IndexMemory, config: &CleanerConfig, log: &Log) -> Self {
        // Records cannot go before their markers, so there the index is needed to free a full disk.
        let reserve = if config.markers.any() { log.reserve().less_an_eighth() } else { log.reserve() };
        Self { memory: memory.clone(), limit: config.index_memory, folder: log.folder().clone(), reserve }
    }

    /// For what is written in order. That pages well, so it leaves half of the memory to what is not.
    pub fn for_appending(&self) -> Self {
        Self { limit: Size(self.limit.0 / 2), ..self.clone() }
    }

    /// `len` zeros, unless they would cut into the reserve.
    pub fn block(&self, len: usize) -> Result<Block> {
        let size = Size(len as u64);
        if self.memory.take(size, self.limit) {
            return Ok(Block { bytes: Box::new(vec![0; len]), counted_in: Some(self.memory.clone()) });
        }
        self.reserve.check(size)?;
        Ok(Block { bytes: self.folder.scratch(len)?, counted_in: None })
    }
}

pub struct Block {
    bytes: Scratch,
    counted_in: Option<IndexMemory>,
}

impl Deref for Block {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl DerefMut for Block {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Some(memory) = &self.counted_in {
            memory.0.fetch_sub(self.bytes.len() as u64, Relaxed);
        }
    }
}
