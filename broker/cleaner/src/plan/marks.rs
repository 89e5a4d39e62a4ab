//! One byte per record: whether it is dead and why, and what keeps it.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use weir_log::disk::Scratch;
use weir_log::{Folder, Result, Size};

use crate::Reason;
use crate::facts::SegmentFacts;

/// A [`Reason`] in the low bits, or none, under flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mark(u8);

impl Mark {
    const REASON: u8 = 0b111;
    pub const HELD: Self = Self(1 << 3);
    pub const PINNED: Self = Self(1 << 4);
    /// A tombstone with nothing left to hide, whose clock therefore runs.
    pub const HIDES_NOTHING: Self = Self(1 << 5);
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

/// Room for the marks of every record in `facts`: in memory if they fit, or else paged to `folder`.
pub fn room_for_marks(facts: &[SegmentFacts], memory: Size, folder: &Folder) -> Result<Scratch> {
    let records: usize = facts.iter().flat_map(SegmentFacts::runs).map(|run| run.len()).sum();
    if records > memory.as_usize() / 4 {
        return folder.scratch(records);
    }
    Ok(Box::new((0..records).map(|_| AtomicU8::new(0)).collect::<Vec<_>>()))
}

/// Every record's mark. Threads share them, but in each step a record belongs to one thread.
#[derive(Clone, Copy)]
pub struct Marks<'a>(pub &'a [AtomicU8]);

impl Marks<'_> {
    #[inline]
    pub fn get(self, number: usize) -> Mark {
        Mark(self.0[number].load(Relaxed))
    }

    #[inline]
    pub fn set(self, number: usize, mark: Mark) {
        self.0[number].store(mark.0, Relaxed);
    }

    #[inline]
    pub fn add(self, number: usize, flag: Mark) {
        self.set(number, self.get(number).with(flag));
    }

    /// Marks a record dead, replacing any earlier reason.
    #[inline]
    pub fn kill(self, number: usize, reason: Reason) {
        self.set(number, self.get(number).dead(reason));
    }
}
