//! What a policy is asked, and what it may answer. It never sees a file.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_log::{Offset, Record, Segment, Size, Timestamp};

/// A policy that traps this often in a row is broken, rather than unlucky in its records.
pub const MAX_TRAPS_IN_A_ROW: usize = 100;

/// What a policy says about one record. Facts never depend on the clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Facts<'a> {
    /// Records with equal keys compete. One without a key competes with nothing.
    pub key: Option<&'a [u8]>,
    /// The higher wins. A record without one outranks all before it and none after it.
    pub version: Option<i64>,
    /// What counted the version. Where that changes between records of a key, the later one wins.
    pub timeline: Option<&'a [u8]>,
    /// A second number that grows with the version. Where the two disagree, the later record wins.
    pub cross_check: Option<i64>,
    /// Deletes its key.
    pub tombstone: bool,
    /// Stays while among this many top records of its key.
    pub keep_versions: i64,
    /// Nothing removes the record before this time.
    pub keep_until: Option<Timestamp>,
    /// Dead from this time, even if it is the newest.
    pub expire_at: Option<Timestamp>,
    /// Whom or what the record is about.
    pub subject: Option<&'a [u8]>,
    /// Kills the partition's earlier records of its subject.
    pub erases_subject: bool,
}

impl<'a> Facts<'a> {
    /// The defaults, which give Kafka's compaction.
    #[inline]
    pub fn of(record: &Record<'a>) -> Self {
        Self {
            key: record.key,
            version: None,
            timeline: None,
            cross_check: None,
            tombstone: record.value.is_none(),
            keep_versions: 1,
            keep_until: None,
            expire_at: None,
            subject: None,
            erases_subject: false,
        }
    }

    /// The version that it competes with. An eraser has none.
    #[inline]
    pub(crate) fn ranked_version(&self) -> Option<i64> {
        self.version.filter(|_| !self.erases_subject)
    }

    /// Refuses facts that make no sense, whichever kind of policy stated them.
    pub fn validated(self) -> Verdict<'a> {
        self.check().map(|()| self)
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<(), String> {
        match self {
            Self { keep_versions: ..=0, .. } => {
                Err(format!("keep_versions is {}, and must be 1 or more", self.keep_versions))
            }
            // Two numbers that may disagree settle which record is first, and not which is second.
            Self { cross_check: Some(_), keep_versions: 2.., .. } => {
                Err("cross_check is set, and so keep_versions must be 1".into())
            }
            Self { erases_subject: true, subject: None, .. } => {
                Err("erases_subject is set, but there is no subject".into())
            }
            _ => Ok(()),
        }
    }
}

/// A record's facts, or why the policy could not tell.
pub type Verdict<'a> = Result<Facts<'a>, String>;

/// A call that gave no answer. The judge that made it is not used again.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The policy crashed, or its reply made no sense.
    #[error("{0}")]
    Trap(String),
    /// The policy ran out of time.
    #[error("{0}")]
    Timeout(String),
    /// The policy needs a schema that cannot be had just now. That says nothing about the records.
    #[error("{0}")]
    Unavailable(String),
}

/// What becomes of a record that the policy could not judge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnError {
    /// Nothing removes it.
    #[default]
    Hold,
    /// Retention may remove it.
    Skip,
    /// It is refused when it is written. One that is in the log already is held.
    Refuse,
}

/// A hash that stands for a policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint(pub [u8; 16]);

/// Which partition is being cleaned.
#[derive(Clone, Copy, Debug)]
pub struct PartitionName<'a> {
    /// The topic.
    pub topic: &'a str,
    /// The partition's number.
    pub index: u32,
}

/// What `delete_segment` sees.
#[derive(Clone, Copy, Debug)]
pub struct SegmentView<'a> {
    /// The broker's time.
    pub now: Timestamp,
    /// The oldest closed segment that retention has not passed.
    pub segment: &'a Segment,
    /// Whether Kafka's time and size rule would delete it.
    pub past_retention: bool,
    /// The size of this segment and all later ones.
    pub partition_size: Size,
    /// Each consumer group's committed offset in this partition.
    pub groups: &'a BTreeMap<String, Offset>,
}

/// A set of rules for cleaning, shared between threads.
pub trait Policy: Send + Sync {
    /// Changes when the policy means something else. Tombstone clocks start over when it does.
    fn identity(&self) -> Fingerprint;

    /// Changes whenever the facts might, as when weir ships a new build of a stock plugin.
    fn fingerprint(&self) -> Fingerprint;

    /// Changes when keys or versions might mean something else. A marker competes only while it stays the same.
    fn ranking(&self) -> Fingerprint;

    /// What becomes of unjudged records.
    fn on_error(&self) -> OnError;

    /// Whether its judges have a [`Judge::decoded_key`].
    fn decodes_keys(&self) -> bool {
        false
    }

    /// A fresh instance for one thread, or why there can be none.
    fn judge(&self, partition: PartitionName<'_>) -> Result<Box<dyn Judge>, String>;
}

/// One running instance of a [`Policy`].
pub trait Judge: Send {
    /// One verdict for each record, in order.
    fn describe<'a>(&'a mut self, records: &[Record<'a>]) -> Result<Vec<Verdict<'a>>, Failure>;

    /// Whether retention passes over a segment, or why the policy could not tell.
    fn delete_segment(&mut self, view: &SegmentView<'_>) -> Result<Result<bool, String>, Failure>;

    /// The key by which readers know `record`, if they decode it first and it can be decoded.
    fn decoded_key(&mut self, _: &Record<'_>) -> Result<Option<Vec<u8>>, Failure> {
        Ok(None)
    }

    /// Whether it is shown neither values nor headers.
    fn reads_only_keys(&self) -> bool {
        false
    }
}
