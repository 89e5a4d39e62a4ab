//! Takes in partitions that Kafka wrote, while the broker is not serving.

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_base::{Error, ErrorKind, Result, blocking, name};
use weir_log::{Clock, Disk, Folder, ForeignLog, LogConfig, Size};
use weir_settings::{self as settings, ConfigFile, TopicConfig};
use weir_topics::folders::check_partition_is_unused;
use weir_topics::{Topic, TopicChange, TopicError};

use crate::Broker;

/// One topic's partitions, and the settings that it is to have.
pub struct ImportedTopic {
    /// Its name.
    pub name: String,
    /// By number. Any that are left out stay empty.
    pub partitions: BTreeMap<u32, ForeignLog>,
    /// What it sets besides the configuration file.
    pub config: BTreeMap<String, String>,
    /// What the operator should know.
    pub notes: Vec<String>,
}

impl ImportedTopic {
    /// Checks all that can be checked without changing anything.
    pub fn plan(
        name: String,
        partitions: BTreeMap<u32, ForeignLog>,
        config: BTreeMap<String, String>,
        file: &ConfigFile,
        disk: &Arc<dyn Disk>,
    ) -> Result<Self> {
        name::check("topic", &name)?;
        let mut topic = Self { name, partitions, config, notes: Vec::new() };
        topic.settle_config(file).map_err(|cause| topic.invalid(cause))?;
        for root in file.broker.dirs.iter().map(|dir| Folder::new(disk.clone(), dir)) {
            topic.partitions.keys().try_for_each(|&index| check_partition_is_unused(&root, &topic.name, index))?;
        }
        let missing = (0..topic.count()).filter(|index| !topic.partitions.contains_key(&(*index as u32))).count();
        if missing > 0 {
            topic.notes.push(format!("{missing} of its first {} partitions are not in this import", topic.count()));
        }
        Ok(topic)
    }

    fn invalid(&self, cause: String) -> Error {
        TopicError::InvalidSettings { topic: self.name.clone(), cause }.into()
    }

    fn count(&self) -> i64 {
        self.partitions.last_key_value().map_or(0, |(&last, _)| i64::from(last) + 1)
    }

    /// Kafka keeps a topic's settings apart from its folders, and a wrong guess would delete records.
    fn settle_config(&mut self, file: &ConfigFile) -> Result<(), String> {
        let count = settings::partition_count(self.count())?;
        let section = file.topics.get(&self.name);
        if let Some(stated) = section.and_then(|section| section.partitions).filter(|&stated| stated < count) {
            return Err(format!("the configuration file gives it {stated} partitions; raise that to {count}"));
        }
        let mut own = TopicConfig::from_text(&self.config)?.to_canonical_text();
        for (name, value) in section.map(|section| section.config.to_canonical_text()).unwrap_or_default() {
            if own.insert(name.clone(), value.clone()).is_some_and(|given| given != value) {
                return Err(format!("the configuration file sets {name} to {value}; change it there"));
            }
        }
        let own = file.broker.with_patterns(&self.name, &TopicConfig::from_text(&own)?)?.to_canonical_text();
        let Some(cleanup) = own.get("cleanup.policy") else {
            return Err(
                "its folders do not say how Kafka cleaned it; add --set cleanup.policy=compact, delete or both".into(),
            );
        };
        // The broker's defaults say nothing of this topic, which may have overridden Kafka's.
        let inherited = file.broker.topic_defaults.to_text();
        for limit in ["retention.ms", "retention.bytes"] {
            let would_apply = limit == "retention.ms" || inherited.contains_key(limit);
            if cleanup.contains("delete") && would_apply && !own.contains_key(limit) {
                self.config.insert(limit.into(), "-1".into());
                self.notes.push(format!("no {limit} was given, so it is -1 and records are kept until you set one"));
            }
        }
        Ok(())
    }

    /// More partitions for a topic must not change how the records that it has are cleaned.
    fn check_agrees_with(&self, topic: &Topic) -> Result<()> {
        let name = &self.name;
        let current = topic.settings().effective.to_canonical_text();
        let given = TopicConfig::from_text(&self.config).map_err(|cause| self.invalid(cause))?.to_canonical_text();
        let differing = current.iter().find(|(setting, now)| given.get(*setting).is_some_and(|value| value != *now));
        match differing.filter(|_| topic.open_partitions().iter().any(|partition| !partition.is_empty())) {
            Some((setting, now)) => Err(Error::new(
                ErrorKind::InvalidConfig,
                format!(
                    "topic {name} already has records, and another {setting}; import with --set {setting}={now}, and alter it afterwards"
                ),
            )),
            None => Ok(()),
        }
    }
}

/// Copies `topics` into the data folders of `file`, and shows `progress` each stretch copied.
/// A partition arrives whole or not at all.
pub async fn import(
    file: ConfigFile,
    disk: Arc<dyn Disk>,
    clock: Arc<dyn Clock>,
    topics: Vec<ImportedTopic>,
    progress: impl Fn(Size) + Send + 'static,
) -> Result<()> {
    let broker = Broker::open(file, disk, clock).await?;
    for imported in &topics {
        if let Ok(topic) = broker.topics().get(&imported.name) {
            imported.check_agrees_with(&topic)?;
        }
    }
    let mut targets = Vec::new();
    for imported in &topics {
        let config = imported.config.iter().map(|(name, value)| (name.clone(), Some(value.clone()))).collect();
        let known = broker.topics().get(&imported.name).map(|topic| topic.partition_count() as i64).ok();
        let partitions = Some(imported.count().max(known.unwrap_or(0)));
        let change = TopicChange { partitions, config, ..TopicChange::default() };
        targets.push(match known {
            Some(_) => broker.admin().alter(&imported.name, change).await?,
            None => broker.admin().create(&imported.name, change).await?,
        });
    }
    broker.close().await?;

    // A policy that was approved for having no records to harm has not been seen at work on these.
    let parts = broker.topics().parts().clone();
    let stored = parts.store.latest().await?;
    let mut catalog = stored.clone();
    for imported in &topics {
        catalog.topics[&imported.name].approve(None);
    }
    parts.store.commit(&stored, &catalog).await?;

    blocking(move || {
        for (imported, topic) in topics.iter().zip(targets) {
            // There is no partition to commit the copy, which the import itself has to read back.
            let config = LogConfig { is_committed_by_caller: false, ..topic.settings().log };
            for (&index, source) in &imported.partitions {
                let copy = |to: &Folder| source.copy(to, parts.replicas.clock.clone(), config, &progress);
                parts.replicas.folders.fill(topic.name(), index, topic.id(), copy)?;
            }
        }
        Ok(())
    })
    .await
}
