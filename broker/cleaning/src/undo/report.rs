//! What an undo would bring back, or has.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use weir_log::{Offset, Size};

use crate::UndoStatus;

/// What an undo would bring back, or has.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct UndoReport {
    /// How it stood beforehand.
    #[serde(flatten)]
    pub status: UndoStatus,
    /// How many records.
    pub records: u64,
    /// The earlier value of each setting that has changed, which is null for its default.
    pub settings: BTreeMap<String, Option<String>>,
    /// The earlier policy, unless there was none or it has not changed.
    pub policy: Option<String>,
    /// Its revision.
    pub policy_revision: Option<u64>,
    /// Whether those cannot be put back, so that the topic waits for approval.
    pub waits: bool,
    /// The other topics whose policy that is.
    pub other_topics: Vec<String>,
    /// The groups that have passed some of the records, and are not rewound. Null if that is not known.
    pub groups: Option<Vec<String>>,
    /// Each partition's share.
    pub partitions: Vec<PartitionUndo>,
    /// Stands for the changes that this is about. An undo or a discard that is given it does not reach a later change.
    pub basis: String,
}

/// One partition's share of an undo.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PartitionUndo {
    /// Its number.
    pub partition: u32,
    /// How many records.
    pub records: u64,
    /// None of them is before this offset.
    pub from: Option<Offset>,
    /// What is set aside.
    pub bytes: Size,
    /// Whether some of what was removed has been dropped.
    pub partial: bool,
}
