//! A topic as it is stored.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use weir_base::TopicId;
use weir_cleaner::Fingerprint;
use weir_log::UndoId;

use crate::{CleaningRules, UndoRecord};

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
    /// Those of its own settings that a pattern gave it before leaving the file. Any pattern can take their place.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub kept_from_patterns: BTreeSet<String>,
    /// The change that can be undone, or is being undone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo: Option<UndoRecord>,
    /// The last change that could be.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_undo: UndoId,
    /// The rules that an undo has not put back. The topic is not cleaned until it has those, or others are approved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaited_rules: Option<CleaningRules>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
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
            kept_from_patterns: BTreeSet::new(),
            undo: None,
            last_undo: UndoId::default(),
            awaited_rules: None,
        }
    }

    /// Whether records are being brought back.
    pub fn is_being_undone(&self) -> bool {
        self.undo.as_ref().is_some_and(UndoRecord::is_under_way)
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
