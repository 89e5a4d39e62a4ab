//! What one segment says of transactions, whatever came before it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::disk::Document;
use crate::segment::{Digest, FileKind, SegmentBytes};
use crate::{Batch, Folder, Offset, Outcome, ProducerIdAndEpoch, Result, Segment};

/// A transaction that has records in a log, and no marker yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenTransaction {
    /// Whose it is.
    pub producer: ProducerIdAndEpoch,
    /// Where its first batch starts.
    pub first: Offset,
}

/// The open transactions, by producer and by age.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(into = "Vec<OpenTransaction>", from = "Vec<OpenTransaction>")]
pub struct OpenTransactions {
    by_producer: BTreeMap<i64, OpenTransaction>,
    firsts: BTreeSet<Offset>,
}

impl OpenTransactions {
    /// Notes a batch of a transaction, which opens one unless its producer has one.
    pub fn add(&mut self, batch: OpenTransaction) {
        self.firsts.insert(self.by_producer.entry(batch.producer.id).or_insert(batch).first);
    }

    /// Ends a producer's transaction, and says where that began.
    pub fn end(&mut self, producer_id: i64) -> Option<Offset> {
        let first = self.by_producer.remove(&producer_id)?.first;
        self.firsts.take(&first)
    }

    pub fn of(&self, producer_id: i64) -> Option<OpenTransaction> {
        self.by_producer.get(&producer_id).copied()
    }

    pub fn earliest(&self) -> Option<Offset> {
        self.firsts.first().copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = OpenTransaction> {
        self.by_producer.values().copied()
    }
}

impl From<OpenTransactions> for Vec<OpenTransaction> {
    fn from(open: OpenTransactions) -> Self {
        open.iter().collect()
    }
}

impl From<Vec<OpenTransaction>> for OpenTransactions {
    fn from(list: Vec<OpenTransaction>) -> Self {
        let mut open = Self::default();
        list.into_iter().for_each(|transaction| open.add(transaction));
        open
    }
}

/// A marker, as far as its own segment can tell.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct End {
    pub producer_id: i64,
    pub outcome: Outcome,
    pub marker: Offset,
    /// Where its transaction's first batch in the segment starts.
    pub first: Option<Offset>,
    /// The same for the earliest of the others that were open.
    pub others_from: Option<Offset>,
}

/// Damage in a segment, which may have hidden the marker of any transaction that was open there.
#[derive(Clone, Copy, Debug, Default)]
pub struct Doubt {
    /// Where the earliest of those starts within the segment.
    pub own: Option<Offset>,
}

/// A segment's `.transactions` file. It is not synced, and is made again from the batches if it does not match them.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SegmentTransactions {
    /// That of the segment, once it is closed and has been read whole.
    pub digest: Option<Digest>,
    /// Each producer's first marker, which may end a transaction from an earlier segment, and the later aborts.
    pub ends: Vec<End>,
    /// How many later markers have no batch left.
    pub idle_markers: u64,
    pub open: OpenTransactions,
    #[serde(skip)]
    pub doubt: Option<Doubt>,
    #[serde(skip)]
    producers_with_ends: BTreeSet<i64>,
}

impl Document for SegmentTransactions {
    const VERSION: u32 = 1;
}

impl SegmentTransactions {
    /// Those that are stored for a closed `segment`, if they are of its very batches.
    pub fn stored(folder: &Folder, segment: &Segment) -> Result<Option<Self>> {
        let stored = Self::load_if_intact(folder, &FileKind::Transactions.name(segment.base_offset))?;
        Ok(stored.filter(|stored| stored.digest == Some(segment.digest)))
    }

    /// Reads them from a segment's batches.
    pub fn scan(file: &SegmentBytes) -> Self {
        let mut found = Self::default();
        for batch in file.scan() {
            match batch {
                Ok(batch) => drop(found.add(&batch)),
                Err(_) => {
                    let doubt = found.doubt.get_or_insert_default();
                    doubt.own = doubt.own.or(found.open.earliest());
                }
            }
        }
        found
    }

    /// Notes the segment's next batch, and returns its marker.
    pub fn add(&mut self, batch: &Batch<'_>) -> Option<End> {
        if batch.awaits_marker() {
            self.open.add(OpenTransaction { producer: batch.producer(), first: batch.base_offset() });
        }
        let outcome = batch.transaction_marker()?.outcome;
        let producer_id = batch.producer_id();
        let first = self.open.end(producer_id);
        let end = End { producer_id, outcome, marker: batch.base_offset(), first, others_from: self.open.earliest() };
        if self.producers_with_ends.insert(producer_id) || first.is_some() && outcome == Outcome::Abort {
            self.ends.push(end);
        } else if first.is_none() {
            self.idle_markers += 1;
        }
        Some(end)
    }

    /// Notes that `segment` has no more batches.
    pub fn close(&mut self, segment: &Segment) {
        self.digest = self.doubt.is_none().then_some(segment.digest);
        self.producers_with_ends.clear();
    }
}
