//! The cluster as etcd had it at one moment. A view shares with the last one all that has not changed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;

use imbl::OrdMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weir_base::{NodeId, Result, Revision, TopicId};
use weir_catalog::{Catalog, Change, FORMAT, TopicRecord, changed_keys};
use weir_partition::{DiskEpoch, Membership, Placement, Session};
use weir_settings::Advertised;

use super::keys::{self, decode};
use crate::{ClusterError, Condition, Etcd, Event, Lease, Stored};

/// Tells a folder of `log.dirs` from any other that has been at its path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct DiskId(pub String);

/// What a broker whose lease is running says of itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    pub session: Session,
    /// Tells a restart from a second broker that has been given the same id.
    pub disks: BTreeSet<DiskId>,
    #[serde(rename = "stint")]
    pub disk_epoch: DiskEpoch,
    /// The hash of its session and the cluster's secret.
    pub secret: String,
    pub address: Advertised,
    pub kafka: Option<Advertised>,
    pub version: String,
    /// The format that it writes to etcd. Format 1 did not say.
    pub format: Option<u32>,
    /// The digest of its configuration file.
    pub file: String,
    /// It wants to be relieved of what it leads.
    pub is_stopping: bool,
    /// It wants the same, until its disk answers again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_stalled: bool,
}

impl Registration {
    pub fn can_serve(&self) -> bool {
        !self.is_stopping && !self.is_stalled
    }

    /// Such a broker may wake from a pause after the migration. It cannot read the catalog, so it counts as down.
    pub fn is_of_earlier_release(&self) -> bool {
        self.format < Some(FORMAT)
    }
}

/// A value, and what a change to it is fenced by.
#[derive(Clone, Debug, PartialEq)]
pub struct Versioned<T> {
    pub revision: Revision,
    pub lease: Option<Lease>,
    pub value: T,
}

impl<T: DeserializeOwned> Versioned<T> {
    fn decode(stored: &Stored) -> Result<Self> {
        Ok(Self { revision: stored.revision, lease: stored.lease, value: decode(stored)? })
    }
}

impl<T> Deref for Versioned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

pub type Members = BTreeMap<NodeId, Versioned<Registration>>;

#[derive(Clone, Default)]
pub struct View {
    /// It has every change up to this revision of etcd's.
    pub revision: Revision,
    /// The last transaction of any broker's. Brokers compare their views by this.
    pub latest: Revision,
    pub format: u32,
    pub catalog: Catalog,
    /// The names of the catalog's topics.
    names: OrdMap<TopicId, String>,
    pub controller: Option<Versioned<Session>>,
    pub members: Arc<Members>,
    /// Brokers that are given no replicas.
    pub drained: BTreeSet<NodeId>,
    /// Brokers that are down, and that an operator has said not to wait for.
    pub written_off: BTreeSet<NodeId>,
    /// One key for each topic, since a transaction has room for only so many.
    pub placements: OrdMap<TopicId, Arc<Versioned<Vec<Placement>>>>,
}

impl View {
    /// Reads all of it.
    pub async fn read(etcd: &dyn Etcd) -> Result<Self> {
        let (catalog_read_at, catalog) = etcd.read(keys::CATALOG).await?;
        let mut view = Self::default();
        view.apply(catalog.into_iter().map(Event::Put))?;
        let (revision, state) = etcd.read(keys::STATE).await?;
        let revision_of = |key: &str| state.iter().find(|stored| stored.key == key).map(|stored| stored.revision);
        let has_catalog_changed = match revision_of(keys::CATALOG_COMMIT) {
            Some(commit) => commit != view.catalog.revision,
            // A single broker's entries are copied in by many transactions, of which only the last is a commit.
            None => view.catalog.revision != Revision(0) || revision_of(keys::LATEST) > Some(catalog_read_at),
        };
        if has_catalog_changed {
            return Box::pin(Self::read(etcd)).await;
        }
        view.apply(state.into_iter().map(Event::Put))?;
        view.revision = revision;
        Ok(view)
    }

    /// Takes up the changes of one revision or more.
    pub fn apply(&mut self, events: impl IntoIterator<Item = Event>) -> Result<()> {
        let topics_before = self.catalog.topics.clone();
        for event in events {
            let revision = match &event {
                Event::Put(stored) => self.put(stored).map(|()| stored.revision)?,
                Event::Delete { key, revision } => self.delete(key).map(|()| *revision)?,
            };
            self.revision = self.revision.max(revision);
        }
        for name in changed_keys(&topics_before, &self.catalog.topics) {
            if let Some(old) = topics_before.get(name) {
                self.names.remove(&old.id);
            }
            if let Some(new) = self.catalog.topics.get(name) {
                self.names.insert(new.id.clone(), name.clone());
            }
        }
        Ok(())
    }

    fn put(&mut self, stored: &Stored) -> Result<()> {
        match stored.key.as_str() {
            keys::LATEST => self.latest = stored.revision,
            keys::CONTROLLER => self.controller = Some(Versioned::decode(stored)?),
            keys::DRAINED => self.drained = decode(stored)?,
            keys::CATALOG => {
                self.format = decode(stored)?;
                self.catalog.revision = stored.revision;
                if self.format > FORMAT {
                    return Err(ClusterError::NewerFormat { found: self.format }.into());
                }
            }
            key if key.starts_with(keys::WRITTEN_OFF) => drop(self.written_off.insert(decode(stored)?)),
            key if key.starts_with(keys::MEMBERS) => {
                let member: Versioned<Registration> = Versioned::decode(stored)?;
                Arc::make_mut(&mut self.members).insert(member.session.node, member);
            }
            key => {
                if let Some(entry) = key.strip_prefix(keys::CATALOG) {
                    self.catalog.apply(Change::Put(entry.into(), decode(stored)?))?;
                } else if let Some(topic) = key.strip_prefix(keys::PLACEMENTS) {
                    self.placements.insert(TopicId::from_text(topic), Arc::new(Versioned::decode(stored)?));
                }
            }
        }
        Ok(())
    }

    fn delete(&mut self, key: &str) -> Result<()> {
        if key == keys::CONTROLLER {
            self.controller = None;
        } else if key.starts_with(keys::WRITTEN_OFF) {
            self.written_off.retain(|&node| keys::written_off(node) != key);
        } else if key.starts_with(keys::MEMBERS) {
            Arc::make_mut(&mut self.members).retain(|&node, _| keys::member(node) != key);
        } else if let Some(entry) = key.strip_prefix(keys::CATALOG) {
            self.catalog.apply(Change::Delete(entry.into()))?;
        } else if let Some(topic) = key.strip_prefix(keys::PLACEMENTS) {
            self.placements.remove(&TopicId::from_text(topic));
        }
        Ok(())
    }

    /// A topic of the catalog, and its name.
    pub fn topic(&self, id: &TopicId) -> Option<(&String, &TopicRecord)> {
        self.catalog.topics.get_key_value(self.names.get(id)?)
    }

    /// The topics that are in the catalog, or still have placements.
    pub fn all_topics(&self) -> impl Iterator<Item = &TopicId> {
        self.names.keys().chain(self.placements.keys())
    }

    /// The topics whose placements are not as they were in an `earlier` view.
    pub fn placements_changed_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a TopicId> {
        changed_keys(&earlier.placements, &self.placements)
    }

    pub fn placement(&self, topic: &TopicId, index: u32) -> Option<&Placement> {
        self.placements.get(topic)?.get(index as usize)
    }

    /// A partition's leader, if that is a member.
    pub fn leader(&self, topic: &TopicId, index: u32) -> Option<NodeId> {
        let placement = self.placement(topic, index)?;
        placement.leading().filter(|_| placement.leader.is_some_and(|leader| self.has(leader)))
    }

    /// The brokers that may be given new replicas.
    pub fn assignable(&self) -> Vec<NodeId> {
        self.members.keys().copied().filter(|&node| self.is_up(node) && !self.drained.contains(&node)).collect()
    }

    pub fn if_member_unchanged(&self, node: NodeId) -> Condition {
        (keys::member(node), self.members.get(&node).map(|member| member.revision).unwrap_or_default())
    }

    pub fn if_placements_unchanged(&self, topic: &TopicId) -> Condition {
        (keys::placements(topic), self.placements.get(topic).map(|stored| stored.revision).unwrap_or_default())
    }
}

impl Membership for View {
    fn has(&self, session: Session) -> bool {
        is_among(&self.members, session)
    }

    fn is_up(&self, node: NodeId) -> bool {
        self.members.get(&node).is_some_and(|member| member.can_serve() && !member.is_of_earlier_release())
    }
}

pub fn is_among(members: &Members, session: Session) -> bool {
    members.get(&session.node).is_some_and(|member| member.session == session && !member.is_of_earlier_release())
}
