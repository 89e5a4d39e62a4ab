//! What lookups and tables share: they wait for a partition's leader, and then for its key index.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};
use weir_base::{ErrorKind, NodeId, Result};
use weir_partition::Partition;

use crate::topic::await_index;
use crate::{Topic, TopicError};

/// How long a reader waits for a key index before it is told to try again.
pub const INDEX_PATIENCE: Duration = Duration::from_secs(30);
/// How long another broker is given for a question about one.
pub const ANSWER_LIMIT: Duration = INDEX_PATIENCE.saturating_add(Duration::from_secs(10));
/// How soon a question that found no leader is asked again.
const PAUSE: Duration = Duration::from_millis(20);

/// Refuses a topic whose keys have no values.
pub fn check_is_compacted(topic: &Topic) -> Result<()> {
    if topic.settings().cleaner.compact {
        return Ok(());
    }
    Err(TopicError::NotCompacted { topic: topic.name().into() }.into())
}

/// The broker that leads a partition. If there is none, this one is to say why.
pub fn leader_of(topic: &Topic, index: u32) -> NodeId {
    topic.brokers.leader(topic.id(), index).unwrap_or(topic.brokers.node())
}

/// Asks a question that changes nothing again and again, for as long as an election may take.
pub async fn outlasting_elections<T, Answer: Future<Output = Result<T>>>(
    topic: &Topic,
    ask: impl Fn() -> Answer,
) -> Result<T> {
    let mut deadline = None;
    loop {
        let error = match ask().await {
            Ok(answer) => return topic.unless_deleted(Ok(answer)),
            Err(error) => error,
        };
        let may_pass = matches!(error.kind(), ErrorKind::NotLeader | ErrorKind::Unreachable | ErrorKind::InDoubt);
        let deadline = *deadline.get_or_insert_with(|| Instant::now() + topic.brokers.timeouts().failover);
        if !may_pass || topic.is_deleted() || Instant::now() >= deadline {
            return topic.unless_deleted(Err(error));
        }
        sleep(PAUSE).await;
    }
}

/// Waits until a read that was held back is worth trying again, or fails once it is `deadline`.
pub async fn await_index_until(partition: &Partition, deadline: Instant) -> Result<()> {
    if partition.is_open() && Instant::now() < deadline && timeout_at(deadline, await_index(partition)).await.is_ok() {
        return Ok(());
    }
    Err(TopicError::IndexBehind { partition: partition.name().into() }.into())
}
