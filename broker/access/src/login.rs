//! Letting users in.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::Semaphore;
use weir_base::{Error, Result, blocking, quoted};

use crate::scram::Greeting;
use crate::{AccessError, Caller, Challenge, Mechanism, Secret, User, Users};

/// The broker's users.
pub struct Access {
    users: RwLock<Users>,
    /// Makes the salts of unknown names, which must not change from one attempt or broker to the next.
    decoy_key: Vec<u8>,
    /// Hashing is slow on purpose, so one secret is hashed at a time and guesses cannot take every core.
    hashing: Arc<Semaphore>,
    on_refusal: Box<dyn Fn() + Send + Sync>,
}

impl Access {
    /// `on_refusal` is told of each login that is refused.
    pub fn new(users: Users, decoy_key: &[u8], on_refusal: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            users: RwLock::new(users),
            decoy_key: decoy_key.into(),
            hashing: Arc::new(Semaphore::new(1)),
            on_refusal: Box::new(on_refusal),
        }
    }

    /// Replaces the users.
    pub fn set_users(&self, users: Users) {
        *self.users.write() = users;
    }

    /// Lets in someone who gives no name, if the broker has no users.
    pub fn admit_anonymous(&self, peer: SocketAddr) -> Option<Caller> {
        self.users.read().is_empty().then_some(Caller { user: None, peer })
    }

    /// Lets in a user who knows their secret.
    pub async fn log_in(&self, name: &str, secret: &[u8], peer: SocketAddr) -> Result<Caller> {
        let user = self.user_or_decoy(name);
        if !user.secret.is_known_to_be(secret) && !self.hash_matches(user.clone(), secret.to_vec()).await {
            return Err(self.refuse(name, peer));
        }
        Ok(Caller { user: Some(user), peer })
    }

    async fn hash_matches(&self, user: Arc<User>, secret: Vec<u8>) -> bool {
        let turn = self.hashing.clone().acquire_owned().await;
        blocking(move || {
            let _turn = turn;
            user.secret.is(&secret)
        })
        .await
    }

    /// Answers a SCRAM client's first message.
    pub fn challenge(&self, mechanism: Mechanism, first: &[u8]) -> Result<Challenge> {
        let greeting = Greeting::parse(first).ok_or(AccessError::MalformedScram)?;
        Ok(Challenge::new(mechanism, &greeting, self.user_or_decoy(greeting.name)))
    }

    /// Checks a SCRAM client's last message, and gives the broker's own proof in return.
    pub fn accept_proof(&self, challenge: Challenge, last: &[u8], peer: SocketAddr) -> Result<(Caller, String)> {
        match challenge.verify(last)? {
            Some(answer) => Ok((Caller { user: Some(challenge.user), peer }, answer)),
            None => Err(self.refuse(&challenge.user.name, peer)),
        }
    }

    /// The same caller with their current rights, unless a reload has taken their secret away.
    pub fn renew(&self, caller: &Caller) -> Result<Caller> {
        let Some(old) = &caller.user else {
            return Ok(self.admit_anonymous(caller.peer).ok_or(AccessError::UsersChanged)?);
        };
        let new = self.users.read().get(&old.name).filter(|new| new.secret == old.secret).cloned();
        Ok(Caller { user: Some(new.ok_or(AccessError::UsersChanged)?), peer: caller.peer })
    }

    /// An unknown name takes as long to refuse as a wrong secret, and looks the same.
    fn user_or_decoy(&self, name: &str) -> Arc<User> {
        let known = self.users.read().get(name).cloned();
        known.unwrap_or_else(|| Arc::new(User::new(name, Secret::decoy(name, &self.decoy_key))))
    }

    fn refuse(&self, name: &str, peer: SocketAddr) -> Error {
        // What is not a user's name may be a secret that was typed in the wrong place.
        let who = if self.users.read().contains_key(name) { quoted(name) } else { "an unknown user".into() };
        tracing::warn!("refused a login as {who} from {peer}");
        (self.on_refusal)();
        AccessError::WrongLogin.into()
    }
}
