//! Keeps what passes remove for a while, so that a wrong rule can be undone.
//!
//! Before a segment loses a record, its file gets a second name. The files that are set aside never overlap, and each has
//! every record that the log has among its offsets. So an undo only has to put them in the place of what is there.
//!
//! They are kept or dropped together. Half of them could bring back a record without the tombstone that hid it.

mod copy;
mod files;
mod list;
mod restore;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub use files::{among, recover};
pub use list::{SetAside, UndoId};

use super::Log;
use crate::disk::Document;
use crate::segment::{Digest, SegmentBytes};
use crate::{Batch, Error, Offset, Result, Segment, Size, Timestamp};
use files::{LIST, name_of};

impl Log {
    /// What is set aside, if anything has been removed that an undo would be about. This does not wait for the disk.
    pub fn set_aside(&self) -> Option<Arc<SetAside>> {
        self.set_aside.lock().as_ref().map(|(_, list)| list.clone())
    }

    /// Stands for that, and is the same on replicas that have the same.
    pub fn set_aside_digest(&self) -> Option<Digest> {
        self.set_aside.lock().as_ref().map(|&(digest, _)| digest)
    }

    /// Maps one of those segments.
    pub fn map_set_aside(&self, segment: &Segment) -> Result<SegmentBytes> {
        SegmentBytes::open_named(&self.folder, segment, &name_of(segment))
    }

    /// Reads the checksums of them all.
    pub fn check_set_aside(&self, list: &SetAside) -> Result<()> {
        for segment in &list.segments {
            self.map_set_aside(segment)?.scan().try_for_each(|batch| batch.map(drop))?;
        }
        Ok(())
    }

    /// Durably keeps the records below `end` of `segments`, which are about to lose some. For the thread that may rewrite.
    pub fn keep_for_undo(&self, undo: UndoId, segments: &[Segment], end: Offset) -> Result<()> {
        let _setting_aside = self.setting_aside.lock();
        self.check_writable()?;
        let earlier = self.set_aside().filter(|list| list.undo == undo);
        let mut list = earlier.as_deref().cloned().unwrap_or_else(|| SetAside::new(undo, self.start_offset()));
        let kept = self.check_room_to_set_aside(Size(0)).and_then(|()| {
            let parts = self.extract_uncovered(&list, segments, end)?;
            list.segments.extend(parts);
            list.segments.sort_by_key(|segment| segment.base_offset);
            if earlier.as_deref() == Some(&list) { Ok(()) } else { self.publish(list.clone()) }
        });
        self.give_up_if_lasting(undo, kept)
    }

    fn extract_uncovered(&self, list: &SetAside, segments: &[Segment], end: Offset) -> Result<Vec<Segment>> {
        let mut parts = Vec::new();
        for segment in segments.iter().filter(|segment| segment.records > 0) {
            for offsets in list.uncovered(segment.base_offset..segment.next_offset.min(end)) {
                let has_records = |batch: Batch<'_>| batch.record_count() > 0 && offsets.contains(&batch.base_offset());
                if offsets == segment.offsets() || Batch::frames(self.map(segment)?.bytes()).any(has_records) {
                    parts.push(self.extract(segment, offsets)?);
                }
            }
        }
        Ok(parts)
    }

    /// Takes the records among `offsets`, which ascend, out of what is set aside. For the thread that may rewrite.
    pub fn forget(&self, offsets: impl Iterator<Item = Range<Offset>> + Clone) -> Result<()> {
        let _setting_aside = self.setting_aside.lock();
        let Some(earlier) = self.set_aside() else { return Ok(()) };
        let mut offsets = offsets.peekable();
        let mut list = SetAside::clone(&earlier);
        let rewritten = list.segments.iter_mut().try_for_each(|segment| {
            while offsets.next_if(|range| range.end <= segment.base_offset).is_some() {}
            if offsets.peek().is_some_and(|range| range.start < segment.next_offset) {
                self.check_room_to_set_aside(segment.size)?;
                let base = segment.base_offset;
                let removals = offsets.clone().flat_map(|range| range.start.max(base).0..range.end.0).map(Offset);
                *segment = self.write_part(&self.map_set_aside(segment)?, segment, segment.offsets(), removals)?;
            }
            Ok(())
        });
        let forgotten = rewritten.and_then(|()| if list == *earlier { Ok(()) } else { self.publish(list) });
        self.give_up_if_lasting(earlier.undo, forgotten)
    }

    /// Neither a full disk nor damage may hold up cleaning for the sake of an undo.
    fn give_up_if_lasting(&self, undo: UndoId, outcome: Result<()>) -> Result<()> {
        match outcome {
            Err(error) if error.is_full() => self.give_up(undo, "the disk is short of room"),
            Err(error) if error.is_not_found() || matches!(error, Error::Damaged(_)) => {
                self.give_up(undo, "a file is damaged or missing")
            }
            outcome => outcome,
        }
    }

    /// Drops what is set aside for this `cause`, and remembers that an undo can no longer restore everything.
    pub fn give_up_set_aside(&self, cause: &str) -> Result<()> {
        let _setting_aside = self.setting_aside.lock();
        self.set_aside().map_or(Ok(()), |list| self.give_up(list.undo, cause))
    }

    pub(super) fn drop_set_aside_if_short(&self) -> Result<()> {
        let Some(list) = self.set_aside().filter(|list| !list.segments.is_empty()) else { return Ok(()) };
        // Whoever has the lock looks at the room too.
        let Some(_setting_aside) = self.setting_aside.try_lock() else { return Ok(()) };
        self.give_up_if_lasting(list.undo, self.check_room_to_set_aside(Size(0)))
    }

    fn give_up(&self, undo: UndoId, cause: &str) -> Result<()> {
        if self.set_aside().is_none_or(|list| list.undo != undo || !list.is_partial || !list.segments.is_empty()) {
            let path = self.folder.path().display();
            tracing::warn!("what has been removed from {path} so far can no longer be undone, since {cause}");
        }
        let list = SetAside::given_up(undo, self.start_offset());
        self.remember(Some(list.clone()));
        self.sweep()?;
        self.empty_trash(Timestamp::FOREVER, Duration::ZERO)?;
        files::store_if_room(&self.folder, &list)
    }

    /// Unlinks what is set aside for `undo` or an earlier one, with any other names of those files.
    pub fn discard_set_aside(&self, undo: UndoId) -> Result<()> {
        let _setting_aside = self.setting_aside.lock();
        if self.set_aside().is_none_or(|list| list.undo > undo) {
            return Ok(());
        }
        files::sweep(&self.folder, &among(self.folder.list()?), None)?;
        self.remember(None);
        self.empty_trash(Timestamp::FOREVER, Duration::ZERO)
    }

    /// Makes `list` the durable truth. Its files are there.
    fn publish(&self, list: SetAside) -> Result<()> {
        self.sync_drafts()?;
        list.store(&self.folder, LIST)?;
        let earlier = self.set_aside();
        let is_replaced = |segment: &&Segment| !list.has_file_of(segment);
        let replaced = Vec::from_iter(earlier.iter().flat_map(|it| &it.segments).filter(is_replaced).map(name_of));
        self.remember(Some(list));
        replaced.iter().try_for_each(|name| self.folder.remove(name))
    }

    fn remember(&self, list: Option<SetAside>) {
        *self.set_aside.lock() = list.map(|list| (list.digest(), Arc::new(list)));
    }

    /// Unlinks the files that a failure has left, and that the list does not name.
    pub(super) fn sweep_set_aside(&self) -> Result<()> {
        let _setting_aside = self.setting_aside.lock();
        self.sweep()
    }

    fn sweep(&self) -> Result<()> {
        files::sweep(&self.folder, &among(self.folder.list()?), self.set_aside().as_deref())
    }
}
