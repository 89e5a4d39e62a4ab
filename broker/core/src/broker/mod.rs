//! The broker: its parts, its start, its background work, and its stop.

mod admin;
mod apply;
mod registry;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::task::JoinSet;
use weir_cleaner::Seed;
use weir_log::{Clock, Disk};

pub use admin::TopicChange;

use crate::cleaning::{Policies, Pool};
use crate::groups::{self, Groups};
use crate::metadata::{Catalog, LocalStore, MetadataStore};
use crate::settings::{BrokerSettings, ConfigFile, PolicySpec};
use crate::topic::DataFolders;
use crate::{Error, Result, Topic, blocking, name};
use registry::Registry;

/// How often segments are rolled by age, synced by `flush.ms`, and unlinked.
const MAINTENANCE_INTERVAL: Duration = Duration::from_millis(200);

/// One broker.
pub struct Broker {
    pub(crate) settings: BrokerSettings,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) store: Arc<dyn MetadataStore>,
    pub(crate) policies: Arc<Policies>,
    pub(crate) groups: Groups,
    pub(crate) pool: Pool,
    pub(crate) seed: Seed,
    registry: Arc<Registry>,
    /// Held from reading the catalog until the topics match what was committed.
    changing: Mutex<()>,
}

impl Broker {
    /// Locks the data folders, applies `file` to what they hold, and recovers every log.
    pub async fn open(file: ConfigFile, disk: Arc<dyn Disk>, clock: Arc<dyn Clock>) -> Result<Arc<Self>> {
        let (file, policies) = (Arc::new(file), Arc::new(Policies::new(disk.clone())));
        let (store, registry) = blocking({
            let (file, policies, clock) = (file.clone(), policies.clone(), clock.clone());
            move || {
                load_policies(&file, &policies)?;
                let folders = DataFolders::open(&disk, &file.broker.dirs)?;
                let store = LocalStore::open(folders.metadata_folder()?)?;
                Ok::<_, Error>((store, Arc::new(Registry::new(file.broker.clone(), folders, policies, clock))))
            }
        })
        .await?;

        let edit = {
            let file = file.clone();
            move |catalog: &mut Catalog| apply::apply_file(&file, catalog)
        };
        let seed = registry.change(&store, edit).await?.seed;
        let groups_topic = registry.get(groups::TOPIC).ok_or_else(|| Error::UnknownTopic(groups::TOPIC.into()))?;
        let broker = Arc::new(Self {
            groups: blocking(move || Groups::load(groups_topic)).await?,
            pool: Pool::new(file.broker.cleaner_threads)?,
            settings: file.broker.clone(),
            store: Arc::new(store),
            changing: Mutex::new(()),
            clock,
            policies,
            seed,
            registry,
        });
        broker.forget_offsets_of_deleted_topics().await;
        Ok(broker)
    }

    /// The broker's settings.
    pub fn settings(&self) -> &BrokerSettings {
        &self.settings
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
        let maintenance = async {
            loop {
                self.maintain().await;
                tokio::time::sleep(MAINTENANCE_INTERVAL).await;
            }
        };
        let cleaning = async {
            let mut passes = JoinSet::new();
            loop {
                self.start_passes(&mut passes);
                tokio::time::sleep(self.settings.cleaner_interval).await;
                while passes.try_join_next().is_some() {}
            }
        };
        tokio::join!(maintenance, cleaning, self.follow_metadata()).0
    }

    /// Does one turn of the background work and waits for it, for those who move the clock by hand.
    pub async fn tick(self: &Arc<Self>) {
        self.maintain().await;
        let mut passes = JoinSet::new();
        self.start_passes(&mut passes);
        passes.join_all().await;
    }

    async fn maintain(&self) {
        let topics = self.all_topics();
        blocking(move || topics.iter().flat_map(|topic| topic.partitions()).for_each(|partition| partition.maintain()))
            .await;
    }

    /// Takes up changes that others made to the store.
    async fn follow_metadata(&self) {
        let mut revisions = self.store.watch();
        while revisions.changed().await.is_ok() {
            let _changing = self.changing.lock().await;
            if let Err(error) = self.registry.follow(&*self.store).await {
                tracing::error!("cannot apply a change of metadata: {error}");
            }
        }
    }

    async fn forget_offsets_of_deleted_topics(&self) {
        let ids: std::collections::BTreeSet<_> = self.all_topics().iter().map(|topic| topic.id.clone()).collect();
        if let Err(error) = self.groups.retain(|id| ids.contains(id)).await {
            tracing::warn!("groups' offsets in deleted topics stay on disk for now: {error}");
        }
    }

    /// Ends passes and waits for records, so that requests in flight finish soon.
    pub async fn drain(&self) {
        let topics = self.all_topics();
        blocking(move || {
            for topic in topics {
                topic.partitions().iter().for_each(|partition| partition.release_readers());
                topic.rules().permit.revoke();
            }
        })
        .await;
    }

    /// Stops all writing, and syncs every log.
    pub async fn close(&self) -> Result<()> {
        let (_changing, topics) = (self.changing.lock().await, self.all_topics());
        let closed: Vec<Result<()>> = blocking(move || topics.iter().map(|topic| topic.close()).collect()).await;
        closed.into_iter().collect()
    }
}

/// A stock plugin can fail only through its config, which is a bad setting like any other. The
/// operator's own may be mended while the broker runs, so it only blocks its topics.
fn load_policies(file: &ConfigFile, policies: &Policies) -> Result<()> {
    let faults = policies.faults(file, PolicySpec::is_stock);
    if !faults.is_empty() {
        return Err(Error::InvalidPolicy(faults.join("\n")));
    }
    for fault in policies.faults(file, |spec| !spec.is_stock()) {
        tracing::error!("{fault}");
    }
    Ok(())
}
