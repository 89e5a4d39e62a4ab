//! Why a pass stopped.

use weir_log::Offset;

use crate::facts::MAX_TRAPS_IN_A_ROW;

/// The result of cleaning.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a pass stopped. It commits nothing further, and can be tried again.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The log is damaged, or the disk failed.
    #[error(transparent)]
    Log(#[from] weir_log::Error),
    /// The policy cannot load, or timed out.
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
    /// The other replicas did not follow in time, or this one no longer leads.
    #[error("{0}")]
    Replicas(String),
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
