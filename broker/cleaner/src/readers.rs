//! What a pass owes the partition's readers, who are served as if it had already run.

use weir_log::{Offset, Timestamp};

use crate::{CleanerConfig, Ranges, Unstored};

/// Those who read a log while it is cleaned.
pub trait Readers: Sync {
    /// The facts that have been found for them.
    fn unstored(&self) -> &Unstored;

    /// Tells them what the pass may remove, or that it is over.
    fn expect(&self, removal: Option<PendingRemoval>);

    /// Tells them which offsets have lost their records.
    fn note_removed(&self, gone: &Ranges);

    /// Tells them that some records may have gone, and it is not known which.
    fn lose_track(&self);
}

/// Which top records of their keys a pass may be about to remove.
///
/// A record that arrives meanwhile is dead while one of those outranks it, and live once that has gone. A reader cannot
/// come back for it, and so has to wait and see.
#[derive(Clone, Copy, Debug)]
pub struct PendingRemoval {
    /// The pass knows of all the records below this offset.
    pub(crate) end: Offset,
    /// It removes none from this offset on.
    pub(crate) reach: Offset,
    pub(crate) now: Timestamp,
    /// Retention has passed the records below this offset.
    pub(crate) dead_below: Offset,
    /// No tombstone from this offset on is spent.
    pub(crate) spent_below: Offset,
    pub(crate) has_erasures: bool,
}

impl PendingRemoval {
    /// For a pass of which nothing is known but the topic's settings, and that it sees the log up to `end` at least.
    pub(crate) fn unknown(end: Offset, config: &CleanerConfig) -> Self {
        const ALL: Offset = Offset(i64::MAX);
        let dead_below = if config.retention.is_some() { ALL } else { Offset(0) };
        Self { end, reach: ALL, now: Timestamp::FOREVER, dead_below, spent_below: ALL, has_erasures: true }
    }
}

/// Tells the readers that a pass is over when it is dropped, even by a panic.
pub struct Announcement<'a>(pub &'a dyn Readers);

impl Drop for Announcement<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.lose_track();
        }
        self.0.expect(None);
    }
}
