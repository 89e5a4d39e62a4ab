//! Reads batches, and says which of their records a reader gets.

use std::ops::Range;

use weir_base::Result;
use weir_cleaner::{Selection, Wanted};
use weir_log::{Abort, Batch, FileRange, Offset, Size};
use weir_partition::{Isolation, Partition};

use super::indexed::{Indexed, Readiness};

/// The most records whose fates are looked at for a count.
const MAX_COUNTED: u64 = 100_000;

/// What one read found.
#[derive(Default)]
pub struct Found {
    /// They have at least one record that the reader gets.
    pub batches: Option<Selected>,
    /// If there are none, the reader gets no record below this offset.
    pub skipped_to: Offset,
    /// What comes next is not known yet.
    pub is_held_back: bool,
    /// How many records that the policy failed on were left out.
    pub unjudged: usize,
}

/// Stored batches, and those of their records that a reader gets.
pub struct Selected {
    pub range: FileRange,
    /// `None` for all of them.
    selection: Option<Selection>,
}

/// Batches to send to a client.
pub enum Batches {
    /// As they lie in the log.
    Stored(FileRange),
    /// Copied without some records.
    Filtered(Vec<u8>),
}

impl AsRef<[u8]> for Batches {
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Stored(range) => range.bytes(),
            Self::Filtered(bytes) => bytes,
        }
    }
}

impl Selected {
    /// The offsets that the reader gets of one of the batches, unless that is all of them.
    pub fn part_of(&self, batch: &Batch<'_>) -> Option<&[Offset]> {
        // A transaction's marker is no record to a client, and to drop it would take a copy.
        let selection = self.selection.as_ref().filter(|_| !batch.is_control())?;
        let part = within(&selection.offsets, batch);
        let is_all = part.len() == batch.record_count() as usize && within(&selection.left_out, batch).is_empty();
        (!is_all).then_some(part)
    }

    /// The aborted transactions whose records the reader gets, and has to drop by itself.
    pub fn aborts(&self) -> Vec<Abort> {
        let batches = self.range.batches().filter(|_| self.selection.is_none());
        let mut aborts = Vec::from_iter(batches.filter_map(|batch| self.range.abort_of(&batch)));
        aborts.sort_by_key(|abort| abort.first);
        aborts.dedup();
        aborts
    }

    /// The batches as a pass would leave them. They are copied only if one has lost a record.
    pub fn into_batches(self) -> Result<Batches> {
        if self.range.batches().all(|batch| self.part_of(&batch).is_none()) {
            return Ok(Batches::Stored(self.range));
        }
        let mut out = Vec::with_capacity(self.range.bytes().len());
        let mut buffer = Vec::new();
        for batch in self.range.batches() {
            let Some(part) = self.part_of(&batch) else {
                out.extend_from_slice(batch.bytes());
                continue;
            };
            let mut keeps = Sieve(part);
            let retained = batch.retain(|record| keeps.has(record.offset), &mut buffer, &mut out);
            retained.map_err(|flaw| weir_log::Error::from(self.range.damage_in(&batch, flaw)))?;
        }
        Ok(Batches::Filtered(out))
    }

    /// The reader's records alone, in batches that are not compressed.
    pub fn extract(&self) -> Result<Vec<u8>> {
        let offsets = self.selection.as_ref().map_or([].as_slice(), |selection| &selection.offsets);
        let mut out = Vec::new();
        let mut buffer = Vec::new();
        for batch in self.range.batches().filter(|batch| !within(offsets, batch).is_empty()) {
            let extracted = batch.extract(within(offsets, &batch), &mut buffer, &mut out);
            extracted.map_err(|flaw| weir_log::Error::from(self.range.damage_in(&batch, flaw)))?;
        }
        Ok(out)
    }
}

fn within<'a>(offsets: &'a [Offset], batch: &Batch<'_>) -> &'a [Offset] {
    let rest = &offsets[offsets.partition_point(|&offset| offset < batch.base_offset())..];
    &rest[..rest.partition_point(|&offset| offset < batch.next_offset())]
}

/// Offsets in order, which are asked about in order.
pub struct Sieve<'a>(pub &'a [Offset]);

impl Sieve<'_> {
    #[inline]
    pub fn has(&mut self, offset: Offset) -> bool {
        while self.0.first().is_some_and(|&first| first < offset) {
            self.0 = &self.0[1..];
        }
        self.0.first() == Some(&offset)
    }
}

/// Up to `max` bytes of batches from `offset` on: in the current view if the partition is `indexed`, and else as stored.
pub fn read(
    partition: &Partition,
    indexed: Option<&Indexed>,
    offset: Offset,
    max: Size,
    isolation: Isolation,
) -> Result<Found> {
    match indexed {
        Some(indexed) => read_current(indexed, offset, max),
        None => read_stored(partition, offset, max, isolation),
    }
}

fn read_stored(partition: &Partition, offset: Offset, max: Size, isolation: Isolation) -> Result<Found> {
    // With no batches, a later watermark would have the reader wait beyond records that have just come.
    let skipped_to = partition.end_for(isolation);
    let batches = partition.read(offset..skipped_to, max)?.map(|range| Selected { range, selection: None });
    Ok(Found { batches, skipped_to, ..Found::default() })
}

/// A partition whose index is blocked is read as stored.
fn read_current(indexed: &Indexed, offset: Offset, max: Size) -> Result<Found> {
    let partition = &indexed.partition;
    let end = partition.stable_offset();
    if !(partition.start_offset()..end).contains(&offset) {
        // This fails if the offset is out of range.
        partition.read(offset..end, Size(0))?;
        return Ok(Found { skipped_to: end, ..Found::default() });
    }
    match indexed.reach(end) {
        Readiness::Ready => read_selected(indexed, Wanted::Served, offset, end, max),
        Readiness::Behind => Ok(Found { skipped_to: offset, is_held_back: true, ..Found::default() }),
        Readiness::Blocked(_) => read_stored(partition, offset, max, Isolation::ReadCommitted),
    }
}

/// How many of the `stored` records among `offsets` a fetch would serve, if the index can say so at once.
pub fn count_served(indexed: &Indexed, offsets: Range<Offset>, stored: u64) -> Option<u64> {
    let source = indexed.source();
    if stored > MAX_COUNTED || !indexed.index().is_current(&source) {
        return None;
    }
    let selection =
        indexed.index().select(&source, Wanted::Served, offsets.clone(), offsets.end, usize::MAX).ok()??;
    (selection.end == offsets.end).then_some(selection.offsets.len() as u64)
}

/// Batches from the first record at `offset` or later that is `wanted` by a reader for whom the log ends at `end`.
pub fn read_selected(indexed: &Indexed, wanted: Wanted, offset: Offset, end: Offset, max: Size) -> Result<Found> {
    let source = indexed.source();
    let select = |from: Offset, to: Offset, most: usize| -> Result<Selection> {
        let selection = indexed.index().select(&source, wanted, from..to, end, most);
        // The index has been dropped meanwhile.
        let nothing = Selection { end: from, is_held_back: true, ..Selection::default() };
        Ok(selection.map_err(|error| indexed.failed(error))?.unwrap_or(nothing))
    };
    let mut found = Found { skipped_to: offset, ..Found::default() };
    while found.skipped_to < end && found.batches.is_none() && !found.is_held_back {
        // What is left out before the first record is not even read.
        let first = select(found.skipped_to, end, 1)?;
        found.unjudged += first.unjudged.len();
        let Some(&at) = first.offsets.first() else {
            found.skipped_to = first.end;
            found.is_held_back = first.is_held_back;
            continue;
        };
        found.skipped_to = at;
        let Some(range) = indexed.partition.read(at..end, max)? else {
            // A pass has just removed it.
            found.skipped_to = at + 1;
            continue;
        };
        let selection = select(at, range.offsets().end, usize::MAX)?;
        let has_any = |range: &FileRange| selection.offsets.first().is_some_and(|&it| it < range.offsets().end);
        match range.up_to(selection.end).filter(has_any) {
            Some(range) => {
                found.unjudged += selection.unjudged.partition_point(|&offset| offset < range.offsets().end);
                found.batches = Some(Selected { range, selection: Some(selection) });
            }
            None if selection.is_held_back => found.is_held_back = true,
            None => found.skipped_to = at + 1,
        }
    }
    indexed.partition.check_serves()?;
    Ok(found)
}
