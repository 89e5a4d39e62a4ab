//! Operators' orders by subject: holds, which keep records, and erasures, which remove them.

mod erasures;
mod holds;
mod replicas;
mod subjects;

use std::sync::Arc;

use weir_cleaner::{Erasure, Orders, Seed, SubjectHash};
use weir_log::Offset;

pub(crate) use erasures::ErasureRecord;
pub use erasures::{ErasureState, Receipt};
pub use holds::Hold;
pub(crate) use replicas::Unconfirmed;
pub(crate) use subjects::check_policy_serves;

use crate::metadata::TopicRecord;
use crate::topic::Rules;
use crate::{Broker, Error, Result, Topic, blocking, name};

const LONGEST_SUBJECT: usize = 1024;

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

    fn subjects(&self) -> impl Iterator<Item = SubjectHash> {
        self.holds.iter().copied().chain(self.erasures.iter().map(|&(_, subject, _)| subject))
    }

    pub fn has_erasures(&self) -> bool {
        !self.erasures.is_empty()
    }

    pub fn erasure_count(&self) -> usize {
        self.erasures.len()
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

impl Broker {
    /// Refuses an order that could not bind any record. Returns the rules that it went by.
    async fn check_can_order(&self, topic: &Arc<Topic>, subject: &str) -> Result<Rules> {
        if subject.is_empty() || subject.len() > LONGEST_SUBJECT {
            return Err(Error::InvalidName(format!(
                "{} is not a subject; give 1 to {LONGEST_SUBJECT} bytes",
                name::quoted(subject)
            )));
        }
        let rules = topic.rules();
        if !self.has_subjects(topic, rules.clone()).await {
            return Err(Error::InvalidPolicy(format!(
                "the records of topic {} have no subjects; give it a policy that states `subject`, and check it with `weir explain`",
                topic.name()
            )));
        }
        Ok(rules)
    }

    pub(crate) async fn has_subjects(&self, topic: &Arc<Topic>, rules: Rules) -> bool {
        let (topic, seed) = (topic.clone(), self.seed);
        blocking(move || {
            let partitions = topic.open_partitions();
            subjects::states_subjects(topic.name(), &rules, &Vec::from_iter(partitions.iter().map(Arc::as_ref)), seed)
        })
        .await
    }
}

fn check_has_policy_of(topic: &Topic, checked: &Rules) -> Result<()> {
    if topic.rules().has_same_policy(checked) {
        Ok(())
    } else {
        Err(Error::Interrupted("the topic's policy changed meanwhile".into()))
    }
}
