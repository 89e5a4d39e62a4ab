//! Finds the fields that a policy names and no record has. A misspelt hold holds nothing, and raises no error.

use std::ops::ControlFlow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_cleaner::{Error, Job};
use weir_policy::NamedField;

use super::PolicyChoice;
use super::pass::{Occasion, Pass};
use super::request::failure;
use crate::cluster::Question;
use crate::{Broker, Partition, Result, Topic};

/// What one partition's records lack.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct MissingFields {
    /// Each one's description.
    fields: Vec<String>,
    /// Whether any record has a value.
    has_values: bool,
}

impl Broker {
    /// A warning for each field or header that the policy names, and that no record of the topic has.
    pub async fn missing_fields(self: &Arc<Self>, topic: &Arc<Topic>, policy: PolicyChoice) -> Result<Vec<String>> {
        let answers = self.ask_partitions::<MissingFields>(topic, Question::MissingFields(policy)).await?;
        // A partition that cannot be read may have any field.
        let Ok(partitions) = answers.into_iter().collect::<Result<Vec<_>>>() else { return Ok(Vec::new()) };
        let Some(first) = partitions.iter().find(|partition| partition.has_values) else { return Ok(Vec::new()) };
        let is_missing_everywhere = |field: &&String| partitions.iter().all(|other| other.fields.contains(field));
        let missing = first.fields.iter().filter(is_missing_everywhere);
        Ok(missing.map(|field| format!("no record has {field}; check its spelling")).collect())
    }

    pub(crate) async fn missing_fields_in(
        self: &Arc<Self>,
        topic: &Arc<Topic>,
        partition: &Arc<Partition>,
        policy: PolicyChoice,
    ) -> Result<MissingFields> {
        let rules = self.rules_with(topic, policy).await?;
        let policy = rules.policy.as_ref().and_then(|slot| slot.last_loaded().ok());
        let named = policy.map(|policy| policy.named_fields()).unwrap_or_default();
        if named.is_empty() {
            return Ok(MissingFields::default());
        }
        let pass = Pass::new(topic, partition, rules, Occasion::Inquiry);
        let found = self.with_job(&pass, |_, job| search(job, named), |_, _, _, _| ()).await;
        found.map_err(|error| failure(topic, partition.index(), error))
    }
}

/// Reads only until every field has been seen.
fn search(job: &Job<'_>, mut missing: Vec<NamedField>) -> Result<MissingFields, Error> {
    let mut has_values = false;
    let _ = job.scan(|records| {
        has_values |= records.iter().any(|record| record.value.is_some());
        missing.retain(|field| !records.iter().any(|record| field.is_in(record)));
        if missing.is_empty() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    Ok(MissingFields { fields: missing.into_iter().map(|field| field.description).collect(), has_values })
}
