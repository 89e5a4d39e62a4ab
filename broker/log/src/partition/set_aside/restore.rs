//! Puts what is set aside back into the log, at one stroke.

use std::ops::Range;

use super::SetAside;
use super::files::name_of;
use super::list::has_same_file;
use crate::partition::count::count_in_batch;
use crate::partition::{Log, Staged};
use crate::segment::{Digest, FileKind, SegmentBytes, Stage, Tracker};
use crate::{Batch, Offset, Result, Segment};

impl Log {
    /// Restores the records that are set aside, and has the log begin at `start`. It does nothing, and returns false,
    /// unless what is set aside has this `digest`. That stays, so it can be done again. For the thread that may rewrite.
    pub fn restore(&self, digest: Digest, start: Offset) -> Result<bool> {
        let _setting_aside = self.setting_aside.lock();
        self.check_writable()?;
        let Some(list) = self.set_aside().filter(|list| list.digest() == digest) else { return Ok(false) };
        let list = list.reaching(start);
        let end = list.segments.last().map_or(start, |last| last.next_offset);
        if self.segments().last().is_some_and(|active| active.base_offset < end) {
            self.roll()?;
        }
        let closed = self.closed.read().clone();
        if !list.segments.iter().all(|segment| has_same_file(&closed, segment)) {
            let replaced =
                Vec::from_iter(closed.into_iter().filter(|it| list.uncovered(it.offsets()) != [it.offsets()]));
            let staged = self.stage_instead_of(&replaced, &list)?;
            // Should a crash follow the swap, this hides the records that DeleteRecords has asked to go.
            self.set_start(self.start_offset())?;
            self.swap_at_once(&replaced, staged)?;
        }
        let first = self.segments().first().map_or(start, |first| first.base_offset);
        self.set_start(start.max(first))?;
        self.sweep().map(|()| true)
    }

    /// The segments of `list`, and what the `replaced` ones have outside of them.
    fn stage_instead_of(&self, replaced: &[Segment], list: &SetAside) -> Result<Vec<Staged>> {
        let mut pieces = list.segments.clone();
        for segment in replaced {
            for offsets in list.uncovered(segment.offsets()) {
                pieces.push(self.extract(segment, offsets)?);
            }
        }
        pieces.sort_by_key(|piece| piece.base_offset);
        pieces.iter().map(|piece| self.stage(piece)).collect()
    }

    /// Reads the checksums of a piece, and makes its indexes.
    fn stage(&self, piece: &Segment) -> Result<Staged> {
        let interval = self.config().index_interval;
        let mut tracker = Tracker::new(piece.base_offset);
        for batch in self.map_set_aside(piece)?.scan() {
            tracker.add(&batch?, interval);
        }
        tracker.segment = *piece;
        let mut staged = Staged::new(&self.folder, piece.base_offset);
        self.folder.link(&name_of(piece), &FileKind::Log.staged(piece.base_offset, Stage::Cleaned))?;
        staged.summary = tracker.finish(&self.folder, Stage::Cleaned)?;
        Ok(staged)
    }

    fn swap_at_once(&self, replaced: &[Segment], mut staged: Vec<Staged>) -> Result<()> {
        self.folder.check_reads()?;
        self.sync_drafts()?;
        // No reader may meet a restored batch before the log knows whether it was aborted.
        let _reading = self.reading.write();
        let active_base = self.active.lock().tracker.segment.base_offset;
        let mut manifest = self.manifest.lock();
        self.check_writable()?;
        staged.iter_mut().for_each(|staged| staged.committed = true);
        let summaries = staged.iter_mut().map(|staged| &mut staged.summary);
        if !self.change_manifest(&mut manifest, |manifest| manifest.swap_at_once(summaries))? {
            staged.iter_mut().for_each(|staged| staged.committed = false);
            return Err(manifest.no_room());
        }

        let fail = |error| {
            self.half_swapped.get_or_init(|| Offset(0)..active_base);
            self.stop(error)
        };
        let mut closed = self.closed.write();
        // A roll may have come between the two locks.
        let end = closed.last().map_or(active_base, |last| last.next_offset);
        self.close_segments();
        replaced.iter().try_for_each(|segment| self.retire(segment)).map_err(fail)?;
        staged.iter().try_for_each(|staged| self.exchange_files(staged.segment(), &[])).map_err(fail)?;
        closed.retain(|segment| !has_same_file(replaced, segment));
        closed.extend(staged.iter().map(|staged| *staged.segment()));
        closed.sort_by_key(|segment| segment.base_offset);
        let mut next_offset = end;
        for segment in closed.iter_mut().rev() {
            segment.next_offset = std::mem::replace(&mut next_offset, segment.base_offset);
        }
        drop(closed);
        staged.iter().for_each(|staged| staged.summary.write_copy(&self.folder));
        self.settle(&mut manifest).map_err(fail)?;
        drop(manifest);
        self.refresh_transactions().map_err(fail)
    }

    /// How many records the log would gain if it were restored from `start` on. For the thread that may rewrite.
    pub fn count_restorable(&self, list: &SetAside, start: Offset) -> Result<u64> {
        let list = list.reaching(start);
        let mut set_aside = 0;
        for segment in &list.segments {
            set_aside += count(segment, start..segment.next_offset, || self.map_set_aside(segment))?;
        }
        let mut in_both = 0;
        for segment in self.segments() {
            let offsets = segment.base_offset.max(self.start_offset())..segment.next_offset;
            let uncovered = list.uncovered(offsets.clone());
            if uncovered != [offsets.clone()] {
                let count = |offsets: Range<Offset>| count(&segment, offsets, || self.map(&segment));
                in_both += count(offsets)? - uncovered.into_iter().map(count).sum::<Result<u64>>()?;
            }
        }
        Ok(set_aside.saturating_sub(in_both))
    }
}

/// The records of `segment` among `offsets`, which end between two batches.
fn count(segment: &Segment, offsets: Range<Offset>, map: impl Fn() -> Result<SegmentBytes>) -> Result<u64> {
    if offsets.start <= segment.base_offset && offsets.end == segment.next_offset {
        return Ok(segment.records);
    }
    let file = map()?;
    let batches =
        Batch::frames(file.bytes()).filter(|it| offsets.start < it.next_offset() && it.base_offset() < offsets.end);
    Ok(batches.map(|batch| count_in_batch(&batch, offsets.start)).sum())
}
