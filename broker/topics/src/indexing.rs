//! What a broker's key indexes share.

use std::sync::Arc;

use tokio::sync::Semaphore;
use weir_cleaner::IndexMemory;

/// Their memory, and their turns on the disk threads.
pub struct Indexing {
    /// What they hold between them.
    pub memory: IndexMemory,
    /// One for each step that works off a backlog, so that a restart does not take all the disk threads.
    pub(crate) turns: Semaphore,
}

impl Indexing {
    /// Backlogs are worked off on so many `threads` at a time.
    pub fn new(threads: usize) -> Arc<Self> {
        Arc::new(Self { memory: IndexMemory::default(), turns: Semaphore::new(threads) })
    }
}
