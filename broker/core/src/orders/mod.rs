//! Operators' orders by subject: holds, which keep records, and erasures, which remove them.

mod erasures;
mod holds;

use weir_cleaner::{Erasure, Orders, PartitionName, Policy, Seed, SubjectHash};
use weir_log::{Offset, Size};

pub(crate) use erasures::ErasureRecord;
pub use erasures::{ErasureState, Receipt};
pub use holds::Hold;

use crate::metadata::TopicRecord;
use crate::topic::Rules;
use crate::{Error, Partition, Result, Topic, name};

const LONGEST_SUBJECT: usize = 1024;

/// How much of each partition is read to see whether a plugin states subjects.
const PROBE_SIZE: Size = Size::mib(1);

/// The orders that bind a topic now.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Pending {
    pub holds: Vec<SubjectHash>,
    /// Each one's id and subject, and where each partition ended when it was ordered.
    erasures: Vec<(u64, SubjectHash, Vec<Offset>)>,
}

impl Pending {
    pub fn of(record: &TopicRecord, seed: Seed) -> Self {
        let pending = record.erasures.iter().filter(|erasure| erasure.completed_at.is_none());
        Self {
            holds: record.holds.keys().map(|subject| SubjectHash::of(subject.as_bytes(), seed)).collect(),
            erasures: pending.map(|erasure| (erasure.id, erasure.subject, erasure.ends())).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.holds.is_empty() && !self.has_erasures()
    }

    pub fn has_erasures(&self) -> bool {
        !self.erasures.is_empty()
    }

    /// One partition's orders, and the ids of their erasures.
    pub fn for_partition(&self, index: u32) -> (Orders, Vec<u64>) {
        let here = |(id, subject, ends): &(u64, SubjectHash, Vec<Offset>)| {
            Some((Erasure { subject: *subject, before: *ends.get(index as usize)? }, *id))
        };
        let (erasures, ids) = self.erasures.iter().filter_map(here).unzip();
        (Orders { holds: self.holds.clone(), erasures }, ids)
    }
}

/// Refuses an order that could not bind any record.
fn check_can_order(topic: &Topic, subject: &str) -> Result<()> {
    if subject.is_empty() || subject.len() > LONGEST_SUBJECT {
        return Err(Error::InvalidName(format!(
            "{} is not a subject; give 1 to {LONGEST_SUBJECT} bytes",
            name::quoted(subject)
        )));
    }
    if !topic.rules().policy.is_some_and(|slot| slot.spec().is_custom() || slot.spec().states("subject")) {
        let topic = topic.name();
        return Err(Error::InvalidPolicy(format!(
            "the records of topic {topic} have no subjects; give it a policy that states `subject`"
        )));
    }
    Ok(())
}

/// Refuses a policy under which the topic's orders would bind nothing. This may read the log.
pub(crate) fn check_policy_serves<'a>(
    topic: &str,
    rules: &Rules,
    partitions: impl Iterator<Item = &'a Partition>,
) -> Result<()> {
    let serves = rules.policy.as_ref().is_some_and(|slot| match slot.load() {
        _ if !slot.spec().is_custom() => slot.spec().states("subject"),
        Ok(policy) if Some(policy.identity()) != rules.approved => {
            let found: Vec<bool> =
                partitions.filter_map(|partition| states_subjects(topic, &*policy, partition)).collect();
            found.is_empty() || found.contains(&true)
        }
        // It is the approved one, or it is blocked and removes nothing.
        _ => true,
    });
    if serves {
        return Ok(());
    }
    Err(Error::Held(format!(
        "topic {topic} has a hold or a pending erasure, and so needs a policy that states subjects"
    )))
}

/// Whether any of the partition's first records has a subject; `None` if it has no records.
fn states_subjects(topic: &str, policy: &dyn Policy, partition: &Partition) -> Option<bool> {
    let range = partition.log.read(partition.start_offset(), PROBE_SIZE).ok()??;
    let (mut buffer, mut found) = (Vec::new(), None);
    for batch in range.batches().filter(|batch| batch.record_count() > 0) {
        let records: Vec<_> = batch.records(&mut buffer).ok()?.flatten().collect();
        let mut judge = policy.judge(PartitionName { topic, index: partition.index() }).ok()?;
        match judge.describe(&records) {
            Ok(verdicts) if verdicts.iter().flatten().all(|facts| facts.subject.is_none()) => found = Some(false),
            answer => return Some(answer.is_ok()),
        }
    }
    found
}
