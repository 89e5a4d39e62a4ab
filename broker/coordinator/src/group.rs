//! One group under Kafka's classic protocol. It is told the time, and does no I/O.
//!
//! A rebalance has two rounds. Every member *joins*, and the leader is told who they are. Then every
//! member *syncs*, and is told the share that the leader gave it. Cooperative members differ only in
//! what they tell each other.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use weir_log::Timestamp;

use crate::member::{Member, Waiter, answer};
use crate::{Assignment, Claim, Join, Joined, MemberError, Synced};

/// Where a group stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum GroupState {
    /// It has no members.
    #[default]
    Empty,
    /// It waits for its members to join.
    Joining,
    /// It waits for its leader to share out the work.
    Syncing,
    /// Under KIP-848, partitions are passing from some members to others.
    Reconciling,
    /// Each member has its share.
    Stable,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Group {
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    leader: String,
    pub(crate) members: BTreeMap<String, Member>,
    #[serde(skip)]
    pub state: GroupState,
    /// When it came into that state.
    #[serde(skip)]
    pub since: Timestamp,
    /// A new group gives others until then to join its first generation.
    #[serde(skip)]
    gathers_until: Timestamp,
    /// Ids that were given out to come back with, and until when each is good.
    #[serde(skip)]
    invited: BTreeMap<String, Timestamp>,
    /// The group as it last settled, until that is stored.
    #[serde(skip)]
    pub unsaved: Option<String>,
}

impl Group {
    /// A stored group, whose members each get a whole session to come back in.
    pub fn restore(stored: &[u8], now: Timestamp) -> Option<Self> {
        let mut group: Self = serde_json::from_slice(stored).ok()?;
        group.members.values_mut().for_each(|member| member.seen_at = now);
        let state = if group.members.is_empty() { GroupState::Empty } else { GroupState::Stable };
        Some(Self { state, since: now, ..group })
    }

    pub fn is_deserted(&self) -> bool {
        self.members.is_empty() && self.invited.is_empty()
    }

    /// Lets a member that is new join as `id`.
    pub fn invite(&mut self, id: &str, join: &Join, now: Timestamp) -> Result<(), MemberError> {
        self.check_protocols(id, join)?;
        self.invited.insert(id.into(), now + join.session_timeout);
        Ok(())
    }

    /// Answers `waiter` once the member is in a generation. `delay` is for a group that is new.
    pub fn join(&mut self, id: &str, join: Join, waiter: Waiter<Joined>, delay: Duration, now: Timestamp) {
        let is_as_before = match self.admit(id, join, now) {
            Ok(is_as_before) => is_as_before,
            Err(error) => return answer(Some(waiter), || Err(error)),
        };
        if is_as_before {
            return answer(Some(waiter), || Ok(self.joined(id)));
        }
        if self.state == GroupState::Empty {
            self.gathers_until = now + delay;
        }
        let earlier = self.members.get_mut(id).and_then(|member| member.joining.replace(waiter));
        answer(earlier, || Err(MemberError::Rebalancing));
        self.rebalance(now);
    }

    /// Adds or updates a member, and says whether the current generation can stand.
    fn admit(&mut self, id: &str, join: Join, now: Timestamp) -> Result<bool, MemberError> {
        let is_invited = self.invited.remove(id).is_some();
        let old_id = match join.instance_id.as_deref() {
            Some(instance) if is_invited => self.id_of(instance),
            None if is_invited => None,
            instance => self.member(id, instance).map(|_| Some(id.to_owned()))?,
        };
        self.check_protocols(old_id.as_deref().unwrap_or(id), &join)?;
        self.protocol_type.clone_from(&join.protocol_type);
        let Some((old_id, mut member)) = old_id.and_then(|old_id| self.members.remove_entry(&old_id)) else {
            self.members.insert(id.into(), Member::new(join, now));
            return Ok(false);
        };

        let has_restarted = old_id != id;
        let is_as_before = match self.state {
            // Its metadata may have forgotten what it owned, which is no reason to move anything.
            GroupState::Stable if has_restarted => {
                join.topics == member.join.topics && join.metadata(&self.protocol).is_some()
            }
            // A leader joins again when it has seen a reason to share anew.
            GroupState::Stable => id != self.leader && join.protocols == member.join.protocols,
            GroupState::Syncing => !has_restarted && join.protocols == member.join.protocols,
            _ => false,
        };
        if has_restarted {
            member.dismiss(&MemberError::Fenced);
        }
        if self.leader == old_id {
            self.leader = id.into();
        }
        self.members.insert(id.into(), Member { join, seen_at: now, ..member });
        if has_restarted && is_as_before {
            self.settle(GroupState::Stable, now);
        }
        Ok(is_as_before)
    }

    fn check_protocols(&self, id: &str, join: &Join) -> Result<(), MemberError> {
        // A static member's earlier self has no say.
        let is_other = |(other, member): &(&String, &Member)| {
            *other != id && (join.instance_id.is_none() || member.join.instance_id != join.instance_id)
        };
        let others = || self.members.iter().filter(is_other).map(|(_, member)| &member.join);
        let is_shared = |name: &str| {
            others().all(|other| other.protocol_type == join.protocol_type && other.metadata(name).is_some())
        };
        let fits = !join.protocol_type.is_empty() && join.protocols.iter().any(|protocol| is_shared(&protocol.name));
        if fits { Ok(()) } else { Err(MemberError::NoCommonProtocol) }
    }

    /// Answers `waiter` with the member's share, once the leader has given `shares`.
    pub fn sync(
        &mut self,
        claim: Claim<'_>,
        mut shares: BTreeMap<String, Assignment>,
        waiter: Waiter<Synced>,
        now: Timestamp,
    ) {
        let state = self.state;
        match self.hear(claim, now) {
            Ok(_) if state == GroupState::Joining => return answer(Some(waiter), || Err(MemberError::Rebalancing)),
            Ok(member) => answer(member.syncing.replace(waiter), || Err(MemberError::Rebalancing)),
            Err(error) => return answer(Some(waiter), || Err(error)),
        }
        if state == GroupState::Syncing && claim.member_id == self.leader {
            for (id, member) in &mut self.members {
                member.assignment = shares.remove(id).unwrap_or_default();
                member.seen_at = now;
            }
            self.settle(GroupState::Stable, now);
        }
        if self.state == GroupState::Stable {
            for member in self.members.values_mut() {
                answer(member.syncing.take(), || {
                    let assignment = member.assignment.bytes.clone();
                    Ok(Synced {
                        protocol_type: self.protocol_type.clone(),
                        protocol: self.protocol.clone(),
                        assignment,
                    })
                });
            }
        }
    }

    pub fn heartbeat(&mut self, claim: Claim<'_>, now: Timestamp) -> Result<(), MemberError> {
        self.hear(claim, now)?;
        if self.state == GroupState::Joining { Err(MemberError::Rebalancing) } else { Ok(()) }
    }

    /// Members commit as they give up partitions, before they join, but not between the two rounds.
    pub fn check_may_commit(&mut self, claim: Claim<'_>, now: Timestamp) -> Result<(), MemberError> {
        self.hear(claim, now)?;
        if self.state == GroupState::Syncing { Err(MemberError::Rebalancing) } else { Ok(()) }
    }

    /// Notes that a member of the current generation is alive, in whatever state the group is.
    pub fn check_is_current(&mut self, claim: Claim<'_>, now: Timestamp) -> Result<(), MemberError> {
        self.hear(claim, now).map(drop)
    }

    /// A static member may be named by its instance id alone.
    pub fn leave(&mut self, id: &str, instance: Option<&str>, now: Timestamp) -> Result<(), MemberError> {
        let id = instance.filter(|_| id.is_empty()).and_then(|instance| self.id_of(instance)).unwrap_or(id.into());
        if self.invited.remove(&id).is_none() {
            self.member(&id, instance)?;
            self.expel(|other, _| *other == id, now);
        }
        self.advance(now);
        Ok(())
    }

    /// Does what is due by the clock.
    pub fn advance(&mut self, now: Timestamp) {
        self.invited.retain(|_, until| now < *until);
        let patience = self.members.values().map(|member| member.join.rebalance_timeout).max().unwrap_or_default();
        let is_late = self.since + patience <= now;
        let state = self.state;
        let is_gone = |_: &String, member: &Member| match state {
            GroupState::Joining if is_late && member.joining.is_none() && member.join.instance_id.is_none() => true,
            GroupState::Syncing if is_late && member.syncing.is_none() => true,
            _ => member.has_expired(now),
        };
        self.expel(is_gone, now);

        let all_are_here = self.invited.is_empty() && self.members.values().all(|member| member.joining.is_some());
        if self.state == GroupState::Joining && self.members.is_empty() {
            self.generation = self.generation.wrapping_add(1);
            self.protocol.clear();
            self.settle(GroupState::Empty, now);
        } else if state == GroupState::Joining && (is_late || all_are_here && self.gathers_until <= now) {
            self.start_generation(now);
        }
    }

    fn expel(&mut self, is_gone: impl Fn(&String, &Member) -> bool, now: Timestamp) {
        let gone = self.members.extract_if(.., |id, member| is_gone(id, member));
        if gone.map(|(_, mut member)| member.dismiss(&MemberError::Unknown)).count() > 0 {
            self.start_joining(now);
        }
    }

    fn rebalance(&mut self, now: Timestamp) {
        self.start_joining(now);
        self.advance(now);
    }

    fn start_joining(&mut self, now: Timestamp) {
        if self.state != GroupState::Joining {
            self.enter(GroupState::Joining, now);
            for member in self.members.values_mut().filter(|member| member.syncing.is_some()) {
                member.seen_at = now;
                answer(member.syncing.take(), || Err(MemberError::Rebalancing));
            }
        }
    }

    fn start_generation(&mut self, now: Timestamp) {
        // Static members keep their places while they are away, but one who is here must lead.
        let here: Vec<String> =
            self.members.iter().filter(|(_, it)| it.joining.is_some()).map(|(id, _)| id.clone()).collect();
        let Some(leader) = here.iter().find(|id| **id == self.leader).or(here.first()) else { return };
        self.leader = leader.clone();
        self.protocol = self.elect_protocol();
        self.generation = self.generation.wrapping_add(1);
        self.enter(GroupState::Syncing, now);
        for id in &here {
            let joined = self.joined(id);
            if let Some(member) = self.members.get_mut(id) {
                member.seen_at = now;
                answer(member.joining.take(), || Ok(joined));
            }
        }
    }

    /// Each member votes for the first of its protocols that all of them know.
    fn elect_protocol(&self) -> String {
        let is_shared = |name: &&str| self.members.values().all(|member| member.join.metadata(name).is_some());
        let mut votes: BTreeMap<&str, usize> = BTreeMap::new();
        for member in self.members.values() {
            if let Some(choice) = member.join.protocols.iter().map(|protocol| protocol.name.as_str()).find(is_shared) {
                *votes.entry(choice).or_default() += 1;
            }
        }
        votes.into_iter().min_by_key(|&(_, count)| Reverse(count)).map(|(name, _)| name.into()).unwrap_or_default()
    }

    fn joined(&self, id: &str) -> Joined {
        let describe = |(id, Member { join, .. }): (&String, &Member)| {
            (id.clone(), join.instance_id.clone(), join.metadata(&self.protocol).cloned().unwrap_or_default())
        };
        Joined {
            member_id: id.into(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            members: if id == self.leader { self.members.iter().map(describe).collect() } else { Vec::new() },
            is_assigned: self.state == GroupState::Stable,
        }
    }

    fn enter(&mut self, state: GroupState, now: Timestamp) {
        self.state = state;
        self.since = now;
    }

    /// Enters a state that is worth storing.
    fn settle(&mut self, state: GroupState, now: Timestamp) {
        self.enter(state, now);
        self.unsaved = Some(json!(self).to_string());
    }

    /// Notes that a member of the current generation is alive.
    fn hear(&mut self, claim: Claim<'_>, now: Timestamp) -> Result<&mut Member, MemberError> {
        let generation = self.generation;
        let member = self.member(claim.member_id, claim.instance_id)?;
        if claim.generation != generation {
            return Err(MemberError::OldGeneration);
        }
        member.seen_at = now;
        Ok(member)
    }

    fn member(&mut self, id: &str, instance: Option<&str>) -> Result<&mut Member, MemberError> {
        match instance.map(|instance| self.id_of(instance)) {
            Some(Some(current)) if current != id => Err(MemberError::Fenced),
            Some(None) => Err(MemberError::Unknown),
            _ => self.members.get_mut(id).ok_or(MemberError::Unknown),
        }
    }

    fn id_of(&self, instance: &str) -> Option<String> {
        self.members
            .iter()
            .find(|(_, member)| member.join.instance_id.as_deref() == Some(instance))
            .map(|(id, _)| id.clone())
    }
}
