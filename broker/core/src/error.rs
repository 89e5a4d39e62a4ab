//! Failures, sorted by what the caller can do about them.

/// The result of a request to the broker.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed request. Each message gives the cause and the remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No topic has this name.
    #[error("there is no topic {0:?}; create it first")]
    UnknownTopic(String),
    /// The topic has fewer partitions.
    #[error("topic {topic} has no partition {index}; choose one from 0 to {}", count - 1)]
    #[expect(missing_docs, reason = "the message documents the fields")]
    UnknownPartition { topic: String, index: i64, count: usize },
    /// No group has this name.
    #[error("there is no group {0}; see `weir group list`")]
    UnknownGroup(String),
    /// A group turned its member down.
    #[error(transparent)]
    Member(#[from] crate::MemberError),
    /// No policy has this name.
    #[error("{0}")]
    UnknownPolicy(String),
    /// No plugin has this name.
    #[error("{0}")]
    UnknownPlugin(String),
    /// The subject has no hold.
    #[error("{0}")]
    UnknownHold(String),
    /// No erasure has this id.
    #[error("{0}")]
    UnknownErasure(String),
    /// No record has had this offset yet.
    #[error("offset {offset} has not been written; the partition ends before {end}")]
    #[expect(missing_docs, reason = "the message documents the fields")]
    Unwritten { offset: weir_log::Offset, end: weir_log::Offset },
    /// A policy, plugin or group is needed by something else.
    #[error("{0}")]
    InUse(String),
    /// A hold forbids this.
    #[error("{0}")]
    Held(String),
    /// The name is taken.
    #[error("{0}")]
    TopicExists(String),
    /// A topic or group name is not allowed.
    #[error("{0}")]
    InvalidName(String),
    /// A setting is unknown, or its value is not allowed.
    #[error("{0}")]
    InvalidConfig(String),
    /// A policy is malformed, or its plugin cannot load.
    #[error("{0}")]
    InvalidPolicy(String),
    /// A record is not allowed.
    #[error("{0}")]
    InvalidRecord(String),
    /// A record's timestamp is not allowed.
    #[error("{0}")]
    InvalidTimestamp(String),
    /// An offset cannot be committed.
    #[error("offset {0} is negative; commit the next offset to read")]
    InvalidOffset(weir_log::Offset),
    /// Only the configuration file may change this.
    #[error("{0} is set by the configuration file; change it there, and reload")]
    SetByFile(String),
    /// The cleaner cannot work on a partition.
    #[error("{0}")]
    Blocked(String),
    /// Another change, or the broker's stopping, got in between.
    #[error("{0}; try again")]
    Interrupted(String),
    /// The data folders do not agree with the metadata.
    #[error("{0}")]
    Inconsistent(String),
    /// A partition could not be opened.
    #[error(transparent)]
    Offline(#[from] crate::Offline),
    /// This broker does not lead the partition, or none does. Nothing was done.
    #[error("{0}")]
    NotLeader(String),
    /// Fewer replicas are in sync than `min.insync.replicas`.
    #[error("{cause}")]
    TooFewReplicas {
        /// Which partition, and how many.
        cause: String,
        /// Whether they became too few after the records were appended, which may yet be committed.
        is_written: bool,
    },
    /// etcd or another broker could not be asked. Nothing was done.
    #[error("{0}")]
    Unreachable(String),
    /// The cluster did not confirm something, which may or may not take effect.
    #[error("{0}")]
    InDoubt(String),
    /// The caller has not shown who they are.
    #[error("{0}")]
    Unauthenticated(String),
    /// The caller lacks a right.
    #[error("{0}")]
    Forbidden(String),
    /// The log or the disk refused.
    #[error(transparent)]
    Log(#[from] weir_log::Error),
}
