//! The broker without its front ends: its parts wired together, its start and its stop.
//!
//! Front ends ask a [`Broker`] for the part that they need. They know nothing of the other crates but what this one
//! passes on.

mod broker;
mod check;
mod import;
mod metrics;
mod scrape;
mod verify;

pub use broker::Broker;
pub use check::{check_file, is_stock_plugin};
pub use import::{ImportedTopic, import};
pub use metrics::Metrics;
pub use verify::{Verification, Verified};
pub use weir_base::{Error, ErrorKind, NodeId, Result, Revision, TopicId, blocking, quoted, unique_name};
pub use weir_catalog::PolicyRevision;
pub use weir_cleaner::{Fates, Progress, Reason, Removed, RunHeader};
pub use weir_cleaning::{
    CleanReport, CleanerState, CleanerStatus, ErasureState, Explanation, Figures, Hold, HoldRow, HoldState,
    JointReceipt, KeyVersions, PolicyChoice, Proposal, Receipt, ReceiptRow, RowState, RunReport, Sample, SubjectRow,
    UndoReport, UndoStatus,
};
pub use weir_coordinator::{
    Assignment, Assignor, Claim, Commit, ConsumerInfo, GroupError, GroupInfo, GroupOffset, GroupState, Heartbeat,
    IdempotencyKey, Join, Joined, Lags, MemberError, MemberInfo, Opaque, Pattern, Phase, Protocol, Standing, Synced,
    Transaction, TransactionError, TransactionProtocol, Transactions, need_to_commit, new_producer_id,
};
pub use weir_partition::{Isolation, Partition, Placement, SegmentState, Session};
pub use weir_topics::folders::parse_folder_name;
pub use weir_topics::{
    Enrolment, Expected, Fetched, INDEX_PATIENCE, KeyRecords, Offline, Page, PartitionId, PluginInfo, PolicyInfo,
    Position, Prepared, ReadLimits, Submitted, Table, TablePage, Topic, TopicChange, TopicError, UndoRights,
    await_index, await_index_until, look_up,
};
pub use {
    weir_access as access, weir_cluster as cluster, weir_registry as registry, weir_schema as schema,
    weir_settings as settings,
};

#[cfg(test)]
mod tests;
