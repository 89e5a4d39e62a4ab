//! Works out each topic's rules, opens its partitions, and decides whether its policy needs approval.

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_log::{LogConfig, Size};

use super::{Loaded, Opened, Registry, Staged};
use crate::metadata::{Catalog, TopicRecord};
use crate::settings::{BrokerSettings, CleanerMode, TopicConfig, TopicSettings};
use crate::topic::Rules;
use crate::{Error, Offline, Partition, Result, groups, name, orders};

impl Registry {
    pub(super) fn open_topics(&self, old: &Catalog, mut catalog: Catalog, loaded: Loaded) -> Result<Staged> {
        let rules = catalog
            .topics
            .iter()
            .map(|(name, record)| rules_of(name, record, &catalog, &loaded))
            .collect::<Result<Vec<_>>>()?;
        check_partition_limit(old, &catalog, &loaded.settings)?;
        if self.is_starting() || !old.deleted.is_empty() {
            for stray in self.sweep(old).into_iter().filter(|_| self.is_starting()) {
                tracing::warn!("{} belongs to no topic, and is left alone", stray.path().display());
            }
        }

        let mut topics = BTreeMap::new();
        for ((name, record), mut rules) in catalog.topics.iter_mut().zip(rules) {
            let before = old.topics.get(name);
            let existing = before.map_or(0, |before| before.partitions);
            (existing..record.partitions).try_for_each(|index| self.folders.create(name, index, &record.id, old))?;

            let known = self.get(name).filter(|topic| topic.id == record.id);
            let serving = known.as_ref().map(|topic| topic.slots()).unwrap_or_default();
            let opened = self.open_partitions(name, record, existing, &serving, rules.settings.log)?;
            let partitions = || serving.iter().flatten().map(Arc::as_ref).chain(opened.values().flatten());
            let is_whole = partitions().count() == record.partitions as usize;

            let before = known.map(|topic| topic.rules());
            let is_as_before = before.as_ref().is_some_and(|before| before.has_same_policy(&rules));
            // What passed no check, for it had not loaded or was refused at start, waits for `weir clean`.
            let mut may_skip_approval = rules.orders.is_empty();
            if !is_as_before && !is_whole && before.is_some() && !rules.orders.is_empty() {
                return Err(Error::Held(format!(
                    "topic {name} has a hold or a pending erasure, and a new policy cannot be checked while a partition is offline"
                )));
            }
            if !is_as_before {
                match orders::check_policy_serves(
                    name,
                    before.as_ref(),
                    &rules,
                    &Vec::from_iter(partitions()),
                    catalog.seed,
                ) {
                    Ok(()) => may_skip_approval |= is_whole,
                    Err(refusal) if before.is_some() || rules.policy.is_none() => return Err(refusal),
                    // Only a running broker can release a hold, so it starts, and the topic waits.
                    Err(refusal) => {
                        tracing::error!("{refusal}");
                        record.approve(None);
                        rules.approved = None;
                    }
                }
            }
            // Without records there is nothing for a wrong policy to destroy.
            if let Ok(identity) = rules.identity()
                && identity != record.approved()
                && may_skip_approval
                && (rules.settings.mode == CleanerMode::Auto || is_whole && partitions().all(Partition::is_empty))
            {
                record.approve(identity);
                rules.approved = identity;
            }
            topics.insert(name.clone(), (rules, opened));
        }
        Ok(Staged { catalog, loaded, topics })
    }

    /// Opens what is not `serving` yet. One of the `existing` partitions that fails is offline, and spoils nothing else.
    fn open_partitions(
        &self,
        topic: &str,
        record: &TopicRecord,
        existing: u32,
        serving: &[Result<Arc<Partition>, Offline>],
        config: LogConfig,
    ) -> Result<Opened> {
        let mut opened = Opened::new();
        for index in 0..record.partitions {
            let before = match serving.get(index as usize) {
                None => None,
                Some(Err(offline)) if offline.may_pass => Some(offline),
                Some(_) => continue,
            };
            let folder = self.folders.find(topic, index, &record.id);
            let partition = match folder.and_then(|folder| Partition::open(index, folder, self.clock.clone(), config)) {
                Ok(partition) => {
                    let syncs = self.metrics.syncs.clone();
                    partition.log.observe_syncs(move |took| syncs.observe(took.as_secs_f64()));
                    Ok(partition)
                }
                Err(error @ Error::Log(weir_log::Error::NewerFormat { .. })) if before.is_none() => return Err(error),
                Err(error) if index >= existing => return Err(error),
                Err(error) => Err(Offline::new(topic, index, &error)),
            };
            match &partition {
                Err(offline) if before == Some(offline) => continue,
                Err(offline) => tracing::error!("{offline}"),
                Ok(_) if before.is_some() => tracing::info!("{topic}-{index} is back"),
                Ok(_) => {}
            }
            opened.insert(index as usize, partition);
        }
        Ok(opened)
    }
}

pub fn rules_of(topic: &str, record: &TopicRecord, catalog: &Catalog, loaded: &Loaded) -> Result<Rules> {
    let invalid = |cause: String| Error::InvalidConfig(format!("topic {topic}: {cause}"));
    let config = TopicConfig::from_text(&record.config).map_err(invalid)?;
    let unknown = |name: &str| invalid(name::unknown("policy", name, loaded.policies.keys().map(String::as_str)));
    let policy =
        config.policy().map(|name| loaded.policies.get(&name).cloned().ok_or_else(|| unknown(&name))).transpose()?;
    let mut settings = TopicSettings::resolve(config, &loaded.settings).map_err(invalid)?;
    // Readers have to commit even near a full disk, all the more where that lets records go.
    if topic == groups::TOPIC {
        (settings.log.min_free, settings.max_decompressed) = (Some(Size(0)), settings.log.max_batch_size);
        // A lost commit has to show, for it may have been a rewind.
        settings.log.keeps_torn_batch = true;
    }
    policy.as_ref().map_or(Ok(()), |slot| slot.spec().check_suits(&settings)).map_err(invalid)?;
    let orders = Arc::new(orders::Pending::of(record, catalog.seed));
    Ok(Rules { policy, settings: Arc::new(settings), approved: record.approved(), orders, permit: Arc::default() })
}

/// A broker that is over the limit keeps what it has, and may not grow.
fn check_partition_limit(old: &Catalog, new: &Catalog, settings: &BrokerSettings) -> Result<()> {
    let of_users =
        |catalog: &Catalog| catalog.partition_count() - u64::from(catalog.topics.contains_key(groups::TOPIC));
    let (count, most) = (of_users(new), settings.limits.partitions);
    if count > most.max(of_users(old)) {
        return Err(Error::InvalidConfig(format!(
            "that makes {count} partitions on this broker, and max.partitions is {most}; raise it, or delete a topic"
        )));
    }
    Ok(())
}
