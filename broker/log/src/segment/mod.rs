//! Segments: a file of batches, its two indexes, and weir's summary of it.

pub mod index;
mod name;
mod scan;
mod tracker;

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use name::{FileKind, FileName, Stage};
pub use scan::{Cursor, Scan, SegmentBytes};
pub(crate) use tracker::{SegmentId, Summary, Tracker};

use crate::{Batch, Offset, Size, Timestamp};

/// Indexes hold positions and relative offsets as 32-bit signed integers.
pub const MAX_SPAN: i64 = i32::MAX as i64;

/// How far ahead of the broker's clock Kafka lets a record be stamped, by default.
const PLAUSIBLE_SKEW: Duration = Duration::from_secs(3600);

/// Whether `time` is too far ahead of `now` for both to be right.
pub fn is_ahead_of(time: Timestamp, now: Timestamp) -> bool {
    time > now + PLAUSIBLE_SKEW
}

/// What is known about a segment without reading it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    /// The offset that names its files. No record in it is earlier.
    pub base_offset: Offset,
    /// Where the next segment starts, or the log ends.
    pub next_offset: Offset,
    /// The length of its `.log` file.
    pub size: Size,
    /// How many records it holds.
    pub records: u64,
    /// How many of its batches cleaning left without records.
    pub empty_batches: u64,
    /// The largest timestamp written to it. Cleaning does not lower this.
    pub max_timestamp: Option<Timestamp>,
    /// When it took its first write, by the broker's clock.
    pub opened_at: Option<Timestamp>,
    /// When it stopped taking writes, by the broker's clock.
    pub closed_at: Option<Timestamp>,
    /// Stands for its contents.
    pub digest: Digest,
    /// Whether any of its batches is part of a transaction.
    #[serde(default, rename = "transactions", skip_serializing_if = "std::ops::Not::not")]
    pub has_transactions: bool,
}

impl Segment {
    pub(crate) fn empty(base_offset: Offset) -> Self {
        Self { base_offset, next_offset: base_offset, ..Self::default() }
    }

    /// The offsets that it covers.
    pub fn offsets(&self) -> Range<Offset> {
        self.base_offset..self.next_offset
    }

    /// Whether it has a record at each of its offsets.
    pub fn is_dense(&self) -> bool {
        self.records as i64 == self.next_offset - self.base_offset
    }

    /// How old its newest record is.
    ///
    /// Where timestamps are missing or far in the future it ages from its closing instead, so
    /// that one bad clock cannot stop retention.
    pub fn age(&self, now: Timestamp) -> Duration {
        let closed_at = self.closed_at.unwrap_or(now);
        let newest = self.max_timestamp.filter(|&newest| !is_ahead_of(newest, closed_at));
        now.since(newest.unwrap_or(closed_at))
    }
}

/// A running hash of batches' offsets and checksums, which ties cached facts to the bytes that
/// they describe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Digest(pub u64);

impl Digest {
    /// The digest once `batch` is appended.
    #[must_use]
    pub fn with(self, batch: &Batch<'_>) -> Self {
        self.with_number(batch.next_offset().0 as u64).with_number(batch.crc().into())
    }

    #[must_use]
    pub(crate) fn with_number(self, number: u64) -> Self {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        Self((self.0 ^ number).wrapping_mul(ODD).rotate_left(29))
    }
}
