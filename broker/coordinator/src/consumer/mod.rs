//! One group under KIP-848, `group.protocol=consumer`. It is told the time, and does no I/O.
//!
//! The broker shares out the partitions. Each change of members or subscriptions raises the group's epoch, and gives
//! each member a target. A member first gives up what it is to lose, then enters the new epoch, and gets each of its new
//! partitions once the last holder has let go. So no member waits for one that has nothing of its own.

mod assignors;
mod member;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_base::Revision;
use weir_log::Timestamp;
use weir_topics::PartitionId;

pub use assignors::{Assignor, Subscribed};
pub use member::{Consumer, Heartbeat, Standing, Subscription};

use crate::{Claim, MemberError};

/// The topics, as far as a member's user may read them.
pub trait Resolver {
    /// The commit to the catalog that it goes by.
    fn revision(&self) -> Revision;
    fn resolve(&self, subscription: &Subscription) -> Subscribed;
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ConsumerGroup {
    pub epoch: i32,
    pub assignor: Assignor,
    pub members: BTreeMap<String, Consumer>,
    /// When its members last changed.
    #[serde(skip)]
    pub since: Timestamp,
    #[serde(skip)]
    pub is_unsaved: bool,
}

impl ConsumerGroup {
    /// A stored group, whose members each get a whole session to come back in.
    pub fn restore(stored: &[u8], now: Timestamp) -> Option<Self> {
        let mut group: Self = serde_json::from_slice(stored).ok()?;
        for member in group.members.values_mut() {
            member.seen_at = now;
            member.revoking_since = now;
        }
        Some(Self { since: now, ..group })
    }

    pub fn is_settled(&self) -> bool {
        self.members.values().all(|member| member.is_settled_in(self.epoch))
    }

    pub fn heartbeat(
        &mut self,
        beat: Heartbeat,
        topics: &dyn Resolver,
        now: Timestamp,
    ) -> Result<Standing, MemberError> {
        let id = beat.member_id.clone();
        let is_joining = beat.member_epoch == Heartbeat::JOINS;
        let is_new = match beat.member_epoch {
            Heartbeat::JOINS => self.admit(&beat)?,
            Heartbeat::LEAVES | Heartbeat::LEAVES_FOR_NOW => return self.leave(&beat, now),
            _ => self.check_epoch(&beat).map(|()| false)?,
        };
        let owned = beat.owned.clone();
        if self.update(beat, topics, now) || is_new {
            self.share_out(now);
        }
        let has_changed = self.reconcile(&id, owned.as_ref(), now);
        self.is_unsaved |= has_changed || is_joining;
        // A member says what it owns after any error, and so after a lost answer.
        let member = &self.members[&id];
        let may_not_know = has_changed || is_joining || owned.is_some();
        Ok(Standing {
            epoch: member.epoch,
            assignment: may_not_know.then(|| member.assigned.0.keys().cloned().collect()),
        })
    }

    /// Gives a member that joins its place, and says whether that is a new one.
    fn admit(&mut self, beat: &Heartbeat) -> Result<bool, MemberError> {
        let instance = beat.instance_id.as_deref();
        let earlier = match instance.and_then(|instance| self.with_instance(instance)) {
            Some((id, member)) if *id != beat.member_id && !member.is_away => return Err(MemberError::InstanceInUse),
            Some((id, _)) => id.clone(),
            None => beat.member_id.clone(),
        };
        if earlier != beat.member_id && self.members.contains_key(&beat.member_id) {
            return Err(MemberError::Fenced);
        }
        let earlier = self.members.remove(&earlier);
        let is_new = earlier.is_none();
        let member = self.members.entry(beat.member_id.clone()).or_insert(earlier.unwrap_or_default());
        // One that joins owns nothing, and says all that it subscribes to.
        member.revoking.0.clear();
        member.subscription = Subscription::default();
        member.resolved_at = None;
        member.is_away = false;
        member.instance_id.clone_from(&beat.instance_id);
        member.client_id.clone_from(&beat.client_id);
        member.client_host.clone_from(&beat.client_host);
        Ok(is_new)
    }

    fn with_instance(&self, instance: &str) -> Option<(&String, &Consumer)> {
        self.members.iter().find(|(_, member)| member.instance_id.as_deref() == Some(instance))
    }

    fn member(&mut self, id: &str, instance: Option<&str>) -> Result<&mut Consumer, MemberError> {
        if instance.and_then(|instance| self.with_instance(instance)).is_some_and(|(current, _)| current != id) {
            return Err(MemberError::Fenced);
        }
        self.members.get_mut(id).ok_or(MemberError::Unknown)
    }

    fn check_epoch(&mut self, beat: &Heartbeat) -> Result<(), MemberError> {
        let member = self.member(&beat.member_id, beat.instance_id.as_deref())?;
        let owns_no_more = |owned: &BTreeSet<PartitionId>| owned.iter().all(|id| member.assigned.0.contains_key(id));
        let has_missed_answer =
            beat.member_epoch == member.previous_epoch && beat.owned.as_ref().is_some_and(owns_no_more);
        let is_current = beat.member_epoch == member.epoch || has_missed_answer;
        if is_current && !member.is_away { Ok(()) } else { Err(MemberError::WrongEpoch) }
    }

    fn leave(&mut self, beat: &Heartbeat, now: Timestamp) -> Result<Standing, MemberError> {
        let member = self.member(&beat.member_id, beat.instance_id.as_deref())?;
        if beat.member_epoch == Heartbeat::LEAVES_FOR_NOW && member.instance_id.is_some() {
            member.is_away = true;
            member.seen_at = now;
            member.revoking.0.clear();
            self.is_unsaved = true;
        } else {
            self.expel(|id, _| *id == beat.member_id, now);
        }
        Ok(Standing { epoch: beat.member_epoch, assignment: None })
    }

    /// Takes up what a member says of itself, and says whether that bears on the targets.
    fn update(&mut self, beat: Heartbeat, topics: &dyn Resolver, now: Timestamp) -> bool {
        let member = self.members.get_mut(&beat.member_id).expect("the member has been checked");
        member.seen_at = now;
        member.rebalance_timeout = beat.rebalance_timeout.unwrap_or(member.rebalance_timeout);
        let assignor = beat.assignor.or(member.assignor);
        let mut has_changed = std::mem::replace(&mut member.assignor, assignor) != assignor;
        let Subscription { names, pattern } = member.subscription.clone();
        let subscription =
            Subscription { names: beat.names.unwrap_or(names), pattern: beat.pattern.unwrap_or(pattern) };
        let revision = Some(topics.revision());
        if subscription != member.subscription || member.resolved_at != revision {
            let resolved = topics.resolve(&subscription);
            has_changed |= resolved != member.topics;
            self.is_unsaved |= subscription != member.subscription;
            member.topics = resolved;
            member.subscription = subscription;
            member.resolved_at = revision;
        }
        has_changed
    }

    fn share_out(&mut self, now: Timestamp) {
        let mut votes: BTreeMap<Assignor, usize> = BTreeMap::new();
        self.members.values().filter_map(|member| member.assignor).for_each(|it| *votes.entry(it).or_default() += 1);
        self.assignor =
            votes.into_iter().min_by_key(|&(_, count)| Reverse(count)).map(|(it, _)| it).unwrap_or_default();
        // By instance id, so that a static member that comes back under another id keeps its range.
        let mut members = Vec::from_iter(&mut self.members);
        members.sort_by_cached_key(|(id, member)| member.instance_id.clone().unwrap_or_else(|| (*id).clone()));
        let shares = self.assignor.assign(&Vec::from_iter(members.iter().map(|(_, it)| (&it.topics, &it.target))));
        members.into_iter().zip(shares).for_each(|((_, member), share)| member.target = share);
        self.epoch += 1;
        self.since = now;
        self.is_unsaved = true;
    }

    /// Takes a member, which says what it has `owned`, one step towards its target. Says whether there was one to take.
    fn reconcile(&mut self, id: &str, owned: Option<&BTreeSet<PartitionId>>, now: Timestamp) -> bool {
        let member = &self.members[id];
        let has_let_go = |partition: &PartitionId| owned.is_some_and(|owned| !owned.contains(partition));
        if member.is_settled_in(self.epoch) || !member.revoking.0.keys().all(has_let_go) {
            return false;
        }
        let others = self.members.iter().filter(|(other, _)| *other != id);
        let held: BTreeSet<&PartitionId> = others.flat_map(|(_, other)| other.holds()).collect();
        let is_free =
            |partition: &&PartitionId| !held.contains(partition) && !member.assigned.0.contains_key(partition);
        let free = Vec::from_iter(member.target.iter().filter(is_free).cloned());

        let member = self.members.get_mut(id).expect("it was there a moment ago");
        let has_changed = !member.revoking.0.is_empty() || !free.is_empty() || member.epoch != self.epoch;
        member.revoking.0 =
            member.assigned.0.extract_if(.., |partition, _| !member.target.contains(partition)).collect();
        if !member.revoking.0.is_empty() {
            member.revoking_since = now;
            return true;
        }
        if member.epoch != self.epoch {
            member.previous_epoch = std::mem::replace(&mut member.epoch, self.epoch);
        }
        member.assigned.0.extend(free.into_iter().map(|partition| (partition, self.epoch)));
        has_changed
    }

    /// A member may commit under an earlier epoch in the partitions that it has had ever since.
    pub fn check_may_commit(&mut self, claim: Claim<'_>, partitions: &[PartitionId]) -> Result<(), MemberError> {
        let member = self.member(claim.member_id, claim.instance_id)?;
        let epoch = claim.generation;
        let has_had_all = epoch < member.epoch && partitions.iter().all(|partition| member.has_had(partition, epoch));
        if (epoch == member.epoch || has_had_all) && !member.is_away { Ok(()) } else { Err(MemberError::StaleEpoch) }
    }

    /// An operator removes a member, which may be named by its instance id alone.
    pub fn remove(&mut self, id: &str, instance: Option<&str>, now: Timestamp) -> Result<(), MemberError> {
        let named = instance.filter(|_| id.is_empty()).and_then(|instance| self.with_instance(instance));
        let id = named.map_or(id, |(id, _)| id).to_owned();
        self.member(&id, instance)?;
        self.expel(|other, _| *other == id, now);
        Ok(())
    }

    /// Does what is due by the clock.
    pub fn advance(&mut self, session_timeout: Duration, now: Timestamp) {
        self.expel(|_, member| member.has_expired(session_timeout, now), now);
    }

    fn expel(&mut self, is_gone: impl Fn(&String, &Consumer) -> bool, now: Timestamp) {
        if self.members.extract_if(.., |id, member| is_gone(id, member)).count() > 0 {
            self.share_out(now);
        }
    }
}

#[cfg(test)]
mod tests;
