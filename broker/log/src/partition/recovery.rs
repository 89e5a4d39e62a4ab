//! Opening a log after a clean stop or a crash. The two take the same path.
//!
//! | Found                                             | Done                                    |
//! |---------------------------------------------------|-----------------------------------------|
//! | `.summary.swap`                                   | The swap is completed                   |
//! | Other `.cleaned` and `.deleted` files             | Unlinked                                |
//! | A closed segment without summary or sound indexes | Scanned, and those are rebuilt          |
//! | A closed segment that is short or missing         | Kept as damaged                         |
//! | The active segment                                | Scanned, and a torn tail is cut off     |
//! | Bad bytes in it that had been synced              | Kept as damaged; a new segment follows  |

use std::collections::BTreeSet;
use std::sync::atomic::AtomicI64;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};

use super::active::Active;
use super::epochs::LeaderEpochs;
use super::sync::{Mark, MarkFile};
use super::{Log, LogConfig, swap};
use crate::disk::{Access, Document};
use crate::segment::{FileKind, FileName, SegmentBytes, Stage, Summary, Tracker};
use crate::{Clock, Damage, Error, Folder, Offset, Result, Segment, Size, Timestamp};

impl Log {
    /// Opens the log in `folder`, which must exist, and repairs what a crash left undone.
    pub fn open(folder: Folder, clock: Arc<dyn Clock>, config: LogConfig) -> Result<Self> {
        swap::complete_interrupted(&folder)?;
        let mut recovery = Recovery { folder: &folder, config, now: clock.now(), damage: Vec::new() };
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

        let log = Self {
            epochs: Mutex::new(LeaderEpochs::load(&folder, segment.next_offset)?),
            folder,
            clock,
            config: RwLock::new(config),
            mark: Mutex::new(mark),
            active: Mutex::new(active),
            trash: Mutex::default(),
            unverified: Mutex::new(closed.iter().map(|segment| segment.base_offset).collect()),
            suspect: Mutex::default(),
            start_offset: AtomicI64::new(closed.first().unwrap_or(&segment).base_offset.0),
            closed: RwLock::new(closed),
            synced_offset: AtomicI64::new(segment.next_offset.0),
            high_watermark: AtomicI64::new(segment.next_offset.0),
            stopped: OnceLock::new(),
        };
        for damage in damage {
            log.found(damage);
        }
        Ok(log)
    }
}

struct Recovery<'a> {
    folder: &'a Folder,
    config: LogConfig,
    now: Timestamp,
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
        Ok(bases.into_iter().collect())
    }

    fn closed(&mut self, base: Offset, next_offset: Offset) -> Result<Segment> {
        let segment = match Summary::load_if_intact(self.folder, &FileKind::Summary.name(base))? {
            Some(summary) => self.summarised(summary)?,
            None => {
                let (tracker, damage) = self.scan(&self.unsummarised(base, Some(next_offset))?, usize::MAX);
                self.damage.extend(damage);
                self.close(tracker, next_offset)?
            }
        };
        Ok(Segment { next_offset, ..segment })
    }

    fn summarised(&mut self, summary: Summary) -> Result<Segment> {
        let segment = summary.segment;
        let size = self.folder.size_of(&FileKind::Log.name(segment.base_offset))?;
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

    fn close(&self, mut tracker: Tracker, next_offset: Offset) -> Result<Segment> {
        let segment = &mut tracker.segment;
        segment.next_offset = next_offset;
        segment.opened_at.get_or_insert(self.now);
        segment.closed_at = Some(self.now);
        self.folder.open(&FileKind::Log.name(segment.base_offset), Access::Write)?.sync()?;
        let summary = tracker.finish(self.folder, Stage::Live)?;
        summary.store(self.folder, &FileKind::Summary.name(summary.segment.base_offset))?;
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

        let mark = Mark::read(self.folder)?.filter(|mark| mark.base_offset <= base);
        let own_mark = mark.filter(|mark| mark.base_offset == base);
        // A mark at the file's very end also vouches for the last batch's offsets.
        let size = self.folder.size_of(&FileKind::Log.name(base))?;
        let end = own_mark.filter(|mark| Some(mark.size) == size).map(|mark| mark.next_offset);
        let file = self.unsummarised(base, end)?;
        let (path, len) = (file.path().to_owned(), file.bytes().len());
        let synced = match mark.map(|_| own_mark.map_or(0, |mark| mark.size.as_usize())) {
            Some(synced) if synced <= len => synced,
            // Without a mark to go by, bad bytes are damage if a sound batch follows them.
            _ => file
                .scan()
                .filter_map(Result::err)
                .find(|damage| damage.bytes.end == len)
                .map_or(len, |torn| torn.bytes.start),
        };
        let (mut tracker, mut damage) = self.scan(&file, synced);
        drop(file);

        let segment = &mut tracker.segment;
        if segment.size.as_usize() < len {
            tracing::warn!("cutting a torn write off {}, from byte {}", path.display(), segment.size);
            let file = self.folder.open(&FileKind::Log.name(base), Access::Write)?;
            file.truncate(segment.size)?;
            file.sync()?;
        }
        if segment.size > Size(0) {
            segment.opened_at = own_mark.and_then(|mark| mark.opened_at).or(Some(self.now));
        }
        let synced_offset = own_mark.map_or(base, |mark| mark.next_offset);
        if damage.is_empty() {
            if segment.next_offset < synced_offset {
                let (from, path) = (segment.next_offset, path.display());
                tracing::error!(
                    "{path} is shorter than when it was synced: offsets {from} to {} are lost",
                    synced_offset + -1
                );
            }
            return Ok(tracker);
        }

        let end = segment.next_offset.max(synced_offset);
        for damage in &mut damage {
            damage.offsets.end = damage.offsets.end.min(end);
        }
        self.damage.extend(damage);
        closed.push(self.close(tracker, end)?);
        Ok(Tracker::new(end))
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
