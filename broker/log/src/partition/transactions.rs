//! What a log answers about its transactions, and how it keeps that in step with its segments.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;

use super::Log;
use crate::segment::{FileKind, SegmentBytes, Tracker};
use crate::transactions::{SegmentTransactions, Transactions};
use crate::{Aborts, Batch, Folder, Offset, OpenTransaction, ProducerState, Result, Segment};

/// The part of a log in which every transaction has its marker.
#[derive(Clone, Debug)]
pub struct Decided {
    /// Its segments. The last is the active one, or else the part of one that comes before an open transaction.
    pub segments: Vec<Segment>,
    /// Where the whole log ended. The markers are below this, and may not be committed yet.
    pub log_end: Offset,
}

impl Log {
    /// The last stable offset: all records below it are committed, and so are the markers of their transactions.
    pub fn stable_offset(&self) -> Offset {
        let start = self.start_offset();
        let high_watermark = self.high_watermark();
        self.transactions.lock().stable_offset(high_watermark).max(start.min(high_watermark))
    }

    /// What that will be once all that has been appended is committed.
    pub fn decided_offset(&self) -> Offset {
        let end = self.end_offset();
        self.transactions.lock().undecided_from().map_or(end, |first| first.min(end))
    }

    /// Fails while damage may hide a marker. The last stable offset has then gone back, and what lies below it may have
    /// been cleaned by what lies beyond. This may wait for the disk.
    pub fn check_outcomes_are_known(&self) -> Result<()> {
        let Some(base) = self.transactions.lock().segment_in_doubt() else { return Ok(()) };
        self.segments().iter().filter(|it| it.base_offset == base).try_for_each(|segment| self.verify(segment))
    }

    /// The aborted transactions.
    pub fn aborts(&self) -> Aborts {
        self.transactions.lock().aborts()
    }

    /// The transactions that have no marker yet.
    pub fn open_transactions(&self) -> Vec<OpenTransaction> {
        self.transactions.lock().open().iter().collect()
    }

    /// One producer's.
    pub fn open_transaction_of(&self, producer_id: i64) -> Option<OpenTransaction> {
        self.transactions.lock().open().of(producer_id)
    }

    /// What it remembers of each producer. This may wait for the disk.
    pub fn producer_states(&self) -> Vec<ProducerState> {
        let open = self.transactions.lock().open().clone();
        self.producers.lock().states(&open).collect()
    }

    /// The segments up to the first open transaction. For the thread that may rewrite.
    pub fn decided(&self) -> Result<Decided> {
        self.refresh_transactions()?;
        let active = self.active.lock();
        let mut segments = Vec::from_iter(self.closed.read().iter().copied().chain([active.tracker.segment]));
        let log_end = active.tracker.segment.next_offset;
        let undecided_from = self.transactions.lock().undecided_from();
        drop(active);
        if let Some(end) = undecided_from {
            segments.truncate(segments.partition_point(|segment| segment.base_offset <= end));
            let last = segments.last_mut().expect("a transaction begins in one of the segments");
            *last = self.part_of(last, end)?;
        }
        Ok(Decided { segments, log_end })
    }

    /// `segment` as it was when the log ended at `end`.
    fn part_of(&self, segment: &Segment, end: Offset) -> Result<Segment> {
        // Whoever reads the part will take the whole for verified.
        self.verify_once(segment)?;
        let file = self.map(segment)?;
        let mut tracker = Tracker::new(segment.base_offset);
        let interval = self.config().segment_size;
        for batch in Batch::frames(file.bytes()).take_while(|batch| batch.next_offset() <= end) {
            tracker.add(&batch, interval);
        }
        Ok(Segment { next_offset: end, opened_at: segment.opened_at, ..tracker.segment })
    }

    /// Whether `segment` has a marker of which no batch is left.
    pub fn has_idle_markers(&self, segment: &Segment) -> bool {
        let (known, has_more) = self.transactions.lock().idle_markers_in(segment);
        has_more || !known.is_empty()
    }

    /// Shows `visit` the offset of each. For the thread that may rewrite.
    pub fn visit_idle_markers(&self, segment: &Segment, mut visit: impl FnMut(Offset)) -> Result<()> {
        let (known, has_more) = self.transactions.lock().idle_markers_in(segment);
        known.into_iter().for_each(&mut visit);
        if !has_more {
            return Ok(());
        }
        let mut seen = SegmentTransactions::default();
        for batch in self.map(segment)?.scan() {
            let batch = batch.map_err(|damage| self.found(damage))?;
            let idle_before = seen.idle_markers;
            seen.add(&batch);
            if seen.idle_markers > idle_before {
                visit(batch.base_offset());
            }
        }
        Ok(())
    }

    /// Reads the transactions of the closed segments that have changed. For the thread that may rewrite.
    pub(super) fn refresh_transactions(&self) -> Result<()> {
        let segments = self.segments();
        let (active, closed) = segments.split_last().expect("a log has an active segment");
        let damaged = self.damage.lock().damaged_segments();
        refresh(&self.transactions, &self.folder, closed, active.base_offset, &damaged)
    }

    /// What was known before a rewrite stays true, so the rewrite does not fail with this.
    pub(super) fn refresh_transactions_or_warn(&self) {
        if let Err(error) = self.refresh_transactions() {
            tracing::warn!("{error}");
        }
    }

    pub(super) fn remove_transaction_files(&self, segment: &Segment) -> Result<()> {
        let mut kinds = FileKind::OF_TRANSACTIONS.into_iter().filter(|_| segment.has_transactions);
        kinds.try_for_each(|kind| self.folder.remove(&kind.name(segment.base_offset)))
    }

    pub(super) fn write_transaction_files(&self, segment: &Segment) {
        write_files(&self.transactions, &self.folder, segment);
    }
}

/// The transactions of a log that is being opened. `damaged` has the base offsets of such segments.
pub fn recover(
    folder: &Folder,
    closed: &[Segment],
    active: &Segment,
    damaged: &BTreeSet<Offset>,
) -> Result<Mutex<Transactions>> {
    let transactions = Mutex::<Transactions>::default();
    refresh(&transactions, folder, closed, active.base_offset, damaged)?;
    // Its damage may hide the marker of a transaction that began earlier.
    let may_hide_a_marker = damaged.contains(&active.base_offset) && closed.iter().any(|it| it.has_transactions);
    if active.has_transactions || may_hide_a_marker {
        let found = SegmentTransactions::scan(&SegmentBytes::open(folder, active)?);
        folder.check_reads()?;
        transactions.lock().update([(active.base_offset, found)].into(), |_| false);
    }
    Ok(transactions)
}

/// `closed` are all the segments below `end`.
fn refresh(
    transactions: &Mutex<Transactions>,
    folder: &Folder,
    closed: &[Segment],
    end: Offset,
    damaged: &BTreeSet<Offset>,
) -> Result<()> {
    // A segment that was closed with its damage does not know what that hides.
    let may_be_affected = |segment: &Segment| damaged.contains(&segment.base_offset);
    let has_any = closed.iter().any(|segment| segment.has_transactions);
    let wanted = Vec::from_iter(closed.iter().filter(|it| it.has_transactions || has_any && may_be_affected(it)));
    let mut read = BTreeMap::new();
    let mut scanned = Vec::new();
    for &segment in wanted.iter().filter(|segment| !transactions.lock().knows(segment)) {
        let found = match SegmentTransactions::stored(folder, segment)? {
            Some(stored) => stored,
            None => {
                scanned.push(segment);
                let mut found = SegmentTransactions::scan(&SegmentBytes::open(folder, segment)?);
                found.close(segment);
                found
            }
        };
        read.insert(segment.base_offset, found);
    }
    folder.check_reads()?;
    let is_gone = |base: &Offset| *base < end && wanted.binary_search_by_key(base, |it| it.base_offset).is_err();
    transactions.lock().update(read, is_gone);
    scanned.into_iter().for_each(|segment| write_files(transactions, folder, segment));
    Ok(())
}

fn write_files(transactions: &Mutex<Transactions>, folder: &Folder, segment: &Segment) {
    let files = transactions.lock().files_of(segment);
    if let Some(files) = files {
        files.write(folder);
    }
}
