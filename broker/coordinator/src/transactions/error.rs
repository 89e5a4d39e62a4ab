//! Why a transaction's coordinator turns a request down.

use serde::{Deserialize, Serialize};
use weir_base::{Cause, ErrorKind};

/// Why a transaction's coordinator turns a request down.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum TransactionError {
    #[error("a transactional id is 1 to {longest} bytes of printable text, and does not start with __weir")]
    InvalidId { longest: usize },
    #[error("transaction.timeout.ms must be from 1 to {most}, which is the broker's transaction.max.timeout.ms")]
    InvalidTimeout { most: u128 },
    #[error("this transactional id has expired, or has another producer id; start a new producer")]
    UnknownProducer,
    #[error("a newer producer has this transactional id, or the transaction has timed out and was aborted")]
    Fenced,
    #[error("the producer has no open transaction with these partitions or this group; add them first")]
    NotEnrolled,
    #[error("the producer has no transaction that can end in this way")]
    NothingToEnd,
    #[error("the producer's last transaction is still being ended; try again")]
    Busy,
    #[error("this Idempotency-Key was used for another body; give each request its own")]
    KeyReused,
    #[error(
        "the request with this Idempotency-Key was written, but the topic has since changed where its records go, so their offsets are unknown"
    )]
    PlacesUnknown,
}

impl Cause for TransactionError {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::KeyReused | Self::PlacesUnknown => ErrorKind::InUse,
            _ => ErrorKind::Transaction,
        }
    }
}
