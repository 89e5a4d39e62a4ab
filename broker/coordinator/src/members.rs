//! Takes members' requests to their groups. Each group that settles is stored, so that a restart of the broker costs
//! no rebalance.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use weir_access::Caller;
use weir_base::{Result, name, quoted, unique_name};
use weir_log::{Clock, Offset, Timestamp};
use weir_topics::{PartitionId, Topic, Topics};

use crate::any_group::{AnyGroup, Committing};
use crate::consumer::ConsumerGroup;
use crate::group::Group;
use crate::rights::Readable;
use crate::store::{Key, Store};
use crate::{
    Assignment, Claim, GroupError, GroupInfo, Heartbeat, Join, Joined, MemberError, Pattern, Standing, Synced,
};

/// How long a group with neither members nor offsets is still listed.
const LINGER: Duration = Duration::from_mins(10);

/// The groups' members.
pub struct Members {
    topics: Arc<Topics>,
    store: Arc<Store>,
    /// Held while members are stored, so that the last record of each group is the newest.
    saving: tokio::sync::Mutex<()>,
    /// The groups that have members, or had.
    groups: Mutex<BTreeMap<String, AnyGroup>>,
}

impl Members {
    pub(crate) fn new(topics: &Arc<Topics>, store: &Arc<Store>) -> Self {
        Self { topics: topics.clone(), store: store.clone(), saving: Default::default(), groups: Mutex::default() }
    }

    /// Joins a group, and waits for the next generation. A member that is new has an empty `id`, and
    /// if it `can_retry`, is first sent back with one, so that a lost answer leaves no ghost.
    pub async fn join(&self, group: &str, id: &str, join: Join, can_retry: bool) -> Result<Joined> {
        name::check_group(group)?;
        let settings = self.topics.settings();
        if !settings.session_timeouts.contains(&join.session_timeout) {
            return Err(MemberError::SessionTimeout.into());
        }
        let now = self.now();
        let (waiter, joined) = oneshot::channel();
        if id.is_empty() {
            let client = join.instance_id.as_ref().unwrap_or(&join.client_id);
            let id = format!("{}-{}", &client[..client.floor_char_boundary(255)], unique_name());
            let mut groups = self.groups.lock();
            let group = groups.entry(group.into()).or_default().for_classic()?;
            group.invite(&id, &join, now)?;
            if can_retry && join.instance_id.is_none() {
                return Err(MemberError::NeedsId(id).into());
            }
            group.join(&id, join, waiter, settings.rebalance_delay, now);
        } else {
            self.with_group(group, |group| group.join(id, join, waiter, settings.rebalance_delay, now))?;
        }
        self.await_answer(joined).await
    }

    /// Waits for a member's share of the work. The leader gives everyone's.
    pub async fn sync(&self, group: &str, claim: Claim<'_>, shares: BTreeMap<String, Assignment>) -> Result<Synced> {
        let (waiter, synced) = oneshot::channel();
        self.with_group(group, |group| group.sync(claim, shares, waiter, self.now()))?;
        self.await_answer(synced).await
    }

    /// Keeps a member's session alive, and tells it of a rebalance.
    pub fn heartbeat(&self, group: &str, claim: Claim<'_>) -> Result<()> {
        Ok(self.with_group(group, |group| group.heartbeat(claim, self.now()))??)
    }

    /// Takes a member out of its group.
    pub async fn leave(&self, group: &str, id: &str, instance_id: Option<&str>) -> Result<()> {
        self.groups.lock().get_mut(group).ok_or(MemberError::Unknown)?.leave(id, instance_id, self.now())?;
        self.save().await;
        Ok(())
    }

    /// Joins a group under KIP-848, stays in it, or leaves it.
    pub async fn consumer_heartbeat(&self, caller: &Caller, name: &str, beat: Heartbeat) -> Result<Standing> {
        name::check_group(name)?;
        beat.pattern.as_deref().map(Pattern::new).transpose()?;
        let (standing, is_unsaved) = {
            let mut groups = self.groups.lock();
            let group = match groups.get_mut(name) {
                _ if beat.member_epoch == Heartbeat::JOINS => groups.entry(name.into()).or_default().for_consumer()?,
                Some(AnyGroup::Consumer(group)) => group,
                _ => return Err(MemberError::Unknown.into()),
            };
            (group.heartbeat(beat, &Readable { topics: &self.topics, caller }, self.now())?, group.is_unsaved)
        };
        if is_unsaved {
            self.save().await;
        }
        Ok(standing)
    }

    /// Turns away a member whose `partitions` may have gone to another, and an outsider unless the group has no members
    /// or it commits in a transaction.
    pub(crate) fn check_may_commit(
        &self,
        name: &str,
        member: Option<Claim<'_>>,
        partitions: &[PartitionId],
        how: Committing,
    ) -> Result<()> {
        let mut groups = self.groups.lock();
        // Under KIP-848 a consumer names itself, even if it assigns its own partitions and never joins.
        let has_members = groups.get(name).is_some_and(AnyGroup::has_members);
        match member.filter(|claim| claim.generation >= 0 || has_members) {
            Some(claim) => {
                let group = groups.get_mut(name).ok_or(MemberError::Unknown)?;
                Ok(group.check_may_commit(claim, partitions, how, self.now())?)
            }
            None if how == Committing::InTransaction => Ok(()),
            None => check_has_no_members(name, &groups),
        }
    }

    /// Whether a member of the group subscribes to the topic, or has not said what it reads.
    pub(crate) fn may_read(&self, group: &str, topic: &Topic) -> bool {
        self.groups.lock().get(group).is_some_and(|group| group.may_read(topic))
    }

    pub(crate) fn describe(&self, wanted: impl Fn(&str) -> bool) -> BTreeMap<String, GroupInfo> {
        let groups = self.groups.lock();
        let found = groups.iter().filter(|(name, _)| wanted(name));
        found.map(|(name, group)| (name.clone(), group.describe(&self.topics))).collect()
    }

    /// Takes up the groups as they were stored from `doubtful_below` on.
    pub(crate) fn restore(&self, stored: &BTreeMap<Key, (Vec<u8>, Offset)>, doubtful_below: Offset) {
        let now = self.now();
        let mut found = Vec::new();
        for (key, (value, at)) in stored.iter().filter(|(_, (_, at))| *at >= doubtful_below) {
            found.extend(match key {
                Key::Members { group } => Group::restore(value, now).map(|it| (at, group, AnyGroup::Classic(it))),
                Key::Consumers { group } => {
                    ConsumerGroup::restore(value, now).map(|it| (at, group, AnyGroup::Consumer(it)))
                }
                _ => None,
            });
        }
        found.sort_by_key(|&(at, ..)| at);
        self.groups.lock().extend(found.into_iter().map(|(_, name, group)| (name.clone(), group)));
    }

    pub(crate) fn forget_all(&self) {
        self.groups.lock().clear();
    }

    /// Deletes a group that has no members.
    pub(crate) async fn delete(&self, name: &str) -> Result<()> {
        let _saving = self.saving.lock().await;
        {
            let mut groups = self.groups.lock();
            check_has_no_members(name, &groups)?;
            groups.remove(name);
        }
        self.store.write(AnyGroup::removal(name).into()).await.map(drop)
    }

    /// Ends the sessions and rebalances whose time is up.
    pub(crate) async fn expire_sessions(&self) {
        let now = self.now();
        let session_timeout = self.topics.settings().consumer_session_timeout;
        self.groups.lock().values_mut().for_each(|group| group.advance(session_timeout, now));
        self.save().await;
    }

    /// Forgets the groups that have long had no members, but for those `with_offsets`.
    pub(crate) async fn expire_groups(&self, with_offsets: BTreeSet<String>) {
        let _saving = self.saving.lock().await;
        let now = self.now();
        let is_stale = |name: &String, group: &mut AnyGroup| {
            group.deserted_since().is_some_and(|since| now.since(since) >= LINGER) && !with_offsets.contains(name)
        };
        let stale =
            self.groups.lock().extract_if(.., is_stale).flat_map(|(name, _)| AnyGroup::removal(&name)).collect();
        if let Err(error) = self.store.write(stale).await {
            tracing::warn!("empty groups stay on disk for now: {error}");
        }
    }

    fn now(&self) -> Timestamp {
        self.topics.parts().replicas.clock.now()
    }

    fn with_group<T>(&self, name: &str, work: impl FnOnce(&mut Group) -> T) -> Result<T, MemberError> {
        match self.groups.lock().get_mut(name) {
            Some(AnyGroup::Classic(group)) => Ok(work(group)),
            _ => Err(MemberError::Unknown),
        }
    }

    async fn await_answer<T>(&self, answer: oneshot::Receiver<Result<T, MemberError>>) -> Result<T> {
        let answer = answer.await.unwrap_or(Err(MemberError::Rebalancing))?;
        self.save().await;
        Ok(answer)
    }

    /// A group that is not stored costs its members a rebalance after a restart, and no more.
    async fn save(&self) {
        let _saving = self.saving.lock().await;
        let unsaved = |(name, group): (&String, &mut AnyGroup)| Some((group.take_unsaved(name)?, name.clone()));
        let unsaved: Vec<((Key, String), String)> = self.groups.lock().iter_mut().filter_map(unsaved).collect();
        for ((key, members), group) in unsaved {
            if let Err(error) = self.store.write(vec![(key, Some(members))]).await {
                tracing::warn!("cannot store the members of group {}: {error}", quoted(&group));
            }
        }
    }
}

fn check_has_no_members(name: &str, groups: &BTreeMap<String, AnyGroup>) -> Result<()> {
    if groups.get(name).is_some_and(AnyGroup::has_members) {
        return Err(GroupError::HasMembers { group: name.into() }.into());
    }
    Ok(())
}
