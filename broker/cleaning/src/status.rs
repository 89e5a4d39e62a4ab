//! What a partition's cleaner is doing, and why it is not.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where a partition's cleaner stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CleanerState {
    /// Nothing is due.
    Idle,
    /// A pass is under way.
    Running,
    /// A new, changed or removed policy needs approval.
    Waiting,
    /// `weir.cleaner.mode` says so.
    Paused,
    /// The policy or the log is broken, so nothing is removed.
    Blocked,
}

/// A state, and what the operator should know about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CleanerStatus {
    /// The state.
    pub state: CleanerState,
    /// Its cause, or else what went wrong in the last pass without stopping it.
    pub cause: Option<String>,
}
