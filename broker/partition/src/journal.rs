//! Which cleaning decisions a replica has: the last that it applied, and at most one more.
//!
//! The leader proposes one only when all in sync have applied the last. So a replica either has
//! every decision, or knows that it has missed some.

use serde::{Deserialize, Serialize};
use weir_cleaner::Decision;
use weir_log::disk::Document;
use weir_log::{Error, Folder, LeaderEpoch, Offset, Result};

const FILE: &str = "weir-decisions";

/// Names a decision, and so the state of a log after it. A later decision has a greater id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DecisionId {
    pub(crate) epoch: LeaderEpoch,
    pub(crate) number: u64,
}

impl DecisionId {
    /// What a single broker's cleaning has left of its log.
    const ADOPTED: Self = Self { epoch: LeaderEpoch(-1), number: 0 };
    /// That of a follower with records from after decisions that it has missed. No leader's is ever the same.
    pub(crate) const MIXED: Self = Self { epoch: LeaderEpoch(-1), number: 1 };
    /// That of a replica whose journal was damaged.
    const UNKNOWN: Self = Self { epoch: LeaderEpoch(-2), number: 0 };
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposal {
    pub id: DecisionId,
    pub decision: Decision,
    /// The journal's `trimmed_to` afterwards.
    #[serde(default)]
    pub trimmed_to: Offset,
}

/// A replica's `weir-decisions`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Journal {
    pub(crate) done: DecisionId,
    /// It comes after `done`. No replica acts on it until all that are in sync have it.
    pub(crate) next: Option<Proposal>,
    /// A request has deleted the records below this, of which held or young ones may still be in the log.
    #[serde(default)]
    pub(crate) trimmed_to: Offset,
    /// Where the log starts at the earliest, should it have lost its own note of that.
    #[serde(default)]
    pub(crate) start: Offset,
    /// Whether the replica's tombstone clocks are those of a leader as of `done`.
    #[serde(default)]
    pub(crate) has_clocks: bool,
}

impl Document for Journal {
    const VERSION: u32 = 1;
}

/// A journal without the decision itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JournalPosition {
    pub done: DecisionId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<DecisionId>,
}

impl Journal {
    pub(crate) fn at(done: DecisionId) -> Self {
        Self { done, ..Self::default() }
    }

    /// The same, with another decision to come or with none.
    pub(crate) fn with_next(&self, next: Option<Proposal>) -> Self {
        Self { next, ..*self }
    }

    /// What it is once its next decision has been applied.
    pub(crate) fn concluded(&self) -> Self {
        let Some(next) = &self.next else { return self.with_next(None) };
        Self { done: next.id, next: None, trimmed_to: next.trimmed_to, start: next.decision.start, ..*self }
    }

    pub(crate) fn read(folder: &Folder) -> Result<Self> {
        match Self::load(folder, FILE) {
            Err(Error::BadFile { path, cause }) => {
                tracing::warn!("{} is damaged ({cause}), so its log is compared with the leader's", path.display());
                Ok(Self::at(DecisionId::UNKNOWN))
            }
            read => Ok(read?.unwrap_or_default()),
        }
    }

    pub(crate) fn write(&self, folder: &Folder) -> Result<()> {
        self.store(folder, FILE)
    }

    /// Marks a single broker's log as cleaned in ways that a new follower has not been told.
    pub fn adopt(folder: &Folder) -> Result<()> {
        if folder.size_of(FILE)?.is_none() {
            Self::at(DecisionId::ADOPTED).write(folder)?;
        }
        Ok(())
    }

    pub(crate) fn position(&self) -> JournalPosition {
        JournalPosition { done: self.done, next: self.next.as_ref().map(|next| next.id) }
    }
}

impl JournalPosition {
    /// The last decision that it has stored, applied or not.
    pub fn latest(self) -> DecisionId {
        self.next.unwrap_or(self.done)
    }

    pub fn has(self, id: DecisionId) -> bool {
        self.done == id || self.next == Some(id)
    }

    /// Whether it has missed nothing that `leader` has done, or may be doing.
    pub fn keeps_up_with(self, leader: Self) -> bool {
        self.has(leader.done) || leader.next == Some(self.done)
    }

    /// Whether it has stored nothing that `leader` does not know of, and would apply if it were elected.
    pub fn has_only_what_is_in(self, leader: Self) -> bool {
        self.next.is_none_or(|next| leader.has(next))
    }
}
