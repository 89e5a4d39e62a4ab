//! An order binds only the records to which the policy gives its subject, so a policy with a slip in
//! it could void a hold, or complete an erasure that removed nothing. These checks read the log.

use std::collections::BTreeSet;
use std::sync::Arc;

use weir_base::Result;
use weir_cleaner::{Failure, PartitionName, Policy, Seed, SubjectHash};
use weir_log::{Record, Size};
use weir_partition::Partition;

use crate::{Rules, TopicError};

/// What a policy makes of a topic's records, read until nothing more is to be learnt.
struct Search {
    seed: Seed,
    /// The subjects that are sought, and that no record has had yet.
    missing: BTreeSet<SubjectHash>,
    has_subjects: bool,
    /// Whether it gave no subject to a record that has a value.
    has_others: bool,
    /// Why the policy could not be asked about some records.
    unavailable: Option<String>,
}

impl Search {
    fn run(
        topic: &str,
        policy: &dyn Policy,
        partitions: &[Arc<Partition>],
        sought: BTreeSet<SubjectHash>,
        seed: Seed,
    ) -> Result<Self> {
        let mut search = Self { seed, missing: sought, has_subjects: false, has_others: false, unavailable: None };
        for partition in partitions {
            // Whatever stops this also blocks the partition's cleaner.
            let _ = search.read(PartitionName { topic, index: partition.index() }, policy, partition);
            if let Some(cause) = search.unavailable {
                return Err(TopicError::SchemaUnavailable { cause }.into());
            }
        }
        Ok(search)
    }

    fn read(&mut self, name: PartitionName<'_>, policy: &dyn Policy, partition: &Partition) -> Option<()> {
        let mut next = partition.start_offset();
        let end = partition.high_watermark();
        let mut buffer = Vec::new();
        let mut judge = policy.judge(name).ok()?;
        while next < end && !(self.has_subjects && self.missing.is_empty()) {
            for batch in partition.log().read(next, Size::kib(256)).ok()??.batches() {
                next = batch.next_offset();
                if batch.is_control() {
                    continue;
                }
                let records: Vec<Record<'_>> = batch.records(&mut buffer).ok()?.flatten().collect();
                let verdicts = match judge.describe(&records) {
                    Ok(verdicts) => verdicts,
                    Err(Failure::Unavailable(cause)) => {
                        self.unavailable = Some(cause);
                        return None;
                    }
                    Err(_) => {
                        judge = policy.judge(name).ok()?;
                        continue;
                    }
                };
                for (record, verdict) in records.iter().zip(verdicts) {
                    match verdict.map(|facts| facts.subject) {
                        Ok(Some(subject)) => {
                            self.has_subjects = true;
                            self.missing.remove(&SubjectHash::of(subject, self.seed));
                        }
                        Ok(None) => self.has_others |= record.value.is_some(),
                        Err(_) => {}
                    }
                }
            }
        }
        Some(())
    }
}

/// Whether the policy may give records subjects, going by its text and by the records of `partitions`. This blocks.
pub fn has_subjects(topic: &str, rules: &Rules, partitions: &[Arc<Partition>]) -> Result<bool> {
    let Some(slot) = rules.policy.as_ref().filter(|slot| slot.spec().may_state("subject")) else { return Ok(false) };
    // One that cannot load removes nothing, and is checked when it is approved.
    let Ok(policy) = slot.load() else { return Ok(true) };
    let found = Search::run(topic, &*policy, partitions, BTreeSet::new(), rules.orders.seed)?;
    Ok(found.has_subjects || !found.has_others)
}

/// Refuses `rules` if the topic's orders would bind nothing under them, or less than `before`.
pub fn check_policy_serves(
    topic: &str,
    before: Option<&Rules>,
    rules: &Rules,
    partitions: &[Arc<Partition>],
) -> Result<()> {
    let refuse = |need: &'static str| Err(TopicError::PolicyVoidsOrders { topic: topic.into(), need }.into());
    if rules.orders.is_empty() {
        return Ok(());
    }
    if !has_subjects(topic, rules, partitions)? {
        return refuse("states subjects; this one gives none of its records any");
    }
    let loaded = |rules: &Rules| rules.policy.as_ref()?.load().ok();
    let Some((old, new)) = before.and_then(loaded).zip(loaded(rules)) else { return Ok(()) };
    let seed = rules.orders.seed;
    let unseen = Search::run(topic, &*new, partitions, rules.orders.subjects().collect(), seed)?.missing;
    if !unseen.is_empty() && Search::run(topic, &*old, partitions, unseen.clone(), seed)?.missing != unseen {
        return refuse(
            "states subjects as the current one does; under this one, a subject of those orders has no records",
        );
    }
    Ok(())
}
