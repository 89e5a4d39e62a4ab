//! Opens the replicas that the view gives this broker, and removes those that have moved away.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::time::sleep;

use super::disks::Age;
use super::{Cluster, NODE_FILE, Placement, TICK, View};
use crate::{Broker, Error, Offline, Partition, Result, Topic, blocking};

impl Broker {
    pub(super) async fn house_replicas(self: &Arc<Self>, cluster: &Arc<Cluster>) -> ! {
        let duty = |view: Arc<View>| async move {
            // Until this run is registered, a leader could still count the last one's disk as in sync.
            if !view.has(cluster.session) {
                return;
            }
            let (_changing, broker, shared) = (self.changing.lock().await, self.clone(), cluster.clone());
            blocking(move || {
                for topic in broker.all_topics() {
                    let placements = view.placements.get(topic.id()).into_iter().flat_map(|all| all.iter());
                    for ((index, placement), slot) in (0..).zip(placements).zip(topic.slots()) {
                        broker.house(&shared, &topic, index, placement, slot);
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
        cluster: &Cluster,
        topic: &Topic,
        index: u32,
        placement: &Placement,
        slot: Result<Arc<Partition>, Offline>,
    ) {
        let (node, name, folders) = (cluster.node(), topic.name(), &self.registry.folders);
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
            let opened = self.open_replica(cluster, topic, index, placement);
            opened.as_ref().err().filter(|&offline| *offline != before).inspect(|offline| tracing::error!("{offline}"));
            topic.set_partition(index as usize, opened);
            cluster.review.notify_one();
        }
    }

    /// A replica that is in sync is never made again empty, or taken from another disk. It is offline, and so
    /// steps out if others have the records.
    fn open_replica(
        &self,
        cluster: &Cluster,
        topic: &Topic,
        index: u32,
        placement: &Placement,
    ) -> Result<Partition, Offline> {
        let (node, name, id, folders) = (cluster.node(), topic.name(), topic.id(), &self.registry.folders);
        let offline = |error: Error| Offline::new(name, index, &error);
        let lacking = |fault: &str, remedy: &str| {
            let outlook = match placement.in_sync.len() {
                1 => format!("no other is in sync; mount its disk, or {remedy} and lose what that lacks; then restart"),
                _ => "it will catch up from the others".into(),
            };
            Offline::for_now(name, index, format!("this broker's replica is {fault}, and {outlook}"))
        };
        let is_in_sync = placement.in_sync.contains(&node);
        folders.finish_removing(name, index, id).map_err(offline)?;
        if !folders.has(name, index, id).map_err(offline)? {
            if is_in_sync {
                return Err(lacking("missing", "copy the folder from another broker"));
            }
            folders.create(name, index, id, 0).map_err(offline)?;
        }
        let folder = folders.find(name, index, id).map_err(offline)?;
        // What an operator has put on a newer disk may be of any age, so it counts only as the last copy.
        let age = cluster.disks.lock().age_of(&folder, placement.stint_of(node));
        if is_in_sync && (age == Age::Older || age == Age::Newer && placement.in_sync.len() > 1) {
            let remedy = format!("delete {} to go on with this one", folder.path().with_file_name(NODE_FILE).display());
            return Err(lacking("not on the disk where it came into sync", &remedy));
        }
        self.registry.open_partition(name, index, id, topic.settings().log).map_err(offline)
    }
}
