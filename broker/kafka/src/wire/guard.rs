//! Decodes a message in bounded memory.
//!
//! `kafka-protocol` reserves room for an array by the count on the wire, so that a few bytes could
//! ask for more memory than there is, and abort the process. It reads through a [`Guard`] instead,
//! which never shows it a count much above [`MAX_READS`], and runs dry before that many elements.
//! A byte string may be longer, so what was taken off a number is put back if a string follows it.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

use super::Hangup;

/// The most numbers and strings in one message. A Fetch has about eight for each partition.
const MAX_READS: usize = 1 << 18;

const MORE: u8 = 0x80;

/// Decodes a `T` from the front of `bytes`.
pub fn decode<T: Decodable>(bytes: &mut Bytes, version: i16) -> Result<T, Hangup> {
    let pass = |is_trial: bool| {
        let mut guard = Guard { bytes: bytes.clone(), reads_left: MAX_READS, is_trial, varint_len: 0, withheld: 0 };
        match T::decode(&mut guard, version) {
            Ok(message) => Ok((message, guard.bytes)),
            Err(_) if guard.reads_left == 0 => Err(Hangup::Malformed(format!("it has over {MAX_READS} fields"))),
            Err(error) => Err(Hangup::Malformed(error.to_string())),
        }
    };
    // A 32-bit count looks like any other 32-bit number. If the message can be read with all of those
    // cut down, none that was cut is a count, and it is safe to read again as it is.
    pass(true)?;
    let (message, rest) = pass(false)?;
    *bytes = rest;
    Ok(message)
}

struct Guard {
    bytes: Bytes,
    reads_left: usize,
    is_trial: bool,
    /// How many bytes in a row have said that more of a varint follows.
    varint_len: u32,
    /// What was taken off the number that was read last.
    withheld: usize,
}

impl Guard {
    fn count_read(&mut self) {
        (self.reads_left, self.withheld) = (self.reads_left.saturating_sub(1), 0);
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N], TryGetError> {
        let mut bytes = [0; N];
        self.try_copy_to_slice(&mut bytes).map(|()| bytes)
    }

    /// Reads all but the low 14 bits of a varint, and gives them as one last byte.
    fn varint_top(&mut self) -> Result<u8, TryGetError> {
        let mut top = 0;
        for shift in [0, 7, 14] {
            let [byte] = self.take()?;
            top |= usize::from(byte & !MORE) << shift;
            if byte & MORE == 0 {
                break;
            }
        }
        let shown = top.min(MAX_READS >> 14);
        self.withheld = (top - shown) << 14;
        Ok(shown as u8)
    }
}

impl Buf for Guard {
    fn remaining(&self) -> usize {
        if self.reads_left == 0 { 0 } else { self.bytes.len() }
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes[..self.remaining()]
    }

    fn advance(&mut self, len: usize) {
        self.count_read();
        self.bytes.advance(len);
    }

    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        let byte = if self.varint_len == 2 { self.varint_top()? } else { self.take::<1>()?[0] };
        self.varint_len = if byte & MORE == 0 { 0 } else { self.varint_len + 1 };
        Ok(byte)
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        let number = i32::from_be_bytes(self.take()?);
        let shown = if self.is_trial { number.min(MAX_READS as i32) } else { number };
        self.withheld = (number - shown) as usize;
        Ok(shown)
    }
}

impl ByteBuf for Guard {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, len: usize) -> Bytes {
        self.count_read();
        self.bytes.split_to(len)
    }

    fn try_get_bytes(&mut self, shown: usize) -> Result<Bytes, NotEnoughBytesError> {
        let len = shown + self.withheld;
        if len <= self.remaining() { Ok(self.get_bytes(len)) } else { Err(NotEnoughBytesError) }
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
    use kafka_protocol::messages::{MetadataRequest, ProduceRequest};
    use kafka_protocol::protocol::Encodable;

    use super::*;

    #[test]
    fn a_count_of_billions_is_refused_in_both_encodings() {
        for (version, count) in [(1, &[0x7f, 0xff, 0xff, 0xff][..]), (12, &[0xff, 0xff, 0xff, 0xff, 0x0f])] {
            for elements in [0, 4 << 20] {
                let mut bytes = [count, &vec![0; elements]].concat().into();
                let error = decode::<MetadataRequest>(&mut bytes, version).unwrap_err().to_string();
                assert_eq!(error.contains("over 262144 fields"), elements > 0, "{error}");
            }
        }
    }

    #[test]
    fn long_byte_strings_and_large_numbers_come_through_unchanged() {
        for version in [3, 12] {
            for len in [0, 127, 16_383, 16_384, MAX_READS - 1, MAX_READS, MAX_READS + 20_000, 3 << 20] {
                let partition =
                    PartitionProduceData::default().with_index(i32::MAX).with_records(Some(vec![7; len].into()));
                let topic = TopicProduceData::default().with_partition_data(vec![partition; 2]);
                let request = ProduceRequest::default().with_timeout_ms(i32::MAX).with_topic_data(vec![topic]);
                let mut bytes = Vec::new();
                request.encode(&mut bytes, version).unwrap();
                assert!(decode::<ProduceRequest>(&mut bytes.into(), version).unwrap() == request, "{len} bytes");
            }
        }
    }
}
