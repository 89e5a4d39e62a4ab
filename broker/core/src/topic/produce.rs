//! Turns loose records into batches, and appends them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::join_all;
use weir_log::{Batch, BatchBuilder, Header, NewRecord, Offset, Size, Timestamp, TimestampType};

use super::routing::{Router, partition_for_key};
use super::{Partition, Topic};
use crate::settings::TopicSettings;
use crate::{Error, Result, blocking};

/// A reader gets whole batches, so they are kept small even where the limits allow more.
const BATCH_TARGET: Size = Size::kib(64);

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

/// Records on their way to being written: checked and encoded one by one, then written all or none.
pub struct Prepared {
    topic: Arc<Topic>,
    settings: Arc<TopicSettings>,
    partitions: usize,
    router: Option<Router>,
    /// For keyless records that the policy gives nothing to go by.
    keyless_partition: usize,
    now: Timestamp,
    batches: BTreeMap<usize, BatchBuilder>,
    /// Each record's partition.
    routes: Vec<usize>,
}

impl Topic {
    /// Starts a request to produce.
    pub fn prepare(self: &Arc<Self>) -> Result<Prepared> {
        let partitions = self.partition_count();
        let turn = self.rotation.fetch_add(1, Ordering::Relaxed) % partitions;
        let mut in_turn = (turn..partitions).chain(0..turn);
        let (keyless_partition, now) = match &self.cluster {
            Some(cluster) => {
                let view = cluster.view();
                (
                    in_turn.find(|&index| view.leader(&self.id, index as u32).is_some()).unwrap_or(turn),
                    cluster.clock.now(),
                )
            }
            None => {
                let partition =
                    in_turn.find_map(|index| self.replica(index as u32)).map_or_else(|| self.partition(0), Ok)?;
                (partition.index() as usize, partition.log.clock().now())
            }
        };
        Ok(Prepared {
            topic: self.clone(),
            settings: self.settings(),
            router: self.router(partitions),
            keyless_partition,
            now,
            partitions,
            batches: BTreeMap::new(),
            routes: Vec::new(),
        })
    }
}

impl Prepared {
    /// Adds a record, if the topic allows it.
    pub fn push(&mut self, record: Submitted<'_>) -> Result<()> {
        let Submitted { key, value, headers, .. } = record;
        let timestamp = record.timestamp.unwrap_or(self.now);
        self.settings.check_key(key).map_err(Error::InvalidRecord)?;
        self.settings.check_timestamp(timestamp, self.now).map_err(Error::InvalidTimestamp)?;
        let parts = headers.iter().flat_map(|header| [Some(header.key), header.value]).chain([key, value]);
        let (size, limit) = (parts.flatten().map(Size::of).sum(), self.settings.max_decompressed);
        if size > limit {
            return Err(weir_log::Error::TooLarge { size, setting: "message.max.decompressed.bytes", limit }.into());
        }
        let count = self.partitions;
        let new = NewRecord { timestamp, key, value, headers };
        let index = match (record.partition, key) {
            (Some(index), _) => usize::try_from(index)
                .ok()
                .filter(|&index| index < count)
                .ok_or_else(|| Error::UnknownPartition { topic: self.topic.name.clone(), index, count })?,
            (None, Some(key)) => partition_for_key(key, count),
            (None, None) => {
                let routed = self.router.as_mut().map_or(Ok(None), |router| router.route(new));
                routed.map_err(Error::InvalidRecord)?.unwrap_or(self.keyless_partition)
            }
        };
        let new_builder =
            || BatchBuilder::new(self.settings.codec, self.settings.log.batch_limit().0.min(BATCH_TARGET));
        self.batches.entry(index).or_insert_with(new_builder).push(new);
        self.routes.push(index);
        Ok(())
    }

    /// Writes and commits the records, and returns each one's partition and offset.
    pub async fn produce(self) -> Result<Vec<(u32, Offset)>> {
        let (topic, cluster) = (self.topic.clone(), self.topic.cluster.clone());
        let Some(cluster) = cluster else { return topic.unless_deleted(blocking(move || self.write()).await) };
        self.send(|index, batches| cluster.deliver(&topic, index, batches)).await
    }

    /// The same, but only to partitions that this broker leads.
    pub(crate) async fn produce_here(self) -> Result<Vec<(u32, Offset)>> {
        let topic = self.topic.clone();
        if topic.cluster.is_some() {
            self.send(|index, it| topic.produce_here(index, it)).await
        } else {
            self.produce().await
        }
    }

    /// Has each partition's batches delivered at once.
    async fn send<Delivery: Future<Output = Result<Range<Offset>>>>(
        self,
        deliver: impl Fn(u32, Vec<u8>) -> Delivery,
    ) -> Result<Vec<(u32, Offset)>> {
        let (indexes, (limit, setting)) =
            (Vec::from_iter(self.batches.keys().copied()), self.settings.log.batch_limit());
        let batches: Vec<Vec<u8>> =
            blocking(move || self.batches.into_values().map(BatchBuilder::finish).collect()).await;
        if let Some(size) =
            batches.iter().flat_map(|all| Batch::frames(all)).map(|it| it.size()).find(|&size| size > limit)
        {
            return Err(weir_log::Error::TooLarge { size, setting, limit }.into());
        }
        let outcomes =
            join_all(indexes.iter().zip(batches).map(|(&index, batches)| deliver(index as u32, batches))).await;
        let is_clean = |it: &Result<Range<Offset>>| {
            !matches!(it, Ok(_) | Err(Error::InDoubt(_) | Error::TooFewReplicas { is_written: true, .. }))
        };
        let may_be_partial = outcomes.len() > 1 && !outcomes.iter().all(is_clean);
        match outcomes.into_iter().collect::<Result<Vec<_>>>() {
            Ok(offsets) => Ok(place(self.routes, indexes.into_iter().zip(offsets).collect())),
            Err(error) if may_be_partial => {
                Err(Error::InDoubt(format!("other partitions may have their records, but {error}")))
            }
            Err(error) => self.topic.unless_deleted(Err(error)),
        }
    }

    fn write(self) -> Result<Vec<(u32, Offset)>> {
        let finish =
            |(index, builder): (usize, BatchBuilder)| Ok((self.topic.partition(index as i64)?, builder.finish()));
        let mut batches: Vec<(Arc<Partition>, Vec<u8>)> =
            self.batches.into_iter().map(finish).collect::<Result<_>>()?;
        if batches.len() > 1 {
            let size: Size = batches.iter().map(|(_, bytes)| Size::of(bytes)).sum();
            batches.iter().try_for_each(|(it, bytes)| it.log.validate(bytes).and_then(|()| it.log.check_room(size)))?;
        }
        // All are written before any is synced, so that the file system can make one commit of them.
        let mut offsets = BTreeMap::new();
        let appended = batches.iter_mut().try_for_each(|(partition, bytes)| {
            offsets.insert(partition.index() as usize, self.topic.write(partition, bytes)?.offsets);
            Ok::<_, Error>(())
        });
        let commits = batches.iter().zip(offsets.values()).map(|((partition, _), range)| partition.commit(range.end));
        Vec::from_iter(commits).into_iter().fold(appended, Result::and)?;
        Ok(place(self.routes, offsets))
    }
}

/// Each record's partition and offset, given its partition and the offsets that each partition gave out.
fn place(routes: Vec<usize>, mut offsets: BTreeMap<usize, Range<Offset>>) -> Vec<(u32, Offset)> {
    let next_offset = |index: usize| {
        let range = offsets.get_mut(&index)?;
        let offset = range.start;
        range.start = offset + 1;
        Some((index as u32, offset))
    };
    routes.into_iter().filter_map(next_offset).collect()
}

impl TopicSettings {
    pub(super) fn check_key(&self, key: Option<&[u8]>) -> Result<(), String> {
        if key.is_none() && self.cleaner.compact && self.own.policy().is_none() {
            return Err("it has no key, which a compacted topic without a policy needs".into());
        }
        Ok(())
    }

    pub(super) fn check_timestamp(&self, timestamp: Timestamp, now: Timestamp) -> Result<(), String> {
        let (before, after) = self.timestamp_window;
        let beyond = |setting: &str| format!("is further from the broker's time, {now}, than {setting} allows");
        let cause = match timestamp {
            _ if self.log.timestamp_type == TimestampType::LogAppendTime => return Ok(()),
            Timestamp::NONE => return Ok(()),
            Timestamp(..0) => "is negative".into(),
            _ if before.is_some_and(|most| now.since(timestamp) > most) => beyond("message.timestamp.before.max.ms"),
            _ if after.is_some_and(|most| timestamp.since(now) > most) => beyond("message.timestamp.after.max.ms"),
            _ => return Ok(()),
        };
        Err(format!("its timestamp {timestamp} {cause}; timestamps are epoch milliseconds"))
    }
}
