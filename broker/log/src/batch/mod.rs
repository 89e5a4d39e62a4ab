//! Kafka's record batch, format 2: a 61-byte header, then records that may be compressed.

mod builder;
mod codec;
mod record;
mod transaction;
pub mod varint;

pub use builder::{BatchBuilder, NewRecord, cut_off, gap};
pub use codec::{Codec, Compression, MAX_DECOMPRESSED};
pub use record::{Header, Headers, Record, Records};
pub use transaction::{Outcome, ProducerIdAndEpoch, TransactionMarker, make_transactional};

use crate::{LeaderEpoch, Offset, Size, Timestamp, crc};

/// The length of a batch without records.
pub const HEADER_LEN: usize = 61;

/// Where each field of the header starts.
mod at {
    pub const BASE_OFFSET: usize = 0;
    pub const LENGTH: usize = 8;
    pub const LEADER_EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    pub const CRC: usize = 17;
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const BASE_TIMESTAMP: usize = 27;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const PRODUCER_ID: usize = 43;
    pub const PRODUCER_EPOCH: usize = 51;
    pub const BASE_SEQUENCE: usize = 53;
    pub const RECORD_COUNT: usize = 57;
}

/// The bits of the header's attributes.
mod attribute {
    pub const CODEC: u16 = 0b111;
    pub const LOG_APPEND_TIME: u16 = 1 << 3;
    pub const TRANSACTIONAL: u16 = 1 << 4;
    pub const CONTROL: u16 = 1 << 5;
    pub const DELETE_HORIZON: u16 = 1 << 6;
}

const MAGIC: u8 = 2;

/// With no producer id, this producer epoch says that the broker wrote the batch. Clients ignore it there.
const BROKERS_EPOCH: i16 = i16::from_be_bytes(*b"wr");

/// Why some bytes are not a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum Flaw {
    #[error("the bytes end too soon")]
    Incomplete,
    #[error("the batch's header is malformed")]
    Header,
    #[error("the batch's format is {0}, and only 2 is supported")]
    Magic(u8),
    #[error("the batch's checksum does not match")]
    Checksum,
    #[error("the batch's offsets are out of order")]
    Offsets,
    #[error("the batches differ from those that its summary describes")]
    Digest,
    #[error("the file is missing, and nothing says how many records it had")]
    Missing,
    #[error("a record is malformed")]
    Record,
    #[error("the records do not decompress as {0}")]
    Compression(Codec),
    #[error("the records expand to more than {0} bytes (message.max.decompressed.bytes); send fewer at a time")]
    Expansion(Size),
}

/// A view of one encoded batch.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    header: &'a [u8; HEADER_LEN],
    bytes: &'a [u8],
    codec: Codec,
}

impl<'a> Batch<'a> {
    /// The batch at the start of `bytes`, checksum verified.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Flaw> {
        let batch = Self::frame(bytes)?;
        if batch.crc() != checksum(batch.bytes) {
            return Err(Flaw::Checksum);
        }
        Ok(batch)
    }

    /// The batch at the start of `bytes`, going by its header alone.
    pub fn frame(bytes: &'a [u8]) -> Result<Self, Flaw> {
        let header: &[u8; HEADER_LEN] = bytes.first_chunk().ok_or(Flaw::Incomplete)?;
        if header[at::MAGIC] != MAGIC {
            return Err(Flaw::Magic(header[at::MAGIC]));
        }
        let mut batch = Self { header, bytes, codec: Codec::None };
        let len = u32::from_be_bytes(batch.field(at::LENGTH)) as usize + at::LEADER_EPOCH;
        let span = batch.last_offset() - batch.base_offset();
        if len < HEADER_LEN || batch.base_offset().0 < 0 || span < 0 || i64::from(batch.record_count()) > span + 1 {
            return Err(Flaw::Header);
        }
        batch.codec = Codec::from_id(batch.attributes() & attribute::CODEC).ok_or(Flaw::Header)?;
        batch.bytes = bytes.get(..len).ok_or(Flaw::Incomplete)?;
        Ok(batch)
    }

    /// How long the batch at the start of `bytes` says that it is, however little of it is there.
    pub(crate) fn claimed_len(bytes: &[u8]) -> Option<usize> {
        Some(u32::from_be_bytes(*bytes.get(at::LENGTH..)?.first_chunk()?) as usize + at::LEADER_EPOCH)
    }

    /// The batches that lie back to back in `bytes`, going by their headers alone.
    pub fn frames(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || Self::frame(bytes).ok().inspect(|batch| bytes = &bytes[batch.bytes.len()..]))
    }

    #[inline]
    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        std::array::from_fn(|index| self.header[at + index])
    }

    fn attributes(&self) -> u16 {
        u16::from_be_bytes(self.field(at::ATTRIBUTES))
    }

    fn has(&self, attribute: u16) -> bool {
        self.attributes() & attribute != 0
    }

    fn base_timestamp(&self) -> Timestamp {
        Timestamp(i64::from_be_bytes(self.field(at::BASE_TIMESTAMP)))
    }

    /// The whole batch, as stored.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The stored size, header included.
    pub fn size(&self) -> Size {
        Size::of(self.bytes)
    }

    /// The first offset of the batch as written. Cleaning may have removed that record.
    pub fn base_offset(&self) -> Offset {
        Offset(i64::from_be_bytes(self.field(at::BASE_OFFSET)))
    }

    /// The last offset of the batch as written. Cleaning may have removed that record.
    pub fn last_offset(&self) -> Offset {
        self.base_offset() + i32::from_be_bytes(self.field(at::LAST_OFFSET_DELTA)).into()
    }

    /// The offset after the batch.
    pub fn next_offset(&self) -> Offset {
        self.last_offset() + 1
    }

    /// How many records the batch holds now.
    pub fn record_count(&self) -> u32 {
        u32::from_be_bytes(self.field(at::RECORD_COUNT))
    }

    /// The epoch of the leader that wrote the batch.
    pub fn leader_epoch(&self) -> LeaderEpoch {
        LeaderEpoch(i32::from_be_bytes(self.field(at::LEADER_EPOCH)))
    }

    /// The stored CRC-32C.
    pub fn crc(&self) -> u32 {
        u32::from_be_bytes(self.field(at::CRC))
    }

    /// How the records are compressed.
    pub fn codec(&self) -> Codec {
        self.codec
    }

    /// The largest timestamp among the records.
    pub fn max_timestamp(&self) -> Timestamp {
        Timestamp(i64::from_be_bytes(self.field(at::MAX_TIMESTAMP)))
    }

    /// Whether the broker's time replaces each record's own.
    pub fn has_log_append_time(&self) -> bool {
        self.has(attribute::LOG_APPEND_TIME)
    }

    /// Whether the batch is part of a transaction.
    pub fn is_transactional(&self) -> bool {
        self.has(attribute::TRANSACTIONAL)
    }

    /// Whether the batch holds a transaction marker.
    pub fn is_control(&self) -> bool {
        self.has(attribute::CONTROL)
    }

    /// Whether the broker wrote the batch of its own accord. No producer may send such a batch.
    pub fn is_brokers_own(&self) -> bool {
        self.producer_epoch() == BROKERS_EPOCH && self.producer_id() < 0
    }

    /// When Kafka's cleaner would drop the batch's tombstones, if it stamped the batch.
    pub fn delete_horizon(&self) -> Option<Timestamp> {
        self.has(attribute::DELETE_HORIZON).then(|| self.base_timestamp())
    }

    /// The idempotent producer's id, or -1.
    pub fn producer_id(&self) -> i64 {
        i64::from_be_bytes(self.field(at::PRODUCER_ID))
    }

    /// The idempotent producer's epoch, or -1.
    pub fn producer_epoch(&self) -> i16 {
        i16::from_be_bytes(self.field(at::PRODUCER_EPOCH))
    }

    /// The producer's sequence number for the base offset, or -1.
    pub fn base_sequence(&self) -> i32 {
        i32::from_be_bytes(self.field(at::BASE_SEQUENCE))
    }

    /// Whether Kafka's Java clients would fail on its compression, though weir can read it.
    pub fn has_linked_blocks(&self) -> bool {
        self.codec.links_blocks(&self.bytes[HEADER_LEN..])
    }

    /// The records. They borrow the batch itself, or `buffer` if it is compressed.
    pub fn records<'b>(&self, buffer: &'b mut Vec<u8>) -> Result<Records<'b>, Flaw>
    where
        'a: 'b,
    {
        self.records_within(MAX_DECOMPRESSED, buffer)
    }

    /// The records, if they expand to no more than `most`.
    pub fn records_within<'b>(&self, most: Size, buffer: &'b mut Vec<u8>) -> Result<Records<'b>, Flaw>
    where
        'a: 'b,
    {
        if let Some(records) = self.plain_records() {
            return Ok(records);
        }
        buffer.clear();
        self.codec.decompress(&self.bytes[HEADER_LEN..], most, buffer)?;
        Ok(Records::new(self, buffer))
    }

    /// The records, unless they are compressed.
    pub fn plain_records(&self) -> Option<Records<'a>> {
        (self.codec == Codec::None).then(|| Records::new(self, &self.bytes[HEADER_LEN..]))
    }
}

fn checksum(batch: &[u8]) -> u32 {
    crc::of(&batch[at::ATTRIBUTES..])
}

/// Corrects the largest timestamp in the header of one whole `batch`. Some producers leave it out.
pub fn set_max_timestamp(batch: &mut [u8], largest: Timestamp) -> Result<(), Flaw> {
    if Batch::frame(batch)?.max_timestamp() != largest {
        let mut batch = BatchMut(batch);
        batch.set(at::MAX_TIMESTAMP, largest.0.to_be_bytes());
        batch.seal();
    }
    Ok(())
}

/// Edits the header of one whole batch in place.
pub(crate) struct BatchMut<'a>(pub &'a mut [u8]);

impl BatchMut<'_> {
    fn set<const N: usize>(&mut self, at: usize, value: [u8; N]) {
        self.0[at..at + N].copy_from_slice(&value);
    }

    /// Gives the batch its place in a log. The checksum does not cover these fields.
    pub fn place(&mut self, base_offset: Offset, epoch: LeaderEpoch) {
        self.set(at::BASE_OFFSET, base_offset.0.to_be_bytes());
        self.set(at::LEADER_EPOCH, epoch.0.to_be_bytes());
    }

    pub fn stamp_append_time(&mut self, now: Timestamp) {
        self.0[at::ATTRIBUTES + 1] |= attribute::LOG_APPEND_TIME as u8;
        self.set(at::MAX_TIMESTAMP, now.0.to_be_bytes());
        self.seal();
    }

    /// Brings the length and the checksum up to date.
    fn seal(&mut self) {
        self.set(at::LENGTH, ((self.0.len() - at::LEADER_EPOCH) as u32).to_be_bytes());
        self.set(at::CRC, checksum(self.0).to_be_bytes());
    }
}

#[cfg(test)]
mod tests;
