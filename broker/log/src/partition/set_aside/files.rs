//! The files that are set aside: their names, how they are made, and what a crash leaves of them.

use std::collections::BTreeSet;
use std::ops::Range;

use super::SetAside;
use crate::disk::{Access, Document};
use crate::partition::Log;
use crate::partition::active::sync_names;
use crate::partition::rewrite::{WRITE_SIZE, sieve};
use crate::segment::{FileKind, SegmentBytes, Tracker};
use crate::{Batch, Error, Folder, Offset, Result, Segment, Size};

/// The list's name, and the start of all the others'.
pub const LIST: &str = "weir-undo";
const DRAFT: &str = "weir-undo-draft";

/// Two files of one name have the same batches.
pub fn name_of(segment: &Segment) -> String {
    format!("{LIST}-{:020}-{:016x}", segment.base_offset.0, segment.digest.0)
}

/// Those of a folder's `names` that are kept for an undo.
pub fn among(mut names: Vec<String>) -> Vec<String> {
    names.retain(|name| name.starts_with(LIST));
    names
}

/// Reads the list of a log that starts at `start`, and makes the files with these `names` agree with it.
pub fn recover(folder: &Folder, names: &[String], start: Offset) -> Result<Option<SetAside>> {
    if names.is_empty() {
        return Ok(None);
    }
    // A killed process may have left the list unsynced, and files must not follow one that can still be lost.
    sync_names(folder)?;
    let mut list = SetAside::load_if_intact(folder, LIST)?;
    let is_missing = |segment: &Segment| names.binary_search(&name_of(segment)).is_err();
    if let Some(list) = list.as_mut().filter(|list| list.segments.iter().any(is_missing)) {
        tracing::warn!(
            "what has been removed from {} can no longer be undone, since a file is missing",
            folder.path().display()
        );
        *list = SetAside::given_up(list.undo, start);
        store_if_room(folder, list)?;
    }
    sweep(folder, names, list.as_ref())?;
    Ok(list)
}

/// For a list without segments. The one that it replaces names files that are gone, and so comes to the same.
pub fn store_if_room(folder: &Folder, list: &SetAside) -> Result<()> {
    list.store(folder, LIST).or_else(|error| if error.is_full() { Ok(()) } else { Err(error) })
}

/// Unlinks those of `names` that are no part of `list`.
pub fn sweep(folder: &Folder, names: &[String], list: Option<&SetAside>) -> Result<()> {
    let of_list = |list: &SetAside| BTreeSet::from_iter(list.segments.iter().map(name_of).chain([LIST.into()]));
    let wanted = list.map(of_list).unwrap_or_default();
    names.iter().filter(|name| !wanted.contains(*name)).try_for_each(|name| folder.remove(name))
}

impl Log {
    /// Makes a file of the batches that a closed segment has among `offsets`. If those are all, it is a link.
    pub(super) fn extract(&self, source: &Segment, offsets: Range<Offset>) -> Result<Segment> {
        if offsets != source.offsets() {
            let file = self.map(source)?;
            if !Batch::frames(file.bytes()).all(|batch| is_among(&batch, &offsets)) {
                return self.write_part(&file, source, offsets, std::iter::empty());
            }
        }
        let part = Segment { base_offset: offsets.start, next_offset: offsets.end, ..*source };
        self.folder.link(&FileKind::Log.name(source.base_offset), &name_of(&part))?;
        Ok(part)
    }

    /// Durably copies the batches of `source` among `offsets`, without `removals`. `file` has its bytes.
    pub(super) fn write_part(
        &self,
        file: &SegmentBytes,
        source: &Segment,
        offsets: Range<Offset>,
        removals: impl Iterator<Item = Offset>,
    ) -> Result<Segment> {
        let draft = self.folder.open(DRAFT, Access::Truncate)?;
        let mut tracker = Tracker::new(offsets.start);
        let mut pending = Vec::new();
        let mut written = Size(0);
        let mut copy = |batch: &Batch<'_>| {
            tracker.add(batch, Size(u64::MAX));
            pending.extend_from_slice(batch.bytes());
            if Size::of(&pending) >= WRITE_SIZE {
                draft.write_at(&std::mem::take(&mut pending), written)?;
                written = tracker.segment.size;
            }
            Ok(())
        };
        let emit = |batch: &Batch<'_>| if is_among(batch, &offsets) { copy(batch) } else { Ok(()) };
        sieve(file, removals, offsets.end, drop, Error::from, emit)?;
        draft.write_at(&pending, written)?;

        let Segment { max_timestamp, opened_at, closed_at, .. } = *source;
        let part = Segment { next_offset: offsets.end, max_timestamp, opened_at, closed_at, ..tracker.segment };
        self.folder.promote(&draft, DRAFT, &name_of(&part))?;
        Ok(part)
    }
}

/// Only a batch without records can lie across the edge of another replica's segment.
fn is_among(batch: &Batch<'_>, offsets: &Range<Offset>) -> bool {
    offsets.contains(&batch.base_offset()) && (batch.record_count() > 0 || batch.next_offset() <= offsets.end)
}
