//! How partitions stand, as their leaders know it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_cleaner::Progress;
use weir_log::{Offset, Size};

use super::{Partition, Topic};
use crate::cluster::Question;
use crate::{Broker, CleanerStatus, Result, blocking};

/// Partitions' high watermarks by the topic's name, where they are to be had.
pub type Ends = BTreeMap<String, Vec<Option<Offset>>>;

/// One partition's figures.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Figures {
    /// The first offset that can be asked for.
    pub start_offset: Offset,
    /// The offset after the last record that can be read.
    pub high_watermark: Offset,
    /// An exact count, whatever the gaps.
    pub records: u64,
    /// The size of its segments.
    pub size: Size,
    /// Where its cleaner stands.
    pub cleaner: CleanerStatus,
    /// How far the pass or dry run that is under way has got.
    pub progress: Option<Progress>,
    /// What keeps its erasures from being complete, apart from their own records.
    pub(crate) erasures_wait_for: Option<String>,
    /// Their receipts have the figures of a pass under the current rules.
    pub(crate) has_tallied: bool,
}

impl Broker {
    /// For each of `topics`, each partition's figures in order, or why there are none.
    pub async fn figures(self: &Arc<Self>, topics: &[Arc<Topic>]) -> Vec<Vec<Result<Figures>>> {
        if let Some(cluster) = self.cluster() {
            return self.ask_leaders(cluster, topics, Question::Figures, None).await;
        }
        let mut all = Vec::new();
        for topic in topics {
            let mut figures = Vec::new();
            for slot in topic.slots() {
                figures.push(async { Ok(self.figures_of(topic, &slot?).await) }.await);
            }
            all.push(figures);
        }
        all
    }

    pub(crate) async fn high_watermarks(self: &Arc<Self>, topics: &[Arc<Topic>]) -> Ends {
        let of_topic = |all: Vec<Result<Figures>>| all.into_iter().map(|it| Some(it.ok()?.high_watermark)).collect();
        let figures = self.figures(topics).await;
        topics.iter().map(|topic| topic.name().into()).zip(figures.into_iter().map(of_topic)).collect()
    }

    pub(crate) async fn figures_of(&self, topic: &Topic, partition: &Arc<Partition>) -> Figures {
        let measured = partition.clone();
        let segments = blocking(move || measured.log.segments()).await;
        let (cleaner, progress, activity) =
            (self.cleaner_status(topic, partition), partition.progress(), partition.activity.lock());
        Figures {
            start_offset: partition.start_offset(),
            high_watermark: partition.high_watermark(),
            records: segments.iter().map(|segment| segment.records).sum(),
            size: segments.iter().map(|segment| segment.size).sum(),
            cleaner,
            progress,
            erasures_wait_for: activity.blocked.clone().or(activity.unconfirmed.as_ref().map(|it| it.cause.clone())),
            has_tallied: activity.has_tallied,
        }
    }
}
