//! What an operator has ordered by subject, apart from any policy.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use weir_log::Offset;

use crate::Seed;

/// A subject, known only by its hash under the broker's seed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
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

/// Many subjects, in order of their hashes. They are stored as one text in base64.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct SubjectList(Arc<[SubjectHash]>);

impl SubjectList {
    /// Each subject, once.
    pub fn hashes(&self) -> &[SubjectHash] {
        &self.0
    }

    /// Whether it has `subject`.
    pub fn has(&self, subject: SubjectHash) -> bool {
        self.0.binary_search(&subject).is_ok()
    }
}

impl FromIterator<SubjectHash> for SubjectList {
    fn from_iter<I: IntoIterator<Item = SubjectHash>>(subjects: I) -> Self {
        Self(BTreeSet::from_iter(subjects).into_iter().collect())
    }
}

impl From<SubjectList> for String {
    fn from(list: SubjectList) -> Self {
        BASE64_STANDARD.encode(Vec::from_iter(list.0.iter().flat_map(|subject| subject.0)))
    }
}

impl TryFrom<String> for SubjectList {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = BASE64_STANDARD.decode(text).map_err(|_| "a list of subjects is not base64")?;
        let (hashes, []) = bytes.as_chunks() else { return Err("a list of subjects is cut short") };
        Ok(hashes.iter().copied().map(SubjectHash).collect())
    }
}

/// What one partition has of a subject.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SubjectRecords {
    /// How many records.
    pub count: u64,
    /// The first of them.
    pub offsets: Vec<Offset>,
    /// How many records the policy failed on, which might be the subject's.
    pub unjudged: u64,
    /// How many other records one of the subject's outranks.
    pub outranked: u64,
    /// The subjects of the first of those.
    pub outranked_subjects: BTreeSet<String>,
    /// Where the open transaction starts at which the search ended.
    pub open_transaction: Option<Offset>,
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

impl Tally {
    /// That of two subjects of one erasure together. Their unjudged records are the same ones.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self {
            removed: self.removed + other.removed,
            remaining: self.remaining + other.remaining,
            held: self.held + other.held,
            unjudged: self.unjudged.max(other.unjudged),
            markers: self.markers + other.markers,
            is_clear: self.is_clear && other.is_clear,
        }
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
