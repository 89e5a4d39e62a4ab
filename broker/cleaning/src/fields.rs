//! Finds the fields that a policy names and no record has. A misspelt hold holds nothing, and raises no error.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde::{Deserialize, Serialize};
use weir_base::Result;
use weir_cleaner::Job;
use weir_log::Record;
use weir_partition::Partition;
use weir_policy::{LoadedPolicy, NamedField};
use weir_topics::{LeaderHandler, LeaderRequest, Leaders, Library, Pace, Topic};

use crate::Proposal;
use crate::passes::Passes;

/// Which of the fields that this policy names does no record have?
#[derive(Clone, Serialize, Deserialize)]
pub struct FindMissingFields {
    proposal: Proposal,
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
    pub async fn missing(self: &Arc<Self>, topic: &Arc<Topic>, proposal: Proposal) -> Result<Vec<String>> {
        let answers = self.leaders.ask_current(self, topic, FindMissingFields { proposal }).await?;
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
        let rules = request.proposal.rules_for(&topic, &self.library).await?;
        let Some(policy) = rules.policy.as_ref().and_then(|slot| slot.last_loaded().ok()) else {
            return Ok(MissingFields::default());
        };
        let named = policy.named_fields();
        if named.is_empty() {
            return Ok(MissingFields::default());
        }
        self.passes.inquire(&topic, &partition, rules, move |_, job| search(job, &named, &*policy)).await
    }
}

/// Reads only until every field has been seen.
fn search(job: &Job<'_>, named: &[NamedField], policy: &dyn LoadedPolicy) -> weir_cleaner::Result<MissingFields> {
    let fields = Vec::from_iter(named.iter().map(|field| (field, AtomicBool::new(false))));
    let missing = || fields.iter().filter(|(_, is_seen)| !is_seen.load(Relaxed));
    let has_values = &AtomicBool::new(false);
    let _ = job.scan(|| {
        let mut decoder = policy.decoder();
        Ok(move |records: &[Record<'_>]| {
            let decoded = decoder.as_mut().map(|decoder| decoder.decode(records));
            let records = match &decoded {
                None => Some(records),
                Some(decoded) => decoded.as_ref().ok().map(|decoded| &decoded.records[..]),
            };
            if records.into_iter().flatten().any(|record| record.value.is_some()) {
                has_values.store(true, Relaxed);
            }
            for (field, is_seen) in missing() {
                // Records that cannot be read just now may have any field.
                if records.is_none_or(|records| records.iter().any(|record| field.is_in(record))) {
                    is_seen.store(true, Relaxed);
                }
            }
            if missing().next().is_none() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })
    })?;
    let fields = missing().map(|(field, _)| field.description.clone()).collect();
    Ok(MissingFields { fields, has_values: has_values.load(Relaxed) })
}
