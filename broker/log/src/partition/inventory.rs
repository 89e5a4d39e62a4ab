//! Sorts a folder's files by what its manifest says of them, and changes nothing. Recovery acts on
//! the result, and an audit reports it.

use std::collections::{BTreeMap, BTreeSet};

use super::epochs;
use super::manifest::{self, Manifest, State, Truncation};
use super::set_aside;
use super::sync_point::SyncPoint;
use crate::batch::Flaw;
use crate::disk::Document;
use crate::segment::{FileKind, FileName, Stage, Summary};
use crate::{Damage, Error, Folder, Offset, Result, Size};

#[derive(Default)]
pub struct Inventory {
    /// `None` if there is none that can be trusted. The segments are then those of the folder's listing.
    pub manifest: Option<Manifest>,
    /// The highest revision that any manifest of this log is known to have had.
    pub revision: u64,
    /// What `weir-synced` says.
    pub synced: Option<SyncPoint>,
    pub closed: Vec<ClosedSegment>,
    pub active_base: Offset,
    /// Where each segment starts and ends whose swap is committed, and may not be carried out.
    pub swaps: BTreeMap<Offset, Offset>,
    /// A truncation that is committed, and may not be carried out.
    pub truncation: Option<Truncation>,
    /// The files of those swaps that have yet to get their names.
    pub drafts: Vec<FileName>,
    /// Files that hold no records, or only records that a committed change has copied or removed.
    pub leftovers: Vec<String>,
    /// Files that are no part of the log, and may hold records that nothing else has.
    pub strays: Vec<FileName>,
    /// The files that are kept for an undo, and their list.
    pub set_aside: Vec<String>,
    /// Files without records that cannot be used, each with the cause.
    pub bad_files: BTreeMap<String, String>,
    /// The active segment's file is gone, and nothing says at which offset it ended.
    pub lost_active: Option<Damage>,
}

#[derive(Clone, Copy)]
pub struct ClosedSegment {
    pub base: Offset,
    /// Only a listing can lack this.
    pub summary: Option<Summary>,
    /// What its `.summary` says, if that can be read.
    pub summary_file: Option<Summary>,
}

impl Inventory {
    pub fn of(folder: &Folder) -> Result<Self> {
        let names = folder.list()?;
        let files = Vec::from_iter(names.iter().filter_map(|name| FileName::parse(name)));
        if let Some(file) = files.iter().find(|file| file.stage == Stage::Swap && file.kind != FileKind::Summary) {
            let cause = "it is from a swap that Kafka left unfinished; start Kafka on that folder, and stop it cleanly";
            return Err(Error::Foreign { path: folder.path().join(file.to_string()), cause: cause.into() });
        }
        let mut inventory = Self { set_aside: set_aside::among(names), ..Self::default() };
        inventory.synced = inventory.unless_bad(SyncPoint::FILE, SyncPoint::load(folder, SyncPoint::FILE))?;
        inventory.follow_manifest(folder)?;
        if inventory.manifest.is_none() {
            inventory.follow_listing(folder, &files)?;
        }
        inventory.sort_files(folder, &files)?;

        let active_log = FileName { base: inventory.active_base, kind: FileKind::Log, stage: Stage::Live };
        let has_known_end = inventory.active_sync_point().is_some_and(|synced| synced.base_offset == active_log.base);
        if inventory.manifest.is_some() && !has_known_end && !files.contains(&active_log) {
            let path = folder.path().join(active_log.to_string());
            let offsets = active_log.base..active_log.base;
            inventory.lost_active = Some(Damage { path, bytes: 0..0, offsets, flaw: Flaw::Missing });
        }
        if inventory.truncation.is_some_and(|truncation| !truncation.keeps_earlier) {
            inventory.leftovers.extend([epochs::FILE, epochs::KAFKAS_FILE].map(String::from));
        }
        Ok(inventory)
    }

    /// Takes the segments from the manifest, if it can be trusted.
    fn follow_manifest(&mut self, folder: &Folder) -> Result<()> {
        let expected = self.synced.and_then(|synced| synced.manifest);
        let was_stored = expected.is_some_and(|version| version.is_stored);
        self.revision = expected.map_or(0, |version| version.revision);
        let Some(manifest) = self.unless_bad(manifest::FILE, Manifest::load(folder))? else {
            if was_stored {
                self.bad_files.entry(manifest::FILE.into()).or_insert_with(|| "it is missing".into());
            }
            return Ok(());
        };
        let revision = manifest.version().revision;
        let is_behind = revision < self.revision;
        self.revision = self.revision.max(revision);
        // A folder of format 1 has been copied over this one, or the manifest's replacement is yet to be written.
        if self.synced.is_some() && expected.is_none() || is_behind && !was_stored {
            return Ok(());
        }

        let mut closed = Vec::new();
        for summary in manifest.closed() {
            let base = summary.segment.base_offset;
            let summary_file = match Summary::load(folder, &FileKind::Summary.name(base)) {
                Err(Error::BadFile { .. }) => None,
                read => read?,
            };
            closed.push(ClosedSegment { base, summary: Some(summary), summary_file });
        }
        let has_later_id = |segment: &ClosedSegment| segment.summary_file.is_some_and(|file| file.id.0 > revision);
        // A summary is written only after its roll is committed, so it can stand in for a lost sync point.
        let active_summary = FileKind::Summary.name(manifest.active().base_offset);
        let has_rolled_since = self.synced.is_none() && folder.size_of(&active_summary)?.is_some();
        if is_behind || has_rolled_since || closed.iter().any(has_later_id) {
            self.bad_files.insert(manifest::FILE.into(), "it is older than the files beside it".into());
            return Ok(());
        }
        self.closed = closed;
        self.active_base = manifest.active().base_offset;
        self.truncation = manifest.truncation();
        let swaps = manifest.in_state(State::Swapping);
        self.swaps = swaps.map(|Summary { segment, .. }| (segment.base_offset, segment.next_offset)).collect();
        self.manifest = Some(manifest);
        Ok(())
    }

    fn sort_files(&mut self, folder: &Folder, files: &[FileName]) -> Result<()> {
        let closed = BTreeSet::from_iter(self.closed.iter().map(|segment| segment.base));
        let removing = self.manifest.iter().flat_map(|manifest| manifest.in_state(State::Removing));
        let removed = BTreeSet::from_iter(removing.map(|summary| summary.segment.base_offset));
        // A draft's swap may have been committed in the manifest that is lost.
        let drafts_are_in_doubt = self.bad_files.contains_key(manifest::FILE);
        for &file in files {
            let is_swapped_in = self.swaps.contains_key(&file.base);
            let may_be_needed = match file.stage {
                Stage::Live if closed.contains(&file.base) => continue,
                Stage::Live if file.base == self.active_base => {
                    if self.is_of_active_segment(file.kind) {
                        continue;
                    }
                    false
                }
                Stage::Live => !removed.contains(&file.base) && !self.is_replaced_or_cut_off(file.base),
                Stage::Cleaned if is_swapped_in && FileKind::KAFKAS.contains(&file.kind) => {
                    self.drafts.push(file);
                    continue;
                }
                Stage::Swap if is_swapped_in && self.manifest.is_none() => {
                    self.drafts.push(file);
                    continue;
                }
                Stage::Cleaned => drafts_are_in_doubt,
                Stage::Swap | Stage::Deleted => false,
            };
            let name = file.to_string();
            if may_be_needed && file.kind == FileKind::Log && folder.size_of(&name)? > Some(Size(0)) {
                self.strays.push(file);
            } else {
                self.leftovers.push(name);
            }
        }
        Ok(())
    }

    fn is_of_active_segment(&self, kind: FileKind) -> bool {
        match self.truncation {
            Some(truncation) => kind == FileKind::Log && truncation.size > Size(0),
            None => kind != FileKind::Summary,
        }
    }

    fn is_replaced_or_cut_off(&self, base: Offset) -> bool {
        let is_replaced = self.swaps.range(..base).next_back().is_some_and(|(_, &end)| base < end);
        is_replaced || self.truncation.is_some_and(|truncation| base > self.active_base || !truncation.keeps_earlier)
    }

    /// How much of the active segment is known to be synced, once any truncation has been carried out.
    pub fn active_sync_point(&self) -> Option<SyncPoint> {
        let Some(Truncation { next_offset, size, opened_at, .. }) = self.truncation else { return self.synced };
        Some(SyncPoint { next_offset, size, opened_at, ..SyncPoint::at_start_of(self.active_base) })
    }

    /// Each closed segment, with the base offset of the segment after it.
    pub fn closed_with_ends(&self) -> impl Iterator<Item = (ClosedSegment, Offset)> {
        let ends = self.closed.iter().skip(1).map(|segment| segment.base).chain([self.active_base]);
        self.closed.iter().copied().zip(ends)
    }

    /// Notes a file that cannot be read, and goes on as if it were missing.
    pub(super) fn unless_bad<T>(&mut self, name: &str, read: Result<Option<T>>) -> Result<Option<T>> {
        if let Err(Error::BadFile { cause, .. }) = read {
            self.bad_files.insert(name.into(), cause);
            return Ok(None);
        }
        read
    }
}
