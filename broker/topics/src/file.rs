//! What the configuration file does to the catalog.

use weir_base::Result;
use weir_catalog::{Catalog, PolicyRecord, TopicRecord};
use weir_settings::{ConfigFile, FileTopic, keeps_less};

use crate::TopicError;
use crate::internal::{GROUPS_CONFIG, GROUPS_TOPIC};

/// Among the names that the file sets, these stand for what is not in the topic's `config`.
pub const PARTITIONS: &str = "partitions";
pub const REPLICATION_FACTOR: &str = "replication_factor";

/// Lays the file over the catalog. A topic whose section has left keeps its last settings, and so
/// a policy that has left is kept for as long as a topic names it.
pub fn apply_file(file: &ConfigFile, catalog: &mut Catalog) -> Result<()> {
    let before = catalog.clone();
    catalog.defaults = file.broker.topic_defaults.to_text().into_iter().collect();
    for (name, section) in &file.topics {
        let record =
            catalog.topics.entry(name.clone()).or_insert_with(|| TopicRecord::new(file.broker.default_factor()));
        apply_section(section, record, file.broker.default_partitions).map_err(|cause| TopicError::InvalidSection {
            place: section.place.clone(),
            topic: name.clone(),
            cause,
        })?;
    }
    for name in before.topics.keys() {
        if !file.topics.contains_key(name) {
            catalog.topics[name].set_by_file = None;
        }
        keep_protections(name, &before, catalog);
    }
    apply_policies(file, &before, catalog);

    let groups = catalog.topics.entry(GROUPS_TOPIC.into()).or_insert_with(|| TopicRecord::new(1));
    groups.partitions = groups.partitions.max(1);
    groups.replication_factor = file.broker.default_factor();
    groups.config = GROUPS_CONFIG.map(|(name, value)| (name.into(), value.into())).into();
    Ok(())
}

/// Refuses a file that a broker with the `stored` catalog would refuse for its topics.
pub fn check_file_applies(file: &ConfigFile, stored: &Catalog) -> Result<()> {
    let mut catalog = stored.clone();
    apply_file(file, &mut catalog)?;
    let count = |catalog: &Catalog| catalog.topics.values().map(|record| u64::from(record.partitions)).sum();
    check_partition_limit((stored, count(stored)), (&catalog, count(&catalog)), file.broker.limits.partitions)
}

/// Each catalog comes with its count of partitions. A broker that is over the limit keeps what it has, and may not grow.
pub fn check_partition_limit(stored: (&Catalog, u64), new: (&Catalog, u64), most: u64) -> Result<()> {
    let of_groups = |catalog: &Catalog| catalog.topics.get(GROUPS_TOPIC).map_or(0, |record| record.partitions);
    let of_users = |(catalog, count): (&Catalog, u64)| count - u64::from(of_groups(catalog));
    let count = of_users(new);
    if count > most.max(of_users(stored)) {
        return Err(TopicError::TooManyPartitions { count, most }.into());
    }
    Ok(())
}

fn apply_section(section: &FileTopic, record: &mut TopicRecord, default_partitions: u32) -> Result<(), String> {
    let formerly_set = record.set_by_file.take().unwrap_or_default();
    record.config.retain(|name, _| !formerly_set.contains(name));
    let config = section.config.to_text();
    let counts = [section.partitions.map(|_| PARTITIONS), section.replication_factor.map(|_| REPLICATION_FACTOR)];
    record.set_by_file = Some(config.keys().cloned().chain(counts.into_iter().flatten().map(String::from)).collect());
    record.replication_factor = section.replication_factor.unwrap_or(record.replication_factor);
    record.config.extend(config);

    let unstated = if record.partitions == 0 { default_partitions } else { record.partitions };
    grow(record, section.partitions.unwrap_or(unstated))
}

fn apply_policies(file: &ConfigFile, before: &Catalog, catalog: &mut Catalog) {
    let has_left = |(name, old): &(&String, &PolicyRecord)| old.set_by_file && !file.policies.contains_key(*name);
    for (name, _) in before.policies.iter().filter(has_left) {
        let Some(topic) = catalog.topics_naming(name).into_iter().next() else {
            catalog.policies.remove(name);
            continue;
        };
        tracing::warn!(
            "policy {name} has left the configuration file, and is kept as it was because topic {topic} names it"
        );
        catalog.policies[name].set_by_file = false;
    }
    for (name, section) in &file.policies {
        catalog.policies.insert(name.clone(), PolicyRecord { spec: section.spec.clone(), set_by_file: true });
    }
}

/// A line that is left out, or a start without the file, must not make a topic keep less.
fn keep_protections(topic: &str, before: &Catalog, catalog: &mut Catalog) {
    let old_own = &before.topics[topic].config;
    let defaults = &catalog.defaults;
    let own = &mut catalog.topics[topic].config;
    let omitted =
        before.defaults.iter().filter(|(name, _)| !defaults.contains_key(*name) && !old_own.contains_key(*name));
    for (name, old) in old_own.iter().chain(omitted) {
        if !own.contains_key(name) && keeps_less(name, old, defaults.get(name)) {
            tracing::warn!("topic {topic} keeps {name} = {old:?}, which the file no longer sets; to change it, set it");
            own.insert(name.clone(), old.clone());
        }
    }
}

/// Gives a topic this many partitions, unless it has more.
pub fn grow(record: &mut TopicRecord, partitions: u32) -> Result<(), String> {
    if partitions < record.partitions {
        return Err(format!(
            "it has {} partitions, and going down to {partitions} would lose records",
            record.partitions
        ));
    }
    record.partitions = partitions;
    Ok(())
}
