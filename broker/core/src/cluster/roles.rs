//! Has each replica lead or follow as the view says, and stores who is in sync with those that lead.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::time::{sleep, timeout};

use super::links::{Condition, Step};
use super::view::{placements_key, put};
use super::{Cluster, TICK, View};
use crate::{Broker, Topic, blocking};

impl Broker {
    pub(super) async fn keep_roles(self: &Arc<Self>, cluster: &Arc<Cluster>) -> ! {
        let duty = |view: Arc<View>| async move {
            let (broker, shared, seen) = (self.clone(), cluster.clone(), view.clone());
            let amendments = blocking(move || {
                let amend = |topic: &Arc<Topic>| broker.review(&shared, topic, &seen);
                broker.all_topics().iter().filter_map(amend).collect()
            });
            let amendments = amendments.await;
            cluster.assumed.send_replace(view);
            cluster.transact_all(amendments).await;
        };
        let also = || async { drop(timeout(TICK * 2, cluster.review.notified()).await) };
        self.on_each_change(cluster, also, duty).await
    }

    /// Brings a topic's replicas into line with the view, and returns what should change in that.
    fn review(
        self: &Arc<Self>,
        cluster: &Arc<Cluster>,
        topic: &Arc<Topic>,
        view: &View,
    ) -> Option<(Vec<Condition>, Vec<Step>)> {
        let (stored, node) = (view.placements.get(topic.id())?, cluster.node());
        let (mut wanted, mut relied_on, mut must_store) = (stored.value.clone(), BTreeSet::new(), false);
        for (placement, slot) in wanted.iter_mut().zip(topic.slots()) {
            let partition = match slot {
                Ok(partition) => partition,
                Err(offline) if offline.is_elsewhere => continue,
                Err(_) => {
                    placement.step_out(node);
                    continue;
                }
            };
            partition.assume_role(cluster, topic, placement, stored.revision, view);
            self.see_to_leaders_work(topic, &partition);
            let was_in_sync = placement.in_sync.clone();
            placement.is_offline &= !was_in_sync.contains(&node);
            if partition.log.stopped().is_some() {
                placement.step_out(node);
            } else if placement.may_begin_with(cluster.session) {
                placement.in_sync.insert(node);
            } else if let Some(in_sync) = partition.review_followers(view, cluster.settings.max_lag) {
                relied_on.extend(in_sync.difference(&placement.in_sync));
                (placement.in_sync, must_store) = (in_sync, true);
            } else if let Some(sound) = partition.sound_followers(view) {
                // Both give up a copy, so it is not enough that others are listed as in sync.
                if partition.log.has_damage() && !sound.is_empty() {
                    placement.step_out(node);
                    relied_on.extend(sound);
                } else if !partition.log.has_damage() && placement.end_move(node, &sound) {
                    relied_on.extend(sound);
                }
            }
            let own = (placement.leader == Some(cluster.session) && view.has(cluster.session)).then_some(node);
            let vouched = Vec::from_iter(placement.in_sync.difference(&was_in_sync).copied().chain(own));
            for member in vouched.iter().filter_map(|node| view.members.get(node)) {
                placement.vouch_for(member.session.node, member.stint);
            }
        }
        // A follower that has been restarted since it was heard from may no longer have what it said.
        let conditions = relied_on.into_iter().map(|node| view.if_member_unchanged(node));
        let conditions = conditions.chain([view.if_placements_unchanged(topic.id())]).collect();
        (must_store || wanted != stored.value)
            .then(|| (conditions, vec![put(placements_key(topic.id()), &wanted, None)]))
    }

    /// Serves groups for as long as this broker leads their topic.
    pub(super) async fn coordinate_groups(self: &Arc<Self>) -> ! {
        loop {
            self.follow_groups_topic().await;
            sleep(TICK / 5).await;
        }
    }
}
