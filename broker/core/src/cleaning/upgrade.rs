//! Renews the approvals that an earlier release stored, where this one reads the topic's records in the same way.
//!
//! Elsewhere the approval is withdrawn, and the topic waits for a new one. Until that is known, nothing is removed.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use weir_cleaner::{Cleaner, Error, Fingerprint, Job};

use super::pass::{Occasion, Pass};
use super::request::failure;
use crate::cluster::Question;
use crate::metadata::TopicRecord;
use crate::topic::Rules;
use crate::{Broker, Partition, Result, Topic};

/// A start waits this long for the check, so that small topics are in their final state from the first request.
const WAIT_AT_START: Duration = Duration::from_secs(2);

impl Rules {
    /// Whether this very policy was approved, but under a release that gave it another meaning.
    pub(super) fn has_outdated_approval(&self) -> bool {
        self.identity() == Ok(self.approved) && self.meaning() != Ok(self.approved)
    }

    /// Whether such an approval was found not to hold.
    pub(super) fn has_withdrawn_approval(&self) -> bool {
        self.approved.is_some() && self.meaning() == Ok(self.approved.map(withdrawn))
    }
}

/// What is stored in place of an approval of `meaning`. It approves no policy, and is its own inverse.
fn withdrawn(meaning: Fingerprint) -> Fingerprint {
    Fingerprint(meaning.0.map(|byte| !byte))
}

impl Broker {
    pub(crate) async fn renew_approvals_at_start(self: &Arc<Self>) {
        if self.topics().iter().any(|topic| topic.rules().has_outdated_approval()) {
            let broker = self.clone();
            let renewing = tokio::spawn(async move { broker.renew_approvals().await });
            let _ = tokio::time::timeout(WAIT_AT_START, renewing).await;
        }
    }

    /// Looks at each topic with an outdated approval. In a cluster, the leader of its first partition does.
    pub(crate) async fn renew_approvals(self: &Arc<Self>) {
        let _renewing = self.renewing.lock().await;
        for topic in self.topics() {
            if topic.rules().has_outdated_approval()
                && topic.partition(0).is_ok()
                && let Err(error) = self.renew_approval(&topic).await
            {
                tracing::debug!("cannot yet check the approval of topic {}: {error}", topic.name());
            }
        }
    }

    async fn renew_approval(self: &Arc<Self>, topic: &Arc<Topic>) -> Result<()> {
        let rules = topic.rules();
        let meaning = rules.meaning().map_err(crate::Error::Blocked)?;
        // No partition is read while another is away, since it would be read again on each try.
        self.figures(std::slice::from_ref(topic)).await.into_iter().flatten().try_for_each(|it| it.map(drop))?;
        let mut holds = true;
        for answer in self.ask_partitions::<bool>(topic, Question::IsReadDifferently).await? {
            match answer {
                Ok(false) => {}
                Ok(true) | Err(crate::Error::Blocked(_)) => holds = false,
                Err(error) => return Err(error),
            }
        }
        if !topic.rules().has_same_policy(&rules) {
            return Err(crate::Error::Interrupted("its policy changed meanwhile".into()));
        }
        let outdated = rules.approved;
        let settle = move |record: &mut TopicRecord| {
            if record.approved() == outdated {
                record.approve(if holds { meaning } else { meaning.map(withdrawn) });
            }
            Ok(())
        };
        self.change_topic(topic.clone(), settle).await?;
        if let Some(waiting) = topic.waiting() {
            tracing::warn!("{waiting}");
        }
        Ok(())
    }

    /// Whether the topic's policy may give one of the partition's records other facts than it did under that release.
    pub(crate) async fn is_read_differently(
        self: &Arc<Self>,
        topic: &Arc<Topic>,
        partition: &Arc<Partition>,
    ) -> Result<bool> {
        let rules = topic.rules();
        let Some(slot) = rules.policy.clone() else { return Ok(false) };
        let search = move |_: &mut Cleaner, job: &Job<'_>| {
            let mut check =
                slot.load().and_then(|policy| policy.upgrade_check(job.partition)).map_err(Error::Policy)?;
            let scanned = job.scan(|records| match check.finds_a_difference(records) {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            });
            Ok(scanned?.is_break())
        };
        let pass = Pass::new(topic, partition, rules, Occasion::Inquiry);
        let found = self.with_job(&pass, search, |_, _, _, _| ()).await;
        found.map_err(|error| failure(topic, partition.index(), error))
    }
}
