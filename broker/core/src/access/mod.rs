//! Who is asking, and what they may do. Front ends ask here before they act.

mod groups;
mod scram;
mod secret;
mod tls;
mod user;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

pub use scram::{Challenge, Mechanism};
pub use secret::Secret;
pub use tls::TlsFiles;
pub(crate) use tls::read_small_file;
pub use user::{Need, Right, User};

use crate::{Broker, Error, Result, blocking, name};

/// The `tracing` target of the lines that say who did what.
pub const AUDIT: &str = "audit";

/// Someone who has been let in.
#[derive(Clone, Debug)]
pub struct Caller {
    /// `None` on a broker without users, where anyone may do anything.
    user: Option<Arc<User>>,
    peer: SocketAddr,
}

impl Caller {
    /// Whether the caller has what it takes.
    pub fn may(&self, need: Need<'_>) -> bool {
        self.user.as_ref().is_none_or(|user| user.has(need))
    }

    /// Refuses a caller who has not.
    pub fn check(&self, need: Need<'_>) -> Result<()> {
        if self.may(need) {
            return Ok(());
        }
        let name = self.name();
        Err(Error::Forbidden(format!("user {name} needs {need}; grant that in [users.{name}], and reload")))
    }

    /// Logs what the caller is about to do. It comes first, so that neither a crash nor a hang-up can hide it.
    pub fn audit(&self, act: impl fmt::Display) {
        tracing::info!(target: AUDIT, user = self.name(), peer = %self.peer, "asks to {act}");
    }

    fn name(&self) -> &str {
        self.user.as_ref().map_or("(anonymous)", |user| &user.name)
    }
}

impl Broker {
    /// Lets in someone who gives no name, if the broker has no users.
    pub fn admit_anonymous(&self, peer: SocketAddr) -> Option<Caller> {
        self.settings().users.is_empty().then_some(Caller { user: None, peer })
    }

    /// Lets in a user who knows their secret.
    pub async fn log_in(&self, name: &str, secret: &[u8], peer: SocketAddr) -> Result<Caller> {
        let user = self.user_or_decoy(name);
        if !user.secret.is_known_to_be(secret) {
            // Hashing is slow on purpose, and guesses must not take every core.
            let turn = self.hashing.clone().acquire_owned().await;
            let (user, secret) = (user.clone(), secret.to_vec());
            if !blocking(move || (user.secret.is(&secret), turn)).await.0 {
                return Err(self.refuse_login(name, peer));
            }
        }
        Ok(Caller { user: Some(user), peer })
    }

    /// The same caller under the current settings, unless a reload has taken their secret away.
    pub fn renew(&self, caller: &Caller) -> Result<Caller> {
        let renewed = match &caller.user {
            None => self.admit_anonymous(caller.peer),
            Some(old) => (self.settings().users.get(&old.name).filter(|new| new.secret == old.secret))
                .map(|new| Caller { user: Some(new.clone()), peer: caller.peer }),
        };
        renewed.ok_or_else(|| Error::Unauthenticated("the broker's users have changed; log in again".into()))
    }

    /// An unknown name takes as long to refuse as a wrong secret, and looks the same.
    fn user_or_decoy(&self, name: &str) -> Arc<User> {
        let known = self.settings().users.get(name).cloned();
        known.unwrap_or_else(|| Arc::new(User::new(name, Secret::decoy(name, &self.seed.0))))
    }

    fn refuse_login(&self, name: &str, peer: SocketAddr) -> Error {
        // What is not a user's name may be a secret that was typed in the wrong place.
        let who = if self.settings().users.contains_key(name) { name::quoted(name) } else { "an unknown user".into() };
        tracing::warn!("refused a login as {who} from {peer}");
        self.metrics.count_refusal("login");
        Error::Unauthenticated("the user name or the secret is wrong".into())
    }
}
