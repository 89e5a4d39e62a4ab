//! Changes to topics, from the configuration file and from requests. Each is an edit of the catalog.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::Broker;
use super::registry::rules_of;
use crate::metadata::{Catalog, TopicRecord};
use crate::settings::{self, ConfigFile, TopicConfig, TopicSettings};
use crate::{Error, Result, Topic, joined, name};

/// Among the names that the file sets, these stand for what is not in the topic's `config`.
pub(super) const PARTITIONS: &str = "partitions";
pub(super) const REPLICATION_FACTOR: &str = "replication_factor";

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
}

impl TopicChange {
    /// Kafka's clients see weir's own settings as read-only, and so leave them out without meaning to reset them.
    fn keeps(&self, name: &str, value: &str) -> bool {
        // A policy cannot stay once the `cleanup.policy` that it needs is reset.
        let keeps_policy = self.config.contains_key("cleanup.policy");
        match name {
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

impl Broker {
    /// Creates a topic.
    pub async fn create_topic(self: &Arc<Self>, name: &str, change: TopicChange) -> Result<Arc<Topic>> {
        let (topic, broker) = (name.to_owned(), self.clone());
        self.change(move |catalog| {
            let record = broker.created(&topic, catalog, change)?;
            catalog.topics.insert(topic, record);
            Ok(())
        })
        .await?;
        self.await_placed(name).await
    }

    /// The partitions, replicas and settings that [`Broker::create_topic`] would give a topic. Changes nothing.
    pub async fn check_creation(&self, name: &str, change: TopicChange) -> Result<(u32, u32, Arc<TopicSettings>)> {
        let catalog = Catalog::read(&*self.store).await?;
        let record = self.created(name, &catalog, change)?;
        Ok((
            record.partitions,
            record.replication_factor,
            rules_of(name, &record, &catalog, &self.registry.loaded())?.settings,
        ))
    }

    /// Fails if [`Broker::alter_topic`] would refuse the settings. Changes nothing.
    pub async fn check_alteration(&self, name: &str, change: TopicChange) -> Result<()> {
        let (topic, mut catalog) = (self.topic(name)?, Catalog::read(&*self.store).await?);
        let record = self.changed(name, record_of(&topic, &mut catalog)?, &change)?;
        rules_of(name, &record, &catalog, &self.registry.loaded()).map(drop)
    }

    /// Checks that there are the brokers for a topic with this `replication_factor`.
    pub fn check_replication_factor(&self, factor: i64) -> Result<u32, String> {
        let count = settings::replica_count(factor, &self.settings())?;
        match self.cluster().map(|cluster| cluster.view().takers().len()).filter(|&brokers| brokers < count as usize) {
            Some(brokers) => Err(format!(
                "replication_factor is {count}, and {brokers} can take replicas now; start more brokers, or ask for fewer"
            )),
            None => Ok(count),
        }
    }

    /// Changes a topic. Once this returns, nothing more is removed under its old settings.
    pub async fn alter_topic(self: &Arc<Self>, name: &str, change: TopicChange) -> Result<Arc<Topic>> {
        let (topic, broker, grows) = (self.topic(name)?, self.clone(), change.partitions.is_some());
        let altered = topic.clone();
        let alter =
            move |record: &mut TopicRecord| broker.changed(altered.name(), record, &change).map(|new| *record = new);
        self.change_topic(topic.clone(), alter).await?;
        self.bind(&[topic], false).await?;
        if grows { self.await_placed(name).await } else { self.topic(name) }
    }

    async fn await_placed(&self, name: &str) -> Result<Arc<Topic>> {
        let topic = self.topic(name)?;
        if let Some(cluster) = self.cluster() {
            cluster.await_placed(&topic).await;
            self.spread_news().await;
        }
        Ok(topic)
    }

    /// Deletes a topic with all its records, and the offsets that groups committed in it.
    pub async fn delete_topic(self: &Arc<Self>, topic: Arc<Topic>) -> Result<()> {
        if self.cluster().is_none() {
            self.registry.folders.check_has_all(topic.name(), topic.partition_count() as u32)?;
        }
        self.change(move |catalog| {
            let TopicRecord { partitions, ref set_by_file, ref holds, .. } = *record_of(&topic, catalog)?;
            if !holds.is_empty() {
                return Err(Error::Held(format!(
                    "topic {} has a hold; see `weir hold list`, and release it first",
                    topic.name()
                )));
            }
            if set_by_file.is_some() {
                return Err(Error::SetByFile(format!("topic {}", topic.name())));
            }
            catalog.topics.remove(topic.name());
            // A cluster keeps this for good, since any broker that ever had a replica may yet come back.
            catalog.deleted.insert(topic.id.to_string(), (topic.name().into(), partitions));
            Ok(())
        })
        .await?;
        self.spread_news().await;
        self.forget_offsets_of_deleted_topics().await;
        Ok(())
    }

    fn created(&self, topic: &str, catalog: &Catalog, mut change: TopicChange) -> Result<TopicRecord> {
        name::check("topic", topic).map_err(Error::InvalidName)?;
        if catalog.topics.contains_key(topic) {
            return Err(Error::TopicExists(format!("topic {topic} already exists; alter it, or choose another name")));
        }
        change.partitions.get_or_insert(self.settings().default_partitions.into());
        change.replication_factor.get_or_insert(self.settings().default_factor().into());
        self.changed(topic, &TopicRecord::new(0)?, &change)
    }

    fn changed(&self, topic: &str, old: &TopicRecord, change: &TopicChange) -> Result<TopicRecord> {
        let invalid = |cause: String| Error::InvalidConfig(format!("topic {topic}: {cause}"));
        let mut kept = old.config.clone();
        kept.retain(|name, value| {
            change.keeps(name, value) || old.set_by_file.as_ref().is_some_and(|fixed| fixed.contains(name))
        });
        let mut config = TopicConfig::from_text(&kept).map_err(invalid)?;
        change.config.iter().try_for_each(|(name, text)| config.set(name, text.as_deref())).map_err(invalid)?;

        let mut new = old.clone();
        new.config = config.to_text();
        if let Some(factor) =
            change.replication_factor.filter(|&factor| factor != i64::from(old.replication_factor) || factor == 0)
        {
            new.replication_factor = self.check_replication_factor(factor).map_err(invalid)?;
        }
        if let Some(count) = change.partitions {
            grow(&mut new, settings::partition_count(count).map_err(invalid)?).map_err(invalid)?;
        }
        let before = TopicConfig::from_text(&old.config).map_err(invalid)?.to_canonical_text();
        let after = config.to_canonical_text();
        let is_changed = |name: &&String| match name.as_str() {
            PARTITIONS => new.partitions != old.partitions,
            REPLICATION_FACTOR => new.replication_factor != old.replication_factor,
            name => after.get(name) != before.get(name),
        };
        match old.set_by_file.iter().flatten().find(is_changed) {
            Some(name) => Err(Error::SetByFile(format!("{name} of topic {topic}"))),
            None => Ok(new),
        }
    }

    /// A topic's entry in the catalog.
    pub(crate) async fn record(&self, topic: &str) -> Result<TopicRecord> {
        record_of(&*self.topic(topic)?, &mut Catalog::read(&*self.store).await?).cloned()
    }

    pub(crate) async fn change_topic<T: Send + 'static>(
        self: &Arc<Self>,
        topic: Arc<Topic>,
        edit: impl FnOnce(&mut TopicRecord) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        self.change(move |catalog| edit(record_of(&topic, catalog)?)).await
    }

    pub(super) async fn change<T: Send + 'static>(
        self: &Arc<Self>,
        edit: impl FnOnce(&mut Catalog) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        self.change_with(None, edit).await
    }

    /// In a task of its own, so that a client who hangs up cannot leave a change half made.
    pub(super) async fn change_with<T: Send + 'static>(
        self: &Arc<Self>,
        file: Option<ConfigFile>,
        edit: impl FnOnce(&mut Catalog) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        let broker = self.clone();
        joined(tokio::spawn(async move {
            let changing = broker.changing.lock().await;
            let (_, answer) = broker.registry.change(&*broker.store, file, edit).await?;
            drop(changing);
            broker.orders_changed.notify_one();
            broker.spread_news().await;
            Ok(answer)
        }))
        .await
    }
}

fn record_of<'a>(topic: &Topic, catalog: &'a mut Catalog) -> Result<&'a mut TopicRecord> {
    let record = catalog.topics.get_mut(topic.name()).filter(|record| record.id == topic.id);
    record.ok_or_else(|| Error::UnknownTopic(topic.name().into()))
}

pub(super) fn grow(record: &mut TopicRecord, partitions: u32) -> Result<(), String> {
    if partitions < record.partitions {
        return Err(format!(
            "it has {} partitions, and going down to {partitions} would lose records",
            record.partitions
        ));
    }
    record.partitions = partitions;
    Ok(())
}
