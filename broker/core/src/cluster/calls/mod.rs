//! What brokers ask each other. Variants and fields may be added, so that a cluster can be upgraded broker by broker.

mod answering;
mod asking;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_log::Offset;

use super::replica::{Compare, DecisionId, Fetch};
use crate::Error;
use crate::cleaning::{Errand, PolicyChoice};
use crate::groups::CommittedOffsets;
use crate::metadata::{Revision, TopicId};

/// A topic's id and a partition's number come first.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Fetch(TopicId, u32, Fetch),
    Compare(TopicId, u32, Compare),
    /// Unlink what the decisions up to this one removed.
    Purge(TopicId, u32, DecisionId),
    /// Append and commit the batches in the body.
    Produce(TopicId, u32),
    /// Which of your runs removed this offset?
    Removal(TopicId, u32, Offset),
    /// How far has each group read?
    GroupOffsets(TopicId, u32),
    /// The runs that you remember.
    Runs(TopicId),
    /// Answer once you go by this view and its catalog.
    CatchUp(Revision),
    /// Answer for each partition of these topics that you lead. With a view, catch up first.
    Leaders(Vec<TopicId>, Option<Revision>, Question),
}

/// What is asked of each partition's leader.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Question {
    Figures,
    /// How many records are left from each of these offsets on?
    Lag(CommittedOffsets),
    /// Answer once nothing more can be removed under earlier rules, or by groups' earlier offsets.
    Bind {
        is_for_groups: bool,
    },
    Clean(Errand),
    /// Which of the fields that this policy names does no record have?
    MissingFields(PolicyChoice),
    /// Did the first release read one of the records differently?
    IsReadDifferently,
}

/// Each partition's answer to a [`Question`].
type Answers = Vec<(TopicId, u32, Result<Value, Refusal>)>;

/// An [`Error`] on its way to another broker, which needs only its kind and its words.
#[derive(Clone, Debug, Serialize, Deserialize)]
enum Refusal {
    NotLeader(String),
    TooFewReplicas(String, bool),
    InDoubt(String),
    Unreachable(String),
    Interrupted(String),
    InvalidPolicy(String),
    Blocked(String),
    Failed(String),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::NotLeader(cause) => Self::NotLeader(cause),
            Error::TooFewReplicas { cause, is_written } => Self::TooFewReplicas(cause, is_written),
            Error::InDoubt(cause) => Self::InDoubt(cause),
            Error::Unreachable(cause) => Self::Unreachable(cause),
            Error::Interrupted(cause) => Self::Interrupted(cause),
            Error::InvalidPolicy(cause) => Self::InvalidPolicy(cause),
            Error::Blocked(cause) => Self::Blocked(cause),
            other => Self::Failed(other.to_string()),
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NotLeader(cause) => Self::NotLeader(cause),
            Refusal::TooFewReplicas(cause, is_written) => Self::TooFewReplicas { cause, is_written },
            Refusal::InDoubt(cause) => Self::InDoubt(cause),
            Refusal::Unreachable(cause) => Self::Unreachable(cause),
            Refusal::Interrupted(cause) => Self::Interrupted(cause),
            Refusal::InvalidPolicy(cause) => Self::InvalidPolicy(cause),
            Refusal::Blocked(cause) => Self::Blocked(cause),
            Refusal::Failed(cause) => crate::Offline::remote(cause).into(),
        }
    }
}
