//! What the configuration file does to the catalog.

use weir_base::Result;
use weir_catalog::{Catalog, PolicyRecord, TopicRecord};
use weir_settings::{ConfigFile, FileTopic, Inherited, keeps_less};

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
    catalog.patterns = file.broker.patterns.clone();
    for (name, section) in &file.topics {
        let record = catalog
            .topics
            .entry(name.clone())
            .or_insert_with(|| TopicRecord::new(file.broker.replication_factor_for(name)));
        apply_section(section, record, file.broker.partitions_for(name))
            .map_err(|cause| TopicError::InvalidSection { place: section.place.clone(), topic: name.clone(), cause })?;
    }
    for name in before.topics.keys() {
        if !file.topics.contains_key(name) {
            catalog.topics[name].set_by_file = None;
        }
        follow_patterns(name, &before, catalog);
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
    record.kept_from_patterns.retain(|name| !config.contains_key(name));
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
        catalog.policies.insert(name.clone(), PolicyRecord::new(section.spec.clone(), true));
    }
}

/// A topic keeps what a pattern that has left the file gave it, until another pattern gives it that setting.
fn follow_patterns(topic: &str, before: &Catalog, catalog: &mut Catalog) {
    let patterns = catalog.patterns.clone();
    let inherited = patterns.settings_for(topic);
    let kept = &catalog.topics[topic].kept_from_patterns;
    for name in Vec::from_iter(kept.iter().filter(|name| inherited.contains_key(name.as_str())).cloned()) {
        let record = &mut catalog.topics[topic];
        record.kept_from_patterns.remove(&name);
        record.config.remove(&name);
    }
    for (name, Inherited { pattern, value }) in before.patterns.settings_for(topic) {
        let is_set = |catalog: &Catalog| catalog.topics[topic].config.contains_key(name);
        if is_set(before) || is_set(catalog) {
            continue;
        }
        let new = inherited.get(name);
        let must_stay = match new {
            None => {
                !patterns.0.contains_key(pattern)
                    || keeps_less(name, value, catalog.defaults.get(name).map(String::as_str))
            }
            // A weaker pattern comes into its own only because a line was left out.
            Some(new) => {
                before.patterns.0.contains_key(new.pattern)
                    && (new.pattern.len(), pattern) < (pattern.len(), new.pattern)
                    && keeps_less(name, value, Some(new.value))
            }
        };
        if must_stay {
            tracing::warn!("topic {topic} keeps {name} = {value:?}, which [topics.\"{pattern}\"] no longer sets");
            let record = &mut catalog.topics[topic];
            record.config.insert(name.into(), value.into());
            record.kept_from_patterns.extend(new.is_none().then(|| name.into()));
        }
    }
}

/// A line that is left out, or a start without the file, must not make a topic keep less.
fn keep_protections(topic: &str, before: &Catalog, catalog: &mut Catalog) {
    let old = &before.topics[topic];
    let was_inherited = before.patterns.settings_for(topic);
    let Catalog { defaults, patterns, topics, .. } = catalog;
    let inherited = patterns.settings_for(topic);
    let is_omitted = |name: &String| {
        let has_other_source = old.config.contains_key(name)
            || was_inherited.contains_key(name.as_str())
            || inherited.contains_key(name.as_str());
        !defaults.contains_key(name) && !has_other_source
    };
    let stated = old.config.iter().filter(|(name, _)| !old.kept_from_patterns.contains(*name));
    for (name, value) in stated.chain(before.defaults.iter().filter(|(name, _)| is_omitted(name))) {
        let new = inherited.get(name.as_str()).map(|it| it.value).or(defaults.get(name).map(String::as_str));
        if !topics[topic].config.contains_key(name) && keeps_less(name, value, new) {
            tracing::warn!(
                "topic {topic} keeps {name} = {value:?}, which the file no longer sets; to change it, set it"
            );
            topics[topic].config.insert(name.clone(), value.clone());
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
