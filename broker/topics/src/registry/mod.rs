//! Changes the catalog, and keeps the open topics and the loaded policies in step with it.
//!
//! A change is staged, committed and then published. One that fails before its commit leaves no trace.

mod approval;
mod deletions;
mod feed;
mod loaded;
mod policies;
mod staging;

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::sync::MutexGuard;
use tokio::time::timeout;
use weir_base::{Result, Revision, TopicId, Watched, blocking, detached, name};
use weir_catalog::{Catalog, CatalogStore, Orders, TopicRecord};
use weir_log::Clock;
use weir_policy::SchemaView;
use weir_registry::Registry;
use weir_settings::{BrokerSettings, ConfigFile};

pub use feed::ChangeFeed;

use crate::calls::{QUICK, Request, Router, call_others};
use crate::{Brokers, GROUPS_TOPIC, Loader, Offline, Placer, ReplicaStore, Topic, TopicError};
use deletions::Deletions;
use loaded::Loaded;
use staging::{Purpose, Staged, Staging};

/// How often a change is worked out again because another broker has made one first.
const ATTEMPTS: usize = 50;

/// What [`Topics`] works with.
#[derive(Clone)]
pub struct Parts {
    /// Keeps the catalog.
    pub store: Arc<dyn CatalogStore>,
    /// This broker and the others.
    pub brokers: Arc<dyn Brokers>,
    /// Decides which replicas this broker keeps.
    pub placer: Arc<dyn Placer>,
    /// Opens them.
    pub replicas: Arc<ReplicaStore>,
    /// Makes policies.
    pub loader: Arc<Loader>,
}

/// The broker's topics.
pub struct Topics {
    parts: Parts,
    /// Held from reading the catalog until the topics match what was committed. No pass is waited for under it, but
    /// for that of a deleted topic whose name is given out again.
    changing: tokio::sync::Mutex<()>,
    current: RwLock<Arc<Loaded>>,
    /// The commit to the catalog that all else is in line with.
    revision: Watched<Revision>,
    feeds: Mutex<Vec<Weak<ChangeFeed>>>,
    deletions: Deletions,
    schemas: Registry,
}

/// What a change brings besides its edit of the catalog.
#[derive(Clone, Default)]
struct Extras {
    file: Option<ConfigFile>,
    /// Topics with partitions to try to open again.
    retried: BTreeSet<String>,
    /// Whether it changes the uploaded plugins.
    is_of_plugins: bool,
    /// Who asks for it, if it may change a policy.
    user: Option<String>,
    /// A module and its hash.
    blob: Option<(String, Arc<[u8]>)>,
}

/// An edit of the catalog, which is made again if another broker commits first.
pub trait Edit<T>: FnOnce(&mut Catalog) -> Result<T> + Clone + Send + 'static {}

impl<T, F: FnOnce(&mut Catalog) -> Result<T> + Clone + Send + 'static> Edit<T> for F {}

impl Topics {
    /// It has no topics until its first change, or [`Topics::follow`].
    pub fn new(settings: BrokerSettings, parts: Parts) -> Arc<Self> {
        Arc::new(Self {
            deletions: Deletions::new(parts.replicas.clone()),
            schemas: Registry::new(parts.store.clone(), settings.registry.clone()),
            parts,
            changing: tokio::sync::Mutex::default(),
            current: RwLock::new(Arc::new(Loaded::empty(settings))),
            revision: Watched::default(),
            feeds: Mutex::default(),
        })
    }

    /// What it works with.
    pub fn parts(&self) -> &Parts {
        &self.parts
    }

    /// This broker and the others.
    pub fn brokers(&self) -> &dyn Brokers {
        &*self.parts.brokers
    }

    /// The schema registry.
    pub fn schemas(&self) -> &Registry {
        &self.schemas
    }

    /// The broker's current settings.
    pub fn settings(&self) -> Arc<BrokerSettings> {
        self.current.read().settings.clone()
    }

    /// The catalog that the topics were last brought into line with.
    pub fn catalog(&self) -> Catalog {
        self.current.read().catalog.clone()
    }

    /// The commit that all the topics' rules are in line with.
    pub fn revision(&self) -> Revision {
        self.revision.get()
    }

    pub(crate) fn loaded(&self) -> Arc<Loaded> {
        self.current.read().clone()
    }

    /// A user's topic, by name.
    pub fn get(&self, name: &str) -> Result<Arc<Topic>> {
        let topic = self.current.read().by_name.get(name).filter(|topic| is_of_users(topic)).cloned();
        topic.ok_or_else(|| TopicError::Unknown { topic: name[..name.floor_char_boundary(255)].into() }.into())
    }

    /// A user's topic, by id.
    pub fn with_id(&self, id: &TopicId) -> Option<Arc<Topic>> {
        self.any_with_id(id).filter(|topic| is_of_users(topic))
    }

    /// Any topic, weir's own too.
    pub fn any_with_id(&self, id: &TopicId) -> Option<Arc<Topic>> {
        self.current.read().by_id.get(id).cloned()
    }

    /// The topic that another broker asks about, which may have heard of it first.
    pub fn known_to_leader(&self, id: &TopicId) -> Result<Arc<Topic>> {
        Ok(self.any_with_id(id).ok_or(TopicError::UnknownToLeader)?)
    }

    /// The topic in which groups are kept.
    pub fn groups_topic(&self) -> Result<Arc<Topic>> {
        let topic = self.current.read().by_name.get(GROUPS_TOPIC).cloned();
        topic.ok_or_else(|| TopicError::Unknown { topic: GROUPS_TOPIC.into() }.into())
    }

    /// The users' topics, in order of name.
    pub fn list(&self) -> Vec<Arc<Topic>> {
        self.loaded().by_name.values().filter(|topic| is_of_users(topic)).cloned().collect()
    }

    /// All topics, weir's own too.
    pub fn all(&self) -> Vec<Arc<Topic>> {
        self.loaded().by_name.values().cloned().collect()
    }

    /// A feed of changes, which starts with every topic.
    pub fn subscribe(&self) -> Arc<ChangeFeed> {
        let feed = Arc::new(ChangeFeed::default());
        self.feeds.lock().push(Arc::downgrade(&feed));
        feed.add(self.loaded().by_id.keys().cloned());
        feed
    }

    /// A topic's holds and erasures, with all that were stored before now.
    pub async fn latest_orders(&self, topic: &Topic) -> Result<Orders> {
        let catalog = self.parts.store.latest().await?;
        topic.record_in(&catalog)?;
        Ok(catalog.orders_of(topic.id()))
    }

    /// Keeps the catalog from being changed or followed, so that no topic is deleted or given other settings.
    pub async fn lock_changes(&self) -> MutexGuard<'_, ()> {
        self.changing.lock().await
    }

    /// Edits the catalog, and brings all else into line.
    pub async fn change<T: Send + 'static>(self: &Arc<Self>, edit: impl Edit<T>) -> Result<T> {
        self.change_with(Extras::default(), edit).await
    }

    /// The same for an edit that may give a policy a new revision, which is then this `user`'s.
    pub async fn change_as<T: Send + 'static>(self: &Arc<Self>, user: &str, edit: impl Edit<T>) -> Result<T> {
        self.change_with(Extras { user: Some(user.into()), ..Extras::default() }, edit).await
    }

    /// Edits one topic's record.
    pub async fn change_topic<T: Send + 'static>(
        self: &Arc<Self>,
        topic: &Arc<Topic>,
        edit: impl FnOnce(&mut TopicRecord) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        let topic = topic.clone();
        let edit_record = move |catalog: &mut Catalog| {
            topic.record_in(catalog)?;
            edit(&mut catalog.topics[topic.name()])
        };
        self.change(edit_record).await
    }

    /// Edits one topic's holds and erasures.
    pub async fn change_orders<T: Send + 'static>(
        self: &Arc<Self>,
        topic: &Arc<Topic>,
        edit: impl FnOnce(&mut Orders) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        let topic = topic.clone();
        let edit_orders = move |catalog: &mut Catalog| {
            topic.record_in(catalog)?;
            catalog.edit_orders(topic.id(), edit)
        };
        self.change(edit_orders).await
    }

    /// Takes up the broker's settings from `file` and reads its plugins again, together with an edit.
    pub async fn change_with_file<T: Send + 'static>(
        self: &Arc<Self>,
        file: ConfigFile,
        edit: impl Edit<T>,
    ) -> Result<T> {
        self.change_with(Extras { file: Some(file), ..Extras::default() }, edit).await
    }

    /// Stores a module before the catalog names it, and afterwards drops those that it does not.
    pub(crate) async fn change_plugins(
        self: &Arc<Self>,
        user: Option<&str>,
        blob: Option<(String, Arc<[u8]>)>,
        edit: impl Edit<()>,
    ) -> Result<()> {
        self.change_with(Extras { is_of_plugins: true, user: user.map(String::from), blob, ..Extras::default() }, edit)
            .await
    }

    async fn change_with<T: Send + 'static>(self: &Arc<Self>, extras: Extras, edit: impl Edit<T>) -> Result<T> {
        let topics = self.clone();
        detached(async move {
            let store = &*topics.parts.store;
            let changing = topics.changing.lock().await;
            if let Some((hash, module)) = &extras.blob {
                store.put_blob(hash, module.clone()).await?;
            }
            let answer = topics.commit_with_retries(&extras, edit).await;
            if extras.is_of_plugins {
                let catalog = store.latest().await?;
                store.retain_blobs(catalog.revision, catalog.blobs_in_use()).await?;
            }
            drop(changing);
            let answer = answer?;
            topics.await_propagation(QUICK).await;
            Ok(answer)
        })
        .await
    }

    async fn commit_with_retries<T>(&self, extras: &Extras, edit: impl Edit<T>) -> Result<T> {
        let store = &*self.parts.store;
        for _ in 0..ATTEMPTS {
            let stored = store.latest().await?;
            if !self.loaded().is_starting() {
                self.take_up(stored.clone()).await?;
            }
            let mut new = stored.clone();
            let answer = edit.clone()(&mut new)?;
            new.note_revisions(&stored, extras.user.as_deref(), self.parts.replicas.clock.now());
            let mut staged = self.stage(Purpose::Deciding, stored.clone(), new, extras).await?;
            let Some(revision) = store.commit(&stored, &staged.loaded.catalog).await? else { continue };
            staged.loaded.catalog.revision = revision;
            self.publish(staged).await;
            self.forget_deletions().await?;
            return Ok(answer);
        }
        Err(TopicError::Contended.into())
    }

    /// Brings all else into line with a catalog that another broker has committed.
    pub async fn follow(&self, catalog: Catalog) -> Result<()> {
        let _changing = self.changing.lock().await;
        self.take_up(catalog).await
    }

    async fn take_up(&self, catalog: Catalog) -> Result<()> {
        if catalog.revision > self.revision() {
            let staged = self.stage(Purpose::Following, catalog.clone(), catalog, &Extras::default()).await?;
            self.publish(staged).await;
        }
        Ok(())
    }

    async fn stage(&self, purpose: Purpose, stored: Catalog, new: Catalog, extras: &Extras) -> Result<Staged> {
        let current = self.loaded();
        let has_same_policies = new.policies == current.catalog.policies && new.plugins == current.catalog.plugins;
        let generation = new.schemas.registry.generation;
        let has_same_schemas = !current.is_starting() && generation == current.policies.schemas.generation;
        let mut uploads = None;
        if extras.file.is_some() || !has_same_policies || !has_same_schemas {
            let schemas = SchemaView { source: self.schemas.writers().for_policies(&new), generation };
            uploads = Some(current.policies.fetch_uploads(&new, &*self.parts.store, schemas).await?);
        }
        // A deleted topic's folder may be in the way of a new one.
        if current.is_starting() {
            self.deletions.sweep_all(&stored, true).await;
        } else {
            self.deletions.resume(&stored, &new).await;
        }
        let Parts { replicas, placer, brokers, loader, .. } = self.parts.clone();
        let Extras { file, retried, .. } = extras.clone();
        let staging = Staging { purpose, current, stored, file, retried, replicas, placer, brokers, loader };
        blocking(move || staging.stage(new, uploads)).await
    }

    async fn publish(&self, Staged { mut loaded, topics, deleted }: Staged) {
        let gone = Vec::from_iter(deleted.iter().filter_map(|name| loaded.by_name.remove(name)));
        let mut changed = Vec::from_iter(gone.iter().map(|topic| topic.id().clone()));
        for topic in &gone {
            loaded.by_id.remove(topic.id());
            topic.mark_deleted();
        }
        for (name, (rules, opened)) in topics {
            let id = loaded.catalog.topics[&name].id.clone();
            let known = loaded.by_name.get(&name).cloned();
            let is_news = known.as_ref().is_none_or(|topic| !topic.rules().has_same_settings_and_policy(&rules));
            let has_new_slots = !opened.is_empty();
            let topic = known.unwrap_or_else(|| {
                let Parts { brokers, replicas, .. } = &self.parts;
                Arc::new(Topic::new(
                    &name,
                    id.clone(),
                    rules.clone(),
                    brokers.clone(),
                    replicas.clock.clone(),
                    replicas.indexing.clone(),
                ))
            });
            for (index, slot) in opened {
                topic.set_slot(index, slot);
            }
            topic.set_rules(rules);
            if is_news || has_new_slots {
                topic.waiting().into_iter().chain(topic.warnings()).for_each(|warning| tracing::warn!("{warning}"));
            }
            loaded.by_id.insert(id.clone(), topic.clone());
            loaded.by_name.insert(name, topic);
            changed.push(id);
        }
        let catalog = loaded.catalog.clone();
        *self.current.write() = Arc::new(loaded);

        self.deletions.begin(&catalog, gone, deleted).await;
        self.revision.set(catalog.revision);
        self.announce(&changed);
    }

    fn announce(&self, changed: &[TopicId]) {
        let mut feeds = self.feeds.lock();
        feeds.retain(|feed| feed.strong_count() > 0);
        feeds.iter().filter_map(Weak::upgrade).for_each(|feed| feed.add(changed.iter().cloned()));
    }

    /// Waits for the passes of a deleted topic, and then removes its folders.
    pub(crate) async fn finish_deleting(self: &Arc<Self>, topic: &Topic) -> Result<()> {
        while self.deletions.waits_for(topic) {
            for partition in topic.open_partitions() {
                drop(partition.lock_cleaner().await);
            }
            self.change(|_: &mut Catalog| Ok(())).await?;
        }
        Ok(())
    }

    async fn forget_deletions(&self) -> Result<()> {
        let old = self.catalog();
        let may_have_files = !self.parts.replicas.folders.is_whole() || !self.deletions.are_done();
        let mut new = old.clone();
        if !may_have_files {
            self.parts.placer.forget_deletions(&mut new);
        }
        if new.deleted.len() < old.deleted.len() {
            self.parts.store.commit(&old, &new).await?;
        }
        Ok(())
    }

    /// Tries again to open the partitions, and to remove the folders, that the disk failed at.
    pub async fn retry_disk_work(self: &Arc<Self>) {
        self.take_failed_replicas_offline().await;
        let may_come_back =
            |topic: &Arc<Topic>| topic.slots().iter().any(|slot| slot.as_ref().is_err_and(Offline::may_pass));
        let retried = BTreeSet::from_iter(self.all().into_iter().filter(may_come_back).map(|it| it.name().to_owned()));
        if retried.is_empty() && self.deletions.are_done() {
            return;
        }
        if let Err(error) = self.change_with(Extras { retried, ..Extras::default() }, |_: &mut Catalog| Ok(())).await {
            tracing::warn!("{error}");
        }
    }

    /// Closes the replicas that their disk has failed, so that they can be recovered as at a start.
    async fn take_failed_replicas_offline(&self) {
        for topic in self.all() {
            for partition in topic.open_partitions() {
                // The only copy is not written to again on a disk that has lost a write, until an operator says so.
                let stays = partition.leads_for_good() && partition.log().folder().check_reads().is_ok();
                let Some(cause) = partition.failure().filter(|_| !stays) else { continue };
                // What could not be synced is sorted out when it is opened.
                let _ = partition.close().await;
                let _changing = self.lock_changes().await;
                if topic.replica(partition.index()).is_some_and(|current| Arc::ptr_eq(&current, &partition)) {
                    let offline = Offline::for_now(topic.name(), partition.index(), cause);
                    tracing::error!("{offline}");
                    topic.set_slot(partition.index(), Err(offline));
                    self.announce(&[topic.id().clone()]);
                }
            }
        }
    }

    /// Has each replica do what is due by the clock.
    pub async fn maintain(&self) {
        let loaded = self.loaded();
        blocking(move || loaded.by_name.values().for_each(|topic| topic.maintain())).await;
    }

    /// How many partitions the catalog has over all topics.
    pub fn partition_count(&self) -> u64 {
        self.loaded().partition_count
    }

    /// Gives the other brokers up to `limit` to take up all changes so far, so that a client can go on with any of them.
    pub(crate) async fn await_propagation(&self, limit: Duration) {
        if let Ok(view) = self.brokers().refresh().await {
            call_others(self.brokers(), CatchUp { view }, limit).await;
        }
    }

    /// Waits until this broker goes by a view of this revision or a later one, and by its catalog.
    pub async fn catch_up(&self, view: Revision) -> Result<()> {
        let brokers = self.brokers();
        let caught_up = async {
            brokers.await_roles(view).await;
            let catalog = brokers.catalog_revision();
            self.revision.wait_until(|&revision| revision >= catalog).await;
        };
        let late = |_| TopicError::BehindOnMetadata { node: brokers.node() }.into();
        timeout(brokers.timeouts().answer, caught_up).await.map_err(late)
    }

    /// Answers the other brokers' requests to catch up.
    pub fn serve(self: &Arc<Self>, router: &mut Router) {
        router.serve(self, |topics, CatchUp { view }| async move { topics.catch_up(view).await });
    }

    /// Ends passes and waits for records, so that requests in flight finish soon.
    pub fn end_waits(&self) {
        self.all().iter().for_each(|topic| topic.end_waits());
    }

    /// Stops all writing, and syncs every log.
    pub async fn close(&self) -> Result<()> {
        let _changing = self.changing.lock().await;
        self.end_waits();
        self.deletions.close(|_| true).await;
        let mut outcome = Ok(());
        for topic in self.all() {
            outcome = outcome.and(topic.close().await);
        }
        outcome
    }
}

/// Answer once you go by this view and its catalog.
#[derive(Clone, Serialize, Deserialize)]
struct CatchUp {
    view: Revision,
}

impl Request for CatchUp {
    const NAME: &'static str = "catch_up";
    type Response = ();
}

fn is_of_users(topic: &Topic) -> bool {
    !topic.name().starts_with(name::INTERNAL_PREFIX)
}
