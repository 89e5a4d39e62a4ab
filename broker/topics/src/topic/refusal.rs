//! `on_error = "refuse"`: a record that the policy cannot judge is not let in.

use std::sync::Arc;

use weir_base::Result;
use weir_cleaner::{Facts, Failure, Judge, OnError, PartitionName, Policy};
use weir_log::{Batch, BatchBuilder, Codec, NewRecord, Record, Size};

use crate::{PolicySlot, Rules, TopicError};

/// As many as a pass shows it at once.
const RECORDS_PER_CALL: usize = 512;

/// Shows one request's records to a policy that refuses what it cannot judge.
pub struct PolicyCheck {
    topic: String,
    policy: Arc<PolicySlot>,
    /// An instance that has served without failing.
    judge: Option<Box<dyn Judge>>,
}

impl PolicyCheck {
    /// `None` unless the topic has such a policy.
    pub fn new(topic: &str, rules: &Rules) -> Option<Self> {
        let policy = rules.policy.clone().filter(|slot| slot.spec().on_error == OnError::Refuse)?;
        Some(Self { topic: topic.into(), policy, judge: None })
    }

    /// Checks a record that is for partition `index`.
    pub fn check_record(&mut self, index: u32, record: NewRecord<'_>) -> Result<()> {
        let mut builder = BatchBuilder::new(Codec::None, Size(0));
        builder.push(record);
        self.check(index, &builder.finish(), |_| "the record".into())
    }

    /// Checks a producer's batch.
    pub fn check_batch(&mut self, index: u32, batch: &[u8]) -> Result<()> {
        self.check(index, batch, |record| format!("record {} of the batch", record.offset))
    }

    fn check(&mut self, index: u32, batch: &[u8], name: impl Fn(&Record<'_>) -> String) -> Result<()> {
        let mut buffer = Vec::new();
        let records = Batch::frame(batch).and_then(|batch| batch.records(&mut buffer)?.collect::<Result<Vec<_>, _>>());
        for call in records.map_err(weir_log::Error::from)?.chunks(RECORDS_PER_CALL) {
            if call.len() > 1 && self.ask(index, call)?.is_ok() {
                continue;
            }
            // One at a time, to find the record. A trap or a timeout may have been the fault of all together.
            for record in call {
                self.ask(index, &[*record])?
                    .map_err(|cause| TopicError::Unjudgeable { record: name(record), cause })?;
            }
        }
        Ok(())
    }

    /// Gives the policy's first error. It fails itself if the policy cannot be asked just now.
    fn ask(&mut self, index: u32, records: &[Record<'_>]) -> Result<Result<(), String>> {
        let partition = PartitionName { topic: &self.topic, index };
        let mut judge =
            match self.judge.take().map_or_else(|| Policy::judge(&*self.policy.last_loaded()?, partition), Ok) {
                Ok(judge) => judge,
                Err(cause) => return Ok(Err(cause)),
            };
        let outcome = match judge.describe(records) {
            Err(Failure::Unavailable(cause)) => return Err(TopicError::SchemaUnavailable { cause }.into()),
            Err(failure) => Err(failure.to_string()),
            Ok(verdicts) if verdicts.len() != records.len() => Err("it did not answer for each record".into()),
            Ok(verdicts) => verdicts.into_iter().try_for_each(|verdict| verdict.and_then(Facts::validated).map(drop)),
        };
        self.judge = outcome.is_ok().then_some(judge);
        Ok(outcome)
    }
}
