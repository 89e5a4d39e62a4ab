//! Replaces and removes closed segments, so that a crash at any step leaves each whole or gone.
//!
//! Each change commits in the manifest first. The files then follow, here or in recovery.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::active::sync_names;
use super::manifest::Manifest;
use super::{Log, Staged};
use crate::segment::{FileKind, Stage};
use crate::{Result, Segment, Timestamp};

impl Log {
    /// Puts staged segments in the place of their sources.
    pub fn swap(&self, mut staged: Vec<Staged>) -> Result<()> {
        self.check_writable()?;
        if staged.is_empty() {
            return Ok(());
        }
        self.sync_drafts()?;
        let mut manifest = self.manifest.lock();
        self.reserve_lines(&mut manifest, staged.len())?;
        for staged in &mut staged {
            staged.committed = true;
        }
        let summaries = staged.iter_mut().map(|staged| &mut staged.summary);
        self.change_manifest(&mut manifest, |manifest| manifest.swap(summaries))?;

        for Staged { summary, sources, .. } in &staged {
            let segment = &summary.segment;
            let mut closed = self.closed.write();
            let first = closed.partition_point(|old| old.base_offset < segment.base_offset);
            let after = closed.partition_point(|old| old.base_offset < segment.next_offset);
            let next_offset = closed[first..after].last().map_or(segment.next_offset, |last| last.next_offset);
            if let Err(error) = self.exchange_files(segment, sources) {
                self.half_swapped.get_or_init(|| segment.offsets());
                return Err(self.stop(error));
            }
            closed.splice(first..after, [Segment { next_offset, ..*segment }]);
            drop(closed);
            summary.write_copy(&self.folder);
        }
        self.settle(&mut manifest)?;
        drop(manifest);
        self.refresh_transactions_or_warn();
        Ok(())
    }

    /// Makes the names of staged files durable, before the manifest comes to rely on them.
    pub(super) fn sync_drafts(&self) -> Result<()> {
        self.folder.sync()
    }

    pub(super) fn exchange_files(&self, new: &Segment, sources: &[Segment]) -> Result<()> {
        for source in sources {
            self.retire(source)?;
        }
        for kind in FileKind::KAFKAS {
            self.folder.rename(&kind.staged(new.base_offset, Stage::Cleaned), &kind.name(new.base_offset))?;
        }
        Ok(())
    }

    /// Tells the manifest that the files have followed it, once that is durable.
    pub(super) fn settle(&self, manifest: &mut Manifest) -> Result<()> {
        self.folder.sync().map_err(|error| self.stop(error))?;
        self.change_manifest(manifest, Manifest::settle)?;
        if manifest.is_bloated() {
            self.change_manifest(manifest, Manifest::store_if_room)?;
        }
        Ok(())
    }

    /// Removes closed segments, given in order. Removing the first moves the log's start. This works on a full disk.
    pub fn remove(&self, segments: &[Segment]) -> Result<()> {
        self.check_writable()?;
        if segments.is_empty() {
            return Ok(());
        }
        let mut manifest = self.manifest.lock();
        if !self.try_to_store(&mut manifest)? {
            // The listing is the truth, and there a summary without its `.log` means that a segment was lost.
            for segment in segments {
                self.folder.remove(&FileKind::Summary.name(segment.base_offset))?;
            }
            sync_names(&self.folder)?;
        }
        let bases = segments.iter().map(|segment| segment.base_offset);
        self.change_manifest(&mut manifest, |manifest| manifest.remove(bases))?;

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

        for segment in segments {
            self.retire(segment).map_err(|error| self.stop(error))?;
        }
        self.settle(&mut manifest)?;
        drop(manifest);
        self.refresh_transactions_or_warn();
        Ok(())
    }

    pub(super) fn retire(&self, segment: &Segment) -> Result<()> {
        self.note_verified(segment);
        self.close_segments();
        self.forget_damage_at(segment.base_offset);
        self.folder.remove(&FileKind::Summary.name(segment.base_offset))?;
        self.folder.remove(&FileKind::Facts.name(segment.base_offset))?;
        self.remove_transaction_files(segment)?;
        let mut trash = self.trash.lock();
        for kind in FileKind::KAFKAS {
            let deleted = kind.staged(segment.base_offset, Stage::Deleted);
            if self.folder.rename_if_found(&kind.name(segment.base_offset), &deleted)? {
                trash.insert(deleted, self.clock.now());
            }
        }
        Ok(())
    }

    /// Unlinks every `.deleted` file now, durably.
    pub fn purge_deleted(&self) -> Result<()> {
        // Whoever asks may be about to report that records are gone, by what it has read.
        self.folder.check_reads()?;
        self.empty_trash(Timestamp::FOREVER, Duration::ZERO)?;
        self.sweep_set_aside()?;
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
                // A file that is mapped keeps its bytes and its space.
                self.close_segments();
                self.folder.remove(&name)?;
                trash.remove(&name);
            }
        }
        Ok(())
    }
}
