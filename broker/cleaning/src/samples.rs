//! What a policy that is still being written says of a few records. It reads nothing else, and so answers at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use weir_base::{Result, blocking};
use weir_cleaner::{Facts, Judge, PartitionName, Policy};
use weir_log::{Offset, Record, Size};
use weir_partition::Partition;
use weir_settings::PolicySpec;
use weir_topics::{Library, Position, ReadLimits, Topic};

use crate::CleaningError;
use crate::explanation::shown;

const LIMITS: ReadLimits = ReadLimits { records: 10, size: Size::mib(1) };

/// What a policy says of one record.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "RecordFacts")]
pub struct Sample {
    /// The record's.
    pub offset: Offset,
    /// Null if the policy fails on it.
    #[schemars(with = "Option<BTreeMap<String, Value>>")]
    pub facts: Option<Value>,
    /// Why it does.
    pub error: Option<String>,
}

/// Tries policies on records.
pub struct Sampler {
    pub(crate) library: Library,
}

impl Sampler {
    /// Judges up to ten of a partition's records, from `offset` on. It stops at one that crashes the policy.
    pub async fn judge(
        &self,
        topic: Arc<Topic>,
        partition: Arc<Partition>,
        spec: PolicySpec,
        offset: Offset,
    ) -> Result<Vec<Sample>> {
        let unusable = |cause: String| CleaningError::UnusablePolicy { cause };
        let slot = self.library.try_policy("(dry run)", spec).await.map_err(unusable)?;
        blocking(move || {
            let policy: Arc<dyn Policy> = slot.last_loaded().map_err(unusable)?;
            let name = PartitionName { topic: topic.name(), index: partition.index() };
            let mut judge = Some(policy.judge(name).map_err(unusable)?);
            let mut samples = Vec::new();
            topic
                .read(&partition, Position::At(offset), LIMITS, |record| samples.extend(sample(&mut judge, record)))?;
            Ok(samples)
        })
        .await
    }
}

fn sample(judge: &mut Option<Box<dyn Judge>>, record: &Record<'_>) -> Option<Sample> {
    let mut asked = judge.take()?;
    let verdict = match asked.describe(&[*record]) {
        Ok(mut verdicts) => {
            let verdict = verdicts.pop()?.and_then(Facts::validated).map(shown);
            *judge = Some(asked);
            verdict
        }
        Err(failure) => Err(failure.to_string()),
    };
    Some(Sample { offset: record.offset, error: verdict.as_ref().err().cloned(), facts: verdict.ok() })
}
