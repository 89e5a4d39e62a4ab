//! Each partition's queue of passes, and its schedule.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};
use weir_base::TopicId;
use weir_partition::Partition;
use weir_topics::Topic;

use crate::schedule::Schedule;

pub struct Queue {
    /// Tells this replica from one that is opened in its place.
    replica: Weak<Partition>,
    /// Held by the pass at the front. Only that one waits for a thread, so a busy partition holds up no other.
    pub front: tokio::sync::Mutex<()>,
    schedule: Mutex<Schedule>,
}

impl Queue {
    /// The schedule, brought up to date with the partition's leader and the topic's rules.
    pub fn schedule(&self, topic: &Topic, partition: &Partition) -> MutexGuard<'_, Schedule> {
        let mut schedule = self.schedule.lock();
        schedule.observe(partition.leader_epoch(), topic.rules().version);
        schedule
    }
}

#[derive(Default)]
pub struct Queues(Mutex<BTreeMap<TopicId, BTreeMap<u32, Arc<Queue>>>>);

impl Queues {
    pub fn of(&self, topic: &Topic, partition: &Arc<Partition>) -> Arc<Queue> {
        let new = || {
            let schedule = Mutex::new(Schedule::new(partition.backlog_at_open()));
            Arc::new(Queue { replica: Arc::downgrade(partition), front: tokio::sync::Mutex::default(), schedule })
        };
        let mut queues = self.0.lock();
        let known = queues.get(topic.id()).and_then(|all| all.get(&partition.index()));
        if let Some(queue) = known.filter(|queue| queue.replica.as_ptr() == Arc::as_ptr(partition)) {
            return queue.clone();
        }
        let queue = new();
        // A replica that has been closed must not take the place of its successor, nor outlast its topic.
        if partition.is_open() {
            queues.entry(topic.id().clone()).or_default().insert(partition.index(), queue.clone());
        }
        queue
    }

    pub fn forget(&self, topic: &TopicId) {
        self.0.lock().remove(topic);
    }
}
