//! Keeps the open topics and the loaded policies in step with the catalog.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RwLock;
use weir_log::{Clock, Folder, LogConfig, Size};

use super::apply::apply_file;
use crate::cleaning::{Loader, PolicySlot, Uploads};
use crate::metadata::{Catalog, MetadataStore, TopicId, TopicRecord};
use crate::settings::{BrokerSettings, CleanerMode, ConfigFile, TopicConfig, TopicSettings};
use crate::topic::{DataFolders, Rules};
use crate::{Error, Metrics, Offline, Partition, Result, Topic, blocking, groups, name, orders};

pub struct Registry {
    pub folders: DataFolders,
    pub loader: Arc<Loader>,
    clock: Arc<dyn Clock>,
    metrics: Arc<Metrics>,
    /// A deleted topic's folders could not be removed.
    has_litter: AtomicBool,
    current: RwLock<Arc<Loaded>>,
    topics: RwLock<BTreeMap<String, Arc<Topic>>>,
}

/// What topics' rules are made from.
pub struct Loaded {
    pub settings: Arc<BrokerSettings>,
    pub policies: BTreeMap<String, Arc<PolicySlot>>,
    pub names: BTreeMap<TopicId, String>,
    pub uploads: Uploads,
    /// The same modules, by their hashes.
    blobs: Uploads,
}

/// A change that has been checked and prepared, and that nobody can see yet.
struct Staged {
    catalog: Catalog,
    loaded: Loaded,
    topics: BTreeMap<String, (Rules, Opened)>,
}

/// How an attempt to open some of a topic's partitions went, by their numbers.
type Opened = BTreeMap<usize, Result<Partition, Offline>>;

impl Registry {
    pub fn new(
        settings: BrokerSettings,
        folders: DataFolders,
        loader: Arc<Loader>,
        clock: Arc<dyn Clock>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let (policies, names, uploads, blobs) = Default::default();
        let current = RwLock::new(Arc::new(Loaded { settings: Arc::new(settings), policies, names, uploads, blobs }));
        Self { folders, loader, clock, metrics, has_litter: AtomicBool::new(false), current, topics: RwLock::default() }
    }

    pub fn loaded(&self) -> Arc<Loaded> {
        self.current.read().clone()
    }

    pub fn get(&self, name: &str) -> Option<Arc<Topic>> {
        self.topics.read().get(name).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Topic>> {
        self.topics.read().values().cloned().collect()
    }

    /// Whether the disk failed at something that the next change tries again.
    pub fn has_loose_ends(&self) -> bool {
        let may_come_back =
            |topic: &Arc<Topic>| topic.slots().iter().any(|slot| slot.as_ref().is_err_and(|it| it.may_pass));
        self.has_litter.load(Ordering::Relaxed) || self.all().iter().any(may_come_back)
    }

    /// Lays `file` over the catalog if there is one, edits it, and brings all else into line. A
    /// change that fails before its commit leaves no trace.
    ///
    /// Folders are made before the commit and removed after it. So a partition in the catalog
    /// always had a folder, and one that is missing is never made again empty.
    pub async fn change<T>(
        self: &Arc<Self>,
        store: &dyn MetadataStore,
        file: Option<ConfigFile>,
        edit: impl FnOnce(&mut Catalog) -> Result<T>,
    ) -> Result<(Catalog, T)> {
        let old = Catalog::read(store).await?;
        let mut new = old.clone();
        file.as_ref().map_or(Ok(()), |file| apply_file(file, &mut new))?;
        let answer = edit(&mut new)?;
        let staged = self.stage(store, old, new, file).await?;
        staged.catalog.commit(store).await?;

        let registry = self.clone();
        let catalog = blocking(move || registry.publish(staged)).await;
        if !catalog.deleted.is_empty() && self.folders.is_whole() && !self.has_litter.load(Ordering::Relaxed) {
            let mut swept = Catalog::read(store).await?;
            swept.deleted.retain(|id, _| !catalog.deleted.contains_key(id));
            swept.commit(store).await?;
        }
        Ok((catalog, answer))
    }

    /// Brings all else into line with the catalog as it stands.
    pub async fn follow(self: &Arc<Self>, store: &dyn MetadataStore) -> Result<()> {
        let (registry, catalog) = (self.clone(), Catalog::read(store).await?);
        let staged = self.stage(store, catalog.clone(), catalog, None).await?;
        blocking(move || registry.publish(staged)).await;
        Ok(())
    }

    async fn stage(
        self: &Arc<Self>,
        store: &dyn MetadataStore,
        old: Catalog,
        new: Catalog,
        file: Option<ConfigFile>,
    ) -> Result<Staged> {
        let (current, registry) = (self.loaded(), self.clone());
        let settings = file.as_ref().map_or(current.settings.clone(), |file| Arc::new(file.broker.clone()));
        let (policies, uploads, blobs) = Default::default();
        let names = new.topics.iter().map(|(name, record)| (record.id.clone(), name.clone())).collect();
        let mut loaded = Loaded { settings, policies, names, uploads, blobs };
        for (name, record) in &new.plugins {
            let module = match current.blobs.get(&record.sha256) {
                Some(module) => module.clone(),
                None => store.blob(&record.sha256).await?,
            };
            loaded.blobs.insert(record.sha256.clone(), module.clone());
            loaded.uploads.insert(name.clone(), module);
        }
        blocking(move || {
            registry.load_policies(&new, file.as_ref(), &mut loaded)?;
            registry.open_topics(&old, new, loaded).inspect_err(|_| drop(registry.folders.sweep(&old)))
        })
        .await
    }

    fn is_starting(&self) -> bool {
        self.topics.read().is_empty()
    }

    fn load_policies(&self, catalog: &Catalog, file: Option<&ConfigFile>, loaded: &mut Loaded) -> Result<()> {
        let current = self.loaded();
        for (name, record) in &catalog.policies {
            let section = file.and_then(|file| file.policies.get(name));
            let placed = |cause: String| section.map_or(cause.clone(), |section| format!("{}: {cause}", section.place));
            let load = || {
                self.loader
                    .slot(name, &record.spec, &loaded.uploads)
                    .map_err(|cause| Error::InvalidPolicy(placed(cause)))
            };
            let slot = match current.policies.get(name).filter(|slot| slot.is_made_from(&record.spec, &loaded.uploads))
            {
                // A reload reads a plugin's file again.
                Some(known) if section.is_none() || !record.spec.is_custom() => known.clone(),
                known => match load().map(|slot| (slot.identity(), slot))? {
                    (Ok(identity), slot) => {
                        known.filter(|known| known.identity() == Ok(identity)).cloned().unwrap_or(slot)
                    }
                    // It may be mended while the broker runs, and until then blocks only its own topics.
                    (Err(cause), slot) if self.is_starting() => {
                        tracing::error!("{}", placed(cause));
                        slot
                    }
                    (Err(cause), _) => return Err(Error::InvalidPolicy(placed(cause))),
                },
            };
            loaded.policies.insert(name.clone(), slot);
        }
        Ok(())
    }

    fn open_topics(&self, old: &Catalog, mut catalog: Catalog, loaded: Loaded) -> Result<Staged> {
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

    fn sweep(&self, catalog: &Catalog) -> Vec<Folder> {
        let strays = self.folders.sweep(catalog);
        self.has_litter.store(strays.is_err(), Ordering::Relaxed);
        strays.inspect_err(|error| tracing::error!("a deleted topic may still have files: {error}")).unwrap_or_default()
    }

    fn publish(&self, Staged { catalog, loaded, topics }: Staged) -> Catalog {
        *self.current.write() = Arc::new(loaded);
        let is_gone =
            |name: &String, topic: &mut Arc<Topic>| catalog.topics.get(name).is_none_or(|record| record.id != topic.id);
        let gone: Vec<_> = self.topics.write().extract_if(.., is_gone).collect();
        for (name, (rules, partitions)) in topics {
            let known = self.get(&name);
            let is_news = !partitions.is_empty()
                || known.as_ref().is_none_or(|topic| !topic.rules().is_same_but_for_orders(&rules));
            let topic = known
                .unwrap_or_else(|| Arc::new(Topic::new(name.clone(), catalog.topics[&name].id.clone(), rules.clone())));
            partitions.into_iter().for_each(|(index, partition)| topic.set_partition(index, partition));
            topic.set_rules(rules);
            if is_news {
                warn_of_surprises(&topic);
            }
            self.topics.write().insert(name, topic);
        }

        for (_, topic) in &gone {
            topic.mark_deleted();
            // What could not be synced is about to go anyway.
            let _ = topic.close();
        }
        if !catalog.deleted.is_empty() {
            self.sweep(&catalog);
        }
        catalog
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

fn warn_of_surprises(topic: &Topic) {
    for warning in topic.waiting().into_iter().chain(topic.warnings()) {
        tracing::warn!("{warning}");
    }
}
