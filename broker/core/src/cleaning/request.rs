//! `weir clean`: a pass over every partition of a topic, now.

use std::sync::Arc;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use weir_cleaner::Report;

use super::CleanReport;
use super::pass::{Occasion, Pass};
use crate::cluster::Question;
use crate::metadata::blob_hash;
use crate::settings::PolicySpec;
use crate::topic::Rules;
use crate::{Broker, Error, Offline, Partition, Result, Topic, blocking, joined, name};

/// How many of a topic's keys a requested pass compares between its partitions.
const KEYS_COMPARED: usize = 1 << 20;

/// Which policy a dry run tries.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PolicyChoice {
    /// The topic's own.
    Current,
    /// Another that the broker has.
    Named(String),
    /// One that exists only for this run.
    Given(PolicySpec),
}

/// A pass that each partition's leader is asked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Errand {
    policy: PolicyChoice,
    /// The rules that it must go by.
    basis: String,
    /// Its id, unless it is a dry run.
    run: Option<u64>,
}

impl Broker {
    /// Approves the topic's policy, rolls its active segments, and removes all that may go.
    pub async fn clean(self: &Arc<Self>, topic: &str) -> Result<CleanReport> {
        self.clean_on(topic, None).await
    }

    /// The same, but only if the rules are still those of the dry run that gave `basis`.
    pub async fn clean_on(self: &Arc<Self>, topic: &str, basis: Option<&str>) -> Result<CleanReport> {
        let topic = self.topic(topic)?;
        let rules = topic.rules();
        let slot = rules.policy.clone();
        let policy = blocking(move || slot.map(|slot| slot.load()).transpose()).await.map_err(Error::Blocked)?;
        let meaning = policy.map(|policy| policy.meaning());
        if basis.is_some_and(|basis| basis != basis_of(&topic, &rules)) {
            return Err(Error::Interrupted(format!(
                "the policy, settings or holds of topic {} have changed since that dry run; nothing was removed, so look again",
                topic.name()
            )));
        }
        if meaning != rules.approved {
            // No dry run can have shown what the policy would do to a partition that is offline.
            self.figures(std::slice::from_ref(&topic)).await.into_iter().flatten().try_for_each(|it| it.map(drop))?;
            if !rules.orders.is_empty() && !self.has_subjects(&topic, rules.clone()).await {
                return Err(Error::Held(format!(
                    "topic {} has a hold or a pending erasure, and its policy gives no record a subject; mend the policy",
                    topic.name()
                )));
            }
            let approve = move |record: &mut crate::metadata::TopicRecord| {
                record.approve(meaning);
                Ok(())
            };
            self.change_topic(topic.clone(), approve).await?;
        }
        let report = self.pass_over(&topic, rules, PolicyChoice::Current, Some(topic.next_run_id())).await;
        // Erasures may have more to do, among records that this pass had to leave for their age.
        self.orders_changed.notify_one();
        report
    }

    /// What [`Broker::clean`] would report. Changes nothing.
    pub async fn preview(self: &Arc<Self>, topic: &str, choice: PolicyChoice) -> Result<CleanReport> {
        let topic = self.topic(topic)?;
        self.pass_over(&topic, self.rules_with(&topic, choice.clone()).await?, choice, None).await
    }

    pub(super) async fn rules_with(&self, topic: &Topic, choice: PolicyChoice) -> Result<Rules> {
        let (rules, loaded, loader) = (topic.rules(), self.registry.loaded(), self.registry.loader.clone());
        let slot = match choice {
            PolicyChoice::Current => return Ok(rules),
            PolicyChoice::Given(spec) => blocking(move || loader.slot("(dry run)", &spec, &loaded.uploads)).await,
            PolicyChoice::Named(name) => (loaded.policies.get(&name).cloned())
                .ok_or_else(|| name::unknown("policy", &name, loaded.policies.keys().map(String::as_str))),
        };
        let slot = slot.map_err(Error::InvalidPolicy)?;
        slot.identity().and_then(|_| slot.spec().check_suits(&rules.settings)).map_err(Error::InvalidPolicy)?;
        Ok(Rules { policy: Some(slot), ..rules })
    }

    /// A blocked or offline partition fails the request, but does not stop the others.
    async fn pass_over(
        self: &Arc<Self>,
        topic: &Arc<Topic>,
        rules: Rules,
        policy: PolicyChoice,
        run: Option<u64>,
    ) -> Result<CleanReport> {
        let mut all = CleanReport { basis: basis_of(topic, &rules), ..CleanReport::default() };
        let derives_keys =
            rules.policy.as_ref().is_some_and(|slot| slot.spec().is_custom() || slot.spec().states("key"));
        if rules.policy.is_some() {
            all.topic_warnings = self.missing_fields(topic, policy.clone()).await?;
        }
        let reports = match self.cluster() {
            Some(cluster) => {
                let question = Question::Clean(Errand { policy, basis: all.basis.clone(), run });
                let (topics, view) = ([topic.clone()], cluster.refresh().await?);
                self.ask_leaders(cluster, &topics, question, Some(&view)).await.into_iter().flatten().collect()
            }
            None => {
                let pass =
                    async |slot: Result<Arc<Partition>, Offline>| self.pass_on(topic, &slot?, rules.clone(), run).await;
                join_all(topic.slots().into_iter().map(pass)).await
            }
        };
        let mut placements = Vec::new();
        for (index, answer) in (0..).zip(reports) {
            let (mut report, warnings) = answer?;
            placements.extend(report.placement.take());
            all.add(index, report, warnings);
        }
        all.compare_keys(&placements);
        all.compare_subjects(&placements);
        if derives_keys {
            all.warn_of_a_constant_key();
        }
        Ok(all)
    }

    /// Does another broker's errand.
    pub(crate) async fn run_errand(
        self: &Arc<Self>,
        topic: &Arc<Topic>,
        partition: &Arc<Partition>,
        errand: Errand,
    ) -> Result<(Report, Vec<String>)> {
        let rules = self.rules_with(topic, errand.policy).await?;
        if basis_of(topic, &rules) != errand.basis {
            return Err(Error::Interrupted(format!(
                "the policy, settings or holds of topic {} changed meanwhile",
                topic.name()
            )));
        }
        let report = self.pass_on(topic, partition, rules, errand.run).await;
        self.orders_changed.notify_one();
        report
    }

    /// In a task of its own, so that a client who hangs up cannot keep the pass from being recorded.
    /// The report's warnings come apart, since it is serialized without them.
    async fn pass_on(
        self: &Arc<Self>,
        topic: &Arc<Topic>,
        partition: &Arc<Partition>,
        rules: Rules,
        run: Option<u64>,
    ) -> Result<(Report, Vec<String>)> {
        let partitions = topic.partition_count();
        let keys_to_sample = if partitions > 1 { KEYS_COMPARED / partitions } else { 0 };
        let pass = Pass::new(topic, partition, rules, run.map_or(Occasion::Inquiry, Occasion::Request));
        let pass = pass.sampling_keys(keys_to_sample);
        let broker = self.clone();
        let report = joined(tokio::spawn(async move { broker.run_pass(pass).await })).await;
        let report = report.map_err(|error| failure(topic, partition.index(), error))?.unwrap_or_default();
        let warnings = report.warnings.iter().map(ToString::to_string).collect();
        Ok((report, warnings))
    }
}

/// It lasts only from a dry run to the pass after it, so its form may change.
fn basis_of(topic: &Topic, rules: &Rules) -> String {
    let (settings, holds) = (rules.settings.effective.to_text(), rules.orders.for_partition(0).0.holds);
    blob_hash(format!("{:?}", (topic.id(), rules.meaning(), settings, holds)).as_bytes())
}

pub(super) fn failure(topic: &Topic, partition: u32, error: weir_cleaner::Error) -> Error {
    match error {
        weir_cleaner::Error::Revoked | weir_cleaner::Error::Replicas(_) => Error::Interrupted(error.to_string()),
        _ => Error::Blocked(format!("{}-{partition} is blocked: {error}", topic.name())),
    }
}
