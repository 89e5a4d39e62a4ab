//! Each broker asks the others for their time, and for how it stands in their views.

use std::sync::Arc;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};
use weir_base::NodeId;
use weir_log::Reading;
use weir_partition::Session;
use weir_topics::Brokers;
use weir_topics::calls::{Request, Router, call};

use crate::brokers::ClusterBrokers;
use crate::etcd::View;
use crate::member::Regard;

#[derive(Serialize, Deserialize)]
struct Heartbeat {
    from: Session,
}

impl Request for Heartbeat {
    const NAME: &'static str = "heartbeat";
    type Response = (Reading, Regard);
}

pub fn serve(router: &mut Router, brokers: &Arc<ClusterBrokers>) {
    router.serve(brokers, |brokers, Heartbeat { from }| async move {
        Ok((brokers.clock.reading(), brokers.member.regard_for(from)))
    });
}

/// Asks until dropped.
pub async fn exchange(brokers: &ClusterBrokers) -> ! {
    let interval = brokers.member.renewal_interval();
    loop {
        let asked_at = Instant::now();
        let members = brokers.metadata.view().members.clone();
        if is_alone(&brokers.metadata.view(), brokers.node()) {
            brokers.clock.await_peers(false);
        }
        let ask = async |node: NodeId| {
            let heartbeat = Heartbeat { from: brokers.session };
            if let Ok((reading, regard)) = call(brokers, node, heartbeat, interval * 2).await {
                brokers.clock.hear(node.0, reading);
                brokers.member.hear(node, regard, asked_at);
            }
        };
        join_all(Vec::from_iter(brokers.others().into_iter().map(ask))).await;
        tokio::select! {
            biased;
            () = sleep_until(asked_at + interval) => {}
            () = brokers.metadata.await_other_members(&members) => {}
        }
    }
}

/// Whether no other broker is up, or has a replica.
fn is_alone(view: &View, own: NodeId) -> bool {
    let mut placements = view.placements.values().flat_map(|topic| topic.iter());
    view.members.keys().all(|&node| node == own)
        && placements.all(|placement| placement.holders().iter().all(|&node| node == own))
}
