//! Opening a log after a clean stop or a crash. The two take the same path.
//!
//! | Found                                             | Done                                    |
//! |---------------------------------------------------|-----------------------------------------|
//! | `.summary.swap`                                   | The swap is completed                   |
//! | `weir-truncation`                                 | The follower's truncation is completed  |
//! | Other `.cleaned` and `.deleted` files             | Unlinked                                |
//! | A closed segment without summary or sound indexes | Scanned, and those are rebuilt          |
//! | A closed segment that is short or missing         | Kept as damaged                         |
//! | The active segment                                | Scanned, and a torn tail is cut off     |
//! | Synced bytes of it that are bad or missing        | Kept as damaged; a new segment follows  |

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};

use super::active::Active;
use super::epochs::LeaderEpochs;
use super::sync::Mark;
use super::tail::Tail;
use super::{Log, LogConfig, start, swap, truncate};
use crate::disk::{Access, Document};
use crate::producers::Producers;
use crate::segment::{FileKind, FileName, SegmentBytes, Stage, Summary, Tracker};
use crate::{Batch, Clock, Damage, Folder, Offset, Result, Segment, Size, Timestamp};

impl Log {
    /// Opens the log in `folder`, which must exist, and repairs what a crash left undone.
    pub fn open(folder: Folder, clock: Arc<dyn Clock>, config: LogConfig) -> Result<Self> {
        swap::complete_interrupted(&folder)?;
        let is_cut = truncate::begin(&folder)?;
        let mut recovery =
            Recovery { folder: &folder, config, now: clock.now(), mark: Mark::read(&folder)?, damage: Vec::new() };
        let mut bases = recovery.find_segments()?;
        let last = bases.pop().unwrap_or_default();
        let next_bases = bases.iter().skip(1).chain([&last]);
        let mut closed: Vec<Segment> =
            (bases.iter().zip(next_bases)).map(|(&base, &next)| recovery.closed(base, next)).collect::<Result<_>>()?;
        let tracker = recovery.last(last, &mut closed)?;
        let damage = recovery.damage;

        let segment = tracker.segment;
        let start = start::read(&folder, segment.next_offset)?.max(closed.first().unwrap_or(&segment).base_offset);
        let producers = recover_producers(&folder, &closed, &segment, clock.now())?;
        let epochs = LeaderEpochs::load(&folder, segment.next_offset)?;
        // Without a mark, writes that a power cut has reordered would look like damage.
        Mark::write(&folder, &segment)?.sync()?;
        // This syncs the folder, and so all that a killed process or this recovery has done to it.
        let active = Active::open(&folder, tracker)?;
        if is_cut {
            truncate::finish(&folder)?;
        }

        let log = Self {
            producers: Mutex::new(producers),
            epochs: Mutex::new(epochs),
            folder,
            clock,
            config: RwLock::new(config),
            reading: RwLock::default(),
            syncing: Mutex::default(),
            active: Mutex::new(active),
            trash: Mutex::default(),
            unverified: Mutex::new(closed.iter().map(|segment| segment.base_offset).collect()),
            suspect: Mutex::default(),
            start_offset: AtomicI64::new(start.0),
            closed: RwLock::new(closed),
            end_offset: AtomicI64::new(segment.next_offset.0),
            synced_offset: AtomicI64::new(segment.next_offset.0),
            high_watermark: AtomicI64::new(if config.is_replica { start } else { segment.next_offset }.0),
            truncations: AtomicU64::new(0),
            stopped: OnceLock::new(),
            half_swapped: OnceLock::new(),
            sync_observer: OnceLock::new(),
        };
        for damage in damage {
            log.found(damage);
        }
        Ok(log)
    }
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
    mark: Option<Mark>,
    damage: Vec<Damage>,
}

impl Recovery<'_> {
    /// The segments' base offsets, in order. Unlinks files that belong to none.
    fn find_segments(&self) -> Result<Vec<Offset>> {
        let names = self.folder.list()?;
        let files = || names.iter().filter_map(|name| Some((name, FileName::parse(name)?)));
        let bases: BTreeSet<Offset> = files()
            .filter(|(_, file)| file.stage == Stage::Live && matches!(file.kind, FileKind::Log | FileKind::Summary))
            .map(|(_, file)| file.base)
            .collect();
        for (name, file) in files() {
            if file.stage == Stage::Swap {
                return Err(swap::left_by_kafka(self.folder, name));
            }
            if file.stage != Stage::Live || !bases.contains(&file.base) {
                self.folder.remove(name)?;
            }
        }
        // The active segment counts even if all its files are gone, lest its offsets be used again.
        let active = self.mark.map(|mark| mark.base_offset).filter(|base| Some(base) > bases.last());
        Ok(bases.into_iter().chain(active).collect())
    }

    fn closed(&mut self, base: Offset, next_offset: Offset) -> Result<Segment> {
        let segment = match Summary::load_if_intact(self.folder, &FileKind::Summary.name(base))? {
            Some(summary) => self.summarised(summary)?,
            None => {
                let file = SegmentBytes::open_unsummarised(self.folder, base, Some(next_offset))?;
                tracing::warn!("{} has no summary, and is taken to be whole", file.path().display());
                self.folder.open(&FileKind::Log.name(base), Access::Write)?.sync()?;
                let (tracker, damage) = self.scan(&file, usize::MAX);
                self.close(tracker, next_offset, damage)?
            }
        };
        Ok(Segment { next_offset, ..segment })
    }

    fn summarised(&mut self, summary: Summary) -> Result<Segment> {
        let segment = summary.segment;
        let size = self.folder.size_of(&FileKind::Log.name(segment.base_offset))?;
        if summary.provisional {
            let file = SegmentBytes::open(self.folder, &segment)?.without_digest();
            let (mut tracker, damage) = self.scan(&file, usize::MAX);
            (tracker.segment.opened_at, tracker.segment.closed_at) = (segment.opened_at, segment.closed_at);
            return self.close(tracker, segment.next_offset, damage);
        }
        if size < Some(segment.size) || !summary.indexes_are_intact(self.folder)? {
            let file = SegmentBytes::open(self.folder, &segment)?;
            tracing::warn!("rebuilding the indexes of {}", file.path().display());
            let (mut tracker, damage) = self.scan(&file, usize::MAX);
            self.damage.extend(damage);
            let rebuilt = Summary { segment, ..tracker.finish(self.folder, Stage::Live)? };
            rebuilt.store(self.folder, &FileKind::Summary.name(segment.base_offset))?;
        }
        Ok(segment)
    }

    fn close(&mut self, mut tracker: Tracker, next_offset: Offset, mut damage: Vec<Damage>) -> Result<Segment> {
        let segment = &mut tracker.segment;
        segment.next_offset = next_offset;
        segment.opened_at.get_or_insert(self.now);
        segment.closed_at.get_or_insert(self.now);
        let summary = Summary { provisional: !damage.is_empty(), ..tracker.finish(self.folder, Stage::Live)? };
        summary.store(self.folder, &FileKind::Summary.name(summary.segment.base_offset))?;
        for damage in &mut damage {
            damage.offsets.end = damage.offsets.end.min(next_offset);
        }
        self.damage.extend(damage);
        Ok(summary.segment)
    }

    /// Recovers the last segment. If it takes no more writes it joins `closed`, and the tracker
    /// is for a new one.
    fn last(&mut self, base: Offset, closed: &mut Vec<Segment>) -> Result<Tracker> {
        let summary_name = FileKind::Summary.name(base);
        if let Some(summary) = Summary::load_if_intact(self.folder, &summary_name)? {
            closed.push(self.summarised(summary)?);
            return Ok(Tracker::new(summary.segment.next_offset));
        }
        self.folder.remove(&summary_name)?;

        let Tail { file, mark, trusted, torn_though_synced } =
            Tail::find(self.folder, base, self.mark, self.config.keeps_torn_batch)?;
        if let Some(lost) = torn_though_synced {
            let (path, first, last) = (file.path().display(), lost.start, lost.end + -1);
            tracing::error!("the disk tore a write to {path} that it had synced: offsets {first} to {last} are lost");
        }
        let (mut tracker, damage) = self.scan(&file, trusted);
        drop(file);
        let segment = &mut tracker.segment;
        self.settle(base, mark.size..segment.size)?;
        if segment.size > Size(0) {
            segment.opened_at = mark.opened_at.or(Some(self.now));
        }
        if damage.is_empty() && segment.next_offset >= mark.next_offset {
            return Ok(tracker);
        }
        let end = segment.next_offset.max(mark.next_offset);
        closed.push(self.close(tracker, end, damage)?);
        Ok(Tracker::new(end))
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
        let (map, mut position) = (file.map()?, unsynced.start);
        for piece in map.get(position.as_usize()..).unwrap_or_default().chunks(Size::mib(1).as_usize()) {
            file.write_at(&Vec::from(piece), position)?;
            position += Size::of(piece);
        }
        if size > Size(0) { file.sync() } else { Ok(()) }
    }

    /// Tracks a file's batches, up to the first bad bytes at or after `synced`.
    fn scan(&self, file: &SegmentBytes, synced: usize) -> (Tracker, Vec<Damage>) {
        let (mut tracker, mut found) = (Tracker::new(file.start().offset), Vec::new());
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
