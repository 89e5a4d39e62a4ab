//! Writes batches: new ones, and what is left of old ones.

use std::ops::Range;

use super::{
    BROKERS_EPOCH, Batch, BatchMut, Codec, Compression, Flaw, HEADER_LEN, Header, MAGIC, MAX_DECOMPRESSED, Record, at,
    attribute, varint,
};
use crate::{LeaderEpoch, Offset, Size, Timestamp};

/// A record that has no offset yet.
#[derive(Clone, Copy, Debug, Default)]
pub struct NewRecord<'a> {
    /// When it was created.
    pub timestamp: Timestamp,
    /// The key, unless null.
    pub key: Option<&'a [u8]>,
    /// The value, unless null.
    pub value: Option<&'a [u8]>,
    /// The headers, in order.
    pub headers: &'a [Header<'a>],
}

/// Packs records into as many batches as it takes, back to back.
#[derive(Debug)]
pub struct BatchBuilder {
    compression: Compression,
    target: Size,
    finished: Vec<u8>,
    records: Vec<u8>,
    count: u32,
    base_timestamp: Timestamp,
    max_timestamp: Timestamp,
    record: Vec<u8>,
    is_brokers_own: bool,
}

impl BatchBuilder {
    /// Batches stay within `target`, but for those of one record that is larger by itself.
    pub fn new(compression: impl Into<Compression>, target: Size) -> Self {
        Self {
            compression: compression.into(),
            target,
            finished: Vec::new(),
            records: Vec::new(),
            count: 0,
            base_timestamp: Timestamp::NONE,
            max_timestamp: Timestamp::NONE,
            record: Vec::new(),
            is_brokers_own: false,
        }
    }

    /// One whose batches say that the broker wrote them of its own accord.
    pub fn for_the_broker(target: Size) -> Self {
        Self { is_brokers_own: true, ..Self::new(Codec::None, target) }
    }

    /// Adds a record.
    pub fn push(&mut self, record: NewRecord<'_>) {
        if self.count == 0 {
            (self.base_timestamp, self.max_timestamp) = (record.timestamp, record.timestamp);
        }
        let body = &mut self.record;
        body.clear();
        body.push(0);
        varint::write(body, record.timestamp.0.wrapping_sub(self.base_timestamp.0));
        varint::write(body, self.count.into());
        varint::write_bytes(body, record.key);
        varint::write_bytes(body, record.value);
        varint::write(body, record.headers.len() as i64);
        for header in record.headers {
            varint::write_bytes(body, Some(header.key));
            varint::write_bytes(body, header.value);
        }

        let start = self.records.len();
        varint::write_bytes(&mut self.records, Some(body));
        if self.count > 0 && HEADER_LEN + self.records.len() > self.target.as_usize() {
            self.records.truncate(start);
            self.close_batch();
            return self.push(record);
        }
        self.count += 1;
        self.max_timestamp = self.max_timestamp.max(record.timestamp);
    }

    /// The batches, each with base offset 0.
    pub fn finish(mut self) -> Vec<u8> {
        if self.count > 0 {
            self.close_batch();
        }
        self.finished
    }

    fn close_batch(&mut self) {
        let out = &mut self.finished;
        let start = out.len();
        // All ones is -1 in every field: no leader, no producer.
        out.resize(start + HEADER_LEN, 0xff);
        let mut codec = self.compression.codec;
        self.compression.compress(&self.records, out);
        let len = out.len() - start;
        if len > self.target.as_usize() && len > HEADER_LEN + self.records.len() {
            // Compression made it grow, past a size that the records were chosen to fit.
            codec = Codec::None;
            out.truncate(start + HEADER_LEN);
            out.extend_from_slice(&self.records);
        }

        let mut batch = BatchMut(&mut out[start..]);
        batch.set(at::BASE_OFFSET, 0i64.to_be_bytes());
        batch.set(at::MAGIC, [MAGIC]);
        batch.set(at::ATTRIBUTES, (codec as u16).to_be_bytes());
        batch.set(at::LAST_OFFSET_DELTA, (self.count - 1).to_be_bytes());
        batch.set(at::BASE_TIMESTAMP, self.base_timestamp.0.to_be_bytes());
        batch.set(at::MAX_TIMESTAMP, self.max_timestamp.0.to_be_bytes());
        batch.set(at::RECORD_COUNT, self.count.to_be_bytes());
        if self.is_brokers_own {
            batch.set(at::PRODUCER_EPOCH, BROKERS_EPOCH.to_be_bytes());
        }
        batch.seal();
        self.records.clear();
        self.count = 0;
    }
}

/// A batch without records, which takes a reader across as much of `offsets` as one batch can span.
pub fn gap(offsets: Range<Offset>, epoch: LeaderEpoch) -> Vec<u8> {
    let mut bytes = vec![0xff; HEADER_LEN];
    let mut batch = BatchMut(&mut bytes);
    batch.place(offsets.start, epoch);
    batch.set(at::MAGIC, [MAGIC]);
    batch.set(at::ATTRIBUTES, [0; 2]);
    batch.set(at::LAST_OFFSET_DELTA, i32::try_from(offsets.end - offsets.start - 1).unwrap_or(i32::MAX).to_be_bytes());
    batch.set(at::RECORD_COUNT, [0; 4]);
    batch.seal();
    bytes
}

/// The header of a batch at `offset`, without the record that it announces. A fetch may end in the
/// middle of a batch, so every client discards it.
pub fn cut_off(offset: Offset, epoch: LeaderEpoch) -> Vec<u8> {
    let mut builder = BatchBuilder::new(Codec::None, Size(0));
    builder.push(NewRecord::default());
    let mut bytes = builder.finish();
    BatchMut(&mut bytes).place(offset, epoch);
    bytes.truncate(HEADER_LEN);
    bytes
}

impl Batch<'_> {
    /// This batch in another codec. The header keeps its offsets, times, producer and sequence.
    pub fn recompress(&self, compression: Compression) -> Result<Vec<u8>, Flaw> {
        let mut plain = Vec::new();
        self.codec.decompress(&self.bytes[HEADER_LEN..], MAX_DECOMPRESSED, &mut plain)?;
        let mut bytes = self.header.to_vec();
        compression.compress(&plain, &mut bytes);

        let attributes = (self.attributes() & !attribute::CODEC) | compression.codec as u16;
        let mut batch = BatchMut(&mut bytes);
        batch.set(at::ATTRIBUTES, attributes.to_be_bytes());
        batch.seal();
        Ok(bytes)
    }

    /// Appends to `out` this batch with only the records at `offsets`, which are in order, and counts them. They are
    /// not compressed again, and the batch is not read beyond them.
    pub fn extract(&self, mut offsets: &[Offset], buffer: &mut Vec<u8>, out: &mut Vec<u8>) -> Result<u32, Flaw> {
        let start = out.len();
        out.extend_from_slice(self.header);
        let mut count = 0u32;
        let mut records = self.records(buffer)?;
        while !offsets.is_empty()
            && let Some(record) = records.next().transpose()?
        {
            while offsets.split_first().is_some_and(|(&first, _)| first < record.offset) {
                offsets = &offsets[1..];
            }
            if let Some(later) = offsets.strip_prefix(&[record.offset]) {
                out.extend_from_slice(record.encoded);
                count += 1;
                offsets = later;
            }
        }
        let mut batch = BatchMut(&mut out[start..]);
        batch.set(at::RECORD_COUNT, count.to_be_bytes());
        batch.set(at::ATTRIBUTES, (self.attributes() & !attribute::CODEC).to_be_bytes());
        batch.seal();
        Ok(count)
    }

    /// Appends to `out` this batch with only the records that `keep` accepts, and counts them.
    ///
    /// Survivors are copied byte for byte, and the header keeps its offsets, producer and base
    /// timestamp, against which they are encoded.
    pub fn retain(
        &self,
        mut keep: impl FnMut(&Record<'_>) -> bool,
        buffer: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<u32, Flaw> {
        let start = out.len();
        out.extend_from_slice(self.header);
        let (mut count, mut max_timestamp) = (0u32, None);
        for record in self.records(buffer)? {
            let record = record?;
            if keep(&record) {
                out.extend_from_slice(record.encoded);
                count += 1;
                max_timestamp = max_timestamp.max(Some(record.timestamp));
            }
        }
        if count > 0 && self.codec != Codec::None {
            buffer.clear();
            buffer.extend(out.drain(start + HEADER_LEN..));
            Compression::from(self.codec).compress(buffer, out);
        }

        let mut batch = BatchMut(&mut out[start..]);
        batch.set(at::RECORD_COUNT, count.to_be_bytes());
        if let Some(max_timestamp) = max_timestamp {
            batch.set(at::MAX_TIMESTAMP, max_timestamp.0.to_be_bytes());
        } else {
            let attributes = self.attributes() & !(attribute::CODEC | attribute::DELETE_HORIZON);
            batch.set(at::ATTRIBUTES, attributes.to_be_bytes());
            batch.set(at::BASE_TIMESTAMP, Timestamp::NONE.0.to_be_bytes());
        }
        batch.seal();
        Ok(count)
    }
}
