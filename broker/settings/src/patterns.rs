//! The `[topics."shop.*"]` sections, which give their settings to every topic that matches.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_base::name;

/// Each pattern's settings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Patterns(pub BTreeMap<String, PatternSettings>);

/// What one pattern gives.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PatternSettings {
    /// For topics that are made later.
    pub partitions: Option<u32>,
    /// The same.
    pub replication_factor: Option<u32>,
    /// Its other settings, as text.
    pub config: BTreeMap<String, String>,
}

/// A value, and the pattern that gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inherited<'a> {
    /// The pattern.
    pub pattern: &'a str,
    /// The value.
    pub value: &'a str,
}

impl Patterns {
    /// Those that match `topic`, the longest first. Of two as long, the first in the alphabet comes first.
    fn matching(&self, topic: &str) -> Vec<(&String, &PatternSettings)> {
        let mut matching = Vec::from_iter(self.0.iter().filter(|(pattern, _)| name::matches(pattern, topic)));
        matching.sort_by_key(|(pattern, _)| Reverse(pattern.len()));
        matching
    }

    /// What they give `topic`, by setting.
    pub fn settings_for(&self, topic: &str) -> BTreeMap<&str, Inherited<'_>> {
        let mut settings = BTreeMap::new();
        for (pattern, given) in self.matching(topic) {
            for (name, value) in &given.config {
                settings.entry(name.as_str()).or_insert(Inherited { pattern, value });
            }
        }
        settings
    }

    /// How many partitions they give a new topic.
    pub fn partitions_for(&self, topic: &str) -> Option<u32> {
        self.matching(topic).into_iter().find_map(|(_, given)| given.partitions)
    }

    /// How many replicas.
    pub fn replication_factor_for(&self, topic: &str) -> Option<u32> {
        self.matching(topic).into_iter().find_map(|(_, given)| given.replication_factor)
    }
}
