//! Reads a `.facts` file in place: runs, then how much of the segment they cover, then the seal.

use bytemuck::{Pod, Zeroable};
use weir_log::segment::{Cursor, Digest};
use weir_log::{Map, Offset, Segment};

use super::rows::{
    KeyRow, MarkerRow, OffsetRow, SortedRunHeader, SubjectRow, TimeRow, TimelineRow, TransactionRow, UnjudgedRow,
};
use crate::sealed::Seal;

/// The leading part of a segment that has been judged.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Coverage {
    size: u64,
    next_offset: i64,
    digest: u64,
}

impl Coverage {
    pub fn new(end: Cursor, digest: Digest) -> Self {
        Self { size: end.position as u64, next_offset: end.offset.0, digest: digest.0 }
    }

    pub fn all_of(segment: &Segment) -> Self {
        Self { size: segment.size.0, next_offset: segment.next_offset.0, digest: segment.digest.0 }
    }

    pub fn is_all_of(&self, segment: &Segment) -> bool {
        (self.size, self.digest) == (segment.size.0, segment.digest.0)
    }

    pub fn is_shorter_than(&self, segment: &Segment) -> bool {
        self.size < segment.size.0
    }

    pub fn end(&self) -> Cursor {
        Cursor { position: self.size as usize, offset: Offset(self.next_offset) }
    }

    pub fn digest(&self) -> Digest {
        Digest(self.digest)
    }
}

/// The facts of consecutive records.
#[derive(Clone, Copy, Debug)]
pub struct SortedRun<'a> {
    pub base: Offset,
    pub offsets: &'a [OffsetRow],
    pub keys: &'a [KeyRow],
    pub subjects: &'a [SubjectRow],
    pub times: &'a [TimeRow],
    pub timelines: &'a [TimelineRow],
    pub unjudged: &'a [UnjudgedRow],
    pub markers: &'a [MarkerRow],
    pub transactions: &'a [TransactionRow],
}

impl<'a> SortedRun<'a> {
    fn read(bytes: &mut &'a [u8], base: Offset) -> Option<Self> {
        let header: SortedRunHeader = *take(bytes, 1)?.first()?;
        Some(Self {
            base,
            offsets: take(bytes, header.records)?,
            keys: take(bytes, header.keys)?,
            subjects: take(bytes, header.subjects)?,
            times: take(bytes, header.times)?,
            timelines: take(bytes, header.timelines)?,
            unjudged: take(bytes, header.unjudged)?,
            markers: take(bytes, header.markers)?,
            transactions: take(bytes, header.transactions)?,
        })
    }

    /// The runs that lie back to back in `bytes`.
    pub fn all_in(mut bytes: &'a [u8], base: Offset) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || Self::read(&mut bytes, base))
    }

    pub fn len(&self) -> usize {
        self.offsets.len()
    }

    /// The offset of the record at `index`.
    #[inline]
    pub fn offset(&self, index: usize) -> Offset {
        self.base + self.offsets[index].0.into()
    }

    /// How many of the records are below `offset`.
    pub fn count_below(&self, offset: Offset) -> usize {
        self.offsets.partition_point(|row| self.base + row.0.into() < offset)
    }

    /// The timeline of the record at `index`, if it has one.
    pub fn timeline(&self, index: usize) -> Option<TimelineRow> {
        let at = self.timelines.binary_search_by_key(&index, |row| row.index as usize).ok()?;
        Some(self.timelines[at])
    }

    fn is_consistent(&self) -> bool {
        let indexes = (self.keys.iter().map(|row| row.index))
            .chain(self.subjects.iter().map(|row| row.index))
            .chain(self.times.iter().map(|row| row.index))
            .chain(self.timelines.iter().map(|row| row.index))
            .chain(self.unjudged.iter().map(|row| row.index))
            .chain(self.markers.iter().map(|row| row.index))
            .chain(self.transactions.iter().map(|row| row.index));
        (indexes.max().unwrap_or(0) as usize) < self.len()
    }
}

fn take<'a, T: Pod>(bytes: &mut &'a [u8], count: u32) -> Option<&'a [T]> {
    bytes.split_off(..count as usize * size_of::<T>()).map(bytemuck::cast_slice)
}

/// The facts of one segment, or of a stretch of one.
pub struct SegmentFacts {
    file: Map,
    base: Offset,
    runs_len: usize,
    coverage: Coverage,
}

impl SegmentFacts {
    pub(super) fn new(file: Map, base: Offset, runs_len: usize, coverage: Coverage) -> Self {
        Self { file, base, runs_len, coverage }
    }

    /// `None` if the file is damaged, or another policy's.
    pub fn open(file: Map, base: Offset, seal: Seal) -> Option<Self> {
        let body = seal.open(&file)?;
        let (mut runs, coverage) = body.split_at(body.len().checked_sub(size_of::<Coverage>())?);
        let runs_len = runs.len();
        let coverage = *bytemuck::from_bytes(coverage);
        while !runs.is_empty() {
            SortedRun::read(&mut runs, base).filter(SortedRun::is_consistent)?;
        }
        Some(Self::new(file, base, runs_len, coverage))
    }

    /// What `file` says that it covers, which is quick to find out and not to be relied on.
    pub fn claimed_coverage(file: &[u8]) -> Option<Coverage> {
        let (_, coverage) = Seal::unchecked_body(file)?.split_last_chunk::<{ size_of::<Coverage>() }>()?;
        Some(*bytemuck::from_bytes(coverage))
    }

    pub fn coverage(&self) -> Coverage {
        self.coverage
    }

    /// The bytes of its runs.
    pub fn body(&self) -> &[u8] {
        &self.file[..self.runs_len]
    }

    /// Its first `count` runs. Their coverage is not known, so it stays that of the whole.
    pub(super) fn leading(self, count: usize) -> Self {
        let mut rest = self.body();
        (0..count).for_each(|_| _ = SortedRun::read(&mut rest, self.base));
        Self { runs_len: self.runs_len - rest.len(), ..self }
    }

    /// The runs, in offset order. None is empty.
    pub fn runs(&self) -> impl Iterator<Item = SortedRun<'_>> {
        SortedRun::all_in(self.body(), self.base)
    }
}
