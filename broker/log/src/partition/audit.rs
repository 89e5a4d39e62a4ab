//! Reads all of a partition's folder as recovery would leave it, and changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use super::sync::Mark;
use super::tail::Tail;
use super::{epochs, swap};
use crate::disk::Document;
use crate::segment::{FileKind, FileName, SegmentBytes, Stage, Summary};
use crate::{Batch, Damage, Error, Folder, Offset, Result, Size};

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
    /// In order of offset.
    pub findings: Vec<Finding>,
}

impl Audit {
    /// Reads every record in `folder`.
    pub fn of(folder: &Folder) -> Result<Self> {
        let mut audit = Self::default();
        let files: Vec<FileName> = folder.list()?.iter().filter_map(|name| FileName::parse(name)).collect();
        let is_segment =
            |file: &&FileName| file.stage == Stage::Live && matches!(file.kind, FileKind::Log | FileKind::Summary);
        let mut bases: BTreeSet<Offset> = files.iter().filter(is_segment).map(|file| file.base).collect();

        let mut swaps = BTreeMap::new();
        for file in files.iter().filter(|file| file.kind == FileKind::Summary && file.stage == Stage::Swap) {
            let Some(summary) = Summary::load(folder, &file.kind.staged(file.base, file.stage))? else { continue };
            audit.findings.push(Finding::Unfinished(format!("the segment at offset {} is half swapped", file.base)));
            bases.retain(|base| !summary.segment.offsets().contains(base));
            bases.insert(file.base);
            swaps.insert(file.base, summary);
        }
        let is_foreign = |file: &&FileName| file.stage == Stage::Swap && file.kind != FileKind::Summary;
        if let Some(file) = files.iter().find(is_foreign) {
            return Err(swap::left_by_kafka(folder, &file.kind.staged(file.base, file.stage)));
        }
        let mark = Mark::read(folder)?;
        bases.extend(mark.map(|mark| mark.base_offset).filter(|base| Some(base) > bases.last()));

        for (&base, next_base) in bases.iter().zip(bases.iter().skip(1).copied().map(Some).chain([None])) {
            match (swaps.get(&base), next_base) {
                (Some(summary), _) => {
                    let draft = FileName { base, kind: FileKind::Log, stage: Stage::Cleaned };
                    let stage = if files.contains(&draft) { Stage::Cleaned } else { Stage::Live };
                    audit.read(&SegmentBytes::open_staged(folder, &summary.segment, stage)?, usize::MAX);
                }
                _ => audit.read_segment(folder, base, next_base, mark)?,
            }
        }
        // A crash may leave the mark unwritten, but only in a log that has never been opened.
        if audit.size > Size(0) {
            audit.unless_bad(Mark::FILE, Mark::load(folder, Mark::FILE))?;
        }
        audit.unless_bad(epochs::FILE, epochs::read(folder))?;
        Ok(audit)
    }

    /// Whether anything needs more than a start.
    pub fn needs_repair(&self) -> bool {
        self.findings.iter().any(|finding| !matches!(finding, Finding::Unfinished(_)))
    }

    fn read_segment(&mut self, folder: &Folder, base: Offset, next: Option<Offset>, mark: Option<Mark>) -> Result<()> {
        let name = FileKind::Summary.name(base);
        match (self.unless_bad(&name, Summary::load(folder, &name))?.flatten(), next) {
            (Some(summary), _) => {
                if !summary.indexes_are_intact(folder)? {
                    self.findings.push(Finding::Unfinished(format!("the indexes at offset {base} need rebuilding")));
                }
                let file = SegmentBytes::open(folder, &summary.segment)?;
                self.read(&if summary.provisional { file.without_digest() } else { file }, usize::MAX);
            }
            (None, Some(_)) => self.read(&SegmentBytes::open_unsummarised(folder, base, next)?, usize::MAX),
            (None, None) => {
                let Tail { file, trusted, .. } = Tail::find(folder, base, mark, true)?;
                self.read(&file, trusted);
            }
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
                    let note = format!("{} ends in a torn write, from byte {}", path.display(), bytes.start);
                    return self.findings.push(Finding::Unfinished(note));
                }
                Err(damage) => self.findings.push(Finding::Damaged(damage)),
            }
        }
    }

    fn unless_bad<T>(&mut self, name: &str, read: Result<T>) -> Result<Option<T>> {
        if let Err(Error::BadFile { cause, .. }) = read {
            self.findings.push(Finding::BadFile { name: name.into(), cause });
            return Ok(None);
        }
        read.map(Some)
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
