//! What an operator has ordered by subject, apart from any policy.

use serde::{Deserialize, Serialize};
use weir_log::Offset;

use crate::Seed;

/// A subject, known only by its hash under the broker's seed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SubjectHash([u8; 16]);

impl SubjectHash {
    /// The hash of `subject`.
    pub fn of(subject: &[u8], seed: Seed) -> Self {
        Self(seed.hash(subject).to_le_bytes())
    }

    pub(crate) fn as_number(self) -> u128 {
        u128::from_le_bytes(self.0)
    }
}

/// The orders that bind one partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Orders {
    /// Subjects whose records all stay.
    pub holds: Vec<SubjectHash>,
    /// The erasures that are not complete.
    pub erasures: Vec<Erasure>,
}

/// Kills a subject's records below an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Erasure {
    /// Whose records.
    pub subject: SubjectHash,
    /// Where the log ended when it was ordered.
    pub before: Offset,
}

/// How an erasure stands after a pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// Its records that the pass removed.
    pub removed: u64,
    /// Those that are still in the log.
    pub remaining: u64,
    /// Those of them that are held.
    pub held: u64,
    /// Unjudged records that might be the subject's.
    pub unjudged: u64,
    /// No file of the partition has any of them, `.deleted` files included.
    pub is_clear: bool,
}
