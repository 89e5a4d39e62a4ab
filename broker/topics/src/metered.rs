//! Times a policy's calls, and counts its errors.

use std::sync::Arc;
use std::time::Instant;

use weir_cleaner::{Failure, Fingerprint, Judge, OnError, PartitionName, Policy, SegmentView, Verdict};
use weir_log::Record;

use crate::TopicCounts;

/// A policy or one of its judges, and the figures of the topic that it is working for.
#[derive(Clone)]
pub struct Metered<T> {
    inner: T,
    counts: Arc<TopicCounts>,
}

impl<T> Metered<T> {
    /// Counts what `inner` does in `counts`.
    pub fn new(inner: T, counts: &Arc<TopicCounts>) -> Self {
        Self { inner, counts: counts.clone() }
    }
}

impl Policy for Metered<Arc<dyn Policy>> {
    fn identity(&self) -> Fingerprint {
        self.inner.identity()
    }

    fn fingerprint(&self) -> Fingerprint {
        self.inner.fingerprint()
    }

    fn ranking(&self) -> Fingerprint {
        self.inner.ranking()
    }

    fn on_error(&self) -> OnError {
        self.inner.on_error()
    }

    fn decodes_keys(&self) -> bool {
        self.inner.decodes_keys()
    }

    fn judge(&self, partition: PartitionName<'_>) -> Result<Box<dyn Judge>, String> {
        let judge = self.inner.judge(partition).inspect_err(|_| self.counts.policy_errors.add(1))?;
        Ok(Box::new(Metered::new(judge, &self.counts)))
    }
}

impl Judge for Metered<Box<dyn Judge>> {
    fn reads_only_keys(&self) -> bool {
        self.inner.reads_only_keys()
    }

    fn decoded_key(&mut self, record: &Record<'_>) -> Result<Option<Vec<u8>>, Failure> {
        self.inner.decoded_key(record)
    }

    fn describe<'a>(&'a mut self, records: &[Record<'a>]) -> Result<Vec<Verdict<'a>>, Failure> {
        let started = Instant::now();
        let verdicts = self.inner.describe(records);
        let errors = verdicts.as_ref().map_or(1, |all| all.iter().filter(|verdict| verdict.is_err()).count());
        self.counts.policy_records.add(records.len() as u64);
        count_call(&self.counts, started, errors);
        verdicts
    }

    fn delete_segment(&mut self, view: &SegmentView<'_>) -> Result<Result<bool, String>, Failure> {
        let started = Instant::now();
        let decision = self.inner.delete_segment(view);
        count_call(&self.counts, started, usize::from(!matches!(decision, Ok(Ok(_)))));
        decision
    }
}

fn count_call(counts: &TopicCounts, started: Instant, errors: usize) {
    counts.policy_nanos.add(started.elapsed().as_nanos() as u64);
    counts.policy_errors.add(errors as u64);
}
