//! Why a replica cannot do what it is asked.

use weir_base::{Cause, ErrorKind, NodeId};
use weir_log::Offset;

/// Why a replica cannot do what it is asked.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum PartitionError {
    #[error("this broker does not lead {partition}; try again")]
    NotLeader { partition: String },
    #[error("{partition} has {in_sync} in sync, and min.insync.replicas asks for {needed}; see `weir cluster status`")]
    TooFewReplicas { partition: String, in_sync: usize, needed: usize, is_appended: bool },
    #[error("{partition} has another leader, and the records may or may not be in it")]
    DeposedBeforeCommit { partition: String },
    #[error("{partition} has followers that do not answer, and the records may or may not be in it")]
    CommitTimedOut { partition: String },
    #[error("broker {follower} has since been started on other disks")]
    ReplacedFollower { follower: NodeId },
    #[error("{partition} is being cleaned; try again")]
    BeingCleaned { partition: String },
    #[error("{partition} has too few replicas with room on their disks; free some space, and try again")]
    FollowersAreFull { partition: String },
    #[error(
        "{partition} may have lost records from offset {from} on, which another replica may have; see `weir cluster status`"
    )]
    HasLosses { partition: String, from: Offset },
    #[error("it still counts as in sync; try again")]
    StillInSync,
    #[error("it lacks committed records from offset {from}, which are kept here; to give them up, restart this broker")]
    LeaderLacksCommitted { from: Offset },
    #[error("its leader's log parts from it at offset {at}, which is before its start; it will be copied again")]
    PartsBeforeStart { at: Offset },
    #[error("{cause}")]
    Stopped { cause: String },
}

impl Cause for PartitionError {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::NotLeader { .. } | Self::ReplacedFollower { .. } => ErrorKind::NotLeader,
            Self::TooFewReplicas { is_appended: false, .. } => ErrorKind::TooFewReplicas,
            Self::FollowersAreFull { .. } => ErrorKind::DiskFull,
            Self::TooFewReplicas { is_appended: true, .. } => ErrorKind::TooFewReplicasAfterAppend,
            Self::DeposedBeforeCommit { .. } | Self::CommitTimedOut { .. } => ErrorKind::InDoubt,
            Self::BeingCleaned { .. } | Self::StillInSync => ErrorKind::Interrupted,
            Self::LeaderLacksCommitted { .. } | Self::PartsBeforeStart { .. } => ErrorKind::Inconsistent,
            Self::Stopped { .. } | Self::HasLosses { .. } => ErrorKind::Blocked,
        }
    }
}
