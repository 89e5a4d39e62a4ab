//! Opening a log after a clean stop or a crash. The two take the same path.
//!
//! | Found                                            | Done                                   |
//! |--------------------------------------------------|----------------------------------------|
//! | A swap, split, removal or truncation committed   | It is carried out                      |
//! | No manifest, or a damaged or outdated one        | It is built from the folder's listing  |
//! | Other `.cleaned` and `.deleted` files            | Unlinked                               |
//! | A `.log` that the manifest does not name         | Set aside as `.damaged`                |
//! | A closed segment without sound indexes           | Scanned, and those are rebuilt         |
//! | A closed segment that is short or missing        | Kept as damaged                        |
//! | The active segment                               | Scanned, and a torn tail is cut off    |
//! | Synced bytes of it that are bad or missing       | Kept as damaged; a new segment follows |
//! | No active segment, and no word of where it ended | Nothing: the log does not open         |

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};

use super::active::{Active, sync_names};
use super::damage::KnownDamage;
use super::epochs::LeaderEpochs;
use super::inventory::{ClosedSegment, Inventory};
use super::manifest::{self, Manifest};
use super::sync_point::SyncPoint;
use super::tail::Tail;
use super::{Log, LogConfig, listing, repair, set_aside, split, start, transactions};
use crate::disk::{Access, Document};
use crate::producers::Producers;
use crate::segment::{FileKind, SegmentBytes, SegmentId, Stage, Summary, Tracker};
use crate::{Batch, Clock, Damage, Folder, Offset, Result, Segment, Size, Timestamp};

impl Log {
    /// Opens the log in `folder`, which must exist, and repairs what a crash left undone.
    pub fn open(folder: Folder, clock: Arc<dyn Clock>, config: LogConfig) -> Result<Self> {
        let mut inventory = Inventory::of(&folder)?;
        if let Some(damage) = inventory.lost_active.take() {
            return Err(damage.into());
        }
        for (name, cause) in &inventory.bad_files {
            tracing::warn!("rebuilding {}: {cause}", folder.path().join(name).display());
        }
        tidy(&folder, &inventory)?;

        let mut recovery = Recovery { folder: &folder, config, now: clock.now(), damage: Vec::new(), lost: None };
        let mut summaries = Vec::new();
        let mut closed = Vec::new();
        for (found, next_offset) in inventory.closed_with_ends() {
            let summary = recovery.closed(found, next_offset)?;
            summaries.push(summary);
            closed.push(Segment { next_offset, ..summary.segment });
        }
        let (tracker, newly_closed) = recovery.active(&inventory)?;
        summaries.extend(newly_closed);
        closed.extend(newly_closed.map(|summary| summary.segment));
        let segment = tracker.segment;
        let damage = recovery.remember_damage(&inventory, &summaries, &segment)?;

        let start = start::read(&folder, segment.next_offset)?.max(closed.first().unwrap_or(&segment).base_offset);
        let producers = recover_producers(&folder, &closed, &segment, clock.now())?;
        let transactions = transactions::recover(&folder, &closed, &segment, &damage.damaged_segments())?;
        let epochs = LeaderEpochs::load(&folder, segment.next_offset)?;
        let set_aside = set_aside::recover(&folder, &inventory.set_aside, start)?;
        let (active, manifest) = make_durable(&folder, inventory, &summaries, tracker)?;

        Ok(Self {
            manifest_version: Mutex::new(manifest.version()),
            manifest: Mutex::new(manifest),
            producers: Mutex::new(producers),
            epochs: Mutex::new(epochs),
            folder,
            clock,
            config: RwLock::new(config),
            setting_aside: Mutex::default(),
            reading: RwLock::default(),
            syncing: Mutex::default(),
            active: Mutex::new(active),
            readers: Mutex::default(),
            open_segments: Mutex::default(),
            trash: Mutex::default(),
            unverified: Mutex::new(closed.iter().map(|segment| segment.base_offset).collect()),
            damage: Mutex::new(damage),
            transactions,
            set_aside: Mutex::new(set_aside.map(|list| (list.digest(), Arc::new(list)))),
            start_offset: AtomicI64::new(start.0),
            closed: RwLock::new(closed),
            end_offset: AtomicI64::new(segment.next_offset.0),
            synced_offset: AtomicI64::new(segment.next_offset.0),
            flushed_offset: AtomicI64::new(segment.next_offset.0),
            high_watermark: AtomicI64::new(if config.is_committed_by_caller { start } else { segment.next_offset }.0),
            truncations: AtomicU64::new(0),
            is_full: AtomicBool::new(false),
            stopped: OnceLock::new(),
            half_swapped: OnceLock::new(),
            sync_observer: OnceLock::new(),
            stall_watch: OnceLock::new(),
        })
    }
}

/// Makes the files follow the changes that were committed, and clears away those that are no part of the log.
fn tidy(folder: &Folder, inventory: &Inventory) -> Result<()> {
    // A killed process may have left a commit unsynced, and files must not follow one that can still be lost.
    let known = inventory.synced.and_then(|synced| synced.manifest);
    let is_in_doubt = |manifest: &&Manifest| Some(manifest.version()) != known || manifest.has_tail();
    let has_changes = !inventory.swaps.is_empty() || inventory.truncation.is_some();
    if let Some(manifest) = inventory.manifest.as_ref().filter(is_in_doubt) {
        manifest.write_again()?;
        sync_names(folder)?;
    } else if has_changes {
        sync_names(folder)?;
    }

    for name in &inventory.leftovers {
        folder.remove(name)?;
    }
    // Those of the segment that a swap replaces have the names of the new one's.
    for &base in inventory.swaps.keys() {
        FileKind::OF_TRANSACTIONS.into_iter().try_for_each(|kind| folder.remove(&kind.name(base)))?;
    }
    for &file in &inventory.strays {
        repair::set_stray_aside(folder, file)?;
    }
    let drafts_at = |stage: Stage| inventory.drafts.iter().filter(move |file| file.stage == stage);
    for file in drafts_at(Stage::Cleaned) {
        folder.rename(&file.to_string(), &file.kind.name(file.base))?;
    }
    for segment in inventory.manifest.iter().flat_map(Manifest::heads_being_cut) {
        // It may show as cut without that being durable.
        if folder.size_of(&FileKind::Log.name(segment.base_offset))? >= Some(segment.size) {
            split::cut_to_size(folder, &segment)?;
        }
    }
    if let Some(truncation) = inventory.truncation {
        folder.open(&FileKind::Log.name(inventory.active_base), Access::Write)?.truncate(truncation.size)?;
    }
    // Format 1's commits are withdrawn by the renames below and by the next sync point.
    if has_changes && inventory.manifest.is_none() {
        sync_names(folder)?;
    }
    for file in drafts_at(Stage::Swap) {
        folder.rename(&file.to_string(), &file.kind.name(file.base))?;
    }
    Ok(())
}

/// Stores what recovery has found: the `closed` segments, and the active one that `tracker` describes.
fn make_durable(
    folder: &Folder,
    inventory: Inventory,
    closed: &[Summary],
    tracker: Tracker,
) -> Result<(Active, Manifest)> {
    let segment = tracker.segment;
    let mut manifest =
        inventory.manifest.unwrap_or_else(|| Manifest::new(folder, inventory.revision, closed, segment.base_offset));

    // Without a sync point, writes that a power cut has reordered would look like damage. It also shuts
    // out a weir that knows no manifest, so it comes before the first one. While the manifest names
    // another active segment, the sync point has to go on saying how far that one went.
    let version = manifest.version();
    let names_active = manifest.active().base_offset == segment.base_offset;
    if names_active {
        SyncPoint::write(folder, &segment, version)?.sync()?;
    }
    folder.remove(listing::TRUNCATION_FILE)?;
    // This syncs the folder, and so all that a killed process or this recovery has done to it.
    let active = Active::open(folder, tracker)?;
    manifest.settle()?;

    if !version.is_stored {
        if !manifest.store_if_room()? {
            let path = folder.path().join(manifest::FILE);
            tracing::warn!("there is no room for {}; until there is, a lost segment may go unnoticed", path.display());
        }
    } else if !names_active || !manifest.closed().eq(closed.iter().copied()) {
        // Summaries that find no room are worked out again at the next start, but writes need their segment named.
        let mut successor = manifest.successor(closed, segment.base_offset);
        if successor.store_if_room()? {
            manifest = successor;
        } else if !names_active {
            return Err(manifest.no_room());
        }
    }
    if manifest.version() != version {
        SyncPoint::write(folder, &segment, manifest.version())?;
    }
    // Both lists are in order of offset, and the manifest's may have one more at its end.
    let files = inventory.closed.iter().map(|found| found.summary_file).chain([None]);
    for (summary, file) in manifest.closed().zip(files) {
        if manifest.version().is_stored && !summary.is_copied_in(file) {
            summary.write_copy(folder);
        }
    }
    Ok((active, manifest))
}

/// The stored state of the producers, and then the batches that it does not cover.
fn recover_producers(folder: &Folder, closed: &[Segment], active: &Segment, now: Timestamp) -> Result<Producers> {
    let stored = Producers::read(folder, active.next_offset, now)?;
    // With none stored, no producer had written when the last segment closed.
    let from = stored.as_ref().map_or(active.base_offset, Producers::stored_to);
    let mut producers = stored.unwrap_or_default();
    for segment in closed.iter().chain([active]).filter(|segment| segment.next_offset > from) {
        let file = SegmentBytes::open(folder, segment)?;
        Batch::frames(file.bytes()).filter(|batch| batch.base_offset() >= from).for_each(|it| producers.note(&it, now));
    }
    Ok(producers)
}

struct Recovery<'a> {
    folder: &'a Folder,
    config: LogConfig,
    now: Timestamp,
    damage: Vec<Damage>,
    /// The offsets of a synced write that the disk tore.
    lost: Option<Range<Offset>>,
}

impl Recovery<'_> {
    /// Adds what was found to what earlier runs knew, before the log's own files come to look whole.
    fn remember_damage(self, inventory: &Inventory, closed: &[Summary], active: &Segment) -> Result<KnownDamage> {
        let stored = KnownDamage::read(self.folder)?;
        let mut known = stored.clone();
        let starts_afresh = inventory.truncation.is_some_and(|truncation| !truncation.keeps_earlier);
        known.cut_to(if starts_afresh { Offset(0) } else { active.next_offset });
        for damage in &self.damage {
            tracing::error!("{damage}");
            known.add(damage);
        }
        self.lost.into_iter().for_each(|offsets| known.add_loss(offsets));
        // A segment that was lost with the manifest looks like one that was removed.
        if inventory.bad_files.contains_key(manifest::FILE) {
            let mut end = Offset(0);
            for segment in closed.iter().map(|summary| &summary.segment).chain([active]) {
                known.add_loss(end..segment.base_offset);
                end = segment.next_offset;
            }
            // A draft that has been set aside holds up erasures until its stretch has been copied again.
            for draft in inventory.strays.iter().filter(|file| file.stage == Stage::Cleaned) {
                known.add_loss(draft.base..end);
            }
        }
        if known != stored {
            known.write_or_warn(self.folder);
        }
        self.folder.check_reads().map(|()| known)
    }

    fn closed(&mut self, found: ClosedSegment, next_offset: Offset) -> Result<Summary> {
        if let Some(summary) = found.summary {
            return self.summarised(summary);
        }
        let file = SegmentBytes::open_unsummarised(self.folder, found.base, Some(next_offset))?;
        tracing::warn!("{} has no summary, and is taken to be whole", file.path().display());
        self.folder.open(&FileKind::Log.name(found.base), Access::Write)?.sync()?;
        let (tracker, damage) = self.scan(&file, usize::MAX);
        self.close(SegmentId::NONE, tracker, next_offset, damage)
    }

    fn summarised(&mut self, summary: Summary) -> Result<Summary> {
        let Summary { id, segment, .. } = summary;
        let size = self.folder.size_of(&FileKind::Log.name(segment.base_offset))?;
        if summary.provisional {
            let file = SegmentBytes::open(self.folder, &segment)?.without_digest();
            let (mut tracker, damage) = self.scan(&file, usize::MAX);
            tracker.segment.opened_at = segment.opened_at;
            tracker.segment.closed_at = segment.closed_at;
            return self.close(id, tracker, segment.next_offset, damage);
        }
        if size >= Some(segment.size) && summary.indexes_are_intact(self.folder)? {
            return Ok(summary);
        }
        let file = SegmentBytes::open(self.folder, &segment)?;
        tracing::warn!("rebuilding the indexes of {}", file.path().display());
        let (mut tracker, damage) = self.scan(&file, usize::MAX);
        self.damage.extend(damage);
        Ok(Summary { id, segment, ..tracker.finish(self.folder, Stage::Live)? })
    }

    fn close(
        &mut self,
        id: SegmentId,
        mut tracker: Tracker,
        next_offset: Offset,
        mut damage: Vec<Damage>,
    ) -> Result<Summary> {
        let segment = &mut tracker.segment;
        segment.next_offset = next_offset;
        segment.opened_at.get_or_insert(self.now);
        segment.closed_at.get_or_insert(self.now);
        let summary = Summary { id, provisional: !damage.is_empty(), ..tracker.finish(self.folder, Stage::Live)? };
        for damage in &mut damage {
            damage.offsets.end = damage.offsets.end.min(next_offset);
        }
        self.damage.extend(damage);
        Ok(summary)
    }

    /// Recovers the active segment. If it can take no more writes it is closed, and the tracker is for a new one.
    fn active(&mut self, inventory: &Inventory) -> Result<(Tracker, Option<Summary>)> {
        let base = inventory.active_base;
        let Tail { file, synced, trusted, torn_though_synced } =
            Tail::find(self.folder, base, inventory.active_sync_point(), self.config.keeps_torn_batch)?;
        if let Some(lost) = torn_though_synced {
            let path = file.path().display();
            let last = lost.end + -1;
            tracing::error!(
                "the disk tore a write to {path} that it had synced: offsets {} to {last} are lost",
                lost.start
            );
            self.lost = Some(lost);
        }
        let (mut tracker, damage) = self.scan(&file, trusted);
        drop(file);
        // Bytes that the disk failed to give must not be cut off as a torn write.
        self.folder.check_reads()?;
        let segment = &mut tracker.segment;
        self.settle(base, synced.size..segment.size)?;
        if segment.size > Size(0) {
            segment.opened_at = synced.opened_at.or(Some(self.now));
        }
        if damage.is_empty() && segment.next_offset >= synced.next_offset {
            return Ok((tracker, None));
        }
        let end = segment.next_offset.max(synced.next_offset);
        let id = inventory.manifest.as_ref().map_or(SegmentId::NONE, |manifest| manifest.active().id);
        let summary = self.close(id, tracker, end, damage)?;
        if inventory.manifest.is_none() {
            // The sync point is about to move on, and only this will say how long the segment should be.
            summary.store(self.folder, &FileKind::Summary.name(base))?;
        }
        Ok((Tracker::new(end), Some(summary)))
    }

    /// Makes the `unsynced` bytes of the active segment durable, and cuts off any that follow them.
    fn settle(&self, base: Offset, unsynced: Range<Size>) -> Result<()> {
        let file = self.folder.open(&FileKind::Log.name(base), Access::Write)?;
        let size = file.size()?;
        if unsynced.end < size {
            tracing::warn!("cutting a torn write off {}, from byte {}", file.path().display(), unsynced.end);
            file.truncate(unsynced.end)?;
        }
        // After a failed sync the kernel still shows the bytes, but will not write them unless told again.
        let map = file.map()?;
        let mut position = unsynced.start;
        for piece in map.get(position.as_usize()..).unwrap_or_default().chunks(Size::mib(1).as_usize()) {
            file.write_at(&Vec::from(piece), position)?;
            position += Size::of(piece);
        }
        if size > Size(0) { file.sync() } else { Ok(()) }
    }

    /// Tracks a file's batches, up to the first bad bytes at or after `synced`.
    fn scan(&self, file: &SegmentBytes, synced: usize) -> (Tracker, Vec<Damage>) {
        let mut tracker = Tracker::new(file.start().offset);
        let mut found = Vec::new();
        for batch in file.scan() {
            match batch {
                Ok(batch) => tracker.add(&batch, self.config.index_interval),
                Err(torn) if torn.bytes.start >= synced => break,
                Err(damage) => {
                    tracker.segment.size = Size(damage.bytes.end as u64);
                    found.push(damage);
                }
            }
        }
        (tracker, found)
    }
}
