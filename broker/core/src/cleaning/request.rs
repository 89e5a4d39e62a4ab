//! `weir clean`: a pass over every partition of a topic, now.

use std::sync::Arc;

use weir_cleaner::{Removal, Report};

use super::pass::{Occasion, Pass};
use crate::metadata::blob_hash;
use crate::settings::PolicySpec;
use crate::topic::Rules;
use crate::{Broker, Error, Partition, Result, Topic, blocking, joined, name};

/// The most samples and warnings that a report carries.
const MOST_SHOWN: usize = 100;

/// Which policy a dry run tries.
#[derive(Clone, Debug)]
pub enum PolicyChoice {
    /// The topic's own.
    Current,
    /// Another that the broker has.
    Named(String),
    /// One that exists only for this run.
    Given(PolicySpec),
}

/// What a pass over a whole topic removed, or would.
#[derive(Clone, Debug, Default)]
pub struct CleanReport {
    /// The sums over its partitions.
    pub totals: Report,
    /// Some removals, each with its partition.
    pub samples: Vec<(u32, Removal)>,
    /// Why some records could not be cleaned, by partition.
    pub warnings: Vec<(u32, String)>,
    /// Stands for the policy, settings and holds that it went by. A past run has none.
    pub basis: String,
}

impl CleanReport {
    pub(super) fn add(&mut self, partition: u32, report: Report) {
        self.totals.add_figures(&report);
        self.samples.extend(report.samples.into_iter().map(|removal| (partition, removal)));
        self.warnings.extend(report.warnings.into_iter().map(|warning| (partition, warning)));
        self.samples.truncate(MOST_SHOWN);
        self.warnings.truncate(MOST_SHOWN);
    }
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
        let identity = policy.map(|policy| policy.identity());
        if basis.is_some_and(|basis| basis != basis_of(&topic, &rules)) {
            return Err(Error::Interrupted(format!(
                "the policy, settings or holds of topic {} have changed since that dry run; nothing was removed, so look again",
                topic.name()
            )));
        }
        if identity != rules.approved {
            // No dry run can have shown what the policy would do to a partition that is offline.
            topic.all_partitions()?;
            if !rules.orders.is_empty() && !self.has_subjects(&topic, rules.clone()).await {
                return Err(Error::Held(format!(
                    "topic {} has a hold or a pending erasure, and its policy gives no record a subject; mend the policy",
                    topic.name()
                )));
            }
            let approve = move |record: &mut crate::metadata::TopicRecord| {
                record.approve(identity);
                Ok(())
            };
            self.change_topic(topic.clone(), approve).await?;
        }
        let report = self.pass_over(&topic, rules, Occasion::Request(topic.next_run_id())).await;
        // Erasures may have more to do, among records that this pass had to leave for their age.
        self.orders_changed.notify_one();
        report
    }

    /// What [`Broker::clean`] would report. Changes nothing.
    pub async fn preview(self: &Arc<Self>, topic: &str, choice: PolicyChoice) -> Result<CleanReport> {
        let (topic, loaded, loader) = (self.topic(topic)?, self.registry.loaded(), self.registry.loader.clone());
        let mut rules = topic.rules();
        let slot = match choice {
            PolicyChoice::Current => return self.pass_over(&topic, rules, Occasion::Inquiry).await,
            PolicyChoice::Given(spec) => blocking(move || loader.slot("(dry run)", &spec, &loaded.uploads)).await,
            PolicyChoice::Named(name) => (loaded.policies.get(&name).cloned())
                .ok_or_else(|| name::unknown("policy", &name, loaded.policies.keys().map(String::as_str))),
        };
        let slot = slot.map_err(Error::InvalidPolicy)?;
        slot.identity().and_then(|_| slot.spec().check_suits(&rules.settings)).map_err(Error::InvalidPolicy)?;
        rules.policy = Some(slot);
        self.pass_over(&topic, rules, Occasion::Inquiry).await
    }

    /// A blocked or offline partition fails the request, but does not stop the others.
    async fn pass_over(self: &Arc<Self>, topic: &Arc<Topic>, rules: Rules, occasion: Occasion) -> Result<CleanReport> {
        let start = |partition: &Arc<Partition>| {
            let (broker, pass) = (self.clone(), Pass::new(topic, partition, rules.clone(), occasion));
            tokio::spawn(async move { broker.run_pass(pass).await })
        };
        let passes: Vec<_> = topic.open_partitions().iter().map(|it| (it.index(), start(it))).collect();

        let (mut all, mut first_failure) = (CleanReport::default(), topic.all_partitions().err().map(Error::from));
        for (index, pass) in passes {
            match joined(pass).await {
                Ok(report) => all.add(index, report.unwrap_or_default()),
                Err(error) => first_failure = first_failure.or(Some(failure(topic, index, error))),
            }
        }
        first_failure.map_or_else(|| Ok(CleanReport { basis: basis_of(topic, &rules), ..all }), Err)
    }
}

/// It lasts only from a dry run to the pass after it, so its form may change.
fn basis_of(topic: &Topic, rules: &Rules) -> String {
    let (settings, holds) = (rules.settings.effective.to_text(), rules.orders.for_partition(0).0.holds);
    blob_hash(format!("{:?}", (topic.id(), rules.identity(), settings, holds)).as_bytes())
}

pub(super) fn failure(topic: &Topic, partition: u32, error: weir_cleaner::Error) -> Error {
    match error {
        weir_cleaner::Error::Revoked => Error::Interrupted(error.to_string()),
        _ => Error::Blocked(format!("{}-{partition} is blocked: {error}", topic.name())),
    }
}
