//! Turns loose records into batches, and takes those to their partitions' leaders.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use weir_base::{Error, ErrorKind, Result, TopicId, blocking, detached};
use weir_log::batch::make_transactional;
use weir_log::{Appended, Batch, BatchBuilder, Header, NewRecord, Offset, Size, Timestamp, TransactionNumber};
use weir_partition::Partition;
use weir_settings::TopicSettings;

use crate::calls::{Request, Router, call};
use crate::topic::checks::{check_key, check_timestamp};
use crate::topic::refusal::PolicyCheck;
use crate::topic::routing::{Partitioner, partition_for_key};
use crate::{Enrolment, Landing, PartitionId, Routes, Topic, TopicError, Topics};

/// A reader gets whole batches, so they are kept small even where the limits allow more.
const BATCH_TARGET: Size = Size::kib(64);

/// How soon batches that found no leader look again.
const PAUSE: Duration = Duration::from_millis(20);

/// A record as a producer gives it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Submitted<'a> {
    /// By default the key chooses, or else the key that the topic's policy gives the record.
    pub partition: Option<i64>,
    /// By default the broker's time.
    pub timestamp: Option<Timestamp>,
    /// The key, unless null.
    pub key: Option<&'a [u8]>,
    /// The value, unless null.
    pub value: Option<&'a [u8]>,
    /// The headers, in order.
    pub headers: &'a [Header<'a>],
}

/// Records on their way to being written. They are checked and encoded one by one, and none is written unless all pass.
pub struct Prepared {
    topic: Arc<Topic>,
    settings: Arc<TopicSettings>,
    partitions: usize,
    partitioner: Option<Partitioner>,
    policy_check: Option<PolicyCheck>,
    /// For keyless records that the policy gives nothing to go by.
    keyless_partition: u32,
    now: Timestamp,
    batches: BTreeMap<u32, BatchBuilder>,
    routes: Routes,
}

/// Whether batches may go on to other brokers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    AnyLeader,
    ThisBroker,
}

/// How far one partition's batches have come.
enum Progress {
    /// They are in this broker's log, and have yet to be committed.
    Appended(Arc<Partition>, Appended),
    /// This broker does not lead the partition.
    Unsent(Vec<u8>),
    Failed(Error),
}

impl Prepared {
    /// Starts a request to produce.
    pub fn new(topic: &Arc<Topic>) -> Self {
        let rules = topic.rules();
        let partitions = topic.partition_count();
        Self {
            topic: topic.clone(),
            partitioner: Partitioner::new(topic.name(), &rules, partitions),
            policy_check: PolicyCheck::new(topic.name(), &rules),
            settings: rules.settings,
            partitions,
            keyless_partition: topic.next_keyless_partition(),
            now: topic.clock.now(),
            batches: BTreeMap::new(),
            routes: Routes::default(),
        }
    }

    /// Adds a record, if the topic allows it.
    pub fn push(&mut self, record: Submitted<'_>) -> Result<()> {
        let Submitted { key, value, headers, .. } = record;
        let timestamp = record.timestamp.unwrap_or(self.now);
        check_key(&self.settings, key).map_err(|cause| TopicError::InvalidRecord { cause })?;
        check_timestamp(&self.settings, timestamp, self.now).map_err(|cause| TopicError::InvalidTimestamp { cause })?;
        let parts = headers.iter().flat_map(|header| [Some(header.key), header.value]).chain([key, value]);
        let size = parts.flatten().map(Size::of).sum();
        let limit = self.settings.max_decompressed;
        if size > limit {
            return Err(weir_log::Error::TooLarge { size, setting: "message.max.decompressed.bytes", limit }.into());
        }
        let new = NewRecord { timestamp, key, value, headers };
        let route = match (record.partition, key) {
            (Some(index), _) => Some(self.topic.check_index(index)?),
            (None, Some(key)) => Some(partition_for_key(key, self.partitions) as u32),
            (None, None) => {
                let routed = self.partitioner.as_mut().map_or(Ok(None), |partitioner| partitioner.route(new));
                let routed = routed.map_err(|cause| TopicError::InvalidRecord { cause })?;
                self.partitioner.iter_mut().try_for_each(Partitioner::check_had_schemas)?;
                routed.map(|index| index as u32)
            }
        };
        let index = route.unwrap_or(self.keyless_partition);
        if let Some(check) = &mut self.policy_check {
            check.check_record(index, new)?;
        }
        let new_builder =
            || BatchBuilder::new(self.settings.codec, self.settings.log.batch_limit().0.min(BATCH_TARGET));
        self.batches.entry(index).or_insert_with(new_builder).push(new);
        self.routes.0.push(route);
        Ok(())
    }

    /// The topic.
    pub fn topic(&self) -> &Arc<Topic> {
        &self.topic
    }

    /// The partitions that have records.
    pub fn partitions(&self) -> impl Iterator<Item = PartitionId> {
        self.batches.keys().map(|&index| PartitionId::of(&self.topic, index))
    }

    /// Where each record is bound.
    pub fn routes(&self) -> &Routes {
        &self.routes
    }

    /// Writes and commits the records, and returns each one's partition and offset.
    pub async fn produce(self) -> Result<Vec<(u32, Offset)>> {
        self.send_and_place(Reach::AnyLeader).await
    }

    /// Like [`Prepared::produce`], but only to partitions that this broker leads.
    pub async fn produce_here(self) -> Result<Vec<(u32, Offset)>> {
        self.send_and_place(Reach::ThisBroker).await
    }

    /// Writes them as all that a transaction has, which must have enrolled their partitions.
    pub async fn produce_in(self, enrolment: Enrolment) -> Result<Landing> {
        detached(self.append_and_commit(Reach::AnyLeader, Some(enrolment))).await
    }

    /// It goes on if the client hangs up, or what was appended would show only with the partition's next write.
    async fn send_and_place(mut self, reach: Reach) -> Result<Vec<(u32, Offset)>> {
        let routes = std::mem::take(&mut self.routes);
        let landing = detached(self.append_and_commit(reach, None)).await?;
        Ok(routes.place(landing).expect("each record was given an offset"))
    }

    async fn append_and_commit(self, reach: Reach, enrolment: Option<Enrolment>) -> Result<Landing> {
        let Self { topic, settings, batches, keyless_partition, .. } = self;
        let enrolled = enrolment.map(|enrolment| enrolment.number);
        let appending = topic.clone();
        let append = move || append_here(&appending, finish(batches, &settings, enrolment)?, enrolled);
        let progress = blocking(append).await;
        let (indexes, deliveries): (Vec<u32>, Vec<_>) = (topic.unless_deleted(progress)?.into_iter())
            .map(|(index, progress)| (index, deliver(&topic, index, progress, reach, enrolled)))
            .unzip();
        let outcomes = join_all(deliveries).await;

        let may_be_written = |outcome: &Result<Range<Offset>>| match outcome {
            Ok(_) => true,
            Err(error) => matches!(error.kind(), ErrorKind::InDoubt | ErrorKind::TooFewReplicasAfterAppend),
        };
        let may_be_partial = enrolment.is_none() && outcomes.len() > 1 && outcomes.iter().any(may_be_written);
        let offsets = match outcomes.into_iter().collect::<Result<Vec<_>>>() {
            Ok(offsets) => Ok(offsets),
            Err(cause) if may_be_partial => Err(TopicError::PartlyWritten { cause }.into()),
            Err(error) => Err(error),
        };
        Ok(Landing { keyless_partition, offsets: indexes.into_iter().zip(topic.unless_deleted(offsets)?).collect() })
    }
}

fn finish(
    builders: BTreeMap<u32, BatchBuilder>,
    settings: &TopicSettings,
    enrolment: Option<Enrolment>,
) -> Result<BTreeMap<u32, Vec<u8>>> {
    let mut batches: BTreeMap<u32, Vec<u8>> = builders.into_iter().map(|(index, it)| (index, it.finish())).collect();
    if let Some(Enrolment { producer, .. }) = enrolment {
        batches.values_mut().try_for_each(|all| make_transactional(all, producer, 0)).map_err(weir_log::Error::from)?;
    }
    let (limit, setting) = settings.log.batch_limit();
    let largest = batches.values().flat_map(|all| Batch::frames(all)).map(|batch| batch.size()).max();
    match largest.filter(|&size| size > limit) {
        Some(size) => Err(weir_log::Error::TooLarge { size, setting, limit }.into()),
        None => Ok(batches),
    }
}

/// Appends the batches of the partitions that this broker leads. An error means that nothing was written.
fn append_here(
    topic: &Topic,
    batches: BTreeMap<u32, Vec<u8>>,
    enrolled: Option<TransactionNumber>,
) -> Result<BTreeMap<u32, Progress>> {
    let mut progress = BTreeMap::new();
    let mut local = Vec::new();
    for (index, bytes) in batches {
        match topic.partition(index.into()) {
            Ok(partition) => local.push((partition, bytes)),
            Err(error) if error.kind() == ErrorKind::NotLeader => drop(progress.insert(index, Progress::Unsent(bytes))),
            Err(error) => return Err(error),
        }
    }
    let is_all_here = progress.is_empty();
    if local.len() + progress.len() > 1 {
        let size: Size = local.iter().map(|(_, bytes)| Size::of(bytes)).sum();
        for (partition, bytes) in &local {
            partition.log().validate(bytes)?;
            partition.log().check_room_to_append(size)?;
        }
    }

    let mut has_appended = false;
    for (partition, mut bytes) in local {
        let index = partition.index();
        let outcome = match topic.append_unchecked(&partition, &mut bytes, enrolled) {
            Ok(appended) => Progress::Appended(partition, appended),
            Err(error) if error.kind() == ErrorKind::NotLeader => Progress::Unsent(bytes),
            Err(error) if !has_appended => return Err(error),
            Err(error) => Progress::Failed(error),
        };
        has_appended |= matches!(outcome, Progress::Appended(..));
        progress.insert(index, outcome);
    }
    // All are written before any is synced, so that the file system can make one commit of them. Batches for other
    // brokers do not wait for that.
    for outcome in progress.values_mut().filter(|_| is_all_here) {
        if let Progress::Appended(partition, appended) = outcome
            && let Err(error) = partition.flush(appended.offsets.end)
        {
            *outcome = Progress::Failed(error);
        }
    }
    Ok(progress)
}

/// Sees one partition's batches through to their commit. They are sent again only where nothing was done.
async fn deliver(
    topic: &Arc<Topic>,
    index: u32,
    mut progress: Progress,
    reach: Reach,
    enrolled: Option<TransactionNumber>,
) -> Result<Range<Offset>> {
    let timeouts = topic.brokers.timeouts();
    let deadline = Instant::now() + timeouts.failover;
    loop {
        let batches = match progress {
            Progress::Appended(partition, appended) => {
                topic.commit(&partition, &appended).await?;
                return Ok(appended.offsets);
            }
            Progress::Failed(error) => return Err(error),
            Progress::Unsent(_) if reach == Reach::ThisBroker => return Err(topic.no_leader(index)),
            Progress::Unsent(batches) => batches,
        };
        let outcome = match topic.brokers.leader(topic.id(), index).filter(|&node| node != topic.brokers.node()) {
            None => Err(topic.no_leader(index)),
            Some(leader) => {
                let request = Produce { topic: topic.id().clone(), index, enrolled, batches: batches.clone() };
                call(&*topic.brokers, leader, request, timeouts.answer * 2).await
            }
        };
        let was_not_taken = |error: &Error| matches!(error.kind(), ErrorKind::NotLeader | ErrorKind::Unreachable);
        if !outcome.as_ref().is_err_and(was_not_taken) || Instant::now() >= deadline {
            return outcome;
        }
        sleep(PAUSE).await;
        progress = append_one(topic, index, batches, enrolled).await;
    }
}

async fn append_one(topic: &Arc<Topic>, index: u32, batches: Vec<u8>, enrolled: Option<TransactionNumber>) -> Progress {
    if !topic.is_led_here(index) {
        return Progress::Unsent(batches);
    }
    let topic = topic.clone();
    match blocking(move || append_here(&topic, [(index, batches)].into(), enrolled)).await {
        Ok(mut progress) => progress.remove(&index).expect("each partition that was given has an outcome"),
        Err(error) => Progress::Failed(error),
    }
}

/// Append and commit these batches.
#[derive(Serialize, Deserialize)]
struct Produce {
    topic: TopicId,
    index: u32,
    enrolled: Option<TransactionNumber>,
    #[serde(skip)]
    batches: Vec<u8>,
}

impl Request for Produce {
    const NAME: &'static str = "produce";
    type Response = Range<Offset>;

    fn body(&mut self) -> Option<&mut Vec<u8>> {
        Some(&mut self.batches)
    }
}

/// Takes the batches that other brokers send on.
pub fn serve_produce(router: &mut Router, topics: &Arc<Topics>) {
    router.serve(topics, |topics, Produce { topic, index, enrolled, batches }| async move {
        let topic = topics.known_to_leader(&topic)?;
        let progress = append_one(&topic, index, batches, enrolled).await;
        deliver(&topic, index, progress, Reach::ThisBroker, enrolled).await
    });
}
