//! Which partition a record belongs in.
//!
//! Records compete, and erasers reach, only within a partition. So a record without a key goes where Kafka's
//! partitioner would put the key that the policy gives it, which is also where a tombstone for that key goes.

use std::sync::Arc;

use weir_cleaner::{Failure, Judge, PartitionName};
use weir_log::{Batch, BatchBuilder, Codec, NewRecord, Offset, Record, Size};
use weir_policy::LoadedPolicy;

use crate::{Rules, TopicError};

/// Kafka's default partitioner.
pub fn partition_for_key(key: &[u8], partitions: usize) -> usize {
    (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) as usize % partitions
}

/// Asks a topic's policy where one request's keyless records belong.
pub struct Partitioner {
    policy: Arc<dyn LoadedPolicy>,
    topic: String,
    partitions: usize,
    goes_by_key: bool,
    goes_by_subject: bool,
    judge: Option<Box<dyn Judge>>,
    /// A policy that hangs costs a request one timeout, and not one for each record.
    has_timed_out: bool,
    /// Why it could not be asked about some record.
    unavailable: Option<String>,
}

/// What a keyless record is placed by.
#[derive(PartialEq, Eq)]
enum Basis {
    Nothing,
    Key(Vec<u8>),
    Subject(Vec<u8>),
    /// It erases a subject whose records are placed by their keys, so no one partition is right.
    Eraser,
}

impl Partitioner {
    /// `None` where any partition will do for a keyless record.
    pub fn new(topic: &str, rules: &Rules, partitions: usize) -> Option<Self> {
        let slot = rules.policy.as_ref().filter(|_| partitions > 1)?;
        let goes_by_key = rules.settings.cleaner.compact && slot.spec().may_state("key");
        let goes_by_subject = slot.spec().states("erases_subject");
        let policy = slot.last_loaded().ok().filter(|_| goes_by_key || goes_by_subject)?;
        let topic = topic.into();
        Some(Self {
            policy,
            topic,
            partitions,
            goes_by_key,
            goes_by_subject,
            judge: None,
            has_timed_out: false,
            unavailable: None,
        })
    }

    /// Where a record belongs that has no key. `None` if the policy gives it nothing to go by, or fails on it.
    pub fn route(&mut self, record: NewRecord<'_>) -> Result<Option<usize>, String> {
        let mut builder = BatchBuilder::new(Codec::None, Size(0));
        builder.push(record);
        let batch = builder.finish();
        let record = Batch::frame(&batch).ok().and_then(|batch| batch.plain_records()?.next()?.ok());
        let basis = record.map_or(Basis::Nothing, |record| self.basis_of(record));
        self.partition_for(&basis)
    }

    /// Refuses a keyless record that its producer has sent to a partition where it does not belong.
    pub fn check(&mut self, record: Record<'_>, sent_to: u32) -> Result<(), String> {
        if record.key.is_some() {
            return Ok(());
        }
        let basis = self.basis_of(record);
        let Some(belongs_in) = self.partition_for(&basis)?.filter(|&index| index != sent_to as usize) else {
            return Ok(());
        };
        if self.depends_on_place(record) {
            return Ok(());
        }
        let fact = if matches!(basis, Basis::Key(_)) { "key" } else { "subject" };
        Err(format!(
            "it has no key, and the {fact} that the topic's policy gives it belongs in partition {belongs_in}, \
             not {sent_to}; send it with that {fact} as its key, and in librdkafka set partitioner=murmur2_random"
        ))
    }

    /// Fails if a record could not be placed for want of its schema. Anywhere else it would be out of its key's reach.
    pub fn check_had_schemas(&mut self) -> Result<(), TopicError> {
        self.unavailable.take().map_or(Ok(()), |cause| Err(TopicError::SchemaUnavailable { cause }))
    }

    fn partition_for(&self, basis: &Basis) -> Result<Option<usize>, String> {
        match basis {
            Basis::Nothing => Ok(None),
            Basis::Key(bytes) | Basis::Subject(bytes) => Ok(Some(partition_for_key(bytes, self.partitions))),
            Basis::Eraser => Err(format!(
                "it erases a subject, whose records are spread over {} partitions by their keys, and would reach \
                 only one; use `weir erase`",
                self.partitions
            )),
        }
    }

    fn basis_of(&mut self, record: Record<'_>) -> Basis {
        let Some(mut judge) = self.judge.take().or_else(|| self.new_judge(0)) else { return Basis::Nothing };
        let Ok(basis) = self.ask(&mut *judge, record, Offset(0)) else { return Basis::Nothing };
        self.judge = Some(judge);
        basis
    }

    /// A key that is made from the record's partition or offset belongs wherever the record is.
    fn depends_on_place(&mut self, record: Record<'_>) -> bool {
        let mut basis_at = |index: u32, offset: Offset| {
            let mut judge = self.new_judge(index)?;
            self.ask(&mut *judge, record, offset).ok()
        };
        basis_at(0, Offset(0)) != basis_at(1, Offset(i32::MAX.into()))
    }

    fn new_judge(&self, index: u32) -> Option<Box<dyn Judge>> {
        if self.has_timed_out {
            return None;
        }
        self.policy.judge(PartitionName { topic: &self.topic, index }).ok()
    }

    fn ask(&mut self, judge: &mut dyn Judge, mut record: Record<'_>, offset: Offset) -> Result<Basis, Failure> {
        record.offset = offset;
        let verdicts = judge.describe(&[record]);
        self.has_timed_out |= matches!(verdicts, Err(Failure::Timeout(_)));
        if let Err(Failure::Unavailable(cause)) = &verdicts {
            self.unavailable = Some(cause.clone());
        }
        let Some(Ok(facts)) = verdicts?.pop() else { return Ok(Basis::Nothing) };
        Ok(match (facts.key, facts.subject) {
            (key, subject) if self.goes_by_key && facts.erases_subject && key != subject => Basis::Eraser,
            (Some(key), _) if self.goes_by_key => Basis::Key(key.into()),
            (_, Some(subject)) if self.goes_by_subject => Basis::Subject(subject.into()),
            _ => Basis::Nothing,
        })
    }
}
