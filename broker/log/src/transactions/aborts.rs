//! A log's aborted transactions, and Kafka's `.txnindex` of them.

use std::ops::Range;

use imbl::OrdMap;

use crate::{Batch, Offset};

const VERSION: [u8; 2] = [0; 2];

/// An aborted transaction that has records in a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abort {
    /// Whose it was.
    pub producer_id: i64,
    /// Where its first batch starts.
    pub first: Offset,
    /// The offset of its marker.
    pub marker: Offset,
    /// The last stable offset just after that marker.
    pub stable: Offset,
}

impl Abort {
    /// The length of an entry in a `.txnindex`.
    pub const LEN: usize = 34;

    fn encode(&self) -> impl Iterator<Item = u8> + use<> {
        let numbers = [self.producer_id, self.first.0, self.marker.0, self.stable.0];
        VERSION.into_iter().chain(numbers.into_iter().flat_map(i64::to_be_bytes))
    }

    /// Reads an entry, unless it is of another version.
    pub fn decode(entry: &[u8; Self::LEN]) -> Option<Self> {
        let (numbers, _) = entry.strip_prefix(&VERSION)?.as_chunks();
        let number = |index: usize| i64::from_be_bytes(numbers[index]);
        let offset = |index: usize| Offset(number(index));
        Some(Self { producer_id: number(0), first: offset(1), marker: offset(2), stable: offset(3) })
    }
}

/// The aborted transactions as of one moment. A copy costs nothing.
///
/// Cleaning forgets an abort with its last batch. So these are right for files that are opened later, and not earlier.
#[derive(Clone, Debug, Default)]
pub struct Aborts(OrdMap<(i64, Offset), Abort>);

impl Aborts {
    pub(super) fn add(&mut self, abort: Abort) {
        self.0.insert((abort.producer_id, abort.first), abort);
    }

    /// The transaction that `batch` has records of, if that was aborted.
    #[inline]
    pub fn of(&self, batch: &Batch<'_>) -> Option<Abort> {
        if !batch.awaits_marker() {
            return None;
        }
        let (_, &abort) = self.0.get_prev(&(batch.producer_id(), batch.base_offset()))?;
        (abort.producer_id == batch.producer_id() && batch.base_offset() < abort.marker).then_some(abort)
    }

    /// The `.txnindex` of a segment with these `offsets`.
    pub(super) fn index_of(&self, offsets: Range<Offset>) -> Vec<u8> {
        let mut within = Vec::from_iter(self.0.values().filter(|abort| offsets.contains(&abort.marker)));
        within.sort_by_key(|abort| abort.marker);
        within.into_iter().flat_map(Abort::encode).collect()
    }
}
