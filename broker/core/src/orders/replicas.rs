//! An erasure is complete only when no replica has a file with its records, be that replica in sync or not.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use crate::cluster::Request;
use crate::{Broker, NodeId, Partition, Topic};

/// How long a pass waits for followers to do what it has done, and the least time until it is tried again.
const MOMENT: Duration = Duration::from_secs(2);

/// Why an erasure that is done on a leader is not complete.
#[derive(Debug)]
pub struct Unconfirmed {
    pub cause: String,
    /// When it is worth another pass, once all replicas have caught up. Otherwise it waits for the next.
    retry_at: Option<Instant>,
}

impl Broker {
    /// Has the other brokers unlink what this leader has removed. Says whether none has any of it left.
    pub(crate) async fn confirm_erased(&self, topic: &Topic, partition: &Arc<Partition>) -> bool {
        let Some(cluster) = self.cluster() else { return true };
        let (mut changes, name) = (partition.changes(), partition.name());
        let caught_up = async {
            while partition.replicas_behind().is_some_and(|(_, behind)| !behind.is_empty()) {
                let _ = changes.changed().await;
            }
        };
        let _ = timeout(MOMENT, caught_up).await;
        let Some((decision, mut behind)) = partition.replicas_behind() else { return false };

        let mut damaged: Option<NodeId> = None;
        if behind.is_empty() {
            // All members are asked, since one that the partition has just left may still have its folder.
            let request = Request::Purge(topic.id.clone(), partition.index(), decision);
            let answers = cluster.ask_all::<bool>(&request, Some(Duration::MAX)).await;
            let holders = topic.placement(partition.index()).holders().into_iter().filter(|&node| node != self.node());
            behind.extend(holders.chain(answers.keys().copied()).filter(|it| !matches!(answers.get(it), Some(Ok(_)))));
            damaged = answers.into_iter().find_map(|(node, answer)| matches!(answer, Ok(false)).then_some(node));
        }
        let unconfirmed = match (behind.first(), damaged) {
            (Some(node), _) => Some(Unconfirmed {
                cause: format!("broker {node} has yet to remove its records from {name}; start that broker, or drain it"),
                retry_at: Some(Instant::now() + MOMENT),
            }),
            (None, node) => node.map(|node| Unconfirmed {
                cause: format!("{name} has .damaged files on broker {node}, which may hold its records; delete them, and run `weir clean`"),
                retry_at: None,
            }),
        };
        let is_confirmed = unconfirmed.is_none();
        partition.activity.lock().unconfirmed = unconfirmed;
        is_confirmed
    }

    /// Has the scheduler look at a leader's erasures, if it is new to them or its replicas have caught up.
    pub(crate) fn see_to_erasures(&self, topic: &Topic, partition: &Partition) {
        if !topic.rules().orders.has_erasures() {
            return;
        }
        let are_level = partition.replicas_behind().is_some_and(|(_, behind)| behind.is_empty());
        let mut activity = partition.activity.lock();
        let retry_at = activity.unconfirmed.as_mut().map(|unconfirmed| &mut unconfirmed.retry_at);
        if retry_at.and_then(|at| at.take_if(|&mut at| are_level && at <= Instant::now())).is_some() {
            activity.has_seen_to_erasures = false;
        }
        if !activity.has_seen_to_erasures && activity.blocked.is_none() {
            self.orders_changed.notify_one();
        }
    }
}
