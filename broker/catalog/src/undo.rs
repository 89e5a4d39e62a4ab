//! What a topic remembers of a change to its rules, for as long as that can be undone.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_cleaner::Fingerprint;
use weir_log::{Timestamp, UndoId};

/// One change, or several of which each came while the last could still be undone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UndoRecord {
    /// What replicas set records aside under.
    pub id: UndoId,
    /// When the first change was made.
    pub changed_at: Timestamp,
    /// How many changes and approvals have joined the first.
    #[serde(default)]
    pub later_changes: u64,
    /// When the last took effect, from which `weir.undo.ms` counts. `None` while the topic waits or is paused.
    pub effective_at: Option<Timestamp>,
    /// Whether any of them has.
    pub has_taken_effect: bool,
    /// Whether any of them may have given records other subjects.
    pub changes_subjects: bool,
    /// The rules before the first.
    pub before: CleaningRules,
    /// The rules that are being undone, once an undo has begun.
    pub undone: Option<CleaningRules>,
}

impl UndoRecord {
    /// Whether records are being brought back.
    pub fn is_under_way(&self) -> bool {
        self.undone.is_some()
    }

    /// Notes that passes may now go by the change, unless that is known.
    pub fn take_effect(&mut self, now: Timestamp) {
        self.effective_at.get_or_insert(now);
        self.has_taken_effect = true;
    }
}

/// All that decides which of a topic's records go, but for its holds and erasures.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CleaningRules {
    /// The cleaning settings that the topic itself has.
    pub own: BTreeMap<String, String>,
    /// Those that are in effect, wherever they come from, and are not the defaults.
    pub effective: BTreeMap<String, String>,
    /// That of its policy.
    pub policy_revision: Option<u64>,
    pub(crate) approved: Option<[u8; 16]>,
}

impl CleaningRules {
    /// The meaning of the policy that is approved.
    pub fn approved(&self) -> Option<Fingerprint> {
        self.approved.map(Fingerprint)
    }

    /// The policy's name.
    pub fn policy(&self) -> Option<&str> {
        self.effective.get("weir.policy").map(String::as_str)
    }

    /// Whether keys compete.
    pub fn compacts(&self) -> bool {
        self.effective.get("cleanup.policy").is_some_and(|policy| policy.contains("compact"))
    }
}
