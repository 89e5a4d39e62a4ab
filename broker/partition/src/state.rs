//! A replica's role, and where it stands with the cleaner's decisions.

use std::sync::Arc;

use weir_base::{NodeId, Revision};
use weir_log::{LeaderEpoch, Log, Offset};

use crate::journal::{DecisionId, Journal, JournalPosition};
use crate::term::{LeaderPosition, Term};

pub struct State {
    pub role: Role,
    pub epoch: LeaderEpoch,
    /// That of the placement which gave it the role, or has last confirmed it.
    pub revision: Revision,
    /// As on disk. It changes only under the partition's cleaner lock.
    pub journal: Arc<Journal>,
    /// The journal's next decision, once this leader knows that all in sync have it.
    pub agreed: Option<DecisionId>,
    /// Why this leader cannot apply a decision that it has inherited, if so.
    pub decision_failure: Option<String>,
    /// The last epoch in which its cleaner ran.
    pub cleaned_in: Option<LeaderEpoch>,
    /// Whether it is known, since it was opened, that its files are not an earlier copy. They cannot show that themselves.
    pub is_confirmed: bool,
    pub move_check: MoveCheck,
    /// The checksum of the tombstone clocks that it has to offer as a leader.
    pub clocks: Option<u32>,
}

/// How the check stands that lets a move end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MoveCheck {
    Unwanted,
    Running,
    Passed,
}

pub enum Role {
    Idle,
    Leader(Box<Term>),
    Follower(NodeId),
}

impl State {
    pub fn new(journal: Journal) -> Self {
        Self {
            role: Role::Idle,
            epoch: LeaderEpoch(-1),
            revision: Revision(0),
            journal: Arc::new(journal),
            agreed: None,
            decision_failure: None,
            cleaned_in: None,
            is_confirmed: false,
            move_check: MoveCheck::Unwanted,
            clocks: None,
        }
    }

    pub fn term(&self) -> Option<&Term> {
        if let Role::Leader(term) = &self.role { Some(term) } else { None }
    }

    pub fn term_mut(&mut self) -> Option<&mut Term> {
        if let Role::Leader(term) = &mut self.role { Some(term) } else { None }
    }

    /// Its term, unless it has yet to hear from a replica that can confirm its log.
    pub fn confirmed_term(&self) -> Option<&Term> {
        self.term().filter(|_| self.is_confirmed)
    }

    /// Its term, if it still leads in `epoch`.
    pub fn term_in(&self, epoch: LeaderEpoch) -> Option<&Term> {
        self.term().filter(|_| self.epoch == epoch)
    }

    /// The last decision that is agreed, and any that is only proposed.
    pub fn decisions(&self) -> JournalPosition {
        let stored = self.journal.position();
        match stored.next {
            Some(next) if self.agreed == Some(next) => JournalPosition { done: next, next: None },
            _ => stored,
        }
    }

    /// Whether it may still have records from `offset` on that its predecessor has removed.
    pub fn is_behind_predecessor_at(&self, offset: Offset) -> bool {
        let inherited = self.journal.next.as_ref().filter(|next| next.id.epoch < self.epoch);
        // If no replica can remove them, to serve them is better than to serve nothing.
        let is_stuck = |id: DecisionId| {
            self.decision_failure.is_some() && self.term().is_some_and(|term| term.none_has_applied(id))
        };
        inherited.is_some_and(|next| offset < next.decision.end && !is_stuck(next.id))
    }

    /// The decision that this leader has failed to apply, if any.
    pub fn failed_decision(&self) -> Option<DecisionId> {
        self.journal.position().next.filter(|_| self.decision_failure.is_some())
    }

    pub fn leader_position(&self, log: &Log) -> LeaderPosition {
        LeaderPosition { end: log.end_offset(), high_watermark: log.high_watermark(), journal: self.decisions() }
    }
}
