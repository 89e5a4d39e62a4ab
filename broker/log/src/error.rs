//! What can go wrong in a log, and what to do about it.

use std::io;
use std::ops::Range;
use std::path::PathBuf;

use crate::batch::Flaw;
use crate::{Offset, Size};

/// The result of an operation on a log.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed operation on a log.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },

    #[error(transparent)]
    Damaged(#[from] Damage),

    #[error("{} is damaged ({cause}); restore it from a backup, or see `weir verify`", path.display())]
    BadFile { path: PathBuf, cause: String },

    #[error("{} has format version {found} and this weir reads up to {known}; run a newer weir", path.display())]
    NewerFormat { path: PathBuf, found: u32, known: u32 },

    #[error("{} is in use by another broker; stop that one, or choose another folder in log.dirs", path.display())]
    Locked { path: PathBuf },

    #[error("offset {offset} is outside the log; ask for one from {} to {}", log.start, log.end)]
    OutOfRange { offset: Offset, log: Range<Offset> },

    #[error("the batch is not valid: {0}")]
    InvalidBatch(#[from] Flaw),

    #[error(transparent)]
    Misorder(#[from] Misorder),

    #[error("cannot import {}: {cause}", path.display())]
    Foreign { path: PathBuf, cause: String },

    #[error("a batch of {size} bytes is larger than {setting} ({limit}); send less, or raise that setting")]
    TooLarge { size: Size, setting: &'static str, limit: Size },

    #[error(
        "{} has {free} bytes free, and weir leaves {reserve} for cleaning (log.min.free.bytes); free some space, and try again",
        path.display()
    )]
    Full { path: PathBuf, free: Size, reserve: Size },

    #[error("the disk failed a read in {}, or a file there was cut short; see the kernel's log", path.display())]
    ReadFailed { path: PathBuf },

    #[error("{} has stopped: {cause}", path.display())]
    Stopped { path: PathBuf, cause: String },
}

impl Error {
    /// Whether the cause is a file that does not exist.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }

    /// Whether the cause is a lack of space.
    pub fn is_full(&self) -> bool {
        match self {
            Self::Io { cause, .. } => matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded),
            other => matches!(other, Self::Full { .. }),
        }
    }
}

/// Why a producer's batch does not follow its last one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum Misorder {
    #[error("producer {id} is at epoch {current}, and sent a batch of epoch {sent}; start a new producer")]
    Epoch { id: i64, sent: i16, current: i16 },
    #[error("producer {id} sent sequence number {sent} where {expected} is next; send the missing batches first")]
    Sequence { id: i64, sent: i32, expected: i32 },
    #[error("the coordinator has not confirmed producer {id}'s transaction for this partition; send the batch again")]
    Unconfirmed { id: i64 },
    #[error("producer {id}'s transaction has ended; begin another")]
    Ended { id: i64 },
    #[error("producer {id} has an open transaction that this batch is not part of; end that first")]
    InTransaction { id: i64 },
}

/// A stretch of a segment that cannot be trusted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{} is damaged at byte {}, from offset {}: {flaw}; unless another replica has those records, restore the file from a backup, run `weir verify --repair`, or read on from offset {}",
    path.display(), bytes.start, offsets.start, offsets.end
)]
pub struct Damage {
    /// The segment's file.
    pub path: PathBuf,
    /// The bad bytes.
    pub bytes: Range<usize>,
    /// The offsets that those bytes may have held.
    pub offsets: Range<Offset>,
    /// What is wrong with them.
    pub flaw: Flaw,
}
