//! An erasure kills a subject's records that were written before it, and keeps a receipt.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use weir_base::Result;
use weir_catalog::{ErasureRecord, Orders, Subjects};
use weir_cleaner::{SubjectHash, Tally};
use weir_log::{Clock, Timestamp};
use weir_topics::{Leaders, Topic, Topics};

use crate::subjects::{check_can_order, check_still_has_policy, check_subject};
use crate::{CleaningError, Monitor};

/// Whether an erasure is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ErasureState {
    /// Some file may still have a record of the subject.
    Pending,
    /// None has.
    Complete,
}

/// How an erasure stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Receipt {
    /// Counts up from 1 within the topic.
    pub id: u64,
    /// Whether it is done.
    pub state: ErasureState,
    /// The subject's records that have gone.
    pub removed: u64,
    /// Those that the last pass left.
    pub remaining: u64,
    /// Those of them that are held.
    pub held: u64,
    /// Unjudged records that might be the subject's.
    pub unjudged: u64,
    /// Markers that hold the keys of its records, until they are spent.
    pub markers: u64,
    /// When it was ordered.
    pub created_at: Timestamp,
    /// When it was done.
    pub completed_at: Option<Timestamp>,
    /// What it is waiting for, if not just for its pass.
    pub cause: Option<String>,
}

/// What a topic's cleaners say of all its erasures.
#[derive(Clone, Default)]
pub(crate) struct CleanersReport {
    /// What stops them, if anything.
    obstacle: Option<String>,
    /// Whether the tallies are from passes under the current rules. If not, they explain nothing.
    are_tallies_current: bool,
}

impl Receipt {
    pub(crate) fn of(erasure: &ErasureRecord, cleaners: &CleanersReport) -> Self {
        let sum = |part: fn(&Tally) -> u64| erasure.partitions.iter().map(|(_, tally)| part(tally)).sum();
        let mut receipt = Self {
            id: erasure.id,
            state: ErasureState::Complete,
            removed: sum(|tally| tally.removed),
            remaining: sum(|tally| tally.remaining),
            held: sum(|tally| tally.held),
            unjudged: sum(|tally| tally.unjudged),
            markers: sum(|tally| tally.markers),
            created_at: erasure.created_at,
            completed_at: erasure.completed_at,
            cause: None,
        };
        if erasure.completed_at.is_none() {
            let own_cause = cleaners.are_tallies_current.then(|| receipt.why_records_stay().into());
            receipt.state = ErasureState::Pending;
            receipt.cause = cleaners.obstacle.clone().or(own_cause);
        }
        receipt
    }

    fn why_records_stay(&self) -> &'static str {
        if self.held > 0 {
            "some of its records are held; release the hold, or wait for their keep_until"
        } else if self.unjudged > 0 {
            "some records are unjudged, and might be the subject's; see why with `weir clean --dry-run`, and mend the policy; \
             any that are only kept for an undo go with `weir undo --discard`"
        } else if self.remaining > 0 {
            "some of its records are pinned by others that must stay"
        } else if self.markers > 0 {
            "its records are gone, but their markers hold their keys until delete.retention.ms has passed"
        } else {
            "a partition's folder has .damaged files, which may hold its records; delete them, and run `weir clean`"
        }
    }
}

/// The topics' erasures.
#[derive(Clone)]
pub struct Erasures {
    pub(crate) topics: Arc<Topics>,
    pub(crate) leaders: Arc<Leaders>,
    pub(crate) monitor: Arc<Monitor>,
}

impl Erasures {
    /// A topic's erasures, oldest first.
    pub async fn list(&self, topic: &str) -> Result<Vec<Receipt>> {
        let (cleaners, orders) = self.read(topic).await?;
        Ok(orders.erasures().values().map(|erasure| Receipt::of(erasure, &cleaners)).collect())
    }

    /// One erasure.
    pub async fn get(&self, topic: &str, id: &str) -> Result<Receipt> {
        let (cleaners, orders) = self.read(topic).await?;
        let number = id.parse().ok().filter(|number: &u64| number.to_string() == id);
        match number.and_then(|number| orders.erasures().get(&number)) {
            Some(erasure) => Ok(Receipt::of(erasure, &cleaners)),
            None => Err(CleaningError::UnknownErasure { topic: topic.into(), id: id.into() }.into()),
        }
    }

    /// Orders an erasure, which starts at once.
    pub async fn order(&self, topic: &str, subject: &str) -> Result<Receipt> {
        let topic = self.topics.get(topic)?;
        check_subject(subject)?;
        let checked = check_can_order(&topic).await?;
        let subject = Subjects::One(SubjectHash::of(subject.as_bytes(), self.topics.catalog().seed));
        let created_at = self.topics.parts().replicas.clock.now();
        let ends = self.leaders.durable_ends(&topic).await?;
        let partitions = ends.into_iter().map(|end| (end, Tally::default())).collect();
        let cleaners = CleanersReport { are_tallies_current: false, ..self.ask_cleaners(&topic).await };
        let erased = topic.clone();
        let order = move |orders: &mut Orders| {
            check_still_has_policy(&erased, &checked)?;
            let erasure =
                ErasureRecord { id: orders.next_erasure_id(), subject, created_at, completed_at: None, partitions };
            let receipt = Receipt::of(&erasure, &cleaners);
            orders.put_erasure(erasure);
            Ok(receipt)
        };
        self.topics.change_orders(&topic, order).await
    }

    /// The cleaners are asked first, so that tallies which they call current have been stored by the time they are read.
    async fn read(&self, topic: &str) -> Result<(CleanersReport, Orders)> {
        let topic = self.topics.get(topic)?;
        let cleaners = self.ask_cleaners(&topic).await;
        Ok((cleaners, self.topics.latest_orders(&topic).await?))
    }

    pub(crate) async fn ask_cleaners(&self, topic: &Arc<Topic>) -> CleanersReport {
        let figures = self.monitor.figures_of(topic).await;
        let obstacle = (topic.rules().obstacle().map(|obstacle| obstacle.to_string()))
            .or_else(|| figures.iter().flatten().find_map(|figures| figures.erasures_wait_for.clone()))
            .or_else(|| figures.iter().find_map(|figures| Some(figures.as_ref().err()?.to_string())));
        CleanersReport {
            obstacle,
            are_tallies_current: figures.iter().flatten().all(|figures| figures.are_receipts_current),
        }
    }
}
