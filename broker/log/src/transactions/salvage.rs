//! Puts back the markers that damage has taken. Without its own, a transaction would go by its producer's next marker.

use std::ops::Range;

use super::{OpenTransaction, OpenTransactions, Transactions};
use crate::{Batch, Offset, Outcome};

/// Follows a damaged log's sound batches, in order.
#[derive(Default)]
pub struct Salvage {
    open: OpenTransactions,
}

/// A marker to write in the place of one that may have been lost.
#[derive(Clone, Copy)]
pub struct LostMarker {
    pub transaction: OpenTransaction,
    pub outcome: Outcome,
    /// A guess is a commit, which keeps the records.
    pub is_guess: bool,
}

/// What is known of a transaction that was open where batches were lost.
enum Ending {
    /// Its marker came after them, or has yet to come.
    Later,
    /// It was committed there or later, and a second marker does no harm.
    Committed,
    /// Its marker was among them.
    Lost(Outcome),
    Unknown,
}

impl Salvage {
    pub fn add(&mut self, batch: &Batch<'_>) {
        if batch.awaits_marker() {
            self.open.add(OpenTransaction { producer: batch.producer(), first: batch.base_offset() });
        } else if batch.transaction_marker().is_some() {
            self.open.end(batch.producer_id());
        }
    }

    /// The markers to write at the `lost` offsets, going by what was `known` before the damage.
    pub fn markers_for(&mut self, lost: &Range<Offset>, known: &Transactions) -> Vec<LostMarker> {
        let mut markers = Vec::new();
        for transaction in self.open.iter() {
            let marker = |outcome: Outcome, is_guess: bool| LostMarker { transaction, outcome, is_guess };
            // Those that are needed come first, since there may not be offsets for all.
            match known.ending_of(transaction, lost) {
                Ending::Later => {}
                Ending::Lost(outcome) => markers.insert(0, marker(outcome, false)),
                Ending::Committed => markers.push(marker(Outcome::Commit, false)),
                Ending::Unknown => markers.push(marker(Outcome::Commit, true)),
            }
        }
        markers.truncate((lost.end - lost.start) as usize);
        for marker in &markers {
            self.open.end(marker.transaction.producer.id);
        }
        markers
    }
}

impl Transactions {
    fn ending_of(&self, transaction: OpenTransaction, lost: &Range<Offset>) -> Ending {
        let id = transaction.producer.id;
        let Some((_, segment)) = self.segments.range(..=lost.start).next_back().filter(|(_, it)| it.doubt.is_none())
        else {
            return Ending::Unknown;
        };
        let is_its_end = |end: &&super::End| {
            end.producer_id == id && end.marker > transaction.first && end.first.is_none_or(|first| first <= lost.start)
        };
        let is_open_at_end = segment.open.of(id).is_some_and(|open| open.first <= lost.start);
        match segment.ends.iter().find(is_its_end) {
            Some(end) if lost.contains(&end.marker) => Ending::Lost(end.outcome),
            Some(_) => Ending::Later,
            None if is_open_at_end || !segment.ends.iter().any(|end| end.producer_id == id) => Ending::Later,
            None => Ending::Committed,
        }
    }
}
