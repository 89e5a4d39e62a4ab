//! Why a request about a group fails.

use weir_base::{Cause, ErrorKind, quoted};
use weir_log::Offset;

/// Why a group turns a member down. Clients act on each of these by themselves.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum MemberError {
    #[error("the group has no such member; join it again")]
    Unknown,
    #[error("the group has moved on to another generation; join it again")]
    OldGeneration,
    #[error("the group is rebalancing; join it again")]
    Rebalancing,
    #[error("another consumer has joined with this group.instance.id; give each its own")]
    Fenced,
    #[error("join again as member {0}")]
    NeedsId(String),
    #[error(
        "the group's members have no protocol in common with this one; give them the same assignor and group.protocol"
    )]
    NoCommonProtocol,
    #[error("session.timeout.ms is outside the broker's group.min.session.timeout.ms and group.max.session.timeout.ms")]
    SessionTimeout,
    #[error("the member's epoch is not its current one; give up its partitions, and join again")]
    WrongEpoch,
    #[error("the member's epoch has moved on; commit again with the new one")]
    StaleEpoch,
    #[error("a consumer with this group.instance.id is still in the group; stop it, or wait for its session to end")]
    InstanceInUse,
    #[error("the group has members with group.protocol=classic; stop them all, and then start the others")]
    IsClassic,
    #[error("the regular expression {0}")]
    InvalidPattern(String),
}

impl Cause for MemberError {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Member
    }
}

/// Why a request about a group fails, other than for who its member is.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum GroupError {
    #[error("there is no group {}; see `weir group list`", quoted(group))]
    Unknown { group: String },
    #[error("group {} has members; stop its consumers first", quoted(group))]
    HasMembers { group: String },
    #[error("group {} is reading topic {topic}; stop its consumers first", quoted(group))]
    IsReading { group: String, topic: String },
    #[error("offset {offset} is negative; commit the next offset to read")]
    NegativeOffset { offset: Offset },
    #[error("the transaction ended while these offsets were on their way")]
    TransactionEnded,
    #[error("this broker is not the coordinator for that, or has yet to read what it stored; try again")]
    NotCoordinator,
}

impl Cause for GroupError {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Unknown { .. } => ErrorKind::UnknownGroup,
            Self::HasMembers { .. } | Self::IsReading { .. } => ErrorKind::InUse,
            Self::NegativeOffset { .. } => ErrorKind::InvalidOffset,
            Self::TransactionEnded => ErrorKind::Transaction,
            Self::NotCoordinator => ErrorKind::NotLeader,
        }
    }
}
