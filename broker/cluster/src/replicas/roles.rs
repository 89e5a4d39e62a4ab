//! Has each replica lead or follow as the view says, and stores who is in sync with those that lead.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use weir_base::simulation::reach;
use weir_base::{NodeId, TopicId, blocking};
use weir_partition::{
    Assignment, Decider, FollowerConfig, Leader, Membership, Partition, Placement, Session, check_for_move, follow,
};
use weir_topics::{Brokers, ChangeFeed, Topic, Topics};

use super::replication::RemoteLeader;
use crate::brokers::ClusterBrokers;
use crate::etcd::keys::{self, put};
use crate::etcd::{Transaction, View};

/// How often replicas are checked for a follower that lags and for a disk that has failed.
const SCAN_INTERVAL: Duration = Duration::from_millis(500);

/// With thousands of partitions, scans are this much further apart for each, so that idling stays cheap.
const SCAN_GAP: Duration = Duration::from_micros(500);

pub struct Roles {
    pub topics: Arc<Topics>,
    pub brokers: Arc<ClusterBrokers>,
    pub followers: Arc<FollowerConfig>,
    /// Topics to review without waiting for a scan.
    pub changes: Arc<ChangeFeed>,
}

/// What a review of one topic wants stored, and what that relies on.
#[derive(Default)]
struct Amendment {
    /// It has to be stored even if it changes nothing, to settle an earlier attempt that is in doubt.
    is_forced: bool,
    /// The followers whose word it takes. One that has been restarted since may no longer have what it said.
    relies_on: BTreeSet<NodeId>,
}

impl Roles {
    pub async fn run(self: &Arc<Self>) -> ! {
        let metadata = &self.brokers.metadata;
        let mut seen = Arc::new(View::default());
        let mut due = BTreeSet::new();
        let mut next_scan = Instant::now();
        loop {
            due.append(&mut self.changes.take());
            let view = metadata.view();
            if view.members == seen.members {
                due.extend(view.placements_changed_since(&seen).cloned());
            } else {
                due.extend(view.placements.keys().cloned());
            }
            let scans = next_scan <= Instant::now();
            if scans {
                next_scan = Instant::now() + self.scan_interval();
                self.followers.copy_throttle.set(self.topics.settings().copy_rate);
            }
            seen = view.clone();

            let mut transactions = Vec::new();
            if scans || !due.is_empty() {
                let roles = self.clone();
                // Those that are to be amended are reviewed again afterwards, in case that was refused.
                (due, transactions) = blocking(move || roles.review_all(due, scans, &view)).await.into_iter().unzip();
            }
            self.brokers.roles_view.set(seen.latest);
            metadata.transact_each(transactions).await;
            tokio::select! {
                biased;
                () = metadata.await_change(&seen) => {}
                () = self.changes.ready() => {}
                () = sleep_until(next_scan) => {}
            }
        }
    }

    fn scan_interval(&self) -> Duration {
        let partitions = u32::try_from(self.topics.partition_count()).unwrap_or(u32::MAX);
        // Writers wait for a lagging follower only half as long again as it may lag.
        (SCAN_GAP * partitions).min(self.brokers.timeouts().max_lag / 4).max(SCAN_INTERVAL)
    }

    /// This may wait for a write in a role that is ending.
    fn review_all(&self, mut due: BTreeSet<TopicId>, scans: bool, view: &View) -> Vec<(TopicId, Transaction)> {
        if scans {
            let needs_review =
                |topic: &Arc<Topic>| topic.open_partitions().iter().any(|it| self.needs_review(it, view));
            due.extend(self.topics.all().into_iter().filter(needs_review).map(|topic| topic.id().clone()));
        }
        let review = |id: TopicId| Some((id.clone(), self.review(&*self.topics.any_with_id(&id)?)?));
        due.into_iter().filter_map(review).collect()
    }

    fn needs_review(&self, partition: &Arc<Partition>, view: &View) -> bool {
        Leader::of(partition).needs_review(view, self.brokers.timeouts().max_lag)
            || partition.failure().is_some()
            || partition.log().sound_below().is_some()
    }

    /// Brings a topic's replicas into line with the view, and returns what should change in that.
    fn review(&self, topic: &Topic) -> Option<Transaction> {
        // A replica that was made empty under one view must not lead by an earlier one, so the view is taken last.
        let slots = topic.slots();
        let view = &*self.brokers.metadata.view();
        let stored = view.placements.get(topic.id())?;
        let session = self.brokers.session;
        let min_in_sync = topic.settings().min_in_sync;
        let mut wanted = stored.value.clone();
        let mut amendment = Amendment::default();
        for ((index, placement), slot) in (0..).zip(&mut wanted).zip(slots) {
            match slot {
                Ok(partition) => {
                    let catalog = view.catalog.revision;
                    self.assume_role(
                        topic,
                        &partition,
                        &Assignment { session, placement, revision: stored.revision, catalog, min_in_sync },
                    );
                    self.amend(&partition, placement, min_in_sync, view, &mut amendment);
                }
                Err(offline) if offline.is_elsewhere() => {
                    if placement.departed.contains(&session.node) && self.has_no_files(topic, index) {
                        placement.departed.remove(&session.node);
                    }
                }
                Err(_) => placement.step_out(session.node),
            }
        }
        if !amendment.is_forced && wanted == stored.value {
            return None;
        }
        let members = amendment.relies_on.into_iter().map(|node| view.if_member_unchanged(node));
        let conditions = members.chain([view.if_placements_unchanged(topic.id())]).collect();
        Some((conditions, vec![put(keys::placements(topic.id()), &wanted, None)]))
    }

    fn has_no_files(&self, topic: &Topic, index: u32) -> bool {
        let folders = &self.topics.parts().replicas.folders;
        folders.is_whole() && matches!(folders.has(topic.name(), index, topic.id()), Ok(false))
    }

    fn assume_role(&self, topic: &Topic, partition: &Arc<Partition>, assignment: &Assignment<'_>) {
        let is_new = partition.assume_role(assignment);
        if let Some(leader) = partition.followed().filter(|_| is_new) {
            let link = RemoteLeader {
                brokers: self.brokers.clone(),
                leader,
                topic: topic.id().clone(),
                index: partition.index(),
            };
            tokio::spawn(follow(partition.clone(), link, self.followers.clone()));
        } else if is_new
            && assignment.placement.leader == Some(assignment.session)
            && !assignment.placement.in_sync.is_empty()
        {
            tracing::info!("leading {} in epoch {}", partition.name(), assignment.placement.epoch);
        }
        let &Assignment { session: Session { node, .. }, placement, .. } = assignment;
        check_for_move(partition, placement.is_moving_to(node) && placement.in_sync.contains(&node));
        Decider::new(partition, self.brokers.timeouts().max_lag).start_inherited();
    }

    /// Changes the placement of an open replica by what that knows.
    fn amend(
        &self,
        partition: &Arc<Partition>,
        placement: &mut Placement,
        min_in_sync: usize,
        view: &View,
        amendment: &mut Amendment,
    ) {
        let session = self.brokers.session;
        let was_in_sync = placement.in_sync.clone();
        if partition.failure().is_some() {
            return placement.step_out(session.node);
        }
        placement.is_offline &= !was_in_sync.contains(&session.node);
        if placement.may_begin_with(session) {
            placement.in_sync.insert(session.node);
            placement.is_frozen = min_in_sync.min(placement.replicas.len()) > 1;
        } else if placement.wants_takeover_by(session.node) && partition.can_take_over(placement.committed) {
            tracing::warn!(
                "{} has no replica in sync that can serve, and this one has all that it had",
                partition.name()
            );
            reach("takeovers from the last replica in sync");
            placement.take_over(session.node);
        } else if placement.leader == Some(session) {
            self.amend_as_leader(partition, placement, view, amendment);
        }

        let leads = placement.leader == Some(session) && view.has(session);
        let newly_in_sync = placement.in_sync.difference(&was_in_sync).copied();
        for node in Vec::from_iter(newly_in_sync.chain(leads.then_some(session.node))) {
            if let Some(member) = view.members.get(&node) {
                placement.set_disk_epoch(node, member.disk_epoch);
            }
        }
    }

    fn amend_as_leader(
        &self,
        partition: &Arc<Partition>,
        placement: &mut Placement,
        view: &View,
        amendment: &mut Amendment,
    ) {
        let node = self.brokers.session.node;
        let leader = Leader::of(partition);
        let before = placement.clone();
        let is_forced = leader.review(placement, view, self.brokers.timeouts().max_lag);
        amendment.relies_on.extend(placement.in_sync.difference(&before.in_sync));
        amendment.is_forced |= is_forced;
        let is_unchanged = !is_forced && *placement == before;
        let Some(sound) = leader.sound_followers(view).filter(|_| is_unchanged) else { return };

        // An operator has chosen to go on with a copy that has less.
        if placement.in_sync.len() == 1 && !partition.has_what_was_committed(placement) {
            placement.committed = None;
            placement.is_frozen = false;
        }
        placement.demoted.retain(|&other| !(leader.could_be_led_by(other) && self.brokers.member.has_reached(other)));

        // Stepping out and ending a move both give up a copy, so it is not enough that others are listed as in sync.
        let has_damage = partition.log().sound_below().is_some();
        let staying = placement.intended().iter().copied().filter(|&other| other != node);
        let is_checked = !placement.is_moving_to(node) || leader.are_checked(staying);
        if has_damage && !sound.is_empty() {
            placement.step_out(node);
            amendment.relies_on.extend(sound);
        } else if has_damage && placement.in_sync.len() == 1 && placement.is_frozen {
            // The damage may be what keeps the others from catching up.
            placement.demoted = [node].into();
        } else if !has_damage && is_checked && placement.end_move(node, &sound) {
            amendment.relies_on.extend(sound);
        }
    }
}
