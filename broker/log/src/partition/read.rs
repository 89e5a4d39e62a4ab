//! Finding batches by offset.

use std::ops::Range;

use super::Log;
use super::count::count_in_batch;
use crate::batch::Flaw;
use crate::segment::index::{Entry, OffsetEntry};
use crate::segment::{Cursor, FileKind, SegmentBytes};
use crate::{Abort, Aborts, Batch, Damage, Error, Map, Offset, Result, Segment, Size};

/// Whole, verified batches from one segment's file. Stays readable after the file is replaced.
pub struct FileRange {
    pub(super) file: SegmentBytes,
    pub(super) bytes: Range<usize>,
    /// As of just before the file was opened.
    pub(super) aborts: Aborts,
}

impl FileRange {
    /// The batches as stored, back to back.
    pub fn bytes(&self) -> &[u8] {
        &self.file.bytes()[self.bytes.clone()]
    }

    /// The batches, in order. The first may start before the offset that was asked for.
    pub fn batches(&self) -> impl Iterator<Item = Batch<'_>> {
        Batch::frames(self.bytes())
    }

    /// The aborted transaction that one of the batches is part of. It is known for those below the last stable offset.
    #[inline]
    pub fn abort_of(&self, batch: &Batch<'_>) -> Option<Abort> {
        self.aborts.of(batch)
    }

    /// Whether one of those batches has records for an application: it is neither a marker nor aborted.
    #[inline]
    pub fn is_visible(&self, batch: &Batch<'_>) -> bool {
        !batch.is_control() && self.abort_of(batch).is_none()
    }

    /// All that [`FileRange::abort_of`] goes by.
    pub fn aborts(&self) -> &Aborts {
        &self.aborts
    }

    /// From the start of the first batch to the end of the last.
    pub fn offsets(&self) -> Range<Offset> {
        let start = self.batches().next().map_or(Offset(0), |first| first.base_offset());
        start..self.batches().last().map_or(start, |last| last.next_offset())
    }

    /// Those of the batches that end by `end`, if there are any.
    pub fn up_to(mut self, end: Offset) -> Option<Self> {
        let kept = self.batches().take_while(|batch| batch.next_offset() <= end);
        self.bytes.end = self.bytes.start + kept.map(|batch| batch.bytes().len()).sum::<usize>();
        (!self.bytes.is_empty()).then_some(self)
    }

    pub(super) fn segment_base(&self) -> Offset {
        self.file.start().offset
    }

    /// Describes a flaw found inside one of the batches.
    pub fn damage_in(&self, batch: &Batch<'_>, flaw: Flaw) -> Damage {
        self.file.damage_in(batch, flaw)
    }
}

impl AsRef<[u8]> for FileRange {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

/// A segment's file with one of its indexes, opened together so that they match.
pub(super) struct Opened {
    pub segment: Segment,
    pub file: SegmentBytes,
    index: Option<Map>,
    /// The active segment's newest entries.
    unwritten: Vec<u8>,
}

impl Opened {
    pub fn last_where<const LEN: usize, E: Entry<LEN>>(&self, early: impl Fn(E) -> bool) -> Option<E> {
        let base = self.segment.base_offset;
        E::last_where(&self.unwritten, base, &early).or_else(|| E::last_where(self.index.as_ref()?, base, &early))
    }

    /// A place at or before `offset`. An entry is believed only if the file agrees with it.
    pub fn seek(&self, offset: Offset) -> Cursor {
        let indexed = self.last_where(|entry: OffsetEntry| entry.offset <= offset).and_then(|entry| {
            let position = entry.position.as_usize();
            let batch = Batch::frame(self.file.bytes().get(position..)?).ok()?;
            (batch.last_offset() == entry.offset).then(|| Cursor { position, offset: batch.base_offset() })
        });
        indexed.unwrap_or(self.file.start())
    }
}

impl Log {
    /// The batches from the first that reaches `offset`, across any gap: up to `max` bytes of
    /// them, and at least one. `None` if there is none below the high watermark.
    pub fn read(&self, offset: Offset, max: Size) -> Result<Option<FileRange>> {
        self.read_below(offset, Offset(i64::MAX), max)
    }

    /// The same for the batches that end by `end`.
    pub fn read_below(&self, offset: Offset, end: Offset, max: Size) -> Result<Option<FileRange>> {
        let log = self.start_offset()..self.high_watermark();
        if offset < log.start || offset > log.end {
            return Err(Error::OutOfRange { offset, log });
        }
        self.read_between(offset..log.end.min(end), max)
    }

    /// Like [`Log::read_below`], but goes on until it finds a record at `offset` or later.
    pub fn read_records(&self, mut offset: Offset, end: Offset, max: Size) -> Result<Option<FileRange>> {
        while let Some(range) = self.read_below(offset, end, max)? {
            if range.batches().any(|batch| count_in_batch(&batch, offset) > 0) {
                return Ok(Some(range));
            }
            let Some(last) = range.batches().last() else { break };
            offset = last.next_offset();
        }
        Ok(None)
    }

    pub(super) fn read_between(&self, wanted: Range<Offset>, max: Size) -> Result<Option<FileRange>> {
        let _operation = self.begin_operation();
        let _reading = self.reading.read();
        self.find_range(wanted, max)
    }

    /// For one who holds `reading`.
    pub(super) fn find_range(&self, mut wanted: Range<Offset>, max: Size) -> Result<Option<FileRange>> {
        while !wanted.is_empty() {
            let aborts = self.aborts();
            let opened = self.open_segment(wanted.start, FileKind::Index)?;
            self.check_offsets_once(&opened)?;
            if let Some(bytes) = self.find_batches(&opened, &wanted, max)? {
                return Ok(Some(FileRange { file: opened.file, bytes, aborts }));
            }
            // A log that has been truncated meanwhile ends sooner than was thought.
            if opened.segment.next_offset <= wanted.start {
                break;
            }
            wanted.start = opened.segment.next_offset;
        }
        Ok(None)
    }

    /// Beside a gap, a damaged base offset can look sound until the whole segment is added up.
    pub(super) fn check_offsets_once(&self, Opened { segment, file, .. }: &Opened) -> Result<()> {
        if segment.is_dense() || !self.unverified.lock().contains(&segment.base_offset) {
            return Ok(());
        }
        match file.scan().find_map(Result::err) {
            Some(damage) if damage.flaw == Flaw::Digest => return Err(self.found(damage)),
            // Any other damage has a place, and spoils only the reads that reach it.
            Some(damage) => drop(self.found(damage)),
            None => self.note_verified(segment),
        }
        Ok(())
    }

    fn find_batches(&self, opened: &Opened, wanted: &Range<Offset>, max: Size) -> Result<Option<Range<usize>>> {
        let mut scan = opened.file.scan_from(opened.seek(wanted.start));
        let mut found: Option<Range<usize>> = None;
        while let Some(batch) = scan.next() {
            let Cursor { position: end, offset: next_offset } = scan.cursor();
            match (batch, &mut found) {
                _ if next_offset <= wanted.start => {}
                (Err(damage), None) => return Err(self.found(damage)),
                (Ok(batch), None) if next_offset <= wanted.end => found = Some(end - batch.bytes().len()..end),
                (Ok(_), Some(bytes)) if next_offset <= wanted.end && end - bytes.start <= max.as_usize() => {
                    bytes.end = end;
                }
                _ => break,
            }
        }
        Ok(found)
    }

    /// Opens the first segment that ends after `offset`, or else the active one.
    pub(super) fn open_segment(&self, offset: Offset, index: FileKind) -> Result<Opened> {
        self.folder.check_reads()?;
        let open = |segment: &Segment, has_file: bool, unwritten: Vec<u8>| -> Result<Opened> {
            if self.half_swapped.get().is_some_and(|offsets| offsets.contains(&segment.base_offset)) {
                self.check_writable()?;
            }
            let index = if has_file { self.folder.map(&index.name(segment.base_offset))? } else { None };
            Ok(Opened { segment: *segment, file: self.map(segment)?, index, unwritten })
        };
        loop {
            let closed = self.closed.read();
            if let Some(segment) = closed.get(closed.partition_point(|segment| segment.next_offset <= offset)) {
                return open(segment, true, Vec::new());
            }
            drop(closed);

            let active = self.active.lock();
            // Keeps the files in place, should the segment be rolled and cleaned meanwhile.
            let closed = self.closed.read();
            if closed.last().is_none_or(|last| last.next_offset <= offset) {
                let tracker = &active.tracker;
                let growing = if index == FileKind::Index { &tracker.index } else { &tracker.time_index };
                let (segment, has_file, unwritten) = (tracker.segment, growing.has_file(), growing.unwritten.clone());
                drop(active);
                return open(&segment, has_file, unwritten);
            }
        }
    }
}
