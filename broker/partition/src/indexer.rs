//! A replica's key index, and whether a task is bringing that up to date.

use std::sync::Arc;

use weir_base::Watched;
use weir_cleaner::KeyIndex;

/// Lets one task at a time work off an index's backlog, and others wait for it.
#[derive(Default)]
pub struct Indexer {
    /// The index.
    pub index: KeyIndex,
    is_busy: Watched<bool>,
}

/// Is held by that task.
pub struct IndexerTurn(Arc<Indexer>);

impl Indexer {
    /// The turn, unless a task has it.
    pub fn try_begin(self: &Arc<Self>) -> Option<IndexerTurn> {
        let was_busy = std::mem::replace(&mut *self.is_busy.lock(), true);
        (!was_busy).then(|| IndexerTurn(self.clone()))
    }

    /// Whether one has.
    pub fn is_busy(&self) -> bool {
        self.is_busy.get()
    }

    /// Waits until none has.
    pub async fn await_idle(&self) {
        self.is_busy.wait_until(|&is_busy| !is_busy).await;
    }
}

impl Drop for IndexerTurn {
    fn drop(&mut self) {
        self.0.is_busy.set(false);
    }
}
