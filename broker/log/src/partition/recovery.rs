//! Opening a log after a clean stop or a crash. The two take the same path.
//!
//! | Found                                             | Done                                    |
//! |---------------------------------------------------|-----------------------------------------|
//! | `.summary.swap`                                   | The swap is completed                   |
//! | Other `.cleaned` and `.deleted` files             | Unlinked                                |
//! | A closed segment without summary or sound indexes | Scanned, and those are rebuilt          |
//! | A closed segment that is short or missing         | Kept as damaged                         |
//! | The active segment                                | Scanned, and a torn tail is cut off     |
//! | Synced bytes of it that are bad or missing        | Kept as damaged; a new segment follows  |

use std::collections::BTreeSet;
use std::sync::atomic::AtomicI64;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};

use super::active::Active;
use super::epochs::LeaderEpochs;
use super::sync::{Mark, MarkFile};
use super::{Log, LogConfig, start, swap};
use crate::batch::Flaw;
use crate::disk::{Access, Document};
use crate::producers::Producers;
use crate::segment::{FileKind, FileName, SegmentBytes, Stage, Summary, Tracker};
use crate::{Batch, Clock, Damage, Error, Folder, Offset, Result, Segment, Size, Timestamp};

impl Log {
    /// Opens the log in `folder`, which must exist, and repairs what a crash left undone.
    pub fn open(folder: Folder, clock: Arc<dyn Clock>, config: LogConfig) -> Result<Self> {
        swap::complete_interrupted(&folder)?;
        let mut recovery =
            Recovery { folder: &folder, config, now: clock.now(), mark: Mark::read(&folder)?, damage: Vec::new() };
        let mut bases = recovery.find_segments()?;
        let last = bases.pop().unwrap_or_default();
        let next_bases = bases.iter().skip(1).chain([&last]);
        let mut closed: Vec<Segment> =
            (bases.iter().zip(next_bases)).map(|(&base, &next)| recovery.closed(base, next)).collect::<Result<_>>()?;
        let tracker = recovery.last(last, &mut closed)?;
        let damage = recovery.damage;

        // What a killed process wrote may be only in the page cache, and is about to be served.
        let mark = MarkFile::open(&folder)?;
        let active = Active::open(&folder, tracker)?;
        let segment = active.tracker.segment;
        if !active.is_empty() {
            active.file.sync()?;
        }
        mark.write(&segment);

        let start = start::read(&folder, segment.next_offset)?.max(closed.first().unwrap_or(&segment).base_offset);
        let log = Self {
            producers: Mutex::new(recover_producers(&folder, &closed, &segment, clock.now())?),
            epochs: Mutex::new(LeaderEpochs::load(&folder, segment.next_offset)?),
            folder,
            clock,
            config: RwLock::new(config),
            mark: Mutex::new(mark),
            active: Mutex::new(active),
            trash: Mutex::default(),
            unverified: Mutex::new(closed.iter().map(|segment| segment.base_offset).collect()),
            suspect: Mutex::default(),
            start_offset: AtomicI64::new(start.0),
            closed: RwLock::new(closed),
            synced_offset: AtomicI64::new(segment.next_offset.0),
            high_watermark: AtomicI64::new(segment.next_offset.0),
            stopped: OnceLock::new(),
            half_swapped: OnceLock::new(),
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
                let cause = "it is from a swap that Kafka left unfinished, and only Kafka can finish";
                return Err(Error::BadFile { path: self.folder.path().join(name), cause: cause.into() });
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
                let file = self.unsummarised(base, Some(next_offset))?;
                tracing::warn!("{} has no summary, and is taken to be whole", file.path().display());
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
        self.folder.open(&FileKind::Log.name(segment.base_offset), Access::Write)?.sync()?;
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

        // A mark for an earlier segment means that none of this one was synced.
        let nothing = Mark { base_offset: base, next_offset: base, size: Size(0), opened_at: None };
        let mark = self.mark.map(|mark| if mark.base_offset == base { mark } else { nothing });
        let (mut tracker, damage) = self.cut_torn_tail(base, mark)?;
        let (segment, mark) = (&mut tracker.segment, mark.unwrap_or(nothing));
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

    /// Scans the active segment, and truncates it to what is sound or damaged, rather than torn.
    fn cut_torn_tail(&self, base: Offset, mark: Option<Mark>) -> Result<(Tracker, Vec<Damage>)> {
        let name = FileKind::Log.name(base);
        let size = self.folder.size_of(&name)?.unwrap_or_default();
        // A mark at or past the file's end also vouches for the last batch's offsets.
        let mut file = self.unsummarised(base, mark.filter(|mark| mark.size >= size).map(|mark| mark.next_offset))?;
        let path = file.path().display().to_string();
        let bad_end = || file.scan().filter_map(Result::err).find(|damage| damage.bytes.end == size.as_usize());
        let synced = match mark {
            // With nothing to go by, bad bytes are damage if a sound batch follows them.
            None => bad_end().map_or(size.as_usize(), |torn| torn.bytes.start),
            Some(mark) if mark.size <= size => mark.size.as_usize(),
            Some(Mark { next_offset, size: synced, .. }) => {
                match bad_end().filter(|bad| bad.flaw == Flaw::Incomplete) {
                    Some(torn) => {
                        let (first, last) = (torn.offsets.start, next_offset + -1);
                        tracing::error!(
                            "the disk tore a write to {path} that it had synced: offsets {first} to {last} are lost"
                        );
                        torn.bytes.start
                    }
                    None => {
                        let whole = Segment { next_offset, size: synced, ..Segment::empty(base) };
                        file = SegmentBytes::open(self.folder, &whole)?.without_digest();
                        usize::MAX
                    }
                }
            }
        };
        let (tracker, damage) = self.scan(&file, synced);
        drop(file);

        if tracker.segment.size < size {
            tracing::warn!("cutting a torn write off {path}, from byte {}", tracker.segment.size);
            let file = self.folder.open(&name, Access::Write)?;
            file.truncate(tracker.segment.size)?;
            file.sync()?;
        }
        Ok((tracker, damage))
    }

    fn unsummarised(&self, base: Offset, next_base: Option<Offset>) -> Result<SegmentBytes> {
        let file = self.folder.open(&FileKind::Log.name(base), Access::Write)?;
        Ok(SegmentBytes::unsummarised(file.map()?, file.path().to_owned(), base, next_base))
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
