//! The controller places replicas and elects leaders. It keeps nothing of its own: each change is worked
//! out from a view, and fenced by its own key and by the placements that it replaces.

mod election;
mod spread;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::links::{Condition, Step};
use super::view::{CONTROLLER, DRAINED, View, placements_key, put};
use super::{Cluster, NodeId, Placement, TICK};
use crate::metadata::{Revision, TopicId};
use crate::{Broker, Error, Result, Topic, groups};
use spread::Load;

/// A broker gets its partitions back once it has been up for this long, and so has been seen to stay.
const PROBATION: Duration = Duration::from_secs(3);

/// A partition that is to have other replicas, or another preferred leader.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Move {
    /// Its topic.
    pub topic: String,
    /// Its number.
    pub partition: u32,
    /// Its replicas so far, the preferred leader first.
    pub from: Vec<NodeId>,
    /// Those that it is to have.
    pub to: Vec<NodeId>,
}

impl Broker {
    pub(super) async fn control(&self, cluster: &Cluster) -> ! {
        let mut seen: BTreeMap<Revision, Instant> = BTreeMap::new();
        let duty = |view: Arc<View>| {
            let since = |revision: Revision| (revision, seen.get(&revision).copied().unwrap_or_else(Instant::now));
            seen = view.members.values().map(|member| since(member.revision)).collect();
            let is_steady = |node: &NodeId| seen[&view.members[node].revision].elapsed() >= PROBATION;
            let steady: BTreeSet<NodeId> = view.members.keys().copied().filter(is_steady).collect();
            let fence = view.controller.as_ref().filter(|controller| controller.value == cluster.session);
            let changes = fence.map(|it| self.changes_to(&view, &steady, &(CONTROLLER.into(), it.revision)));
            cluster.transact_all(changes.unwrap_or_default())
        };
        self.on_each_change(cluster, || sleep(TICK * 2), duty).await
    }

    fn changes_to(
        &self,
        view: &View,
        steady: &BTreeSet<NodeId>,
        fence: &Condition,
    ) -> Vec<(Vec<Condition>, Vec<Step>)> {
        let mut wanted: BTreeMap<TopicId, Vec<Placement>> =
            view.placements.iter().map(|(id, placements)| (id.clone(), placements.value.clone())).collect();
        // Elections do not wait for the catalog. All else must know every topic that the view does.
        if *self.registry.revision.borrow() >= view.catalog {
            let (topics, mut load) = (self.all_topics(), Load::of(view));
            let ids: BTreeSet<&TopicId> = topics.iter().map(|topic| topic.id()).collect();
            wanted.retain(|id, _| ids.contains(id));
            topics.iter().for_each(|topic| conform(topic, wanted.entry(topic.id().clone()).or_default(), &mut load));
        }
        wanted.values_mut().flatten().for_each(|placement| election::steer(placement, view, steady));

        let ids: BTreeSet<&TopicId> = wanted.keys().chain(view.placements.keys()).collect();
        let change = |id: &TopicId| {
            let step = match (view.placements.get(id), wanted.get(id)) {
                (_, None) => Step::Delete(placements_key(id)),
                (old, Some(new)) if old.map_or(new.is_empty(), |old| old.value == *new) => return None,
                (_, Some(new)) => put(placements_key(id), new, None),
            };
            Some((vec![fence.clone(), view.if_placements_unchanged(id)], vec![step]))
        };
        ids.into_iter().filter_map(change).collect()
    }

    /// Spreads replicas and leaders evenly over the brokers that are up, but for those to `drain`, and returns
    /// the moves. They go on in the background.
    pub async fn reassign(&self, drain: BTreeSet<NodeId>, is_dry_run: bool) -> Result<Vec<Move>> {
        let alone = || Error::InvalidConfig("this broker is in no cluster; give its file a [cluster] table".into());
        let cluster = self.cluster().ok_or_else(alone)?;
        let view = View { drained: drain, ..View::clone(&*self.catch_up(cluster, None).await?) };
        let known = self.cluster_status().brokers;
        if let Some(node) = view.drained.iter().find(|&&node| known.iter().all(|broker| broker.id != node)) {
            return Err(Error::InvalidConfig(format!("there is no broker {node}; see `weir cluster status`")));
        }
        let (topics, mut moves) = (self.all_topics(), Vec::new());
        let placed = || topics.iter().filter_map(|topic| Some((topic, view.placements.get(topic.id())?)));
        let mut wanted = Vec::from_iter(placed().flat_map(|(_, all)| all.iter().map(|it| it.intended().to_vec())));
        spread::even_out(&mut wanted, &view.takers(), &view.drained);

        let mut wanted = wanted.into_iter();
        for (topic, placements) in placed() {
            for ((partition, placement), mut to) in (0..).zip(placements.iter()).zip(wanted.by_ref()) {
                if topic.name() == groups::TOPIC && !view.takers().is_empty() {
                    to.retain(|node| !view.drained.contains(node));
                }
                if to.iter().any(|node| view.drained.contains(node)) {
                    return Err(Error::InvalidConfig(format!(
                        "topic {} has a replication_factor of {}, and too few brokers would be left; add one, or lower that",
                        topic.name(),
                        to.len()
                    )));
                }
                let from = placement.intended().to_vec();
                moves.extend((from != to).then(|| Move { topic: topic.name().into(), partition, from, to }));
            }
        }
        if !is_dry_run {
            cluster.links.etcd.transact(Vec::new(), vec![put(DRAINED, &view.drained, None)]).await?;
            for topic in &topics {
                cluster
                    .start_moves(topic.id(), &Vec::from_iter(moves.iter().filter(|it| it.topic == topic.name())))
                    .await?;
            }
        }
        Ok(moves)
    }
}

impl Cluster {
    /// Leaders and the controller change the same key, so this may take several tries.
    async fn start_moves(&self, topic: &TopicId, moves: &[&Move]) -> Result<()> {
        let mut view = self.view();
        while let Some(mut placements) =
            view.placements.get(topic).filter(|_| !moves.is_empty()).map(|it| it.value.clone())
        {
            for Move { partition, to, .. } in moves {
                placements.get_mut(*partition as usize).into_iter().for_each(|placement| placement.aim_at(to.clone()));
            }
            let step = put(placements_key(topic), &placements, None);
            let is_stored =
                self.links.etcd.transact(vec![view.if_placements_unchanged(topic)], vec![step]).await?.is_some();
            view = self.refresh().await?;
            if is_stored {
                break;
            }
        }
        Ok(())
    }
}

/// Gives a topic as many partitions and replicas as it asks for, once there are the brokers.
fn conform(topic: &Topic, placements: &mut Vec<Placement>, load: &mut Load) {
    let factor = topic.replication_factor() as usize;
    // Groups cannot wait for a third broker, and must not lose replicas just because one is away.
    let count =
        |has: usize| if topic.name() == groups::TOPIC { factor.min(load.takers()).max(has).max(1) } else { factor };
    let wanted = Vec::from_iter(placements.iter().map(|it| count(it.replicas.len())).chain([count(0)]));
    for (placement, &count) in placements.iter_mut().zip(&wanted) {
        if placement.intended().len() != count
            && (placement.target.is_none() || topic.name() != groups::TOPIC)
            && let Some(replicas) = load.resize(placement.intended(), count, &placement.in_sync)
        {
            placement.aim_at(replicas);
        }
    }
    let new = load.place(topic.partition_count().saturating_sub(placements.len()), wanted[placements.len()]);
    placements.extend(new.into_iter().map(|replicas| Placement { replicas, ..Placement::default() }));
}
