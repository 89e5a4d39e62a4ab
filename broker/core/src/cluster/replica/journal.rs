//! Which cleaning decisions a replica has: the last that it carried out, and at most one more.
//!
//! The leader proposes one only when all in sync have carried out the last. So a replica either has
//! every decision, or knows that it has missed some.

use serde::{Deserialize, Serialize};
use weir_cleaner::Decision;
use weir_log::disk::Document;
use weir_log::{Folder, LeaderEpoch};

use crate::Result;

const FILE: &str = "weir-decisions";

/// Names a decision, and so the state of a log after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DecisionId {
    pub epoch: LeaderEpoch,
    pub number: u64,
}

impl DecisionId {
    /// What a single broker's cleaning has left of its log.
    const ADOPTED: Self = Self { epoch: LeaderEpoch(-1), number: 0 };
    /// That of a follower with records from after decisions that it has missed. No leader's is ever the same.
    pub const MIXED: Self = Self { epoch: LeaderEpoch(-1), number: 1 };
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposal {
    pub id: DecisionId,
    pub decision: Decision,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Journal {
    pub done: DecisionId,
    /// It comes after `done`. No replica acts on it until all that are in sync have it.
    pub next: Option<Proposal>,
}

impl Document for Journal {
    const VERSION: u32 = 1;
}

/// A journal without the decision itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    pub done: DecisionId,
    pub next: Option<DecisionId>,
}

impl Journal {
    pub fn at(done: DecisionId) -> Self {
        Self { done, next: None }
    }

    pub fn read(folder: &Folder) -> Result<Self> {
        Ok(Self::load(folder, FILE)?.unwrap_or_default())
    }

    pub fn write(&self, folder: &Folder) -> weir_log::Result<()> {
        self.store(folder, FILE)
    }

    /// Marks a single broker's log as cleaned in ways that a new follower has not been told.
    pub fn adopt(folder: &Folder) -> Result<()> {
        if folder.size_of(FILE)?.is_none() {
            Self::at(DecisionId::ADOPTED).write(folder)?;
        }
        Ok(())
    }

    pub fn standing(&self) -> Standing {
        Standing { done: self.done, next: self.next.as_ref().map(|next| next.id) }
    }
}

impl Standing {
    pub fn has(self, id: DecisionId) -> bool {
        self.done == id || self.next == Some(id)
    }

    /// Whether it has missed nothing that `leader` has done, or may be doing.
    pub fn keeps_up_with(self, leader: Self) -> bool {
        self.has(leader.done) || leader.next == Some(self.done)
    }

    /// Whether it has stored nothing that `leader` does not know of, and would carry out if it were elected.
    pub fn has_only_what_is_in(self, leader: Self) -> bool {
        self.next.is_none_or(|next| leader.has(next))
    }
}
