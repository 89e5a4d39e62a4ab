//! Checks and prepares a change of the catalog, before anyone can see it. Only the topics that it touches are looked at.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use weir_base::Result;
use weir_catalog::{Catalog, TopicRecord, changed_keys};
use weir_log::Clock;
use weir_settings::{BrokerSettings, ConfigFile, TopicConfig};

use super::approval::{self, Readable};
use super::loaded::Loaded;
use super::policies::{IfBroken, Policies};
use crate::file::check_partition_limit;
use crate::undo;
use crate::{Brokers, Loader, NewReplicas, Opened, Placer, ReplicaStore, Rules, Slot, TopicError};

/// Why a catalog is staged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To be checked, and committed if it passes.
    Deciding,
    /// It has been committed, so it is too late to refuse or amend it.
    Following,
}

/// A change of the catalog, and what it is to be staged with.
pub struct Staging {
    pub purpose: Purpose,
    /// What the broker goes by so far.
    pub current: Arc<Loaded>,
    /// The catalog as it is stored.
    pub stored: Catalog,
    /// The configuration file, if it is being applied.
    pub file: Option<ConfigFile>,
    /// Topics to look at even if the change does not touch them.
    pub retried: BTreeSet<String>,
    pub replicas: Arc<ReplicaStore>,
    pub placer: Arc<dyn Placer>,
    pub brokers: Arc<dyn Brokers>,
    pub loader: Arc<Loader>,
}

/// A change that is ready to be seen.
pub struct Staged {
    /// Its maps of topics are still the old ones.
    pub loaded: Loaded,
    /// The topics that it makes or changes, with their new slots.
    pub topics: BTreeMap<String, (Rules, Opened)>,
    /// The names of those that it deletes.
    pub deleted: BTreeSet<String>,
}

impl Staging {
    /// Stages `new`. `uploads` are its plugins, unless its policies are as they were. This blocks.
    pub fn stage(&self, new: Catalog, uploads: Option<Policies>) -> Result<Staged> {
        let stored_count = count_after(self.current.partition_count, &self.current.catalog, &self.stored);
        let mut loaded = Loaded {
            partition_count: count_after(stored_count, &self.stored, &new),
            settings: self.settings_for(&new)?,
            policies: self.policies_for(&new, uploads)?,
            catalog: new,
            ..Loaded::clone(&self.current)
        };
        let touched = self.touched(&loaded);
        let mut rules = BTreeMap::new();
        for (name, record) in touched.iter().filter_map(|name| loaded.catalog.topics.get_key_value(name)) {
            rules.insert(name.clone(), self.rules_for(name, record, &loaded)?);
        }
        let most = loaded.settings.limits.partitions;
        check_partition_limit((&self.stored, stored_count), (&loaded.catalog, loaded.partition_count), most)?;

        let is_gone = |name: &String| {
            let id = loaded.catalog.topics.get(name).map(|record| &record.id);
            self.current.by_name.get(name).is_some_and(|topic| id != Some(topic.id()))
        };
        let deleted = touched.iter().filter(|name| is_gone(name)).cloned().collect();
        let mut topics = BTreeMap::new();
        for (name, mut rules) in rules {
            let opened = self.open(&name, &mut loaded.catalog, &mut rules, stored_count).inspect_err(|_| {
                // A folder that is left behind is blank, and the next start or creation removes it.
                let _ = self.replicas.folders.sweep_named(&self.stored, &touched);
            })?;
            topics.insert(name, (rules, opened));
        }
        Ok(Staged { loaded, topics, deleted })
    }

    /// The defaults and the patterns for topics are the catalog's, whatever this broker's own file says.
    fn settings_for(&self, catalog: &Catalog) -> Result<Arc<BrokerSettings>> {
        let mut settings =
            self.file.as_ref().map_or(self.current.settings.clone(), |file| Arc::new(file.broker.clone()));
        let defaults = catalog.defaults.clone().into_iter().collect();
        if settings.topic_defaults.to_text() != defaults {
            let defaults = TopicConfig::from_text(&defaults).map_err(|cause| TopicError::InvalidDefaults { cause })?;
            if defaults != settings.topic_defaults {
                Arc::make_mut(&mut settings).topic_defaults = defaults;
            }
        }
        if settings.patterns != catalog.patterns {
            Arc::make_mut(&mut settings).patterns = catalog.patterns.clone();
        }
        Ok(settings)
    }

    fn policies_for(&self, catalog: &Catalog, uploads: Option<Policies>) -> Result<Arc<Policies>> {
        let Some(mut policies) = uploads else { return Ok(self.current.policies.clone()) };
        let may_refuse = self.purpose == Purpose::Deciding && !self.current.is_starting();
        let if_broken = if may_refuse { IfBroken::Refuse } else { IfBroken::Keep };
        policies.load(catalog, self.file.as_ref(), &self.current.policies, &self.loader, if_broken)?;
        Ok(Arc::new(policies))
    }

    /// The topics whose rules or partitions may differ from those that the broker has.
    fn touched(&self, new: &Loaded) -> BTreeSet<String> {
        let old = &*self.current;
        let mut touched = self.retried.clone();
        touched.extend(changed_keys(&old.catalog.topics, &new.catalog.topics).cloned());
        let with_new_orders = changed_keys(&old.catalog.orders, &new.catalog.orders).filter_map(|id| old.by_id.get(id));
        touched.extend(with_new_orders.map(|topic| topic.name().to_owned()));
        if !Arc::ptr_eq(&old.settings, &new.settings) {
            touched.extend(new.catalog.topics.keys().cloned());
        } else if !Arc::ptr_eq(&old.policies, &new.policies) {
            let slot_in = |loaded: &Loaded, policy: &str| loaded.policies.slots.get(policy).map(Arc::as_ptr);
            let revision_in =
                |loaded: &Loaded, policy: &str| loaded.catalog.policies.get(policy).map(|it| it.stamp.revision);
            let is_new = |policy: &str| {
                slot_in(old, policy) != slot_in(new, policy) || revision_in(old, policy) != revision_in(new, policy)
            };
            touched.extend(
                new.catalog.topics.keys().filter(|name| new.catalog.policy_of(name).is_some_and(is_new)).cloned(),
            );
        }
        touched
    }

    fn rules_for(&self, name: &str, record: &TopicRecord, loaded: &Loaded) -> Result<Rules> {
        let spec_in = |catalog: &Catalog| Some(catalog.policies.get(catalog.policy_of(name)?)?.spec.clone());
        let has_same_config = self.stored.topics.get(name).is_some_and(|stored| stored.config == record.config)
            && self.stored.patterns == loaded.catalog.patterns;
        // What is stored has to open, even if an earlier release took a policy that is now refused.
        match has_same_config && spec_in(&self.stored) == spec_in(&loaded.catalog) {
            true => loaded.rules_of(name, record),
            false => loaded.checked_rules_of(name, record),
        }
    }

    /// Fills a topic's slots, and settles its approval in `catalog` and in `rules`.
    fn open(&self, name: &str, catalog: &mut Catalog, rules: &mut Rules, existing_in_all: u64) -> Result<Opened> {
        let record = &catalog.topics[name];
        let existing = self.stored.topics.get(name).map_or(0, |stored| stored.partitions);
        let known = self.current.by_id.get(&record.id);
        let slots = known.map(|topic| topic.slots()).unwrap_or_default();
        let topic = NewReplicas { name, record, existing, existing_in_all, slots: &slots, config: rules.settings.log };
        let opened = self.placer.fill_slots(&self.replicas, &topic)?;
        if self.purpose == Purpose::Deciding {
            let before = known.map(|topic| topic.rules());
            approval::settle(name, before.as_ref(), rules, &self.readable(&topic, &opened))?;
            if rules.approved != record.approved() {
                catalog.topics[name].approve(rules.approved);
            }
            undo::track(name, &self.stored, catalog, rules, self.replicas.clock.now());
        }
        Ok(opened)
    }

    fn readable(&self, topic: &NewReplicas<'_>, opened: &Opened) -> Readable {
        let mut readable = Readable { partitions: Vec::new(), is_whole: true, may_be_elsewhere: false };
        // The partitions that this change adds have no records.
        for index in 0..topic.existing {
            let slot: Option<&Slot> = opened.get(&index).or(topic.slots.get(index as usize));
            let replica = slot.and_then(|slot| slot.as_ref().ok());
            let placement = self.brokers.placement(&topic.record.id, index, replica.map(Arc::as_ref));
            match replica.filter(|_| placement.in_sync.contains(&self.brokers.node())) {
                Some(replica) => readable.partitions.push(replica.clone()),
                None => readable.is_whole = false,
            }
            readable.may_be_elsewhere |= placement.holders() != [self.brokers.node()];
        }
        readable
    }
}

/// How many partitions `new` has, given that `old` has `count`.
fn count_after(count: u64, old: &Catalog, new: &Catalog) -> u64 {
    let partitions =
        |catalog: &Catalog, name: &String| catalog.topics.get(name).map_or(0, |it| u64::from(it.partitions));
    changed_keys(&old.topics, &new.topics)
        .fold(count, |count, name| count + partitions(new, name) - partitions(old, name))
}
