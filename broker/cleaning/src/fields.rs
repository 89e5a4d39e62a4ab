//! Finds the fields that a policy names and no record has. A misspelt hold holds nothing, and raises no error.

use std::ops::ControlFlow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_base::Result;
use weir_cleaner::Job;
use weir_partition::Partition;
use weir_policy::{NamedField, RecordDecoder};
use weir_topics::{LeaderHandler, LeaderRequest, Leaders, Library, Pace, Topic};

use crate::PolicyChoice;
use crate::passes::Passes;

/// Which of the fields that this policy names does no record have?
#[derive(Clone, Serialize, Deserialize)]
pub struct FindMissingFields {
    policy: PolicyChoice,
}

impl LeaderRequest for FindMissingFields {
    const NAME: &'static str = "find_missing_fields";
    const PACE: Pace = Pace::ReadsLog;
    type Response = MissingFields;
}

/// What one partition's records lack.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MissingFields {
    /// Each one's description.
    fields: Vec<String>,
    /// Whether any record has a value.
    has_values: bool,
}

/// Looks for the fields that a policy names.
pub struct FieldCheck {
    pub(crate) leaders: Arc<Leaders>,
    pub(crate) library: Library,
    pub(crate) passes: Arc<Passes>,
}

impl FieldCheck {
    /// A warning for each field or header that the policy names, and that no record of the topic has.
    pub async fn missing(self: &Arc<Self>, topic: &Arc<Topic>, policy: PolicyChoice) -> Result<Vec<String>> {
        let answers = self.leaders.ask_current(self, topic, FindMissingFields { policy }).await?;
        // A partition that cannot be read may have any field.
        let Ok(partitions) = answers.into_iter().collect::<Result<Vec<_>>>() else { return Ok(Vec::new()) };
        let Some(first) = partitions.iter().find(|partition| partition.has_values) else { return Ok(Vec::new()) };
        let is_missing_everywhere = |field: &&String| partitions.iter().all(|other| other.fields.contains(field));
        let missing = first.fields.iter().filter(is_missing_everywhere);
        Ok(missing.map(|field| format!("no record has {field}; check its spelling")).collect())
    }
}

impl LeaderHandler<FindMissingFields> for FieldCheck {
    async fn answer(
        self: Arc<Self>,
        topic: Arc<Topic>,
        partition: Arc<Partition>,
        request: Arc<FindMissingFields>,
    ) -> Result<MissingFields> {
        let rules = request.policy.rules_for(&topic, &self.library).await?;
        let policy = rules.policy.as_ref().and_then(|slot| slot.last_loaded().ok());
        let decoder = policy.as_ref().and_then(|policy| policy.decoder());
        let named = policy.map(|policy| policy.named_fields()).unwrap_or_default();
        if named.is_empty() {
            return Ok(MissingFields::default());
        }
        self.passes.inquire(&topic, &partition, rules, |_, job| search(job, named, decoder)).await
    }
}

/// Reads only until every field has been seen.
fn search(
    job: &Job<'_>,
    mut missing: Vec<NamedField>,
    mut decoder: Option<RecordDecoder>,
) -> weir_cleaner::Result<MissingFields> {
    let mut has_values = false;
    let _ = job.scan(|records| {
        let decoded = decoder.as_mut().map(|decoder| decoder.decode(records));
        let records = match &decoded {
            None => records,
            Some(Ok(decoded)) => &decoded.records,
            // Records that cannot be read just now may have any field.
            Some(Err(_)) => {
                missing.clear();
                &[]
            }
        };
        has_values |= records.iter().any(|record| record.value.is_some());
        missing.retain(|field| !records.iter().any(|record| field.is_in(record)));
        if missing.is_empty() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    Ok(MissingFields { fields: missing.into_iter().map(|field| field.description).collect(), has_values })
}
