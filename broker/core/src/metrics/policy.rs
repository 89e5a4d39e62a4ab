//! Times a policy's calls, and counts its errors.

use std::sync::Arc;
use std::time::Instant;

use weir_cleaner::{Failure, Fingerprint, Judge, OnError, PartitionName, Policy, SegmentView, Verdict};
use weir_log::Record;

use super::TopicCounts;

/// A policy or one of its judges, and the topic that it is working for.
pub struct Metered<T>(pub T, pub Arc<TopicCounts>);

impl Policy for Metered<Arc<dyn Policy>> {
    fn identity(&self) -> Fingerprint {
        self.0.identity()
    }

    fn fingerprint(&self) -> Fingerprint {
        self.0.fingerprint()
    }

    fn on_error(&self) -> OnError {
        self.0.on_error()
    }

    fn judge(&self, partition: PartitionName<'_>) -> Result<Box<dyn Judge>, String> {
        let judge = self.0.judge(partition).inspect_err(|_| self.1.policy_errors.add(1))?;
        Ok(Box::new(Metered(judge, self.1.clone())))
    }
}

impl Judge for Metered<Box<dyn Judge>> {
    fn reads_only_keys(&self) -> bool {
        self.0.reads_only_keys()
    }

    fn describe<'a>(&'a mut self, records: &[Record<'a>]) -> Result<Vec<Verdict<'a>>, Failure> {
        let (started, verdicts) = (Instant::now(), self.0.describe(records));
        self.1.policy_records.add(records.len() as u64);
        self.1.note_call(started, verdicts.as_ref().map_or(1, |all| all.iter().filter(|it| it.is_err()).count()));
        verdicts
    }

    fn delete_segment(&mut self, view: &SegmentView<'_>) -> Result<Result<bool, String>, Failure> {
        let (started, decision) = (Instant::now(), self.0.delete_segment(view));
        self.1.note_call(started, usize::from(!matches!(decision, Ok(Ok(_)))));
        decision
    }
}

impl TopicCounts {
    fn note_call(&self, started: Instant, errors: usize) {
        self.policy_nanos.add(started.elapsed().as_nanos() as u64);
        self.policy_errors.add(errors as u64);
    }
}
