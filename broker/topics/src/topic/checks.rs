//! What a producer may send, and the recompression of a topic that names a codec.

use weir_base::Result;
use weir_log::batch::{Flaw, set_max_timestamp};
use weir_log::{Batch, Codec, Offset, Size, Timestamp, TimestampType};
use weir_partition::Partition;
use weir_settings::TopicSettings;

use super::routing::Partitioner;
use crate::TopicError;

/// Checks a batch as a client has encoded it, and makes it what is to be stored.
pub fn admit_batch(
    batch: &mut Vec<u8>,
    settings: &TopicSettings,
    partitioner: Option<Partitioner>,
    sent_to: &Partition,
) -> Result<()> {
    sent_to.log().validate(batch)?;
    let largest = check_batch(batch, settings, partitioner, sent_to)?;
    apply_compression_type(batch, settings).map_err(weir_log::Error::from)?;
    Ok(set_max_timestamp(batch, largest).map_err(weir_log::Error::from)?)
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
fn check_batch(
    bytes: &[u8],
    settings: &TopicSettings,
    mut partitioner: Option<Partitioner>,
    sent_to: &Partition,
) -> Result<Timestamp> {
    let now = sent_to.log().clock().now();
    let batch = Batch::frame(bytes).map_err(weir_log::Error::from)?;
    let faults = [
        (batch.size() != Size::of(bytes), "is followed by another; send one batch for each partition"),
        (batch.base_offset() != Offset(0), "has a base offset other than 0"),
        (
            batch.is_control() || batch.delete_horizon().is_some() || batch.is_brokers_own(),
            "has a flag that only a broker may set",
        ),
        (batch.is_transactional() && batch.producer_id() < 0, "is part of a transaction, and has no producer id"),
        (batch.producer_id() >= 0 && batch.base_sequence() < 0, "has a producer id and no sequence number"),
        (batch.has_linked_blocks(), "has linked LZ4 blocks, which Java clients cannot read; make them independent"),
    ];
    if let Some((_, fault)) = faults.iter().find(|(is_so, _)| *is_so) {
        return Err(TopicError::InvalidRecord { cause: format!("the batch {fault}") }.into());
    }
    if batch.has_log_append_time() && settings.log.timestamp_type == TimestampType::CreateTime {
        let cause = "the batch says LogAppendTime, which only a broker may set".into();
        return Err(TopicError::InvalidTimestamp { cause }.into());
    }

    let mut buffer = Vec::new();
    let mut largest = Timestamp::NONE;
    for record in batch.records_within(settings.max_decompressed, &mut buffer).map_err(weir_log::Error::from)? {
        let record = record.map_err(weir_log::Error::from)?;
        let placed = |cause: String| format!("record {} of the batch: {cause}", record.offset);
        let invalid = |cause: String| TopicError::InvalidRecord { cause: placed(cause) };
        check_key(settings, record.key).map_err(invalid)?;
        check_timestamp(settings, record.timestamp, now)
            .map_err(|cause| TopicError::InvalidTimestamp { cause: placed(cause) })?;
        if batch.codec() != Codec::None && record.body_size() > settings.max_decompressed_record {
            let limit = settings.max_decompressed_record;
            let cause = format!("it expands to more than {limit} bytes; raise max.decompressed.message.bytes");
            return Err(invalid(cause).into());
        }
        if let Some(partitioner) = &mut partitioner {
            partitioner.check(record, sent_to.index()).map_err(invalid)?;
            partitioner.check_had_schemas()?;
        }
        largest = largest.max(record.timestamp);
    }
    Ok(largest)
}

pub fn check_key(settings: &TopicSettings, key: Option<&[u8]>) -> Result<(), String> {
    if key.is_none() && settings.cleaner.compact && !settings.has_policy() {
        return Err("it has no key, which a compacted topic without a policy needs".into());
    }
    Ok(())
}

pub fn check_timestamp(settings: &TopicSettings, timestamp: Timestamp, now: Timestamp) -> Result<(), String> {
    let (before, after) = settings.timestamp_window;
    let beyond = |setting: &str| format!("is further from the broker's time, {now}, than {setting} allows");
    let cause = match timestamp {
        _ if settings.log.timestamp_type == TimestampType::LogAppendTime => return Ok(()),
        Timestamp::NONE => return Ok(()),
        Timestamp(..0) => "is negative".into(),
        _ if before.is_some_and(|most| now.since(timestamp) > most) => beyond("message.timestamp.before.max.ms"),
        _ if after.is_some_and(|most| timestamp.since(now) > most) => beyond("message.timestamp.after.max.ms"),
        _ => return Ok(()),
    };
    Err(format!("its timestamp {timestamp} {cause}; timestamps are epoch milliseconds"))
}
