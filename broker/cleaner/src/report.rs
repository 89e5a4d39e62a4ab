//! What a pass removed, and which dead records it kept.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_log::{Offset, Segment, Size};

use crate::Placement;

/// How many removals of each reason a report shows.
const SAMPLES_PER_REASON: u64 = 5;

/// Why a record is dead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    /// Other records of its key outrank it.
    Superseded = 1,
    /// It is a tombstone that has had nothing to hide for `delete.retention.ms`, or the marker of a transaction that has
    /// no record left.
    Spent,
    /// Its `expire_at` has come.
    Expired,
    /// An eraser of its subject follows it.
    Erased,
    /// It is below the retention offset.
    Retention,
    /// Its transaction was aborted.
    Aborted,
}

impl Reason {
    #[inline]
    pub(crate) fn from_code(code: u8) -> Option<Self> {
        let reasons = [Self::Superseded, Self::Spent, Self::Expired, Self::Erased, Self::Retention, Self::Aborted];
        reasons.get(usize::from(code).wrapping_sub(1)).copied()
    }
}

/// One line of a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Removal {
    /// The record.
    pub offset: Offset,
    /// Why it goes.
    pub reason: Reason,
}

/// Records removed, by [`Reason`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "one count for each reason")]
pub struct Removed {
    pub superseded: u64,
    pub spent: u64,
    pub expired: u64,
    pub erased: u64,
    pub retention: u64,
    #[serde(default)]
    pub aborted: u64,
}

impl Removed {
    /// The sum over all reasons.
    pub fn total(&self) -> u64 {
        self.superseded + self.spent + self.expired + self.erased + self.retention + self.aborted
    }

    pub(crate) fn of(&mut self, reason: Reason) -> &mut u64 {
        match reason {
            Reason::Superseded => &mut self.superseded,
            Reason::Spent => &mut self.spent,
            Reason::Expired => &mut self.expired,
            Reason::Erased => &mut self.erased,
            Reason::Retention => &mut self.retention,
            Reason::Aborted => &mut self.aborted,
        }
    }
}

/// The figures of a pass. Writes that arrive during the pass are not in them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// Records at the start.
    pub records_before: u64,
    /// Records at the end.
    pub records_after: u64,
    /// The size of the `.log` files at the start.
    pub bytes_before: Size,
    /// The size of what is left.
    pub bytes_after: Size,
    /// What went, and why.
    pub removed: Removed,
    /// Dead records that stay for their `keep_until`, or an operator's hold.
    pub held: u64,
    /// Dead records that stay so that what they hide does not come back.
    pub pinned: u64,
    /// Records that the policy could not judge.
    pub unjudged: u64,
    /// How many keys the records had at the start, if keys compete.
    #[serde(default)]
    pub keys: Option<u64>,
    /// Some of its keys and subjects, if the pass was asked for them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement: Option<Placement>,
    /// The first few removals of each reason.
    pub samples: Vec<Removal>,
    /// Why some records could not be cleaned. These may quote a record, and so are never stored.
    #[serde(skip)]
    pub warnings: Vec<Warning>,
}

/// Why some records could not be cleaned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    /// It has no record's bytes, and so is fit for the broker's log, which no erasure reaches.
    pub summary: String,
    /// What the policy said of a record, which may quote it.
    pub policy_error: Option<String>,
}

impl From<String> for Warning {
    fn from(summary: String) -> Self {
        Self { summary, policy_error: None }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.policy_error {
            Some(error) => write!(f, "{}: {error}", self.summary),
            None => f.write_str(&self.summary),
        }
    }
}

impl Report {
    /// A report of no change to `segments`.
    pub(crate) fn over(segments: &[Segment]) -> Self {
        let records = segments.iter().map(|segment| segment.records).sum();
        let bytes = segments.iter().map(|segment| segment.size).sum();
        Self {
            records_before: records,
            records_after: records,
            bytes_before: bytes,
            bytes_after: bytes,
            ..Self::default()
        }
    }

    #[inline]
    pub(crate) fn count(&mut self, removal: Removal) {
        let count = self.removed.of(removal.reason);
        *count += 1;
        if *count <= SAMPLES_PER_REASON {
            self.samples.push(removal);
        }
        self.records_after = self.records_after.saturating_sub(1);
    }

    /// Counts whole segments that retention drops unread.
    pub(crate) fn count_unread(&mut self, dropped: &[Segment]) {
        let Self { records_before: records, bytes_before: bytes, .. } = Self::over(dropped);
        self.removed.retention += records;
        self.records_after -= records;
        self.resize(bytes, Size(0));
        // Only of a segment without gaps is it known which offsets it holds.
        let dense = dropped.iter().filter(|segment| segment.is_dense());
        let offsets = dense.flat_map(|segment| segment.base_offset.0..segment.next_offset.0).map(Offset);
        let samples = offsets.map(|offset| Removal { offset, reason: Reason::Retention });
        self.samples.extend(samples.take(SAMPLES_PER_REASON as usize));
    }

    pub(crate) fn resize(&mut self, old: Size, new: Size) {
        self.bytes_after = self.bytes_after + new - old;
    }

    /// Adds another partition's figures. Samples and warnings stay with their partition.
    pub fn add_figures(&mut self, other: &Self) {
        self.records_before += other.records_before;
        self.records_after += other.records_after;
        self.bytes_before += other.bytes_before;
        self.bytes_after += other.bytes_after;
        self.removed.superseded += other.removed.superseded;
        self.removed.spent += other.removed.spent;
        self.removed.expired += other.removed.expired;
        self.removed.erased += other.removed.erased;
        self.removed.retention += other.removed.retention;
        self.removed.aborted += other.removed.aborted;
        self.held += other.held;
        self.pinned += other.pinned;
        self.unjudged += other.unjudged;
        if let Some(keys) = other.keys {
            *self.keys.get_or_insert(0) += keys;
        }
    }
}
