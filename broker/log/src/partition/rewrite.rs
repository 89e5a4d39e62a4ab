//! Copies closed segments into new ones, leaving out the offsets that it is given.

use super::{Log, LogConfig};
use crate::disk::{Access, File};
use crate::segment::{Cursor, FileKind, MAX_SPAN, SegmentBytes, Stage, Summary, Tracker};
use crate::{Batch, Damage, Error, Folder, Offset, Result, Segment, Size};

/// Batches are gathered into writes of about this size.
pub(super) const WRITE_SIZE: Size = Size::kib(512);

/// A new segment being written from neighbouring old ones.
pub struct Rewrite<'a> {
    log: &'a Log,
    config: LogConfig,
    /// The end of the log when the removals were decided.
    end: Offset,
    file: File,
    tracker: Tracker,
    staged: Staged,
}

/// A new segment, whole on disk but not yet part of the log. Dropping it removes its files.
pub struct Staged {
    folder: Folder,
    pub(super) summary: Summary,
    pub(super) sources: Vec<Segment>,
    pub(super) committed: bool,
}

impl Log {
    /// Starts a segment named `base`, for removals that were decided when the log ended at `end`.
    pub fn rewrite(&self, base: Offset, end: Offset) -> Result<Rewrite<'_>> {
        self.check_writable()?;
        let staged = Staged::new(&self.folder, base);
        let draft = FileKind::Log.staged(base, Stage::Cleaned);
        // One that a failed undo has left is a link to records that are needed.
        self.folder.remove(&draft)?;
        let file = self.folder.open(&draft, Access::Truncate)?;
        Ok(Rewrite { log: self, config: self.config(), end, file, tracker: Tracker::new(base), staged })
    }

    /// How large `source` would be after a rewrite.
    pub fn size_without(&self, source: &Segment, removals: impl Iterator<Item = Offset>, end: Offset) -> Result<Size> {
        let mut size = Size(0);
        sieve(
            &self.map(source)?,
            removals,
            end,
            |_| (),
            |damage| self.found(damage),
            |batch| {
                size += batch.size();
                Ok(())
            },
        )?;
        Ok(size)
    }
}

/// Passes on what is left of each batch of `file`. `removals` must ascend.
pub(super) fn sieve(
    file: &SegmentBytes,
    removals: impl Iterator<Item = Offset>,
    end: Offset,
    note_read: impl Fn(Size),
    found: impl Fn(Damage) -> Error,
    mut emit: impl FnMut(&Batch<'_>) -> Result<()>,
) -> Result<()> {
    let mut removals = removals.peekable();
    let mut buffer = Vec::new();
    let mut rebuilt = Vec::new();
    for batch in file.scan() {
        let mut batch = batch.map_err(&found)?;
        note_read(batch.size());
        while removals.next_if(|&offset| offset < batch.base_offset()).is_some() {}
        if removals.peek().is_some_and(|&offset| offset < batch.next_offset()) {
            rebuilt.clear();
            let keep = |record: &crate::Record<'_>| {
                while removals.next_if(|&offset| offset < record.offset).is_some() {}
                removals.next_if_eq(&record.offset).is_none()
            };
            batch.retain(keep, &mut buffer, &mut rebuilt).map_err(|flaw| found(file.damage_in(&batch, flaw)))?;
            batch = Batch::frame(&rebuilt)?;
        }
        // Kafka's consumers reach the end of a log only by reading a batch that ends there.
        if batch.record_count() > 0 || batch.next_offset() == end {
            emit(&batch)?;
        }
    }
    Ok(())
}

impl Rewrite<'_> {
    /// Appends `source`, the segment after the last one added, without `removals`. `pace` is told
    /// the size of each batch that is read or written.
    ///
    /// Returns false, having added nothing, if it does not fit beside what is there.
    pub fn add(
        &mut self,
        source: &Segment,
        removals: impl Iterator<Item = Offset>,
        pace: impl Fn(Size),
    ) -> Result<bool> {
        let alone = self.staged.sources.is_empty();
        let mut tracker = self.tracker.clone();
        let mut pending = Vec::new();
        let mut written = tracker.segment.size;
        let found = |damage| self.log.found(damage);
        sieve(&self.log.map(source)?, removals, self.end, &pace, found, |batch| {
            pace(batch.size());
            tracker.add(batch, self.config.index_interval);
            pending.extend_from_slice(batch.bytes());
            if Size::of(&pending) >= WRITE_SIZE {
                self.file.write_at(&pending, written)?;
                written = tracker.segment.size;
                pending.clear();
            }
            Ok(())
        })?;

        let before = &self.tracker.segment;
        let after = &mut tracker.segment;
        after.opened_at = before.opened_at.into_iter().chain(source.opened_at).min();
        after.closed_at = before.closed_at.max(source.closed_at);
        let fits = after.next_offset - after.base_offset <= MAX_SPAN
            && (before.size == Size(0)
                || after.size <= self.config.segment_size && !tracker.index_is_full(self.config.index_size));
        if !alone && !fits {
            return Ok(false);
        }
        self.file.write_at(&pending, written)?;
        self.tracker = tracker;
        self.staged.sources.push(*source);
        Ok(true)
    }

    /// Takes no more sources once it would be larger than `size`.
    pub fn limit_to(&mut self, size: Size) {
        self.config.segment_size = self.config.segment_size.min(size);
    }

    /// Fills the new segment with the batches of `source` from `start` on.
    pub(super) fn copy_from(&mut self, source: &Segment, start: Cursor) -> Result<()> {
        let file = self.log.map(source)?;
        for batch in file.scan_from(start) {
            self.tracker.add(&batch.map_err(|damage| self.log.found(damage))?, self.config.index_interval);
        }
        self.file.write_at(&file.bytes()[start.position..], Size(0))?;
        self.stand_for(source);
        Ok(())
    }

    fn stand_for(&mut self, source: &Segment) {
        self.tracker.segment.opened_at = source.opened_at;
        self.tracker.segment.closed_at = source.closed_at;
        self.staged.sources.push(*source);
    }

    /// Fills the new segment with these `batches` in the place of those of `source`.
    pub(super) fn salvage<'b>(&mut self, source: &Segment, batches: impl IntoIterator<Item = Batch<'b>>) -> Result<()> {
        for batch in batches {
            self.file.write_at(batch.bytes(), self.tracker.segment.size)?;
            self.tracker.add(&batch, self.config.index_interval);
        }
        self.stand_for(source);
        Ok(())
    }

    /// Completes and syncs the new segment.
    pub fn finish(mut self) -> Result<Staged> {
        let segment = &mut self.tracker.segment;
        segment.next_offset = self.staged.sources.last().map_or(segment.base_offset, |last| last.next_offset);
        // Cleaning must not make the survivors look older, and so bring retention forward.
        segment.max_timestamp = self.staged.sources.iter().filter_map(|source| source.max_timestamp).max();
        self.file.truncate(segment.size)?;
        self.file.sync()?;
        self.staged.summary = self.tracker.finish(&self.log.folder, Stage::Cleaned)?;
        Ok(self.staged)
    }
}

impl Staged {
    pub(super) fn new(folder: &Folder, base: Offset) -> Self {
        let summary = Summary { segment: Segment::empty(base), ..Summary::default() };
        Self { folder: folder.clone(), summary, sources: Vec::new(), committed: false }
    }

    /// The new segment.
    pub fn segment(&self) -> &Segment {
        &self.summary.segment
    }

    /// The segments that it replaces.
    pub fn sources(&self) -> &[Segment] {
        &self.sources
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if self.committed {
            return;
        }
        for kind in FileKind::KAFKAS {
            if let Err(error) = self.folder.remove(&kind.staged(self.segment().base_offset, Stage::Cleaned)) {
                tracing::warn!("{error}");
            }
        }
    }
}
