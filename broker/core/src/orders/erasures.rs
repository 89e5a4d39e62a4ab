//! An erasure kills a subject's records that were written before it, and keeps a receipt.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_cleaner::{SubjectHash, Tally};
use weir_log::{Offset, Timestamp};

use crate::cluster::Question;
use crate::{Broker, Error, Figures, Partition, Result, Topic, blocking};

/// An erasure as it is stored. It knows its subject only by hash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ErasureRecord {
    pub id: u64,
    pub subject: SubjectHash,
    created_at: Timestamp,
    pub completed_at: Option<Timestamp>,
    /// For each partition, where it ended at the time, and how it stands over all passes since.
    partitions: Vec<(Offset, Tally)>,
}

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
    /// When it was ordered.
    pub created_at: Timestamp,
    /// When it was done.
    pub completed_at: Option<Timestamp>,
    /// What it is waiting for, if not just for its pass.
    pub cause: Option<String>,
}

impl ErasureRecord {
    pub fn ends(&self) -> Vec<Offset> {
        self.partitions.iter().map(|&(end, _)| end).collect()
    }

    /// `obstacle` is what stops the topic's cleaner, if anything. Tallies that are not current explain nothing.
    fn receipt(&self, obstacle: Option<&String>, is_current: bool) -> Receipt {
        let sum = |part: fn(&Tally) -> u64| self.partitions.iter().map(|(_, tally)| part(tally)).sum();
        let (remaining, held, unjudged) =
            (sum(|tally| tally.remaining), sum(|tally| tally.held), sum(|tally| tally.unjudged));
        let own = match (held, unjudged) {
            (1.., _) => Some("some of its records are held; release the hold, or wait for their keep_until"),
            (_, 1..) => Some(
                "some records are unjudged, and might be the subject's; see why with `weir clean --dry-run`, and mend the policy",
            ),
            _ if remaining > 0 => Some("some of its records are pinned by others that must stay"),
            _ => Some(
                "a partition's folder has .damaged files, which may hold its records; delete them, and run `weir clean`",
            ),
        };
        Receipt {
            id: self.id,
            state: if self.completed_at.is_some() { ErasureState::Complete } else { ErasureState::Pending },
            removed: sum(|tally| tally.removed),
            remaining,
            held,
            unjudged,
            created_at: self.created_at,
            completed_at: self.completed_at,
            cause: obstacle
                .cloned()
                .or(own.filter(|_| is_current).map(String::from))
                .filter(|_| self.completed_at.is_none()),
        }
    }
}

impl Broker {
    /// A topic's erasures, oldest first.
    pub async fn erasures(self: &Arc<Self>, topic: &str) -> Result<Vec<Receipt>> {
        let topic = self.topic(topic)?;
        let ((obstacle, is_current), erasures) =
            (self.outlook(&topic).await, self.record(topic.name()).await?.erasures);
        Ok(erasures.iter().map(|erasure| erasure.receipt(obstacle.as_ref(), is_current)).collect())
    }

    /// One erasure.
    pub async fn erasure(self: &Arc<Self>, topic: &str, id: &str) -> Result<Receipt> {
        let receipt = self.erasures(topic).await?.into_iter().find(|receipt| receipt.id.to_string() == id);
        receipt
            .ok_or_else(|| Error::UnknownErasure(format!("topic {topic} has no erasure {}", crate::name::quoted(id))))
    }

    /// Orders an erasure, which starts at once.
    pub async fn erase(self: &Arc<Self>, topic: &str, subject: &str) -> Result<Receipt> {
        let topic = self.topic(topic)?;
        let checked = self.check_can_order(&topic, subject).await?;
        let (hash, created_at) = (SubjectHash::of(subject.as_bytes(), self.seed), self.clock.now());
        let partitions = self.lasting_ends(&topic).await?.into_iter().map(|end| (end, Tally::default())).collect();
        let (obstacle, _) = self.outlook(&topic).await;
        self.change_topic(topic.clone(), move |record| {
            super::check_has_policy_of(&topic, &checked)?;
            let id = record.erasures.len() as u64 + 1;
            let erasure = ErasureRecord { id, subject: hash, created_at, completed_at: None, partitions };
            let receipt = erasure.receipt(obstacle.as_ref(), false);
            record.erasures.push(erasure);
            Ok(receipt)
        })
        .await
    }

    /// Adds what a pass over one partition found to the receipts.
    pub(crate) async fn tally(
        self: &Arc<Self>,
        topic: &Arc<Topic>,
        partition: u32,
        tallies: Vec<(u64, Tally)>,
    ) -> Result<()> {
        let now = self.clock.now();
        self.change_topic(topic.clone(), move |record| {
            for erasure in record.erasures.iter_mut().filter(|erasure| erasure.completed_at.is_none()) {
                let Some(&(_, found)) = tallies.iter().find(|&&(id, _)| id == erasure.id) else { continue };
                if let Some((_, tally)) = erasure.partitions.get_mut(partition as usize) {
                    *tally = Tally { removed: tally.removed + found.removed, ..found };
                }
                erasure.completed_at = erasure.partitions.iter().all(|(_, tally)| tally.is_clear).then_some(now);
            }
            Ok(())
        })
        .await
    }

    /// Where each partition ends, such that no later record can come to lie below that.
    async fn lasting_ends(self: &Arc<Self>, topic: &Arc<Topic>) -> Result<Vec<Offset>> {
        if let Some(cluster) = self.cluster() {
            let figures: Vec<Figures> = self.insist(cluster, std::slice::from_ref(topic), Question::Figures).await?;
            return Ok(figures.iter().map(|figures| figures.high_watermark).collect());
        }
        let synced = |partition: &Arc<Partition>| {
            let end = partition.high_watermark();
            Ok(partition.log.sync_to(end).map(|()| end)?)
        };
        let partitions = topic.all_partitions()?;
        blocking(move || partitions.iter().map(synced).collect()).await
    }

    /// What stops the topic's erasures, if anything, and whether their tallies are current.
    async fn outlook(self: &Arc<Self>, topic: &Arc<Topic>) -> (Option<String>, bool) {
        let figures = self.figures(std::slice::from_ref(topic)).await.pop().unwrap_or_default();
        let obstacle = (topic.rules().obstacle().and_then(|status| status.cause))
            .or_else(|| figures.iter().flatten().find_map(|figures| figures.erasures_wait_for.clone()))
            .or_else(|| figures.iter().find_map(|figures| Some(figures.as_ref().err()?.to_string())));
        (obstacle, figures.iter().flatten().all(|figures| figures.has_tallied))
    }
}
