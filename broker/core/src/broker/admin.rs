//! Changes to topics, from the configuration file and from requests. Each is an edit of the catalog.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use weir_cleaner::Fingerprint;

use super::Broker;
use crate::metadata::{Catalog, TopicRecord};
use crate::settings::{self, ConfigFile, TopicConfig};
use crate::{Error, Result, Topic, groups, joined, name};

/// Among the names that the file sets, stands for the topic's number of partitions.
const PARTITIONS: &str = "partitions";

/// What a request says about a topic. What it leaves out stays as it is, or takes its default.
#[derive(Clone, Debug, Default)]
pub struct TopicChange {
    /// It can only grow.
    pub partitions: Option<i64>,
    /// It can only be 1.
    pub replication_factor: Option<i64>,
    /// Settings as text. `None` resets one.
    pub config: BTreeMap<String, Option<String>>,
}

impl Broker {
    /// Creates a topic.
    pub async fn create_topic(self: &Arc<Self>, name: &str, mut change: TopicChange) -> Result<Arc<Topic>> {
        name::check("topic", name).map_err(Error::InvalidName)?;
        change.partitions.get_or_insert(self.settings.default_partitions.into());
        let topic = name.to_owned();
        self.change(move |catalog| {
            if catalog.topics.contains_key(&topic) {
                return Err(Error::TopicExists(format!(
                    "topic {topic} already exists; alter it, or choose another name"
                )));
            }
            let record = changed(&topic, &TopicRecord::new()?, &change)?;
            catalog.topics.insert(topic, record);
            Ok(())
        })
        .await?;
        self.topic(name)
    }

    /// Changes a topic. Once this returns, nothing more is removed under its old settings.
    pub async fn alter_topic(self: &Arc<Self>, name: &str, change: TopicChange) -> Result<Arc<Topic>> {
        let topic = self.topic(name)?;
        self.change(move |catalog| {
            let record = record_of(&topic, catalog)?;
            *record = changed(topic.name(), record, &change)?;
            Ok(())
        })
        .await?;
        self.topic(name)
    }

    /// Deletes a topic with all its records, and the offsets that groups committed in it.
    pub async fn delete_topic(self: &Arc<Self>, name: &str) -> Result<()> {
        let topic = self.topic(name)?;
        self.change(move |catalog| {
            let TopicRecord { partitions, ref set_by_file, .. } = *record_of(&topic, catalog)?;
            if set_by_file.is_some() {
                return Err(Error::SetByFile(format!("topic {}", topic.name())));
            }
            catalog.topics.remove(topic.name());
            catalog.deleted.insert(topic.id.to_string(), (topic.name().into(), partitions));
            Ok(())
        })
        .await?;
        let _changing = self.changing.lock().await;
        self.forget_offsets_of_deleted_topics().await;
        Ok(())
    }

    pub(crate) async fn approve(self: &Arc<Self>, topic: &Arc<Topic>, identity: Option<Fingerprint>) -> Result<()> {
        let topic = topic.clone();
        self.change(move |catalog| record_of(&topic, catalog).map(|record| record.approve(identity))).await
    }

    /// In a task of its own, so that a client who hangs up cannot leave a change half made.
    async fn change(self: &Arc<Self>, edit: impl FnOnce(&mut Catalog) -> Result<()> + Send + 'static) -> Result<()> {
        let broker = self.clone();
        joined(tokio::spawn(async move {
            let _changing = broker.changing.lock().await;
            broker.registry.change(&*broker.store, edit).await.map(drop)
        }))
        .await
    }
}

fn record_of<'a>(topic: &Topic, catalog: &'a mut Catalog) -> Result<&'a mut TopicRecord> {
    let record = catalog.topics.get_mut(topic.name()).filter(|record| record.id == topic.id);
    record.ok_or_else(|| Error::UnknownTopic(topic.name().into()))
}

fn changed(topic: &str, old: &TopicRecord, change: &TopicChange) -> Result<TopicRecord> {
    let invalid = |cause: String| Error::InvalidConfig(format!("topic {topic}: {cause}"));
    change.replication_factor.map_or(Ok(()), settings::check_replication_factor).map_err(invalid)?;
    let mut config = TopicConfig::from_text(&old.config).map_err(invalid)?;
    change.config.iter().try_for_each(|(name, text)| config.set(name, text.as_deref())).map_err(invalid)?;

    let mut new = old.clone();
    new.config = config.to_text();
    if let Some(count) = change.partitions {
        grow(&mut new, settings::partition_count(count).map_err(invalid)?).map_err(invalid)?;
    }
    let is_changed = |name: &&String| match name.as_str() {
        PARTITIONS => new.partitions != old.partitions,
        name => new.config.get(name) != old.config.get(name),
    };
    match old.set_by_file.iter().flatten().find(is_changed) {
        Some(name) => Err(Error::SetByFile(format!("{name} of topic {topic}"))),
        None => Ok(new),
    }
}

fn grow(record: &mut TopicRecord, partitions: u32) -> Result<(), String> {
    if partitions < record.partitions {
        return Err(format!(
            "it has {} partitions, and going down to {partitions} would lose records",
            record.partitions
        ));
    }
    record.partitions = partitions;
    Ok(())
}

/// Lays the file over the catalog. A topic whose section has left keeps its last settings, and so
/// a policy that has left is kept for as long as a topic names it.
pub fn apply_file(file: &ConfigFile, catalog: &mut Catalog) -> Result<()> {
    for (name, section) in &file.topics {
        let mut record = catalog.topics.remove(name).map_or_else(TopicRecord::new, Ok)?;
        let formerly = record.set_by_file.take().unwrap_or_default();
        record.config.retain(|name, _| !formerly.contains(name));
        let config = section.config.to_text();
        record.set_by_file =
            Some(config.keys().cloned().chain(section.partitions.map(|_| PARTITIONS.into())).collect());
        record.config.extend(config);

        let unstated = if record.partitions == 0 { file.broker.default_partitions } else { record.partitions };
        grow(&mut record, section.partitions.unwrap_or(unstated))
            .map_err(|cause| Error::InvalidConfig(format!("{}: topic {name}: {cause}", section.place)))?;
        catalog.topics.insert(name.clone(), record);
    }
    for (_, record) in catalog.topics.iter_mut().filter(|(name, _)| !file.topics.contains_key(*name)) {
        record.set_by_file = None;
    }

    let named: BTreeSet<&String> =
        catalog.topics.values().filter_map(|record| record.config.get("weir.policy")).collect();
    catalog.policies.retain(|name, _| named.contains(name));
    for name in catalog.policies.keys().filter(|name| !file.policies.contains_key(*name)) {
        tracing::warn!(
            "policy {name} is not in the configuration file, and is kept as it was because a topic names it"
        );
    }
    catalog.policies.extend(file.policies.iter().map(|(name, section)| (name.clone(), section.spec.clone())));

    let mut record = catalog.topics.remove(groups::TOPIC).map_or_else(TopicRecord::new, Ok)?;
    record.partitions = record.partitions.max(1);
    record.config = groups::TOPIC_CONFIG.map(|(name, value)| (name.into(), value.into())).into();
    catalog.topics.insert(groups::TOPIC.into(), record);
    Ok(())
}
