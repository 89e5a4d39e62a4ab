//! Starting in a cluster: whose data these folders hold, and bringing in that of a single broker.

use std::sync::Arc;

use tokio::time::{Instant, sleep};
use weir_base::{Result, Revision, random, sha256};
use weir_catalog::{Catalog, CatalogStore, FORMAT, LocalStore};
use weir_log::Folder;
use weir_log::partition::last_epoch;
use weir_partition::{Journal, Placement, Session};
use weir_settings::{ClusterSettings, ConfigFile};
use weir_topics::folders::DataFolders;

use crate::etcd::keys::{self, decode, put};
use crate::etcd::{EtcdStore, Metadata, Registration, TICK, catalog_commit, catalog_step, in_batches, upgrade};
use crate::member::{DiskHistory, Disks, Member, check_etcd_is_no_older};
use crate::{ClusterError, Step};

/// What a single broker's metadata is renamed to, once etcd has it.
const ADOPTED_FILE: &str = "weir-metadata.adopted";

/// A broker on its way into a cluster.
pub struct Joining<'a> {
    pub settings: &'a ClusterSettings,
    pub metadata: &'a Arc<Metadata>,
    pub folders: &'a DataFolders,
}

impl Joining<'_> {
    /// Checks that the folders belong with what etcd holds, and gets a lease.
    pub async fn join(&self, file: &ConfigFile) -> Result<(Member, Disks)> {
        self.check_secret()?;
        let mut disks = Disks::survey(self.folders, self.settings.node)?;
        let store = EtcdStore(self.metadata.clone());
        if let Some(root) = self.folders.holder_of(LocalStore::FILE)? {
            self.adopt(&root, &mut disks, &store).await?;
        } else if self.being_adopted().await?.is_some() {
            return Err(ClusterError::BeingAdopted.into());
        } else {
            let catalog = store.latest().await?;
            disks.check_are_of(&catalog.cluster_id)?;
            check_etcd_is_no_older(self.folders, &self.metadata.view())?;
            if catalog.revision == Revision(0) {
                self.folders.check_are_new()?;
            }
        }
        self.end_last_run(&disks).await?;
        self.await_earlier_releases().await?;
        upgrade(self.metadata).await?;

        let history = DiskHistory::record(&disks, &*self.metadata.etcd).await?;
        let session = Session { node: self.settings.node, run: u64::from_be_bytes(random()) };
        let registration = Registration {
            session,
            disks: disks.ids(),
            disk_epoch: history.epoch(),
            secret: self.hash_of_secret(session),
            address: self.settings.advertised.clone(),
            kafka: file.broker.kafka_address(),
            version: env!("CARGO_PKG_VERSION").into(),
            format: Some(FORMAT),
            file: file.digest(),
            is_stopping: false,
            is_stalled: false,
        };
        let member = Member::new(self.metadata, registration, history, self.settings.session_timeout);
        member.renew_lease().await?;
        Ok((member, disks))
    }

    fn hash_of_secret(&self, session: Session) -> String {
        sha256(&[&session.run.to_be_bytes()[..], &self.settings.secret.contents].concat())
    }

    /// A member that the others cannot talk to would be given partitions all the same.
    fn check_secret(&self) -> Result<()> {
        let view = self.metadata.view();
        let others = view.members.values().filter(|member| member.session.node != self.settings.node);
        // Members of an earlier release are of no use, whatever their secret.
        let mut others = others.filter(|member| !member.is_of_earlier_release());
        let Some(stranger) = others.find(|member| member.secret != self.hash_of_secret(member.session)) else {
            return Ok(());
        };
        Err(ClusterError::OtherSecret { node: stranger.session.node, secret: self.settings.secret.clone() }.into())
    }

    /// Long enough for the lease of a broker that has died to run out.
    fn deadline(&self) -> Instant {
        Instant::now() + self.settings.session_timeout * 3
    }

    /// A registration from any of these disks is left from a run that has ended, or the folders would be locked.
    async fn end_last_run(&self, disks: &Disks) -> Result<()> {
        let node = self.settings.node;
        let deadline = self.deadline();
        let is_elsewhere = |known: &Registration| known.disks.is_disjoint(&disks.ids());
        if self.metadata.view().members.get(&node).is_some_and(|known| is_elsewhere(known)) {
            tracing::warn!("a broker with other folders has cluster.node.id {node}; waiting to see if it has died");
        }
        loop {
            let view = self.metadata.refresh().await?;
            let Some(known) = view.members.get(&node) else { return Ok(()) };
            match known.lease.filter(|_| !is_elsewhere(known)) {
                Some(lease) => self.metadata.etcd.revoke(lease).await?,
                None if Instant::now() < deadline => {}
                None => return Err(ClusterError::IdInUse { node, address: known.address.clone() }.into()),
            }
            let _ = tokio::time::timeout(TICK, self.metadata.await_departure(known.session)).await;
        }
    }

    /// The catalog is not migrated under brokers that go by it as it is.
    async fn await_earlier_releases(&self) -> Result<()> {
        let deadline = self.deadline();
        let mut has_warned = false;
        loop {
            let view = self.metadata.refresh().await?;
            let earlier = view.members.values().find(|member| member.is_of_earlier_release());
            let Some(node) = earlier.filter(|_| view.format < FORMAT).map(|member| member.session.node) else {
                return Ok(());
            };
            if Instant::now() >= deadline {
                return Err(ClusterError::EarlierRelease { node }.into());
            }
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("broker {node} runs an earlier weir; waiting to see if it has stopped");
            }
            sleep(TICK).await;
        }
    }

    /// The id of the cluster whose metadata is being copied in, if any.
    async fn being_adopted(&self) -> Result<Option<String>> {
        let (_, marker) = self.metadata.etcd.get(keys::ADOPTING).await?;
        Ok(marker.as_ref().map(decode).transpose()?)
    }

    /// Makes the single broker's metadata in `root` the cluster's. If that is cut short, the next start begins again.
    async fn adopt(&self, root: &Folder, disks: &mut Disks, store: &EtcdStore) -> Result<()> {
        let catalog = LocalStore::open(root.clone())?.latest().await?;
        disks.check_are_of(&catalog.cluster_id)?;
        // A backup from before the move has the cluster's id too, and none of what has been written since.
        let has_begun = disks.is_origin(root) && root.size_of(ADOPTED_FILE)?.is_none();
        if !has_begun || store.latest().await?.cluster_id != catalog.cluster_id {
            let placements = self.placements_of(&catalog)?;
            let if_unused = vec![(keys::CATALOG.into(), Revision(0)), (keys::ADOPTING.into(), Revision(0))];
            self.metadata.transact(if_unused, vec![put(keys::ADOPTING, &catalog.cluster_id, None)]).await?;
            if self.being_adopted().await? != Some(catalog.cluster_id.clone()) {
                return Err(ClusterError::TooLateToAdopt { root: root.path().into() }.into());
            }
            disks.claim(&catalog.cluster_id, Some(root))?;
            self.copy_in(root, &catalog, placements, store).await?;
            tracing::info!("the topics of this broker are now the cluster's, each with its one replica here");
        }
        for (name, record) in &catalog.topics {
            for index in 0..record.partitions {
                Journal::adopt(&self.folders.find(name, index, &record.id)?)?;
            }
        }
        // Should a power cut undo this, the next start finds that etcd has it all, and only renames it again.
        Ok(root.rename(LocalStore::FILE, ADOPTED_FILE)?)
    }

    async fn copy_in(&self, root: &Folder, catalog: &Catalog, placements: Vec<Step>, store: &EtcdStore) -> Result<()> {
        let leftovers = [keys::CATALOG, keys::PLACEMENTS].map(|prefix| Step::DeleteAll(prefix.into()));
        self.metadata.transact(Vec::new(), leftovers.into()).await?;
        for plugin in catalog.plugins.values() {
            store.put_blob(&plugin.sha256, LocalStore::read_blob(root, &plugin.sha256)?).await?;
        }
        for batch in in_batches(catalog.entries().into_iter().map(catalog_step).chain(placements)) {
            self.metadata.transact(Vec::new(), batch).await?;
        }
        let finish = catalog_commit().into_iter().chain([Step::Delete(keys::ADOPTING.into())]).collect();
        self.metadata.transact(Vec::new(), finish).await.map(drop)
    }

    fn placements_of(&self, catalog: &Catalog) -> Result<Vec<Step>> {
        let node = self.settings.node;
        let mut steps = Vec::new();
        for (name, record) in &catalog.topics {
            let placement = |index: u32| -> Result<Placement> {
                let epoch = last_epoch(&self.folders.find(name, index, &record.id)?)?;
                Ok(Placement { replicas: vec![node], in_sync: [node].into(), epoch, ..Placement::default() })
            };
            let placements: Vec<Placement> = (0..record.partitions).map(placement).collect::<Result<_>>()?;
            steps.push(put(keys::placements(&record.id), &placements, None));
        }
        Ok(steps)
    }
}
