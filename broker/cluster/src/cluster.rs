//! A broker's part in its cluster, be that of one or of many.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use weir_base::{ErrorKind, NodeId, Result, TopicId, blocking};
use weir_catalog::{Catalog, CatalogStore, LocalStore, TopicRecord};
use weir_partition::{FollowerConfig, Membership, Session};
use weir_settings::GROUPS_PARTITIONS;
use weir_settings::{Advertised, ConfigFile};
use weir_topics::calls::Router;
use weir_topics::{Brokers, Loader, Parts, ReplicaStore, Topic, Topics, apply_file};

use crate::brokers::{ClusterBrokers, ControllerPlaces};
use crate::controller::{Move, control, move_replicas, reassign, write_off};
use crate::etcd::{EtcdStore, Metadata, TICK, View};
use crate::heartbeat;
use crate::joining::Joining;
use crate::member::{Member, keep_last_seen};
use crate::replicas::{self, Lifecycle, Roles};
use crate::standalone::{Standalone, metadata_folder};
use crate::{ClusterError, ClusterStatus, Links, Stream};

/// How soon a request that found no leader looks again.
const PAUSE: Duration = Duration::from_millis(20);

/// How many of a cluster's earlier files are remembered.
const FORMER_FILES: usize = 1000;

/// A broker's part in its cluster.
pub struct Cluster {
    topics: Arc<Topics>,
    /// `None` for a single broker.
    joined: Option<Joined>,
}

struct Joined {
    metadata: Arc<Metadata>,
    member: Arc<Member>,
    brokers: Arc<ClusterBrokers>,
    lifecycle: Arc<Lifecycle>,
    roles: Arc<Roles>,
    /// Watches etcd until this is dropped.
    _watch: JoinSet<()>,
}

/// Another broker, for as long as it leads a partition.
#[derive(Clone, Debug)]
pub struct Owner {
    /// Which run of which broker.
    pub session: Session,
    address: Advertised,
    topic: TopicId,
    index: u32,
}

impl Cluster {
    /// Starts a single broker's topics: it applies `file` to what the folders hold, and recovers every log.
    pub async fn standalone(file: ConfigFile, replicas: Arc<ReplicaStore>, loader: Arc<Loader>) -> Result<Self> {
        let opening = replicas.clone();
        let store = Arc::new(blocking(move || LocalStore::open(metadata_folder(&opening.folders)?)).await?);
        let parts = Parts { store, brokers: Arc::new(Standalone), placer: Arc::new(Standalone), replicas, loader };
        let cluster = Self { topics: Topics::new(file.broker.clone(), parts), joined: None };
        cluster.reload(file).await?;
        Ok(cluster)
    }

    /// Waits for etcd, and takes up the cluster's topics. It leaves their logs to [`Cluster::take_part`].
    pub async fn join(
        file: ConfigFile,
        links: Links,
        replicas: Arc<ReplicaStore>,
        loader: Arc<Loader>,
    ) -> Result<Self> {
        let settings = file.broker.cluster.as_ref().ok_or(ClusterError::Standalone)?;
        let metadata = Metadata::connect(links.etcd).await?;
        let mut watch = JoinSet::new();
        let watched = metadata.clone();
        watch.spawn(async move { watched.watch().await });

        let (member, mut disks) =
            Joining { settings, metadata: &metadata, folders: &replicas.folders }.join(&file).await?;
        let member = Arc::new(member);
        let brokers = ClusterBrokers::new(&member, settings, &metadata, links.peers, replicas.clock.clone());
        let store = Arc::new(EtcdStore(metadata.clone()));
        let parts = Parts {
            store: store.clone(),
            brokers: brokers.clone(),
            placer: Arc::new(ControllerPlaces),
            replicas,
            loader,
        };
        let topics = Topics::new(file.broker.clone(), parts);
        take_up_catalog(&topics, &*store, &file).await?;
        spread_groups(&topics).await?;
        disks.claim(&topics.catalog().cluster_id, None)?;

        let rewrites = file.broker.cleaner_threads;
        let followers = Arc::new(FollowerConfig::new(member.session, member.disks.epoch(), settings.max_lag, rewrites));
        let roles = Arc::new(Roles {
            topics: topics.clone(),
            brokers: brokers.clone(),
            followers,
            changes: topics.subscribe(),
        });
        let lifecycle = Arc::new(Lifecycle {
            topics: topics.clone(),
            metadata: metadata.clone(),
            member: member.clone(),
            roles: roles.changes.clone(),
            has_started: AtomicBool::new(false),
        });
        Ok(Self { topics, joined: Some(Joined { metadata, member, brokers, lifecycle, roles, _watch: watch }) })
    }

    /// The broker's topics.
    pub fn topics(&self) -> &Arc<Topics> {
        &self.topics
    }

    /// Answers the other brokers' heartbeats and followers.
    pub fn serve(&self, router: &mut Router) {
        if let Some(Joined { metadata, brokers, roles, .. }) = &self.joined {
            heartbeat::serve(router, brokers);
            replicas::serve(router, &self.topics, metadata, &roles.changes);
        }
    }

    /// Does this broker's part until dropped, and fails if another broker takes its id. A single broker has none, and
    /// returns.
    pub async fn take_part(&self) -> Result<()> {
        let Some(Joined { metadata, member, brokers, lifecycle, roles, .. }) = &self.joined else { return Ok(()) };
        let replicas = &self.topics.parts().replicas;
        tokio::select! {
            biased;
            replaced = member.run() => Err(replaced),
            never = member.give_way_while_stalled(&replicas.stalls, brokers.timeouts().max_lag) => never,
            never = keep_last_seen(&replicas.folders, metadata) => never,
            never = control(metadata, member.session) => never,
            never = follow_catalog(metadata, &self.topics) => never,
            never = metadata.probe() => never,
            never = heartbeat::exchange(brokers) => never,
            never = roles.run() => never,
            never = lifecycle.run() => never,
        }
    }

    /// Applies the configuration file, all of it or none. Returns what the operator should know of that.
    pub async fn reload(&self, file: ConfigFile) -> Result<Option<String>> {
        let applied = file.clone();
        let Some(Joined { member, .. }) = &self.joined else {
            self.topics.change_with_file(file, move |catalog: &mut Catalog| apply_file(&applied, catalog)).await?;
            return Ok(None);
        };
        let digest = file.digest();
        let is_unedited = digest == member.announced_file();
        let before = self.topics.catalog().file;
        let apply = move |catalog: &mut Catalog| {
            // A reload for the sake of a certificate must not bring back settings that another broker's file has replaced.
            let is_outdated = is_unedited && catalog.former_files.contains(&applied.digest());
            if is_outdated { Ok(()) } else { apply_to_cluster(&applied, catalog) }
        };
        self.topics.change_with_file(file.clone(), apply).await?;
        member.announce(&file);
        if before.as_ref() == Some(&digest) {
            return Ok(None);
        }
        let is_applied = self.topics.catalog().file == Some(digest);
        let outcome = if is_applied { "now apply to every broker" } else { "are out of date, and were ignored" };
        Ok(Some(format!("the topics, topic defaults and policies in this broker's file {outcome}")))
    }

    /// Has others lead and commit without this broker, as far as they can. [`Cluster::take_part`] must be running.
    pub async fn hand_over(&self) {
        if let Some(joined) = &self.joined {
            joined.member.hand_over().await;
        }
    }

    /// Ends this broker's membership, so that nobody waits for it to run out.
    pub async fn leave(&self) {
        if let Some(joined) = &self.joined {
            joined.member.leave().await;
        }
    }

    /// Fails until this broker has joined its cluster and opened its replicas, and again while it is stopping, stalled or cut off.
    pub fn check_is_ready(&self) -> Result<()> {
        let is_ready = |Joined { lifecycle, member, .. }: &Joined| {
            lifecycle.has_started.load(Ordering::Relaxed) && member.can_serve() && member.is_in_good_standing()
        };
        if self.joined.as_ref().is_none_or(is_ready) { Ok(()) } else { Err(ClusterError::NotReady.into()) }
    }

    /// This broker's id.
    pub fn node(&self) -> NodeId {
        self.topics.brokers().node()
    }

    /// How long a request may go on looking for its partition's leader.
    pub fn failover_time(&self) -> Duration {
        self.topics.brokers().timeouts().failover
    }

    /// How the cluster stands.
    pub fn status(&self) -> ClusterStatus {
        ClusterStatus::of(&self.topics, self.joined.as_ref().map(|joined| &*joined.metadata))
    }

    /// The other brokers that are up, and where Kafka clients reach them.
    pub fn other_brokers(&self) -> BTreeMap<NodeId, Advertised> {
        let Some(joined) = &self.joined else { return BTreeMap::new() };
        let view = joined.metadata.view();
        let others = view.members.iter().filter(|(node, _)| **node != self.node());
        others.filter_map(|(&node, member)| Some((node, member.kafka.clone()?))).collect()
    }

    /// Checks the brokers that a client names for a new partition. It may name only what weir would choose anyway.
    pub fn check_assignment(&self, replicas: &[NodeId]) -> Result<()> {
        let node = self.node();
        match self.joined {
            None if replicas == [node] => Ok(()),
            None => Err(ClusterError::OnlyBroker { node }.into()),
            Some(_) => Err(ClusterError::OwnAssignment.into()),
        }
    }

    /// Spreads replicas and leaders evenly over the brokers that are up, but for those to `drain`, and returns
    /// the moves. They go on in the background.
    pub async fn reassign(&self, drain: BTreeSet<NodeId>, is_dry_run: bool) -> Result<Vec<Move>> {
        reassign(&self.joined()?.metadata, drain, is_dry_run).await
    }

    /// Checks the brokers that an operator names for one of a topic's partitions.
    pub fn check_replicas(&self, topic: &Topic, index: u32, replicas: &[NodeId]) -> Result<()> {
        let Some(joined) = &self.joined else { return self.check_assignment(replicas) };
        let factor = topic.replication_factor();
        if replicas.len() != factor as usize || BTreeSet::from_iter(replicas).len() != replicas.len() {
            return Err(ClusterError::WrongReplicaCount { topic: topic.name().into(), factor }.into());
        }
        let holders = topic.placement(index).holders();
        if holders.is_empty() {
            return Err(topic.no_leader(index));
        }
        let assignable = joined.metadata.view().assignable();
        match replicas.iter().find(|node| !holders.contains(node) && !assignable.contains(node)) {
            Some(&node) => Err(ClusterError::NotAssignable { node }.into()),
            None => Ok(()),
        }
    }

    /// Starts moving partitions to brokers that have been checked. The first of each list is preferred as leader.
    pub async fn move_replicas(&self, topic: &Topic, moves: &BTreeMap<u32, Vec<NodeId>>) -> Result<()> {
        match self.joined.as_ref().filter(|_| !moves.is_empty()) {
            Some(joined) => move_replicas(&joined.metadata, topic.id(), moves).await,
            None => Ok(()),
        }
    }

    /// Has the cluster stop waiting for a broker that is down, until that starts again.
    pub async fn write_off(&self, node: NodeId) -> Result<()> {
        write_off(&self.joined()?.metadata, node).await
    }

    /// Who is to answer a request about a partition, unless this broker leads it and `check_is_served` passes. This
    /// waits out an election.
    pub async fn owner_of(
        &self,
        topic: &Topic,
        index: u32,
        check_is_served: impl Fn() -> Result<()>,
    ) -> Result<Option<Owner>> {
        let deadline = Instant::now() + self.failover_time();
        loop {
            if let Some(owner) = self.other_leader(topic.id(), index) {
                return Ok(Some(owner));
            }
            let has_leader = self.topics.brokers().leader(topic.id(), index).is_some();
            match if has_leader { check_is_served() } else { Err(topic.no_leader(index)) } {
                Err(error) if error.kind() == ErrorKind::NotLeader && Instant::now() < deadline => sleep(PAUSE).await,
                served => return served.map(|()| None),
            }
        }
    }

    fn other_leader(&self, topic: &TopicId, index: u32) -> Option<Owner> {
        let joined = self.joined.as_ref()?;
        let view = joined.metadata.view();
        let leader = view.members.get(&view.leader(topic, index)?).filter(|it| it.session != joined.member.session)?;
        Some(Owner { session: leader.session, address: leader.address.clone(), topic: topic.clone(), index })
    }

    /// Opens a connection to the owner's HTTP front end on behalf of `client`.
    pub async fn tunnel_to(&self, owner: &Owner, client: SocketAddr) -> Result<Box<dyn Stream>> {
        Ok(self.joined()?.brokers.peers.tunnel(&owner.address, client).await?)
    }

    /// Waits until it no longer is the owner.
    pub async fn deposed(&self, Owner { session, topic, index, .. }: &Owner) {
        let is_deposed = |view: &View| view.leader(topic, *index) != Some(session.node) || !view.has(*session);
        if let Some(joined) = &self.joined {
            joined.metadata.await_view(is_deposed).await;
        }
    }

    fn joined(&self) -> Result<&Joined> {
        Ok(self.joined.as_ref().ok_or(ClusterError::Standalone)?)
    }
}

/// Lays a file over the catalog, and notes that every broker goes by that file now.
fn apply_to_cluster(file: &ConfigFile, catalog: &mut Catalog) -> Result<()> {
    let digest = file.digest();
    catalog.former_files.extend(catalog.file.replace(digest.clone()));
    catalog.former_files.retain(|former| *former != digest);
    catalog.former_files.drain(..catalog.former_files.len().saturating_sub(FORMER_FILES));
    apply_file(file, catalog)
}

/// Only the first broker ever to start lays its `file` over the catalog.
async fn take_up_catalog(topics: &Arc<Topics>, store: &dyn CatalogStore, file: &ConfigFile) -> Result<()> {
    if store.latest().await?.file.is_none() {
        let applied = file.clone();
        let apply = move |catalog: &mut Catalog| match catalog.file {
            None => apply_to_cluster(&applied, catalog),
            Some(_) => Err(ClusterError::AlreadyStarted.into()),
        };
        match topics.change_with_file(file.clone(), apply).await {
            Err(error) if matches!(error.cause(), Some(ClusterError::AlreadyStarted)) => {}
            outcome => return outcome,
        }
    }
    topics.follow(store.latest().await?).await?;
    if topics.catalog().file != Some(file.digest()) {
        tracing::warn!(
            "the topics, topic defaults or policies in this broker's file are not the cluster's, and are \
             ignored; bring the file up to date, or if it is the newer, reload this broker"
        );
    }
    Ok(())
}

/// Gives the groups' topic a cluster's count of partitions. No broker serves a group before that.
async fn spread_groups(topics: &Arc<Topics>) -> Result<()> {
    let topic = topics.groups_topic()?;
    if topic.partition_count() >= GROUPS_PARTITIONS as usize {
        return Ok(());
    }
    let grow = |record: &mut TopicRecord| {
        record.partitions = GROUPS_PARTITIONS;
        Ok(())
    };
    topics.change_topic(&topic, grow).await
}

/// Takes up the changes that other brokers make to the catalog, until dropped.
async fn follow_catalog(metadata: &Metadata, topics: &Topics) -> ! {
    let mut last_cause = String::new();
    loop {
        let view = metadata.await_view(|view| view.catalog.revision > topics.revision()).await;
        if let Err(error) = topics.follow(view.catalog.clone()).await {
            if error.to_string() != last_cause {
                tracing::error!("cannot apply a change of metadata: {error}");
                last_cause = error.to_string();
            }
            sleep(TICK).await;
        }
    }
}
