//! Works out each topic's rules, opens its partitions, and decides whether its policy needs approval.

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_cleaner::Seed;
use weir_log::{LogConfig, Size};

use super::{Loaded, Opened, Purpose, Registry, Staged};
use crate::cluster::View;
use crate::metadata::{Catalog, TopicId, TopicRecord};
use crate::settings::{BrokerSettings, CleanerMode, TopicConfig, TopicSettings};
use crate::topic::Rules;
use crate::{Error, Offline, Partition, Result, groups, name, orders};

impl Registry {
    pub(super) fn open_topics(
        &self,
        old: &Catalog,
        mut catalog: Catalog,
        loaded: Loaded,
        purpose: Purpose,
    ) -> Result<Staged> {
        let rules_for = |(name, record): (&String, &TopicRecord)| {
            // What is stored has to open, even if an earlier release took a policy that is now refused.
            let spec_in =
                |catalog: &Catalog| Some(catalog.policies.get(record.config.get("weir.policy")?)?.spec.clone());
            let has_same_config = old.topics.get(name).is_some_and(|stored| stored.config == record.config);
            match has_same_config && spec_in(old) == spec_in(&catalog) {
                true => unchecked_rules_of(name, record, &catalog, &loaded),
                false => rules_of(name, record, &catalog, &loaded),
            }
        };
        let rules = catalog.topics.iter().map(rules_for).collect::<Result<Vec<_>>>()?;
        check_partition_limit(old, &catalog, &loaded.settings)?;
        if self.is_starting() || !old.deleted.is_empty() && self.cluster.is_none() {
            for stray in self.sweep(old).into_iter().filter(|_| self.is_starting()) {
                tracing::warn!("{} belongs to no topic, and is left alone", stray.path().display());
            }
        }

        let (mut topics, view) =
            (BTreeMap::new(), self.cluster.as_ref().map(|cluster| (cluster.node(), cluster.view())));
        for ((name, record), mut rules) in catalog.topics.iter_mut().zip(rules) {
            let existing = old.topics.get(name).map_or(0, |before| before.partitions);
            let known = self.get(name).filter(|topic| topic.id == record.id);
            let serving = known.as_ref().map(|topic| topic.slots()).unwrap_or_default();
            let opened = if view.is_some() {
                // The controller has yet to say where they go.
                (serving.len() as u32..record.partitions)
                    .map(|it| (it as usize, Err(Offline::elsewhere(name, it))))
                    .collect()
            } else {
                (existing..record.partitions)
                    .try_for_each(|it| self.folders.create(name, it, &record.id, old.partition_count()))?;
                self.open_partitions(name, record, existing, &serving, rules.settings.log)?
            };
            if purpose == Purpose::Deciding {
                let is_current = |partition: &&Partition| {
                    let is_in_sync = |(node, view): &(_, Arc<View>)| {
                        view.placement(&record.id, partition.index()).is_some_and(|it| it.in_sync.contains(node))
                    };
                    view.as_ref().is_none_or(is_in_sync)
                };
                let here = serving.iter().flatten().map(Arc::as_ref).chain(opened.values().flatten());
                let partitions = Vec::from_iter(here.filter(is_current));
                let is_whole = partitions.len() >= if view.is_some() { existing } else { record.partitions } as usize;
                let seen = Seen { partitions, is_whole, may_be_elsewhere: view.is_some() };
                settle_approval(name, record, known.map(|topic| topic.rules()), &mut rules, &seen, catalog.seed)?;
            }
            topics.insert(name.clone(), (rules, opened));
        }
        Ok(Staged { catalog, loaded, topics })
    }

    pub fn open_partition(&self, topic: &str, index: u32, id: &TopicId, config: LogConfig) -> Result<Partition> {
        let partition = Partition::open(index, self.folders.find(topic, index, id)?, self.clock.clone(), config)?;
        let syncs = self.metrics.syncs.clone();
        partition.log.observe_syncs(move |took| syncs.observe(took.as_secs_f64()));
        Ok(partition)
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
            let partition = match self.open_partition(topic, index, &record.id, config) {
                Ok(partition) => Ok(partition),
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

/// What this broker can read of a topic.
struct Seen<'a> {
    partitions: Vec<&'a Partition>,
    /// Whether those have all its records.
    is_whole: bool,
    /// Whether the rest may be sound, and on other brokers.
    may_be_elsewhere: bool,
}

/// Refuses a policy that would void the topic's orders, and approves one that can do no harm.
fn settle_approval(
    name: &str,
    record: &mut TopicRecord,
    before: Option<Rules>,
    rules: &mut Rules,
    Seen { partitions, is_whole, may_be_elsewhere }: &Seen<'_>,
    seed: Seed,
) -> Result<()> {
    let is_as_before = before.as_ref().is_some_and(|before| before.has_same_policy(rules));
    // What passed no check, for it had not loaded or was refused at start, waits for `weir clean`.
    let mut may_skip_approval = rules.orders.is_empty();
    if !is_as_before && !is_whole && !may_be_elsewhere && before.is_some() && !rules.orders.is_empty() {
        return Err(Error::Held(format!(
            "topic {name} has a hold or a pending erasure, and a new policy cannot be checked while a partition is offline"
        )));
    }
    if !is_as_before {
        match orders::check_policy_serves(name, before.as_ref(), rules, partitions, seed) {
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
    if let Ok(meaning) = rules.meaning()
        && meaning != record.approved()
        && may_skip_approval
        && (rules.settings.mode == CleanerMode::Auto || *is_whole && partitions.iter().all(|it| it.is_empty()))
    {
        record.approve(meaning);
        rules.approved = meaning;
    }
    Ok(())
}

/// Refuses a policy that does not suit the topic's settings.
pub fn rules_of(topic: &str, record: &TopicRecord, catalog: &Catalog, loaded: &Loaded) -> Result<Rules> {
    let rules = unchecked_rules_of(topic, record, catalog, loaded)?;
    if let Some(slot) = &rules.policy {
        let suits = slot.spec().check_suits(&rules.settings);
        suits.map_err(|cause| Error::InvalidConfig(format!("topic {topic}: {cause}")))?;
    }
    Ok(rules)
}

fn unchecked_rules_of(topic: &str, record: &TopicRecord, catalog: &Catalog, loaded: &Loaded) -> Result<Rules> {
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
    let orders = Arc::new(orders::Pending::of(record, catalog.seed));
    let (settings, replication_factor) = (Arc::new(settings), record.replication_factor);
    Ok(Rules { policy, settings, replication_factor, approved: record.approved(), orders, permit: Arc::default() })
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
