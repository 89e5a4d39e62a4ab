//! Why a pass stopped.

use weir_log::Offset;

use crate::policy::MAX_TRAPS_IN_A_ROW;

/// The result of cleaning.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a pass stopped. It commits nothing further, and can be tried again.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The log is damaged, or the disk failed.
    #[error(transparent)]
    Log(#[from] weir_log::Error),
    /// The policy cannot load, timed out, or lacks a schema.
    #[error("{0}")]
    Policy(String),
    /// The policy keeps trapping.
    #[error("{}: {cause}", trapped_up_to(*last))]
    Traps {
        /// The last record of those in a row.
        last: Offset,
        /// Its trap, which may quote it.
        cause: String,
    },
    /// A `.facts` file was wrong despite its checksum.
    #[error("there are facts of {facts} records, and it has {records}")]
    WrongFacts {
        /// How many records the facts are of.
        facts: u64,
        /// How many the segment has.
        records: u64,
    },
    /// The other replicas did not follow in time, or this one no longer leads.
    #[error("{0}")]
    Replicas(String),
    /// A lost record may be one that a tombstone hides, or that outranks another.
    #[error(
        "it may have lost records from offset {from} on, which another replica may have; see `weir cluster status`"
    )]
    HasLosses {
        /// The first of them.
        from: Offset,
    },
    /// A new leader has yet to hear of the catalog as of its election.
    #[error("this broker is not ready to clean {partition}")]
    NotReady {
        /// As in `orders-0`.
        partition: String,
    },
    /// A key index numbers its records.
    #[error("it has more than {most} records, which is the most that a key index takes; use more partitions")]
    TooManyRecords {
        /// The limit.
        most: usize,
    },
    /// The pass's [`Permit`](crate::Permit) was revoked.
    #[error("the topic's settings or its groups changed, or the broker is stopping")]
    Revoked,
}

impl Error {
    /// Its text without anything that may quote a record, since no erasure reaches the broker's log.
    pub fn for_log(&self) -> String {
        match self {
            Self::Traps { last, .. } => format!("{}; `weir topic describe` shows the trap", trapped_up_to(*last)),
            _ => self.to_string(),
        }
    }
}

fn trapped_up_to(last: Offset) -> String {
    format!("the policy trapped on {MAX_TRAPS_IN_A_ROW} records in a row, up to offset {last}")
}

impl From<weir_log::Damage> for Error {
    fn from(damage: weir_log::Damage) -> Self {
        Self::Log(damage.into())
    }
}
