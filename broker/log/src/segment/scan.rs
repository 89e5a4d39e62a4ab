//! Walks a segment's batches, verifying each, and finds its footing again after damage.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{FileKind, MAX_SPAN, Segment};
use crate::batch::Flaw;
use crate::{Batch, Damage, Folder, Map, Offset, Result};

/// A place between two batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    /// Where the next batch starts in the file.
    pub position: usize,
    /// That batch starts at this offset or later.
    pub offset: Offset,
}

/// A segment's `.log` file, mapped.
#[derive(Clone)]
pub struct SegmentBytes {
    map: Map,
    path: PathBuf,
    /// How long the file should be. A shorter one is damaged.
    len: usize,
    offsets: Range<Offset>,
}

impl SegmentBytes {
    /// Maps a segment whose extent is known. A missing file reads as damage, not as a gap.
    pub fn open(folder: &Folder, segment: &Segment) -> Result<Self> {
        let name = FileKind::Log.name(segment.base_offset);
        let map = folder.map(&name)?.unwrap_or_else(|| Arc::new(Vec::new()));
        Ok(Self { map, path: folder.path().join(name), len: segment.size.as_usize(), offsets: segment.offsets() })
    }

    /// Takes a file for which there is no summary; `next_base` starts the segment after it.
    pub fn unsummarised(map: Map, path: PathBuf, base: Offset, next_base: Option<Offset>) -> Self {
        Self { len: map.len(), map, path, offsets: base..next_base.unwrap_or(base + (MAX_SPAN + 1)) }
    }

    /// The file's path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The segment's bytes, unverified.
    pub fn bytes(&self) -> &[u8] {
        &self.map[..self.len.min(self.map.len())]
    }

    /// The place before the first batch.
    pub fn start(&self) -> Cursor {
        Cursor { position: 0, offset: self.offsets.start }
    }

    /// Walks every batch.
    pub fn scan(&self) -> Scan<'_> {
        self.scan_from(self.start())
    }

    /// Walks the batches from `cursor` on.
    pub fn scan_from(&self, cursor: Cursor) -> Scan<'_> {
        Scan { file: self, cursor }
    }

    /// Describes a flaw found inside `batch`, which came from a scan of this file.
    pub fn damage_in(&self, batch: &Batch<'_>, flaw: Flaw) -> Damage {
        let position = batch.bytes().as_ptr().addr() - self.map.as_ptr().addr();
        let bytes = position..position + batch.bytes().len();
        Damage { path: self.path.clone(), bytes, offsets: batch.base_offset()..batch.next_offset(), flaw }
    }

    fn rest(&self, position: usize) -> &[u8] {
        self.bytes().get(position..).unwrap_or_default()
    }

    fn batch_at(&self, cursor: Cursor) -> Result<Batch<'_>, Flaw> {
        let batch = Batch::parse(self.rest(cursor.position))?;
        if batch.base_offset() < cursor.offset || batch.next_offset() > self.offsets.end {
            return Err(Flaw::Offsets);
        }
        // No checksum covers the base offset, so a gap is believed only if the next batch agrees.
        if batch.base_offset() > cursor.offset
            && let Ok(next) = Batch::frame(self.rest(cursor.position + batch.bytes().len()))
            && (cursor.offset..batch.next_offset()).contains(&next.base_offset())
        {
            return Err(Flaw::Offsets);
        }
        Ok(batch)
    }

    /// The first sound batch after the bad one at `bad`.
    fn resume_after(&self, bad: Cursor) -> Option<Cursor> {
        let sound = |position: usize| -> Option<(Cursor, usize)> {
            let base = Batch::frame(self.rest(position)).ok()?.base_offset();
            let batch = self.batch_at(Cursor { position, offset: bad.offset }).ok().filter(|_| base > bad.offset)?;
            Some((Cursor { position, offset: base }, position + batch.bytes().len()))
        };
        if let Ok(framed) = Batch::frame(self.rest(bad.position)) {
            let end = bad.position + framed.bytes().len();
            if let Some((cursor, _)) = sound(end) {
                return Some(cursor);
            }
        }
        // A value may itself hold a batch, but the rest of its record then comes after it.
        let ends_cleanly = |end: usize| self.rest(end).is_empty() || Batch::frame(self.rest(end)).is_ok();
        let mut candidates = (bad.position + 1..self.bytes().len()).filter_map(sound);
        candidates.find(|&(_, end)| ends_cleanly(end)).map(|(cursor, _)| cursor)
    }
}

/// Iterates over verified batches. It goes on after damage, so that damage costs no later record.
pub struct Scan<'a> {
    file: &'a SegmentBytes,
    cursor: Cursor,
}

impl Scan<'_> {
    /// Where the scan stands.
    pub fn cursor(&self) -> Cursor {
        self.cursor
    }
}

impl<'a> Iterator for Scan<'a> {
    type Item = Result<Batch<'a>, Damage>;

    fn next(&mut self) -> Option<Self::Item> {
        let (file, at) = (self.file, self.cursor);
        if at.position >= file.len {
            return None;
        }
        Some(match file.batch_at(at) {
            Ok(batch) => {
                self.cursor = Cursor { position: at.position + batch.bytes().len(), offset: batch.next_offset() };
                Ok(batch)
            }
            Err(flaw) => {
                self.cursor = file.resume_after(at).unwrap_or(Cursor { position: file.len, offset: file.offsets.end });
                let (bytes, offsets) = (at.position..self.cursor.position, at.offset..self.cursor.offset);
                Err(Damage { path: file.path.clone(), bytes, offsets, flaw })
            }
        })
    }
}
