//! Batches that are part of a transaction, and the control batch that ends one in a partition.

use serde::{Deserialize, Serialize};

use super::{Batch, BatchBuilder, BatchMut, Codec, Flaw, NewRecord, at, attribute};
use crate::{Size, Timestamp, TransactionNumber};

/// A marker's key and its value each start with this.
const VERSION: [u8; 2] = [0; 2];

/// Which producer, and which of its lives. A later epoch fences the earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the type's name says what they are")]
pub struct ProducerIdAndEpoch {
    pub id: i64,
    pub epoch: i16,
}

/// How a transaction ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// Its records count for nothing.
    Abort = 0,
    /// They all count.
    Commit = 1,
}

/// The record that decides all of its producer's batches since that producer's last marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TransactionMarker {
    /// Whose transaction it ends.
    pub producer: ProducerIdAndEpoch,
    /// How.
    pub outcome: Outcome,
    /// Which one.
    pub number: TransactionNumber,
}

impl TransactionMarker {
    /// Its control batch, with base offset 0.
    pub fn to_batch(&self, timestamp: Timestamp) -> Vec<u8> {
        let key = [VERSION, (self.outcome as i16).to_be_bytes()].concat();
        let value = [&VERSION[..], &self.number.0.to_be_bytes()].concat();
        let mut builder = BatchBuilder::new(Codec::None, Size(0));
        builder.push(NewRecord { timestamp, key: Some(&key), value: Some(&value), headers: &[] });
        let mut bytes = builder.finish();
        let mut batch = BatchMut(&mut bytes);
        batch.set(at::ATTRIBUTES, (attribute::TRANSACTIONAL | attribute::CONTROL).to_be_bytes());
        batch.set_producer(self.producer);
        batch.seal();
        bytes
    }
}

impl BatchMut<'_> {
    fn set_producer(&mut self, producer: ProducerIdAndEpoch) {
        self.set(at::PRODUCER_ID, producer.id.to_be_bytes());
        self.set(at::PRODUCER_EPOCH, producer.epoch.to_be_bytes());
    }
}

/// Makes `batches`, which lie back to back, part of a transaction of `producer`, from its `sequence` number on.
pub fn make_transactional(mut batches: &mut [u8], producer: ProducerIdAndEpoch, mut sequence: i32) -> Result<(), Flaw> {
    while !batches.is_empty() {
        let frame = Batch::frame(batches)?;
        let attributes = frame.attributes() | attribute::TRANSACTIONAL;
        let count = frame.record_count();
        let len = frame.bytes().len();
        let (bytes, rest) = batches.split_at_mut(len);
        let mut batch = BatchMut(bytes);
        batch.set(at::ATTRIBUTES, attributes.to_be_bytes());
        batch.set(at::BASE_SEQUENCE, sequence.to_be_bytes());
        batch.set_producer(producer);
        batch.seal();
        sequence = sequence.wrapping_add_unsigned(count);
        batches = rest;
    }
    Ok(())
}

impl Batch<'_> {
    /// Its producer's id and epoch.
    pub fn producer(&self) -> ProducerIdAndEpoch {
        ProducerIdAndEpoch { id: self.producer_id(), epoch: self.producer_epoch() }
    }

    /// Whether it has records that a marker decides. One that cleaning has emptied may have outlasted its marker.
    pub fn awaits_marker(&self) -> bool {
        self.is_transactional() && !self.is_control() && self.record_count() > 0
    }

    /// The marker that it holds, if any.
    pub fn transaction_marker(&self) -> Option<TransactionMarker> {
        if !self.is_control() {
            return None;
        }
        let mut buffer = Vec::new();
        let record = self.records(&mut buffer).ok()?.next()?.ok()?;
        let outcome = match record.key?.get(VERSION.len()..)?.first_chunk().copied().map(i16::from_be_bytes)? {
            0 => Outcome::Abort,
            1 => Outcome::Commit,
            _ => return None,
        };
        let number = i32::from_be_bytes(*record.value?.get(VERSION.len()..)?.first_chunk()?);
        Some(TransactionMarker { producer: self.producer(), outcome, number: TransactionNumber(number) })
    }
}
