//! Reads all of a partition's folder as recovery would leave it, and changes nothing.

use super::epochs;
use super::inventory::{ClosedSegment, Inventory};
use super::sync_point::SyncPoint;
use super::tail::Tail;
use crate::segment::{FileKind, FileName, SegmentBytes, Stage};
use crate::{Batch, Damage, Folder, Offset, Result, Segment, Size};

/// Something that is not as a clean stop leaves it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    /// Records cannot be read.
    Damaged(Damage),
    /// A file that holds no records cannot be read, and can be made again.
    BadFile {
        /// Its name.
        name: String,
        /// What is wrong with it.
        cause: String,
    },
    /// What a crash may leave behind, and the next start puts right.
    Unfinished(String),
}

/// What a partition's folder holds.
#[derive(Clone, Debug, Default)]
pub struct Audit {
    /// How many segments.
    pub segments: usize,
    /// How many records can be read.
    pub records: u64,
    /// The size of the `.log` files.
    pub size: Size,
    /// Damage comes in order of offset.
    pub findings: Vec<Finding>,
}

impl Audit {
    /// Reads every record in `folder`.
    pub fn of(folder: &Folder) -> Result<Self> {
        let mut audit = Self::default();
        let mut inventory = Inventory::of(folder)?;
        for (found, next_base) in inventory.closed_with_ends() {
            audit.read_closed(folder, &inventory, found, next_base)?;
        }
        audit.read_active(folder, &inventory)?;
        for stray in &inventory.strays {
            audit.note(format!("{stray} is not in the manifest, and is to be set aside"));
        }

        // A crash may leave the sync point unwritten, but only in a log that has never been opened.
        if audit.size == Size(0) {
            inventory.bad_files.remove(SyncPoint::FILE);
        }
        if let Some(found) = inventory.unless_bad(epochs::KAFKAS_FILE, epochs::read(folder).map(Some))?
            && inventory.manifest.is_some()
            && !epochs::are_stored_twice(folder, &found)?
        {
            audit.note("the leaders' epochs need writing again".into());
        }
        audit.findings.extend(inventory.bad_files.into_iter().map(|(name, cause)| Finding::BadFile { name, cause }));
        Ok(audit)
    }

    /// Whether anything needs more than a start.
    pub fn needs_repair(&self) -> bool {
        self.findings.iter().any(|finding| !matches!(finding, Finding::Unfinished(_)))
    }

    fn note(&mut self, unfinished: String) {
        self.findings.push(Finding::Unfinished(unfinished));
    }

    fn read_closed(&mut self, folder: &Folder, inventory: &Inventory, found: ClosedSegment, end: Offset) -> Result<()> {
        let base = found.base;
        let Some(summary) = found.summary else {
            self.read(&SegmentBytes::open_unsummarised(folder, base, Some(end))?, usize::MAX);
            return Ok(());
        };
        if inventory.swaps.contains_key(&base) {
            self.note(format!("the segment at offset {base} is half swapped"));
        } else if !summary.indexes_are_intact(folder)? {
            self.note(format!("the indexes at offset {base} need rebuilding"));
        } else if !summary.is_copied_in(found.summary_file) {
            self.note(format!("the summary at offset {base} needs writing again"));
        }
        let draft = FileName { base, kind: FileKind::Log, stage: Stage::Cleaned };
        let stage = if inventory.drafts.contains(&draft) { Stage::Cleaned } else { Stage::Live };
        let file = SegmentBytes::open_staged(folder, &summary.segment, stage)?;
        self.read(&if summary.provisional { file.without_digest() } else { file }, usize::MAX);
        Ok(())
    }

    fn read_active(&mut self, folder: &Folder, inventory: &Inventory) -> Result<()> {
        let base = inventory.active_base;
        self.findings.extend(inventory.lost_active.clone().map(Finding::Damaged));
        if let Some(truncation) = inventory.truncation {
            self.note(format!("the log is half truncated to offset {}", truncation.next_offset));
            let left = Segment { next_offset: truncation.next_offset, size: truncation.size, ..Segment::empty(base) };
            self.read(&SegmentBytes::open(folder, &left)?.without_digest(), usize::MAX);
        } else {
            let Tail { file, trusted, .. } = Tail::find(folder, base, inventory.synced, true)?;
            self.read(&file, trusted);
        }
        Ok(())
    }

    fn read(&mut self, file: &SegmentBytes, trusted: usize) {
        self.segments += 1;
        self.size += Size::of(file.bytes());
        for batch in decoded(file) {
            match batch {
                Ok(batch) => self.records += u64::from(batch.record_count()),
                Err(Damage { path, bytes, .. }) if bytes.start >= trusted => {
                    return self.note(format!("{} ends in a torn write, from byte {}", path.display(), bytes.start));
                }
                Err(damage) => self.findings.push(Finding::Damaged(damage)),
            }
        }
    }
}

/// A scan that also reads each batch's records.
pub(super) fn decoded(file: &SegmentBytes) -> impl Iterator<Item = Result<Batch<'_>, Damage>> {
    let mut buffer = Vec::new();
    file.scan().map(move |batch| {
        let batch = batch?;
        let read = batch.records(&mut buffer).and_then(|mut records| records.try_for_each(|record| record.map(drop)));
        read.map(|()| batch).map_err(|flaw| file.damage_in(&batch, flaw))
    })
}
