//! What the catalog remembers: each policy's revisions, and the rules that an undo goes back to.

use std::collections::BTreeSet;

use weir_log::Timestamp;
use weir_settings::{CLEANING_SETTINGS, PolicySpec, cleaning_settings};

use super::{Catalog, changed_keys};
use crate::{CleaningRules, PolicyRevision, Stamp};

fn key_of(name: &str, revision: u64) -> String {
    format!("{name}/{revision:010}")
}

impl Catalog {
    /// A policy as it is now.
    pub fn current_revision(&self, name: &str) -> Option<PolicyRevision> {
        let policy = self.policies.get(name)?.clone();
        let plugin = policy.spec.plugin().and_then(|plugin| self.plugins.get(plugin)).cloned();
        Some(PolicyRevision { policy, plugin })
    }

    /// One revision of a policy, which may since have been deleted.
    pub fn policy_revision(&self, name: &str, revision: u64) -> Option<PolicyRevision> {
        let current = || self.current_revision(name).filter(|it| it.policy.stamp.revision == revision);
        self.former_policies.get(&key_of(name, revision)).cloned().or_else(current)
    }

    /// All of them, oldest first.
    pub fn policy_history(&self, name: &str) -> Vec<PolicyRevision> {
        self.former_revisions(name).cloned().chain(self.current_revision(name)).collect()
    }

    fn former_revisions(&self, name: &str) -> impl DoubleEndedIterator<Item = &PolicyRevision> {
        self.former_policies.range(key_of(name, 0)..=key_of(name, u32::MAX.into())).map(|(_, revision)| revision)
    }

    /// The revision that a policy will have once it is given this `spec`.
    pub fn revision_for(&self, name: &str, spec: &PolicySpec) -> u64 {
        match self.policies.get(name) {
            Some(current) => current.stamp.revision + u64::from(current.spec != *spec),
            None => self.revision_after_former(name),
        }
    }

    fn revision_after_former(&self, name: &str) -> u64 {
        self.former_revisions(name).next_back().map_or(1, |last| last.policy.stamp.revision + 1)
    }

    /// Keeps the revisions of `old` that this edit of it replaces, and stamps the new ones. A policy also has a new
    /// revision when its uploaded plugin does.
    pub fn note_revisions(&mut self, old: &Self, user: Option<&str>, now: Timestamp) {
        let mut names = BTreeSet::from_iter(changed_keys(&old.policies, &self.policies).cloned());
        if old.plugins != self.plugins {
            names.extend(self.policies.keys().cloned());
        }
        for name in names {
            let before = old.current_revision(&name);
            let is_same = |before: &&PolicyRevision| {
                self.current_revision(&name)
                    .is_some_and(|it| it.policy.spec == before.policy.spec && it.plugin == before.plugin)
            };
            if let Some(before) = before.as_ref().filter(is_same) {
                self.policies[&name].stamp = before.policy.stamp.clone();
                continue;
            }
            self.former_policies.extend(before.map(|before| (key_of(&name, before.policy.stamp.revision), before)));
            let revision = self.revision_after_former(&name);
            if let Some(policy) = self.policies.get_mut(&name) {
                policy.stamp = Stamp { revision, user: user.map(String::from), at: Some(now) };
            }
        }
    }

    /// The present rules of a topic that it has.
    pub fn cleaning_rules(&self, topic: &str) -> CleaningRules {
        let record = &self.topics[topic];
        let inherited = self.patterns.settings_for(topic);
        let stated = |name: &str| {
            let own = record.config.get(name).map(String::as_str);
            own.or(inherited.get(name).map(|it| it.value)).or(self.defaults.get(name).map(String::as_str))
        };
        let mut own = record.config.clone();
        own.retain(|name, _| CLEANING_SETTINGS.contains(&name.as_str()));
        CleaningRules {
            own,
            effective: cleaning_settings(stated),
            policy_revision: self.policy_of(topic).and_then(|name| self.policies.get(name)).map(|it| it.stamp.revision),
            approved: record.approved().map(|meaning| meaning.0),
        }
    }

    /// The policy that `rules` had.
    pub fn policy_under(&self, rules: &CleaningRules) -> Option<PolicyRevision> {
        self.policy_revision(rules.policy()?, rules.policy_revision?)
    }

    /// Whether records are sure to have the same subjects under both.
    pub fn have_same_subjects(&self, one: &CleaningRules, other: &CleaningRules) -> bool {
        match (self.policy_under(one), self.policy_under(other)) {
            (Some(one), Some(other)) => {
                one.plugin == other.plugin && one.policy.spec.has_subjects_of(&other.policy.spec)
            }
            (one, other) => one.or(other).is_none_or(|only| !only.policy.spec.may_state("subject")),
        }
    }

    /// The hashes of the modules that its plugins have, or that an undo may need.
    pub fn blobs_in_use(&self) -> BTreeSet<String> {
        let undos = self.topics.values().filter_map(|record| record.undo.as_ref());
        let rules = undos.flat_map(|undo| undo.undone.iter().chain([&undo.before]));
        let rules = rules.chain(self.topics.values().filter_map(|record| record.awaited_rules.as_ref()));
        let former = rules.filter_map(|rules| self.policy_under(rules)?.plugin);
        self.plugins.values().cloned().chain(former).map(|plugin| plugin.sha256).collect()
    }
}
