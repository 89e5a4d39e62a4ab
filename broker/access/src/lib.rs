//! Who is asking, and what they may do. Front ends ask here before they act.

mod caller;
mod error;
mod login;
mod scram;
mod secret;
mod user;

pub use caller::{AUDIT, Caller};
pub use error::AccessError;
pub use login::Access;
pub use scram::Challenge;
pub use secret::{Mechanism, Secret};
pub use user::{Grant, Need, Right, User, Users};

#[cfg(test)]
mod tests;
