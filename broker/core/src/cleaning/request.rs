//! `weir clean`: a pass over every partition of a topic, now.

use std::sync::Arc;

use weir_cleaner::{Removal, Report};

use super::schedule::{Occasion, Pass};
use crate::metadata::Catalog;
use crate::settings::PolicySpec;
use crate::topic::Rules;
use crate::{Broker, Error, Result, Topic, blocking, joined, name};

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
}

impl Broker {
    /// Approves the topic's policy, rolls its active segments, and removes all that may go.
    pub async fn clean(self: &Arc<Self>, topic: &str) -> Result<CleanReport> {
        let topic = self.topic(topic)?;
        let rules = topic.rules();
        let slot = rules.policy.clone();
        let policy = blocking(move || slot.map(|slot| slot.load()).transpose()).await.map_err(Error::Blocked)?;
        let identity = policy.map(|policy| policy.identity());
        if identity != rules.approved {
            self.approve(&topic, identity).await?;
        }
        self.pass_over(topic, rules, Occasion::Request).await
    }

    /// What [`Broker::clean`] would report. Changes nothing.
    pub async fn preview(self: &Arc<Self>, topic: &str, choice: PolicyChoice) -> Result<CleanReport> {
        let topic = self.topic(topic)?;
        let mut rules = topic.rules();
        let (name, spec) = match choice {
            PolicyChoice::Current => return self.pass_over(topic, rules, Occasion::DryRun).await,
            PolicyChoice::Given(spec) => ("(dry run)".into(), spec),
            PolicyChoice::Named(name) => {
                let policies = Catalog::read(&*self.store).await?.policies;
                let unknown =
                    || Error::InvalidPolicy(name::unknown("policy", &name, policies.keys().map(String::as_str)));
                let spec = policies.get(&name).cloned().ok_or_else(unknown)?;
                (name, spec)
            }
        };
        let broker = self.clone();
        let slot = blocking(move || broker.policies.unlisted(&name, &spec)).await;
        slot.identity().map_err(Error::InvalidPolicy)?;
        rules.policy = Some(slot);
        self.pass_over(topic, rules, Occasion::DryRun).await
    }

    /// A blocked partition fails the request, but does not stop the others.
    async fn pass_over(self: &Arc<Self>, topic: Arc<Topic>, rules: Rules, occasion: Occasion) -> Result<CleanReport> {
        let start = |partition: Arc<crate::Partition>| {
            let broker = self.clone();
            let pass = Pass { topic: topic.clone(), partition, rules: rules.clone(), occasion };
            tokio::spawn(async move { broker.run_pass(pass).await })
        };
        let passes: Vec<_> = topic.partitions().into_iter().map(start).collect();

        let (mut all, mut failure) = (CleanReport::default(), None);
        for (index, pass) in (0..).zip(passes) {
            match joined(pass).await.map(Option::unwrap_or_default) {
                Ok(report) => {
                    all.totals.add_figures(&report);
                    all.samples.extend(report.samples.into_iter().map(|removal| (index, removal)));
                    all.warnings.extend(report.warnings.into_iter().map(|warning| (index, warning)));
                }
                Err(error @ weir_cleaner::Error::Revoked) => {
                    failure = failure.or(Some(Error::Interrupted(error.to_string())))
                }
                Err(error) => {
                    failure = failure.or(Some(Error::Blocked(format!("{}-{index} is blocked: {error}", topic.name()))))
                }
            }
        }
        all.samples.truncate(MOST_SHOWN);
        all.warnings.truncate(MOST_SHOWN);
        failure.map_or(Ok(all), Err)
    }
}
