//! Why a request about a topic, a policy or a plugin fails.

use std::fmt;

use weir_base::{Cause, Error, ErrorKind, NodeId};
use weir_log::{LeaderEpoch, Offset, Size};

/// Why a request about a topic, a policy or a plugin fails.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum TopicError {
    #[error("there is no topic {topic:?}; create it first")]
    Unknown { topic: String },
    #[error("topic {topic} has no partition {index}; choose one from 0 to {}", count - 1)]
    UnknownPartition { topic: String, index: i64, count: usize },
    #[error("topic {topic} already exists; alter it, or choose another name")]
    Exists { topic: String },
    #[error("topic {topic}: {cause}")]
    InvalidSettings { topic: String, cause: String },
    #[error("{place}: topic {topic}: {cause}")]
    InvalidSection { place: String, topic: String, cause: String },
    #[error("the stored defaults for topics: {cause}")]
    InvalidDefaults { cause: String },
    #[error("that makes {count} partitions on this broker, and max.partitions is {most}; raise it, or delete a topic")]
    TooManyPartitions { count: u64, most: u64 },
    #[error("{what} is set by the configuration file; change it there, and reload")]
    SetByFile { what: String },
    #[error("the metadata kept changing meanwhile; try again")]
    Contended,

    #[error("topic {topic} has a hold; see `weir hold list`, and release it first")]
    HasHold { topic: String },
    #[error("topic {topic} has a hold or a pending erasure, and so needs a policy that {need}")]
    PolicyVoidsOrders { topic: String, need: &'static str },
    #[error(
        "topic {topic} has a hold or a pending erasure, and a new policy cannot be checked while a partition is offline"
    )]
    PolicyUnchecked { topic: String },

    #[error("topic {topic} has no change of its policy or cleaning settings that can still be undone (weir.undo.ms)")]
    NothingToUndo { topic: String },
    #[error("policy {policy} {}; read it again, and make your change to that", revision.map_or("does not exist".into(), |it| format!("is at revision {it}")))]
    OutdatedPolicy { policy: String, revision: Option<u64> },
    #[error("the settings or the policy of topic {topic} have changed; read them again, and make your change to those")]
    OutdatedSettings { topic: String },
    #[error("{suggestion}")]
    UnknownPolicy { suggestion: String },
    #[error("{suggestion}")]
    UnknownPlugin { suggestion: String },
    #[error("{cause}")]
    InvalidPolicy { cause: String },
    #[error("{name} would be taken for a stock plugin or a path; choose another name")]
    ReservedPluginName { name: String },
    #[error("topic {topic} names policy {policy}; change its weir.policy first")]
    PolicyInUse { policy: String, topic: String },
    #[error("policy {policy} names plugin {plugin}; remove that first")]
    PluginInUse { plugin: String, policy: String },
    #[error("{plugin} is a stock plugin, which is part of weir")]
    StockPlugin { plugin: String },

    #[error("{cause}")]
    InvalidRecord { cause: String },
    #[error("{cause}")]
    InvalidTimestamp { cause: String },
    #[error("the topic's policy cannot judge {record}, and so refuses it: {cause}")]
    Unjudgeable { record: String, cause: String },
    #[error("the topic's policy needs a schema that cannot be had just now: {cause}")]
    SchemaUnavailable { cause: String },
    #[error("topic {topic} has no live record with that key: it is unknown, deleted, expired or erased")]
    UnknownKey { topic: String },
    #[error(
        "topic {topic} has no live record with that key, but the policy failed on one that was written with it; see \
         `weir explain {topic} -p {index} --offset {offset}`"
    )]
    UnjudgedKey { topic: String, index: u32, offset: Offset },
    #[error("topic {topic} is not compacted, so its keys have no values; read it with `weir consume`")]
    NotCompacted { topic: String },
    #[error("the key's live records take more than {limit} bytes; read them with `weir table`")]
    TooManyVersions { limit: Size },
    #[error("{partition} cannot say which records are live: {cause}")]
    Unindexed { partition: String, cause: String },
    #[error("{partition} is still working out which records are live; try again")]
    IndexBehind { partition: String },
    #[error("the policy of topic {topic} changed while its table was read; try again")]
    PolicyChangedDuringTable { topic: String },
    #[error("other partitions may have their records, but {cause}")]
    PartlyWritten { cause: Error },

    #[error("{topic}-{index} is led by broker {leader}, which is not ready; try again")]
    LeaderNotReady { topic: String, index: u32, leader: NodeId },
    #[error("{topic}-{index} is waiting for {replication_factor} brokers to be up, which is its replication_factor")]
    Unplaced { topic: String, index: u32, replication_factor: u32 },
    #[error("{topic}-{index} has no leader, and needs one of the brokers {in_sync:?}; try again")]
    Leaderless { topic: String, index: u32, in_sync: Vec<i32> },
    #[error("its leader does not know the topic")]
    UnknownToLeader,
    /// It stands for `cause` until [`Topic::confirm`](crate::Topic::confirm) has been asked.
    #[error("this broker may no longer lead {topic}-{index}; try again")]
    MayBeDeposed { topic: String, index: u32, epoch: LeaderEpoch, cause: Error },
    #[error("broker {node} is cut off from etcd, and the others may have gone on without it; try another")]
    CutOff { node: NodeId, is_appended: bool },
    #[error("broker {node} is waiting for its followers")]
    WaitingForFollowers { node: NodeId },
    #[error("broker {node} has yet to take up the latest metadata; see its log")]
    BehindOnMetadata { node: NodeId },
    #[error("that is stored, but may not bind every partition yet; repeat it to be sure ({cause})")]
    NotFenced { cause: Error },
    #[error("cannot read the request ({cause}); run the same weir on all")]
    UnreadableRequest { cause: String },
    #[error("cannot read another broker's answer ({cause}); run the same weir on all")]
    UnreadableResponse { cause: serde_json::Error },
}

impl TopicError {
    /// The text of `error` without anything that may quote a record, since no erasure reaches the broker's log.
    pub fn for_log(error: &Error) -> String {
        match error.cause() {
            Some(Self::Unjudgeable { record, .. }) => {
                format!("the topic's policy cannot judge {record}, and so refuses it; `weir policy test` shows why")
            }
            Some(Self::Unindexed { .. }) => "its key index is blocked; `weir topic describe` says why".into(),
            _ => error.to_string(),
        }
    }
}

impl Cause for TopicError {
    fn kind(&self) -> ErrorKind {
        use TopicError::*;
        match self {
            Unknown { .. } => ErrorKind::UnknownTopic,
            UnknownPartition { .. } => ErrorKind::UnknownPartition,
            Exists { .. } => ErrorKind::TopicExists,
            InvalidSettings { .. } | InvalidSection { .. } | InvalidDefaults { .. } | TooManyPartitions { .. } => {
                ErrorKind::InvalidConfig
            }
            SetByFile { .. } => ErrorKind::SetByFile,
            NothingToUndo { .. } => ErrorKind::NothingToUndo,
            OutdatedPolicy { .. } | OutdatedSettings { .. } => ErrorKind::Outdated,
            Contended | PolicyChangedDuringTable { .. } => ErrorKind::Interrupted,
            HasHold { .. } | PolicyVoidsOrders { .. } | PolicyUnchecked { .. } => ErrorKind::Held,
            SchemaUnavailable { .. } => ErrorKind::Unreachable,
            UnknownPolicy { .. } => ErrorKind::UnknownPolicy,
            UnknownPlugin { .. } => ErrorKind::UnknownPlugin,
            InvalidPolicy { .. } => ErrorKind::InvalidPolicy,
            ReservedPluginName { .. } => ErrorKind::InvalidName,
            PolicyInUse { .. } | PluginInUse { .. } | StockPlugin { .. } => ErrorKind::InUse,
            InvalidRecord { .. } | Unjudgeable { .. } => ErrorKind::InvalidRecord,
            UnknownKey { .. } | UnjudgedKey { .. } => ErrorKind::UnknownKey,
            NotCompacted { .. } => ErrorKind::NotCompacted,
            TooManyVersions { .. } => ErrorKind::TooLarge,
            Unindexed { .. } => ErrorKind::Blocked,
            IndexBehind { .. } => ErrorKind::CatchingUp,
            InvalidTimestamp { .. } => ErrorKind::InvalidTimestamp,
            LeaderNotReady { .. } | Unplaced { .. } | Leaderless { .. } | UnknownToLeader | MayBeDeposed { .. } => {
                ErrorKind::NotLeader
            }
            PartlyWritten { .. } | WaitingForFollowers { .. } | NotFenced { .. } | UnreadableResponse { .. } => {
                ErrorKind::InDoubt
            }
            CutOff { is_appended: false, .. } => ErrorKind::NotLeader,
            CutOff { is_appended: true, .. } => ErrorKind::InDoubt,
            BehindOnMetadata { .. } => ErrorKind::Unreachable,
            UnreadableRequest { .. } => ErrorKind::Inconsistent,
        }
    }
}

/// Why this broker has no open replica of a partition.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its fields")]
pub enum Offline {
    /// Nothing is wrong.
    #[error("{topic}-{index} is on other brokers")]
    Elsewhere { topic: String, index: u32 },
    /// It may open on another try. Otherwise it waits for the operator, and a restart.
    #[error("{topic}-{index} is offline: {cause}")]
    Failed { topic: String, index: u32, cause: String, may_pass: bool },
}

impl Offline {
    /// For a replica that `error` kept from opening.
    pub fn because(topic: &str, index: u32, error: &Error) -> Self {
        let may_pass = matches!(error.log(), Some(weir_log::Error::Io { .. } | weir_log::Error::ReadFailed { .. }));
        Self::Failed { topic: topic.into(), index, cause: error.to_string(), may_pass }
    }

    /// For a replica that is worth trying again.
    pub fn for_now(topic: &str, index: u32, cause: impl fmt::Display) -> Self {
        Self::Failed { topic: topic.into(), index, cause: cause.to_string(), may_pass: true }
    }

    /// For a partition that other brokers have.
    pub fn elsewhere(topic: &str, index: u32) -> Self {
        Self::Elsewhere { topic: topic.into(), index }
    }

    /// Whether other brokers have it.
    pub fn is_elsewhere(&self) -> bool {
        matches!(self, Self::Elsewhere { .. })
    }

    /// Whether it may open on another try.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Failed { may_pass: true, .. })
    }
}

impl Cause for Offline {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Offline
    }
}
