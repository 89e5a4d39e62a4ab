//! Keeps the open topics and the loaded policies in step with the catalog.

mod policies;
mod topics;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RwLock;
use tokio::sync::watch;
use weir_cleaner::Throttle;
use weir_log::{Clock, Folder};

pub use topics::rules_of;

use super::apply::apply_file;
use crate::cleaning::{Loader, PolicySlot, Uploads};
use crate::cluster::Cluster;
use crate::metadata::{Catalog, MetadataStore, Revision, TopicId};
use crate::settings::{BrokerSettings, ConfigFile, TopicConfig};
use crate::topic::{DataFolders, Rules};
use crate::{Error, Metrics, Offline, Partition, Result, Topic, blocking};

/// How often a change is worked out again because another broker has made one first.
const ATTEMPTS: usize = 50;

pub struct Registry {
    pub folders: DataFolders,
    pub loader: Arc<Loader>,
    pub throttle: Throttle,
    pub cluster: Option<Arc<Cluster>>,
    /// The commit to the catalog that all else is in line with.
    pub revision: watch::Sender<Revision>,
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
    /// The digest of the file that a cluster goes by.
    pub file: Option<String>,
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

/// Why a catalog is staged.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// To be checked, and committed if it passes.
    Deciding,
    /// Another broker has committed it, so it is too late to refuse or amend it.
    Following,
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
        cluster: Option<Arc<Cluster>>,
    ) -> Self {
        let (policies, names, file, uploads, blobs) = Default::default();
        let current =
            RwLock::new(Arc::new(Loaded { settings: Arc::new(settings), policies, names, file, uploads, blobs }));
        Self {
            folders,
            loader,
            clock,
            metrics,
            cluster,
            revision: watch::Sender::default(),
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
        self.has_litter.load(Ordering::Relaxed) || self.cluster.is_none() && self.all().iter().any(may_come_back)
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
        edit: impl FnOnce(&mut Catalog) -> Result<T> + Clone,
    ) -> Result<(Catalog, T)> {
        for _ in 0..ATTEMPTS {
            if let Some(changed) =
                self.try_change(store, Catalog::read(store).await?, file.clone(), edit.clone()).await?
            {
                return Ok(changed);
            }
        }
        Err(Error::Interrupted("the metadata kept changing meanwhile".into()))
    }

    /// `None` if another broker has committed since `old` was read.
    async fn try_change<T>(
        self: &Arc<Self>,
        store: &dyn MetadataStore,
        old: Catalog,
        file: Option<ConfigFile>,
        edit: impl FnOnce(&mut Catalog) -> Result<T>,
    ) -> Result<Option<(Catalog, T)>> {
        if self.cluster.is_some() && old.revision > *self.revision.borrow() {
            self.take_up(store, old.clone()).await?;
        }
        let mut new = old.clone();
        // A reload for the sake of a certificate must not bring back settings that another broker's file has replaced.
        let is_outdated = |file: &ConfigFile| {
            let digest = self.cluster.as_ref().map(|cluster| cluster.announced_file());
            digest.is_some_and(|digest| digest == file.digest() && old.former_files.contains(&digest))
        };
        file.as_ref().filter(|file| !is_outdated(file)).map_or(Ok(()), |file| apply_file(file, &mut new))?;
        let answer = edit(&mut new)?;
        let mut staged = self.stage(store, old, new, file, Purpose::Deciding).await?;
        if !staged.catalog.commit(store).await? {
            return Ok(None);
        }

        let registry = self.clone();
        let catalog = blocking(move || registry.publish(staged)).await;
        if !catalog.deleted.is_empty() && self.cluster.is_none() && self.has_swept() {
            let mut swept = Catalog::read(store).await?;
            swept.deleted.retain(|id, _| !catalog.deleted.contains_key(id));
            swept.commit(store).await?;
        }
        Ok(Some((catalog, answer)))
    }

    /// Whether no deleted topic has files here.
    fn has_swept(&self) -> bool {
        self.folders.is_whole() && !self.has_litter.load(Ordering::Relaxed)
    }

    /// Takes up a cluster's catalog. Only the first broker ever to start lays its `file` over that.
    pub async fn join(self: &Arc<Self>, store: &dyn MetadataStore, file: ConfigFile) -> Result<Catalog> {
        loop {
            let catalog = Catalog::read(store).await?;
            if catalog.file.is_some() {
                return self.take_up(store, catalog).await;
            }
            if let Some((catalog, ())) = self.try_change(store, catalog, Some(file.clone()), |_| Ok(())).await? {
                return Ok(catalog);
            }
        }
    }

    /// Brings all else into line with the catalog as it stands.
    pub async fn follow(self: &Arc<Self>, store: &dyn MetadataStore) -> Result<()> {
        self.take_up(store, Catalog::read(store).await?).await.map(drop)
    }

    async fn take_up(self: &Arc<Self>, store: &dyn MetadataStore, catalog: Catalog) -> Result<Catalog> {
        let purpose = if self.cluster.is_some() { Purpose::Following } else { Purpose::Deciding };
        let (registry, staged) = (self.clone(), self.stage(store, catalog.clone(), catalog, None, purpose).await?);
        Ok(blocking(move || registry.publish(staged)).await)
    }

    async fn stage(
        self: &Arc<Self>,
        store: &dyn MetadataStore,
        old: Catalog,
        new: Catalog,
        file: Option<ConfigFile>,
        purpose: Purpose,
    ) -> Result<Staged> {
        let (current, registry) = (self.loaded(), self.clone());
        let mut settings = file.as_ref().map_or(current.settings.clone(), |file| Arc::new(file.broker.clone()));
        if self.cluster.is_some() {
            Arc::make_mut(&mut settings).topic_defaults =
                TopicConfig::from_text(&new.defaults).map_err(Error::InvalidConfig)?;
        }
        let (policies, uploads, blobs) = Default::default();
        let names = new.topics.iter().map(|(name, record)| (record.id.clone(), name.clone())).collect();
        let mut loaded = Loaded { settings, policies, names, file: new.file.clone(), uploads, blobs };
        for (name, record) in &new.plugins {
            let module = match current.blobs.get(&record.sha256) {
                Some(module) => module.clone(),
                None => store.blob(&record.sha256).await?,
            };
            loaded.blobs.insert(record.sha256.clone(), module.clone());
            loaded.uploads.insert(name.clone(), module);
        }
        blocking(move || {
            registry.load_policies(&new, file.as_ref(), &mut loaded, purpose)?;
            registry.open_topics(&old, new, loaded, purpose).inspect_err(|_| drop(registry.folders.sweep(&old)))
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
            let new =
                || Topic::new(name.clone(), catalog.topics[&name].id.clone(), rules.clone(), self.cluster.clone());
            let topic = known.unwrap_or_else(|| Arc::new(new()));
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
        self.revision.send_replace(catalog.revision);
        catalog
    }
}

fn warn_of_surprises(topic: &Topic) {
    for warning in topic.waiting().into_iter().chain(topic.warnings()) {
        tracing::warn!("{warning}");
    }
}
