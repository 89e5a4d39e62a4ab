//! Finds a subject's records in many topics, by their cached facts.

use std::collections::BTreeSet;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_base::Result;
use weir_cleaner::{Cleaner, Job, SubjectHash, SubjectRecords};
use weir_log::Offset;
use weir_partition::Partition;
use weir_topics::{LeaderHandler, LeaderRequest, Pace, Topic};

use super::{JointOrders, coverage};
use crate::subjects::check_subject;

/// The most offsets that are listed for one topic.
const MOST_OFFSETS: usize = 1_000_000;

/// What one topic has of a subject.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct SubjectRow {
    /// The topic.
    pub topic: String,
    /// How many of the subject's records it stores, dead or alive. Null if it is not covered.
    pub records: Option<u64>,
    /// Records that the policy failed on, which might be the subject's.
    pub unjudged: u64,
    /// Other subjects' records that one of this subject's outranks. An erasure takes them too, unless they are held.
    pub outranked: u64,
    /// The subjects of the first 20 of those in each partition.
    pub outranked_subjects: BTreeSet<String>,
    /// Whether the subject is under a hold there.
    pub is_held: bool,
    /// Whether records may be kept for an undo. Those are not searched, and an erasure reaches them too.
    pub has_undo: bool,
    /// Why it is not covered, or the count may be too low.
    pub cause: Option<String>,
    /// For each partition, the records' offsets, if they were asked for.
    pub offsets: Vec<Vec<Offset>>,
}

impl JointOrders {
    /// Counts a subject's records in each of `topics`, and perhaps `lists` them.
    pub async fn find(self: &Arc<Self>, subject: &str, topics: &[Arc<Topic>], lists: bool) -> Result<Vec<SubjectRow>> {
        check_subject(subject)?;
        let mut rows = Vec::new();
        for topic in topics {
            let cause = coverage(topic).await?.err();
            let mut row = SubjectRow {
                topic: topic.name().into(),
                records: None,
                is_held: topic.rules().orders.held().contains(&self.hash(subject)),
                has_undo: topic.rules().undo.open.is_some(),
                unjudged: 0,
                outranked: 0,
                outranked_subjects: BTreeSet::new(),
                cause,
                offsets: Vec::new(),
            };
            if row.cause.is_none() {
                let most = if lists { MOST_OFFSETS / topic.partition_count() } else { 0 };
                let request = FindSubject { subject: self.hash(subject), most };
                for (index, found) in self.leaders.ask_current(self, topic, request).await?.into_iter().enumerate() {
                    row.add(index, found?, lists);
                }
            }
            rows.push(row);
        }
        Ok(rows)
    }
}

impl SubjectRow {
    fn add(&mut self, partition: usize, found: SubjectRecords, lists: bool) {
        *self.records.get_or_insert(0) += found.count;
        self.unjudged += found.unjudged;
        self.outranked += found.outranked;
        self.outranked_subjects.extend(found.outranked_subjects);
        if let Some(first) = found.open_transaction {
            self.cause = Some(format!("partition {partition} was read up to the open transaction at offset {first}"));
        }
        if lists && found.count > found.offsets.len() as u64 {
            self.cause = Some(format!("only the first {} of partition {partition} are listed", found.offsets.len()));
        }
        self.offsets.extend(lists.then_some(found.offsets));
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FindSubject {
    subject: SubjectHash,
    most: usize,
}

impl LeaderRequest for FindSubject {
    const NAME: &'static str = "find_subject";
    const PACE: Pace = Pace::ReadsLog;
    type Response = SubjectRecords;
}

impl LeaderHandler<FindSubject> for JointOrders {
    async fn answer(
        self: Arc<Self>,
        topic: Arc<Topic>,
        partition: Arc<Partition>,
        request: Arc<FindSubject>,
    ) -> Result<SubjectRecords> {
        let find = move |cleaner: &mut Cleaner, job: &Job<'_>| cleaner.find_subject(job, request.subject, request.most);
        self.passes.inquire(&topic, &partition, topic.rules(), find).await
    }
}
