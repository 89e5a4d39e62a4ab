//! Which of a log's transactions are open, and which were aborted.
//!
//! The batches alone decide that: a batch goes by the next marker of its producer. All that is here is worked out from
//! them, a segment at a time, so no rewrite, truncation or crash can leave it saying something else.

mod aborts;
mod salvage;
mod segment;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

pub use aborts::{Abort, Aborts};
pub use salvage::{LostMarker, Salvage};
pub use segment::{OpenTransaction, OpenTransactions, SegmentTransactions};

use crate::disk::Document;
use crate::segment::FileKind;
use crate::{Batch, Folder, Offset, Outcome, Segment};
use segment::{Doubt, End};

/// A log's transactions.
#[derive(Default)]
pub struct Transactions {
    /// By base offset, for the segments that have any.
    segments: BTreeMap<Offset, SegmentTransactions>,
    whole: Whole,
    /// From the first batch to the marker, for each transaction whose marker may not be committed yet.
    uncommitted: VecDeque<Range<Offset>>,
}

/// What the segments add up to.
#[derive(Default)]
struct Whole {
    open: OpenTransactions,
    aborts: Aborts,
    /// The markers without batches that no segment could tell for such by itself.
    idle_markers: BTreeSet<Offset>,
    doubtful_from: Option<Offset>,
}

impl Whole {
    fn add(&mut self, segment: &SegmentTransactions) {
        if let Some(Doubt { own }) = segment.doubt {
            self.doubtful_from = self.doubtful_from.or(self.open.earliest()).or(own);
        }
        for end in &segment.ends {
            if self.end(end).is_none() {
                self.idle_markers.insert(end.marker);
            }
        }
        segment.open.iter().for_each(|transaction| self.open.add(transaction));
    }

    /// Returns where the transaction began, if it has any batch.
    fn end(&mut self, &End { producer_id, outcome, marker, first, others_from }: &End) -> Option<Offset> {
        let first = self.open.end(producer_id).or(first)?;
        if outcome == Outcome::Abort {
            let stable = others_from.into_iter().chain(self.open.earliest()).fold(marker + 1, Ord::min);
            self.aborts.add(Abort { producer_id, first, marker, stable });
        }
        Some(first)
    }
}

/// The files that describe a segment's transactions.
pub struct TransactionFiles {
    base: Offset,
    /// Only a closed segment has this.
    summary: Option<Vec<u8>>,
    index: Vec<u8>,
}

impl TransactionFiles {
    /// Both can be worked out again, so neither is synced, and a failure loses nothing.
    pub fn write(&self, folder: &Folder) {
        let index = Some(&self.index).filter(|index| !index.is_empty());
        for (kind, bytes) in [(FileKind::TransactionIndex, index), (FileKind::Transactions, self.summary.as_ref())] {
            let name = kind.name(self.base);
            if let Err(error) = bytes.map_or_else(|| folder.remove(&name), |bytes| folder.write(&name, bytes).map(drop))
            {
                tracing::warn!("{error}");
            }
        }
    }
}

impl Transactions {
    /// Notes the next batch of the active segment, which starts at `base`.
    pub fn note(&mut self, base: Offset, batch: &Batch<'_>, high_watermark: Offset) {
        self.forget_committed(high_watermark);
        if batch.awaits_marker() {
            self.whole.open.add(OpenTransaction { producer: batch.producer(), first: batch.base_offset() });
        }
        let segment = self.segments.entry(base).or_default();
        let Some(end) = segment.add(batch) else { return };
        match self.whole.end(&end) {
            Some(first) => self.uncommitted.push_back(first..end.marker),
            None if segment.ends.last().is_some_and(|last| last.marker == end.marker) => {
                self.whole.idle_markers.insert(end.marker);
            }
            None => {}
        }
    }

    fn forget_committed(&mut self, high_watermark: Offset) {
        while self.uncommitted.front().is_some_and(|transaction| transaction.end < high_watermark) {
            self.uncommitted.pop_front();
        }
    }

    /// Notes that the active `segment` has been closed.
    pub fn close(&mut self, segment: &Segment) {
        if let Some(transactions) = self.segments.get_mut(&segment.base_offset) {
            transactions.close(segment);
        }
    }

    /// Whether it goes by the batches that a closed `segment` has now.
    pub fn knows(&self, segment: &Segment) -> bool {
        self.segments.get(&segment.base_offset).is_some_and(|known| known.digest == Some(segment.digest))
    }

    /// Takes up the segments that were `read`, and drops those for which `is_gone` holds.
    pub fn update(&mut self, read: BTreeMap<Offset, SegmentTransactions>, is_gone: impl Fn(&Offset) -> bool) {
        let has_dropped = self.segments.extract_if(.., |base, _| is_gone(base)).count() > 0;
        if has_dropped || !read.is_empty() {
            self.segments.extend(read);
            self.whole = Whole::default();
            self.segments.values().for_each(|segment| self.whole.add(segment));
        }
    }

    /// Those of `segment`, if it has transactions.
    pub fn files_of(&self, segment: &Segment) -> Option<TransactionFiles> {
        let transactions = self.segments.get(&segment.base_offset)?;
        Some(TransactionFiles {
            base: segment.base_offset,
            summary: transactions.digest.map(|_| transactions.encode()),
            index: self.whole.aborts.index_of(segment.offsets()),
        })
    }

    pub fn open(&self) -> &OpenTransactions {
        &self.whole.open
    }

    pub fn aborts(&self) -> Aborts {
        self.whole.aborts.clone()
    }

    /// The first offset at which a record's outcome may be unknown, going by all markers that have been appended.
    pub fn undecided_from(&self) -> Option<Offset> {
        self.whole.open.earliest().into_iter().chain(self.whole.doubtful_from).min()
    }

    /// The base offset of a segment whose damage may hide a marker.
    pub fn segment_in_doubt(&self) -> Option<Offset> {
        self.whole.doubtful_from?;
        self.segments.iter().find(|(_, segment)| segment.doubt.is_some()).map(|(&base, _)| base)
    }

    /// The first undecided offset going by the markers below `high_watermark`, and no higher than that.
    pub fn stable_offset(&mut self, high_watermark: Offset) -> Offset {
        self.forget_committed(high_watermark);
        let uncommitted = self.uncommitted.iter().map(|transaction| transaction.start);
        uncommitted.chain(self.undecided_from()).fold(high_watermark, Ord::min)
    }

    /// Some of the markers of `segment` that have no batch left, and whether only a scan can find the others.
    pub fn idle_markers_in(&self, segment: &Segment) -> (Vec<Offset>, bool) {
        let has_more = self.segments.get(&segment.base_offset).is_some_and(|it| it.idle_markers > 0);
        (self.whole.idle_markers.range(segment.offsets()).copied().collect(), has_more)
    }
}
