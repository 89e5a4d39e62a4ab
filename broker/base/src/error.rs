//! One error type for every layer. Each layer has its own enum of causes, and says what kind each is.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The result of a request to the broker.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a caller can do about an error. The front ends turn it into a status or a code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// No topic has this name.
    UnknownTopic,
    /// The topic has fewer partitions.
    UnknownPartition,
    /// No group has this name.
    UnknownGroup,
    /// No policy has this name.
    UnknownPolicy,
    /// No plugin has this name.
    UnknownPlugin,
    /// The registry has no such subject, version or schema.
    UnknownSchema,
    /// The subject has no hold.
    UnknownHold,
    /// No erasure has this id.
    UnknownErasure,
    /// The topic has no change that can be undone.
    NothingToUndo,
    /// It is not at the revision that the request is for.
    Outdated,
    /// The key has no live record.
    UnknownKey,
    /// Keys do not compete in the topic.
    NotCompacted,
    /// An answer would be too large.
    TooLarge,
    /// The policy's answer is still being worked out.
    CatchingUp,
    /// A group turned its member down.
    Member,
    /// A transaction's coordinator turned its producer down.
    Transaction,
    /// No record has had this offset yet.
    Unwritten,
    /// A policy, plugin, group or folder is needed by something else.
    InUse,
    /// A hold forbids this.
    Held,
    /// The name is taken.
    TopicExists,
    /// A name or a subject is not allowed.
    InvalidName,
    /// A setting is unknown, or its value is not allowed.
    InvalidConfig,
    /// A policy is malformed, or its plugin cannot load.
    InvalidPolicy,
    /// The registry refuses a schema, or a change of a subject.
    InvalidSchema,
    /// A record is not allowed.
    InvalidRecord,
    /// A record's timestamp is not allowed.
    InvalidTimestamp,
    /// An offset cannot be committed.
    InvalidOffset,
    /// Only the configuration file may change this.
    SetByFile,
    /// The cleaner cannot work on a partition.
    Blocked,
    /// Another change, or the broker's stopping, got in between.
    Interrupted,
    /// The data folders do not agree with the metadata.
    Inconsistent,
    /// A partition could not be opened, or its leader could not serve it.
    Offline,
    /// Another broker has no room for the records.
    DiskFull,
    /// This broker does not lead the partition, or none does. Nothing was done.
    NotLeader,
    /// Fewer replicas are in sync than `min.insync.replicas`. Nothing was done.
    TooFewReplicas,
    /// They became too few after the records were appended, which may yet be committed.
    TooFewReplicasAfterAppend,
    /// etcd, another broker or the schema registry could not be asked. Nothing was done.
    Unreachable,
    /// The cluster did not confirm something, which may or may not take effect.
    InDoubt,
    /// The caller has not shown who they are.
    Unauthenticated,
    /// The caller lacks a right.
    Forbidden,
    /// The log or the disk refused. The cause is a [`weir_log::Error`].
    Log,
}

/// A layer's own error type.
pub trait Cause: std::error::Error + Send + Sync + 'static {
    /// What a caller can do about it.
    fn kind(&self) -> ErrorKind;
}

/// A failed request. Its message gives the cause and the remedy.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "Described", from = "Sent")]
pub struct Error {
    kind: ErrorKind,
    cause: Arc<dyn std::error::Error + Send + Sync>,
}

impl Error {
    /// An error that has only words, for a front end's own checks.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Described { kind, message: message.to_string() }.into()
    }

    /// What a caller can do about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The cause, if it is a `T`.
    pub fn cause<T: Cause>(&self) -> Option<&T> {
        self.cause.downcast_ref()
    }

    /// The cause, if the log or the disk refused.
    pub fn log(&self) -> Option<&weir_log::Error> {
        self.cause()
    }
}

impl<C: Cause> From<C> for Error {
    fn from(cause: C) -> Self {
        Self { kind: cause.kind(), cause: Arc::new(cause) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.cause, f)
    }
}

impl std::error::Error for Error {}

impl Cause for weir_log::Error {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Log
    }
}

/// An error without its type.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
struct Described {
    kind: ErrorKind,
    message: String,
}

impl Cause for Described {
    fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<Error> for Described {
    fn from(error: Error) -> Self {
        let is_full = error.log().is_some_and(weir_log::Error::is_full);
        Self { kind: if is_full { ErrorKind::DiskFull } else { error.kind }, message: error.to_string() }
    }
}

/// An error from another broker.
#[derive(Deserialize)]
struct Sent(Described);

impl From<Sent> for Error {
    fn from(Sent(Described { kind, message }): Sent) -> Self {
        use ErrorKind::*;
        match kind {
            NotLeader | TooFewReplicas | TooFewReplicasAfterAppend | InDoubt | Unreachable => Self::new(kind, message),
            Interrupted | InvalidPolicy | Blocked | DiskFull => Self::new(kind, message),
            // The rest are that broker's own trouble, and not something that the client did wrong.
            _ => Self::new(Offline, message),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_broker_learns_an_errors_words_and_whether_to_try_again() {
        let sent = |error: Error| serde_json::from_value::<Error>(serde_json::json!(error)).unwrap();
        let doubt = sent(Error::new(ErrorKind::InDoubt, "no answer"));
        assert_eq!((doubt.kind(), doubt.to_string()), (ErrorKind::InDoubt, "no answer".into()));

        let locked = Error::from(weir_log::Error::Locked { path: "data".into() });
        assert!(matches!(locked.log(), Some(weir_log::Error::Locked { .. })));
        assert_eq!(sent(locked).kind(), ErrorKind::Offline);
        let full = weir_log::Error::Full { path: "data".into(), free: weir_log::Size(1), reserve: weir_log::Size(2) };
        assert_eq!(sent(full.into()).kind(), ErrorKind::DiskFull);
    }
}
