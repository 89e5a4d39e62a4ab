//! Keeps the open topics and the loaded policies in step with the catalog.

mod policies;
mod topics;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RwLock;
use weir_cleaner::Throttle;
use weir_log::{Clock, Folder};

pub use topics::rules_of;

use super::apply::apply_file;
use crate::cleaning::{Loader, PolicySlot, Uploads};
use crate::metadata::{Catalog, MetadataStore, TopicId};
use crate::settings::{BrokerSettings, ConfigFile};
use crate::topic::{DataFolders, Rules};
use crate::{Metrics, Offline, Partition, Result, Topic, blocking};

pub struct Registry {
    pub folders: DataFolders,
    pub loader: Arc<Loader>,
    pub throttle: Throttle,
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
        Self {
            folders,
            loader,
            clock,
            metrics,
            throttle: Throttle::default(),
            has_litter: AtomicBool::new(false),
            current,
            topics: RwLock::default(),
        }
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

    fn sweep(&self, catalog: &Catalog) -> Vec<Folder> {
        let strays = self.folders.sweep(catalog);
        self.has_litter.store(strays.is_err(), Ordering::Relaxed);
        strays.inspect_err(|error| tracing::error!("a deleted topic may still have files: {error}")).unwrap_or_default()
    }

    fn publish(&self, Staged { catalog, loaded, topics }: Staged) -> Catalog {
        self.throttle.set(loaded.settings.cleaner_rate);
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

fn warn_of_surprises(topic: &Topic) {
    for warning in topic.waiting().into_iter().chain(topic.warnings()) {
        tracing::warn!("{warning}");
    }
}
