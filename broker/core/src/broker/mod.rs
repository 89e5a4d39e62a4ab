//! The broker: its parts, its start, its background work, and its stop.

mod admin;
mod apply;
mod import;
mod library;
mod registry;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Notify, Semaphore};
use tokio::task::JoinSet;
use weir_cleaner::Seed;
use weir_log::{Clock, Disk};

pub use admin::TopicChange;
pub use import::ImportedTopic;
pub use library::{PluginInfo, PolicyInfo};

use crate::cleaning::{Due, Loader, Pool, Uploads};
use crate::cluster::{Cluster, Links};
use crate::groups::{self, Groups};
use crate::metadata::{LocalStore, MetadataStore, TopicId, random};
use crate::settings::{BrokerSettings, ConfigFile};
use crate::topic::DataFolders;
use crate::{Error, Metrics, Result, Topic, blocking, name};
use registry::Registry;

/// How often segments are rolled by age, synced by `flush.ms`, and unlinked.
const MAINTENANCE_INTERVAL: Duration = Duration::from_millis(250);

/// How often groups' sessions and rebalances are checked against the clock.
const GROUPS_INTERVAL: Duration = Duration::from_millis(250);

/// How often groups that are no longer used are looked for.
const SWEEP_INTERVAL: Duration = Duration::from_mins(1);

/// How often approvals that an earlier release stored are looked for.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

/// How often what the disk failed at is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

/// One broker.
pub struct Broker {
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) store: Arc<dyn MetadataStore>,
    pub(crate) registry: Arc<Registry>,
    pub(crate) groups: Groups,
    pub(crate) pool: Pool,
    /// For passes that read no log.
    pub(crate) retention_pool: Pool,
    pub(crate) seed: Seed,
    pub(crate) metrics: Arc<Metrics>,
    /// The one turn to hash a secret.
    pub(crate) hashing: Arc<Semaphore>,
    cluster_id: String,
    /// Has the scheduler look for erasures that can go ahead.
    pub(crate) orders_changed: Notify,
    /// Has it start a new interval.
    reloaded: Notify,
    disk: Arc<dyn Disk>,
    file: Option<PathBuf>,
    /// Held from reading the catalog until the topics match what was committed.
    pub(crate) changing: Mutex<()>,
    /// Held while outdated approvals are checked, so that no log is read twice for that.
    pub(crate) renewing: Mutex<()>,
}

impl Broker {
    /// Locks the data folders, applies `file` to what they hold, and recovers every log.
    pub async fn open(file: ConfigFile, disk: Arc<dyn Disk>, clock: Arc<dyn Clock>) -> Result<Arc<Self>> {
        if file.broker.cluster.is_some() {
            let remedy = "do it with a file that has no [cluster] table, and then start a new cluster from that broker";
            return Err(Error::InvalidConfig(format!("only a single broker can do that; {remedy}")));
        }
        Self::start(file, disk, clock, None).await
    }

    /// The same for a file that has a `[cluster]` table. It waits for etcd, and leaves the logs to [`Broker::take_part`].
    pub async fn join(file: ConfigFile, disk: Arc<dyn Disk>, clock: Arc<dyn Clock>, links: Links) -> Result<Arc<Self>> {
        let cluster = file.broker.cluster.clone().map(|settings| Cluster::new(&file, settings, links, clock.clone()));
        Self::start(file, disk, clock, cluster.transpose()?).await
    }

    async fn start(
        file: ConfigFile,
        disk: Arc<dyn Disk>,
        clock: Arc<dyn Clock>,
        cluster: Option<Arc<Cluster>>,
    ) -> Result<Arc<Self>> {
        let metrics = Arc::new(Metrics::new());
        let registry = blocking({
            let (file, disk, clock, metrics) = (file.clone(), disk.clone(), clock.clone(), metrics.clone());
            move || {
                // A stock plugin can fail only through its config, which is a bad setting like any other.
                let loader = Loader::new(disk.clone(), &file.broker);
                loader.check(&file, &Uploads::new(), |spec| !spec.is_custom())?;
                let folders = DataFolders::open(&disk, &file.broker.dirs)?;
                Ok::<_, Error>(Arc::new(Registry::new(file.broker, folders, loader, clock, metrics, cluster)))
            }
        })
        .await?;

        let (path, threads) = (file.path.clone(), file.broker.cleaner_threads);
        let (store, catalog): (Arc<dyn MetadataStore>, _) = match &registry.cluster {
            None => {
                let store = LocalStore::open(registry.folders.metadata_folder()?)?;
                let (catalog, ()) = registry.change(&store, Some(file), |_| Ok(())).await?;
                (Arc::new(store), catalog)
            }
            Some(cluster) => {
                let (store, digest) = (cluster.enter(&registry.folders).await?, file.digest());
                let catalog = registry.join(&*store, file).await?;
                cluster.claim(&catalog.cluster_id, None)?;
                if catalog.file != Some(digest) {
                    tracing::warn!(
                        "the topics, topic defaults or policies in this broker's file are not the cluster's, and are \
                         ignored; bring the file up to date, or if it is the newer, reload this broker"
                    );
                }
                (store, catalog)
            }
        };
        let groups_topic = registry.get(groups::TOPIC).ok_or_else(|| Error::UnknownTopic(groups::TOPIC.into()))?;
        let broker = Arc::new(Self {
            clock,
            store,
            registry,
            groups: Groups::new(groups_topic),
            pool: Pool::new(threads)?,
            retention_pool: Pool::new(1)?,
            seed: catalog.seed,
            metrics,
            hashing: Arc::new(Semaphore::new(1)),
            cluster_id: catalog.cluster_id,
            orders_changed: Notify::new(),
            reloaded: Notify::new(),
            disk,
            file: path,
            changing: Mutex::new(()),
            renewing: Mutex::new(()),
        });
        broker.follow_groups_topic().await;
        broker.renew_approvals_at_start().await;
        Ok(broker)
    }

    /// Reads the configuration file and its plugins again, and applies all of it or none.
    /// Returns what is allowed in it, but probably not meant.
    pub async fn reload(self: &Arc<Self>) -> Result<Vec<String>> {
        let no_file = || Error::InvalidConfig("there is no file to reload; start the broker with --config".into());
        let (path, disk) = (self.file.clone().ok_or_else(no_file)?, self.disk.clone());
        let file = blocking(move || ConfigFile::read_for_serving(&path, &*disk)).await?;
        self.settings().check_can_become(&file.broker).map_err(Error::InvalidConfig)?;
        let (mut warnings, before) = (file.warnings(), self.registry.loaded().file.clone());
        self.change_with(Some(file.clone()), |_| Ok(())).await?;
        self.reloaded.notify_one();
        if let Some(cluster) = self.cluster() {
            cluster.announce(&file);
            let (own, now) = (Some(file.digest()), self.registry.loaded().file.clone());
            let outcome = if now == own { "now apply to every broker" } else { "are out of date, and were ignored" };
            let news = (before != own)
                .then(|| format!("the topics, topic defaults and policies in this broker's file {outcome}"));
            warnings.extend(news.inspect(|news| tracing::warn!("{news}")));
        }
        warnings.extend(self.bind(&self.topics(), false).await.err().map(|error| error.to_string()));
        warnings.extend(self.topics().iter().filter_map(|topic| topic.waiting()));
        tracing::info!("reloaded the configuration");
        Ok(warnings)
    }

    /// The broker's current settings.
    pub fn settings(&self) -> Arc<BrokerSettings> {
        self.registry.loaded().settings.clone()
    }

    /// Where front ends count what they do.
    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// What tells its data from any other cluster's.
    pub fn cluster_id(&self) -> &str {
        &self.cluster_id
    }

    /// An id for an idempotent producer. Chance keeps it apart from all others with no counter to
    /// store, and its top bit from those that Kafka gave out for an imported log.
    pub fn new_producer_id(&self) -> Result<i64> {
        Ok(i64::from_be_bytes(random()?) & i64::MAX | 1 << 62)
    }

    /// A topic, by id.
    pub fn topic_with_id(&self, id: &TopicId) -> Option<Arc<Topic>> {
        self.topic(self.registry.loaded().names.get(id)?).ok().filter(|topic| topic.id == *id)
    }

    /// A topic, by name.
    pub fn topic(&self, name: &str) -> Result<Arc<Topic>> {
        let topic = self.registry.get(name).filter(|_| !name.starts_with(name::INTERNAL_PREFIX));
        topic.ok_or_else(|| Error::UnknownTopic(name[..name.floor_char_boundary(255)].into()))
    }

    /// The users' topics, in order of name.
    pub fn topics(&self) -> Vec<Arc<Topic>> {
        self.all_topics().into_iter().filter(|topic| !topic.name().starts_with(name::INTERNAL_PREFIX)).collect()
    }

    pub(crate) fn all_topics(&self) -> Vec<Arc<Topic>> {
        self.registry.all()
    }

    /// Does the background work until dropped.
    pub async fn run(self: &Arc<Self>) -> ! {
        let maintenance = every(MAINTENANCE_INTERVAL, || self.maintain());
        let (groups, sweeping) =
            (every(GROUPS_INTERVAL, || self.tend_groups()), every(SWEEP_INTERVAL, || self.sweep_groups()));
        let cleaning = async {
            let mut passes = JoinSet::new();
            loop {
                self.start_passes(Due::Everything, &mut passes);
                let mut interval = std::pin::pin!(tokio::time::sleep(self.settings().cleaner_interval));
                loop {
                    tokio::select! {
                        () = &mut interval => break,
                        () = self.reloaded.notified() => break,
                        () = self.orders_changed.notified() => self.start_passes(Due::Erasures, &mut passes),
                        Some(_) = passes.join_next() => {}
                    }
                }
            }
        };
        let retrying = every(RETRY_INTERVAL, || self.tie_up_loose_ends());
        let renewing = every(RENEWAL_INTERVAL, || self.renew_approvals());
        tokio::join!(maintenance, groups, sweeping, cleaning, retrying, renewing).0
    }

    /// Does one turn of the background work and waits for it, one pass at a time, for those who move the clock by hand.
    pub async fn tick(self: &Arc<Self>) {
        self.maintain().await;
        self.tend_groups().await;
        self.sweep_groups().await;
        self.tie_up_loose_ends().await;
        for work in self.due_work(Due::Everything) {
            work.await;
        }
    }

    async fn tie_up_loose_ends(self: &Arc<Self>) {
        if self.registry.has_loose_ends()
            && let Err(error) = self.change(|_| Ok(())).await
        {
            tracing::warn!("{error}");
        }
    }

    async fn maintain(&self) {
        let topics = self.all_topics();
        blocking(move || {
            topics.iter().flat_map(|topic| topic.open_partitions()).for_each(|partition| partition.maintain())
        })
        .await;
    }

    /// Takes up changes that others make to the store, until dropped.
    pub(crate) async fn follow_metadata(&self) -> ! {
        let (mut revisions, mut last_cause) = (self.store.watch(), None);
        loop {
            if *revisions.borrow_and_update() <= *self.registry.revision.borrow() {
                let _ = revisions.changed().await;
                continue;
            }
            let changing = self.changing.lock().await;
            let is_news = *revisions.borrow() > *self.registry.revision.borrow();
            let followed = if is_news { self.registry.follow(&*self.store).await } else { Ok(()) };
            drop(changing);
            self.orders_changed.notify_one();
            if let Err(error) = followed {
                if last_cause.replace(error.to_string()) != last_cause {
                    tracing::error!("cannot apply a change of metadata: {error}");
                }
                tokio::time::sleep(MAINTENANCE_INTERVAL).await;
            }
        }
    }

    /// Ends passes and waits for records, so that requests in flight finish soon.
    pub async fn drain(&self) {
        let topics = self.all_topics();
        blocking(move || topics.iter().for_each(|topic| topic.release())).await;
    }

    /// Stops all writing, and syncs every log.
    pub async fn close(&self) -> Result<()> {
        let (_changing, topics) = (self.changing.lock().await, self.all_topics());
        let closed: Vec<Result<()>> = blocking(move || topics.iter().map(|topic| topic.close()).collect()).await;
        self.leave_cluster().await;
        closed.into_iter().collect()
    }
}

async fn every<Work: Future<Output = ()>>(interval: Duration, work: impl Fn() -> Work) -> ! {
    loop {
        work().await;
        tokio::time::sleep(interval).await;
    }
}
