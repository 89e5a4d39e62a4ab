//! Takes members' requests to their groups, and stores each group that comes to rest, so that a
//! restart of the broker costs no rebalance.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::sync::oneshot;

use super::group::Group;
use super::store::Key;
use super::{Assignment, Claim, Join, Joined, MemberError, Synced};
use crate::metadata::unique_name;
use crate::{Broker, Error, Result, name};

/// How long a group with neither members nor offsets is still listed.
const LINGER: Duration = Duration::from_mins(10);

impl Broker {
    /// Joins a group, and waits for the next generation. A member that is new has an empty `id`, and
    /// if it `can_retry`, is first sent back with one, so that a lost answer leaves no ghost.
    pub async fn join_group(&self, group: &str, id: &str, join: Join, can_retry: bool) -> Result<Joined> {
        name::check_group(group).map_err(Error::InvalidName)?;
        let (settings, now) = (self.settings(), self.clock.now());
        if !settings.session_timeouts.contains(&join.session_timeout) {
            return Err(MemberError::SessionTimeout.into());
        }
        let (waiter, joined) = oneshot::channel();
        if id.is_empty() {
            let client = join.instance_id.as_ref().unwrap_or(&join.client_id);
            let id = format!("{}-{}", &client[..client.floor_char_boundary(255)], unique_name()?);
            let mut groups = self.groups.members.lock();
            let group = groups.entry(group.into()).or_default();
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
    pub async fn sync_group(
        &self,
        group: &str,
        claim: Claim<'_>,
        shares: BTreeMap<String, Assignment>,
    ) -> Result<Synced> {
        let (waiter, synced) = oneshot::channel();
        self.with_group(group, |group| group.sync(claim, shares, waiter, self.clock.now()))?;
        self.await_answer(synced).await
    }

    /// Keeps a member's session alive, and tells it of a rebalance.
    pub fn heartbeat(&self, group: &str, claim: Claim<'_>) -> Result<()> {
        Ok(self.with_group(group, |group| group.heartbeat(claim, self.clock.now()))??)
    }

    /// Takes a member out of its group.
    pub async fn leave_group(&self, group: &str, id: &str, instance_id: Option<&str>) -> Result<()> {
        self.with_group(group, |group| group.leave(id, instance_id, self.clock.now()))??;
        self.save_groups().await;
        Ok(())
    }

    pub(super) fn check_may_commit(&self, name: &str, member: Option<Claim<'_>>) -> Result<()> {
        match member {
            Some(claim) => Ok(self.with_group(name, |group| group.check_may_commit(claim, self.clock.now()))??),
            None => self.groups.members.lock().get(name).map_or(Ok(()), |group| check_has_no_members(name, group)),
        }
    }

    /// Ends the sessions and rebalances whose time is up.
    pub(crate) async fn tend_groups(&self) {
        let now = self.clock.now();
        self.groups.members.lock().values_mut().for_each(|group| group.advance(now));
        self.save_groups().await;
    }

    /// Forgets the groups that have long had no members, and have no offsets.
    pub(crate) async fn sweep_groups(&self) {
        if self.cluster().is_some() {
            self.forget_offsets_of_deleted_topics().await;
        }
        let in_use: BTreeSet<String> =
            self.groups.offsets.keys_where(|_| true).into_iter().map(|key| key.group).collect();
        let (_saving, now) = (self.groups.saving.lock().await, self.clock.now());
        let is_stale = |name: &String, group: &mut Group| {
            group.is_deserted() && now.since(group.since) >= LINGER && !in_use.contains(name)
        };
        let stale = self
            .groups
            .members
            .lock()
            .extract_if(.., is_stale)
            .map(|(group, _)| (Key::Members { group }, None))
            .collect();
        if let Err(error) = self.groups.store.write(stale).await {
            tracing::warn!("empty groups stay on disk for now: {error}");
        }
    }

    fn with_group<T>(&self, name: &str, work: impl FnOnce(&mut Group) -> T) -> Result<T, MemberError> {
        self.groups.members.lock().get_mut(name).map(work).ok_or(MemberError::Unknown)
    }

    async fn await_answer<T>(&self, answer: oneshot::Receiver<Result<T, MemberError>>) -> Result<T> {
        let answer = answer.await.unwrap_or(Err(MemberError::Rebalancing))?;
        self.save_groups().await;
        Ok(answer)
    }

    /// A group that is not stored costs its members a rebalance after a restart, and no more.
    async fn save_groups(&self) {
        let _saving = self.groups.saving.lock().await;
        let unsaved = |(name, group): (&String, &mut Group)| Some((name.clone(), group.unsaved.take()?));
        let unsaved: Vec<(String, String)> = self.groups.members.lock().iter_mut().filter_map(unsaved).collect();
        for (group, members) in unsaved {
            if let Err(error) =
                self.groups.store.write(vec![(Key::Members { group: group.clone() }, Some(members))]).await
            {
                tracing::warn!("cannot store the members of group {}: {error}", name::quoted(&group));
            }
        }
    }
}

pub(super) fn check_has_no_members(name: &str, group: &Group) -> Result<()> {
    if group.members.is_empty() {
        return Ok(());
    }
    Err(Error::InUse(format!("group {} has members; stop its consumers first", name::quoted(name))))
}
