//! The rows of a `.facts` file. Each has the `index` of its record within the run.
//!
//! They are read in place, in the machine's byte order; on another, the seal does not match.

use bytemuck::{Pod, Zeroable};

use crate::Facts;

/// How many rows of each kind follow.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct RunHeader {
    pub records: u32,
    pub keys: u32,
    pub subjects: u32,
    pub times: u32,
    pub unjudged: u32,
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

/// A record that has a key or is a tombstone.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct KeyRow {
    hash: u128,
    pub index: u32,
    /// `keep_versions`, under two flags.
    bits: u32,
    version: i64,
}

impl KeyRow {
    const TOMBSTONE: u32 = 1 << 31;
    const VERSIONED: u32 = 1 << 30;
    /// As a value of `keep_versions`, this one stands for all that are larger.
    const KEEP_ALL: u32 = Self::VERSIONED - 1;

    #[inline]
    pub fn new(hash: u128, index: u32, facts: &Facts<'_>) -> Self {
        let version = facts.version.filter(|_| !facts.erases_subject);
        let bits = facts.keep_versions.min(Self::KEEP_ALL.into()) as u32
            | if facts.tombstone { Self::TOMBSTONE } else { 0 }
            | if version.is_some() { Self::VERSIONED } else { 0 };
        Self { hash, index, bits, version: version.unwrap_or_default() }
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

/// A record that the policy could not judge. The error is not kept: it may quote the record.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct UnjudgedRow {
    pub index: u32,
    pub trapped: u8,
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
