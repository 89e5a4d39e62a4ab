//! Decides which partitions the background cleaner looks at, and for what.

use std::sync::Arc;

use tokio::task::JoinSet;

use super::pass::{Occasion, Pass};
use crate::topic::Rules;
use crate::{Broker, CleanerState, Partition, Topic};

/// What a turn of the scheduler is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    /// Its interval has passed.
    Everything,
    /// Orders or rules have changed, and erasures do not wait.
    Erasures,
}

impl Broker {
    /// Starts background work on each partition that wants some and has none.
    pub(crate) fn start_passes(self: &Arc<Self>, due: Due, passes: &mut JoinSet<()>) {
        self.due_work(due).into_iter().for_each(|work| drop(passes.spawn(work)));
    }

    /// That work, which counts as queued from now on.
    pub(crate) fn due_work(self: &Arc<Self>, due: Due) -> Vec<impl Future<Output = ()> + use<>> {
        let (is_routine, mut work) = (due == Due::Everything && self.settings().cleaner_enabled, Vec::new());
        for topic in self.all_topics() {
            let rules = topic.rules();
            for (nth, partition) in topic.served_partitions().into_iter().enumerate() {
                // One partition's pass tries to load a broken policy again, on behalf of all.
                let occasion = occasion_for(&partition, &rules, is_routine && (nth == 0 || rules.identity().is_ok()));
                let mut activity = partition.activity.lock();
                if let Some(occasion) =
                    occasion.filter(|_| !activity.is_queued && activity.retry_at <= self.clock.now())
                {
                    activity.is_queued = true;
                    work.push(self.clone().work_on(topic.clone(), partition.clone(), occasion));
                }
            }
        }
        work
    }

    /// Runs one pass, and then any that erasures have come to need meanwhile.
    async fn work_on(self: Arc<Self>, topic: Arc<Topic>, partition: Arc<Partition>, first: Occasion) {
        let mut next = Some(first);
        while let Some(occasion) = next {
            let result = self.run_pass(Pass::new(&topic, &partition, topic.rules(), occasion)).await;
            // A pass that was revoked is tried again under the new rules, unless there are none.
            let may_go_on =
                result.is_ok() || matches!(result, Err(weir_cleaner::Error::Revoked)) && partition.is_open();
            next = occasion_for(&partition, &topic.rules(), false).filter(|_| may_go_on);
        }
        partition.activity.lock().is_queued = false;
        // An order may have come between that last look and now.
        if partition.is_open()
            && occasion_for(&partition, &topic.rules(), false).is_some()
            && partition.activity.lock().blocked.is_none()
        {
            self.orders_changed.notify_one();
        }
    }
}

fn occasion_for(partition: &Partition, rules: &Rules, is_routine: bool) -> Option<Occasion> {
    if !partition.serves() {
        return None;
    }
    let (obstacle, activity) = (rules.obstacle().map(|status| status.state), partition.activity.lock());
    let erasures_wait = rules.orders.has_erasures() && !activity.has_seen_to_erasures;
    match obstacle {
        None if erasures_wait => Some(Occasion::Erasure),
        None => is_routine.then_some(Occasion::Background),
        Some(CleanerState::Blocked) => is_routine.then_some(Occasion::Background),
        Some(state) => {
            let wants_preview = is_routine && state == CleanerState::Waiting && activity.preview.is_none();
            (erasures_wait || wants_preview).then_some(Occasion::Preview)
        }
    }
}
