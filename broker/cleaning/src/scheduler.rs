//! The background cleaner. It prompts each partition's schedule, and starts the passes that those call for.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use weir_base::TopicId;
use weir_log::Clock;
use weir_partition::{Leader, Partition};
use weir_topics::{Rules, Topic, Topics};

use crate::passes::{Pass, Passes};
use crate::schedule::{Conditions, PassKind, Prompt};

/// How often a topic with a pending erasure is looked at, since it may have a new leader or its replicas back.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct Scheduler {
    pub topics: Arc<Topics>,
    pub passes: Arc<Passes>,
}

impl Scheduler {
    pub async fn run(&self) -> ! {
        let changes = self.topics.subscribe();
        let mut workers = JoinSet::new();
        let mut erasing: BTreeSet<TopicId> = BTreeSet::new();
        let mut settings = self.topics.settings();
        let mut next_interval = Instant::now();
        let mut next_poll = Instant::now();
        loop {
            let (prompt, topics) = tokio::select! {
                biased;
                Some(_) = workers.join_next() => continue,
                () = changes.ready() => (Prompt::Change, self.take_in(changes.take(), &mut erasing)),
                () = sleep_until(next_poll), if !erasing.is_empty() => {
                    next_poll = Instant::now() + POLL_INTERVAL;
                    (Prompt::Poll, erasing.iter().filter_map(|id| self.topics.any_with_id(id)).collect())
                }
                () = sleep_until(next_interval) => {
                    next_interval = Instant::now() + settings.cleaner_interval;
                    (Prompt::Interval, self.topics.all())
                }
            };
            let latest = self.topics.settings();
            if !Arc::ptr_eq(&latest, &settings) {
                settings = latest;
                self.passes.throttle.set(settings.cleaner_rate);
                next_interval = Instant::now();
            }
            for pass in self.first_passes(prompt, &topics) {
                workers.spawn(work(self.passes.clone(), pass));
            }
        }
    }

    /// Does what an interval calls for, one pass at a time.
    pub async fn tick(&self) {
        for pass in self.first_passes(Prompt::Interval, &self.topics.all()) {
            work(self.passes.clone(), pass).await;
        }
    }

    /// Notes which of the `changed` topics have pending erasures, and returns those.
    fn take_in(&self, changed: BTreeSet<TopicId>, erasing: &mut BTreeSet<TopicId>) -> Vec<Arc<Topic>> {
        let mut topics = Vec::new();
        for id in changed {
            erasing.remove(&id);
            match self.topics.any_with_id(&id) {
                None => self.passes.forget(&id),
                Some(topic) if topic.rules().orders.erasure_count() == 0 => {}
                Some(topic) => {
                    erasing.insert(id);
                    topics.push(topic);
                }
            }
        }
        topics
    }

    /// The pass that each partition's new worker begins with. Each must be given to [`work`].
    fn first_passes(&self, prompt: Prompt, topics: &[Arc<Topic>]) -> Vec<Pass> {
        let is_enabled = self.topics.settings().cleaner_enabled;
        let now = self.topics.parts().replicas.clock.now();
        let mut passes = Vec::new();
        for topic in topics {
            let served = Vec::from_iter(topic.open_partitions().into_iter().filter(|partition| is_served(partition)));
            let rules = topic.rules();
            let conditions = conditions_under(&rules);
            for (nth, partition) in served.iter().enumerate() {
                // One partition's pass tries to load a broken policy again, on behalf of all.
                let skips_routine = !is_enabled || nth > 0 && rules.identity().is_err();
                let prompt = if prompt == Prompt::Interval && skips_routine { Prompt::Change } else { prompt };
                let have_replicas_caught_up = conditions.has_erasures
                    && Leader::of(partition).replicas_behind().is_some_and(|(_, behind)| behind.is_empty())
                    && topic.placement(partition.index()).departed.is_empty();
                let mut pass = self.passes.pass(topic, partition, rules.clone(), PassKind::Routine);
                if have_replicas_caught_up {
                    pass.schedule().retry_erasures(Instant::now());
                }
                let Some(kind) = pass.schedule().start_worker(prompt, &conditions, now) else { continue };
                pass.kind = kind;
                passes.push(pass);
            }
        }
        passes
    }
}

/// Runs one pass, and then any that erasures have come to need meanwhile.
async fn work(passes: Arc<Passes>, mut pass: Pass) {
    loop {
        pass.rules = pass.topic.rules();
        let result = passes.run(&pass).await;
        // A pass that was revoked is tried again under the new rules.
        let may_go_on = is_served(&pass.partition) && result.err().is_none_or(|error| error.is_revoked());
        let conditions = conditions_under(&pass.topic.rules());
        let Some(kind) = pass.schedule().next_for_worker(may_go_on, &conditions) else { return };
        pass.kind = kind;
        pass.trace = Arc::default();
    }
}

fn is_served(partition: &Partition) -> bool {
    partition.is_open() && partition.serves()
}

fn conditions_under(rules: &Rules) -> Conditions {
    Conditions { obstacle: rules.obstacle(), has_erasures: rules.orders.erasure_count() > 0 }
}
