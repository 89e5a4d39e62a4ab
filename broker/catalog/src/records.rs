//! Topics, policies and plugins as they are stored.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use weir_base::TopicId;
use weir_cleaner::Fingerprint;
use weir_settings::PolicySpec;

/// A topic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicRecord {
    /// Its id.
    pub id: TopicId,
    /// How many partitions it has.
    pub partitions: u32,
    /// How many replicas each is to have.
    #[serde(default = "one")]
    pub replication_factor: u32,
    /// Its own settings.
    pub config: BTreeMap<String, String>,
    /// The names that the configuration file sets, if the topic has a section there.
    pub set_by_file: Option<BTreeSet<String>>,
    approved_policy: Option<[u8; 16]>,
}

fn one() -> u32 {
    1
}

impl TopicRecord {
    /// A topic with no partitions yet.
    pub fn new(replication_factor: u32) -> Self {
        Self {
            id: TopicId::random(),
            partitions: 0,
            replication_factor,
            config: BTreeMap::new(),
            set_by_file: None,
            approved_policy: None,
        }
    }

    /// The name of its policy.
    pub fn policy(&self) -> Option<&str> {
        self.config.get("weir.policy").map(String::as_str)
    }

    /// The meaning of the policy that the cleaner may act on; `None` for Kafka's rules.
    pub fn approved(&self) -> Option<Fingerprint> {
        self.approved_policy.map(Fingerprint)
    }

    /// Lets the cleaner act on the policy with this meaning.
    pub fn approve(&mut self, meaning: Option<Fingerprint>) {
        self.approved_policy = meaning.map(|meaning| meaning.0);
    }
}

/// A policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicyRecord {
    /// How it is made.
    #[serde(flatten)]
    pub spec: PolicySpec,
    /// Whether only the configuration file may change it.
    pub set_by_file: bool,
}

/// An uploaded plugin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PluginRecord {
    /// The hash under which its module is stored as a blob.
    pub sha256: String,
}
