//! The store's contents as types. Edit a catalog, and commit what changed.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use weir_cleaner::{Fingerprint, Seed};
use weir_log::Timestamp;

use super::{Changes, Entry, MetadataStore, Revision, TopicId, random, unique_name};
use crate::orders::ErasureRecord;
use crate::settings::PolicySpec;
use crate::{Error, Result};

const SEED: &str = "seed";
const CLUSTER: &str = "cluster";
const FILE: &str = "file";
const FORMER_FILES: &str = "former-files";
const DEFAULTS: &str = "defaults/";
const TOPICS: &str = "topics/";
const POLICIES: &str = "policies/";
const PLUGINS: &str = "plugins/";
const DELETED: &str = "deleted/";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicRecord {
    pub id: TopicId,
    pub partitions: u32,
    #[serde(default = "one")]
    pub replication_factor: u32,
    pub config: BTreeMap<String, String>,
    /// The names that the configuration file sets, if the topic has a section there.
    pub set_by_file: Option<BTreeSet<String>>,
    /// The meaning of the policy that the cleaner may act on; `None` for Kafka's rules.
    approved_policy: Option<[u8; 16]>,
    /// Each subject that is under a hold, and since when.
    pub holds: BTreeMap<String, Timestamp>,
    pub erasures: Vec<ErasureRecord>,
}

fn one() -> u32 {
    1
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicyRecord {
    #[serde(flatten)]
    pub spec: PolicySpec,
    pub set_by_file: bool,
}

/// An uploaded plugin, whose module is a blob.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PluginRecord {
    pub sha256: String,
}

impl TopicRecord {
    /// A topic with no partitions yet.
    pub fn new(replication_factor: u32) -> Result<Self> {
        Ok(Self {
            id: TopicId::random()?,
            partitions: 0,
            replication_factor,
            config: BTreeMap::new(),
            set_by_file: None,
            approved_policy: None,
            holds: BTreeMap::new(),
            erasures: Vec::new(),
        })
    }

    pub fn approved(&self) -> Option<Fingerprint> {
        self.approved_policy.map(Fingerprint)
    }

    pub fn approve(&mut self, meaning: Option<Fingerprint>) {
        self.approved_policy = meaning.map(|meaning| meaning.0);
    }
}

#[derive(Clone)]
pub struct Catalog {
    /// The commit that it was read at, or has made.
    pub revision: Revision,
    pub seed: Seed,
    pub cluster_id: String,
    /// In a cluster, the digest of the configuration file that was last laid over it.
    pub file: Option<String>,
    /// Those of the files that it has replaced, oldest first.
    pub former_files: Vec<String>,
    /// The defaults for topics that the configuration file last gave.
    pub defaults: BTreeMap<String, String>,
    pub topics: BTreeMap<String, TopicRecord>,
    pub policies: BTreeMap<String, PolicyRecord>,
    pub plugins: BTreeMap<String, PluginRecord>,
    /// Deleted topics whose folders may still be there: by id, each one's name and partitions.
    pub deleted: BTreeMap<String, (String, u32)>,
    read: BTreeMap<String, Entry>,
}

impl Catalog {
    pub async fn read(store: &dyn MetadataStore) -> Result<Self> {
        let (revision, read) = store.read().await?;
        let seed = match under(&read, SEED)?.into_values().next() {
            Some(seed) => seed,
            None => random()?,
        };
        let (topics, policies, deleted) = (under(&read, TOPICS)?, under(&read, POLICIES)?, under(&read, DELETED)?);
        Ok(Self {
            revision,
            seed: Seed(seed),
            former_files: under(&read, FORMER_FILES)?.into_values().next().unwrap_or_default(),
            file: under(&read, FILE)?.into_values().next(),
            cluster_id: under(&read, CLUSTER)?.into_values().next().map_or_else(unique_name, Ok)?,
            defaults: under(&read, DEFAULTS)?,
            plugins: under(&read, PLUGINS)?,
            topics,
            policies,
            deleted,
            read,
        })
    }

    pub fn partition_count(&self) -> u64 {
        self.topics.values().map(|record| u64::from(record.partitions)).sum()
    }

    /// The topics whose `weir.policy` is `policy`.
    pub fn topics_naming(&self, policy: &str) -> Vec<String> {
        let names_it = |record: &TopicRecord| record.config.get("weir.policy").is_some_and(|name| name == policy);
        self.topics.iter().filter(|(_, record)| names_it(record)).map(|(topic, _)| topic.clone()).collect()
    }

    /// Stores what was edited. Returns false if someone else has changed the catalog since it was read.
    pub async fn commit(&mut self, store: &dyn MetadataStore) -> Result<bool> {
        let changes = self.changes();
        let revision =
            if changes.is_empty() { Some(self.revision) } else { store.commit(self.revision, changes).await? };
        Ok(revision.inspect(|&revision| self.revision = revision).is_some())
    }

    fn changes(&self) -> Changes {
        let mut wanted =
            BTreeMap::from([(SEED.to_owned(), json!(self.seed.0)), (CLUSTER.to_owned(), json!(self.cluster_id))]);
        wanted.extend(self.file.iter().map(|digest| (FILE.to_owned(), json!(digest))));
        wanted.extend((!self.former_files.is_empty()).then(|| (FORMER_FILES.to_owned(), json!(self.former_files))));
        wanted.extend(keyed(DEFAULTS, &self.defaults).chain(keyed(PLUGINS, &self.plugins)));
        wanted.extend(
            keyed(TOPICS, &self.topics).chain(keyed(POLICIES, &self.policies)).chain(keyed(DELETED, &self.deleted)),
        );
        let keys: BTreeSet<&String> = wanted.keys().chain(self.read.keys()).collect();
        let is_changed = |key: &&String| self.read.get(*key).map(|old| &old.value) != wanted.get(*key);
        keys.into_iter().filter(is_changed).map(|key| (key.clone(), wanted.get(key).cloned())).collect()
    }
}

fn under<T: DeserializeOwned>(entries: &BTreeMap<String, Entry>, prefix: &str) -> Result<BTreeMap<String, T>> {
    let read = |(key, entry): (&String, &Entry)| {
        let name = key.strip_prefix(prefix)?.to_owned();
        let unreadable =
            |error| Error::Inconsistent(format!("cannot read {key} in the metadata ({error}); run a newer weir"));
        Some(T::deserialize(&entry.value).map(|value| (name, value)).map_err(unreadable))
    };
    entries.iter().filter_map(read).collect()
}

fn keyed<T: Serialize>(prefix: &str, values: &BTreeMap<String, T>) -> impl Iterator<Item = (String, Json)> {
    values.iter().map(move |(name, value)| (format!("{prefix}{name}"), json!(value)))
}
