//! The names of the catalog's entries.

use serde_json::Value;
use weir_base::TopicId;

pub const SEED: &str = "seed";
pub const CLUSTER: &str = "cluster";
pub const FILE: &str = "file";
pub const FORMER_FILES: &str = "former-files";
pub const DEFAULTS: &str = "defaults/";
/// Starts the key of each topic's entry.
pub const TOPICS: &str = "topics/";
pub const POLICIES: &str = "policies/";
pub const PATTERNS: &str = "patterns";
pub const FORMER_POLICIES: &str = "former-policies/";
pub const PLUGINS: &str = "plugins/";
pub const DELETED: &str = "deleted/";
pub const HOLDS: &str = "holds/";
pub const ERASURES: &str = "erasures/";
pub const JOINT_ERASURES: &str = "joint-erasures/";
pub const JOINT_SUBJECTS: &str = "joint-subjects/";
pub const SCHEMAS: &str = "schemas/";
pub const SCHEMA_IDS: &str = "schema-ids/";
pub const SUBJECTS: &str = "subjects/";
pub const REGISTRY: &str = "registry";

/// Starts the keys of a topic's holds, which end in their subjects.
pub fn holds_of(topic: &TopicId) -> String {
    format!("{HOLDS}{topic}/")
}

/// Starts the keys of a topic's erasures, which end in their ids.
pub fn erasures_of(topic: &TopicId) -> String {
    format!("{ERASURES}{topic}/")
}

/// Part of a commit.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// Sets an entry.
    Put(String, Value),
    /// Removes an entry.
    Delete(String),
    /// Removes all of one topic's holds or erasures, whose keys start so.
    DeleteAll(String),
}
