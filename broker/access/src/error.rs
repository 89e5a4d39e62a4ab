//! Why someone is turned away.

use weir_base::{Cause, ErrorKind};

/// Why someone is turned away.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum AccessError {
    #[error("the user name or the secret is wrong")]
    WrongLogin,
    #[error("the broker's users have changed; log in again")]
    UsersChanged,
    #[error("the SCRAM message is malformed, or asks for channel binding or another's name")]
    MalformedScram,
    #[error("user {user} needs {need}; grant that in [users.{user}], and reload")]
    Forbidden { user: String, need: String },
}

impl Cause for AccessError {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::WrongLogin | Self::UsersChanged | Self::MalformedScram => ErrorKind::Unauthenticated,
            Self::Forbidden { .. } => ErrorKind::Forbidden,
        }
    }
}
