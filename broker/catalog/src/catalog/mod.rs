//! A snapshot of the metadata, and its translation to and from entries.

mod history;

use std::fmt::Display;
use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use weir_base::{Revision, TopicId, random, unique_name};
use weir_cleaner::{Seed, SubjectList};
use weir_settings::Patterns;

use crate::keys::{self, Change};
use crate::{
    CatalogError, Coverage, JointErasure, Orders, PluginRecord, PolicyRecord, PolicyRevision, Schemas, Subjects,
    TopicRecord, split_orders,
};

/// The metadata as of one commit, or an edit of that.
#[derive(Clone)]
pub struct Catalog {
    /// The commit that it was read at. It is 0 if there has been none.
    pub revision: Revision,
    /// The secret under which keys and subjects are hashed.
    pub seed: Seed,
    /// What tells this data from any other cluster's.
    pub cluster_id: String,
    /// The digest of the configuration file that brokers who share the catalog go by.
    pub file: Option<String>,
    /// Those of the files that it has replaced, oldest first.
    pub former_files: Vec<String>,
    /// The defaults for topics that the configuration file last gave.
    pub defaults: OrdMap<String, String>,
    /// The same for its sections with patterns.
    pub patterns: Arc<Patterns>,
    /// By name.
    pub topics: OrdMap<String, TopicRecord>,
    /// For the topics that have any.
    pub orders: OrdMap<TopicId, Orders>,
    /// By id.
    pub joint_erasures: OrdMap<u64, JointErasure>,
    /// The subjects of each, which are stored apart because they may be many.
    pub joint_subjects: OrdMap<u64, SubjectList>,
    /// By name.
    pub policies: OrdMap<String, PolicyRecord>,
    /// Those that have been replaced or deleted, by name and revision.
    pub former_policies: OrdMap<String, PolicyRevision>,
    /// By name.
    pub plugins: OrdMap<String, PluginRecord>,
    /// Deleted topics whose folders may still be there: each one's name and number of partitions.
    pub deleted: OrdMap<TopicId, (String, u32)>,
    /// The schema registry.
    pub schemas: Schemas,
}

/// An empty catalog, whose seed and id are stored by its first commit.
impl Default for Catalog {
    fn default() -> Self {
        Self {
            revision: Revision(0),
            seed: Seed(random()),
            cluster_id: unique_name(),
            file: None,
            former_files: Vec::new(),
            defaults: OrdMap::new(),
            topics: OrdMap::new(),
            orders: OrdMap::new(),
            patterns: Arc::default(),
            joint_erasures: OrdMap::new(),
            joint_subjects: OrdMap::new(),
            former_policies: OrdMap::new(),
            policies: OrdMap::new(),
            plugins: OrdMap::new(),
            deleted: OrdMap::new(),
            schemas: Schemas::default(),
        }
    }
}

impl Catalog {
    /// A topic's holds and erasures.
    pub fn orders_of(&self, topic: &TopicId) -> Orders {
        self.orders.get(topic).cloned().unwrap_or_default()
    }

    /// Edits them.
    pub fn edit_orders<T>(&mut self, topic: &TopicId, edit: impl FnOnce(&mut Orders) -> T) -> T {
        let orders = self.orders.entry(topic.clone()).or_default();
        let answer = edit(orders);
        if orders.is_empty() {
            self.orders.remove(topic);
        }
        answer
    }

    /// Removes a deleted topic's holds and erasures. Joint receipts keep their figures.
    pub fn remove_orders(&mut self, name: &str, topic: &TopicId) {
        for erasure in self.orders.remove(topic).unwrap_or_default().erasures().values() {
            if let Subjects::Joint { joint } = erasure.subject
                && let Some(joint) = self.joint_erasures.get_mut(&joint)
            {
                joint.topics.insert(name.into(), Coverage::Deleted(erasure.clone()));
            }
        }
    }

    /// The name of a topic's policy, be that its own or a pattern's.
    pub fn policy_of(&self, topic: &str) -> Option<&str> {
        let own = self.topics.get(topic)?.config.get("weir.policy").map(String::as_str);
        own.or_else(|| Some(self.patterns.settings_for(topic).get("weir.policy")?.value))
            .filter(|name| !name.is_empty())
    }

    /// The topics whose `weir.policy` is `policy`.
    pub fn topics_naming(&self, policy: &str) -> Vec<String> {
        self.topics.keys().filter(|topic| self.policy_of(topic) == Some(policy)).cloned().collect()
    }

    /// Every entry.
    pub fn entries(&self) -> Vec<Change> {
        self.changes_since(&Self::default())
    }

    /// What turns `old` into this.
    pub fn changes_since(&self, old: &Self) -> Vec<Change> {
        let mut changes = Vec::new();
        if old.revision == Revision(0) {
            changes.push(Change::Put(keys::SEED.into(), json!(self.seed.0)));
            changes.push(Change::Put(keys::CLUSTER.into(), json!(self.cluster_id)));
        }
        if self.file != old.file {
            changes.push(Change::Put(keys::FILE.into(), json!(self.file)));
        }
        if self.former_files != old.former_files {
            changes.push(Change::Put(keys::FORMER_FILES.into(), json!(self.former_files)));
        }
        changes.extend(diff(keys::DEFAULTS, &old.defaults, &self.defaults));
        if self.patterns != old.patterns {
            changes.push(Change::Put(keys::PATTERNS.into(), json!(self.patterns)));
        }
        changes.extend(diff(keys::FORMER_POLICIES, &old.former_policies, &self.former_policies));
        changes.extend(diff(keys::JOINT_SUBJECTS, &old.joint_subjects, &self.joint_subjects));
        changes.extend(diff(keys::JOINT_ERASURES, &old.joint_erasures, &self.joint_erasures));
        changes.extend(diff(keys::TOPICS, &old.topics, &self.topics));
        changes.extend(diff(keys::POLICIES, &old.policies, &self.policies));
        changes.extend(diff(keys::PLUGINS, &old.plugins, &self.plugins));
        changes.extend(diff(keys::DELETED, &old.deleted, &self.deleted));
        changes.extend(diff(keys::SCHEMAS, &old.schemas.texts, &self.schemas.texts));
        changes.extend(diff(keys::SCHEMA_IDS, &old.schemas.ids, &self.schemas.ids));
        changes.extend(diff(keys::SUBJECTS, &old.schemas.subjects, &self.schemas.subjects));
        if self.schemas.registry != old.schemas.registry {
            changes.push(Change::Put(keys::REGISTRY.into(), json!(self.schemas.registry)));
        }
        for topic in changed_keys(&old.orders, &self.orders) {
            let Some(new) = self.orders.get(topic) else {
                changes.extend([keys::holds_of(topic), keys::erasures_of(topic)].map(Change::DeleteAll));
                continue;
            };
            let old = old.orders_of(topic);
            changes.extend(diff(&keys::holds_of(topic), &old.holds, &new.holds));
            changes.extend(diff(&keys::erasures_of(topic), old.erasures(), new.erasures()));
        }
        changes
    }

    /// Makes a change that a store has.
    pub fn apply(&mut self, change: Change) -> Result<(), CatalogError> {
        match change {
            Change::Put(key, mut value) => {
                if key.starts_with(keys::TOPICS) {
                    for (key, value) in split_orders(&key, &mut value)? {
                        self.apply(Change::Put(key, value))?;
                    }
                }
                self.set(&key, Some(value)).map_err(|cause| CatalogError::UnreadableEntry { key, cause })
            }
            Change::Delete(key) => self.set(&key, None).map_err(|cause| CatalogError::UnreadableEntry { key, cause }),
            Change::DeleteAll(prefix) => {
                if let Some((topic, _)) = topic_and_rest(&prefix, keys::HOLDS) {
                    self.edit_orders(&topic, |orders| orders.holds.clear());
                } else if let Some((topic, _)) = topic_and_rest(&prefix, keys::ERASURES) {
                    self.edit_orders(&topic, Orders::clear_erasures);
                }
                Ok(())
            }
        }
    }

    fn set(&mut self, key: &str, value: Option<Value>) -> serde_json::Result<()> {
        if let Some((topic, subject)) = topic_and_rest(key, keys::HOLDS) {
            return self.edit_orders(&topic, |orders| set_in(&mut orders.holds, subject.into(), value));
        }
        if let Some((topic, id)) = topic_and_rest(key, keys::ERASURES) {
            let id: u64 = serde_json::from_str(id)?;
            let erasure = value.map(serde_json::from_value).transpose()?;
            self.edit_orders(&topic, |orders| match erasure {
                Some(erasure) => orders.put_erasure(erasure),
                None => orders.remove_erasure(id),
            });
            return Ok(());
        }
        let (kind, name) = key.split_at(key.find('/').map_or(key.len(), |slash| slash + 1));
        match (kind, value) {
            (keys::SEED, Some(value)) => self.seed = Seed(serde_json::from_value(value)?),
            (keys::CLUSTER, Some(value)) => self.cluster_id = serde_json::from_value(value)?,
            (keys::FILE, value) => self.file = serde_json::from_value(value.unwrap_or_default())?,
            (keys::FORMER_FILES, value) => self.former_files = serde_json::from_value(value.unwrap_or(json!([])))?,
            (keys::DEFAULTS, value) => set_in(&mut self.defaults, name.into(), value)?,
            (keys::PATTERNS, value) => self.patterns = serde_json::from_value(value.unwrap_or(json!({})))?,
            (keys::FORMER_POLICIES, value) => set_in(&mut self.former_policies, name.into(), value)?,
            (keys::JOINT_SUBJECTS, value) => set_in(&mut self.joint_subjects, serde_json::from_str(name)?, value)?,
            (keys::JOINT_ERASURES, value) => set_in(&mut self.joint_erasures, serde_json::from_str(name)?, value)?,
            (keys::TOPICS, value) => set_in(&mut self.topics, name.into(), value)?,
            (keys::POLICIES, value) => set_in(&mut self.policies, name.into(), value)?,
            (keys::PLUGINS, value) => set_in(&mut self.plugins, name.into(), value)?,
            (keys::DELETED, value) => set_in(&mut self.deleted, TopicId::from_text(name), value)?,
            (keys::SCHEMAS, value) => set_in(&mut self.schemas.texts, name.into(), value)?,
            (keys::SCHEMA_IDS, value) => set_in(&mut self.schemas.ids, name.into(), value)?,
            (keys::SUBJECTS, value) => set_in(&mut self.schemas.subjects, name.into(), value)?,
            (keys::REGISTRY, Some(value)) => self.schemas.registry = serde_json::from_value(value)?,
            _ => {}
        }
        Ok(())
    }
}

/// The keys that were added, changed or removed. What the two maps share is not looked at.
pub fn changed_keys<'a, K: Ord, V: PartialEq>(
    old: &'a OrdMap<K, V>,
    new: &'a OrdMap<K, V>,
) -> impl Iterator<Item = &'a K> {
    old.diff(new).map(|item| match item {
        DiffItem::Add(key, _) | DiffItem::Update { new: (key, _), .. } | DiffItem::Remove(key, _) => key,
    })
}

fn diff<K: Ord + Display, V: PartialEq + Serialize>(
    prefix: &str,
    old: &OrdMap<K, V>,
    new: &OrdMap<K, V>,
) -> Vec<Change> {
    let change = |name: &K| match new.get(name) {
        Some(value) => Change::Put(format!("{prefix}{name}"), json!(value)),
        None => Change::Delete(format!("{prefix}{name}")),
    };
    changed_keys(old, new).map(change).collect()
}

fn set_in<K: Ord + Clone, V: Clone + DeserializeOwned>(
    map: &mut OrdMap<K, V>,
    key: K,
    value: Option<Value>,
) -> serde_json::Result<()> {
    match value {
        Some(value) => map.insert(key, serde_json::from_value(value)?),
        None => map.remove(&key),
    };
    Ok(())
}

/// Takes apart a key of the form `PREFIX/TOPIC/REST`.
fn topic_and_rest<'a>(key: &'a str, prefix: &str) -> Option<(TopicId, &'a str)> {
    let (topic, rest) = key.strip_prefix(prefix)?.split_once('/')?;
    Some((TopicId::from_text(topic), rest))
}
