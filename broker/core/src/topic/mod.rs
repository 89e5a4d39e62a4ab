//! Topics: their partitions, and the rules that they go by.

mod batches;
mod fetch;
mod figures;
mod folders;
mod ownership;
mod partition;
mod produce;
mod routing;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use parking_lot::{Mutex, RwLock};
use weir_cleaner::{Fingerprint, Permit};

pub use batches::Fetched;
pub use fetch::{Page, Position, ReadLimits};
pub use figures::{Ends, Figures};
pub(crate) use folders::DataFolders;
pub use ownership::parse_folder_name;
pub(crate) use ownership::{check_partition_is_unused, is_of, owner};
pub use partition::{Offline, Partition, SegmentState};
pub use produce::{Prepared, Submitted};

use crate::cleaning::{Activity, PolicySlot};
use crate::cluster::Cluster;
use crate::metadata::TopicId;
use crate::metrics::TopicCounts;
use crate::orders::Pending;
use crate::settings::TopicSettings;
use crate::{Error, Result};

/// A topic on this broker.
pub struct Topic {
    name: String,
    pub(crate) id: TopicId,
    pub(crate) cluster: Option<Arc<Cluster>>,
    partitions: RwLock<Vec<Result<Arc<Partition>, Offline>>>,
    /// Held from replacing the permit until the old one is revoked, so that nobody returns before that.
    revoking: Mutex<()>,
    rules: RwLock<Rules>,
    /// Where the next request's keyless records go.
    rotation: AtomicUsize,
    last_run_id: AtomicU64,
    deleted: AtomicBool,
    pub(crate) counts: Arc<TopicCounts>,
}

/// What the cleaner may do to a topic, as of one moment.
#[derive(Clone)]
pub(crate) struct Rules {
    pub settings: Arc<TopicSettings>,
    pub replication_factor: u32,
    pub policy: Option<Arc<PolicySlot>>,
    /// The meaning of the policy that the operator has approved.
    pub approved: Option<Fingerprint>,
    pub orders: Arc<Pending>,
    /// Revoked when the settings or the policy change, or a hold is placed.
    pub permit: Arc<Permit>,
}

impl Rules {
    /// The policy's identity, if there is one, or why it is not loaded.
    pub fn identity(&self) -> Result<Option<Fingerprint>, String> {
        self.policy.as_ref().map(|slot| slot.identity()).transpose()
    }

    /// What an approval of the policy stores, if there is one, or why it is not loaded.
    pub fn meaning(&self) -> Result<Option<Fingerprint>, String> {
        self.policy.as_ref().map(|slot| Ok(slot.last_loaded()?.meaning())).transpose()
    }

    /// Whether a `delete_segment` may be asked, which sees groups' offsets.
    pub fn may_go_by_groups(&self) -> bool {
        self.policy.is_some() && self.settings.cleaner.retention.is_some()
    }

    pub fn has_same_policy(&self, other: &Self) -> bool {
        self.policy.as_ref().map(Arc::as_ptr) == other.policy.as_ref().map(Arc::as_ptr)
    }

    pub fn is_same_but_for_orders(&self, other: &Self) -> bool {
        self.settings == other.settings && self.has_same_policy(other)
    }
}

impl Topic {
    pub(crate) fn new(name: String, id: TopicId, rules: Rules, cluster: Option<Arc<Cluster>>) -> Self {
        let (partitions, revoking, rotation, last_run_id, deleted, counts) = Default::default();
        Self {
            name,
            id,
            cluster,
            partitions,
            revoking,
            rules: RwLock::new(rules),
            rotation,
            last_run_id,
            deleted,
            counts,
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What tells it from an earlier topic of that name.
    pub fn id(&self) -> &TopicId {
        &self.id
    }

    /// Its current settings.
    pub fn settings(&self) -> Arc<TopicSettings> {
        self.rules.read().settings.clone()
    }

    /// What is allowed in its settings, but probably not meant.
    pub fn warnings(&self) -> Vec<String> {
        let Rules { settings, policy, .. } = self.rules();
        let mut warnings = settings.warnings(&self.name);
        if let Some(slot) = policy {
            warnings.extend(slot.spec().warnings(&self.name, self.partition_count(), &settings));
        }
        warnings
    }

    /// How many partitions it has.
    pub fn partition_count(&self) -> usize {
        self.partitions.read().len()
    }

    /// How many replicas each is to have.
    pub fn replication_factor(&self) -> u32 {
        self.rules.read().replication_factor
    }

    /// Each of its partitions in order, or why this broker has no open replica of it.
    pub(crate) fn slots(&self) -> Vec<Result<Arc<Partition>, Offline>> {
        self.partitions.read().clone()
    }

    /// The partitions that are open here, in order. In a cluster, some of them only follow.
    pub fn open_partitions(&self) -> Vec<Arc<Partition>> {
        self.partitions.read().iter().flatten().cloned().collect()
    }

    /// All its partitions, for work that must not leave one out.
    pub(crate) fn all_partitions(&self) -> Result<Vec<Arc<Partition>>, Offline> {
        self.slots().into_iter().collect()
    }

    /// The partitions that this broker serves, in order.
    pub(crate) fn served_partitions(&self) -> Vec<Arc<Partition>> {
        self.open_partitions().into_iter().filter(|partition| partition.serves()).collect()
    }

    /// Checks that it has a partition of this number.
    pub fn check_index(&self, index: i64) -> Result<u32> {
        let count = self.partition_count();
        let known = u32::try_from(index).ok().filter(|&index| (index as usize) < count);
        known.ok_or_else(|| Error::UnknownPartition { topic: self.name.clone(), index, count })
    }

    /// One partition, if this broker serves it.
    pub fn partition(&self, index: i64) -> Result<Arc<Partition>> {
        let index = self.check_index(index)?;
        let slot = self.partitions.read()[index as usize].clone();
        let is_its_leader =
            || self.cluster.as_ref().is_none_or(|it| it.view().leader(&self.id, index) == Some(it.node()));
        match slot {
            Ok(partition) if partition.serves() => Ok(partition),
            Err(offline) if !offline.is_elsewhere && is_its_leader() => Err(offline.into()),
            _ => Err(self.no_leader(index)),
        }
    }

    /// This broker's copy of one, whatever its role.
    pub(crate) fn replica(&self, index: u32) -> Option<Arc<Partition>> {
        self.partitions.read().get(index as usize)?.clone().ok()
    }

    /// Adds the next partition, or replaces one that was offline.
    pub(crate) fn set_partition(&self, index: usize, opened: Result<Partition, Offline>) {
        self.last_run_id.fetch_max(opened.as_ref().map_or(0, |partition| partition.last_run_id), Ordering::Relaxed);
        let mut partitions = self.partitions.write();
        match partitions.get_mut(index) {
            Some(slot) => *slot = opened.map(Arc::new),
            None => partitions.push(opened.map(Arc::new)),
        }
    }

    pub(crate) fn rules(&self) -> Rules {
        self.rules.read().clone()
    }

    /// Once this returns, no pass commits anything under other settings, another policy or fewer holds.
    pub(crate) fn set_rules(&self, new: Rules) {
        let _revoking = self.revoking.lock();
        let mut rules = self.rules.write();
        let old = std::mem::replace(&mut *rules, new);
        let is_same = rules.is_same_but_for_orders(&old);
        for partition in self.open_partitions() {
            if !is_same {
                partition.log.configure(rules.settings.log);
                partition.forget_last_pass();
            } else if rules.orders != old.orders || rules.approved != old.approved {
                let mut activity = partition.activity.lock();
                (activity.has_seen_to_erasures, activity.has_tallied) = (false, false);
            }
        }
        if is_same && rules.orders.holds.iter().all(|hold| old.orders.holds.contains(hold)) {
            rules.permit = old.permit;
        } else {
            drop(rules);
            old.permit.revoke();
        }
    }

    /// Sets a flag for a pass under `rules`, unless those have changed since.
    pub(crate) fn note_if_current(&self, partition: &Partition, rules: &Rules, flag: fn(&mut Activity) -> &mut bool) {
        let current = self.rules.read();
        *flag(&mut partition.activity.lock()) = current.orders == rules.orders && current.is_same_but_for_orders(rules);
    }

    pub(crate) fn next_run_id(&self) -> u64 {
        // Brokers number their runs without asking each other, so the time keeps them apart.
        self.cluster
            .iter()
            .for_each(|it| _ = self.last_run_id.fetch_max(it.clock.now().0.unsigned_abs(), Ordering::Relaxed));
        self.last_run_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Stops any pass whose `delete_segment` may have gone by groups' earlier offsets.
    pub(crate) fn forget_groups(&self) {
        let _revoking = self.revoking.lock();
        let mut rules = self.rules.write();
        if rules.may_go_by_groups() {
            let old = std::mem::take(&mut rules.permit);
            drop(rules);
            old.revoke();
        }
    }

    /// Ends its passes, and every wait for its records.
    pub(crate) fn release(&self) {
        self.open_partitions().iter().for_each(|partition| partition.release_readers());
        self.rules().permit.revoke();
    }

    /// Stops cleaning and writing, and syncs what was written.
    pub(crate) fn close(&self) -> Result<()> {
        self.release();
        let closed: Vec<Result<()>> = self.open_partitions().iter().map(|partition| partition.close()).collect();
        closed.into_iter().collect()
    }

    pub(crate) fn mark_deleted(&self) {
        self.deleted.store(true, Ordering::SeqCst);
    }

    /// Asked after work as well as before, since the files may go at any time.
    fn unless_deleted<T>(&self, result: Result<T>) -> Result<T> {
        if self.deleted.load(Ordering::SeqCst) { Err(Error::UnknownTopic(self.name.clone())) } else { result }
    }
}
