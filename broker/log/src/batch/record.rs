//! Reads the records of a batch without copying or allocating.

use super::{Batch, Flaw, varint};
use crate::{Offset, Size, Timestamp};

/// One record, borrowed from its batch.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// Its place in the partition.
    pub offset: Offset,
    /// The producer's time, or the broker's under `LogAppendTime`.
    pub timestamp: Timestamp,
    /// The key, unless null.
    pub key: Option<&'a [u8]>,
    /// The value, unless null.
    pub value: Option<&'a [u8]>,
    /// The headers, in the order sent.
    pub headers: Headers<'a>,
    /// The record as stored, which a rewrite copies untouched.
    pub(super) encoded: &'a [u8],
}

impl Record<'_> {
    /// Its encoded size, before compression.
    #[inline]
    pub fn size(&self) -> Size {
        Size::of(self.encoded)
    }

    /// Its size without the length that goes before it, which is what Kafka's limit on a record counts.
    pub fn body_size(&self) -> Size {
        let body = varint::read_bytes(&mut { self.encoded }).ok().flatten();
        Size::of(body.unwrap_or(self.encoded))
    }
}

/// A record's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    /// The name, which producers send as UTF-8.
    pub key: &'a [u8],
    /// The value, unless null.
    pub value: Option<&'a [u8]>,
}

/// Iterates over a record's headers.
#[derive(Clone, Copy, Debug)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    #[inline]
    fn next(&mut self) -> Option<Header<'a>> {
        let key = varint::read_bytes(&mut self.0).ok()??;
        let value = varint::read_bytes(&mut self.0).ok()?;
        Some(Header { key, value })
    }
}

/// Iterates over a batch's records, and ends after the first that is malformed.
#[derive(Debug)]
pub struct Records<'a> {
    rest: &'a [u8],
    remaining: u32,
    base_offset: Offset,
    next_offset: Offset,
    last_offset: Offset,
    base_timestamp: Timestamp,
    append_time: Option<Timestamp>,
}

impl<'a> Records<'a> {
    pub(super) fn new(batch: &Batch<'_>, decompressed: &'a [u8]) -> Self {
        Self {
            rest: decompressed,
            remaining: batch.record_count(),
            base_offset: batch.base_offset(),
            next_offset: batch.base_offset(),
            last_offset: batch.last_offset(),
            base_timestamp: batch.base_timestamp(),
            append_time: batch.has_log_append_time().then(|| batch.max_timestamp()),
        }
    }

    #[inline(always)]
    fn read(&mut self) -> Result<Record<'a>, Flaw> {
        self.remaining = self.remaining.checked_sub(1).ok_or(Flaw::Record)?;
        let start = self.rest;
        let body = varint::read_bytes(&mut self.rest)?.ok_or(Flaw::Record)?;
        let (_attributes, mut body) = body.split_first().ok_or(Flaw::Record)?;
        let created = Timestamp(self.base_timestamp.0.wrapping_add(varint::read(&mut body)?));
        let offset = self.base_offset + varint::read(&mut body)?;
        let key = varint::read_bytes(&mut body)?;
        let value = varint::read_bytes(&mut body)?;
        let header_count = varint::read(&mut body)?;

        let headers = Headers(body);
        let mut checked = headers;
        for _ in 0..header_count {
            checked.next().ok_or(Flaw::Record)?;
        }
        if header_count < 0 || !checked.0.is_empty() || offset < self.next_offset || offset > self.last_offset {
            return Err(Flaw::Record);
        }
        self.next_offset = offset + 1;
        let encoded = &start[..start.len() - self.rest.len()];
        Ok(Record { offset, timestamp: self.append_time.unwrap_or(created), key, value, headers, encoded })
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, Flaw>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.remaining == 0 && self.rest.is_empty() {
            return None;
        }
        let record = self.read();
        if record.is_err() {
            (self.remaining, self.rest) = (0, &[]);
        }
        Some(record)
    }
}
