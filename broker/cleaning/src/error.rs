//! Why a request to clean, hold, erase or explain fails.

use weir_base::{Cause, ErrorKind, quoted};
use weir_log::Offset;

/// The most bytes that a subject may have.
pub const LONGEST_SUBJECT: usize = 1024;

/// The most subjects of one erasure. Their hashes have to fit one change in etcd.
pub const MOST_SUBJECTS: usize = 20_000;

/// Why a request to clean, hold, erase or explain fails.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum CleaningError {
    #[error("cannot start {count} threads ({cause}); lower log.cleaner.threads")]
    NoThreads { count: usize, cause: rayon::ThreadPoolBuildError },
    #[error("{cause}")]
    BrokenPolicy { cause: String },
    #[error("{cause}")]
    UnusablePolicy { cause: String },
    #[error("{partition} is blocked: {cause}")]
    Blocked { partition: String, cause: PassError },
    #[error("{cause}; try again")]
    Interrupted { cause: PassError },
    #[error(
        "the policy, settings or holds of topic {topic} have changed since that dry run; nothing was removed, so make another dry run"
    )]
    ChangedSinceDryRun { topic: String },
    #[error(
        "nothing was done, since the rules of topic {topic} have been changed, approved or put back since that preview; look at the undo again"
    )]
    ChangedSincePreview { topic: String },
    #[error("the policy, settings or holds of topic {topic} changed meanwhile; try again")]
    RulesChanged { topic: String },
    #[error("the topic's policy changed meanwhile; try again")]
    PolicyChanged,
    #[error("topic {topic} is only compacted; add delete to its cleanup.policy")]
    OnlyCompacted { topic: String },
    #[error("topic {topic} removes nothing for now: {cause}")]
    RemovesNothing { topic: String, cause: String },
    #[error("offset {offset} has not been written; the partition ends before {end}")]
    Unwritten { offset: Offset, end: Offset },

    #[error("{} is not a subject; give 1 to {LONGEST_SUBJECT} bytes", quoted(subject))]
    InvalidSubject { subject: String },
    #[error(
        "the records of topic {topic} have no subjects; give it a policy that states `subject`, and check it with `weir explain`"
    )]
    NoSubjects { topic: String },
    #[error("topic {topic} has a hold or a pending erasure, and its policy gives no record a subject; mend the policy")]
    OrdersWithoutSubjects { topic: String },
    #[error("topic {topic} has no hold on {}", quoted(subject))]
    UnknownHold { topic: String, subject: String },
    #[error("topic {topic} has no erasure {}", quoted(id))]
    UnknownErasure { topic: String, id: String },
    #[error("there is no erasure {} across topics; `weir erase --list` shows them", quoted(id))]
    UnknownJointErasure { id: String },
    #[error("an erasure takes 1 to {MOST_SUBJECTS} subjects, and this has {count}; send them in parts")]
    SubjectCount { count: usize },
    #[error("no topic matches {}; see `weir topic list`", quoted(pattern))]
    NoMatch { pattern: String },
    #[error("topics is empty; give names or patterns, such as \"shop.*\"")]
    NoTopics,
    #[error("none of those topics has a policy that gives its records a `subject`; nothing was ordered")]
    NoneHasSubjects,
    #[error("the undo has begun, and goes on by itself; topic {topic} is not cleaned until it is complete ({cause})")]
    UndoUnfinished { topic: String, cause: weir_base::Error },
}

impl Cause for CleaningError {
    fn kind(&self) -> ErrorKind {
        use CleaningError::*;
        match self {
            NoThreads { .. } => ErrorKind::InvalidConfig,
            BrokenPolicy { .. } | Blocked { .. } | OnlyCompacted { .. } | RemovesNothing { .. } => ErrorKind::Blocked,
            UndoUnfinished { .. } => ErrorKind::InDoubt,
            NoMatch { .. } => ErrorKind::UnknownTopic,
            UnusablePolicy { .. } | NoSubjects { .. } | NoneHasSubjects => ErrorKind::InvalidPolicy,
            Interrupted { .. }
            | ChangedSinceDryRun { .. }
            | ChangedSincePreview { .. }
            | RulesChanged { .. }
            | PolicyChanged => ErrorKind::Interrupted,
            Unwritten { .. } => ErrorKind::Unwritten,
            InvalidSubject { .. } | SubjectCount { .. } | NoTopics => ErrorKind::InvalidName,
            OrdersWithoutSubjects { .. } => ErrorKind::Held,
            UnknownHold { .. } => ErrorKind::UnknownHold,
            UnknownErasure { .. } | UnknownJointErasure { .. } => ErrorKind::UnknownErasure,
        }
    }
}

/// Why a pass over one partition stopped.
#[derive(Debug, thiserror::Error)]
pub enum PassError {
    #[error(transparent)]
    Cleaner(#[from] weir_cleaner::Error),
    /// Without groups' offsets, every record would look as if nobody had yet to read it.
    #[error(transparent)]
    GroupsUnknown(weir_base::Error),
    #[error(transparent)]
    ReceiptsNotStored(weir_base::Error),
    #[error("the cleaner panicked, which is a fault in weir; the broker's log has the details")]
    Panicked,
}

impl PassError {
    pub(crate) fn is_revoked(&self) -> bool {
        matches!(self, Self::Cleaner(weir_cleaner::Error::Revoked))
    }

    pub(crate) fn is_not_ready(&self) -> bool {
        matches!(self, Self::Cleaner(weir_cleaner::Error::NotReady { .. }))
    }

    pub(crate) fn is_of_replicas(&self) -> bool {
        matches!(self, Self::Cleaner(weir_cleaner::Error::Replicas(_)))
    }

    /// Its text without anything that may quote a record.
    pub(crate) fn for_log(&self) -> String {
        if let Self::Cleaner(error) = self { error.for_log() } else { self.to_string() }
    }

    /// What to tell whoever asked for the pass.
    pub(crate) fn in_partition(self, partition: &str) -> weir_base::Error {
        if self.is_revoked() || self.is_not_ready() || self.is_of_replicas() {
            return CleaningError::Interrupted { cause: self }.into();
        }
        CleaningError::Blocked { partition: partition.into(), cause: self }.into()
    }
}
