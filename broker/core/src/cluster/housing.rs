//! Opens the replicas that the view gives this broker, and removes those that have moved away.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::time::sleep;

use super::{Cluster, NodeId, Placement, TICK, View};
use crate::{Broker, Error, Offline, Partition, Result, Topic, blocking};

impl Broker {
    pub(super) async fn house_replicas(self: &Arc<Self>, cluster: &Arc<Cluster>) -> ! {
        let duty = |view: Arc<View>| async move {
            // Until this run is registered, a leader could still count the last one's disk as in sync.
            if !view.has(cluster.session) {
                return;
            }
            let (_changing, broker, node) = (self.changing.lock().await, self.clone(), cluster.node());
            blocking(move || {
                for topic in broker.all_topics() {
                    let placements = view.placements.get(topic.id()).into_iter().flat_map(|all| all.iter());
                    for ((index, placement), slot) in (0..).zip(placements).zip(topic.slots()) {
                        broker.house(&topic, index, placement, slot, node);
                    }
                }
            })
            .await;
            let open = self.all_topics().iter().map(|topic| topic.open_partitions().len() as u64).sum();
            cluster.replicas.store(open, Ordering::Relaxed);
            cluster.is_housed.store(true, Ordering::Relaxed);
        };
        self.on_each_change(cluster, || sleep(TICK * 20), duty).await
    }

    fn house(
        &self,
        topic: &Topic,
        index: u32,
        placement: &Placement,
        slot: Result<Arc<Partition>, Offline>,
        node: NodeId,
    ) {
        let (name, folders) = (topic.name(), &self.registry.folders);
        if !placement.holders().contains(&node) {
            if let Ok(partition) = &slot {
                tracing::info!("{name}-{index} has moved to other brokers, and is removed here");
                let _ = partition.close();
            }
            topic.set_partition(index as usize, Err(Offline::elsewhere(name, index)));
            // Closing can take long, and the move may have been undone meanwhile.
            let has_left = !topic.placement(index).holders().contains(&node);
            if has_left && let Err(error) = folders.remove(name, index, topic.id()) {
                tracing::error!("{name}-{index} has moved to other brokers, and still has files here: {error}");
            }
        } else if let Err(before) = slot
            && (before.is_elsewhere || before.may_pass)
        {
            let opened = self.open_replica(topic, index, placement.in_sync.contains(&node), placement.in_sync.len());
            opened.as_ref().err().filter(|&offline| *offline != before).inspect(|offline| tracing::error!("{offline}"));
            topic.set_partition(index as usize, opened);
            self.cluster().inspect(|cluster| cluster.review.notify_one());
        }
    }

    /// A replica that is in sync is never made again empty. It is offline, and so steps out if others have the records.
    fn open_replica(&self, topic: &Topic, index: u32, is_in_sync: bool, in_sync: usize) -> Result<Partition, Offline> {
        let (name, id, folders) = (topic.name(), topic.id(), &self.registry.folders);
        let offline = |error: Error| Offline::new(name, index, &error);
        if !folders.has(name, index, id).map_err(offline)? {
            if is_in_sync {
                let remedy = match in_sync {
                    1 => {
                        "no other is in sync; mount its disk, or copy the folder from another broker and lose what that lacks; then restart"
                    }
                    _ => "it will be copied again",
                };
                return Err(Offline::for_now(name, index, format!("this broker's replica is missing, and {remedy}")));
            }
            folders.create(name, index, id, 0).map_err(offline)?;
        }
        self.registry.open_partition(name, index, id, topic.settings().log).map_err(offline)
    }
}
