//! Creates, alters and deletes topics on request. Each is an edit of the catalog.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use weir_base::{Result, name};
use weir_catalog::{Catalog, TopicRecord};
use weir_settings::{TopicConfig, TopicSettings};

use crate::calls::QUICK;
use crate::file::{PARTITIONS, REPLICATION_FACTOR, grow};
use crate::{Leaders, Rules, Topic, TopicError, Topics};

/// What a request says about a topic. What it leaves out stays as it is, or takes its default.
#[derive(Clone, Debug, Default)]
pub struct TopicChange {
    /// It can only grow.
    pub partitions: Option<i64>,
    /// On a single broker it can only be 1.
    pub replication_factor: Option<i64>,
    /// Settings as text. `None` resets one.
    pub config: BTreeMap<String, Option<String>>,
    /// Resets the settings that `config` leaves out too, but for those that the file sets and weir's own.
    pub resets_others: bool,
    /// Has the change refused unless the topic's own settings are just these.
    pub expected_config: Option<BTreeMap<String, String>>,
    /// Has it refused unless the policy that the topic then has is at this revision.
    pub expected_policy_revision: Option<u64>,
}

impl TopicChange {
    /// Kafka's clients see weir's own settings as read-only, and so leave them out without meaning to reset them.
    fn keeps(&self, name: &str, value: &str) -> bool {
        // A policy cannot stay once the `cleanup.policy` that it needs is reset.
        let keeps_policy = self.config.contains_key("cleanup.policy");
        match name {
            "weir.undo.ms" => true,
            "weir.policy" if keeps_policy => true,
            "weir.cleaner.mode" if keeps_policy || value == "paused" => true,
            _ => !self.resets_others,
        }
    }
}

impl fmt::Display for TopicChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_SHOWN: usize = 32;
        let setting = |(name, value): (&String, &Option<String>)| {
            format!("{} = {}", name::quoted(name), value.as_deref().map_or("its default".into(), name::quoted))
        };
        let parts = (self.partitions.map(|count| format!("{count} partitions")).into_iter())
            .chain(self.replication_factor.map(|count| format!("{count} replicas")))
            .chain(self.config.iter().take(MOST_SHOWN).map(setting))
            .chain(self.resets_others.then(|| "all else reset".into()));
        write!(f, "[{}]", Vec::from_iter(parts).join(", "))
    }
}

/// Creates, alters and deletes topics.
#[derive(Clone)]
pub struct TopicAdmin {
    topics: Arc<Topics>,
    leaders: Arc<Leaders>,
}

impl TopicAdmin {
    /// One for `topics`.
    pub fn new(topics: &Arc<Topics>, leaders: &Arc<Leaders>) -> Self {
        Self { topics: topics.clone(), leaders: leaders.clone() }
    }

    /// Creates a topic.
    pub async fn create(&self, name: &str, change: TopicChange) -> Result<Arc<Topic>> {
        let admin = self.clone();
        let topic = name.to_owned();
        let create = move |catalog: &mut Catalog| {
            let record = admin.created(&topic, catalog, change)?;
            catalog.topics.insert(topic, record);
            Ok(())
        };
        self.topics.change(create).await?;
        self.await_placed(name).await
    }

    /// The partitions, replicas and settings that [`TopicAdmin::create`] would give a topic. Changes nothing.
    pub async fn check_creation(&self, name: &str, change: TopicChange) -> Result<(u32, u32, Arc<TopicSettings>)> {
        let record = self.created(name, &self.topics.parts().store.latest().await?, change)?;
        let rules = self.topics.loaded().checked_rules_of(name, &record)?;
        Ok((record.partitions, record.replication_factor, rules.settings))
    }

    /// Changes a topic. Once this returns, nothing more is removed under its old settings.
    pub async fn alter(&self, name: &str, change: TopicChange) -> Result<Arc<Topic>> {
        let topic = self.topics.get(name)?;
        let may_grow = change.partitions.is_some();
        let admin = self.clone();
        let altered = topic.clone();
        let alter = move |catalog: &mut Catalog| {
            let name = altered.name();
            let record = admin.changed(name, altered.record_in(catalog)?, &change)?;
            catalog.topics.insert(name.into(), record);
            let policy = catalog.policy_of(name).and_then(|policy| catalog.policies.get(policy));
            let revision = policy.map(|policy| policy.stamp.revision);
            if change.expected_policy_revision.is_some_and(|expected| Some(expected) != revision) {
                return Err(TopicError::OutdatedSettings { topic: name.into() }.into());
            }
            Ok(())
        };
        self.topics.change(alter).await?;
        self.leaders.fence(&[topic]).await?;
        if may_grow { self.await_placed(name).await } else { self.topics.get(name) }
    }

    /// Fails if [`TopicAdmin::alter`] would refuse the settings. Changes nothing.
    pub async fn check_alteration(&self, name: &str, change: TopicChange) -> Result<()> {
        let topic = self.topics.get(name)?;
        let catalog = self.topics.parts().store.latest().await?;
        let record = self.changed(name, topic.record_in(&catalog)?, &change)?;
        self.topics.loaded().checked_rules_of(name, &record).map(drop)
    }

    /// The rules that a topic would have with these settings changed. Its policy may not suit them.
    pub fn rules_with(&self, topic: &Topic, config: BTreeMap<String, Option<String>>) -> Result<Rules> {
        let loaded = self.topics.loaded();
        let change = TopicChange { config, ..TopicChange::default() };
        let record = self.changed(topic.name(), topic.record_in(&loaded.catalog)?, &change)?;
        let Rules { settings, policy, policy_revision, .. } = loaded.rules_of(topic.name(), &record)?;
        Ok(Rules { settings, policy, policy_revision, ..topic.rules() })
    }

    /// Checks that there are the brokers for a topic with this `replication_factor`.
    pub fn check_replication_factor(&self, factor: i64) -> Result<u32, String> {
        let count = weir_settings::replica_count(factor, &self.topics.settings())?;
        let brokers = self.topics.brokers().assignable();
        if brokers < count as usize {
            return Err(format!(
                "replication_factor is {count}, and {brokers} can take replicas now; start more brokers, or ask for fewer"
            ));
        }
        Ok(count)
    }

    /// Deletes a topic with all its records.
    pub async fn delete(&self, topic: Arc<Topic>) -> Result<()> {
        let parts = self.topics.parts();
        parts.placer.check_can_delete(&parts.replicas.folders, topic.name(), topic.partition_count() as u32)?;
        let deleted = topic.clone();
        let delete = move |catalog: &mut Catalog| {
            let record = topic.record_in(catalog)?.clone();
            if !catalog.orders_of(&record.id).holds.is_empty() {
                return Err(TopicError::HasHold { topic: topic.name().into() }.into());
            }
            if record.set_by_file.is_some() {
                return Err(TopicError::SetByFile { what: format!("topic {}", topic.name()) }.into());
            }
            catalog.topics.remove(topic.name());
            catalog.remove_orders(topic.name(), &record.id);
            catalog.deleted.insert(record.id, (topic.name().into(), record.partitions));
            Ok(())
        };
        self.topics.change(delete).await?;
        // A leader that does not hear of it takes writes until its lease runs out.
        self.topics.await_propagation(self.topics.brokers().timeouts().failover).await;
        self.topics.finish_deleting(&deleted).await
    }

    async fn await_placed(&self, name: &str) -> Result<Arc<Topic>> {
        let topic = self.topics.get(name)?;
        self.topics.brokers().await_placed(topic.id(), topic.partition_count() as u32).await;
        self.topics.await_propagation(QUICK).await;
        Ok(topic)
    }

    fn created(&self, topic: &str, catalog: &Catalog, mut change: TopicChange) -> Result<TopicRecord> {
        name::check("topic", topic)?;
        if catalog.topics.contains_key(topic) {
            return Err(TopicError::Exists { topic: topic.into() }.into());
        }
        let settings = self.topics.settings();
        change.partitions.get_or_insert(settings.partitions_for(topic).into());
        change.replication_factor.get_or_insert(settings.replication_factor_for(topic).into());
        self.changed(topic, &TopicRecord::new(0), &change)
    }

    fn changed(&self, topic: &str, old: &TopicRecord, change: &TopicChange) -> Result<TopicRecord> {
        let invalid = |cause: String| TopicError::InvalidSettings { topic: topic.into(), cause };
        let is_set_by_file = |name: &String| old.set_by_file.as_ref().is_some_and(|fixed| fixed.contains(name));
        let own = TopicConfig::from_text(&old.config).map_err(invalid)?;
        if change.expected_config.as_ref().is_some_and(|expected| *expected != own.to_text()) {
            return Err(TopicError::OutdatedSettings { topic: topic.into() }.into());
        }
        let mut kept = old.config.clone();
        kept.retain(|name, value| change.keeps(name, value) || is_set_by_file(name));
        let mut config = TopicConfig::from_text(&kept).map_err(invalid)?;
        change.config.iter().try_for_each(|(name, text)| config.set(name, text.as_deref())).map_err(invalid)?;

        let mut new = old.clone();
        new.config = config.to_text();
        new.kept_from_patterns.retain(|name| new.config.contains_key(name) && !change.config.contains_key(name));
        // A topic that is being created has a factor of 0, which a request for 0 must not pass as unchanged.
        let is_new_factor = |&factor: &i64| factor != i64::from(old.replication_factor) || factor == 0;
        if let Some(factor) = change.replication_factor.filter(is_new_factor) {
            new.replication_factor = self.check_replication_factor(factor).map_err(invalid)?;
        }
        if let Some(count) = change.partitions {
            grow(&mut new, weir_settings::partition_count(count).map_err(invalid)?).map_err(invalid)?;
        }
        let before = own.to_canonical_text();
        let after = config.to_canonical_text();
        let is_changed = |name: &&String| match name.as_str() {
            PARTITIONS => new.partitions != old.partitions,
            REPLICATION_FACTOR => new.replication_factor != old.replication_factor,
            name => after.get(name) != before.get(name),
        };
        match old.set_by_file.iter().flatten().find(is_changed) {
            Some(name) => Err(TopicError::SetByFile { what: format!("{name} of topic {topic}") }.into()),
            None => Ok(new),
        }
    }
}
