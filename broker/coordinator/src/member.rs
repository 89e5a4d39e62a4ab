//! A group's members, and what passes between them and the group.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use weir_log::Timestamp;

use crate::MemberError;

/// Bytes that only the members read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Opaque(pub Vec<u8>);

impl From<Opaque> for String {
    fn from(bytes: Opaque) -> Self {
        BASE64_STANDARD.encode(bytes.0)
    }
}

impl TryFrom<String> for Opaque {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        BASE64_STANDARD.decode(text).map(Self)
    }
}

/// A way of sharing out the work that a member knows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Protocol {
    /// Its name, such as `range`.
    pub name: String,
    /// What the leader needs to know of the member to use it.
    pub metadata: Opaque,
}

/// What a member says of itself as it joins.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Join {
    /// Set for a static member, which keeps its place when it restarts.
    pub instance_id: Option<String>,
    /// The client's name for itself.
    pub client_id: String,
    /// Where it connects from.
    pub client_host: String,
    /// The kind of group, such as `consumer`.
    pub protocol_type: String,
    /// Most preferred first.
    pub protocols: Vec<Protocol>,
    /// The topics that it subscribes to, if it is a consumer.
    pub topics: Option<BTreeSet<String>>,
    /// How long it may be silent.
    pub session_timeout: Duration,
    /// How long it may take to join again.
    pub rebalance_timeout: Duration,
}

impl Join {
    pub(crate) fn metadata(&self, protocol: &str) -> Option<&Opaque> {
        self.protocols.iter().find(|known| known.name == protocol).map(|known| &known.metadata)
    }
}

/// Who a request says that it is from.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    /// The id that the group gave it.
    pub member_id: &'a str,
    /// Its `group.instance.id`.
    pub instance_id: Option<&'a str>,
    /// The generation that it last joined.
    pub generation: i32,
}

/// A member's place in a generation.
#[derive(Clone, Debug)]
pub struct Joined {
    /// Its id.
    pub member_id: String,
    /// The generation.
    pub generation: i32,
    /// The protocol that the members chose.
    pub protocol: String,
    /// The member that shares out the work.
    pub leader: String,
    /// For the leader: each member's id, instance id and metadata.
    pub members: Vec<(String, Option<String>, Opaque)>,
    /// The work has been shared out already, and stays as it is.
    pub is_assigned: bool,
}

/// A member's share of the work.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    /// As the leader wrote it.
    pub bytes: Opaque,
    /// The same by topic, if it is a consumer.
    pub partitions: BTreeMap<String, Vec<i32>>,
}

/// A member's share, and the terms on which it has it.
#[derive(Clone, Debug)]
pub struct Synced {
    /// The kind of group.
    pub protocol_type: String,
    /// The protocol that the members chose.
    pub protocol: String,
    /// Its share.
    pub assignment: Opaque,
}

pub(crate) type Waiter<T> = oneshot::Sender<Result<T, MemberError>>;

/// Whoever has hung up needs no answer.
pub(crate) fn answer<T>(waiter: Option<Waiter<T>>, result: impl FnOnce() -> Result<T, MemberError>) {
    if let Some(waiter) = waiter {
        let _ = waiter.send(result());
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Member {
    pub join: Join,
    pub assignment: Assignment,
    #[serde(skip)]
    pub seen_at: Timestamp,
    #[serde(skip)]
    pub joining: Option<Waiter<Joined>>,
    #[serde(skip)]
    pub syncing: Option<Waiter<Synced>>,
}

impl Member {
    pub fn new(join: Join, now: Timestamp) -> Self {
        Self { join, assignment: Assignment::default(), seen_at: now, joining: None, syncing: None }
    }

    /// One who waits for the group cannot send heartbeats meanwhile.
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.joining.is_none() && self.syncing.is_none() && self.seen_at + self.join.session_timeout <= now
    }

    pub fn dismiss(&mut self, why: &MemberError) {
        answer(self.joining.take(), || Err(why.clone()));
        answer(self.syncing.take(), || Err(why.clone()));
    }
}
