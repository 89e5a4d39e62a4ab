//! Replaces and removes closed segments, so that a crash at any step leaves each whole or gone.
//!
//! A swap commits when its summary is renamed from `.cleaned` to `.swap`. That summary names the
//! offsets that the new segment covers, which is all that recovery needs to redo the rest.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{Log, Staged};
use crate::disk::Document;
use crate::segment::{FileKind, FileName, Stage, Summary};
use crate::{Error, Folder, Offset, Result, Segment, Timestamp};

/// The files that are Kafka's, and that are renamed `.deleted` before they go.
const KAFKA_FILES: [FileKind; 3] = [FileKind::Index, FileKind::TimeIndex, FileKind::Log];

impl Log {
    /// Puts staged segments in the place of their sources.
    pub fn swap(&self, mut staged: Vec<Staged>) -> Result<()> {
        self.check_writable()?;
        if staged.is_empty() {
            return Ok(());
        }
        self.folder.sync()?;
        for staged in &mut staged {
            staged.committed = true;
        }
        self.swap_committed(&staged).map_err(|error| self.stop(error))
    }

    fn swap_committed(&self, staged: &[Staged]) -> Result<()> {
        let move_summaries = |from: Stage, to: Stage| -> Result<()> {
            staged.iter().map(|staged| staged.segment.base_offset).try_for_each(|base| {
                self.folder.rename(&FileKind::Summary.staged(base, from), &FileKind::Summary.staged(base, to))
            })
        };
        move_summaries(Stage::Cleaned, Stage::Swap)?;
        self.folder.sync()?;

        for Staged { segment, sources, .. } in staged {
            let mut closed = self.closed.write();
            let first = closed.partition_point(|old| old.base_offset < segment.base_offset);
            let after = closed.partition_point(|old| old.base_offset < segment.next_offset);
            let next_offset = closed[first..after].last().map_or(segment.next_offset, |last| last.next_offset);
            if let Err(error) = self.exchange_files(segment, sources) {
                self.half_swapped.get_or_init(|| segment.offsets());
                return Err(self.stop(error));
            }
            closed.splice(first..after, [Segment { next_offset, ..*segment }]);
        }
        self.folder.sync()?;
        move_summaries(Stage::Swap, Stage::Live)?;
        // Were the commit to outlive this, recovery would promote the next rewrite's drafts.
        self.folder.sync()
    }

    fn exchange_files(&self, new: &Segment, sources: &[Segment]) -> Result<()> {
        for source in sources {
            self.folder.remove(&FileKind::Summary.name(source.base_offset))?;
            self.retire(source)?;
        }
        promote(&self.folder, new.base_offset)
    }

    /// Removes closed segments, given in order. Removing the first moves the log's start.
    pub fn remove(&self, segments: &[Segment]) -> Result<()> {
        self.check_writable()?;
        if segments.is_empty() {
            return Ok(());
        }
        // Summaries go first, since one without its `.log` means that a segment was lost.
        for segment in segments {
            self.folder.remove(&FileKind::Summary.name(segment.base_offset))?;
        }
        self.folder.sync()?;

        let mut closed = self.closed.write();
        let mut start = self.start_offset();
        for old in std::mem::take(&mut *closed) {
            if segments.binary_search_by_key(&old.base_offset, |segment| segment.base_offset).is_err() {
                closed.push(old);
            } else if let Some(previous) = closed.last_mut() {
                previous.next_offset = old.next_offset;
            } else {
                start = old.next_offset;
            }
        }
        // A replica that has only just been opened may not have heard how far records are committed.
        self.high_watermark.fetch_max(start.0, Ordering::AcqRel);
        self.start_offset.fetch_max(start.0, Ordering::Release);
        drop(closed);

        // Were a removed file to come back unnoticed, the next plan would be wrong.
        (segments.iter().try_for_each(|segment| self.retire(segment)))
            .and_then(|()| self.folder.sync())
            .map_err(|error| self.stop(error))
    }

    fn retire(&self, segment: &Segment) -> Result<()> {
        self.note_verified(segment);
        self.folder.remove(&FileKind::Facts.name(segment.base_offset))?;
        let mut trash = self.trash.lock();
        for kind in KAFKA_FILES {
            let deleted = kind.staged(segment.base_offset, Stage::Deleted);
            if self.folder.rename_if_found(&kind.name(segment.base_offset), &deleted)? {
                trash.insert(deleted, self.clock.now());
            }
        }
        Ok(())
    }

    /// Unlinks every `.deleted` file now, durably.
    pub fn purge_deleted(&self) -> Result<()> {
        self.empty_trash(Timestamp::FOREVER, Duration::ZERO)?;
        self.folder.sync()
    }

    pub(super) fn empty_trash(&self, now: Timestamp, delay: Duration) -> Result<()> {
        let is_due = |deleted_at: &Timestamp| *deleted_at + delay <= now;
        let due: Vec<String> =
            self.trash.lock().iter().filter(|(_, at)| is_due(at)).map(|(name, _)| name.clone()).collect();
        for name in due {
            // Asked again under the lock, since a later swap may have reused the name.
            let mut trash = self.trash.lock();
            if trash.get(&name).is_some_and(is_due) {
                self.folder.remove(&name)?;
                trash.remove(&name);
            }
        }
        Ok(())
    }
}

fn promote(folder: &Folder, base: Offset) -> Result<()> {
    for kind in KAFKA_FILES {
        folder.rename_if_found(&kind.staged(base, Stage::Cleaned), &kind.name(base))?;
    }
    Ok(())
}

pub fn left_by_kafka(folder: &Folder, name: &str) -> Error {
    let cause = "it is from a swap that Kafka left unfinished; start Kafka on that folder, and stop it cleanly".into();
    Error::Foreign { path: folder.path().join(name), cause }
}

/// Finishes the swaps that were committed before a crash.
pub fn complete_interrupted(folder: &Folder) -> Result<()> {
    let names = folder.list()?;
    let files = || names.iter().filter_map(|name| Some((name, FileName::parse(name)?)));
    for (name, _) in files().filter(|(_, file)| file.kind == FileKind::Summary && file.stage == Stage::Swap) {
        let Some(Summary { segment, .. }) = Summary::load(folder, name)? else { continue };
        // A killed process may have left the commit itself unsynced.
        folder.sync()?;
        let replaced = segment.base_offset + 1..segment.next_offset;
        for (old, _) in files().filter(|(_, file)| file.stage == Stage::Live && replaced.contains(&file.base)) {
            folder.remove(old)?;
        }
        promote(folder, segment.base_offset)?;
        folder.sync()?;
        folder.rename(name, &FileKind::Summary.name(segment.base_offset))?;
    }
    Ok(())
}
