//! Starting in a cluster: whose data these folders hold, and bringing in that of a single broker.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep};
use weir_log::partition::last_epoch;
use weir_log::{Clock, Folder};

use super::disks::{Disks, Stint};
use super::links::Step;
use super::replica::Journal;
use super::store::{ADOPTING, ENTRIES, EtcdStore, new_commit};
use super::view::{Member, PLACEMENTS, View, decode, placements_key, put};
use super::{Cluster, Links, Placement, Session, TICK};
use crate::metadata::{Catalog, LocalStore, MetadataStore, Revision, blob_hash, random};
use crate::settings::{ClusterSettings, ConfigFile};
use crate::topic::DataFolders;
use crate::{Error, Result};

/// What a single broker's metadata is renamed to, once etcd has it.
const ADOPTED_FILE: &str = "weir-metadata.adopted";

fn hash_of_secret(settings: &ClusterSettings, session: Session) -> String {
    blob_hash(&[&session.run.to_be_bytes()[..], &settings.secret.contents].concat())
}

impl Cluster {
    pub fn new(file: &ConfigFile, settings: ClusterSettings, links: Links, clock: Arc<dyn Clock>) -> Result<Arc<Self>> {
        let session = Session { node: settings.node, run: u64::from_be_bytes(random()?) };
        let member = watch::Sender::new(Member {
            session,
            disks: BTreeSet::new(),
            stint: Stint::default(),
            secret: hash_of_secret(&settings, session),
            address: settings.advertised.clone(),
            kafka: file.broker.kafka_address(),
            version: env!("CARGO_PKG_VERSION").into(),
            file: file.digest(),
            is_stopping: false,
        });
        let (view, catalog, assumed, review, disks, lease, outage, is_housed, replicas, fetches) = Default::default();
        let cluster = Self {
            settings,
            clock,
            session,
            links,
            view,
            catalog,
            assumed,
            review,
            member,
            disks,
            lease,
            outage,
            is_housed,
            replicas,
            rewriting: Arc::new(Semaphore::new(file.broker.cleaner_threads)),
            fetches,
        };
        Ok(Arc::new(cluster))
    }

    /// Waits for etcd, checks that `folders` belong with what it holds, and returns that as a store.
    pub async fn enter(self: &Arc<Self>, folders: &DataFolders) -> Result<Arc<dyn MetadataStore>> {
        let mut last_cause = String::new();
        while let Err(error) = View::read(&*self.links.etcd).await {
            let Error::Unreachable(cause) = error else { return Err(error) };
            if cause != std::mem::replace(&mut last_cause, cause.clone()) {
                tracing::warn!("waiting to start: {cause}");
            }
            sleep(Duration::from_secs(1)).await;
        }
        self.check_secret(&*self.refresh().await?)?;
        let store = EtcdStore(self.clone());
        let disks = Disks::survey(folders, self.node())?;
        self.member.send_modify(|member| member.disks = disks.ids());
        *self.disks.lock() = disks;
        if let Some(root) = folders.holder_of(LocalStore::FILE)? {
            self.adopt(&root, folders, &store).await?;
        } else if self.adopting().await?.is_some() {
            return Err(Error::Inconsistent(
                "a single broker's data is being brought into this cluster; start that broker first".into(),
            ));
        } else {
            let id = Catalog::read(&store).await?.cluster_id;
            self.disks.lock().check_are_of(&id)?;
            if self.view().catalog == Revision(0) {
                folders.check_are_new()?;
            }
        }
        self.succeed_last_run().await?;
        self.begin_stint().await?;
        Ok(Arc::new(store))
    }

    /// A member that the others cannot talk to would be given partitions all the same.
    fn check_secret(&self, view: &View) -> Result<()> {
        let mut others = view.members.values().filter(|member| member.session.node != self.node());
        match others.find(|member| member.secret != hash_of_secret(&self.settings, member.session)) {
            Some(member) => Err(Error::InvalidConfig(format!(
                "broker {} has another secret than {:?}; give every broker the same, and to change it stop them all",
                member.session.node, self.settings.secret
            ))),
            None => Ok(()),
        }
    }

    /// A registration from any of these disks is left from a run that has ended, or the folders would be locked.
    async fn succeed_last_run(&self) -> Result<()> {
        let (deadline, disks) = (Instant::now() + self.settings.session_timeout * 3, self.disks.lock().ids());
        if self.view().members.get(&self.node()).is_some_and(|known| known.disks.is_disjoint(&disks)) {
            tracing::warn!(
                "a broker with other folders has cluster.node.id {}; waiting to see if it has died",
                self.node()
            );
        }
        while let Some(known) = self.refresh().await?.members.get(&self.node()) {
            match known.lease.filter(|_| !known.disks.is_disjoint(&disks)) {
                Some(lease) => self.links.etcd.revoke(lease).await?,
                None if Instant::now() < deadline => sleep(TICK).await,
                None => {
                    return Err(Error::InvalidConfig(format!(
                        "the broker at {} has cluster.node.id {} too; give each broker its own",
                        known.address,
                        self.node()
                    )));
                }
            }
        }
        self.renew().await
    }

    /// The id of the cluster whose metadata is being copied in, if any.
    async fn adopting(&self) -> Result<Option<String>> {
        let marker = self.links.etcd.read(ADOPTING).await?.1.pop();
        marker.map(|marker| Ok(decode(&marker)?.value)).transpose()
    }

    /// Makes the single broker's metadata in `root` the cluster's. If that is cut short, the next start begins again.
    async fn adopt(&self, root: &Folder, folders: &DataFolders, store: &EtcdStore) -> Result<()> {
        let local = LocalStore::open(root.clone())?;
        let catalog = Catalog::read(&local).await?;
        self.disks.lock().check_are_of(&catalog.cluster_id)?;
        // A backup from before the move has the cluster's id too, and none of what has been written since.
        let has_begun = self.disks.lock().is_origin(root) && root.size_of(ADOPTED_FILE)?.is_none();
        if !has_begun || Catalog::read(store).await?.cluster_id != catalog.cluster_id {
            let mut steps = self.placements_of(&catalog, folders)?;
            let is_free = vec![(ENTRIES.into(), Revision(0)), (ADOPTING.into(), Revision(0))];
            self.links.etcd.transact(is_free, vec![put(ADOPTING, &catalog.cluster_id, None)]).await?;
            if self.adopting().await? != Some(catalog.cluster_id.clone()) {
                return Err(Error::Inconsistent(format!(
                    "{} has a single broker's data, and etcd already has a cluster; only a new cluster's first broker \
                     can bring data, so choose another cluster.etcd.prefix, or empty folders in log.dirs",
                    root.path().display()
                )));
            }
            self.claim(&catalog.cluster_id, Some(root))?;
            self.links
                .etcd
                .transact(Vec::new(), [ENTRIES, PLACEMENTS].map(|all| Step::DeleteAll(all.into())).into())
                .await?;
            for plugin in catalog.plugins.values() {
                store.put_blob(&plugin.sha256, local.blob(&plugin.sha256).await?).await?;
            }
            steps.extend(
                local.read().await?.1.iter().map(|(name, it)| put(format!("{ENTRIES}{name}"), &it.value, None)),
            );
            for step in steps {
                self.links.etcd.transact(Vec::new(), vec![step]).await?;
            }
            let last = new_commit().into_iter().chain([Step::Delete(ADOPTING.into())]).collect();
            self.links.etcd.transact(Vec::new(), last).await?;
            tracing::info!("the topics of this broker are now the cluster's, each with its one replica here");
        }
        for (name, record) in &catalog.topics {
            (0..record.partitions).try_for_each(|index| Journal::adopt(&folders.find(name, index, &record.id)?))?;
        }
        // Should a power cut undo this, the next start finds that etcd has it all, and only renames it again.
        Ok(root.rename(LocalStore::FILE, ADOPTED_FILE)?)
    }

    fn placements_of(&self, catalog: &Catalog, folders: &DataFolders) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        for (name, record) in &catalog.topics {
            let placement = |index: u32| -> Result<Placement> {
                let epoch = last_epoch(&folders.find(name, index, &record.id)?)?;
                Ok(Placement {
                    replicas: vec![self.node()],
                    in_sync: [self.node()].into(),
                    epoch,
                    ..Placement::default()
                })
            };
            let placements: Vec<Placement> = (0..record.partitions).map(placement).collect::<Result<_>>()?;
            steps.push(put(placements_key(&record.id), &placements, None));
        }
        Ok(steps)
    }
}
