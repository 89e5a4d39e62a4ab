//! `weir cluster reassign`. Any broker may start moves, and each partition's leader ends them.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Serialize;
use weir_base::{NodeId, Result, TopicId};
use weir_topics::GROUPS_TOPIC;

use super::spread::even_out;
use crate::ClusterError;
use crate::etcd::keys::{self, put};
use crate::etcd::{Metadata, View};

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

pub async fn reassign(metadata: &Metadata, drain: BTreeSet<NodeId>, is_dry_run: bool) -> Result<Vec<Move>> {
    let mut view = View::clone(&*metadata.refresh().await?);
    view.drained = drain;
    let holders = view.placements.values().flat_map(|topic| topic.iter()).flat_map(|placement| placement.holders());
    let known: BTreeSet<NodeId> = holders.chain(view.members.keys().copied()).collect();
    if let Some(&node) = view.drained.difference(&known).next() {
        return Err(ClusterError::UnknownBroker { node }.into());
    }
    let moves = plan(&view)?;
    if !is_dry_run {
        metadata.transact(Vec::new(), vec![put(keys::DRAINED, &view.drained, None)]).await?;
        for of_topic in moves.chunk_by(|one, next| one.topic == next.topic) {
            let targets = of_topic.iter().map(|it| (it.partition, it.to.clone())).collect();
            start_moves(metadata, &view.catalog.topics[&of_topic[0].topic].id, &targets).await?;
        }
        metadata.refresh().await?;
    }
    Ok(moves)
}

/// The moves, in order of topic.
fn plan(view: &View) -> Result<Vec<Move>> {
    let mut all = Vec::new();
    for (topic, record) in &view.catalog.topics {
        for (partition, placement) in (0..).zip(view.placements.get(&record.id).into_iter().flat_map(|it| it.iter())) {
            all.push(Move { topic: topic.clone(), partition, from: placement.intended().to_vec(), to: Vec::new() });
        }
    }
    let assignable = view.assignable();
    let mut wanted = Vec::from_iter(all.iter().map(|it| it.from.clone()));
    even_out(&mut wanted, &assignable, &view.drained);
    for (planned, mut to) in all.iter_mut().zip(wanted) {
        // Groups make do with the brokers that there are.
        if planned.topic == GROUPS_TOPIC && !assignable.is_empty() {
            to.retain(|node| !view.drained.contains(node));
        }
        if to.iter().any(|node| view.drained.contains(node)) {
            return Err(ClusterError::TooFewBrokers { topic: planned.topic.clone(), factor: to.len() }.into());
        }
        planned.to = to;
    }
    all.retain(|planned| planned.from != planned.to);
    Ok(all)
}

/// Moves some of a topic's partitions to the brokers that an operator has named.
pub async fn move_replicas(metadata: &Metadata, topic: &TopicId, moves: &BTreeMap<u32, Vec<NodeId>>) -> Result<()> {
    start_moves(metadata, topic, moves).await?;
    metadata.refresh().await.map(drop)
}

/// Leaders and the controller change the same key, so this may take several tries.
async fn start_moves(metadata: &Metadata, topic: &TopicId, moves: &BTreeMap<u32, Vec<NodeId>>) -> Result<()> {
    let mut view = metadata.view();
    while let Some(stored) = view.placements.get(topic) {
        let mut placements = stored.value.clone();
        for (index, placement) in (0..).zip(&mut placements) {
            if let Some(to) = moves.get(&index) {
                placement.start_move(to.clone());
            }
        }
        let step = put(keys::placements(topic), &placements, None);
        if metadata.transact(vec![view.if_placements_unchanged(topic)], vec![step]).await?.is_some() {
            break;
        }
        view = metadata.refresh().await?;
    }
    Ok(())
}
