//! The broker: its parts, its start, its background work, and its stop.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use weir_access::Access;
use weir_base::{Error, ErrorKind, Result, blocking, detached, every};
use weir_cleaning::Cleaning;
use weir_cluster::{Cluster, ClusterError, Links, Message, Owner};
use weir_coordinator::{Coordinators, Groups, Transactions};
use weir_log::{Clock, Disk};
use weir_registry::{Edit, Registry, RegistryError};
use weir_settings::{BrokerSettings, ConfigFile, Environment};
use weir_topics::calls::Router;
use weir_topics::folders::DataFolders;
use weir_topics::{
    Indexing, Leaders, Library, Loader, ReplicaStore, TopicAdmin, Topics, Uploads, checked_clock, follow_schemas,
    keep_maintained, keep_scrubbed, keep_seeking_schemas, keep_time, serve_leadership, serve_lookups, serve_produce,
    serve_tables, serve_transaction_markers,
};

use crate::Metrics;
use crate::scrape::Scrape;

/// How often what the disk failed at is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

/// One broker.
pub struct Broker {
    cluster: Cluster,
    leaders: Arc<Leaders>,
    admin: TopicAdmin,
    library: Library,
    coordinators: Coordinators,
    cleaning: Cleaning,
    access: Access,
    metrics: Arc<Metrics>,
    router: Router,
    cluster_id: String,
    disk: Arc<dyn Disk>,
    file: Option<PathBuf>,
    environment: Environment,
}

impl Broker {
    /// Starts a single broker: it locks the data folders, applies `file` to what they hold, and recovers every log.
    pub async fn open(file: ConfigFile, disk: Arc<dyn Disk>, clock: Arc<dyn Clock>) -> Result<Arc<Self>> {
        // Asked before any folder is made or locked.
        if file.broker.cluster.is_some() {
            return Err(ClusterError::NotStandalone.into());
        }
        Self::start(file, disk, clock, None).await
    }

    /// Starts one whose file has a `[cluster]` table. It waits for etcd, and leaves the logs to [`Cluster::take_part`].
    pub async fn join(file: ConfigFile, disk: Arc<dyn Disk>, clock: Arc<dyn Clock>, links: Links) -> Result<Arc<Self>> {
        Self::start(file, disk, clock, Some(links)).await
    }

    async fn start(
        file: ConfigFile,
        disk: Arc<dyn Disk>,
        clock: Arc<dyn Clock>,
        links: Option<Links>,
    ) -> Result<Arc<Self>> {
        let metrics = Arc::new(Metrics::new());
        let (loader, folders) = lock_folders(file.clone(), disk.clone()).await?;
        let timed = metrics.clone();
        let clock = Arc::new(checked_clock(clock, &folders));
        let on_sync = Arc::new(move |took| timed.count_sync(took));
        let indexing = Indexing::new(file.broker.cleaner_threads);
        let replicas = Arc::new(ReplicaStore { folders, clock, on_sync, stalls: Arc::default(), indexing });
        let path = file.path.clone();
        let environment = file.environment.clone();
        let cluster = match links {
            None => Cluster::standalone(file, replicas, loader).await?,
            Some(links) => Cluster::join(file, links, replicas, loader).await?,
        };

        let topics = cluster.topics();
        let catalog = topics.catalog();
        let leaders = Leaders::new(topics);
        let coordinators = Coordinators::new(topics, &leaders)?;
        let mut router = Router::default();
        topics.serve(&mut router);
        serve_produce(&mut router, topics);
        serve_transaction_markers(&mut router, topics);
        serve_lookups(&mut router, topics);
        serve_leadership(&mut router, topics);
        serve_tables(&mut router, topics);
        leaders.serve(&mut router);
        coordinators.serve(&mut router);
        cluster.serve(&mut router);
        let cleaning = Cleaning::new(topics, &leaders, &coordinators.groups, &mut router)?;
        let refusals = metrics.clone();
        let access =
            Access::new(topics.settings().users.clone(), &catalog.seed.0, move || refusals.count_refusal("login"));

        coordinators.replay_what_is_due().await;
        cleaning.check_approvals().await;
        Ok(Arc::new(Self {
            admin: TopicAdmin::new(topics, &leaders),
            library: Library::new(topics, &leaders),
            cluster,
            leaders,
            coordinators,
            cleaning,
            access,
            metrics,
            router,
            cluster_id: catalog.cluster_id,
            disk,
            file: path,
            environment,
        }))
    }

    /// Its topics.
    pub fn topics(&self) -> &Arc<Topics> {
        self.cluster.topics()
    }

    /// What creates, alters and deletes them.
    pub fn admin(&self) -> &TopicAdmin {
        &self.admin
    }

    /// Its policies and plugins.
    pub fn library(&self) -> &Library {
        &self.library
    }

    /// Its schema registry.
    pub fn registry(&self) -> &Registry {
        self.topics().schemas()
    }

    /// Changes the registry's subjects. Records that were waiting for a schema which this brings are judged again.
    pub async fn change_subjects<T: Clone + Send + 'static>(
        &self,
        change: impl Fn(&mut Edit) -> Result<T, RegistryError> + Send + Sync + 'static,
    ) -> Result<T> {
        let answer = self.registry().change(change).await?;
        follow_schemas(self.topics()).await?;
        Ok(answer)
    }

    /// Its consumer groups.
    pub fn groups(&self) -> &Groups {
        &self.coordinators.groups
    }

    /// Its transactions.
    pub fn transactions(&self) -> &Transactions {
        &self.coordinators.transactions
    }

    /// Its passes, holds and erasures.
    pub fn cleaning(&self) -> &Cleaning {
        &self.cleaning
    }

    /// Its users.
    pub fn access(&self) -> &Access {
        &self.access
    }

    /// Its part in its cluster.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Its current settings.
    pub fn settings(&self) -> Arc<BrokerSettings> {
        self.topics().settings()
    }

    /// Where front ends count what they do.
    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// What tells its data from any other cluster's.
    pub fn cluster_id(&self) -> &str {
        &self.cluster_id
    }

    /// Answers a request of another broker's.
    pub async fn answer(&self, request: Message) -> Message {
        self.router.answer(request).await
    }

    /// Who is to answer a request about a group, unless it is this broker. This waits out an election.
    pub async fn owner_of_group(&self, name: &str) -> Result<Option<Owner>> {
        let coordinator = self.groups().of(name);
        let (topic, index) = coordinator.partition();
        self.cluster.owner_of(topic, index, || coordinator.check_is_served()).await
    }

    /// The same for a partition.
    pub async fn owner_of_partition(&self, name: &str, index: u32) -> Result<Option<Owner>> {
        // Any broker can say that there is no such partition.
        let topic = self.topics().get(name).ok().filter(|topic| (index as usize) < topic.partition_count());
        let Some(topic) = topic else { return Ok(None) };
        self.cluster.owner_of(&topic, index, || topic.partition(index.into()).map(drop)).await
    }

    /// Every figure, in Prometheus's text format.
    pub async fn scrape(self: &Arc<Self>) -> String {
        let groups = self.groups().served();
        let lags = self.groups().lags(groups.values().collect()).await;
        let broker = self.clone();
        blocking(move || {
            let scrape =
                Scrape { cluster: &broker.cluster, monitor: &broker.cleaning.monitor, groups: &groups, lags: &lags };
            scrape.to_text(&broker.metrics)
        })
        .await
    }

    /// Reads the configuration file and its plugins again, and applies all of it or none.
    /// Returns what is allowed in it, but probably not meant.
    pub async fn reload(self: &Arc<Self>) -> Result<Vec<String>> {
        let invalid = |cause: &str| Error::new(ErrorKind::InvalidConfig, cause);
        let path =
            self.file.clone().ok_or_else(|| invalid("there is no file to reload; start the broker with --config"))?;
        let disk = self.disk.clone();
        let environment = self.environment.clone();
        let file = blocking(move || ConfigFile::read_for_serving(Some(&path), &environment, &*disk)).await?;
        self.settings().check_can_become(&file.broker).map_err(|cause| invalid(&cause))?;

        let mut warnings = file.warnings();
        let broker = self.clone();
        let applied = detached(async move {
            let outcome = broker.cluster.reload(file).await;
            broker.access.set_users(broker.settings().users.clone());
            outcome
        });
        if let Some(news) = applied.await? {
            tracing::warn!("{news}");
            warnings.push(news);
        }
        let topics = self.topics().list();
        warnings.extend(self.leaders.fence(&topics).await.err().map(|error| error.to_string()));
        warnings.extend(topics.iter().filter_map(|topic| topic.waiting()));
        tracing::info!("reloaded the configuration");
        Ok(warnings)
    }

    /// Does the background work until dropped.
    pub async fn run(&self) -> ! {
        tokio::select! {
                    biased;
                    never = keep_maintained(self.topics()) => never,
                    never = keep_time(&self.topics().parts().replicas) => never,
                    never = keep_scrubbed(self.topics()) => never,
                    never = every(RETRY_INTERVAL, || self.topics().retry_disk_work()) => never,
                    never = keep_seeking_schemas(self.topics()) => never,
        never = self.coordinators.run() => never,
                    never = self.cleaning.run() => never,
                }
    }

    /// Does one turn of the background work and waits for it, one pass at a time, for those who move the clock by hand.
    pub async fn tick(&self) {
        self.topics().maintain().await;
        self.topics().retry_disk_work().await;
        self.coordinators.tick().await;
        self.cleaning.tick().await;
    }

    /// Ends passes and waits for records, so that requests in flight finish soon.
    pub fn drain(&self) {
        self.topics().end_waits();
    }

    /// Stops all writing, syncs every log, and leaves the cluster.
    pub async fn close(&self) -> Result<()> {
        let closed = self.topics().close().await;
        self.cluster.leave().await;
        closed
    }
}

async fn lock_folders(file: ConfigFile, disk: Arc<dyn Disk>) -> Result<(Arc<Loader>, DataFolders)> {
    blocking(move || {
        // A stock plugin can fail only through its config, which is a bad setting like any other.
        let loader = Loader::new(disk.clone(), &file.broker);
        loader.check(&file, &Uploads::new(), |spec| !spec.is_custom())?;
        Ok((loader, DataFolders::open(&disk, &file.broker.dirs)?))
    })
    .await
}
