//! Policies and plugins as they are stored, and every revision that a policy has had.

use serde::{Deserialize, Serialize};
use weir_log::Timestamp;
use weir_settings::PolicySpec;

/// A policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicyRecord {
    /// How it is made.
    #[serde(flatten)]
    pub spec: PolicySpec,
    /// Whether only the configuration file may change it.
    pub set_by_file: bool,
    /// The catalog fills it in as the change is staged.
    #[serde(default)]
    pub stamp: Stamp,
}

impl PolicyRecord {
    /// One that has yet to be stamped.
    pub fn new(spec: PolicySpec, set_by_file: bool) -> Self {
        Self { spec, set_by_file, stamp: Stamp::default() }
    }
}

/// Which revision of a policy it is, and who made that when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    /// Counts up from 1 for each name, even if the policy is deleted in between.
    pub revision: u64,
    /// `None` for the configuration file.
    pub user: Option<String>,
    /// Format 1 has neither this nor the user.
    pub at: Option<Timestamp>,
}

impl Default for Stamp {
    fn default() -> Self {
        Self { revision: 1, user: None, at: None }
    }
}

/// An uploaded plugin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PluginRecord {
    /// The hash under which its module is stored as a blob.
    pub sha256: String,
}

/// A policy as it was at one time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicyRevision {
    /// The policy.
    pub policy: PolicyRecord,
    /// The uploaded plugin that it named.
    pub plugin: Option<PluginRecord>,
}
