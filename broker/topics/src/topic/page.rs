//! Reads records a page at a time.

use weir_base::Result;
use weir_log::{Offset, Record, Size};
use weir_partition::Partition;

use super::view::{Found, Sieve};

/// How much of the log is verified at a time, so that a small page costs little.
const READ_SIZE: Size = Size::kib(128);

/// Where a read starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// At the log's start.
    Earliest,
    /// At its last stable offset.
    Latest,
    /// At the first record from this offset on.
    At(Offset),
}

impl Position {
    pub(crate) fn offset_in(self, partition: &Partition) -> Offset {
        match self {
            Self::Earliest => partition.start_offset(),
            Self::Latest => partition.stable_offset(),
            Self::At(offset) => offset,
        }
    }
}

/// How much a page may hold. It holds one record at least, if there is one.
#[derive(Clone, Copy, Debug)]
pub struct ReadLimits {
    /// The most records.
    pub records: usize,
    /// The most bytes of records, before compression.
    pub size: Size,
}

/// Where a read ended.
#[derive(Clone, Copy, Debug)]
pub struct Page {
    /// How many records it held.
    pub records: usize,
    /// Where the next page starts, past any gap.
    pub next_offset: Offset,
    /// It ends where the policy's answer is not known yet.
    pub is_held_back: bool,
}

/// Shows `visit` a page of those of a partition's records that `read` finds, but for markers and aborted ones.
pub fn read(
    partition: &Partition,
    read: impl Fn(Offset, Size) -> Result<Found>,
    from: Position,
    limits: ReadLimits,
    mut visit: impl FnMut(&Record<'_>),
) -> Result<Page> {
    loop {
        let mut page = Page { records: 0, next_offset: from.offset_in(partition), is_held_back: false };
        let Err(error) = fill(&mut page, &read, limits, &mut visit) else { return Ok(page) };
        if page.records > 0 {
            // The records before a failure are good, and the next read will meet it again.
            return Ok(page);
        }
        let has_start_moved =
            from == Position::Earliest && matches!(error.log(), Some(weir_log::Error::OutOfRange { .. }));
        if !has_start_moved {
            return Err(error);
        }
    }
}

fn fill(
    page: &mut Page,
    read: impl Fn(Offset, Size) -> Result<Found>,
    limits: ReadLimits,
    mut visit: impl FnMut(&Record<'_>),
) -> Result<()> {
    let mut size = Size(0);
    let mut buffer = Vec::new();
    loop {
        let found = read(page.next_offset, limits.size.min(READ_SIZE))?;
        let Some(selected) = found.batches else {
            page.next_offset = page.next_offset.max(found.skipped_to);
            page.is_held_back = found.is_held_back;
            return Ok(());
        };
        let range = &selected.range;
        for batch in range.batches() {
            if !range.is_visible(&batch) {
                page.next_offset = batch.next_offset();
                continue;
            }
            let mut part = selected.part_of(&batch).map(Sieve);
            let damaged = |flaw| weir_log::Error::from(range.damage_in(&batch, flaw));
            for record in batch.records(&mut buffer).map_err(damaged)? {
                let record = record.map_err(damaged)?;
                if record.offset < page.next_offset || part.as_mut().is_some_and(|part| !part.has(record.offset)) {
                    continue;
                }
                size += record.size();
                if page.records > 0 && (page.records >= limits.records || size > limits.size) {
                    page.next_offset = record.offset;
                    return Ok(());
                }
                visit(&record);
                page.records += 1;
                page.next_offset = record.offset + 1;
            }
            page.next_offset = batch.next_offset();
        }
    }
}
