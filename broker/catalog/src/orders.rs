//! Holds and erasures.

use std::collections::BTreeMap;

use imbl::ordmap::DiffItem;
use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};
use weir_base::TopicId;
use weir_cleaner::{SubjectHash, Tally};
use weir_log::{Offset, Timestamp};

/// Whose records an erasure removes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Subjects {
    /// One subject's.
    One(SubjectHash),
    /// Those of the subjects of a [`JointErasure`].
    Joint {
        /// Its id.
        joint: u64,
    },
}

/// One request to erase some subjects from several topics. Each of those has an erasure of its own for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JointErasure {
    /// Who ordered it.
    pub user: String,
    /// When.
    pub created_at: Timestamp,
    /// The topics that it asked for.
    pub patterns: Vec<String>,
    /// Each topic that matched.
    pub topics: BTreeMap<String, Coverage>,
}

/// What a joint erasure does about one topic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Coverage {
    /// The topic has an erasure with this id.
    Covered(TopicId, u64),
    /// Nothing, for this cause.
    NotCovered(String),
    /// The topic has been deleted since, when its erasure stood so.
    Deleted(ErasureRecord),
}

/// An erasure, which knows its subjects only by hash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ErasureRecord {
    /// Counts up from 1 within the topic.
    pub id: u64,
    /// Whose records it removes.
    pub subject: Subjects,
    /// When it was ordered.
    pub created_at: Timestamp,
    /// When no file had any of those left.
    pub completed_at: Option<Timestamp>,
    /// For each partition, where it ended at the time, and how it stands over all passes since. Once it is complete,
    /// one entry stands for all, unless an undo could reopen it.
    pub partitions: Vec<(Offset, Tally)>,
}

impl ErasureRecord {
    /// Drops all but the total of one that is complete, since it is kept for good.
    pub fn summarise(&mut self) {
        let removed = self.partitions.iter().map(|(_, tally)| tally.removed).sum();
        self.partitions = vec![(Offset(0), Tally { removed, is_clear: true, ..Tally::default() })];
    }
}

/// One topic's holds and erasures.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Orders {
    /// Each subject that is under a hold, and since when.
    pub holds: OrdMap<String, Timestamp>,
    erasures: OrdMap<u64, ErasureRecord>,
    /// The erasures that are not complete, so that the others need never be looked at.
    pending: OrdSet<u64>,
}

impl Orders {
    /// Every erasure, by id.
    pub fn erasures(&self) -> &OrdMap<u64, ErasureRecord> {
        &self.erasures
    }

    /// The erasures that are not complete, oldest first.
    pub fn pending(&self) -> impl ExactSizeIterator<Item = &ErasureRecord> {
        self.pending.iter().map(|id| &self.erasures[id])
    }

    /// The id for another erasure.
    pub fn next_erasure_id(&self) -> u64 {
        self.erasures.get_max().map_or(1, |(last, _)| last + 1)
    }

    /// Adds or replaces an erasure.
    pub fn put_erasure(&mut self, erasure: ErasureRecord) {
        match erasure.completed_at {
            None => self.pending.insert(erasure.id),
            Some(_) => self.pending.remove(&erasure.id),
        };
        self.erasures.insert(erasure.id, erasure);
    }

    /// Makes the erasures that were completed at or after `since` pending again.
    pub fn reopen_erasures(&mut self, since: Timestamp) {
        let is_recent = |erasure: &&ErasureRecord| erasure.completed_at.is_some_and(|at| at >= since);
        for mut erasure in Vec::from_iter(self.erasures.values().filter(is_recent).cloned()) {
            erasure.completed_at = None;
            erasure.partitions.iter_mut().for_each(|(_, tally)| tally.is_clear = false);
            self.put_erasure(erasure);
        }
    }

    pub(crate) fn remove_erasure(&mut self, id: u64) {
        self.pending.remove(&id);
        self.erasures.remove(&id);
    }

    pub(crate) fn clear_erasures(&mut self) {
        self.pending.clear();
        self.erasures.clear();
    }

    /// Whether it has no hold, and has never had an erasure.
    pub(crate) fn is_empty(&self) -> bool {
        self.holds.is_empty() && self.erasures.is_empty()
    }

    /// Whether the two tell a cleaner the same, whatever their receipts say.
    pub fn binds_like(&self, other: &Self) -> bool {
        self.holds == other.holds && self.pending == other.pending
    }

    /// Whether it has a hold that `earlier` has not.
    pub fn adds_a_hold_to(&self, earlier: &Self) -> bool {
        earlier.holds.diff(&self.holds).any(|item| matches!(item, DiffItem::Add(..)))
    }
}
