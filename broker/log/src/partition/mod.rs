//! One partition's log: closed segments, which never change, and the active one.

mod active;
mod append;
mod audit;
mod config;
mod copy;
mod count;
mod damage;
mod epochs;
mod import;
mod inventory;
mod listing;
mod manifest;
mod point_read;
mod read;
mod recovery;
mod repair;
mod rewrite;
mod room;
mod scrub;
mod set_aside;
mod split;
mod stall;
mod start;
mod swap;
mod sync;
mod sync_point;
mod tail;
mod time;
mod transactions;
mod truncate;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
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
pub use room::Reserve;
pub use scrub::Scrub;
pub use set_aside::{SetAside, UndoId};
pub use stall::StallWatch;
pub use time::Stamp;
pub use transactions::Decided;

use crate::producers::Producers;
use crate::segment::{Digest, SegmentBytes, Stage};
use crate::transactions::Transactions;
use crate::{Clock, Error, Folder, Initiative, Offset, Result, Segment, Timestamp};
use active::Active;
use damage::KnownDamage;
use epochs::LeaderEpochs;
use manifest::{Manifest, ManifestVersion};
use point_read::OpenSegments;

/// No producer is forgotten so soon after a start, when it may have been noted by a clock that was not yet checked.
const RETRIES_END_AFTER: Duration = Duration::from_hours(1);

/// A partition's log. Any thread may append and read; only one at a time may rewrite.
///
/// Locks are taken in the order of the fields.
pub struct Log {
    folder: Folder,
    clock: Arc<dyn Clock>,
    config: RwLock<LogConfig>,
    /// Held while the files that are set aside are changed.
    setting_aside: Mutex<()>,
    /// Held by readers, so that neither a truncation nor an undo changes the log under them.
    reading: RwLock<()>,
    /// Held through a sync, so that those who queue behind it share the next one.
    syncing: Mutex<()>,
    active: Mutex<Active>,
    /// Held from a change's commit until the files have followed it.
    manifest: Mutex<Manifest>,
    producers: Mutex<Producers>,
    /// How far the manifest has durably come, for those who must not wait for its lock.
    manifest_version: Mutex<ManifestVersion>,
    epochs: Mutex<LeaderEpochs>,
    /// Files of closed segments are opened and renamed only under this lock.
    closed: RwLock<Vec<Segment>>,
    /// Each map holds a copy, so that a split can wait for those from before it.
    readers: Mutex<Arc<()>>,
    open_segments: Mutex<OpenSegments>,
    /// `.deleted` files, and when each was renamed.
    trash: Mutex<BTreeMap<String, Timestamp>>,
    /// Closed segments found on disk whose checksums have not been read since.
    unverified: Mutex<BTreeSet<Offset>>,
    damage: Mutex<KnownDamage>,
    /// Never held while the disk is waited for.
    transactions: Mutex<Transactions>,
    /// With its digest. Never held while the disk is waited for.
    set_aside: Mutex<Option<(Digest, Arc<SetAside>)>>,
    start_offset: AtomicI64,
    end_offset: AtomicI64,
    synced_offset: AtomicI64,
    /// Records below this are synced or have been through [`Log::flush`], and so may be committed.
    flushed_offset: AtomicI64,
    high_watermark: AtomicI64,
    truncations: AtomicU64,
    is_full: AtomicBool,
    /// Why the log takes no more writes.
    stopped: OnceLock<String>,
    /// Where a swap failed midway, leaving files that only recovery can sort out.
    half_swapped: OnceLock<Range<Offset>>,
    sync_observer: OnceLock<Box<dyn Fn(Duration) + Send + Sync>>,
    stall_watch: OnceLock<Arc<StallWatch>>,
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
        Ok(SegmentBytes::open(&self.folder, segment)?.holding(self.readers.lock().clone()))
    }

    /// Does what is due by the clock: rolls, syncs, and unlinks `.deleted` files.
    pub fn maintain(&self) -> Result<()> {
        if self.is_full() {
            self.measure_room();
        }
        self.do_what_is_due(true)
    }

    /// Like [`Log::maintain`], for a follower, which rolls where its leader does.
    pub fn maintain_copy(&self) -> Result<()> {
        self.measure_room();
        self.do_what_is_due(false)
    }

    fn do_what_is_due(&self, may_roll: bool) -> Result<()> {
        let config = self.config();
        let now = self.clock.now();
        self.open_segments.lock().close_idle();
        self.drop_set_aside_if_short()?;
        let is_pressed = !self.trash.lock().is_empty() && self.is_short_of_room();
        self.empty_trash(now, if is_pressed { Duration::ZERO } else { config.file_delete_delay })?;
        let mut active = self.active.lock();
        if self.check_writable().is_err() {
            return Ok(());
        }
        if self.clock.uptime() >= config.producer_expiry.min(RETRIES_END_AFTER) {
            let now = self.clock.removal_time(Initiative::Background);
            self.producers.lock().expire(now, config.producer_expiry, |id| self.open_transaction_of(id).is_some());
        }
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
        self.close_segments();
        let indexed = active.tracker.write_indexes(&self.folder, Stage::Live);
        let segment = active.tracker.segment;
        drop(active);
        self.sync_to(segment.next_offset)?;
        self.write_sync_point(&segment)?.sync()?;
        // The indexes and the producers can be read from the log again, so a full disk need not fail the stop.
        self.write_transaction_files(&segment);
        let open = self.transactions.lock().open().clone();
        if let Err(error) = indexed.and(self.producers.lock().save(&self.folder, segment.next_offset, &open)) {
            tracing::warn!("{error}");
        }
        Ok(())
    }

    /// Why the log takes no more writes, if it does not.
    pub fn stopped(&self) -> Option<&str> {
        self.stopped.get().map(String::as_str)
    }

    fn check_writable(&self) -> Result<()> {
        self.folder.check_reads()?;
        match self.stopped.get() {
            Some(cause) => Err(Error::Stopped { path: self.folder.path().to_owned(), cause: cause.clone() }),
            None => Ok(()),
        }
    }

    /// Readies the manifest for `count` more lines. A full disk fails this, and does not stop the log.
    fn reserve_lines(&self, manifest: &mut Manifest, count: usize) -> Result<()> {
        if !self.try_to_store(manifest)? {
            return Err(manifest.no_room());
        }
        manifest.reserve(count)
    }

    /// Stores a manifest that has found no room so far, and says whether it now has a file.
    fn try_to_store(&self, manifest: &mut Manifest) -> Result<bool> {
        // Whoever held the manifest's lock before may have stopped the log.
        self.check_writable()?;
        Ok(manifest.version().is_stored || self.change_manifest(manifest, Manifest::store_if_room)?)
    }

    /// Makes a change to the manifest, and stops the log if that fails.
    fn change_manifest<T>(
        &self,
        manifest: &mut Manifest,
        change: impl FnOnce(&mut Manifest) -> Result<T>,
    ) -> Result<T> {
        let result = change(manifest).map_err(|error| self.stop(error))?;
        *self.manifest_version.lock() = manifest.version();
        Ok(result)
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
