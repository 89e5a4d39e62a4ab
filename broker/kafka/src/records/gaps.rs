//! How offsets without records are shown to clients.
//!
//! Java, librdkafka and kafka-python reach the end of a log only by reading a batch that ends there,
//! even an empty one. kafkajs and kafka-go never move past an empty batch, and kafka-go fails on two
//! in a row. So a client gets an empty batch only where the log ends without a record.

use std::ops::Range;

use bytes::Bytes;
use weir_broker::Partition;
use weir_log::{Batch, Offset, batch};

/// The version of Fetch that kafka-go's readers send.
const KAFKA_GO_VERSION: i16 = 10;

/// `batches` without the empty ones, except for one that reaches the high watermark `end`.
pub fn without_empty_batches(batches: Bytes, end: Offset) -> Bytes {
    let is_served = |batch: &Batch<'_>| batch.record_count() > 0 || batch.next_offset() == end;
    if Batch::frames(&batches).all(|batch| is_served(&batch)) {
        return batches;
    }
    let served: Vec<&[u8]> = Batch::frames(&batches).filter(is_served).map(|batch| batch.bytes()).collect();
    served.concat().into()
}

/// What takes a client across `offsets`, which have no records and end at the high watermark.
pub fn to_end(partition: &Partition, offsets: Range<Offset>, version: i16) -> Bytes {
    if offsets.is_empty() {
        return Bytes::new();
    }
    // A client checks its position against the epoch of the last batch that it read.
    let epoch = partition.epoch_at(offsets.end + -1);
    let mut bytes = batch::gap(offsets.clone(), epoch);
    if version == KAFKA_GO_VERSION {
        // After a whole response without records, kafka-go 0.4 goes back to offset 1 and repeats the log.
        // After one that ends in the middle of a batch, it keeps its position.
        bytes.extend(batch::cut_off(offsets.end, epoch));
    }
    bytes.into()
}
