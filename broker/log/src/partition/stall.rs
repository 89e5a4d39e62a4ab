//! Notices a disk that neither fails nor answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};

use super::Log;

/// Counts the reads, writes and syncs that clients of some logs are waiting for. It needs no clock.
#[derive(Default)]
pub struct StallWatch {
    /// Operations are counted in one of these, and the other is left to drain.
    under_way: [AtomicUsize; 2],
    current: AtomicUsize,
    looks: AtomicU32,
}

impl StallWatch {
    /// How many looks in a row have found the same operation under way. For one caller, at a steady pace.
    pub fn look(&self) -> u32 {
        let draining = 1 - self.current.load(SeqCst);
        if self.under_way[draining].load(SeqCst) > 0 {
            return self.looks.fetch_add(1, SeqCst).saturating_add(1);
        }
        self.current.store(draining, SeqCst);
        self.looks.store(0, SeqCst);
        0
    }

    fn begin(&self) -> Operation<'_> {
        let count = &self.under_way[self.current.load(SeqCst)];
        count.fetch_add(1, SeqCst);
        Operation(count)
    }
}

/// It is under way until dropped.
pub struct Operation<'a>(&'a AtomicUsize);

impl Drop for Operation<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl Log {
    /// Has `watch` count its reads, appends and syncs.
    pub fn watch_for_stalls(&self, watch: Arc<StallWatch>) {
        self.stall_watch.get_or_init(|| watch);
    }

    pub(super) fn begin_operation(&self) -> Option<Operation<'_>> {
        self.stall_watch.get().map(|watch| watch.begin())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_operations_are_no_stall_and_one_that_never_ends_is() {
        let watch = StallWatch::default();
        let mut last = watch.begin();
        for _ in 0..5 {
            assert_eq!(watch.look(), 0);
            last = watch.begin();
        }
        let looks = Vec::from_iter((0..4).map(|_| (watch.begin(), watch.look()).1));
        assert_eq!(looks, [0, 1, 2, 3]);
        drop(last);
        assert_eq!(watch.look(), 0);
    }
}
