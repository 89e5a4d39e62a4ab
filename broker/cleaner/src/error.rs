//! Why a pass stopped.

/// The result of cleaning.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a pass stopped. It commits nothing further, and can be tried again.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The log is damaged, or the disk failed.
    #[error(transparent)]
    Log(#[from] weir_log::Error),
    /// The policy cannot load, timed out or keeps trapping.
    #[error("{0}")]
    Policy(String),
    /// The other replicas did not follow in time, or this one no longer leads.
    #[error("{0}")]
    Replicas(String),
    /// The pass's [`Permit`](crate::Permit) was revoked.
    #[error("the topic's settings or its groups changed, or the broker is stopping")]
    Revoked,
}

impl From<weir_log::Damage> for Error {
    fn from(damage: weir_log::Damage) -> Self {
        Self::Log(damage.into())
    }
}
