//! Reads records a page at a time, and waits for more.

use std::sync::Arc;

use weir_log::{Offset, Record, Size, Stamp, Timestamp};

use super::{Partition, Topic};
use crate::{Result, blocking};

/// How much of the log is verified at a time, so that a small page costs little.
const READ_SIZE: Size = Size::kib(128);

/// Where a read starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// At the log's start.
    Earliest,
    /// At its end.
    Latest,
    /// At the first record from this offset on.
    At(Offset),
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
}

impl Topic {
    /// Shows `visit` a page of a partition's records. This blocks on the disk.
    pub fn read(
        &self,
        partition: &Partition,
        from: Position,
        limits: ReadLimits,
        mut visit: impl FnMut(&Record<'_>),
    ) -> Result<Page> {
        loop {
            let start = match from {
                Position::Earliest => partition.start_offset(),
                Position::Latest => partition.high_watermark(),
                Position::At(offset) => offset,
            };
            let mut page = Page { records: 0, next_offset: start };
            let mut size = Size(0);
            let filled = fill(&mut page, partition, limits, |record| {
                size += record.size();
                visit(record);
            });
            self.counts.bytes_out.add(size.0);
            let result = match filled {
                // The records before a failure are good, and the next read will meet it again.
                Err(_) if page.records > 0 => Ok(page),
                // Retention got there first.
                Err(weir_log::Error::OutOfRange { .. }) if from == Position::Earliest => continue,
                result => result.map(|()| page).map_err(Into::into),
            };
            // A follower that is making up for missed decisions may have a record without its tombstone.
            return self.unless_deleted(self.unless_deposed(partition, partition.check_serves().and(result)));
        }
    }

    /// Waits until a partition has grown past `offset`. Returns false if the broker is stopping, or no longer leads it.
    pub async fn wait_beyond(&self, partition: &Partition, offset: Offset) -> Result<bool> {
        let (mut changes, is_served) = (partition.changes(), || partition.is_open() && partition.serves());
        while is_served() && partition.high_watermark() <= offset {
            let _ = changes.changed().await;
        }
        self.unless_deleted(Ok(is_served()))
    }

    /// Whether a record has `offset`.
    pub(crate) async fn has_record(self: &Arc<Self>, partition: &Arc<Partition>, offset: Offset) -> Result<bool> {
        let (topic, partition, mut found) = (self.clone(), partition.clone(), false);
        let one = ReadLimits { records: 1, size: Size(0) };
        blocking(move || {
            match topic.read(&partition, Position::At(offset), one, |record| found = record.offset == offset) {
                Err(crate::Error::Log(weir_log::Error::OutOfRange { .. })) => Ok(false),
                page => page.map(|_| found),
            }
        })
        .await
    }

    /// A partition's first record that is stamped `time` or later.
    pub async fn first_since(&self, partition: Arc<Partition>, time: Timestamp) -> Result<Option<Stamp>> {
        self.unless_deleted(blocking(move || Ok(partition.log.first_since(time)?)).await)
    }

    /// A partition's record with the largest timestamp.
    pub async fn newest(&self, partition: Arc<Partition>) -> Result<Option<Stamp>> {
        self.unless_deleted(blocking(move || Ok(partition.log.newest()?)).await)
    }
}

fn fill(
    page: &mut Page,
    partition: &Partition,
    limits: ReadLimits,
    mut visit: impl FnMut(&Record<'_>),
) -> weir_log::Result<()> {
    let (mut size, mut buffer) = (Size(0), Vec::new());
    while let Some(range) = partition.log.read(page.next_offset, limits.size.min(READ_SIZE))? {
        for batch in range.batches() {
            let damaged = |flaw| range.damage_in(&batch, flaw);
            for record in batch.records(&mut buffer).map_err(damaged)? {
                let record = record.map_err(damaged)?;
                if record.offset < page.next_offset {
                    continue;
                }
                size += record.size();
                if page.records > 0 && (page.records >= limits.records || size > limits.size) {
                    page.next_offset = record.offset;
                    return Ok(());
                }
                visit(&record);
                *page = Page { records: page.records + 1, next_offset: record.offset + 1 };
            }
            page.next_offset = batch.next_offset();
        }
    }
    Ok(())
}
