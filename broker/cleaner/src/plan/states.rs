//! One byte per record: whether it is dead and why, and what keeps it.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use weir_log::disk::Scratch;
use weir_log::{Log, Result, Size};

use crate::Reason;
use crate::facts::{Purpose, SegmentFacts};

/// A [`Reason`] in the low bits, or none, under flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PackedState(u8);

impl PackedState {
    const REASON: u8 = 0b111;
    pub const HELD: Self = Self(1 << 3);
    pub const PINNED: Self = Self(1 << 4);
    /// A tombstone with nothing left to hide, whose clock therefore runs.
    pub const HIDES_NOTHING: Self = Self(1 << 5);
    /// Of a tombstone. Of a transaction's marker, it says that none of its records is left.
    pub const CLOCK_RAN_OUT: Self = Self(1 << 6);
    /// Removed by an earlier round.
    pub const GONE: Self = Self(1 << 7);

    #[inline]
    pub fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    #[inline]
    pub fn with(self, flag: Self) -> Self {
        Self(self.0 | flag.0)
    }

    #[inline]
    pub fn without(self, flag: Self) -> Self {
        Self(self.0 & !flag.0)
    }

    #[inline]
    pub fn dead(self, reason: Reason) -> Self {
        Self(self.0 & !Self::REASON | reason as u8)
    }

    #[inline]
    pub fn is_dead(self) -> bool {
        self.0 & Self::REASON != 0
    }

    #[inline]
    pub fn is_dead_on_disk(self) -> bool {
        self.is_dead() && !self.has(Self::GONE)
    }

    /// Why the record may go, if it may.
    #[inline]
    pub fn removal(self) -> Option<Reason> {
        if self.has(Self::HELD.with(Self::PINNED).with(Self::GONE)) {
            return None;
        }
        self.reason()
    }

    #[inline]
    pub fn reason(self) -> Option<Reason> {
        Reason::from_code(self.0 & Self::REASON)
    }

    #[inline]
    pub fn for_next_round(self) -> Self {
        Self(self.0 & Self::CLOCK_RAN_OUT.0)
    }
}

/// Room for the states of every record in `facts`: in memory if they fit, or else paged to the log's folder.
pub fn room_for_states(facts: &[SegmentFacts], memory: Size, log: &Log, purpose: Purpose) -> Result<Scratch> {
    let records: usize = facts.iter().flat_map(SegmentFacts::runs).map(|run| run.len()).sum();
    if records > memory.as_usize() / 4 {
        if purpose != Purpose::Cleaning {
            log.check_room(Size(records as u64))?;
        }
        return log.folder().scratch(records);
    }
    Ok(Box::new(vec![0; records]))
}

/// Every record's state. Threads share them, but in each step a record belongs to one thread.
#[derive(Clone, Copy)]
pub struct PackedStates<'a>(pub &'a [AtomicU8]);

impl PackedStates<'_> {
    #[inline]
    pub fn get(self, number: usize) -> PackedState {
        PackedState(self.0[number].load(Relaxed))
    }

    #[inline]
    pub fn set(self, number: usize, state: PackedState) {
        self.0[number].store(state.0, Relaxed);
    }

    #[inline]
    pub fn add(self, number: usize, flag: PackedState) {
        self.set(number, self.get(number).with(flag));
    }

    /// Marks a record dead, replacing any earlier reason.
    #[inline]
    pub fn kill(self, number: usize, reason: Reason) {
        self.set(number, self.get(number).dead(reason));
    }
}
