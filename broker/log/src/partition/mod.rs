//! One partition's log: closed segments, which never change, and the active one.

mod active;
mod append;
mod audit;
mod config;
mod copy;
mod count;
mod epochs;
mod import;
mod read;
mod recovery;
mod repair;
mod rewrite;
mod room;
mod start;
mod swap;
mod sync;
mod tail;
mod time;
mod truncate;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

pub use append::Appended;
pub use audit::{Audit, Finding};
pub use config::{LogConfig, TimestampType};
pub use copy::Layout;
pub use epochs::last_epoch;
pub use import::ForeignLog;
pub use read::FileRange;
pub use repair::{Loss, Repair};
pub use rewrite::{Rewrite, Staged};
pub use time::Stamp;

use crate::producers::Producers;
use crate::segment::{SegmentBytes, Stage};
use crate::{Clock, Damage, Error, Folder, Offset, Result, Segment, Timestamp};
use active::Active;
use epochs::LeaderEpochs;
use sync::Mark;

/// A partition's log. Any thread may append and read; only one at a time may rewrite.
///
/// Locks are taken in the order of the fields.
pub struct Log {
    folder: Folder,
    clock: Arc<dyn Clock>,
    config: RwLock<LogConfig>,
    /// Held by those who read past the high watermark, where a truncation would pull the file from under their maps.
    reading: RwLock<()>,
    /// Held through a sync, so that those who queue behind it share the next one.
    syncing: Mutex<()>,
    active: Mutex<Active>,
    producers: Mutex<Producers>,
    epochs: Mutex<LeaderEpochs>,
    /// Files of closed segments are opened and renamed only under this lock.
    closed: RwLock<Vec<Segment>>,
    /// `.deleted` files, and when each was renamed.
    trash: Mutex<BTreeMap<String, Timestamp>>,
    /// Closed segments found on disk whose checksums have not been read since.
    unverified: Mutex<BTreeSet<Offset>>,
    /// Offsets at which damage has been seen.
    suspect: Mutex<BTreeSet<Offset>>,
    start_offset: AtomicI64,
    end_offset: AtomicI64,
    synced_offset: AtomicI64,
    high_watermark: AtomicI64,
    truncations: AtomicU64,
    /// Why the log takes no more writes.
    stopped: OnceLock<String>,
    /// Where a swap failed midway, leaving files that only recovery can sort out.
    half_swapped: OnceLock<Range<Offset>>,
    sync_observer: OnceLock<Box<dyn Fn(Duration) + Send + Sync>>,
}

impl Log {
    /// The partition's folder.
    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    /// The clock that the log goes by.
    pub fn clock(&self) -> &dyn Clock {
        &*self.clock
    }

    /// The current settings.
    pub fn config(&self) -> LogConfig {
        *self.config.read()
    }

    /// Changes the settings, from the next write on.
    pub fn configure(&self, config: LogConfig) {
        *self.config.write() = config;
    }

    /// The first offset that can be asked for.
    pub fn start_offset(&self) -> Offset {
        Offset(self.start_offset.load(Ordering::Acquire))
    }

    /// The offset below which records are committed, and can be read.
    pub fn high_watermark(&self) -> Offset {
        Offset(self.high_watermark.load(Ordering::Acquire))
    }

    /// The offset that the next record gets.
    pub fn end_offset(&self) -> Offset {
        Offset(self.end_offset.load(Ordering::Acquire))
    }

    /// Every segment, oldest first. The last is the active one.
    pub fn segments(&self) -> Vec<Segment> {
        let active = self.active.lock();
        self.closed.read().iter().copied().chain([active.tracker.segment]).collect()
    }

    /// Maps a segment, for the thread that may rewrite.
    pub fn map(&self, segment: &Segment) -> Result<SegmentBytes> {
        SegmentBytes::open(&self.folder, segment)
    }

    /// Reads a segment's checksums, unless that was done since the log was opened.
    pub fn verify_once(&self, segment: &Segment) -> Result<()> {
        if self.unverified.lock().contains(&segment.base_offset) {
            self.verify(segment)?;
            self.note_verified(segment);
        }
        Ok(())
    }

    /// Notes that the caller has scanned all of `segment` and found it sound.
    pub fn note_verified(&self, segment: &Segment) {
        self.unverified.lock().remove(&segment.base_offset);
    }

    /// Whether damage has been seen, and not found mended since.
    pub fn has_damage(&self) -> bool {
        !self.suspect.lock().is_empty()
    }

    /// Fails if damage that was seen earlier is still there.
    pub fn recheck_damage(&self) -> Result<()> {
        let suspect = self.suspect.lock().clone();
        for offset in suspect {
            if let Some(segment) = self.segments().iter().find(|segment| segment.offsets().contains(&offset)) {
                self.verify(segment)?;
            }
            self.suspect.lock().remove(&offset);
        }
        Ok(())
    }

    fn verify(&self, segment: &Segment) -> Result<()> {
        self.map(segment)?.scan().find_map(Result::err).map_or(Ok(()), |damage| Err(self.found(damage)))
    }

    /// Notes damage that a scan has met, and returns it as an error.
    pub fn found(&self, damage: Damage) -> Error {
        if self.suspect.lock().insert(damage.offsets.start) {
            tracing::error!("{damage}");
        }
        damage.into()
    }

    /// Does what is due by the clock: rolls, syncs, and unlinks `.deleted` files.
    pub fn maintain(&self) -> Result<()> {
        self.do_what_is_due(true)
    }

    /// The same for a follower, which rolls where its leader does.
    pub fn maintain_copy(&self) -> Result<()> {
        self.do_what_is_due(false)
    }

    fn do_what_is_due(&self, may_roll: bool) -> Result<()> {
        let (config, now) = (self.config(), self.clock.now());
        let is_pressed = !self.trash.lock().is_empty() && self.is_short_of_room();
        self.empty_trash(now, if is_pressed { Duration::ZERO } else { config.file_delete_delay })?;
        let mut active = self.active.lock();
        if self.stopped.get().is_some() {
            return Ok(());
        }
        self.producers.lock().expire(now, config.producer_expiry);
        if may_roll && active.is_due(&config, now) {
            return self.roll_locked(&mut active);
        }
        active.tracker.write_indexes(&self.folder, Stage::Live)?;
        let overdue = active.unsynced_since.zip(config.flush_interval).is_some_and(|(since, most)| since + most <= now);
        let end = active.tracker.segment.next_offset;
        drop(active);
        if overdue { self.sync_to(end) } else { Ok(()) }
    }

    /// Refuses further writes, and syncs those made so far.
    pub fn close(&self) -> Result<()> {
        let mut active = self.active.lock();
        self.stopped.get_or_init(|| "it is closed".into());
        let indexed = active.tracker.write_indexes(&self.folder, Stage::Live);
        let segment = active.tracker.segment;
        drop(active);
        self.sync_to(segment.next_offset)?;
        Mark::write(&self.folder, &segment)?.sync()?;
        // Both can be read from the log again, so a full disk need not fail the stop.
        if let Err(error) = indexed.and(self.producers.lock().save(&self.folder, segment.next_offset)) {
            tracing::warn!("{error}");
        }
        Ok(())
    }

    /// Why the log takes no more writes, if it does not.
    pub fn stopped(&self) -> Option<&str> {
        self.stopped.get().map(String::as_str)
    }

    fn check_writable(&self) -> Result<()> {
        match self.stopped.get() {
            Some(cause) => Err(Error::Stopped { path: self.folder.path().to_owned(), cause: cause.clone() }),
            None => Ok(()),
        }
    }

    /// After `error` the files may differ from what is in memory, and only recovery can tell.
    fn stop(&self, error: Error) -> Error {
        self.stopped.get_or_init(|| {
            tracing::error!("writes to {} stop: {error}", self.folder.path().display());
            format!("{error}; see to the disk, then restart the broker")
        });
        error
    }
}

#[cfg(test)]
mod tests;
