//! Finds out whether a leader has been replaced. etcd may end a lease early, and the holder is the last to hear.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use weir_base::{NodeId, Result, TopicId};
use weir_log::LeaderEpoch;

use crate::calls::{Request, Router, call};
use crate::{Topic, Topics};

/// How long the followers have to answer before etcd is asked.
const PATIENCE: Duration = Duration::from_millis(250);

/// Fails unless this broker still leads each of these partitions in its epoch. If it passes, no other broker had
/// acknowledged a later write when it was called.
pub async fn confirm_leadership(topic: &Topic, led: &[(u32, LeaderEpoch)]) -> Result<()> {
    topic.check_standing(false)?;
    let brokers = &*topic.brokers;
    let request = HasNoLaterEpoch { topic: topic.id().clone(), led: led.into() };
    let asked = possible_successors(topic, led).into_iter().map(|node| call(brokers, node, request.clone(), PATIENCE));
    if join_all(Vec::from_iter(asked)).await.iter().all(|answer| matches!(answer, Ok(true))) {
        return Ok(());
    }
    for &(index, epoch) in led {
        if !brokers.still_leads(topic.id(), index, epoch).await {
            return Err(topic.no_leader(index));
        }
    }
    Ok(())
}

/// The followers that are in sync, and those that this broker may just have added to them.
fn possible_successors(topic: &Topic, led: &[(u32, LeaderEpoch)]) -> BTreeSet<NodeId> {
    let members = topic.brokers.others();
    let mut successors = BTreeSet::new();
    for &(index, _) in led {
        let placement = topic.brokers.placement(topic.id(), index, None);
        successors.extend(placement.holders().into_iter().filter(|node| members.contains(node)));
        successors.extend(placement.in_sync);
    }
    successors.remove(&topic.brokers.node());
    successors
}

/// Are these the latest epochs that you know of for these partitions?
#[derive(Clone, Serialize, Deserialize)]
struct HasNoLaterEpoch {
    topic: TopicId,
    led: Vec<(u32, LeaderEpoch)>,
}

impl Request for HasNoLaterEpoch {
    const NAME: &'static str = "has_no_later_epoch";
    type Response = bool;
}

/// Answers the leaders that ask.
pub fn serve_leadership(router: &mut Router, topics: &Arc<Topics>) {
    router.serve(topics, |topics, request: HasNoLaterEpoch| async move {
        let topic = topics.known_to_leader(&request.topic)?;
        let is_latest =
            |&(index, epoch): &(u32, LeaderEpoch)| topic.brokers.placement(topic.id(), index, None).epoch == epoch;
        Ok(request.led.iter().all(is_latest))
    });
}
