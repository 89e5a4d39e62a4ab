//! Someone who has been let in.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use weir_base::Result;

use crate::{AccessError, Grant, Need, Right, User};

/// The `tracing` target of the lines that say who did what.
pub const AUDIT: &str = "audit";

/// Someone who has been let in.
#[derive(Clone, Debug)]
pub struct Caller {
    /// `None` on a broker without users, where anyone may do anything.
    pub(crate) user: Option<Arc<User>>,
    pub(crate) peer: SocketAddr,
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
        Err(AccessError::Forbidden { user: self.name().into(), need: need.to_string() }.into())
    }

    /// Logs what the caller is about to do. It comes first, so that neither a crash nor a hang-up can hide it.
    pub fn audit(&self, act: impl fmt::Display) {
        tracing::info!(target: AUDIT, user = self.name(), peer = %self.peer, "asks to {act}");
    }

    /// The patterns of the topics on which the caller has this `right`.
    pub fn patterns(&self, right: Right) -> Vec<String> {
        let Some(user) = &self.user else { return vec!["*".into()] };
        let gives_it = |grant: Grant| matches!(grant, Grant::Topics(given) if given == right || given == Right::Admin);
        user.grants().into_iter().filter(|&(grant, _)| gives_it(grant)).map(|(_, pattern)| pattern).collect()
    }

    /// Whether the broker has no users.
    pub fn is_anonymous(&self) -> bool {
        self.user.is_none()
    }

    /// The user's name.
    pub fn name(&self) -> &str {
        self.user.as_ref().map_or("(anonymous)", |user| &user.name)
    }
}
