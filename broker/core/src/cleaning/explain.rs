//! Why a record stays and until when, or which run removed it; and the runs themselves.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};
use weir_cleaner::{Facts, Fate, Finding, History, Moment, Reason, Run, RunHeader};
use weir_log::{Offset, Timestamp};

use super::CleanReport;
use super::pass::{Occasion, Pass};
use crate::cluster::Request;
use crate::{Broker, Error, Partition, Result, SegmentState, Topic, blocking};

/// What became of one offset, or will.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Explanation {
    /// The offset.
    pub offset: Offset,
    /// What the policy says of its record, if that is there and can be judged.
    #[schemars(with = "Option<BTreeMap<String, Value>>")]
    pub facts: Option<Value>,
    /// What becomes of it.
    pub fate: Fate,
    /// Why it is or was dead.
    pub reason: Option<Reason>,
    /// When the clock alone will change its fate, or let it go.
    pub until: Option<Timestamp>,
    /// The run that removed it, if that is remembered.
    pub run: Option<u64>,
    /// When that run ended.
    pub removed_at: Option<Timestamp>,
    /// All of that in a sentence.
    pub message: String,
}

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

impl Broker {
    /// The runs that the topic remembers, newest first. Each is remembered by the broker that ran it.
    pub async fn runs(&self, topic: &str) -> Result<Vec<RunReport>> {
        let topic = self.topic(topic)?;
        let (mut all, mut runs) = (topic.runs_here().await?, BTreeMap::<u64, RunReport>::new());
        if let Some(cluster) = self.cluster() {
            let others = cluster.ask_all::<Vec<(u32, Run)>>(&Request::Runs(topic.id.clone()), None).await;
            all.extend(others.into_values().flatten().flatten());
            all.sort_by_key(|&(partition, _)| partition);
        }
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
    pub async fn explain(
        self: &Arc<Self>,
        topic: &Arc<Topic>,
        partition: &Arc<Partition>,
        offset: Offset,
    ) -> Result<Explanation> {
        let end = partition.high_watermark();
        if !(Offset(0)..end).contains(&offset) {
            return Err(Error::Unwritten { offset, end });
        }
        // A record that has gone needs no policy to say so, and the policy may be broken.
        if topic.has_record(partition, offset).await? {
            let (found, only) = std::sync::mpsc::channel();
            self.inspect(topic, partition, offset..offset + 1, Moment::Now, move |explanation| {
                drop(found.send(explanation))
            })
            .await?;
            if let Ok(mut explanation) = only.try_recv() {
                let obstacle = topic.rules().obstacle().filter(|_| explanation.fate == Fate::Dead);
                if let Some(cause) = obstacle.and_then(|status| status.cause) {
                    explanation.message += &format!(", but for now {cause}");
                }
                return Ok(explanation);
            }
        }
        let mut removal = partition.removal_of(offset).await?;
        if let Some(cluster) = self.cluster().filter(|_| removal.is_none()) {
            let others = cluster.ask_all(&Request::Removal(topic.id.clone(), partition.index(), offset), None).await;
            removal = others.into_values().find_map(|answer| answer.ok()?);
        }
        let (run, reason) = removal.unzip();
        let message = match (&run, reason) {
            (Some(run), Some(reason)) => format!("run {} removed it because {}", run.id, why(reason)),
            _ if offset < partition.start_offset() => "it is before the log's start".into(),
            _ => "it was removed by a run that is no longer remembered".into(),
        };
        let (run, removed_at) = run.map(|run| (run.id, run.finished_at)).unzip();
        Ok(Explanation { offset, facts: None, fate: Fate::Removed, reason, until: None, run, removed_at, message })
    }

    /// A partition's segments, with their records' fates. It takes about as long as a dry run.
    pub async fn census(self: &Arc<Self>, topic: &Arc<Topic>, partition: &Arc<Partition>) -> Result<Vec<SegmentState>> {
        let pass = Pass::new(topic, partition, topic.rules(), Occasion::Inquiry);
        let counted = self.with_job(&pass, |cleaner, job| cleaner.census(job), |_, _, _, _| ()).await;
        let counted = counted.map_err(|error| super::request::failure(topic, partition.index(), error))?;
        let states = partition.states(counted.iter().map(|&(segment, _)| segment).collect(), &topic.settings());
        let with_fates = |(state, (_, fates)): (SegmentState, _)| SegmentState { fates: Some(fates), ..state };
        Ok(states.into_iter().zip(counted).map(with_fates).collect())
    }

    /// Shows `visit` each record of a partition among `offsets`, on one of the cleaner's threads.
    pub async fn inspect(
        self: &Arc<Self>,
        topic: &Arc<Topic>,
        partition: &Arc<Partition>,
        offsets: Range<Offset>,
        moment: Moment,
        mut visit: impl FnMut(Explanation) + Send + 'static,
    ) -> Result<()> {
        let pass = Pass::new(topic, partition, topic.rules(), Occasion::Inquiry);
        let inspected = self.with_job(
            &pass,
            move |cleaner, job| cleaner.inspect(job, offsets, moment, |found| visit(explanation(found))),
            |_, _, _, _| (),
        );
        inspected.await.map_err(|error| super::request::failure(topic, partition.index(), error))
    }
}

impl Topic {
    /// The runs that this broker remembers, each with its partition.
    pub(crate) async fn runs_here(&self) -> Result<Vec<(u32, Run)>> {
        let (partitions, mut runs) = (self.open_partitions(), Vec::new());
        blocking(move || {
            for partition in partitions {
                runs.extend(
                    History::read(partition.log.folder())?.runs.into_iter().map(|run| (partition.index(), run)),
                );
            }
            Ok(runs)
        })
        .await
    }
}

impl Partition {
    /// The run on this broker that removed `offset` and why, if that is remembered.
    pub(crate) async fn removal_of(&self, offset: Offset) -> Result<Option<(RunHeader, Reason)>> {
        // Behind any pass that is removing it just now, and has yet to say so.
        let (_no_pass, folder) = (self.cleaner.lock().await, self.log.folder().clone());
        blocking(move || {
            Ok(History::read(&folder)?.find(&folder, offset)?.map(|(run, reason)| (run.header.clone(), reason)))
        })
        .await
    }
}

fn why(reason: Reason) -> &'static str {
    match reason {
        Reason::Superseded => "other records of its key outrank it",
        Reason::Spent => "it is a tombstone that has had nothing to hide for delete.retention.ms",
        Reason::Expired => "its expire_at has come",
        Reason::Erased => "its subject was erased",
        Reason::Retention => "retention has passed it",
    }
}

fn explanation(found: Finding<'_>) -> Explanation {
    let dead = found.reason.map(why).unwrap_or_default();
    let message = match (found.fate, &found.verdict) {
        (Fate::Unjudged, Err(cause)) => format!("it stays because the policy failed on it: {cause}"),
        (Fate::Held, _) if found.is_under_hold => format!("{dead}, but its subject is under a hold"),
        (Fate::Held, _) => format!("{dead}, but it stays until its keep_until"),
        (Fate::Pinned, _) => format!("{dead}, but it stays while another record would come back without it"),
        (Fate::Dead, _) if found.until.is_some() => {
            format!("{dead}; it can go once it is older than min.compaction.lag.ms")
        }
        (Fate::Dead, _) => format!("{dead}; a pass will remove it"),
        (_, Ok(Facts { tombstone: true, .. })) if found.until.is_none() => {
            "it is a tombstone that stays while it hides a record".into()
        }
        _ if found.until.is_some() => "it stays until it expires or is spent".into(),
        _ => "nothing supersedes, expires or erases it".into(),
    };
    let Finding { record, verdict, fate, reason, until, .. } = found;
    Explanation {
        offset: record.offset,
        facts: verdict.ok().map(shown),
        fate,
        reason,
        until,
        run: None,
        removed_at: None,
        message,
    }
}

fn shown(stated: Facts<'_>) -> Value {
    let Facts { key, version, tombstone, keep_versions, keep_until, expire_at, subject, erases_subject, .. } = stated;
    let mut facts = json!({
        "version": version,
        "tombstone": tombstone,
        "keep_versions": keep_versions,
        "keep_until": keep_until,
        "expire_at": expire_at,
        "erases_subject": erases_subject,
    });
    if let Some(cross_check) = stated.cross_check {
        facts["cross_check"] = cross_check.into();
    }
    let timeline = stated.timeline.map(|timeline| ("timeline", Some(timeline)));
    for (name, bytes) in [("key", key), ("subject", subject)].into_iter().chain(timeline) {
        match bytes.map(str::from_utf8).transpose() {
            Ok(text) => facts[name] = text.into(),
            Err(_) => facts[format!("{name}_base64")] = BASE64_STANDARD.encode(bytes.unwrap_or_default()).into(),
        }
    }
    facts
}
