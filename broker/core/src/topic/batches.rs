//! Batches as clients encode and decode them: checked on the way in, and recompressed if the topic names a codec.

use std::ops::Range;
use std::sync::Arc;

use weir_log::batch::{Flaw, set_max_timestamp};
use weir_log::{Appended, Batch, Codec, FileRange, Offset, Size, Timestamp, TimestampType};

use super::routing::Router;
use super::{Partition, Topic};
use crate::settings::TopicSettings;
use crate::{Error, Result, blocking};

/// What a partition had to offer a reader.
pub struct Fetched {
    /// Whole batches, with at least one record from that offset on. `None` if no such record is left.
    pub batches: Option<FileRange>,
    /// From the log's start to its high watermark.
    pub log: Range<Offset>,
}

impl Topic {
    /// Appends one batch. It is neither durable nor readable until [`Topic::commit`]. This blocks
    /// on the disk, and may take as much memory as the batch expands to.
    pub fn append(&self, partition: &Partition, mut batch: Vec<u8>) -> Result<Appended> {
        let log = &partition.log;
        let mut append = || {
            log.validate(&batch)?;
            let settings = self.settings();
            let router = self.router(self.partition_count());
            let largest = check(&batch, &settings, router, partition)?;
            apply_compression_type(&mut batch, &settings).map_err(weir_log::Error::from)?;
            set_max_timestamp(&mut batch, largest).map_err(weir_log::Error::from)?;
            self.write(partition, &mut batch)
        };
        self.unless_deleted(self.unless_deposed(partition, append()))
    }

    pub(super) fn write(&self, partition: &Partition, batches: &mut [u8]) -> Result<Appended> {
        let appended = partition.append(batches)?;
        self.counts.records_in.add((appended.offsets.end - appended.offsets.start).unsigned_abs());
        self.counts.bytes_in.add(Size::of(batches).0);
        Ok(appended)
    }

    /// Makes what was `appended` durable and readable. Those who wait together share a sync.
    pub async fn commit(&self, partition: &Arc<Partition>, appended: &Appended) -> Result<()> {
        let (mut result, end) = (Ok(()), appended.offsets.end);
        if partition.high_watermark().max(partition.log.synced_offset()) < end {
            let partition = partition.clone();
            result = blocking(move || partition.commit(end)).await;
        }
        // Whoever made the sync may not have been a writer, and so may have woken nobody.
        partition.advance();
        partition.wake();
        if let Some(cluster) = self.cluster.as_ref().filter(|_| result.is_ok()) {
            result = partition.await_commit(appended, cluster.patience()).await;
        }
        self.unless_deleted(result)
    }

    /// Appends and commits batches that a broker has made, if this one leads the partition.
    pub(crate) async fn produce_here(self: &Arc<Self>, index: u32, mut batches: Vec<u8>) -> Result<Range<Offset>> {
        let (topic, partition) = (self.clone(), self.partition(index.into())?);
        let written = partition.clone();
        let append =
            move || topic.write(&written, &mut batches).and_then(|it| written.commit(it.offsets.end).map(|()| it));
        let appended = blocking(append).await?;
        self.commit(&partition, &appended).await.map(|()| appended.offsets)
    }

    /// The batches from `offset` on: up to `max` bytes of them, and at least one that has records.
    /// This blocks on the disk.
    pub fn fetch(&self, partition: &Partition, offset: Offset, max: Size) -> Result<Fetched> {
        let before = partition.high_watermark();
        let batches = match partition.log.read_records(offset, max) {
            Err(weir_log::Error::OutOfRange { .. }) if (before..=partition.log.end_offset()).contains(&offset) => {
                Ok(None)
            }
            other => other,
        };
        let fetched = batches.map(|batches| {
            self.counts.bytes_out.add(batches.as_ref().map_or(0, |batches| Size::of(batches.bytes()).0));
            // With no batches, a later watermark would have the reader wait beyond records that have just come.
            let end = if batches.is_some() { partition.high_watermark() } else { before };
            Fetched { batches, log: partition.start_offset()..end }
        });
        let fetched = partition.check_serves().and(fetched.map_err(Error::from));
        self.unless_deleted(self.unless_deposed(partition, fetched))
    }
}

/// As in Kafka, a batch that already has the topic's codec is stored as it came, whatever its level.
fn apply_compression_type(bytes: &mut Vec<u8>, settings: &TopicSettings) -> Result<(), Flaw> {
    let batch = Batch::frame(bytes)?;
    if !settings.keeps_producers_codec && batch.codec() != settings.codec.codec {
        *bytes = batch.recompress(settings.codec)?;
    }
    Ok(())
}

/// Holds a batch to the rules for what a producer may send, and returns its largest timestamp.
fn check(bytes: &[u8], settings: &TopicSettings, mut router: Option<Router>, sent_to: &Partition) -> Result<Timestamp> {
    let now = sent_to.log.clock().now();
    let batch = Batch::frame(bytes).map_err(weir_log::Error::from)?;
    let faults = [
        (batch.size() != Size::of(bytes), "is followed by another; send one batch for each partition"),
        (batch.base_offset() != Offset(0), "has a base offset other than 0"),
        (batch.is_control() || batch.delete_horizon().is_some(), "has a flag that only a broker may set"),
        (batch.is_transactional(), "is part of a transaction, and weir has none; unset transactional.id"),
        (batch.producer_id() >= 0 && batch.base_sequence() < 0, "has a producer id and no sequence number"),
        (batch.has_linked_blocks(), "has linked LZ4 blocks, which Java clients cannot read; make them independent"),
    ];
    if let Some((_, fault)) = faults.iter().find(|(is_so, _)| *is_so) {
        return Err(Error::InvalidRecord(format!("the batch {fault}")));
    }
    if batch.has_log_append_time() && settings.log.timestamp_type == TimestampType::CreateTime {
        return Err(Error::InvalidTimestamp("the batch says LogAppendTime, which only a broker may set".into()));
    }

    let (mut buffer, mut largest) = (Vec::new(), Timestamp::NONE);
    for record in batch.records_within(settings.max_decompressed, &mut buffer).map_err(weir_log::Error::from)? {
        let record = record.map_err(weir_log::Error::from)?;
        let placed = |cause: String| format!("record {} of the batch: {cause}", record.offset);
        settings.check_key(record.key).map_err(|cause| Error::InvalidRecord(placed(cause)))?;
        settings.check_timestamp(record.timestamp, now).map_err(|cause| Error::InvalidTimestamp(placed(cause)))?;
        if batch.codec() != Codec::None && record.body_size() > settings.max_decompressed_record {
            let limit = settings.max_decompressed_record;
            let cause = format!("it expands to more than {limit} bytes; raise max.decompressed.message.bytes");
            return Err(Error::InvalidRecord(placed(cause)));
        }
        if let Some(router) = &mut router {
            router.check(record, sent_to.index()).map_err(|cause| Error::InvalidRecord(placed(cause)))?;
        }
        largest = largest.max(record.timestamp);
    }
    Ok(largest)
}
