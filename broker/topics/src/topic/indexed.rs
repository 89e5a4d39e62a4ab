//! A partition's key index under its topic's rules of one moment, and how it is kept up to date.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use weir_base::{Result, blocking};
use weir_cleaner::{IndexSource, KeyIndex, Orders, PartitionName, Policy};
use weir_log::Offset;
use weir_partition::Partition;

use crate::{Indexing, Metered, Rules, TopicCounts, TopicError};

/// A reader brings the index up to date by itself if that is behind by no more offsets than this, in so many steps.
const SHORT_LAG: i64 = 100_000;
const SHORT_STEPS: usize = 8;
/// How soon a reader that is held back by a pass looks again.
const RECHECK: Duration = Duration::from_millis(20);

/// Whether an index has the records that a reader needs it to.
pub enum Readiness {
    Ready,
    /// It is being brought up to date, which [`await_index`] waits for.
    Behind,
    /// It cannot be for now, for this cause.
    Blocked(String),
}

/// A partition, and all that its key index goes by.
#[derive(Clone)]
pub struct Indexed {
    pub(crate) partition: Arc<Partition>,
    pub(crate) rules: Rules,
    topic: Arc<str>,
    policy: Option<Metered<Arc<dyn Policy>>>,
    orders: Orders,
    indexing: Arc<Indexing>,
}

impl Indexed {
    /// Fails if the policy is not loaded.
    pub(super) fn new(
        topic: Arc<str>,
        partition: &Arc<Partition>,
        rules: Rules,
        counts: &Arc<TopicCounts>,
        indexing: &Arc<Indexing>,
    ) -> Result<Self> {
        let unloaded = |cause: String| TopicError::Unindexed { partition: partition.name().into(), cause };
        let policy = rules.policy.as_ref().map(|slot| slot.last_loaded()).transpose().map_err(unloaded)?;
        Ok(Self {
            policy: policy.map(|policy| Metered::new(policy as Arc<dyn Policy>, counts)),
            orders: rules.orders.for_partition(partition.index()),
            partition: partition.clone(),
            rules,
            topic,
            indexing: indexing.clone(),
        })
    }

    /// The index.
    pub fn index(&self) -> &KeyIndex {
        &self.partition.indexer().index
    }

    /// What each call to it is given.
    pub fn source(&self) -> IndexSource<'_> {
        IndexSource {
            log: self.partition.log(),
            partition: PartitionName { topic: &self.topic, index: self.partition.index() },
            config: &self.rules.settings.cleaner,
            policy: self.policy.as_ref().map(|policy| policy as &dyn Policy),
            seed: self.rules.orders.seed,
            orders: &self.orders,
            orders_version: self.rules.version.orders,
            permit: &self.rules.permit,
            memory: &self.indexing.memory,
        }
    }

    /// Has the index take in the records below `end`: at once if they are few. This blocks on the disk.
    pub(crate) fn reach(&self, end: Offset) -> Readiness {
        let source = self.source();
        if let Some(cause) = self.index().failure(&source) {
            self.start_catching_up();
            return Readiness::Blocked(cause);
        }
        let indexed_to = self.index().end(&source);
        if indexed_to.is_some_and(|indexed_to| indexed_to >= end) {
            return Readiness::Ready;
        }
        let lag = end - indexed_to.unwrap_or(self.partition.start_offset());
        if lag <= SHORT_LAG && !self.index().is_resting(&source) {
            match self.index().catch_up(&source, end, SHORT_STEPS) {
                Ok(true) => return Readiness::Ready,
                Ok(false) => {}
                Err(_) => return self.index().failure(&source).map_or(Readiness::Behind, Readiness::Blocked),
            }
        }
        self.start_catching_up();
        Readiness::Behind
    }

    /// Starts a task that takes in all that is committed, unless there is one or no need, or the last has only just failed.
    pub fn start_catching_up(&self) {
        let source = self.source();
        if self.index().is_resting(&source)
            || self.index().is_current(&source) && self.index().failure(&source).is_none()
        {
            return;
        }
        let Some(turn) = self.partition.indexer().try_begin() else { return };
        let indexed = Arc::new(self.clone());
        tokio::spawn(async move {
            indexed.catch_up().await;
            drop(turn);
        });
    }

    async fn catch_up(self: Arc<Self>) {
        let end = self.partition.stable_offset();
        let epoch = self.partition.serving_epoch();
        loop {
            let _turn = self.indexing.turns.acquire().await;
            let is_same_term = epoch.is_some() && self.partition.serving_epoch() == epoch && self.partition.is_open();
            if !is_same_term || self.rules.permit.check().is_err() {
                return;
            }
            let indexed = self.clone();
            let step = move || indexed.index().catch_up(&indexed.source(), end, 1);
            // The index remembers a failure, for those who ask.
            if blocking(step).await.unwrap_or(true) {
                return;
            }
        }
    }

    pub(crate) fn blocked_by(&self, cause: impl ToString) -> weir_base::Error {
        TopicError::Unindexed { partition: self.partition.name().into(), cause: cause.to_string() }.into()
    }

    /// An error of the index's, as one of the broker's.
    pub(crate) fn failed(&self, error: weir_cleaner::Error) -> weir_base::Error {
        match error {
            weir_cleaner::Error::Log(error) => error.into(),
            other => self.blocked_by(other),
        }
    }
}

/// Waits until a read that was held back is worth trying again.
pub async fn await_index(partition: &Partition) {
    if partition.indexer().is_busy() { partition.indexer().await_idle().await } else { sleep(RECHECK).await }
}
