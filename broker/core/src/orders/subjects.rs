//! An order binds only the records to which the policy gives its subject, so a policy with a slip in
//! it could void a hold, or complete an erasure that removed nothing. These checks read the log.

use std::collections::BTreeSet;

use weir_cleaner::{PartitionName, Policy, Seed, SubjectHash};
use weir_log::{Record, Size};

use crate::topic::Rules;
use crate::{Error, Partition, Result};

/// What a policy makes of a topic's records, read until nothing more is to be learnt.
struct Census {
    seed: Seed,
    /// The subjects that are sought, and that no record has had yet.
    missing: BTreeSet<SubjectHash>,
    has_subjects: bool,
    /// Whether it gave no subject to a record that has a value.
    has_others: bool,
}

impl Census {
    fn take(
        topic: &str,
        policy: &dyn Policy,
        partitions: &[&Partition],
        sought: BTreeSet<SubjectHash>,
        seed: Seed,
    ) -> Self {
        let mut census = Self { seed, missing: sought, has_subjects: false, has_others: false };
        for partition in partitions {
            // Whatever stops this also blocks the partition's cleaner.
            let _ = census.read(PartitionName { topic, index: partition.index() }, policy, partition);
        }
        census
    }

    fn read(&mut self, name: PartitionName<'_>, policy: &dyn Policy, partition: &Partition) -> Option<()> {
        let (mut next, end, mut buffer) = (partition.start_offset(), partition.high_watermark(), Vec::new());
        let mut judge = policy.judge(name).ok()?;
        while next < end && !(self.has_subjects && self.missing.is_empty()) {
            for batch in partition.log.read(next, Size::kib(256)).ok()??.batches() {
                next = batch.next_offset();
                let records: Vec<Record<'_>> = batch.records(&mut buffer).ok()?.flatten().collect();
                let Ok(verdicts) = judge.describe(&records) else {
                    judge = policy.judge(name).ok()?;
                    continue;
                };
                for (record, facts) in
                    records.iter().zip(verdicts).filter_map(|(it, verdict)| Some((it, verdict.ok()?)))
                {
                    self.has_subjects |= facts.subject.is_some();
                    self.has_others |= facts.subject.is_none() && record.value.is_some();
                    facts.subject.map(|subject| self.missing.remove(&SubjectHash::of(subject, self.seed)));
                }
            }
        }
        Some(())
    }

    fn is_blind(&self) -> bool {
        self.has_others && !self.has_subjects
    }
}

/// Whether the policy may give records subjects, going by its text and by the records that there are.
pub fn states_subjects(topic: &str, rules: &Rules, partitions: &[&Partition], seed: Seed) -> bool {
    rules.policy.as_ref().filter(|slot| slot.spec().is_custom() || slot.spec().states("subject")).is_some_and(|slot| {
        // One that cannot load removes nothing, and is checked when it is approved.
        slot.load().map_or(true, |policy| !Census::take(topic, &*policy, partitions, BTreeSet::new(), seed).is_blind())
    })
}

/// Refuses `rules` if the topic's orders would bind nothing under them, or less than `before`.
pub fn check_policy_serves(
    topic: &str,
    before: Option<&Rules>,
    rules: &Rules,
    partitions: &[&Partition],
    seed: Seed,
) -> Result<()> {
    let refuse = |need: &str| {
        Err(Error::Held(format!("topic {topic} has a hold or a pending erasure, and so needs a policy that {need}")))
    };
    if rules.orders.is_empty() {
        return Ok(());
    }
    if !states_subjects(topic, rules, partitions, seed) {
        return refuse("states subjects; this one gives none of its records any");
    }
    let loaded = |rules: &Rules| rules.policy.as_ref()?.load().ok();
    let Some((old, new)) = before.and_then(loaded).zip(loaded(rules)) else { return Ok(()) };
    let unseen = Census::take(topic, &*new, partitions, rules.orders.subjects().collect(), seed).missing;
    if !unseen.is_empty() && Census::take(topic, &*old, partitions, unseen.clone(), seed).missing != unseen {
        return refuse(
            "states subjects as the current one does; under this one, a subject of those orders has no records",
        );
    }
    Ok(())
}
