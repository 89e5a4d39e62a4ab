//! Committed offsets, which Kafka's clients, HTTP and `delete_segment` all see alike.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use serde_json::json;
use weir_base::{Result, TopicId, detached, name};
use weir_log::{LeaderEpoch, Offset, Outcome};
use weir_topics::{Enrolment, GROUPS_TOPIC, Leaders, PartitionId, Topic, Topics};

use crate::any_group::Committing;
use crate::pending::{Pending, StagedId};
use crate::progress::{Progress, StoredCommit};
use crate::store::{Key, OffsetKey, PendingKey, Room, Store};
use crate::{Claim, Commit, GroupError, GroupOffset, Members};

/// Keys with their new commits. `None` removes one.
type Changes = Vec<(OffsetKey, Option<StoredCommit>)>;

/// The end of a transaction, which is stored together with its commits.
struct Ending {
    epoch: LeaderEpoch,
    /// Its own offsets, and those that they overtake.
    spent: Vec<PendingKey>,
}

/// The committed offsets of one coordinator's groups.
pub struct Offsets {
    topics: Arc<Topics>,
    leaders: Arc<Leaders>,
    store: Arc<Store>,
    members: Arc<Members>,
    pending: Mutex<Pending>,
    progress: RwLock<Progress>,
}

impl Offsets {
    pub(crate) fn new(
        topics: &Arc<Topics>,
        leaders: &Arc<Leaders>,
        store: &Arc<Store>,
        members: &Arc<Members>,
    ) -> Self {
        Self {
            topics: topics.clone(),
            leaders: leaders.clone(),
            store: store.clone(),
            members: members.clone(),
            pending: Mutex::default(),
            progress: RwLock::default(),
        }
    }

    /// Commits offsets for a group that has no members, all or none.
    pub async fn set(self: &Arc<Self>, group: &str, offsets: &[GroupOffset]) -> Result<()> {
        let resolve = |&GroupOffset { ref topic, partition, offset }: &GroupOffset| {
            // Someone who types -1 may well mean the end, so only Kafka's clients may commit it.
            if offset < Offset(0) {
                return Err(GroupError::NegativeOffset { offset }.into());
            }
            let topic = self.topics.get(topic)?;
            let index = topic.check_index(partition)?;
            Ok((topic, index, Commit { offset, ..Commit::default() }))
        };
        self.commit(group, None, offsets.iter().map(resolve).collect::<Result<_>>()?).await
    }

    /// Commits offsets, all or none, as a member of the group or for a group that has none.
    pub async fn commit(
        self: &Arc<Self>,
        group: &str,
        member: Option<Claim<'_>>,
        commits: Vec<(Arc<Topic>, u32, Commit)>,
    ) -> Result<()> {
        name::check_group(group)?;
        self.store.check_is_replayed()?;
        let partitions = Vec::from_iter(commits.iter().map(|(topic, index, _)| PartitionId::of(topic, *index)));
        self.members.check_may_commit(group, member, &partitions, Committing::AtOnce)?;
        let commits = self.to_store(group, commits).await;
        self.change(commits.into_iter().map(|(key, commit)| (key, Some(commit))).collect(), None).await
    }

    /// Works out how much each commit can have read.
    async fn to_store(&self, group: &str, commits: Vec<(Arc<Topic>, u32, Commit)>) -> Vec<(OffsetKey, StoredCommit)> {
        let mut changes = Vec::new();
        let mut leaders_ends: BTreeMap<TopicId, Vec<Result<Offset>>> = BTreeMap::new();
        for (topic, index, commit) in commits {
            let key = OffsetKey::new(group, &topic, index);
            let mut end = topic.replica(index).map(|replica| replica.high_watermark()).unwrap_or_default();
            // Only its leader knows for certain how far a partition reaches. If that is away, no more counts as read.
            if end < commit.offset {
                if !leaders_ends.contains_key(topic.id()) {
                    leaders_ends.insert(topic.id().clone(), self.leaders.high_watermarks(&topic).await);
                }
                let known = leaders_ends[topic.id()].get(index as usize).and_then(|end| end.as_ref().ok().copied());
                let read_before = self.progress.read().get(&key).map(|stored| stored.read_to);
                end = end.max(known.or(read_before).unwrap_or_default());
            }
            let read_to = commit.offset.min(end).max(Offset(0));
            changes.push((key, StoredCommit { commit, read_to }));
        }
        changes
    }

    /// Keeps offsets until their transaction ends, once `admission` has said which that is.
    pub(crate) async fn stage(
        self: &Arc<Self>,
        (group, member): (&str, Option<Claim<'_>>),
        producer_id: i64,
        admission: impl Future<Output = Result<Enrolment>>,
        commits: Vec<(Arc<Topic>, u32, Commit)>,
    ) -> Result<()> {
        name::check_group(group)?;
        let epoch = self.store.check_is_replayed()?;
        let commits = BTreeMap::from_iter(self.to_store(group, commits).await);
        let partitions = Vec::from_iter(commits.keys().map(OffsetKey::partition_id));
        // Taken hold of first, so that it tells if the transaction ends after the admission.
        let turn = self.pending.lock().turn(group, producer_id);
        let number = admission.await?.number;
        let last_ended = turn.lock_owned().await;
        if *last_ended >= Some(number) {
            return Err(GroupError::TransactionEnded.into());
        }
        let mut records = Vec::new();
        {
            // Under the lock, so that a member who takes the partitions over either sees these or has them refused.
            let mut pending = self.pending.lock();
            self.store.check_is_replayed_in(epoch)?;
            self.members.check_may_commit(group, member, &partitions, Committing::InTransaction)?;
            for (offset, commit) in commits {
                let key = PendingKey { producer_id, number, offset };
                records.push((Key::Pending(key.clone()), Some(json!(commit).to_string())));
                pending.add(key, commit);
            }
        }
        let store = self.store.clone();
        detached(async move {
            let _turn = last_ended;
            store.write_in(epoch, records, Room::Free).await.map(drop)
        })
        .await
    }

    /// Commits or drops the offsets that a transaction has for a group. To do so again changes nothing.
    pub(crate) async fn end_staged(self: &Arc<Self>, id: StagedId, outcome: Outcome) -> Result<()> {
        let epoch = self.store.check_is_replayed()?;
        let turn = self.pending.lock().turn(&id.group, id.producer_id);
        let offsets = self.clone();
        detached(async move {
            let mut last_ended = turn.lock().await;
            *last_ended = last_ended.max(Some(id.number));
            let (changes, spent) = offsets.effect_of(&id, outcome);
            if !spent.is_empty() {
                return offsets.change(changes, Some(Ending { epoch, spent })).await;
            }
            // A successor may have some.
            offsets.store.confirm_in(epoch).await?;
            if outcome == Outcome::Abort {
                return Ok(());
            }
            // An earlier try may have stored a rewind, and failed to tell the leaders.
            let of_group = offsets.removal_of(|key| key.group == id.group);
            offsets.fence(offsets.topics_where(&of_group, |progress, key, _| !progress.is_fenced(&key.topic_id))).await
        })
        .await
    }

    /// The commits that a transaction makes by ending, and the offsets that are then no longer pending.
    fn effect_of(&self, id: &StagedId, outcome: Outcome) -> (Changes, Vec<PendingKey>) {
        let pending = self.pending.lock();
        let mut changes = Vec::new();
        let mut spent = Vec::new();
        for (key, commit) in pending.of(id) {
            if outcome == Outcome::Commit {
                spent.extend(pending.queue_for(&key.offset).take_while(|earlier| **earlier != key).cloned());
                changes.push((key.offset.clone(), Some(commit)));
            }
            spent.push(key);
        }
        (changes, spent)
    }

    /// The transactions that have offsets here.
    pub(crate) fn staged(&self) -> BTreeSet<StagedId> {
        let mut pending = self.pending.lock();
        pending.forget_unused_turns();
        pending.list()
    }

    /// The partitions in which a transaction may be about to change a group's offset. To be asked before the offsets.
    pub async fn unstable(&self, group: &str) -> Result<BTreeSet<PartitionId>> {
        // An earlier offset, from a broker that has been replaced, would have records processed twice.
        self.store.confirm_in(self.store.check_is_replayed()?).await?;
        Ok(self.pending.lock().partitions_of(group))
    }

    /// Deletes a group's offsets in some partitions of a topic that none of its members reads.
    pub async fn delete(self: &Arc<Self>, group: &str, topic: &Topic, partitions: &[u32]) -> Result<()> {
        if self.members.may_read(group, topic) {
            return Err(GroupError::IsReading { group: group.into(), topic: topic.name().into() }.into());
        }
        self.change(partitions.iter().map(|&partition| (OffsetKey::new(group, topic, partition), None)).collect(), None)
            .await
    }

    pub(crate) async fn delete_group(self: &Arc<Self>, group: &str) -> Result<()> {
        self.change(self.removal_of(|key| key.group == group), None).await
    }

    pub(crate) async fn forget_deleted_topics(&self) {
        let exists = |topic: &TopicId| self.topics.any_with_id(topic).is_some();
        self.progress.write().retain_rewinds(exists);
        if let Err(error) = self.store_changes(self.removal_of(|key| !exists(&key.topic_id)), None).await {
            tracing::warn!("groups' offsets in deleted topics stay on disk for now: {error}");
        }
    }

    fn removal_of(&self, goes: impl Fn(&OffsetKey) -> bool) -> Changes {
        self.progress.read().iter().filter(|(key, _)| goes(key)).map(|(key, _)| (key.clone(), None)).collect()
    }

    /// Once this returns, no pass removes a record as consumed by the offsets from before.
    async fn change(self: &Arc<Self>, changes: Changes, ending: Option<Ending>) -> Result<()> {
        let offsets = self.clone();
        detached(async move {
            let rewound = offsets.topics_where(&changes, |progress, key, new| progress.rewinds(key, new));
            offsets.count_rewinds(&rewound);
            let stored = offsets.store_changes(changes.clone(), ending).await;
            offsets.count_rewinds(&rewound);
            stored?;

            // Where leaders can change, a fence can fail, and any commit may be the client's retry of that rewind.
            let can_fence_fail =
                !offsets.store.topic.replica(offsets.store.index).is_some_and(|partition| partition.leads_for_good());
            let unfenced = offsets.topics_where(&changes, |progress, key, _| {
                let is_rewound = rewound.iter().any(|topic| *topic.id() == key.topic_id);
                is_rewound || can_fence_fail && !progress.is_fenced(&key.topic_id)
            });
            offsets.fence(unfenced).await
        })
        .await
    }

    /// Has the leaders of these topics drop what they have heard of groups' offsets.
    async fn fence(&self, mut topics: Vec<Arc<Topic>>) -> Result<()> {
        topics.retain(|topic| topic.rules().may_go_by_groups());
        if topics.is_empty() {
            return Ok(());
        }
        let counts = Vec::from_iter(topics.iter().map(|topic| self.progress.read().rewinds_in(topic.id())));
        self.leaders.fence_groups(&topics).await?;
        for (topic, count) in topics.iter().zip(counts) {
            self.progress.write().note_fenced(topic.id(), count);
        }
        Ok(())
    }

    /// The topics of those `changes` of which `is_so` holds.
    fn topics_where(
        &self,
        changes: &Changes,
        is_so: impl Fn(&Progress, &OffsetKey, Option<&StoredCommit>) -> bool,
    ) -> Vec<Arc<Topic>> {
        let progress = self.progress.read();
        let found = changes.iter().filter(|(key, new)| is_so(&progress, key, new.as_ref()));
        let ids: BTreeSet<&TopicId> = found.map(|(key, _)| &key.topic_id).collect();
        ids.into_iter().filter_map(|id| self.topics.with_id(id)).collect()
    }

    fn count_rewinds(&self, topics: &[Arc<Topic>]) {
        let mut progress = self.progress.write();
        topics.iter().for_each(|topic| progress.count_rewind(topic.id()));
    }

    async fn store_changes(&self, changes: Changes, ending: Option<Ending>) -> Result<()> {
        let record = |(key, commit): &(OffsetKey, Option<StoredCommit>)| {
            (Key::Offset(key.clone()), commit.as_ref().map(|commit| json!(commit).to_string()))
        };
        let spent = match &ending {
            Some(ending) => ending.spent.clone(),
            None => {
                let pending = self.pending.lock();
                changes.iter().flat_map(|(key, _)| pending.queue_for(key)).cloned().collect()
            }
        };
        let removals = spent.iter().map(|key| (Key::Pending(key.clone()), None));
        let records = changes.iter().map(record).chain(removals).collect();
        let stored_at = match ending {
            Some(Ending { epoch, .. }) => {
                let offsets = self.store.write_in(epoch, records, Room::Reserve).await?;
                (offsets.start.0..offsets.end.0).map(Offset).collect()
            }
            None => self.store.write(records).await?,
        };
        // Both at once, so that an offset that is no longer pending has been committed.
        let mut pending = self.pending.lock();
        let mut progress = self.progress.write();
        for ((key, commit), at) in changes.into_iter().zip(stored_at) {
            progress.apply(key, commit, at);
        }
        spent.iter().for_each(|key| pending.remove(key));
        Ok(())
    }

    /// Takes up a commit as it was stored `at` an offset. If it `is_doubtful`, the group may have rewound since, so
    /// nothing counts as read until it commits again.
    pub(crate) fn restore(&self, key: OffsetKey, stored: &[u8], at: Offset, is_doubtful: bool) {
        let mut commit = serde_json::from_slice(stored).unwrap_or_else(|_| {
            // A policy that waits for every group must go on waiting for this one.
            tracing::error!("cannot read offset {at} of {GROUPS_TOPIC}, so its group counts as having read nothing");
            StoredCommit { commit: Commit { offset: Offset(-1), ..Commit::default() }, read_to: Offset(0) }
        });
        if is_doubtful {
            commit.read_to = Offset(0);
        }
        self.progress.write().apply(key, Some(commit), at);
    }

    /// To be called in the order in which they were stored.
    pub(crate) fn restore_staged(&self, key: PendingKey, stored: &[u8]) {
        match serde_json::from_slice(stored) {
            Ok(commit) => self.pending.lock().add(key, commit),
            Err(error) => tracing::error!("cannot read a transaction's offsets in {GROUPS_TOPIC}: {error}"),
        }
    }

    pub(crate) fn forget_all(&self) {
        *self.pending.lock() = Pending::default();
        *self.progress.write() = Progress::default();
    }

    /// What a group last committed in one partition, even if that is offline.
    pub fn committed(&self, group: &str, topic: &Topic, partition: u32) -> Option<Commit> {
        self.progress.read().get(&OffsetKey::new(group, topic, partition)).map(|stored| stored.commit.clone())
    }

    /// The offsets of the groups that are `wanted`, by the group's name and in order of topic.
    pub fn of_groups(&self, wanted: impl Fn(&str) -> bool) -> BTreeMap<String, Vec<GroupOffset>> {
        let mut groups: BTreeMap<String, Vec<GroupOffset>> = BTreeMap::new();
        for (key, stored) in self.progress.read().iter().filter(|(key, _)| wanted(&key.group)) {
            let Some(topic) = self.topics.with_id(&key.topic_id) else { continue };
            let topic = topic.name().into();
            let offset = GroupOffset { topic, partition: key.partition.into(), offset: stored.commit.offset };
            groups.entry(key.group.clone()).or_default().push(offset);
        }
        groups.values_mut().for_each(|offsets| offsets.sort_by(|a, b| a.topic.cmp(&b.topic)));
        groups
    }

    /// How far each group has read in a partition.
    pub(crate) fn progress_in(&self, PartitionId { topic, index }: &PartitionId) -> Result<BTreeMap<String, Offset>> {
        // Asked on both sides, since the offsets are forgotten when another broker takes over.
        let epoch = self.store.check_is_replayed()?;
        let progress = self.progress.read().of_partition(topic, *index);
        self.store.check_is_replayed_in(epoch)?;
        Ok(progress)
    }
}
