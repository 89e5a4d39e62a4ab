//! An erasure is complete only when no replica has a file with its records, be that replica in sync or not.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use weir_base::{NodeId, Result, TopicId};
use weir_catalog::Orders;
use weir_cleaner::Tally;
use weir_log::segment::Digest;
use weir_log::{Clock, Offset, Timestamp};
use weir_partition::{DecisionId, Leader, Partition};
use weir_topics::calls::{Request, Router, call_others};
use weir_topics::{Topic, Topics};

use crate::schedule::Unconfirmed;

/// How long a pass waits for followers to do what it has done, and the least time until it is tried again.
const MOMENT: Duration = Duration::from_secs(2);

/// About how many partitions' tallies one commit to the catalog carries, over all its erasures.
const TALLIES_PER_COMMIT: usize = 2000;

/// How long a partition's tallies wait for those of the topic's others. Each commit writes an erasure whole.
const LINGER: Duration = Duration::from_millis(100);

/// Has the other brokers unlink what this leader has removed, and fails if one may have some of it left.
pub async fn confirm_erased(topics: &Topics, topic: &Topic, partition: &Arc<Partition>) -> Result<(), Unconfirmed> {
    let name = partition.name();
    let waiting_for = |node: NodeId| Unconfirmed {
        cause: format!(
            "broker {node} has yet to remove its records from {name}; start that broker, or once its disks are wiped \
             or gone, run `weir cluster write-off {node}`"
        ),
        retry_at: Some(Instant::now() + MOMENT),
    };
    let leader = Leader::of(partition);
    let _ = timeout(MOMENT, leader.await_replicas()).await;
    let Some((decision, behind)) = leader.replicas_behind() else {
        return Err(Unconfirmed { cause: format!("{name} has another leader"), retry_at: None });
    };
    if let Some(&node) = behind.first() {
        return Err(waiting_for(node));
    }

    // A broker that the partition has left may still have its folder, and one that is down certainly has.
    let brokers = topics.brokers();
    let request = Purge {
        topic: topic.id().clone(),
        index: partition.index(),
        decision,
        set_aside: partition.log().set_aside_digest(),
    };
    let answers = call_others(brokers, request, Duration::MAX).await;
    let placement = topic.placement(partition.index());
    let holders = placement.holders().into_iter().chain(placement.departed).filter(|&node| node != brokers.node());
    if let Some(node) = holders.chain(answers.keys().copied()).find(|node| !matches!(answers.get(node), Some(Ok(_)))) {
        return Err(waiting_for(node));
    }
    match answers.into_iter().find(|(_, is_clear)| matches!(is_clear, Ok(false))) {
        None => Ok(()),
        Some((node, _)) => Err(Unconfirmed {
            cause: format!(
                "{name} has .damaged files on broker {node}, which may hold its records; delete them, and run `weir clean`"
            ),
            retry_at: None,
        }),
    }
}

/// For an erasure whose pass had to stop at the transaction that is open from the offset `first` on.
pub fn awaiting_transaction(partition: &Partition, first: Offset) -> Unconfirmed {
    let name = partition.name();
    Unconfirmed {
        cause: format!("{name} has an open transaction at offset {first}; it goes on once that ends or times out"),
        retry_at: Some(Instant::now() + MOMENT),
    }
}

/// What a pass over one partition found of the erasures with these ids.
struct Found {
    index: u32,
    tallies: Vec<(u64, Tally)>,
    stored: oneshot::Sender<Result<()>>,
}

/// Adds tallies to receipts, with those of a topic's partitions in one commit.
#[derive(Default)]
pub struct TallyWriter(Mutex<BTreeMap<TopicId, Vec<Found>>>);

impl TallyWriter {
    pub async fn store(
        self: &Arc<Self>,
        topics: &Arc<Topics>,
        topic: &Arc<Topic>,
        index: u32,
        tallies: Vec<(u64, Tally)>,
    ) -> Result<()> {
        let (stored, outcome) = oneshot::channel();
        let is_first = {
            let mut queued = self.0.lock();
            let queue = queued.entry(topic.id().clone()).or_default();
            queue.push(Found { index, tallies, stored });
            queue.len() == 1
        };
        if is_first {
            tokio::spawn(self.clone().store_queued(topics.clone(), topic.clone()));
        }
        // The task is dropped only with the runtime.
        outcome.await.unwrap_or_else(|_| Err(topic.no_leader(index)))
    }

    async fn store_queued(self: Arc<Self>, topics: Arc<Topics>, topic: Arc<Topic>) {
        if topic.partition_count() > 1 {
            sleep(LINGER).await;
        }
        let queue = self.0.lock().remove(topic.id()).unwrap_or_default();
        let mut by_erasure: BTreeMap<u64, Vec<(u32, Tally)>> = BTreeMap::new();
        for found in &queue {
            for &(id, tally) in &found.tallies {
                by_erasure.entry(id).or_default().push((found.index, tally));
            }
        }
        let outcome = add_tallies(&topics, &topic, Vec::from_iter(by_erasure)).await;
        for found in queue {
            let _ = found.stored.send(outcome.clone());
        }
    }
}

async fn add_tallies(topics: &Arc<Topics>, topic: &Arc<Topic>, found: Vec<(u64, Vec<(u32, Tally)>)>) -> Result<()> {
    // etcd takes only so much in one transaction.
    let at_once = TALLIES_PER_COMMIT.div_ceil(topic.partition_count().max(2));
    for chunk in found.chunks(at_once).map(<[_]>::to_vec) {
        let now = topics.parts().replicas.clock.now();
        let may_reopen = topic.rules().undo.open.is_some_and(|undo| undo.changes_subjects);
        let add = move |orders: &mut Orders| {
            chunk.iter().for_each(|(id, tallies)| add_to_erasure(orders, *id, tallies, now, may_reopen));
            Ok(())
        };
        topics.change_orders(topic, add).await?;
    }
    Ok(())
}

fn add_to_erasure(orders: &mut Orders, id: u64, tallies: &[(u32, Tally)], now: Timestamp, may_reopen: bool) {
    let pending = orders.erasures().get(&id).filter(|erasure| erasure.completed_at.is_none());
    let Some(mut erasure) = pending.cloned() else { return };
    for &(index, found) in tallies {
        if let Some((_, tally)) = erasure.partitions.get_mut(index as usize) {
            *tally = Tally { removed: tally.removed + found.removed, ..found };
        }
    }
    if erasure.partitions.iter().all(|(_, tally)| tally.is_clear) {
        erasure.completed_at = Some(now);
        if !may_reopen {
            erasure.summarise();
        }
    }
    orders.put_erasure(erasure);
}

/// Unlink what the decisions up to this one removed, and say whether no file has any of that.
#[derive(Clone, Serialize, Deserialize)]
struct Purge {
    topic: TopicId,
    index: u32,
    decision: DecisionId,
    /// Stands for all that the leader keeps for an undo.
    set_aside: Option<Digest>,
}

impl Request for Purge {
    const NAME: &'static str = "purge";
    type Response = bool;
}

pub fn serve(router: &mut Router, topics: &Arc<Topics>) {
    router.serve(topics, |topics, Purge { topic, index, decision, set_aside }| async move {
        let topic = topics.known_to_leader(&topic)?;
        if let Some(replica) = topic.replica(index) {
            return replica.purge(decision, set_aside).await;
        }
        let replicas = topics.parts().replicas.clone();
        let own = topics.brokers().node();
        // A folder of `log.dirs` that is out of reach may have it.
        let has_no_folder = move || match replicas.folders.has(topic.name(), index, topic.id())? {
            false if replicas.folders.is_whole() || !topic.placement(index).departed.contains(&own) => Ok(true),
            _ => Err(topic.no_leader(index)),
        };
        weir_base::blocking(has_no_folder).await
    });
}
