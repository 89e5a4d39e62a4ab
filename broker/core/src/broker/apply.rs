//! What the configuration file does to the catalog.

use std::collections::BTreeMap;

use super::admin::{PARTITIONS, REPLICATION_FACTOR, grow};
use crate::metadata::{Catalog, PolicyRecord, TopicRecord};
use crate::settings::{self, ConfigFile};
use crate::{Error, Result, groups};

/// How many of a cluster's earlier files are known for that.
const FORMER_FILES: usize = 1000;

type Settings = BTreeMap<String, String>;

/// Lays the file over the catalog. A topic whose section has left keeps its last settings, and so
/// a policy that has left is kept for as long as a topic names it.
pub fn apply_file(file: &ConfigFile, catalog: &mut Catalog) -> Result<()> {
    let before = catalog.clone();
    catalog.defaults = file.broker.topic_defaults.to_text();
    catalog.file = file.broker.cluster.as_ref().map(|_| file.digest());
    catalog.former_files.extend(before.file.clone());
    catalog.former_files.retain(|digest| Some(digest) != catalog.file.as_ref());
    catalog.former_files.drain(..catalog.former_files.len().saturating_sub(FORMER_FILES));
    let new = || TopicRecord::new(file.broker.default_factor());
    for (name, section) in &file.topics {
        let mut record = catalog.topics.remove(name).map_or_else(new, Ok)?;
        let formerly = record.set_by_file.take().unwrap_or_default();
        record.config.retain(|name, _| !formerly.contains(name));
        let config = section.config.to_text();
        let counts = [section.partitions.map(|_| PARTITIONS), section.replication_factor.map(|_| REPLICATION_FACTOR)];
        record.set_by_file =
            Some(config.keys().cloned().chain(counts.into_iter().flatten().map(String::from)).collect());
        record.replication_factor = section.replication_factor.unwrap_or(record.replication_factor);
        record.config.extend(config);

        let unstated = if record.partitions == 0 { file.broker.default_partitions } else { record.partitions };
        grow(&mut record, section.partitions.unwrap_or(unstated))
            .map_err(|cause| Error::InvalidConfig(format!("{}: topic {name}: {cause}", section.place)))?;
        catalog.topics.insert(name.clone(), record);
    }
    for (_, record) in catalog.topics.iter_mut().filter(|(name, _)| !file.topics.contains_key(*name)) {
        record.set_by_file = None;
    }
    for (name, old) in &before.topics {
        if let Some(record) = catalog.topics.get_mut(name) {
            keep_protections(name, (&old.config, &before.defaults), (&mut record.config, &catalog.defaults));
        }
    }

    for (name, _) in before.policies.iter().filter(|(name, old)| old.set_by_file && !file.policies.contains_key(*name))
    {
        let (record, topics) = (catalog.policies.remove(name), catalog.topics_naming(name));
        if let Some((record, topic)) = record.zip(topics.first()) {
            tracing::warn!(
                "policy {name} has left the configuration file, and is kept as it was because topic {topic} names it"
            );
            catalog.policies.insert(name.clone(), PolicyRecord { set_by_file: false, ..record });
        }
    }
    for (name, section) in &file.policies {
        catalog.policies.insert(name.clone(), PolicyRecord { spec: section.spec.clone(), set_by_file: true });
    }

    let mut record = catalog.topics.remove(groups::TOPIC).map_or_else(new, Ok)?;
    (record.partitions, record.replication_factor) = (record.partitions.max(1), file.broker.default_factor());
    record.config = groups::TOPIC_CONFIG.map(|(name, value)| (name.into(), value.into())).into();
    catalog.topics.insert(groups::TOPIC.into(), record);
    Ok(())
}

/// A line that is left out, or a start without the file, must not make a topic keep less. Each
/// pair is the topic's own settings and the broker's defaults.
fn keep_protections(
    topic: &str,
    (old_own, old_defaults): (&Settings, &Settings),
    (own, defaults): (&mut Settings, &Settings),
) {
    let omitted = old_defaults.iter().filter(|(name, _)| !defaults.contains_key(*name) && !old_own.contains_key(*name));
    for (name, old) in old_own.iter().chain(omitted) {
        if !own.contains_key(name) && settings::keeps_less(name, old, defaults.get(name)) {
            tracing::warn!("topic {topic} keeps {name} = {old:?}, which the file no longer sets; to change it, set it");
            own.insert(name.clone(), old.clone());
        }
    }
}
