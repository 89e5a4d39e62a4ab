//! What a pass has done so far. Others can read it while the pass runs, and after it fails.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_log::{Offset, Size};

use crate::removals::Removals;
use crate::{Reason, Removed, Report, Tally};

/// One pass's account of itself.
#[derive(Debug, Default)]
pub struct Trace {
    done: AtomicU64,
    total: AtomicU64,
    pub(crate) report: Mutex<Option<Report>>,
    pub(crate) removals: Mutex<Removals>,
    pub(crate) tallies: Mutex<Vec<Tally>>,
    pub(crate) open_transaction: Mutex<Option<Offset>>,
}

/// Bytes of log that have been judged or rewritten. The total grows as the work becomes known.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    /// So far.
    pub done: Size,
    /// In all.
    pub total: Size,
}

impl Trace {
    /// How far the pass has got.
    pub fn progress(&self) -> Progress {
        let total = self.total.load(Relaxed);
        Progress { done: Size(self.done.load(Relaxed).min(total)), total: Size(total) }
    }

    /// One for each of the job's erasures, in order, if the pass got as far as a plan.
    pub fn tallies(&self) -> Vec<Tally> {
        self.tallies.lock().clone()
    }

    /// Where the open transaction starts that kept an erasure from some of its records, if one did.
    pub fn open_transaction(&self) -> Option<Offset> {
        *self.open_transaction.lock()
    }

    /// Whether the pass removed any record, or in a dry run would have.
    pub fn has_removed(&self) -> bool {
        self.totals().total() > 0
    }

    /// How many records that is, by reason.
    pub fn totals(&self) -> Removed {
        self.report.lock().as_ref().map(|report| report.removed).unwrap_or_default()
    }

    pub(crate) fn expect(&self, work: Size) {
        self.total.fetch_add(work.0, Relaxed);
    }

    pub(crate) fn advance(&self, work: Size) {
        self.done.fetch_add(work.0, Relaxed);
    }

    pub(crate) fn removed(&self, offsets: Range<Offset>, reason: Reason) {
        self.removals.lock().push(offsets, reason);
    }
}
