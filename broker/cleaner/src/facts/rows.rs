//! The rows of a `.facts` file. Each has the `index` of its record within the run.
//!
//! They are read in place, in the machine's byte order; on another, the seal does not match.

use bytemuck::{Pod, Zeroable};

use crate::Facts;

/// How many rows of each kind follow.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct SortedRunHeader {
    pub records: u32,
    pub keys: u32,
    pub subjects: u32,
    pub times: u32,
    pub timelines: u32,
    pub unjudged: u32,
    pub markers: u32,
    pub transactions: u32,
}

/// Every record has one: its offset less the segment's base.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct OffsetRow(pub u32);

/// A row that is sorted by hash, and then by index.
pub trait Hashed: Pod + Sync {
    fn hash(&self) -> u128;
    fn index(&self) -> u32;
}

/// A record that has a key or is a tombstone. One that is unjudged, or was given another key, is also listed under
/// the key that it was written with, where it does not compete.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct KeyRow {
    hash: u128,
    pub index: u32,
    /// `keep_versions`, under the flags.
    bits: u32,
    version: i64,
}

impl KeyRow {
    const TOMBSTONE: u32 = 1 << 31;
    const VERSIONED: u32 = 1 << 30;
    /// The run has a [`TimelineRow`] for the record.
    const ON_TIMELINE: u32 = 1 << 29;
    const UNJUDGED: u32 = 1 << 28;
    /// A tombstone whose hash stands for no key.
    const KEYLESS: u32 = 1 << 27;
    /// The record competes under another key.
    const REKEYED: u32 = 1 << 26;
    /// A null value under its own key, which every reader takes for a delete.
    const NULL: u32 = 1 << 25;
    /// As a value of `keep_versions`, this one stands for all that are larger.
    const KEEP_ALL: u32 = Self::NULL - 1;

    #[inline]
    pub fn new(hash: u128, index: u32, facts: &Facts<'_>) -> Self {
        let version = facts.ranked_version();
        let is_on_timeline = version.is_some() && (facts.timeline.is_some() || facts.cross_check.is_some());
        let bits = facts.keep_versions.min(Self::KEEP_ALL.into()) as u32
            | if facts.tombstone { Self::TOMBSTONE } else { 0 }
            | if version.is_some() { Self::VERSIONED } else { 0 }
            | if is_on_timeline { Self::ON_TIMELINE } else { 0 }
            | if facts.key.is_none() { Self::KEYLESS } else { 0 };
        Self { hash, index, bits, version: version.unwrap_or_default() }
    }

    pub fn unjudged(hash: u128, index: u32) -> Self {
        Self { hash, index, bits: Self::UNJUDGED, version: 0 }
    }

    pub fn rekeyed(hash: u128, index: u32) -> Self {
        Self { hash, index, bits: Self::REKEYED, version: 0 }
    }

    pub fn as_null(&self) -> Self {
        Self { bits: self.bits | Self::NULL, ..*self }
    }

    /// The same facts for another index.
    #[inline]
    pub fn at(&self, index: u32) -> Self {
        Self { index, ..*self }
    }

    #[inline]
    pub fn version(&self) -> Option<i64> {
        (self.bits & Self::VERSIONED != 0).then_some(self.version)
    }

    #[inline]
    pub fn is_tombstone(&self) -> bool {
        self.bits & Self::TOMBSTONE != 0
    }

    #[inline]
    pub fn is_on_timeline(&self) -> bool {
        self.bits & Self::ON_TIMELINE != 0
    }

    #[inline]
    pub fn is_unjudged(&self) -> bool {
        self.bits & Self::UNJUDGED != 0
    }

    #[inline]
    pub fn is_rekeyed(&self) -> bool {
        self.bits & Self::REKEYED != 0
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        self.bits & Self::NULL != 0
    }

    #[inline]
    pub fn competes(&self) -> bool {
        self.bits & (Self::UNJUDGED | Self::REKEYED) == 0
    }

    /// Whether the hash is that of a key which the policy gave the record.
    #[inline]
    pub fn has_key(&self) -> bool {
        self.competes() && self.bits & Self::KEYLESS == 0
    }

    #[inline]
    pub fn keep_versions(&self) -> u64 {
        match self.bits & Self::KEEP_ALL {
            Self::KEEP_ALL => u64::MAX,
            keep => keep.into(),
        }
    }
}

/// A record that has a subject.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct SubjectRow {
    pub hash: u128,
    pub index: u32,
    pub erases: u8,
}

/// A record that has `keep_until` or `expire_at`. The one that it lacks is never in effect.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct TimeRow {
    pub index: u32,
    pub keep_until: i64,
    pub expire_at: i64,
}

/// A record whose version has a `timeline` or a `cross_check`. These rows are in order of index.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C, packed)]
pub struct TimelineRow {
    pub index: u32,
    /// A hash of the timeline, and of whether there is a cross-check. It is never 0.
    pub timeline: u64,
    pub cross_check: i64,
}

/// A record that the policy could not judge. The error is not kept: it may quote the record.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct UnjudgedRow {
    pub index: u32,
    pub flags: u8,
}

impl UnjudgedRow {
    pub const TRAPPED: u8 = 1 << 0;
    /// Its key could not be decoded, so any later tombstone may be its own.
    pub const UNKNOWN_KEY: u8 = 1 << 1;

    pub fn is(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

/// A marker for a record that had a subject.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct MarkerRow {
    /// The subject's.
    pub hash: u128,
    pub index: u32,
    /// The offset of that record.
    pub stands_for: i64,
}

/// A record that never competes or is served: one of an aborted transaction, or a transaction's marker.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct TransactionRow {
    pub index: u32,
    pub is_aborted: u8,
}

impl Hashed for MarkerRow {
    #[inline]
    fn hash(&self) -> u128 {
        self.hash
    }

    #[inline]
    fn index(&self) -> u32 {
        self.index
    }
}

impl Hashed for KeyRow {
    #[inline]
    fn hash(&self) -> u128 {
        self.hash
    }

    #[inline]
    fn index(&self) -> u32 {
        self.index
    }
}

impl Hashed for SubjectRow {
    #[inline]
    fn hash(&self) -> u128 {
        self.hash
    }

    #[inline]
    fn index(&self) -> u32 {
        self.index
    }
}
