//! How partitions stand, as their leaders know it.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_base::{Result, blocking};
use weir_cleaner::{Backlog, Progress};
use weir_log::{Offset, Size, Timestamp};
use weir_partition::Partition;
use weir_topics::{LeaderHandler, LeaderRequest, Leaders, Pace, Rules, Topic, Topics, doubt_about};

use crate::passes::Passes;
use crate::{CleanerState, CleanerStatus};

/// One partition's figures.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Figures {
    /// The first offset that can be asked for.
    pub start_offset: Offset,
    /// The offset after the last record that can be read.
    pub high_watermark: Offset,
    /// The offset below which no transaction is open.
    pub stable_offset: Offset,
    /// An exact count, whatever the gaps.
    pub records: u64,
    /// The size of its segments.
    pub size: Size,
    /// The size of what it keeps for an undo.
    pub set_aside: Size,
    /// Whether it has had to drop some of that.
    pub is_undo_partial: bool,
    /// How many records the last pass under these rules left unjudged.
    pub unjudged: u64,
    /// Where its cleaner stands.
    pub cleaner: CleanerStatus,
    /// How far the pass or dry run that is under way has got.
    pub progress: Option<Progress>,
    /// What keeps its erasures from being complete, apart from their own records.
    pub(crate) erasures_wait_for: Option<String>,
    /// Their receipts have the figures of a pass under the current rules.
    pub(crate) are_receipts_current: bool,
}

/// Says how partitions and their cleaners stand.
pub struct Monitor {
    pub(crate) topics: Arc<Topics>,
    pub(crate) leaders: Arc<Leaders>,
    pub(crate) passes: Arc<Passes>,
}

impl Monitor {
    /// For each of `topics`, each partition's figures in order, or why there are none.
    pub async fn figures(self: &Arc<Self>, topics: &[Arc<Topic>]) -> Vec<Vec<Result<Figures>>> {
        self.leaders.ask(self, topics, GetFigures).await
    }

    /// Those of one topic.
    pub async fn figures_of(self: &Arc<Self>, topic: &Arc<Topic>) -> Vec<Result<Figures>> {
        self.figures(std::slice::from_ref(topic)).await.remove(0)
    }

    /// Until when the topic's last change can be undone, if it can.
    pub async fn undo_status(self: &Arc<Self>, topic: &Arc<Topic>) -> Option<UndoStatus> {
        let rules = Some(topic.rules()).filter(|rules| rules.undo.open.is_some())?;
        UndoStatus::of(&rules, &self.figures_of(topic).await)
    }

    /// Fails unless every partition of the topic is served.
    pub(crate) async fn check_all_answer(self: &Arc<Self>, topic: &Arc<Topic>) -> Result<()> {
        self.figures_of(topic).await.into_iter().try_for_each(|figures| figures.map(drop))
    }

    /// Where the cleaner of one of this broker's replicas stands.
    pub fn status(&self, topic: &Topic, partition: &Arc<Partition>) -> CleanerStatus {
        if let Some(cause) = partition.decision_failure() {
            return CleanerStatus { state: CleanerState::Blocked, cause: Some(cause) };
        }
        let obstacle = topic.rules().obstacle();
        let mut status = self.passes.with_schedule(topic, partition, |schedule| schedule.status(obstacle));
        let unindexed = topic.indexed(partition).ok().and_then(|indexed| indexed.index().failure(&indexed.source()));
        if let Some(cause) = unindexed.filter(|_| status.state == CleanerState::Idle) {
            return CleanerStatus {
                state: CleanerState::Blocked,
                cause: Some(format!("it is served as stored: {cause}")),
            };
        }
        if status.state == CleanerState::Idle && !self.topics.settings().cleaner_enabled {
            status.cause.get_or_insert_with(|| "log.cleaner.enable is false".into());
        }
        if status.state == CleanerState::Idle {
            status.cause = doubt_about(&self.topics.parts().replicas.clock).or(status.cause);
        }
        status
    }

    /// How far its pass or dry run that is under way has got.
    pub fn progress(&self, topic: &Topic, partition: &Arc<Partition>) -> Option<Progress> {
        self.passes.with_schedule(topic, partition, |schedule| schedule.progress())
    }

    /// What that cleaner had left to do when it was last free to say.
    pub fn backlog(&self, topic: &Topic, partition: &Arc<Partition>) -> Backlog {
        self.passes.with_schedule(topic, partition, |schedule| schedule.backlog())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct GetFigures;

impl LeaderRequest for GetFigures {
    const NAME: &'static str = "figures";
    const PACE: Pace = Pace::Quick;
    type Response = Figures;
}

impl LeaderHandler<GetFigures> for Monitor {
    async fn answer(
        self: Arc<Self>,
        topic: Arc<Topic>,
        partition: Arc<Partition>,
        _: Arc<GetFigures>,
    ) -> Result<Figures> {
        let measured = partition.clone();
        let segments = blocking(move || measured.log().segments()).await;
        let cleaner = self.status(&topic, &partition);
        let undo = topic.rules().undo.open.map(|undo| undo.id);
        let set_aside = partition.log().set_aside().filter(|list| Some(list.undo) == undo);
        Ok(self.passes.with_schedule(&topic, &partition, |schedule| Figures {
            start_offset: partition.start_offset(),
            stable_offset: partition.stable_offset(),
            high_watermark: partition.high_watermark(),
            records: segments.iter().map(|segment| segment.records).sum(),
            size: segments.iter().map(|segment| segment.size).sum(),
            set_aside: set_aside.as_ref().map_or(Size(0), |list| list.size()),
            is_undo_partial: set_aside.is_some_and(|list| list.is_partial),
            cleaner,
            unjudged: schedule.unjudged(),
            progress: schedule.progress(),
            erasures_wait_for: partition.decision_failure().or_else(|| schedule.erasures_wait_for()),
            are_receipts_current: schedule.are_receipts_current(),
        }))
    }
}

/// Until when a topic's last change can be undone, and at what cost.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct UndoStatus {
    /// When its policy or its cleaning settings changed.
    pub changed_at: Timestamp,
    /// The deadline. There is none while the change has yet to take effect, or once an undo has begun.
    pub until: Option<Timestamp>,
    /// Whether an undo has begun, and is not complete.
    pub under_way: bool,
    /// What is set aside, on one replica of each partition.
    pub bytes: Size,
    /// Whether some of what was removed has been dropped, for lack of room or for damage.
    pub partial: bool,
}

impl UndoStatus {
    /// That of a topic with these `rules`, whose partitions have these `figures`.
    pub fn of(rules: &Rules, figures: &[Result<Figures>]) -> Option<Self> {
        let known = || figures.iter().flatten();
        Self::with(rules, known().map(|it| it.set_aside).sum(), known().any(|it| it.is_undo_partial))
    }

    pub(crate) fn with(rules: &Rules, bytes: Size, partial: bool) -> Option<Self> {
        let under_way = rules.undo.is_under_way();
        let until = rules.undo_deadline().filter(|_| !under_way);
        Some(Self { changed_at: rules.undo.open.as_ref()?.changed_at, until, under_way, bytes, partial })
    }
}
