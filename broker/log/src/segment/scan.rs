//! Walks a segment's batches, verifying each, and finds its footing again after damage.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Digest, FileKind, MAX_SPAN, Segment, Stage};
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
    /// What its batches should add up to, if that is known.
    digest: Option<Digest>,
    /// Tells the log that the file is being read.
    reader: Option<Arc<()>>,
}

impl SegmentBytes {
    /// Maps a segment whose extent is known. A missing file reads as damage, not as a gap.
    pub fn open(folder: &Folder, segment: &Segment) -> Result<Self> {
        Self::open_staged(folder, segment, Stage::Live)
    }

    /// The same, at another stage.
    pub(crate) fn open_staged(folder: &Folder, segment: &Segment, stage: Stage) -> Result<Self> {
        Self::open_named(folder, segment, &FileKind::Log.staged(segment.base_offset, stage))
    }

    /// The same, under any name.
    pub(crate) fn open_named(folder: &Folder, segment: &Segment, name: &str) -> Result<Self> {
        let map = folder.map(name)?.unwrap_or_else(|| Arc::new(Vec::new()));
        Ok(Self {
            map,
            path: folder.path().join(name),
            len: segment.size.as_usize(),
            offsets: segment.offsets(),
            digest: Some(segment.digest),
            reader: None,
        })
    }

    /// Takes a file for which there is no summary; `next_base` starts the segment after it.
    pub fn unsummarised(map: Map, path: PathBuf, base: Offset, next_base: Option<Offset>) -> Self {
        let offsets = base..next_base.unwrap_or(base + (MAX_SPAN + 1));
        Self { len: map.len(), map, path, offsets, digest: None, reader: None }
    }

    /// Maps such a file. One that is missing reads as empty.
    pub(crate) fn open_unsummarised(folder: &Folder, base: Offset, next_base: Option<Offset>) -> Result<Self> {
        let Self { map, path, .. } = Self::open(folder, &Segment::empty(base))?;
        Ok(Self::unsummarised(map, path, base, next_base))
    }

    /// The same file, for a summary whose digest is in doubt.
    pub(crate) fn without_digest(self) -> Self {
        Self { digest: None, ..self }
    }

    pub(crate) fn holding(mut self, reader: Arc<()>) -> Self {
        self.reader = Some(reader);
        self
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
        Scan { file: self, cursor, digest: (cursor.position == 0).then(Digest::default) }
    }

    /// Goes on with a scan that had come to this [`Scan::cursor`] and [`Scan::digest`].
    pub(crate) fn resume_scan(&self, cursor: Cursor, digest: Option<Digest>) -> Scan<'_> {
        Scan { file: self, cursor, digest }
    }

    /// Describes a flaw found inside `batch`, which came from a scan of this file.
    pub fn damage_in(&self, batch: &Batch<'_>, flaw: Flaw) -> Damage {
        let position = self.position_of(batch);
        let bytes = position..position + batch.bytes().len();
        Damage { path: self.path.clone(), bytes, offsets: batch.base_offset()..batch.next_offset(), flaw }
    }

    /// Where `batch`, which came from a scan of this file, starts.
    pub(crate) fn position_of(&self, batch: &Batch<'_>) -> usize {
        batch.bytes().as_ptr().addr() - self.map.as_ptr().addr()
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
        let framed = |position: usize| {
            let batch = Batch::frame(self.rest(position)).ok().filter(|batch| batch.base_offset() > bad.offset)?;
            Some((Cursor { position, offset: batch.base_offset() }, batch.bytes().len()))
        };
        let is_sound = |at: Cursor| self.batch_at(Cursor { offset: bad.offset, ..at }).is_ok();
        let by_its_length =
            Batch::frame(self.rest(bad.position)).ok().and_then(|it| framed(bad.position + it.bytes().len()));
        if let Some((next, _)) = by_its_length.filter(|&(next, _)| is_sound(next)) {
            return Some(next);
        }

        // A value may itself hold a batch, but the rest of its record then comes after it.
        let ends_cleanly = |end: usize| self.rest(end).is_empty() || Batch::frame(self.rest(end)).is_ok();
        let candidates = (bad.position + 1..self.bytes().len()).filter_map(framed);
        // Values that are full of false headers must not cost a long checksum each.
        let mut allowance = 4 * self.bytes().len();
        let mut affordable = candidates.filter(|&(at, len)| ends_cleanly(at.position + len)).map_while(|(at, len)| {
            allowance = allowance.checked_sub(len)?;
            Some(at)
        });
        affordable.find(|&at| is_sound(at))
    }
}

/// Iterates over verified batches. It goes on after damage, so that damage costs no later record.
pub struct Scan<'a> {
    file: &'a SegmentBytes,
    cursor: Cursor,
    /// Of all batches so far, if the scan began at the first and has met no damage.
    digest: Option<Digest>,
}

impl Scan<'_> {
    /// Where the scan stands.
    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    pub(crate) fn digest(&self) -> Option<Digest> {
        self.digest
    }
}

impl<'a> Iterator for Scan<'a> {
    type Item = Result<Batch<'a>, Damage>;

    fn next(&mut self) -> Option<Self::Item> {
        let (file, at) = (self.file, self.cursor);
        if at.position >= file.len {
            // An offset that has slipped into a gap shows nowhere else, and nor does which one it is.
            let (found, expected) = (self.digest.take()?, file.digest?);
            let (path, offsets) = (file.path.clone(), file.offsets.clone());
            return (found != expected).then_some(Err(Damage {
                path,
                bytes: 0..file.len,
                offsets,
                flaw: Flaw::Digest,
            }));
        }
        Some(match file.batch_at(at) {
            Ok(batch) => {
                self.cursor = Cursor { position: at.position + batch.bytes().len(), offset: batch.next_offset() };
                self.digest = self.digest.map(|digest| digest.with(&batch));
                Ok(batch)
            }
            Err(flaw) => {
                self.digest = None;
                self.cursor = file.resume_after(at).unwrap_or(Cursor { position: file.len, offset: file.offsets.end });
                let (bytes, offsets) = (at.position..self.cursor.position, at.offset..self.cursor.offset);
                Err(Damage { path: file.path.clone(), bytes, offsets, flaw })
            }
        })
    }
}
