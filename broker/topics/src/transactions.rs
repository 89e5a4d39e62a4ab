//! Takes a transaction's marker to the leaders of its partitions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use weir_base::{NodeId, Result, TopicId, blocking};
use weir_log::{Appended, OpenTransaction, ProducerIdAndEpoch, TransactionMarker, TransactionNumber};
use weir_partition::Partition;

use crate::asking::leader_of;
use crate::calls::{Request, Router, call};
use crate::{Topic, Topics};

/// One partition of one topic, and not of a later topic with the same name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PartitionId {
    /// Its topic.
    pub topic: TopicId,
    /// Its number.
    pub index: u32,
}

impl PartitionId {
    /// That of partition `index` of `topic`.
    pub fn of(topic: &Topic, index: u32) -> Self {
        Self { topic: topic.id().clone(), index }
    }
}

/// A coordinator's word that a partition is part of a transaction, and so will get its marker.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Enrolment {
    /// Whose transaction.
    pub producer: ProducerIdAndEpoch,
    /// Which one.
    pub number: TransactionNumber,
}

/// Tries once to commit `marker` to each of `partitions`. It does no harm to those that have had it.
pub async fn send_marker(topics: &Topics, marker: TransactionMarker, partitions: &BTreeSet<PartitionId>) -> Result<()> {
    let brokers = topics.brokers();
    let mut by_leader: BTreeMap<NodeId, Vec<PartitionId>> = BTreeMap::new();
    for id in partitions {
        // A topic that has been deleted needs none.
        if let Some(topic) = topics.any_with_id(&id.topic) {
            by_leader.entry(leader_of(&topic, id.index)).or_default().push(id.clone());
        }
    }
    let send = |(leader, partitions): (NodeId, Vec<PartitionId>)| async move {
        let request = WriteMarker { marker, partitions };
        if leader == brokers.node() {
            return write_here(topics, request).await;
        }
        call(brokers, leader, request, brokers.timeouts().answer * 2).await
    };
    join_all(Vec::from_iter(by_leader.into_iter().map(send))).await.into_iter().collect()
}

async fn write_here(topics: &Topics, WriteMarker { marker, partitions }: WriteMarker) -> Result<()> {
    let write = |id: PartitionId| async move {
        let topic = topics.known_to_leader(&id.topic)?;
        let partition = topic.partition(id.index.into())?;
        append_and_commit(&topic, &partition, move |partition| partition.end_transaction(&marker)).await
    };
    join_all(Vec::from_iter(partitions.into_iter().map(write))).await.into_iter().collect()
}

/// Aborts a transaction that its coordinator does not know, if that is still open.
pub async fn abort_orphan(topic: &Topic, partition: &Arc<Partition>, orphan: OpenTransaction) -> Result<()> {
    append_and_commit(topic, partition, move |partition| partition.abort_orphan(orphan)).await
}

async fn append_and_commit(
    topic: &Topic,
    partition: &Arc<Partition>,
    append: impl FnOnce(&Partition) -> Result<Appended> + Send + 'static,
) -> Result<()> {
    topic.check_standing(false)?;
    let appending = partition.clone();
    let append_and_sync = move || -> Result<Appended> {
        let appended = append(&appending)?;
        // Whatever `flush.messages` says: without its marker, a committed transaction would be taken for an orphan.
        appending.log().sync_to(appended.offsets.end)?;
        Ok(appended)
    };
    topic.commit(partition, &blocking(append_and_sync).await?).await
}

/// Commit this marker to these partitions, which you lead.
#[derive(Serialize, Deserialize)]
struct WriteMarker {
    marker: TransactionMarker,
    partitions: Vec<PartitionId>,
}

impl Request for WriteMarker {
    const NAME: &'static str = "write_transaction_marker";
    type Response = ();
}

/// Takes the markers that another broker's coordinator sends.
pub fn serve_transaction_markers(router: &mut Router, topics: &Arc<Topics>) {
    router.serve(topics, |topics, request: WriteMarker| async move { write_here(&topics, request).await });
}
