//! The host's side of version 1 of the plugin ABI, which `docs/plugin-abi.md` specifies.

use std::ops::Range;

use weir_cleaner::{Facts, Failure, PartitionName, SegmentView, Verdict};
use weir_log::{Record, Timestamp};

use crate::printable;

pub const VERSION_PREFIX: &str = "weir_abi_v";
pub const VERSION: &str = "weir_abi_v1";
pub const MEMORY: &str = "memory";
pub const BUFFER: &str = "weir_buffer";
pub const INIT: &str = "weir_init";
pub const DESCRIBE: &str = "weir_describe";
pub const DELETE_SEGMENT: &str = "weir_delete_segment";
pub const IMPORT_MODULE: &str = "weir";
pub const LOG: &str = "log";
pub const PANIC_LEVEL: u32 = 0;

/// The flags that open each answer.
mod flag {
    pub const ERROR: u32 = 1;
    pub const KEY: u32 = 1 << 1;
    pub const NO_KEY: u32 = 1 << 2;
    pub const VERSION: u32 = 1 << 3;
    pub const TOMBSTONE: u32 = 1 << 4;
    pub const NOT_TOMBSTONE: u32 = 1 << 5;
    pub const KEEP_VERSIONS: u32 = 1 << 6;
    pub const KEEP_UNTIL: u32 = 1 << 7;
    pub const EXPIRE_AT: u32 = 1 << 8;
    pub const SUBJECT: u32 = 1 << 9;
    pub const ERASES_SUBJECT: u32 = 1 << 10;
    pub const TIMELINE: u32 = 1 << 11;
    pub const CROSS_CHECK: u32 = 1 << 12;
    pub const FACTS: u32 = (1 << 13) - 2;
}

/// The parts of a record that a guest reads.
#[derive(Clone, Copy, Debug, Default)]
pub struct Parts {
    pub key: bool,
    pub value: bool,
    pub headers: bool,
}

/// A stretch of guest memory.
pub fn span(address: u32, len: u32) -> Range<usize> {
    address as usize..(address as usize).saturating_add(len as usize)
}

/// Takes a message: to measure it, or to write it into a buffer of just that size.
pub trait Sink {
    fn put(&mut self, bytes: &[u8]);

    #[inline]
    fn u32(&mut self, number: u32) {
        self.put(&number.to_le_bytes());
    }

    #[inline]
    fn i64(&mut self, number: i64) {
        self.put(&number.to_le_bytes());
    }

    #[inline]
    fn bytes(&mut self, bytes: Option<&[u8]>) {
        self.u32(bytes.map_or(u32::MAX, |bytes| bytes.len() as u32));
        self.put(bytes.unwrap_or_default());
    }

    fn partition(&mut self, partition: PartitionName<'_>) {
        self.bytes(Some(partition.topic.as_bytes()));
        self.u32(partition.index);
    }
}

impl Sink for usize {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        *self += bytes.len();
    }
}

impl Sink for &mut [u8] {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.split_off_mut(..bytes.len()).expect("the buffer was measured for this message").copy_from_slice(bytes);
    }
}

/// The input of one call.
pub trait Message {
    fn write(&self, out: &mut impl Sink);

    fn len(&self) -> usize {
        let mut len = 0;
        self.write(&mut len);
        len
    }
}

pub struct Init<'a> {
    pub config: &'a str,
}

impl Message for Init<'_> {
    fn write(&self, out: &mut impl Sink) {
        out.bytes(Some(self.config.as_bytes()));
    }
}

pub struct Describe<'a> {
    pub partition: PartitionName<'a>,
    pub records: &'a [Record<'a>],
    pub parts: Parts,
}

impl Message for Describe<'_> {
    fn write(&self, out: &mut impl Sink) {
        out.partition(self.partition);
        out.u32(self.records.len() as u32);
        for record in self.records {
            out.i64(record.offset.0);
            out.i64(record.timestamp.0);
            out.bytes(record.key.map(|key| if self.parts.key { key } else { &[] }));
            out.bytes(record.value.map(|value| if self.parts.value { value } else { &[] }));
            let headers = record.headers.take(if self.parts.headers { usize::MAX } else { 0 });
            out.u32(headers.clone().count() as u32);
            for header in headers {
                out.bytes(Some(header.key));
                out.bytes(header.value);
            }
        }
    }
}

pub struct DeleteSegment<'a> {
    pub partition: PartitionName<'a>,
    pub view: &'a SegmentView<'a>,
}

impl Message for DeleteSegment<'_> {
    fn write(&self, out: &mut impl Sink) {
        let SegmentView { now, segment, past_retention, partition_size, groups } = *self.view;
        out.partition(self.partition);
        out.i64(now.0);
        out.i64(segment.base_offset.0);
        out.i64(segment.next_offset.0);
        out.i64(segment.size.0 as i64);
        out.i64(segment.max_timestamp.unwrap_or(Timestamp::NONE).0);
        out.i64(segment.closed_at.unwrap_or(now).0);
        out.i64(partition_size.0 as i64);
        out.u32(past_retention.into());
        out.u32(groups.len() as u32);
        for (group, offset) in groups {
            out.bytes(Some(group.as_bytes()));
            out.i64(offset.0);
        }
    }
}

/// Reads a guest's reply; `None` wherever it is malformed.
struct Reply<'a>(&'a [u8]);

impl<'a> Reply<'a> {
    /// Reads all of `bytes` with `read`.
    fn whole<T>(bytes: &'a [u8], read: impl FnOnce(&mut Self) -> Option<T>) -> Result<T, Failure> {
        let mut reply = Self(bytes);
        let answer = read(&mut reply).filter(|_| reply.0.is_empty());
        answer.ok_or_else(|| Failure::Trap("the plugin's reply does not follow the ABI".into()))
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    #[inline]
    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.u32()? as usize;
        self.0.split_off(..len)
    }

    /// A number up to `most`, or the guest's error.
    fn number(&mut self, most: u32) -> Option<Result<u32, String>> {
        match self.u32()? {
            0 => self.u32().filter(|&number| number <= most).map(Ok),
            flag::ERROR => self.bytes().map(|message| Err(printable(message))),
            _ => None,
        }
    }

    #[inline]
    fn verdict(&mut self, record: &Record<'a>) -> Option<Verdict<'a>> {
        let flags = self.u32()?;
        if flags == flag::ERROR {
            return Some(Err(printable(self.bytes()?)));
        }
        let has = |flag: u32| flags & flag == flag;
        if flags & !flag::FACTS != 0 || has(flag::KEY | flag::NO_KEY) || has(flag::TOMBSTONE | flag::NOT_TOMBSTONE) {
            return None;
        }
        let mut facts = Facts::of(record);
        if has(flag::KEY) || has(flag::NO_KEY) {
            facts.key = if has(flag::KEY) { Some(self.bytes()?) } else { None };
        }
        let mut number =
            |flag: u32| if has(flag) { self.array().map(i64::from_le_bytes).map(Some) } else { Some(None) };
        facts.version = number(flag::VERSION)?;
        facts.keep_versions = number(flag::KEEP_VERSIONS)?.unwrap_or(1);
        facts.keep_until = number(flag::KEEP_UNTIL)?.map(Timestamp);
        facts.expire_at = number(flag::EXPIRE_AT)?.map(Timestamp);
        if has(flag::SUBJECT) {
            facts.subject = Some(self.bytes()?);
        }
        if has(flag::TIMELINE) {
            facts.timeline = Some(self.bytes()?);
        }
        if has(flag::CROSS_CHECK) {
            facts.cross_check = Some(i64::from_le_bytes(self.array()?));
        }
        facts.tombstone = has(flag::TOMBSTONE) || facts.tombstone && !has(flag::NOT_TOMBSTONE);
        facts.erases_subject = has(flag::ERASES_SUBJECT);
        Some(Ok(facts))
    }
}

pub fn read_parts(reply: &[u8]) -> Result<Result<Parts, String>, Failure> {
    let bits = Reply::whole(reply, |reply| reply.number(0b111))?;
    Ok(bits.map(|bits| Parts { key: bits & 1 != 0, value: bits & 2 != 0, headers: bits & 4 != 0 }))
}

pub fn read_verdicts<'a>(reply: &'a [u8], records: &[Record<'a>]) -> Result<Vec<Verdict<'a>>, Failure> {
    Reply::whole(reply, |reply| {
        let mut verdicts = Vec::with_capacity(records.len());
        for record in records {
            verdicts.push(reply.verdict(record)?);
        }
        Some(verdicts)
    })
}

pub fn read_decision(reply: &[u8]) -> Result<Result<bool, String>, Failure> {
    Ok(Reply::whole(reply, |reply| reply.number(1))?.map(|number| number == 1))
}
