//! What an operator has ordered by subject, apart from any policy.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_log::Offset;

use crate::Seed;

/// A subject, known only by its hash under the broker's seed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SubjectHash(pub(crate) [u8; 16]);

impl SubjectHash {
    /// The hash of `subject`.
    pub fn of(subject: &[u8], seed: Seed) -> Self {
        Self::from_number(seed.hash(subject))
    }

    pub(crate) fn from_number(hash: u128) -> Self {
        Self(hash.to_le_bytes())
    }

    pub(crate) fn as_number(self) -> u128 {
        u128::from_le_bytes(self.0)
    }
}

/// The orders that bind one partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Orders {
    /// Subjects whose records all stay.
    pub holds: Arc<BTreeSet<SubjectHash>>,
    /// The erasures that are not complete.
    pub erasures: Vec<Erasure>,
}

/// Kills a subject's records below an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Erasure {
    /// Whose records.
    pub subject: SubjectHash,
    /// Where the log ended when it was ordered.
    pub before: Offset,
}

/// How an erasure stands after a pass. One is stored for each partition, so what is zero is left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// The subject's records that the pass removed.
    #[serde(skip_serializing_if = "is_default")]
    pub removed: u64,
    /// The subject's records that are still in the log.
    #[serde(skip_serializing_if = "is_default")]
    pub remaining: u64,
    /// The remaining records that are held.
    #[serde(skip_serializing_if = "is_default")]
    pub held: u64,
    /// Unjudged records that might be the subject's.
    #[serde(skip_serializing_if = "is_default")]
    pub unjudged: u64,
    /// Markers that still hold the keys of the subject's records.
    #[serde(skip_serializing_if = "is_default")]
    pub markers: u64,
    /// No file of the partition has any of the subject's records, `.deleted` files included.
    #[serde(skip_serializing_if = "is_default")]
    pub is_clear: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
