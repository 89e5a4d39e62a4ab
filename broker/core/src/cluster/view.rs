//! The cluster as etcd had it at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::disks::{DiskId, Stint};
use super::links::{Condition, Etcd, Lease, Step, Stored};
use super::{NodeId, Placement, Session};
use crate::metadata::{Revision, TopicId};
use crate::settings::Advertised;
use crate::{Error, Result};

/// What every broker watches.
pub const STATE: &str = "state/";
/// Written with each commit to the catalog, which is too large to read at every change.
pub const CATALOG: &str = "state/catalog";
pub const CONTROLLER: &str = "state/controller";
pub const DRAINED: &str = "state/drained";
const MEMBERS: &str = "state/members/";
pub const PLACEMENTS: &str = "state/placements/";

/// A broker whose lease is running.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub session: Session,
    /// Tells a restart from a second broker that has been given the same id.
    pub disks: BTreeSet<DiskId>,
    pub stint: Stint,
    /// The hash of its session and the cluster's secret.
    pub secret: String,
    pub address: Advertised,
    pub kafka: Option<Advertised>,
    pub version: String,
    /// The digest of its configuration file.
    pub file: String,
    /// It wants to be relieved of what it leads.
    pub is_stopping: bool,
}

/// A value, and what a change to it is fenced by.
#[derive(Clone, Debug)]
pub struct Versioned<T> {
    pub value: T,
    pub revision: Revision,
    pub lease: Option<Lease>,
}

impl<T> Deref for Versioned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

#[derive(Clone, Debug, Default)]
pub struct View {
    pub revision: Revision,
    /// The catalog's last commit.
    pub catalog: Revision,
    pub controller: Option<Versioned<Session>>,
    pub members: BTreeMap<NodeId, Versioned<Member>>,
    /// Brokers that are given no replicas.
    pub drained: BTreeSet<NodeId>,
    /// One key for each topic, since a transaction has room for only so many.
    pub placements: BTreeMap<TopicId, Versioned<Vec<Placement>>>,
}

impl View {
    pub async fn read(etcd: &dyn Etcd) -> Result<Self> {
        let (revision, keys) = etcd.read(STATE).await?;
        let mut view = Self { revision, ..Self::default() };
        for stored in &keys {
            match stored.key.as_str() {
                CATALOG => view.catalog = stored.revision,
                CONTROLLER => view.controller = Some(decode(stored)?),
                DRAINED => view.drained = decode(stored)?.value,
                key if key.starts_with(MEMBERS) => {
                    let member: Versioned<Member> = decode(stored)?;
                    view.members.insert(member.session.node, member);
                }
                key => {
                    if let Some(id) = key.strip_prefix(PLACEMENTS) {
                        view.placements.insert(TopicId(id.into()), decode(stored)?);
                    }
                }
            }
        }
        Ok(view)
    }

    pub fn placement(&self, topic: &TopicId, index: u32) -> Option<&Placement> {
        self.placements.get(topic)?.get(index as usize)
    }

    /// A partition's leader, if that is a member.
    pub fn leader(&self, topic: &TopicId, index: u32) -> Option<NodeId> {
        let placement = self.placement(topic, index)?;
        placement.leading().filter(|_| placement.leader.is_some_and(|leader| self.has(leader)))
    }

    pub fn has(&self, session: Session) -> bool {
        self.members.get(&session.node).is_some_and(|member| member.session == session)
    }

    /// Whether the broker is a member, and means to stay one.
    pub fn is_up(&self, node: NodeId) -> bool {
        self.members.get(&node).is_some_and(|member| !member.is_stopping)
    }

    /// The brokers that may be given new replicas.
    pub fn takers(&self) -> Vec<NodeId> {
        self.members.keys().copied().filter(|&node| self.is_up(node) && !self.drained.contains(&node)).collect()
    }

    pub fn if_member_unchanged(&self, node: NodeId) -> Condition {
        (member_key(node), self.members.get(&node).map(|member| member.revision).unwrap_or_default())
    }

    pub fn if_placements_unchanged(&self, topic: &TopicId) -> Condition {
        (placements_key(topic), self.placements.get(topic).map(|it| it.revision).unwrap_or_default())
    }
}

pub fn member_key(node: NodeId) -> String {
    format!("{MEMBERS}{node}")
}

pub fn placements_key(topic: &TopicId) -> String {
    format!("{PLACEMENTS}{topic}")
}

pub fn put(key: impl Into<String>, value: &impl Serialize, lease: Option<Lease>) -> Step {
    Step::Put(key.into(), json!(value).to_string().into_bytes(), lease)
}

pub fn decode<T: DeserializeOwned>(Stored { key, revision, lease, value }: &Stored) -> Result<Versioned<T>> {
    let unreadable = |error| Error::Inconsistent(format!("cannot read {key} in etcd ({error}); run a newer weir"));
    Ok(Versioned { value: serde_json::from_slice(value).map_err(unreadable)?, revision: *revision, lease: *lease })
}
