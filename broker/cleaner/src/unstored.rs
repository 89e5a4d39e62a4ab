//! Facts that were found for readers, until a pass has put them in the `.facts` files. So no record is judged twice.

use std::collections::VecDeque;
use std::ops::Range;

use parking_lot::{Mutex, MutexGuard};
use weir_log::segment::MAX_SPAN;
use weir_log::{Offset, Result};

use crate::Fingerprint;
use crate::room::{Block, Room};

/// Each stretch has twice the room of the last, between these.
const FIRST_LEN: usize = 1 << 10;
const MAX_LEN: usize = 4 << 20;

/// One partition's facts that are in no `.facts` file yet.
#[derive(Default)]
pub struct Unstored {
    state: Mutex<State>,
    files: Mutex<()>,
}

#[derive(Default)]
struct State {
    policy: Fingerprint,
    /// In order. Each has the facts of just those records that the log has among its offsets.
    stretches: VecDeque<Stretch>,
    stored_below: Offset,
}

struct Stretch {
    offsets: Range<Offset>,
    base: Offset,
    block: Block,
    len: usize,
}

/// A copy of some facts.
pub(crate) struct Recalled {
    /// Sorted runs, as in a file.
    pub runs: Vec<u8>,
    /// Their offsets count from this.
    pub base: Offset,
    /// They have every record up to here.
    pub end: Offset,
}

impl Unstored {
    /// The base that runs should have to be added, if they are of the batches that cover `offsets`.
    pub(crate) fn base_for(&self, offsets: Range<Offset>) -> Offset {
        let state = self.state.lock();
        let last = state.stretches.back().map(|last| last.base);
        last.filter(|&base| base <= offsets.start && offsets.end - base <= MAX_SPAN).unwrap_or(offsets.start)
    }

    /// Keeps the `runs` that have the facts of all records among `offsets`.
    pub(crate) fn add(
        &self,
        policy: Fingerprint,
        offsets: Range<Offset>,
        base: Offset,
        runs: &[u8],
        room: &Room,
    ) -> Result<()> {
        let mut state = self.state.lock();
        if state.policy != policy {
            state.policy = policy;
            state.stretches.clear();
        }
        let last = state.stretches.back();
        if last.is_some_and(|last| offsets.start < last.offsets.end) {
            return Ok(());
        }
        let is_continued = |last: &Stretch| {
            last.offsets.end == offsets.start && last.base == base && last.len + runs.len() <= last.block.len()
        };
        if !last.is_some_and(is_continued) {
            let len = last.map_or(FIRST_LEN, |last| (2 * last.len).clamp(FIRST_LEN, MAX_LEN)).max(runs.len());
            let block = room.for_appending().block(len)?;
            state.stretches.push_back(Stretch { offsets: offsets.clone(), base, block, len: 0 });
        }
        let last = state.stretches.back_mut().expect("there is one to add to");
        last.block[last.len..][..runs.len()].copy_from_slice(runs);
        last.len += runs.len();
        last.offsets.end = offsets.end;
        Ok(())
    }

    /// Facts of the records from `offset` on, and perhaps of earlier ones, if `policy` has judged those.
    pub(crate) fn recall(&self, policy: Fingerprint, offset: Offset) -> Option<Recalled> {
        let state = self.state.lock();
        let at = state.stretches.partition_point(|stretch| stretch.offsets.end <= offset);
        let stretch = state.stretches.get(at).filter(|it| it.offsets.start <= offset && state.policy == policy)?;
        Some(Recalled { runs: stretch.block[..stretch.len].to_vec(), base: stretch.base, end: stretch.offsets.end })
    }

    /// Where the facts start, if there are some to let go of once all below `end` are stored.
    pub(crate) fn start_if_any_below(&self, end: Offset) -> Option<Offset> {
        let state = self.state.lock();
        state.stretches.front().filter(|first| first.offsets.end <= end).map(|first| first.offsets.start)
    }

    /// Notes that the `.facts` files now reach `end`.
    pub(crate) fn note_stored(&self, end: Offset) {
        let mut state = self.state.lock();
        state.stretches.retain(|stretch| stretch.offsets.end > end);
        state.stored_below = end;
    }

    /// How far that was.
    pub(crate) fn stored_below(&self) -> Offset {
        self.state.lock().stored_below
    }

    /// Drops the facts that may be of records which have been removed, all of them below `end`.
    pub(crate) fn note_removed(&self, end: Offset) {
        self.state.lock().stretches.retain(|stretch| stretch.offsets.start >= end);
    }

    pub(crate) fn clear(&self) {
        self.state.lock().stretches.clear();
    }

    /// A pass changes a `.facts` file in place only under this lock, and others map one only under it.
    pub(crate) fn lock_files(&self) -> MutexGuard<'_, ()> {
        self.files.lock()
    }
}
