//! Cuts a closed segment into pieces, so that a disk without room for a second copy of it can still rewrite it.
//!
//! Its tail is copied to a segment of its own, the manifest commits both parts at once, and the file is then cut short.
//! So it never needs room for more than one piece, and the pieces that have been cleaned make room for larger ones.

use std::sync::Arc;
use std::time::Duration;

use super::Log;
use crate::disk::Access;
use crate::segment::{Cursor, FileKind, Stage, Tracker};
use crate::{Folder, Offset, Result, Segment, Size};

/// How often it looks whether readers have let go of the bytes that are to be cut off.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A piece's own files take some blocks, so one more is cut off at a time only for each so much room.
const ROOM_PER_PIECE: Size = Size::kib(128);
const MAX_PIECES: u64 = 16;

/// With less, pieces take most of what is free, since many small ones would use it up.
const LITTLE_ROOM: Size = Size::mib(1);

impl Log {
    /// The most that one rewrite should take of the disk.
    pub fn room_to_rewrite(&self) -> Result<Size> {
        let space = self.folder.space()?;
        // Some file systems say that they have no size.
        Ok(if space.total == Size(0) { Size(u64::MAX) } else { Size(space.free.0 / 2) })
    }

    /// Cuts some pieces off the end of `segment` if there is no room to rewrite it without `removals`, which were
    /// decided when the log ended at `end`. Returns the head that is left, if it did. For the thread that may rewrite,
    /// while it has nothing staged.
    pub fn split_to_fit(
        &self,
        segment: &Segment,
        removals: impl Iterator<Item = Offset>,
        end: Offset,
    ) -> Result<Option<Segment>> {
        if segment.size <= self.room_to_rewrite()? {
            return Ok(None);
        }
        let mut removals = removals.take_while(|&offset| offset < segment.next_offset).peekable();
        if removals.peek().is_none() {
            return Ok(None);
        }
        self.purge_deleted()?;
        let size_left = self.size_without(segment, removals, end)?;
        if size_left > self.room_to_rewrite()? {
            // This also makes sure that the file which is about to be cut has no second name.
            self.make_room()?;
        }
        let room = self.room_to_rewrite()?;
        if size_left <= room {
            return Ok(None);
        }
        let size = Size(room.0 / 4 * if room < LITTLE_ROOM { 6 } else { 3 });
        self.split(segment, size, (room.0 / ROOM_PER_PIECE.0).clamp(1, MAX_PIECES) as usize)
    }

    /// Cuts up to `count` pieces of about `size` off the end of `segment`. Returns the head, unless it is one batch.
    pub fn split(&self, segment: &Segment, size: Size, count: usize) -> Result<Option<Segment>> {
        let mut last_head = None;
        for tracker in self.heads_of(segment, size, count)?.into_iter().rev() {
            last_head = Some(self.split_off_tail(last_head.as_ref().unwrap_or(segment), tracker)?);
        }
        Ok(last_head)
    }

    /// What `segment` would be without each of its last `count` pieces.
    fn heads_of(&self, segment: &Segment, size: Size, count: usize) -> Result<Vec<Tracker>> {
        let Segment { max_timestamp, opened_at, closed_at, .. } = *segment;
        let mut tracker = Tracker::new(segment.base_offset);
        let mut heads = Vec::new();
        let pieces_from = |position: Size| (segment.size - position).0.div_ceil(size.0.max(1));
        let mut pieces_left = pieces_from(Size(0));
        for batch in self.map(segment)?.scan() {
            let batch = batch.map_err(|damage| self.found(damage))?;
            let before = std::mem::replace(&mut pieces_left, pieces_from(tracker.segment.size));
            // The last batch may be larger than all the pieces together.
            let is_last = tracker.segment.size + batch.size() == segment.size;
            let starts_piece = pieces_left < before && pieces_left <= count as u64;
            if starts_piece || is_last && heads.is_empty() && tracker.segment.size > Size(0) {
                let mut head = tracker.clone();
                head.segment = Segment { max_timestamp, opened_at, closed_at, ..tracker.segment };
                heads.push(head);
            }
            tracker.add(&batch, self.config().index_interval);
        }
        Ok(heads)
    }

    /// Returns the head, which `tracker` describes.
    fn split_off_tail(&self, whole: &Segment, mut tracker: Tracker) -> Result<Segment> {
        let head = tracker.segment;
        let mut rewrite = self.rewrite(head.next_offset, self.end_offset())?;
        rewrite.copy_from(whole, Cursor { position: head.size.as_usize(), offset: head.next_offset })?;
        let mut tail = rewrite.finish()?;
        // The head keeps its file, and recovery would take a draft for a new one.
        self.folder.remove(&FileKind::Log.staged(head.base_offset, Stage::Cleaned))?;
        let mut summary = tracker.finish(&self.folder, Stage::Cleaned)?;
        self.sync_drafts()?;

        let mut manifest = self.manifest.lock();
        self.reserve_lines(&mut manifest, 2)?;
        tail.committed = true;
        self.change_manifest(&mut manifest, |manifest| manifest.split(&mut summary, &mut tail.summary))?;
        let mut closed = self.closed.write();
        let promote = |kind: FileKind| {
            self.folder.rename(&kind.staged(head.base_offset, Stage::Cleaned), &kind.name(head.base_offset))
        };
        let renamed = self
            .exchange_files(tail.segment(), &[])
            .and_then(|()| [FileKind::Index, FileKind::TimeIndex].into_iter().try_for_each(promote));
        renamed.map_err(|error| self.stop(error))?;
        let index = closed.partition_point(|segment| segment.base_offset < head.base_offset);
        // It has taken over the offsets of any segment that was dropped after it, which `whole` may not show.
        let next_offset = closed[index].next_offset;
        closed.splice(index..=index, [head, Segment { next_offset, ..*tail.segment() }]);
        let readers = std::mem::take(&mut *self.readers.lock());
        drop(closed);
        drop(manifest);

        self.close_segments();
        while Arc::strong_count(&readers) > 1 {
            std::thread::sleep(POLL_INTERVAL);
            self.close_segments();
        }
        let cut =
            self.folder.remove(&FileKind::Facts.name(head.base_offset)).and_then(|()| cut_to_size(&self.folder, &head));
        cut.map_err(|error| self.stop(error))?;
        summary.write_copy(&self.folder);
        tail.summary.write_copy(&self.folder);
        self.settle(&mut self.manifest.lock())?;
        self.remove_transaction_files(whole)?;
        self.refresh_transactions_or_warn();
        Ok(head)
    }
}

/// Durably cuts the file of a segment that has been split.
pub(super) fn cut_to_size(folder: &Folder, head: &Segment) -> Result<()> {
    let file = folder.open(&FileKind::Log.name(head.base_offset), Access::Write)?;
    file.truncate(head.size)?;
    file.sync()
}
