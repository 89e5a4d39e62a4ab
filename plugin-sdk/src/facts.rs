//! What a policy says about a record.

use std::borrow::Cow;

use crate::Timestamp;

/// What a record competes under.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Key<'a> {
    /// The record's own key.
    #[default]
    Own,
    /// Nothing: it neither supersedes nor is superseded.
    None,
    /// These bytes.
    Derived(Cow<'a, [u8]>),
}

/// A record's facts. Start from [`Facts::new`], which gives Kafka's compaction.
///
/// ```
/// # use weir_sdk::{Facts, Timestamp};
/// let facts = Facts::new().key("order-1".as_bytes()).version(3).expire_at(Timestamp(1_800_000_000_000));
/// assert_eq!(facts.keep_versions, 1);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Facts<'a> {
    /// Records of one partition with equal keys compete.
    pub key: Key<'a>,
    /// The higher wins, and on a tie the later. A record without a version outranks all before
    /// it, and is outranked by all after it.
    pub version: Option<i64>,
    /// What counted the version, such as a database server. Where that changes between records of
    /// a key, the later one wins.
    pub timeline: Option<Cow<'a, [u8]>>,
    /// A second number that grows with the version, such as a commit's time. Where the two
    /// disagree, as when a counter starts over, the later record wins. `keep_versions` must be 1.
    pub cross_check: Option<i64>,
    /// Whether it deletes its key. `None` means that it does if its value is null.
    pub tombstone: Option<bool>,
    /// It stays while among this many top records of its key. Below 1 is an error.
    pub keep_versions: i64,
    /// Nothing removes it before this time.
    pub keep_until: Option<Timestamp>,
    /// It is dead from this time, even if it is the newest.
    pub expire_at: Option<Timestamp>,
    /// Whom or what it is about.
    pub subject: Option<Cow<'a, [u8]>>,
    /// Whether it kills the partition's earlier records of its subject, whatever their keys.
    pub erases_subject: bool,
}

impl Default for Facts<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> Facts<'a> {
    /// The defaults: the record's own key, no version, and a tombstone if the value is null.
    pub fn new() -> Self {
        Self {
            key: Key::Own,
            version: None,
            timeline: None,
            cross_check: None,
            tombstone: None,
            keep_versions: 1,
            keep_until: None,
            expire_at: None,
            subject: None,
            erases_subject: false,
        }
    }

    /// Competes under `key`.
    pub fn key(self, key: impl Into<Cow<'a, [u8]>>) -> Self {
        Self { key: Key::Derived(key.into()), ..self }
    }

    /// Competes with nothing.
    pub fn no_key(self) -> Self {
        Self { key: Key::None, ..self }
    }

    /// Ranks by `version`.
    pub fn version(self, version: i64) -> Self {
        Self { version: Some(version), ..self }
    }

    /// Compares its version only with those of the same `timeline`.
    pub fn timeline(self, timeline: impl Into<Cow<'a, [u8]>>) -> Self {
        Self { timeline: Some(timeline.into()), ..self }
    }

    /// Loses to an earlier record's higher version only if `number` is not higher than that record's.
    pub fn cross_check(self, number: i64) -> Self {
        Self { cross_check: Some(number), ..self }
    }

    /// Deletes its key, or does not, whatever its value.
    pub fn tombstone(self, tombstone: bool) -> Self {
        Self { tombstone: Some(tombstone), ..self }
    }

    /// Stays while among the top `count` records of its key.
    pub fn keep_versions(self, count: i64) -> Self {
        Self { keep_versions: count, ..self }
    }

    /// Is held until `time`, which may be [`Timestamp::FOREVER`].
    pub fn keep_until(self, time: Timestamp) -> Self {
        Self { keep_until: Some(time), ..self }
    }

    /// Is dead from `time`.
    pub fn expire_at(self, time: Timestamp) -> Self {
        Self { expire_at: Some(time), ..self }
    }

    /// Is about `subject`.
    pub fn subject(self, subject: impl Into<Cow<'a, [u8]>>) -> Self {
        Self { subject: Some(subject.into()), ..self }
    }

    /// Erases the earlier records of its subject, or does not.
    pub fn erases_subject(self, erases_subject: bool) -> Self {
        Self { erases_subject, ..self }
    }
}
