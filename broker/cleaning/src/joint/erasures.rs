//! One erasure of many subjects from many topics, with one receipt.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use weir_base::Result;
use weir_catalog::{Catalog, Coverage, ErasureRecord, JointErasure, Subjects};
use weir_cleaner::{SubjectHash, SubjectList, Tally};
use weir_log::{Clock, Timestamp};
use weir_topics::Topic;

use super::{JointOrders, coverage};
use crate::erasures::CleanersReport;
use crate::error::MOST_SUBJECTS;
use crate::subjects::{check_still_has_policy, check_subject};
use crate::{CleaningError, ErasureState, Receipt};

/// How an erasure across topics stands.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct JointReceipt {
    /// Counts up from 1.
    pub id: u64,
    /// It is complete once it is so in every topic that it covers.
    pub state: ErasureState,
    /// Who ordered it.
    pub user: String,
    /// How many subjects it is about.
    pub subjects: usize,
    /// The topics that it asked for.
    pub patterns: Vec<String>,
    /// The subjects' records that have gone, in all.
    pub removed: u64,
    /// When it was ordered.
    pub created_at: Timestamp,
    /// When the last topic was done.
    pub completed_at: Option<Timestamp>,
    /// Each topic that matched then.
    pub topics: Vec<ReceiptRow>,
}

/// How it stands in one topic.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ReceiptRow {
    /// The topic.
    pub topic: String,
    /// What was done about it.
    pub state: RowState,
    /// Why it is not covered, or what it is waiting for.
    pub cause: Option<String>,
    /// The topic's own receipt, if it is covered.
    pub erasure: Option<Receipt>,
}

/// What an erasure has done about one topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RowState {
    /// Some file may still have a record of a subject.
    Pending,
    /// None has.
    Complete,
    /// Its records have no subjects, so none was erased.
    NotCovered,
    /// The whole topic was deleted while the erasure was pending.
    Deleted,
}

impl JointOrders {
    /// Orders an erasure from `topics`, which are those that match `patterns`. It is ordered in all of them or in none.
    pub async fn erase(
        &self,
        subjects: &[String],
        patterns: Vec<String>,
        topics: &[Arc<Topic>],
        user: &str,
    ) -> Result<JointReceipt> {
        if !(1..=MOST_SUBJECTS).contains(&subjects.len()) {
            return Err(CleaningError::SubjectCount { count: subjects.len() }.into());
        }
        subjects.iter().try_for_each(|subject| check_subject(subject))?;
        let subjects: SubjectList = subjects.iter().map(|subject| self.hash(subject)).collect();
        let created_at = self.topics.parts().replicas.clock.now();
        let mut joint = JointErasure { user: user.into(), created_at, patterns, topics: BTreeMap::new() };
        let mut covered = Vec::new();
        for topic in topics {
            match coverage(topic).await? {
                Ok(rules) => covered.push((topic.clone(), rules, self.leaders.durable_ends(topic).await?)),
                Err(cause) => drop(joint.topics.insert(topic.name().into(), Coverage::NotCovered(cause))),
            }
        }
        if covered.is_empty() {
            return Err(CleaningError::NoneHasSubjects.into());
        }

        let order = move |catalog: &mut Catalog| {
            let id = catalog.joint_erasures.get_max().map_or(1, |(last, _)| last + 1);
            for (topic, rules, ends) in covered {
                check_still_has_policy(&topic, &rules)?;
                let own_id = catalog.orders_of(topic.id()).next_erasure_id();
                let partitions = ends.into_iter().map(|end| (end, Tally::default())).collect();
                let erasure = ErasureRecord {
                    id: own_id,
                    subject: Subjects::Joint { joint: id },
                    created_at,
                    completed_at: None,
                    partitions,
                };
                catalog.edit_orders(topic.id(), |orders| orders.put_erasure(erasure));
                joint.topics.insert(topic.name().into(), Coverage::Covered(topic.id().clone(), own_id));
            }
            catalog.joint_erasures.insert(id, joint);
            catalog.joint_subjects.insert(id, subjects);
            Ok(receipt(catalog, id, &BTreeMap::new()))
        };
        self.topics.change(order).await
    }

    pub(super) fn hash(&self, subject: &str) -> SubjectHash {
        SubjectHash::of(subject.as_bytes(), self.topics.catalog().seed)
    }

    /// Every receipt, oldest first.
    pub async fn receipts(&self) -> Result<Vec<JointReceipt>> {
        self.receipts_where(|_, _| true).await
    }

    /// One receipt.
    pub async fn receipt(&self, id: &str) -> Result<JointReceipt> {
        let found = self.receipts_where(|_, number| number.to_string() == id).await?.pop();
        Ok(found.ok_or_else(|| CleaningError::UnknownJointErasure { id: id.into() })?)
    }

    /// The receipts of a subject's erasures: those across topics, and those that one topic had by itself.
    pub async fn receipts_of(&self, subject: &str) -> Result<(Vec<JointReceipt>, Vec<ReceiptRow>)> {
        check_subject(subject)?;
        let subject = self.hash(subject);
        let joint = self.receipts_where(|catalog, id| catalog.joint_subjects[&id].has(subject)).await?;
        let catalog = self.topics.parts().store.latest().await?;
        let mut single = Vec::new();
        for (name, record) in &catalog.topics {
            for erasure in
                catalog.orders_of(&record.id).erasures().values().filter(|it| it.subject == Subjects::One(subject))
            {
                single.push(ReceiptRow::of(name, self.erasures.get(name, &erasure.id.to_string()).await?));
            }
        }
        Ok((joint, single))
    }

    /// The cleaners are asked first, so that tallies which they call current have been stored by the time they are read.
    async fn receipts_where(&self, is_wanted: impl Fn(&Catalog, u64) -> bool) -> Result<Vec<JointReceipt>> {
        let store = &self.topics.parts().store;
        let catalog = store.latest().await?;
        self.topics.follow(catalog.clone()).await?;
        let ids = Vec::from_iter(catalog.joint_erasures.keys().copied().filter(|&id| is_wanted(&catalog, id)));
        let mut cleaners = BTreeMap::new();
        for row in Vec::from_iter(ids.iter().flat_map(|&id| receipt(&catalog, id, &BTreeMap::new()).topics)) {
            if row.state == RowState::Pending
                && !cleaners.contains_key(&row.topic)
                && let Ok(topic) = self.topics.get(&row.topic)
            {
                cleaners.insert(row.topic, self.erasures.ask_cleaners(&topic).await);
            }
        }
        let catalog = store.latest().await?;
        Ok(ids.into_iter().map(|id| receipt(&catalog, id, &cleaners)).collect())
    }
}

impl ReceiptRow {
    fn of(topic: &str, erasure: Receipt) -> Self {
        let state = if erasure.state == ErasureState::Complete { RowState::Complete } else { RowState::Pending };
        Self { topic: topic.into(), state, cause: erasure.cause.clone(), erasure: Some(erasure) }
    }
}

fn receipt(catalog: &Catalog, id: u64, cleaners: &BTreeMap<String, CleanersReport>) -> JointReceipt {
    let JointErasure { user, created_at, patterns, topics } = &catalog.joint_erasures[&id];
    let row = |(name, coverage): (&String, &Coverage)| {
        let cleaners = cleaners.get(name).cloned().unwrap_or_default();
        match coverage {
            Coverage::Covered(topic, id) => {
                ReceiptRow::of(name, Receipt::of(&catalog.orders_of(topic).erasures()[id], &cleaners))
            }
            Coverage::NotCovered(cause) => ReceiptRow {
                topic: name.clone(),
                state: RowState::NotCovered,
                cause: Some(cause.clone()),
                erasure: None,
            },
            Coverage::Deleted(erasure) => {
                let row = ReceiptRow::of(name, Receipt::of(erasure, &CleanersReport::default()));
                if row.state == RowState::Complete { row } else { ReceiptRow { state: RowState::Deleted, ..row } }
            }
        }
    };
    let topics = Vec::from_iter(topics.iter().map(row));
    let erasures = || topics.iter().filter_map(|row| row.erasure.as_ref());
    let is_pending = topics.iter().any(|row| row.state == RowState::Pending);
    JointReceipt {
        id,
        state: if is_pending { ErasureState::Pending } else { ErasureState::Complete },
        user: user.clone(),
        subjects: catalog.joint_subjects[&id].hashes().len(),
        patterns: patterns.clone(),
        removed: erasures().map(|erasure| erasure.removed).sum(),
        created_at: *created_at,
        completed_at: erasures().filter_map(|erasure| erasure.completed_at).max().filter(|_| !is_pending),
        topics,
    }
}
