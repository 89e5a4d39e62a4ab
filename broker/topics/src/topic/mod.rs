//! One topic: its rules, its replicas on this broker, and what clients do with them.

pub(crate) mod checks;
mod indexed;
mod page;
pub(crate) mod refusal;
pub(crate) mod routing;
mod view;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};
use tokio::time::timeout;
use weir_base::{Error, Result, TopicId, blocking};
use weir_catalog::{Catalog, TopicRecord};
use weir_cleaner::{Permit, Readers};
use weir_log::{Abort, Appended, Clock, Misorder, Offset, Record, Size, Stamp, Timestamp, TransactionNumber};
use weir_partition::{Isolation, Partition, Placement};
use weir_settings::{TopicSettings, View};

pub(crate) use indexed::Readiness;
pub use indexed::{Indexed, await_index};
pub use page::{Page, Position, ReadLimits};
pub use view::Batches;
pub(crate) use view::read_selected;

use crate::{Brokers, Indexing, Obstacle, Rules, Slot, TopicCounts, TopicError};
use refusal::PolicyCheck;
use routing::Partitioner;
use view::Selected;

/// A topic on this broker. Locks are taken in the order of the fields.
pub struct Topic {
    name: Arc<str>,
    id: TopicId,
    pub(crate) brokers: Arc<dyn Brokers>,
    pub(crate) clock: Arc<dyn Clock>,
    indexing: Arc<Indexing>,
    rules: RwLock<Rules>,
    /// Permits under which a commit may still be in progress.
    revoked: Mutex<Vec<Weak<Permit>>>,
    slots: RwLock<Vec<Slot>>,
    /// Where the next request's keyless records go.
    rotation: AtomicUsize,
    last_run_id: AtomicU64,
    is_deleted: AtomicBool,
    counts: Arc<TopicCounts>,
}

/// What a partition had to offer a reader.
pub struct Fetched {
    /// Whole batches, with at least one record from that offset on. `None` if no such record is left.
    pub batches: Option<Batches>,
    /// The aborted transactions that have records in them.
    pub aborts: Vec<Abort>,
    /// From the log's start to where it ends for this reader.
    pub log: Range<Offset>,
    /// Which end that is. The current view goes no further than the last stable offset for any reader.
    pub isolation: Isolation,
    /// There are no batches because the policy's answer is not known yet. [`await_index`] waits for it.
    pub is_held_back: bool,
}

impl Topic {
    pub(crate) fn new(
        name: &str,
        id: TopicId,
        rules: Rules,
        brokers: Arc<dyn Brokers>,
        clock: Arc<dyn Clock>,
        indexing: Arc<Indexing>,
    ) -> Self {
        Self {
            name: name.into(),
            id,
            brokers,
            clock,
            indexing,
            rules: RwLock::new(rules),
            revoked: Mutex::default(),
            slots: RwLock::default(),
            rotation: AtomicUsize::new(0),
            last_run_id: AtomicU64::new(0),
            is_deleted: AtomicBool::new(false),
            counts: Arc::default(),
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its record in `catalog`, unless it has been deleted, or another has taken its name.
    pub fn record_in<'a>(&self, catalog: &'a Catalog) -> Result<&'a TopicRecord> {
        let record = catalog.topics.get(self.name()).filter(|record| record.id == *self.id());
        record.ok_or_else(|| TopicError::Unknown { topic: self.name().into() }.into())
    }

    /// What tells it from an earlier topic of that name.
    pub fn id(&self) -> &TopicId {
        &self.id
    }

    /// Its figures since the broker started.
    pub fn counts(&self) -> &Arc<TopicCounts> {
        &self.counts
    }

    /// Its current rules.
    pub fn rules(&self) -> Rules {
        self.rules.read().clone()
    }

    /// Its current settings.
    pub fn settings(&self) -> Arc<TopicSettings> {
        self.rules.read().settings.clone()
    }

    /// How many replicas each partition is to have.
    pub fn replication_factor(&self) -> u32 {
        self.rules.read().replication_factor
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

    /// Says that it waits for approval, if it does.
    pub fn waiting(&self) -> Option<String> {
        let obstacle = self
            .rules()
            .obstacle()
            .filter(|obstacle| matches!(obstacle, Obstacle::Unapproved { .. } | Obstacle::Undone))?;
        Some(format!("topic {} is waiting: {obstacle}", self.name))
    }

    /// Once this returns, no pass begins a commit under other settings, another policy or fewer holds.
    pub(crate) fn set_rules(&self, mut new: Rules) {
        let mut rules = self.rules.write();
        let has_same_settings = new.has_same_settings_and_policy(&rules);
        let has_same_orders = new.orders.orders.binds_like(&rules.orders.orders);
        let adds_a_hold = new.orders.orders.adds_a_hold_to(&rules.orders.orders);
        let has_same_undo = new.undo.binds_like(&rules.undo);
        new.version.settings = rules.version.settings + u64::from(!has_same_settings);
        new.version.orders =
            rules.version.orders + u64::from(!has_same_orders || !has_same_undo || new.approved != rules.approved);
        if has_same_orders {
            new.orders = rules.orders.clone();
        }
        if has_same_settings && has_same_undo && !adds_a_hold {
            new.permit = rules.permit.clone();
        } else {
            self.revoke(&rules.permit);
        }
        if !has_same_settings {
            self.open_partitions().iter().for_each(|partition| partition.log().configure(new.settings.log));
        }
        if !new.has_same_policy(&rules) {
            // Nothing else would free an index that no reader asks for any more.
            self.open_partitions().iter().for_each(|partition| partition.indexer().index.lose_track());
        }
        *rules = new;
    }

    /// Stops any pass whose `delete_segment` may have gone by groups' earlier offsets.
    pub(crate) fn revoke_passes_that_read_groups(&self) {
        let mut rules = self.rules.write();
        if rules.may_go_by_groups() {
            self.revoke(&std::mem::take(&mut rules.permit));
        }
    }

    fn revoke(&self, permit: &Arc<Permit>) {
        permit.revoke();
        let mut revoked = self.revoked.lock();
        revoked.retain(|earlier| earlier.strong_count() > 0);
        revoked.push(Arc::downgrade(permit));
    }

    /// Waits until no commit is in progress under a permit that was revoked before now.
    pub(crate) async fn await_revoked_commits(&self) {
        let revoked = Vec::from_iter(self.revoked.lock().iter().filter_map(Weak::upgrade));
        for permit in revoked {
            permit.await_commits().await;
        }
    }

    /// An id for a cleaning run that is about to begin.
    pub fn next_run_id(&self) -> u64 {
        self.last_run_id.fetch_max(self.brokers.run_id_floor(), Ordering::Relaxed);
        self.last_run_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// How many partitions it has.
    pub fn partition_count(&self) -> usize {
        self.slots.read().len()
    }

    /// Checks that it has a partition of this number.
    pub fn check_index(&self, index: i64) -> Result<u32> {
        let count = self.partition_count();
        let known = u32::try_from(index).ok().filter(|&index| (index as usize) < count);
        known.ok_or_else(|| TopicError::UnknownPartition { topic: self.name().into(), index, count }.into())
    }

    /// Each of its partitions in order, or why this broker has no open replica of it.
    pub fn slots(&self) -> Vec<Slot> {
        self.slots.read().clone()
    }

    /// Adds the next partition, or replaces one's slot.
    pub fn set_slot(&self, index: u32, slot: Slot) {
        if let Ok(partition) = &slot {
            self.last_run_id.fetch_max(partition.last_run_id_at_open(), Ordering::Relaxed);
        }
        let mut slots = self.slots.write();
        assert!(index as usize <= slots.len(), "partitions are added in order");
        match slots.get_mut(index as usize) {
            Some(old) => *old = slot,
            None => slots.push(slot),
        }
    }

    /// The replicas that are open here, in order, whatever their roles.
    pub fn open_partitions(&self) -> Vec<Arc<Partition>> {
        self.slots.read().iter().flatten().cloned().collect()
    }

    /// This broker's replica of one partition, whatever its role.
    pub fn replica(&self, index: u32) -> Option<Arc<Partition>> {
        self.slots.read().get(index as usize)?.clone().ok()
    }

    /// One partition, if this broker serves it.
    pub fn partition(&self, index: i64) -> Result<Arc<Partition>> {
        let index = self.check_index(index)?;
        let slot = self.slots.read()[index as usize].clone();
        match slot {
            Ok(partition) if partition.serves() => Ok(partition),
            Err(offline) if !offline.is_elsewhere() && self.is_led_here(index) => Err(offline.into()),
            _ => Err(self.no_leader(index)),
        }
    }

    pub(crate) fn is_led_here(&self, index: u32) -> bool {
        self.brokers.leader(&self.id, index) == Some(self.brokers.node())
    }

    /// Where a partition's replicas are. It has a leader only if that is up.
    pub fn placement(&self, index: u32) -> Placement {
        self.brokers.placement(&self.id, index, self.replica(index).as_deref())
    }

    /// Says why a partition is not served.
    pub fn no_leader(&self, index: u32) -> Error {
        let topic = self.name().into();
        let placement = self.placement(index);
        let error = match placement.leading() {
            Some(leader) => TopicError::LeaderNotReady { topic, index, leader },
            None if placement.replicas.is_empty() => {
                TopicError::Unplaced { topic, index, replication_factor: self.replication_factor() }
            }
            None => TopicError::Leaderless { topic, index, in_sync: placement.in_sync.iter().map(|it| it.0).collect() },
        };
        error.into()
    }

    /// The first partition that can take records, counting from one that goes round with each call.
    pub(crate) fn next_keyless_partition(&self) -> u32 {
        let count = self.partition_count() as u32;
        let turn = (self.rotation.fetch_add(1, Ordering::Relaxed) % count as usize) as u32;
        let is_led = |&index: &u32| self.placement(index).leading().is_some();
        (turn..count).chain(0..turn).find(is_led).unwrap_or(turn)
    }

    /// Checks and appends one batch of a client's. It is neither durable nor readable until [`Topic::commit`]. This
    /// blocks on the disk, and may take as much memory as the batch expands to.
    pub fn append(&self, partition: &Partition, batch: Vec<u8>) -> Result<Appended> {
        self.append_enrolled(partition, batch, None)
    }

    /// The same for a batch that may open the transaction which the partition is `enrolled` in.
    pub fn append_enrolled(
        &self,
        partition: &Partition,
        mut batch: Vec<u8>,
        enrolled: Option<TransactionNumber>,
    ) -> Result<Appended> {
        let rules = self.rules();
        let partitioner = Partitioner::new(&self.name, &rules, self.partition_count());
        let admitted = checks::admit_batch(&mut batch, &rules.settings, partitioner, partition).and_then(|()| {
            PolicyCheck::new(&self.name, &rules).map_or(Ok(()), |mut it| it.check_batch(partition.index(), &batch))
        });
        self.vet(partition, admitted.and_then(|()| self.append_unchecked(partition, &mut batch, enrolled)))
    }

    /// Appends batches that a broker has made.
    pub(crate) fn append_unchecked(
        &self,
        partition: &Partition,
        batches: &mut [u8],
        enrolled: Option<TransactionNumber>,
    ) -> Result<Appended> {
        self.check_standing(false)?;
        let appended = partition.append(batches, enrolled)?;
        self.counts.records_in.add((appended.offsets.end - appended.offsets.start).unsigned_abs());
        self.counts.bytes_in.add(Size::of(batches).0);
        Ok(appended)
    }

    /// Makes what was `appended` durable and readable.
    pub async fn commit(&self, partition: &Arc<Partition>, appended: &Appended) -> Result<()> {
        self.unless_deleted(partition.commit(appended, self.brokers.timeouts().answer).await)?;
        self.check_standing(true)
    }

    pub(crate) fn check_standing(&self, is_appended: bool) -> Result<()> {
        if self.brokers.is_in_good_standing() {
            return Ok(());
        }
        Err(TopicError::CutOff { node: self.brokers.node(), is_appended }.into())
    }

    /// A partition's key index under the current rules.
    pub fn indexed(&self, partition: &Arc<Partition>) -> Result<Indexed> {
        self.indexed_under(partition, self.rules())
    }

    /// The same under these `rules`. It fails if their policy is not loaded.
    pub fn indexed_under(&self, partition: &Arc<Partition>, rules: Rules) -> Result<Indexed> {
        Indexed::new(self.name.clone(), partition, rules, &self.counts, &self.indexing)
    }

    /// A partition's key index, if records may be left out in `view`, or else in the topic's own.
    fn indexed_for(&self, partition: &Arc<Partition>, view: Option<View>) -> Option<Indexed> {
        let rules = self.rules.read();
        let is_filtered = view.unwrap_or(rules.settings.view) == View::Current && rules.filters_reads();
        is_filtered.then(|| self.indexed_under(partition, rules.clone()).ok()).flatten()
    }

    /// The batches from `offset` on, in the topic's view: up to `max` bytes of them, and at least one that has records.
    /// This blocks on the disk.
    pub fn fetch(
        &self,
        partition: &Arc<Partition>,
        offset: Offset,
        max: Size,
        isolation: Isolation,
    ) -> Result<Fetched> {
        let indexed = self.indexed_for(partition, None);
        let isolation = if indexed.is_some() { Isolation::ReadCommitted } else { isolation };
        let found = self.vet(partition, view::read(partition, indexed.as_ref(), offset, max, isolation))?;
        let aborts = found.batches.as_ref().map(Selected::aborts).unwrap_or_default();
        let batches = found.batches.map(|selected| selected.into_batches()).transpose()?;
        partition.log().folder().check_reads()?;
        self.counts.bytes_out.add(batches.as_ref().map_or(0, |batches| Size::of(batches.as_ref()).0));
        let end = if batches.is_some() || found.is_held_back { partition.end_for(isolation) } else { found.skipped_to };
        Ok(Fetched { batches, aborts, isolation, log: partition.start_offset()..end, is_held_back: found.is_held_back })
    }

    /// Shows `visit` a page of all the stable records that a partition has. This blocks on the disk.
    pub fn read(
        &self,
        partition: &Arc<Partition>,
        from: Position,
        limits: ReadLimits,
        visit: impl FnMut(&Record<'_>),
    ) -> Result<Page> {
        self.read_in(Some(View::Stored), partition, from, limits, visit)
    }

    /// The same for the records of a `view`, or else of the topic's own.
    pub fn read_in(
        &self,
        view: Option<View>,
        partition: &Arc<Partition>,
        from: Position,
        limits: ReadLimits,
        mut visit: impl FnMut(&Record<'_>),
    ) -> Result<Page> {
        let mut size = Size(0);
        let indexed = self.indexed_for(partition, view);
        let read = |offset, max| view::read(partition, indexed.as_ref(), offset, max, Isolation::ReadCommitted);
        let page = page::read(partition, read, from, limits, |record| {
            size += record.size();
            visit(record);
        });
        self.counts.bytes_out.add(size.0);
        // What was read may have been zeros in the place of records.
        partition.log().folder().check_reads()?;
        self.vet(partition, page)
    }

    /// How many records a consumer has yet to get among `offsets`, reading up to `max_read` to find out. Only a few are
    /// looked at one by one, so among many it counts those that would be left out too. This blocks on the disk.
    pub fn count_records(&self, partition: &Arc<Partition>, offsets: Range<Offset>, max_read: Size) -> u64 {
        let stored = partition.log().count_records(offsets.clone(), max_read);
        let indexed = self.indexed_for(partition, None).filter(|_| stored > 0);
        indexed.and_then(|indexed| view::count_served(&indexed, offsets, stored)).unwrap_or(stored)
    }

    /// Gives a new leader time to finish its predecessor's cleaning, so that [`Topic::read`] need not be retried.
    pub async fn await_readable(&self, partition: &Partition, from: Position) {
        let _ = timeout(self.brokers.timeouts().failover, partition.await_readable(from.offset_in(partition))).await;
    }

    /// Waits until a partition has grown past `offset`. Returns false if the broker is stopping, or no longer leads it.
    pub async fn wait_beyond(&self, partition: &Partition, offset: Offset, isolation: Isolation) -> Result<bool> {
        self.unless_deleted(Ok(partition.wait_beyond(offset, isolation).await))
    }

    /// A partition's first record that is stamped `time` or later.
    pub async fn first_since(&self, partition: Arc<Partition>, time: Timestamp) -> Result<Option<Stamp>> {
        self.unless_deleted(blocking(move || Ok(partition.log().first_since(time)?)).await)
    }

    /// A partition's record with the largest timestamp.
    pub async fn newest(&self, partition: Arc<Partition>) -> Result<Option<Stamp>> {
        self.unless_deleted(blocking(move || Ok(partition.log().newest()?)).await)
    }

    /// A client that is ahead of the log may have come from this leader's successor. So it is told to try again,
    /// unless [`Topic::confirm`] finds that there is none.
    fn vet<T>(&self, partition: &Partition, result: Result<T>) -> Result<T> {
        let is_ahead = |error: &Error| match error.log() {
            Some(weir_log::Error::Misorder(Misorder::Sequence { .. })) => true,
            Some(weir_log::Error::OutOfRange { offset, log }) => *offset > log.end,
            _ => false,
        };
        self.unless_deleted(result.map_err(|cause| {
            if !is_ahead(&cause) || partition.leads_for_good() {
                return cause;
            }
            let epoch = partition.leader_epoch();
            TopicError::MayBeDeposed { topic: self.name().into(), index: partition.index(), epoch, cause }.into()
        }))
    }

    /// What to tell a client of an error from [`Topic::append`], [`Topic::fetch`] or [`Topic::read`].
    pub async fn confirm(&self, error: Error) -> Error {
        match error.cause() {
            Some(TopicError::MayBeDeposed { index, epoch, cause, .. })
                if self.brokers.still_leads(&self.id, *index, *epoch).await =>
            {
                cause.clone()
            }
            _ => error,
        }
    }

    /// Has its replicas do what is due by the clock. This blocks on the disk.
    pub(crate) fn maintain(&self) {
        let last_closed = self.rules.read().undo.last_closed;
        for partition in self.open_partitions() {
            partition.maintain();
            partition.discard_set_aside_if_idle(last_closed);
        }
    }

    /// Ends its passes, and every wait for its records.
    pub(crate) fn end_waits(&self) {
        self.open_partitions().iter().for_each(|partition| partition.end_waits());
        self.rules.read().permit.revoke();
    }

    /// Stops cleaning and writing, and syncs what was written.
    pub(crate) async fn close(&self) -> Result<()> {
        self.end_waits();
        let mut outcome = Ok(());
        for partition in self.open_partitions() {
            outcome = outcome.and(partition.close().await);
        }
        outcome
    }

    pub(crate) fn mark_deleted(&self) {
        self.is_deleted.store(true, Ordering::SeqCst);
    }

    /// Whether it has been deleted.
    pub fn is_deleted(&self) -> bool {
        self.is_deleted.load(Ordering::SeqCst)
    }

    /// Asked after work as well as before, since the files may go at any time.
    pub(crate) fn unless_deleted<T>(&self, result: Result<T>) -> Result<T> {
        if self.is_deleted() { Err(TopicError::Unknown { topic: self.name().into() }.into()) } else { result }
    }
}
