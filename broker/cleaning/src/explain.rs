//! Why a record stays and until when, or which run removed it; and the runs themselves.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_base::{Result, TopicId, blocking};
use weir_cleaner::{Cleaner, Fate, Finding, History, Job, Moment, Reason, Run, RunHeader};
use weir_log::{Batch, Offset, Size};
use weir_partition::{Partition, SegmentState};
use weir_topics::calls::{QUICK, Request, Router, call_others};
use weir_topics::{Position, Topic, Topics};

use crate::explanation::{explanation, why};
use crate::passes::Passes;
use crate::{CleanReport, CleaningError, Explanation};

/// A past pass, over all the partitions that it covered.
#[derive(Clone, Debug)]
pub struct RunReport {
    /// Which pass.
    pub header: RunHeader,
    /// The partitions.
    pub partitions: Vec<u32>,
    /// Its figures and samples.
    pub report: CleanReport,
}

/// Says why records stay, and why they went.
pub struct Explainer {
    pub(crate) topics: Arc<Topics>,
    pub(crate) passes: Arc<Passes>,
}

impl Explainer {
    /// The runs that the topic remembers, newest first. Each is remembered by the broker that ran it.
    pub async fn runs(&self, topic: &str) -> Result<Vec<RunReport>> {
        let topic = self.topics.get(topic)?;
        let mut all = runs_here(&topic).await?;
        let others = call_others(self.topics.brokers(), ListRuns { topic: topic.id().clone() }, QUICK).await;
        all.extend(others.into_values().flatten().flatten());
        all.sort_by_key(|&(partition, _)| partition);

        let mut runs: BTreeMap<u64, RunReport> = BTreeMap::new();
        for (partition, run) in all {
            let whole = runs.entry(run.header.id).or_insert_with(|| RunReport {
                header: run.header.clone(),
                partitions: Vec::new(),
                report: CleanReport::default(),
            });
            whole.header.started_at = whole.header.started_at.min(run.header.started_at);
            whole.header.finished_at = whole.header.finished_at.max(run.header.finished_at);
            whole.header.interrupted |= run.header.interrupted;
            whole.partitions.push(partition);
            whole.report.add(partition, run.report, Vec::new());
        }
        Ok(runs.into_values().rev().collect())
    }

    /// Explains one offset that has been written.
    pub async fn explain(&self, topic: &Arc<Topic>, partition: &Arc<Partition>, offset: Offset) -> Result<Explanation> {
        let end = partition.high_watermark();
        if !(Offset(0)..end).contains(&offset) {
            return Err(CleaningError::Unwritten { offset, end }.into());
        }
        // A record that has gone needs no policy to say so, and the policy may be broken.
        if has_record(topic, partition, offset).await?
            && let Some(explanation) = self.explain_present(topic, partition, offset).await?
        {
            return Ok(explanation);
        }
        let mut removal = removal_here(partition, offset).await?;
        if removal.is_none() {
            let request = FindRemoval { topic: topic.id().clone(), index: partition.index(), offset };
            let others = call_others(self.topics.brokers(), request, QUICK).await;
            removal = others.into_values().find_map(|answer| answer.ok()?);
        }
        let message = match &removal {
            Some((run, reason)) => format!("run {} removed it because {}", run.id, why(*reason)),
            None if offset < partition.start_offset() => "it is before the log's start".into(),
            None => "it was removed by a run that is no longer remembered".into(),
        };
        let (run, reason) = removal.unzip();
        let (run, removed_at) = run.map(|run| (run.id, run.finished_at)).unzip();
        Ok(Explanation { offset, facts: None, fate: Fate::Removed, reason, until: None, run, removed_at, message })
    }

    /// `None` if a pass has removed the record meanwhile.
    async fn explain_present(
        &self,
        topic: &Arc<Topic>,
        partition: &Arc<Partition>,
        offset: Offset,
    ) -> Result<Option<Explanation>> {
        let (sender, found) = std::sync::mpsc::channel();
        let keep = move |explanation: Explanation| drop(sender.send(explanation));
        self.inspect(topic, partition, offset..offset + 1, Moment::Now, move |found| keep(explanation(found))).await?;
        let Ok(mut explanation) = found.try_recv() else { return Ok(None) };
        note_obstacle(topic, &mut explanation);
        Ok(Some(explanation))
    }

    /// A partition's segments, with their records' fates. It takes about as long as a dry run.
    pub async fn census(&self, topic: &Arc<Topic>, partition: &Arc<Partition>) -> Result<Vec<SegmentState>> {
        let counted = self.passes.inquire(topic, partition, topic.rules(), |cleaner, job| cleaner.census(job)).await?;
        let segments = counted.iter().map(|&(segment, _)| segment).collect();
        let states = partition.segment_states(segments, topic.settings().cleaner.retention);
        let with_fates = |(state, (_, fates)): (SegmentState, _)| SegmentState { fates: Some(fates), ..state };
        Ok(states.into_iter().zip(counted).map(with_fates).collect())
    }

    /// Shows `visit` what cleaning would make of each record of a partition, on one of the cleaner's threads.
    /// Transactions' markers are left out.
    pub async fn explain_all(
        &self,
        topic: &Arc<Topic>,
        partition: &Arc<Partition>,
        mut visit: impl FnMut(Explanation) + Send + 'static,
    ) -> Result<()> {
        let unless_marker = move |found: Finding<'_>| {
            if found.ends_transaction.is_none() {
                visit(explanation(found));
            }
        };
        self.inspect(topic, partition, Offset(0)..partition.high_watermark(), Moment::AfterCleaning, unless_marker)
            .await
    }

    async fn inspect(
        &self,
        topic: &Arc<Topic>,
        partition: &Arc<Partition>,
        offsets: Range<Offset>,
        moment: Moment,
        visit: impl FnMut(Finding<'_>) + Send + 'static,
    ) -> Result<()> {
        let inspect = move |cleaner: &mut Cleaner, job: &Job<'_>| cleaner.inspect(job, offsets, moment, visit);
        self.passes.inquire(topic, partition, topic.rules(), inspect).await
    }

    pub(crate) fn serve(&self, router: &mut Router) {
        router.serve(&self.topics, |topics, ListRuns { topic }| async move {
            runs_here(&*topics.known_to_leader(&topic)?).await
        });
        router.serve(&self.topics, |topics, FindRemoval { topic, index, offset }| async move {
            match topics.known_to_leader(&topic)?.replica(index) {
                Some(replica) => removal_here(&replica, offset).await,
                None => Ok(None),
            }
        });
    }
}

/// Adds why no pass will remove a dead record for now, if so.
pub fn note_obstacle(topic: &Topic, explanation: &mut Explanation) {
    if let Some(obstacle) = topic.rules().obstacle().filter(|_| explanation.fate == Fate::Dead) {
        explanation.message += &format!(", but for now {obstacle}");
    }
}

async fn has_record(topic: &Arc<Topic>, partition: &Arc<Partition>, offset: Offset) -> Result<bool> {
    topic.await_readable(partition, Position::At(offset)).await;
    let partition = partition.clone();
    blocking(move || {
        let range = match partition.read(offset..partition.high_watermark(), Size(0)) {
            Ok(Some(range)) => range,
            Err(error) if !matches!(error.log(), Some(weir_log::Error::OutOfRange { .. })) => return Err(error),
            _ => return Ok(false),
        };
        let mut buffer = Vec::new();
        // One whose records cannot be read is left for the inspection to report.
        let mut has_it = |batch: Batch<'_>| {
            batch.records(&mut buffer).map_or(true, |mut all| all.any(|it| it.map_or(true, |it| it.offset == offset)))
        };
        Ok(range.batches().any(&mut has_it))
    })
    .await
}

async fn runs_here(topic: &Topic) -> Result<Vec<(u32, Run)>> {
    let partitions = topic.open_partitions();
    blocking(move || {
        let mut runs = Vec::new();
        for partition in partitions {
            runs.extend(History::read(partition.log().folder())?.runs.into_iter().map(|run| (partition.index(), run)));
        }
        Ok(runs)
    })
    .await
}

/// It waits for any pass, which may be removing the record just now and have yet to say so.
async fn removal_here(partition: &Arc<Partition>, offset: Offset) -> Result<Option<(RunHeader, Reason)>> {
    let find = move |partition: &Partition| {
        let folder = partition.log().folder();
        Ok(History::read(folder)?.find(folder, offset)?.map(|(run, reason)| (run.header.clone(), reason)))
    };
    partition.with_cleaner(find).await
}

/// Which runs do you remember, each with its partition?
#[derive(Clone, Serialize, Deserialize)]
struct ListRuns {
    topic: TopicId,
}

impl Request for ListRuns {
    const NAME: &'static str = "list_runs";
    type Response = Vec<(u32, Run)>;
}

/// Which of your runs removed this offset, and why?
#[derive(Clone, Serialize, Deserialize)]
struct FindRemoval {
    topic: TopicId,
    index: u32,
    offset: Offset,
}

impl Request for FindRemoval {
    const NAME: &'static str = "find_removal";
    type Response = Option<(RunHeader, Reason)>;
}
