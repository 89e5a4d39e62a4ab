//! How the data folders can disagree with the metadata.

use std::path::PathBuf;

use weir_base::{Cause, ErrorKind, TopicId};
use weir_catalog::LocalStore;

/// How the data folders can disagree with the metadata.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum FolderError {
    #[error(
        "{} and {} each have a {file}, so they belong to different brokers; take one out of log.dirs",
        first.display(), second.display()
    )]
    TwoBrokers { first: PathBuf, second: PathBuf, file: String },
    #[error("{cause}; log.dirs has no other folder")]
    NoneUsable { cause: String },
    #[error("{cause}; no other folder of log.dirs has {}", LocalStore::FILE)]
    MetadataOutOfReach { cause: String },
    #[error(
        "{} holds a log, but no folder of log.dirs has {}; restore that file, or list the folder that has it",
        path.display(), LocalStore::FILE
    )]
    LogWithoutMetadata { path: PathBuf },
    #[error("{} belongs to topic id {found}, not {wanted}; restore the right one", path.display())]
    OtherTopic { path: PathBuf, found: TopicId, wanted: TopicId },
    #[error("there are both {} and {}; move the stale one away", first.display(), second.display())]
    Twice { first: PathBuf, second: PathBuf },
    #[error("no usable folder of log.dirs has {topic}-{index} ({cause}); mend that, and restart")]
    OutOfReach { topic: String, index: u32, cause: String },
    #[error(
        "no folder of log.dirs has {topic}-{index}; mount its disk or restore it, or to go on without its records, create it empty; then restart"
    )]
    Missing { topic: String, index: u32 },
    #[error("{} holds {contents}; move it away", path.display())]
    Occupied { path: PathBuf, contents: &'static str },
    #[error("{} already holds a log; leave that partition out of the import, or delete its topic first", path.display())]
    AlreadyUsed { path: PathBuf },
}

impl Cause for FolderError {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Occupied { .. } | Self::AlreadyUsed { .. } => ErrorKind::TopicExists,
            _ => ErrorKind::Inconsistent,
        }
    }
}
