//! Renews the approvals that an earlier release stored, where this one reads the topic's records in the same way.
//!
//! Elsewhere the approval is withdrawn, and the topic waits for a new one. Until that is known, nothing is removed.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use weir_base::{ErrorKind, Result, detached};
use weir_catalog::TopicRecord;
use weir_cleaner::{Cleaner, Job};
use weir_log::Record;
use weir_partition::Partition;
use weir_topics::{LeaderHandler, LeaderRequest, Leaders, Pace, Rules, Topic, Topics};

use crate::passes::Passes;
use crate::subjects::check_still_has_policy;
use crate::{CleaningError, Monitor};

/// A start waits this long for the check, so that small topics are in their final state from the first request.
const WAIT_AT_START: Duration = Duration::from_secs(2);

/// How soon an approval is looked at again that could not be checked, or that is another broker's to check.
const RETRY: Duration = Duration::from_secs(1);

pub struct Approvals {
    pub topics: Arc<Topics>,
    pub leaders: Arc<Leaders>,
    pub passes: Arc<Passes>,
    pub monitor: Arc<Monitor>,
    /// Held while approvals are checked, so that no log is read twice for that.
    pub checking: tokio::sync::Mutex<()>,
}

impl Approvals {
    pub async fn renew_at_start(self: &Arc<Self>) {
        let outdated = Vec::from_iter(self.topics.list().into_iter().filter(|it| it.rules().has_outdated_approval()));
        if !outdated.is_empty() {
            let approvals = self.clone();
            let _ = timeout(WAIT_AT_START, detached(async move { approvals.renew_all(&outdated).await })).await;
        }
    }

    pub async fn run(self: &Arc<Self>) -> ! {
        let changes = self.topics.subscribe();
        let mut unsure = BTreeSet::new();
        loop {
            unsure.extend(changes.take());
            let topics = unsure.iter().filter_map(|id| self.topics.with_id(id));
            // Whether the approval of a policy is outdated is known only once that has loaded.
            let may_be_outdated = |rules: Rules| rules.identity().is_err() || rules.has_outdated_approval();
            let topics = Vec::from_iter(topics.filter(|topic| may_be_outdated(topic.rules())));
            unsure = topics.iter().map(|topic| topic.id().clone()).collect();
            self.renew_all(&topics).await;
            if unsure.is_empty() { changes.ready().await } else { sleep(RETRY).await }
        }
    }

    /// The leader of a topic's first partition sees to its approval.
    async fn renew_all(self: &Arc<Self>, topics: &[Arc<Topic>]) {
        let _checking = self.checking.lock().await;
        for topic in topics {
            if topic.rules().has_outdated_approval()
                && topic.partition(0).is_ok()
                && let Err(error) = self.renew(topic).await
            {
                tracing::debug!("cannot yet check the approval of topic {}: {error}", topic.name());
            }
        }
    }

    async fn renew(self: &Arc<Self>, topic: &Arc<Topic>) -> Result<()> {
        let rules = topic.rules();
        let meaning = rules.meaning().map_err(|cause| CleaningError::BrokenPolicy { cause })?;
        // No partition is read while another is away, since it would be read again on each try.
        self.monitor.check_all_answer(topic).await?;
        let mut still_holds = true;
        for answer in self.leaders.ask_current(self, topic, IsReadDifferently).await? {
            match answer {
                Ok(is_different) => still_holds &= !is_different,
                Err(error) if error.kind() == ErrorKind::Blocked => still_holds = false,
                Err(error) => return Err(error),
            }
        }
        check_still_has_policy(topic, &rules)?;
        let outdated = rules.approved;
        let settle = move |record: &mut TopicRecord| {
            if record.approved() == outdated {
                record.approve(if still_holds { meaning } else { meaning.map(Rules::withdrawn) });
            }
            Ok(())
        };
        self.topics.change_topic(topic, settle).await?;
        if let Some(waiting) = topic.waiting() {
            tracing::warn!("{waiting}");
        }
        Ok(())
    }
}

/// May the topic's policy give one of your records other facts than it did under the release that approved it?
#[derive(Clone, Serialize, Deserialize)]
pub struct IsReadDifferently;

impl LeaderRequest for IsReadDifferently {
    const NAME: &'static str = "is_read_differently";
    const PACE: Pace = Pace::ReadsLog;
    type Response = bool;
}

impl LeaderHandler<IsReadDifferently> for Approvals {
    async fn answer(
        self: Arc<Self>,
        topic: Arc<Topic>,
        partition: Arc<Partition>,
        _: Arc<IsReadDifferently>,
    ) -> Result<bool> {
        let rules = topic.rules();
        let Some(slot) = rules.policy.clone() else { return Ok(false) };
        let search = move |_: &mut Cleaner, job: &Job<'_>| {
            let policy = slot.load().map_err(weir_cleaner::Error::Policy)?;
            let scanned = job.scan(|| {
                let mut check = policy.upgrade_check(job.partition).map_err(weir_cleaner::Error::Policy)?;
                Ok(move |records: &[Record<'_>]| match check.finds_a_difference(records) {
                    true => ControlFlow::Break(()),
                    false => ControlFlow::Continue(()),
                })
            });
            Ok(scanned?.is_break())
        };
        self.passes.inquire(&topic, &partition, rules, search).await
    }
}
